"""Reading and writing image files, and conversion between images and tensors."""

import io
import math
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError
from torch import Tensor

from rayshift.errors import InvalidInputError, require_extra, wrap_errors
from rayshift.files import PathLike, write_bytes
from rayshift.media.color import convert_cicp_to_srgb, convert_to_srgb, get_icc_profile, read_cicp
from rayshift.media.image16 import (
    MAX_VALUE,
    array_to_pil,
    convert_to_uint16,
    decode_png,
    is_16bit_png,
)
from rayshift.media.metadata import Metadata
from rayshift.media.orientation import (
    TRANSPOSED_ORIENTATIONS,
    apply_orientation,
    get_orientation,
    load_upright,
)
from rayshift.media.provenance import Provenance
from rayshift.media.tiff import TIFF_SIGNATURES, DeepTiffImage, decode_deep_tiff, open_tiff_image
from rayshift.ops.pixels import quantize as quantize
from rayshift.ops.pixels import tensor_to_pil as tensor_to_pil

MAX_PIXELS = 120_000_000
DEFAULT_LOSSY_QUALITY = 95
JPEG_REDUCTION_FACTORS = (8, 4, 2)

JPEG_SUFFIXES = (".jpg", ".jpeg")
TIFF_SUFFIXES = (".tif", ".tiff")
HEIF_SUFFIXES = (".heic", ".heif", ".hif")
LOSSY_SUFFIXES = (*JPEG_SUFFIXES, ".webp", ".avif")
MARKED_SUFFIXES = (".png", *LOSSY_SUFFIXES, *TIFF_SUFFIXES)  # formats that can store provenance
OUTPUT_SUFFIXES = (*MARKED_SUFFIXES, ".bmp")
INPUT_SUFFIXES = (*OUTPUT_SUFFIXES, *HEIF_SUFFIXES, ".gif", ".jfif", ".ppm", ".pgm")
# An allowlist, because some of Pillow's other plugins (EPS) run an external program.
INPUT_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "BMP", "GIF", "PPM")
PILLOW_MODULE_PREFIXES = ("PIL.", "pillow_heif.")
HEIF_SIGNATURE_PATTERN = re.compile(rb"....ftyp(.{4}){0,8}?(hei[cxms]|hev[cxms])", re.DOTALL)


