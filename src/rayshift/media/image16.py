"""Pixel arrays and PNG files with 16 bits per channel. Pillow has no 16-bit color mode."""

import io
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rayshift.errors import InvalidInputError, wrap_errors

BIT_DEPTH = 16
MAX_VALUE = 2**BIT_DEPTH - 1
MODES_BY_CHANNEL_COUNT = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
FLOAT_RANGE_TOLERANCE = 0.25  # for the overshoot of resampling and sharpening

# A PNG file is an 8-byte signature followed by chunks, of which IHDR is the first.
PNG_SIGNATURE_SIZE = 8
PNG_BIT_DEPTH_OFFSET = 24
PNG_IHDR_MODE_FIELDS = slice(25, 29)  # color type, compression, filter and interlace methods
PNG_IHDR_END = 33
PNG_CHUNK_OVERHEAD = 12  # bytes of length, type and CRC
PNG_COMPRESSION_LEVEL = 3


def convert_to_uint16(samples: NDArray[Any], bit_depth: int = BIT_DEPTH) -> NDArray[np.uint16]:
    """Scale floats in [0, 1], or unsigned integers of `bit_depth` bits, to uint16."""
    if samples.dtype.kind == "f":
        low, high = samples.min(), samples.max()
        if not -FLOAT_RANGE_TOLERANCE <= low <= high <= 1 + FLOAT_RANGE_TOLERANCE:
            raise InvalidInputError(
                f"floating-point samples must be in [0, 1], got {low:g} to {high:g}; "
                "export the image with 8 or 16 bits"
            )
        scaled = samples.astype(np.float32).clip(0, 1) * MAX_VALUE
    elif samples.dtype.kind != "u":
        raise InvalidInputError(
            f"samples of type {samples.dtype} have no defined black and white level; "
            "export the image with 8 or 16 unsigned bits"
        )
    elif bit_depth == BIT_DEPTH:
        return samples.astype(np.uint16, copy=False)
    else:
        scaled = samples.astype(np.float32) * (MAX_VALUE / (2**bit_depth - 1))
    return scaled.round().astype(np.uint16)


def convert_to_uint8(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """Reduce uint16 pixels to 8 bits. Pixels that are uint8 are returned as they are."""
    return pixels if pixels.dtype == np.uint8 else (pixels >> 8).astype(np.uint8)


def array_to_pil(pixels: NDArray[Any]) -> Image.Image:
    """Convert uint8 or uint16 pixels [H, W, C] to an 8-bit image of mode L, LA, RGB or RGBA."""
    pixels = convert_to_uint8(pixels)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def is_16bit_png(image: Image.Image, content: bytes) -> bool:
    return image.format == "PNG" and content[PNG_BIT_DEPTH_OFFSET] == BIT_DEPTH


def decode_png(content: bytes) -> NDArray[np.uint16]:
    """Decode a 16-bit PNG file to stored pixels [H, W, C]."""
    import imagecodecs

    with wrap_errors("cannot decode the 16-bit pixels", imagecodecs.PngError, ValueError):
        return np.atleast_3d(imagecodecs.png_decode(content))


def encode_png(pixels: NDArray[np.uint16], save_options: dict[str, Any]) -> bytes:
    """Encode a 16-bit PNG file.

    Pillow writes a one-pixel file with the metadata, whose header and pixel data are replaced.

    Args:
        pixels: Pixels [H, W, C].
        save_options: Metadata, as keyword arguments of `Image.save`.
    """
    buffer = io.BytesIO()
    array_to_pil(pixels[:1, :1]).save(buffer, "PNG", **save_options)
    template = buffer.getvalue()

    height, width, _ = pixels.shape
    header = struct.pack(">IIB", width, height, BIT_DEPTH) + template[PNG_IHDR_MODE_FIELDS]
    rows = pixels.astype(">u2", order="C").view(np.uint8).reshape(height, -1)
    scanlines = np.pad(rows, ((0, 0), (1, 0)))  # each starts with filter type 0 (none)
    return b"".join(
        [
            template[:PNG_SIGNATURE_SIZE],
            _pack_png_chunk(b"IHDR", header),
            template[PNG_IHDR_END : _find_png_data_offset(template)],
            _pack_png_chunk(b"IDAT", zlib.compress(scanlines.data, PNG_COMPRESSION_LEVEL)),
            _pack_png_chunk(b"IEND", b""),
        ]
    )


def _pack_png_chunk(chunk_type: bytes, data: bytes) -> bytes:
    checksum = zlib.crc32(chunk_type + data)
    return struct.pack(">I4s", len(data), chunk_type) + data + struct.pack(">I", checksum)


def _find_png_data_offset(content: bytes) -> int:
    """Return the offset of the first IDAT chunk, where the metadata chunks end."""
    offset = PNG_IHDR_END
    while True:
        length, chunk_type = struct.unpack_from(">I4s", content, offset)
        if chunk_type == b"IDAT":
            return offset
        offset += length + PNG_CHUNK_OVERHEAD
