"""The output of a generator."""

import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from rayshift.ops.pixels import tensor_to_pil

GRID_COLUMNS = 8


class Frame(NamedTuple):
    """A batch of rendered images. Models without geometry leave `depth` and `opacity` as None.

    A notebook displays a frame as the image that `to_pil` returns.

    Attributes:
        rgb: Colors [N, 3, H, W], nominally in [-1, 1] and not clamped.
        depth: Expected z-depth [N, 1, H, W] in world units, 0 on an empty ray.
        opacity: Accumulated alpha [N, 1, H, W] in [0, 1].
    """

    rgb: Tensor
    depth: Tensor | None = None
    opacity: Tensor | None = None

    @staticmethod
    def cat(frames: Sequence[Frame]) -> Frame:
        """Concatenate frames along the batch dimension."""
        outputs: list[Any] = [
            None if tensors[0] is None else torch.cat(tensors)
            for tensors in zip(*frames, strict=True)
        ]
        return Frame(*outputs)

    def to_pil_images(self) -> list[Image.Image]:
        """Return the N images as 8-bit RGB."""
        return [tensor_to_pil(image) for image in self.rgb]

    def to_pil(self) -> Image.Image:
        """Return one 8-bit RGB image. A batch is tiled in rows of up to eight images."""
        count, _, height, width = self.rgb.shape
        columns = min(count, GRID_COLUMNS)
        grid = Image.new("RGB", (columns * width, math.ceil(count / columns) * height), "white")
        for index, image in enumerate(self.to_pil_images()):
            grid.paste(image, (index % columns * width, index // columns * height))
        return grid

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.to_pil().save(buffer, "PNG")
        return buffer.getvalue()
