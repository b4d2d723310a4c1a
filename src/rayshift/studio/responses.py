"""Encoding images and files for HTTP responses."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi import Response
from PIL import Image

from rayshift.media.images import encode_image
from rayshift.media.provenance import Provenance

# Frames travel over a fast link, so encoding time matters more than size.
PNG_COMPRESS_LEVEL = 1
JPEG_QUALITY = 92


def create_png_response(
    image: Image.Image, provenance: Provenance | None = None, **save_options: Any
) -> Response:
    content = encode_image(
        image, ".png", provenance, compress_level=PNG_COMPRESS_LEVEL, **save_options
    )
    return Response(content, media_type="image/png")


def create_preview_response(image: Image.Image, icc_profile: bytes | None = None) -> Response:
    """Encode `image` for display: as JPEG, or as PNG if it has transparency."""
    if image.has_transparency_data:
        return create_png_response(image, icc_profile=icc_profile)
    content = encode_image(
        image, ".jpg", quality=JPEG_QUALITY, subsampling=0, icc_profile=icc_profile
    )
    return Response(content, media_type="image/jpeg")


def encode_file(suffix: str, write: Callable[[Path], object]) -> bytes:
    """Return what `write` writes to a temporary path with `suffix`. The file is deleted."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"output{suffix}")
        write(path)
        return path.read_bytes()
