"""The eight EXIF orientations, as operations on pixels and on image coordinates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from rayshift.media.exif import read_tag

ORIENTATIONS = range(1, 9)
INVERSE_ORIENTATIONS = {orientation: orientation for orientation in ORIENTATIONS} | {6: 8, 8: 6}
# The orientations that need each step. The transposition is applied first.
TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
VERTICALLY_FLIPPED_ORIENTATIONS = (3, 4, 7, 8)
HORIZONTALLY_FLIPPED_ORIENTATIONS = (2, 3, 6, 7)
TRANSPOSE_METHODS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of an image, or 1 if it is missing or invalid."""
    orientation = read_tag(image, ExifTags.Base.Orientation)
    return int(orientation) if orientation is not None and orientation in ORIENTATIONS else 1


def load_upright(image: Image.Image) -> Image.Image:
    """Decode an image and apply its orientation. The result may be `image` itself.

    Unlike `ImageOps.exif_transpose`, this does not rewrite the EXIF data, which fails if any tag
    is damaged. The orientation tag of the result is therefore stale.
    """
    image.load()  # which applies and removes the orientation of a TIFF file
    method = TRANSPOSE_METHODS.get(get_orientation(image))
    return image if method is None else image.transpose(method)


def apply_orientation(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return an upright view of stored `pixels` [H, W, ...]."""
    if orientation in TRANSPOSED_ORIENTATIONS:
        pixels = pixels.swapaxes(0, 1)
    if orientation in VERTICALLY_FLIPPED_ORIENTATIONS:
        pixels = pixels[::-1]
    if orientation in HORIZONTALLY_FLIPPED_ORIENTATIONS:
        pixels = pixels[:, ::-1]
    return pixels


def get_orientation_matrix(orientation: int) -> NDArray[np.int64]:
    """Return the matrix [2, 2] that maps stored to upright coordinates.

    Coordinates are (x, y) relative to the image center, with y down. The determinant is -1 for a
    mirrored orientation.
    """
    matrix = np.eye(2, dtype=np.int64)
    if orientation in TRANSPOSED_ORIENTATIONS:
        matrix = matrix[::-1].copy()
    if orientation in HORIZONTALLY_FLIPPED_ORIENTATIONS:
        matrix[0] *= -1
    if orientation in VERTICALLY_FLIPPED_ORIENTATIONS:
        matrix[1] *= -1
    return matrix
