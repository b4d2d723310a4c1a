"""Filtering, inpainting and rasterization of single square images.

Coordinates (x, y) and lengths are normalized, so that the image is the unit square.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.ops.resample import make_pixel_grid

MIN_KERNEL_WEIGHT = 1e-6  # smaller weights produce denormal numbers, which are slow on a CPU
MIN_COVERAGE = 1e-6


def sample_image(
    image: Tensor, coords: Tensor, mode: str = "bilinear", padding_mode: str = "border"
) -> Tensor:
    """Sample one image at arbitrary coordinates.

    Args:
        image: Image [1, C, H, W].
        coords: Normalized coordinates (x, y) [H_out, W_out, 2].
        mode: Interpolation mode of `grid_sample`.
        padding_mode: Padding mode of `grid_sample`.

    Returns:
        Samples [1, C, H_out, W_out].
    """
    return F.grid_sample(image, 2 * coords[None] - 1, mode, padding_mode, align_corners=False)


def gaussian_blur(image: Tensor, sigma: float) -> Tensor:
    """Blur with a Gaussian kernel that is renormalized at the borders.

    Args:
        image: Square image [..., R, R].
        sigma: Standard deviation, as a fraction of R.

    Returns:
        Blurred image [..., R, R].
    """
    resolution = image.shape[-1]
    centers = (torch.arange(resolution, device=image.device) + 0.5) / resolution
    kernel = (-0.5 * ((centers[:, None] - centers) / sigma).square()).exp()
    kernel = F.threshold(kernel, MIN_KERNEL_WEIGHT, 0)
    kernel = kernel / kernel.sum(1, keepdim=True)
    return kernel @ image @ kernel.T


def smoothstep(x: Tensor, start: float, end: float) -> Tensor:
    """Interpolate with a cubic Hermite curve from 0 at `start` to 1 at `end`, elementwise."""
    t = ((x - start) / (end - start)).clamp(0, 1)
    return t * t * (3 - 2 * t)


def inpaint_push_pull(image: Tensor, known_mask: Tensor) -> Tensor:
    """Fill unknown pixels from a pyramid of masked averages (Gortler et al. 1996).

    Args:
        image: Image [1, C, H, W].
        known_mask: Confidence [1, 1, H, W] in [0, 1]. Pixels at 1 keep their value.

    Returns:
        Inpainted image [1, C, H, W].
    """
    if image.shape[-1] == 1:
        return image
    coverage = F.avg_pool2d(known_mask, 2, ceil_mode=True)
    coarse = F.avg_pool2d(image * known_mask, 2, ceil_mode=True) / coverage.clamp(min=MIN_COVERAGE)
    coarse = inpaint_push_pull(coarse, (2 * coverage).clamp(max=1))
    return F.interpolate(coarse, image.shape[2:], mode="bilinear").lerp(image, known_mask)


def rasterize_polygon(vertices: Tensor, resolution: int) -> Tensor:
    """Rasterize a polygon by the even-odd rule.

    Args:
        vertices: Normalized coordinates (x, y) [V, 2], on the CPU.
        resolution: Height and width R of the mask, in pixels.

    Returns:
        Mask [1, 1, R, R]: 1.0 inside and 0.0 outside.
    """
    centers = (torch.arange(resolution) + 0.5) / resolution
    (x0, y0), (x1, y1) = vertices.T, vertices.roll(-1, 0).T
    row_y = centers[:, None]
    edge_crosses_row = (y0 > row_y) != (y1 > row_y)
    crossing_x = (x0 + (row_y - y0) / (y1 - y0) * (x1 - x0)).where(edge_crosses_row, math.inf)
    return ((crossing_x[:, None] < centers[:, None]).sum(-1) % 2).float()[None, None]


def rasterize_capsule(start: Tensor, end: Tensor, radius: float, resolution: int) -> Tensor:
    """Rasterize the points within `radius` of a line segment.

    Args:
        start: First endpoint (x, y) [2], in normalized coordinates, on the CPU.
        end: Second endpoint (x, y) [2].
        radius: Distance from the segment, in image widths.
        resolution: Height and width R of the mask, in pixels.

    Returns:
        Mask [R, R]: 1.0 inside and 0.0 outside.
    """
    offsets, segment = make_pixel_grid(resolution) - start, end - start
    t = (offsets @ segment / (segment @ segment + 1e-12)).clamp(0, 1)
    return ((offsets - t[..., None] * segment).norm(dim=-1) < radius).float()
