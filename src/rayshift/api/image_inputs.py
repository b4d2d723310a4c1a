"""Conversion of the image types that the API accepts to and from `Photo`."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.files import PathLike
from rayshift.media.arrays import convert_to_array, to_integer_pixels
from rayshift.media.images import MAX_PIXELS
from rayshift.media.photo import Photo

type ImageSource = PathLike | Image.Image | NDArray[Any] | Tensor | Photo

# A mask counts as black and white if this fraction of it is within this margin of either.
BINARY_FRACTION, BINARY_MARGIN = 0.9, 32


def get_source_path(source: object) -> Path | None:
    """Return `source` as a path, or None if it is an object in memory."""
    return Path(source) if isinstance(source, str | os.PathLike) else None


def wrap_source_errors(path: Path | None) -> AbstractContextManager[None]:
    """Prefix the errors raised in the block with `path`, if there is one."""
    return nullcontext() if path is None else wrap_errors(path)


def load_photo(source: ImageSource, name: str = "photo") -> Photo:
    """Read or convert an image. The result shares no memory with an array or tensor.

    Args:
        source: A path, a PIL image, or an array or tensor of shape [H, W], [H, W, C], [C, H, W] or
            [1, C, H, W] with 1, 3 (RGB) or 4 (RGBA) channels. Its dtype is bool, uint8, uint16 or
            floating point. Floats are in [0, 1], or in [-1, 1] if any is below -0.25.
        name: The parameter's name, for error messages.
    """
    if isinstance(source, Photo):
        return source
    if isinstance(source, str | os.PathLike):
        return Photo.read(source)
    with wrap_errors(name):
        if isinstance(source, Image.Image):
            return _convert_pil_image(source)
        if isinstance(source, np.ndarray | Tensor):
            return _convert_array(source)
        raise InvalidInputError(
            f"expected a path, a PIL image, an array or a tensor, got {type(source).__name__}"
        )


def load_keep_mask(source: ImageSource, photo_size: tuple[int, int]) -> Tensor:
    """Read a mask of what stays still, at any scale of a photo of `photo_size` (width, height).

    Transparent pixels are never kept. On a transparent layer, all paint is kept, unless it is both
    black and white.

    Returns:
        Mask [1, h, w], uint8, with 255 where nothing moves.
    """
    mask = load_photo(source, "keep")
    (height, width, _), (photo_width, photo_height) = mask.rgb.shape, photo_size
    if abs(width * photo_height - height * photo_width) > max(photo_size):  # one pixel of rounding
        raise InvalidInputError(
            f"the keep mask must have the shape of the photo, {photo_width} x {photo_height}, "
            f"got {width} x {height}"
        )
    pixels = np.asarray(mask.to_pil(keep_alpha=True))
    # mypy takes minutes to resolve the overloads if these calls and indices are one expression.
    red, green, blue = pixels[..., 0], pixels[..., 1], pixels[..., 2]
    values = np.maximum(red, green)
    values = np.maximum(values, blue)
    if mask.alpha is not None and (alpha := pixels[..., 3]).min() < 255:
        paint = values[alpha > 127]
        num_black, num_white = (paint < BINARY_MARGIN).sum(), (paint > 255 - BINARY_MARGIN).sum()
        is_binary = num_black and num_white and num_black + num_white > BINARY_FRACTION * paint.size
        values = np.minimum(values, alpha) if is_binary else alpha.copy()
    return torch.from_numpy(values)[None]


def load_plate(source: ImageSource, photo: Photo) -> Photo:
    """Read a clean plate, which must have the size of `photo`."""
    plate = load_photo(source, "plate")
    (height, width, _), (photo_height, photo_width, _) = plate.rgb.shape, photo.rgb.shape
    if (width, height) != (photo_width, photo_height):
        raise InvalidInputError(
            f"the plate must have the size of the photo, {photo_width} x {photo_height}, "
            f"got {width} x {height}"
        )
    return plate


def downscale_photo(photo: Photo, max_size: int) -> Photo:
    """Return an 8-bit copy of `photo` whose longer side has at most `max_size` pixels."""
    if max_size < 1:
        raise InvalidInputError(f"max_size must be at least 1, got {max_size}")
    image = photo.to_pil(keep_alpha=True)
    image.thumbnail((max_size, max_size), Image.Resampling.LANCZOS)
    return photo.with_image(image)


def _convert_pil_image(image: Image.Image) -> Photo:
    _check_size(*image.size)
    with wrap_errors("cannot decode the image", OSError):  # Pillow decodes a file on first use
        image.load()
    return _convert_array(np.asarray(image)) if image.mode == "F" else Photo.from_pil(image)


def _convert_array(image: NDArray[Any] | Tensor) -> Photo:
    array = convert_to_array(image)
    height, width, _ = array.shape
    _check_size(width, height)
    return Photo.from_array(np.array(to_integer_pixels(array), order="C"))


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise InvalidInputError(
            f"the image must have 1 to {MAX_PIXELS:,} pixels, got {width} x {height}"
        )
