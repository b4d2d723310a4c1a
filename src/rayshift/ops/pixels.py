"""Conversion of the models' floating-point images to 8-bit pixels."""

from PIL import Image
from torch import Tensor


def quantize(rgb: Tensor) -> Tensor:
    """Map values in [-1, 1] to uint8 on the CPU, clamping and rounding as StyleGAN does."""
    return (rgb.detach().float() * 127.5 + 128).clamp(0, 255).byte().cpu()


def tensor_to_pil(rgb: Tensor) -> Image.Image:
    """Convert a tensor [3, H, W] or [1, H, W] in [-1, 1] to an RGB image."""
    pixels = quantize(rgb).expand(3, -1, -1).permute(1, 2, 0)
    return Image.fromarray(pixels.contiguous().numpy())
