"""Random image augmentations. The geometric ones update the cameras to match."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from rayshift.config.training import Augmentation
from rayshift.core import Camera
from rayshift.ops.constants import get_constant
from rayshift.ops.resample import crop_and_resize, sample_grid, upfirdn2d

BLUR_RADIUS_IN_SIGMAS = 3

# Uniform ranges of `augment_similarity`.
ZOOM_RANGE = (0.9, 1.3)
SHIFT_RANGE = (-0.08, 0.08)  # image widths
ROLL_RANGE = (-15.0, 15.0)  # degrees

# Standard deviations of the ADA augmentations.
CROP_LOG2_SCALE_STD = 0.15
CROP_SHIFT_STD = 0.06  # image widths
BRIGHTNESS_STD = 0.2
LOG2_CONTRAST_STD = 0.5

# Standard deviations of `jitter_color`.
JITTER_SATURATION_STD = 0.15
JITTER_CONTRAST_STD = 0.12
JITTER_BRIGHTNESS_STD = 0.1


def jitter_crop(
    images: Tensor, scale: Tensor, shift: Tensor, resolution: int
) -> tuple[Tensor, Tensor]:
    """Crop each image to a window that is scaled about its center and then shifted.

    Args:
        images: [N, C, H, W].
        scale: Window size as a fraction of the image: [N, 1], or (width, height) [N, 2].
        shift: Offset (x, y) of the window center [N, 2], in image widths.
        resolution: Height and width R of the crops, in pixels.

    Returns:
        Crops [N, C, R, R], and their windows (left, top, width, height) [N, 4] for
        `Camera.cropped`.
    """
    windows = torch.cat([(1 - scale) / 2 + shift, scale.expand_as(shift)], dim=1)
    return crop_and_resize(images, windows, resolution), windows


def blur_images(images: Tensor, sigma: float) -> Tensor:
    """Apply StyleGAN3's Gaussian blur, with `sigma` in pixels, to images [N, 3, H, W]."""
    radius = int(BLUR_RADIUS_IN_SIGMAS * sigma)
    if radius == 0:
        return images
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    filter_kernel = (-(offsets / sigma).square()).exp2()
    return upfirdn2d(images, filter_kernel / filter_kernel.sum(), (radius, radius))


def jitter_color(images: Tensor) -> Tensor:
    """Change the saturation, contrast and brightness of images [N, 3, H, W] slightly, at random."""
    saturation, contrast, brightness = torch.randn(3, len(images), 1, 1, 1, device=images.device)
    luma = images.mean(1, keepdim=True)
    images = luma + (images - luma) * (1 + JITTER_SATURATION_STD * saturation)
    return images * (1 + JITTER_CONTRAST_STD * contrast) + JITTER_BRIGHTNESS_STD * brightness


def augment_similarity(images: Tensor, camera: Camera) -> tuple[Tensor, Camera]:
    """Randomly zoom, shift and roll images, so that a generator learns `Camera.reframed`.

    Args:
        images: Square images [N, 3, R, R].
        camera: Their N cameras.

    Returns:
        The transformed images [N, 3, R, R] and their cameras.
    """
    low, high = get_constant((ZOOM_RANGE, SHIFT_RANGE, SHIFT_RANGE, ROLL_RANGE), images).T
    values = low.lerp(high, torch.rand(len(camera), 4, device=low.device))
    new_camera = camera.reframed(zoom=values[:, 0], shift=values[:, 1:3], roll=values[:, 3])
    coords = camera.reproject_pixels(new_camera, images.shape[-1])
    return sample_grid(images, coords, "bicubic"), new_camera


def apply_ada(
    images: Tensor, camera: Camera, augmentation: Augmentation, probability: Tensor
) -> tuple[Tensor, Camera]:
    """Apply the differentiable discriminator augmentations of ADA (Karras et al. 2020).

    Args:
        images: Square images [N, 3, R, R] in [-1, 1].
        camera: Their N cameras.
        augmentation: The set of transforms.
        probability: Scalar in [0, 1], with which each transform is applied to each image.

    Returns:
        The augmented images [N, 3, R, R] and their cameras. A crop changes the intrinsics.
    """
    if augmentation == "none":
        return images, camera
    if augmentation == "colour+crop":
        log2_scale = _sample_with_probability(torch.randn, images, probability)
        shift = _sample_with_probability(torch.randn, images, probability, num_values=2)
        images, windows = jitter_crop(
            images,
            scale=2 ** (CROP_LOG2_SCALE_STD * log2_scale),
            shift=CROP_SHIFT_STD * shift,
            resolution=images.shape[-1],
        )
        camera = camera.cropped(windows)
    return augment_color(images, probability), camera


def augment_color(images: Tensor, probability: Tensor) -> Tensor:
    """Randomize brightness, contrast, luma sign, hue and saturation, each with `probability`.

    Args:
        images: [N, 3, H, W] in [-1, 1].
        probability: Scalar in [0, 1].

    Returns:
        Images [N, 3, H, W], not clamped.
    """

    def sample_parameter(sampler: Callable[..., Tensor]) -> Tensor:
        return _sample_with_probability(sampler, images, probability)[..., None, None]

    brightness = BRIGHTNESS_STD * sample_parameter(torch.randn)
    contrast = 2 ** (LOG2_CONTRAST_STD * sample_parameter(torch.randn))
    saturation = 2 ** sample_parameter(torch.randn)
    flip_luma = sample_parameter(torch.rand) > 0.5
    hue_angle = 2 * math.pi * sample_parameter(torch.rand)

    images = (images + brightness) * contrast
    luma = images.mean(1, keepdim=True)
    chroma = images - luma
    # Rodrigues' rotation about the gray axis (1, 1, 1) / sqrt(3).
    axis_cross_chroma = (chroma.roll(1, 1) - chroma.roll(-1, 1)) / math.sqrt(3)
    chroma = chroma * hue_angle.cos() + axis_cross_chroma * hue_angle.sin()
    return torch.where(flip_luma, -luma, luma) + chroma * saturation


def _sample_with_probability(
    sampler: Callable[..., Tensor], images: Tensor, probability: Tensor, num_values: int = 1
) -> Tensor:
    """Return [N, num_values]. Each row is sampled with `probability` and is zero otherwise."""
    mask = torch.rand(len(images), 1, device=images.device) < probability
    return sampler(len(images), num_values, device=images.device).where(mask, 0)
