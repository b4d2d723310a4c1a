"""Interpreting the arrays and tensors that users pass as images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rayshift.errors import InvalidInputError

CHANNEL_COUNTS = (1, 3, 4)
# Resampling overshoots [0, 1] slightly, and a generator overshoots [-1, 1] by more.
SIGNED_RANGE_THRESHOLD = -0.25
MAX_FLOAT_MAGNITUDE = 4.0


def convert_to_array(image: NDArray[Any] | Tensor) -> NDArray[Any]:
    """Check the shape and dtype of an image, and return it as an array [H, W, C].

    Args:
        image: Shape [H, W], [H, W, C], [C, H, W] or [1, C, H, W] with 1, 3 (RGB) or 4 (RGBA)
            channels. The dtype is bool, uint8, uint16 or floating point.
    """
    if isinstance(image, Tensor):
        tensor = image.detach().cpu()
        image = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if image.dtype not in (np.bool, np.uint8, np.uint16) and image.dtype.kind != "f":
        raise InvalidInputError(
            f"the dtype must be bool, uint8, uint16 or floating point, got {image.dtype}"
        )
    array = image[0] if image.ndim == 4 and len(image) == 1 else image
    if array.ndim == 2:
        array = array[..., None]
    if array.size and array.ndim == 3 and array.shape[2] in CHANNEL_COUNTS:
        return array
    if array.size and array.ndim == 3 and array.shape[0] in CHANNEL_COUNTS:
        return array.transpose(1, 2, 0)
    raise InvalidInputError(
        "the shape must be [H, W], [H, W, C], [C, H, W] or [1, C, H, W] with C in "
        f"{CHANNEL_COUNTS}, got {list(image.shape)}"
    )


def to_integer_pixels(array: NDArray[Any], is_signed: bool | None = None) -> NDArray[Any]:
    """Convert bool and floating-point pixels to uint8. Integer pixels are returned as they are.

    Args:
        array: A result of `convert_to_array`.
        is_signed: Whether floats are in [-1, 1] rather than [0, 1]. By default they are if any
            is below SIGNED_RANGE_THRESHOLD.
    """
    if array.dtype in (np.uint8, np.uint16):
        return array
    values = array.astype(np.float32)
    low, high = values.min(), values.max()
    if not -MAX_FLOAT_MAGNITUDE <= low <= high <= MAX_FLOAT_MAGNITUDE:
        raise InvalidInputError(
            f"floating-point values must be in [0, 1] or [-1, 1], got {low:g} to {high:g}"
        )
    if low < SIGNED_RANGE_THRESHOLD if is_signed is None else is_signed:
        values = (values + 1) / 2
    return (255 * values.clip(0, 1)).round().astype(np.uint8)