@dataclass(frozen=True)
class ImageGeometry:
    """The EXIF orientation of a file, and the width and height of its pixels as they are stored."""

    orientation: int
    stored_size: tuple[int, int]

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of the upright image."""
        width, height = self.stored_size
        return (height, width) if self.orientation in TRANSPOSED_ORIENTATIONS else (width, height)


def is_image(name: str) -> bool:
    """Return whether the file name has the suffix of a supported image format."""
    return name.lower().endswith(INPUT_SUFFIXES)


@contextmanager
def open_image(content: bytes, name: str) -> Iterator[Image.Image]:
    """Open an image lazily. Errors that Pillow raises in the block become `InvalidInputError`.

    Args:
        content: Bytes of the file.
        name: File name, for error messages. The content alone determines the format.

    Yields:
        An image of at most MAX_PIXELS pixels, of which only the header has been read.
    """
    formats: tuple[str, ...] = INPUT_FORMATS
    if HEIF_SIGNATURE_PATTERN.match(content):
        with wrap_errors(f"{name} is a HEIF image"), require_extra("heic"):
            from pillow_heif import register_heif_opener
        register_heif_opener()
        formats = ("HEIF",)
    with _wrap_pillow_errors(name):
        try:
            if content.startswith(TIFF_SIGNATURES):
                image = open_tiff_image(content)
            else:
                image = Image.open(io.BytesIO(content), formats=formats)
        except UnidentifiedImageError:
            raise InvalidInputError("not an image, or its header is damaged") from None
        if image.width * image.height > MAX_PIXELS:
            raise InvalidInputError(
                f"image must have at most {MAX_PIXELS // 10**6} megapixels, "
                f"got {image.width} x {image.height}"
            )
        yield image


@contextmanager
def _wrap_pillow_errors(name: str) -> Iterator[None]:
    """Convert errors by origin rather than by type.

    For a damaged file, Pillow's plugins raise almost any built-in type (TypeError, KeyError,
    SyntaxError, struct.error), and decoding is lazy, so it is interleaved with the caller's code.
    An exception whose traceback does not enter Pillow is a bug, and propagates unchanged.
    """
    with wrap_errors(name):
        try:
            yield
        except InvalidInputError, MemoryError:
            raise
        except Exception as error:
            frames = traceback.walk_tb(error.__traceback__)
            module_names = (frame.f_globals.get("__name__", "") for frame, _ in frames)
            if not any(module.startswith(PILLOW_MODULE_PREFIXES) for module in module_names):
                raise
            with wrap_errors("cannot decode the image", type(error)):
                raise


def read_geometry(content: bytes, name: str) -> ImageGeometry:
    """Read the orientation that `decode_image` applies, and the size before it."""
    with open_image(content, name) as image:
        return _get_geometry(image)


def _get_geometry(image: Image.Image) -> ImageGeometry:
    size = image.size
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # Pillow reports its upright size
        size = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
    return ImageGeometry(get_orientation(image), size)


def decode_image(content: bytes, name: str, drop_alpha: bool = False) -> Image.Image:
    """Decode a file to an upright 8-bit sRGB image. See `open_image` and `convert_to_rgb`."""
    return decode_image_and_geometry(content, name, drop_alpha)[0]


def decode_image_and_geometry(
    content: bytes, name: str, drop_alpha: bool = False, min_size: int | None = None
) -> tuple[Image.Image, ImageGeometry]:
    """Combine `decode_image` and `read_geometry`, each of which decodes all of a PNG.

    A JPEG is decoded at a reduced scale if its short side stays at least twice `min_size`.
    """
    with open_image(content, name) as image:
        geometry = _get_geometry(image)
        if (decoded := decode_extended_pixels(image, content)) is None:
            if min_size is not None:
                _reduce_decoding_scale(image, 2 * min_size)
            image = load_upright(image)
        else:
            image = array_to_pil(decoded[0])
            image.info["icc_profile"] = decoded[1]
        return convert_to_rgb(image, drop_alpha), geometry


def _reduce_decoding_scale(image: Image.Image, min_size: int) -> None:
    """Select a JPEG scale that divides the size, so that normalized coordinates are unchanged."""
    for factor in JPEG_REDUCTION_FACTORS:
        if math.gcd(*image.size) % factor == 0 and min(image.size) >= factor * min_size:
            image.draft(None, (image.width // factor, image.height // factor))
            return


def decode_extended_pixels(
    image: Image.Image, content: bytes
) -> tuple[NDArray[Any], bytes | None] | None:
    """Decode a file that has more than 8 bits per channel, or a CICP color space such as HDR.

    Args:
        image: The result of `open_image`.
        content: Bytes of the file.

    Returns:
        Upright uint8 or uint16 pixels [H, W, C] and their ICC profile, or None for an ordinary
        file, which Pillow decodes correctly.
    """
    cicp = read_cicp(image, content)
    pixels: NDArray[Any]
    if isinstance(image, DeepTiffImage):
        pixels = decode_deep_tiff(content)
    elif is_16bit_png(image, content):
        pixels = decode_png(content)
    elif cicp is not None:
        pixels = np.array(convert_to_srgb(image, None))
    else:
        return None
    if cicp is not None:
        colors = pixels[..., : 3 if pixels.shape[2] >= 3 else 1]
        rgb = np.broadcast_to(colors, (*colors.shape[:2], 3))
        colors[:] = convert_cicp_to_srgb(rgb, cicp)[..., : colors.shape[2]]
    icc_profile = get_icc_profile(image) if cicp is None else None
    return apply_orientation(pixels, get_orientation(image)), icc_profile


def get_deep_gray_pixels(image: Image.Image) -> NDArray[np.uint16] | None:
    """Return uint16 pixels [H, W, 1] if the mode is I, I;16 or F, which Pillow clips to 255."""
    if not image.mode.startswith(("I", "F")):
        return None
    samples = np.array(image)[..., None]
    if image.mode == "I":  # Pillow's mode for 16-bit PGM files
        samples = samples.clip(0, MAX_VALUE).astype(np.uint16)
    return convert_to_uint16(samples)


def convert_to_rgb(image: Image.Image, drop_alpha: bool = False) -> Image.Image:
    """Convert an image of any mode and color profile to a new 8-bit sRGB image with no metadata.

    Args:
        image: The image.
        drop_alpha: Discard transparency instead of compositing over white.
    """
    icc_profile = get_icc_profile(image)
    if (pixels := get_deep_gray_pixels(image)) is not None:
        image = array_to_pil(pixels)
    image = convert_to_srgb(image, icc_profile)
    image = image.convert("RGB") if drop_alpha else composite_over_white(image).convert("RGB")
    image.info = {}
    return image


def composite_over_white(image: Image.Image) -> Image.Image:
    """Remove the alpha channel of an LA or RGBA image. Any other image is returned as it is."""
    if image.mode not in ("LA", "RGBA"):
        return image
    background = Image.new(image.mode.removesuffix("A"), image.size, "white")
    background.paste(image, mask=image)
    return background


def pil_to_tensor(image: Image.Image) -> Tensor:
    """Convert an RGB image to a uint8 tensor [3, H, W]."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def normalize_uint8(pixels: Tensor) -> Tensor:
    """Map uint8 values to float32 in [-1, 1], the range of the models' images."""
    return pixels.float() / 127.5 - 1


