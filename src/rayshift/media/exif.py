"""Reading EXIF data that may be damaged. A damaged tag must not make its image unreadable."""

import struct
from collections.abc import Mapping
from typing import Any

from PIL import Image

# Pillow parses tags lazily. It raises these for a value that is empty or contradicts its type.
INVALID_TAG_ERRORS = (
    *(struct.error, TypeError, ValueError),
    *(LookupError, ArithmeticError, AttributeError),
)


def read_directory(exif: Image.Exif, directory: int | None = None) -> Mapping[int, Any]:
    """Return the main directory or one of `ExifTags.IFD`, or no tags if it cannot be parsed."""
    try:
        return exif if directory is None else exif.get_ifd(directory)
    except INVALID_TAG_ERRORS:
        return {}


def read_tag(image: Image.Image, tag: int, directory: int | None = None) -> Any:
    """Return the value of a tag, or None if it is missing or cannot be parsed."""
    try:
        return read_directory(image.getexif(), directory).get(tag)
    except INVALID_TAG_ERRORS:
        return None
