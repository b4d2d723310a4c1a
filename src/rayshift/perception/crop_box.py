"""A rotated square region of an image."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.ops.resample import make_pixel_grid

PaddingMode = Literal["zeros", "border", "reflection"]

BICUBIC_RADIUS = 2  # pixels
ANTIALIAS_BELOW_SCALE = 0.8


@dataclass(frozen=True)
class CropBox:
    """A square in image coordinates, in which the first pixel spans 0 to 1.

    Crop coordinates span [0, 1] across the square. The field names are keys of subject files.
    """

    x: float  # center, in pixels
    y: float
    side: float  # side length, in pixels
    angle: float = 0.0  # clockwise, in radians

    @property
    def axes(self) -> Tensor:
        """The right and down unit vectors in image coordinates, as the rows of [2, 2]."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return torch.tensor([[cos, sin], [-sin, cos]])

    def scale(self, factor: float) -> CropBox:
        """Return the box with the same center and `factor` times the side length."""
        return replace(self, side=self.side * factor)

    def resize_image(self, factor: float) -> CropBox:
        """Return the box of the same content in a copy of the image resized by `factor`."""
        return CropBox(self.x * factor, self.y * factor, self.side * factor, self.angle)

    def select_window(self, window: Tensor) -> CropBox:
        """Return the part that `window` (left, top, side, side) selects, in crop coordinates."""
        x, y = self.to_image_coords(window[:2] + window[2:] / 2).tolist()
        return CropBox(x, y, self.side * float(window[2]), self.angle)

    def to_image_coords(self, points: Tensor) -> Tensor:
        """Convert points (x, y) [..., 2] from crop coordinates to pixels."""
        return (points - 0.5) @ self.axes * self.side + torch.tensor([self.x, self.y])

    def to_crop_coords(self, points: Tensor) -> Tensor:
        """Convert points (x, y) [..., 2] from pixels to crop coordinates."""
        return (points - torch.tensor([self.x, self.y])) @ self.axes.T / self.side + 0.5

    def get_pixel_bounds(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Return (left, top, right, bottom) of the pixels that resampling the box can read.

        The rectangle is clipped to an image of `width` x `height` pixels and is never empty.
        """
        half_extent = self.side / 2 * (abs(math.cos(self.angle)) + abs(math.sin(self.angle)))
        radius = half_extent + BICUBIC_RADIUS
        left = min(max(math.floor(self.x - radius), 0), width - 1)
        top = min(max(math.floor(self.y - radius), 0), height - 1)
        right = max(min(math.ceil(self.x + radius), width), left + 1)
        bottom = max(min(math.ceil(self.y + radius), height), top + 1)
        return left, top, right, bottom

    def extract_crop(
        self, pixels: Tensor, resolution: int, padding_mode: PaddingMode = "reflection"
    ) -> Tensor:
        """Resample the content of the box.

        Args:
            pixels: Image [3, H, W], uint8.
            resolution: Height and width R of the crop, in pixels.
            padding_mode: Fill outside the image, as in `grid_sample`. "zeros" is for the input of
                detectors, and selects bilinear in place of bicubic interpolation.

        Returns:
            Crop [1, 3, R, R] in [0, 1].
        """
        left, top, right, bottom = self.get_pixel_bounds(pixels.shape[2], pixels.shape[1])
        region = pixels[None, :, top:bottom, left:right]
        scale = resolution / self.side
        if scale < ANTIALIAS_BELOW_SCALE:
            shape = [max(round(length * scale), 1) for length in region.shape[2:]]
            region = F.interpolate(region, shape, mode="bicubic", antialias=True)
        coords = self.to_image_coords(make_pixel_grid(resolution)) - torch.tensor([left, top])
        grid = 2 * coords / torch.tensor([right - left, bottom - top]) - 1
        mode = "bilinear" if padding_mode == "zeros" else "bicubic"
        crop = F.grid_sample(region / 255, grid[None], mode, padding_mode, align_corners=False)
        return crop.clamp(0, 1)