def get_image_format(suffix: str, needs_provenance: bool) -> str:
    """Return Pillow's name of the output format that `suffix` selects."""
    suffixes = MARKED_SUFFIXES if needs_provenance else OUTPUT_SUFFIXES
    if suffix.lower() not in suffixes:
        is_known = suffix.lower() in OUTPUT_SUFFIXES
        reason = f"{suffix} cannot record that a model made the image; " if is_known else ""
        raise InvalidInputError(f"{reason}the file name must end in {', '.join(suffixes)}")
    return Image.registered_extensions()[suffix.lower()]


def encode_image(
    image: Image.Image, suffix: str, provenance: Provenance | None = None, **save_options: Any
) -> bytes:
    """Encode an image file in memory.

    Args:
        image: The image.
        suffix: File name suffix, with the dot, that selects the format.
        provenance: Origin to record in the metadata. Every output of a model has one.
        save_options: Keyword arguments of `Image.save`. In a lossy format, `quality` defaults to
            DEFAULT_LOSSY_QUALITY.
    """
    image_format = get_image_format(suffix, provenance is not None)
    if suffix.lower() in LOSSY_SUFFIXES:
        save_options.setdefault("quality", DEFAULT_LOSSY_QUALITY)
    if provenance is not None:
        save_options = Metadata().build_save_options(image_format, provenance) | save_options
    buffer = io.BytesIO()
    # Each format limits the image size and the metadata size.
    with wrap_errors(f"cannot encode {image_format}", OSError, ValueError, RuntimeError):
        image.save(buffer, image_format, **save_options)
    return buffer.getvalue()


def write_image(
    image: Image.Image, path: PathLike, provenance: Provenance | None = None, **save_options: Any
) -> None:
    """Write the result of `encode_image` atomically, in the format of the suffix of `path`."""
    # Pillow's encoders ignore a short write to a file descriptor, as on a full disk.
    with wrap_errors(path):
        content = encode_image(image, Path(path).suffix, provenance, **save_options)
    write_bytes(path, content)
