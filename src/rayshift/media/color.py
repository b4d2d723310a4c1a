"""Color spaces that files declare, and conversion from them to sRGB.

A file declares either an ICC profile or CICP code points (ITU-T H.273), as video and HDR images do.
"""

import io
import logging
import re
import threading
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.media.exif import read_tag

if TYPE_CHECKING:
    from av.video.reformatter import VideoReformatter

logger = logging.getLogger(__name__)

BT709_PRIMARIES = 1
SRGB_TRANSFER = 13
# Reserved, unspecified, BT.709 and BT.601, all of which players display as sRGB.
SRGB_LIKE_PRIMARIES = (0, 1, 2, 3, 5, 6, 7)
SRGB_LIKE_TRANSFERS = (0, 1, 2, 3, 4, 6, 7, 11, 12, 13, 14, 15)
AVIF_CICP_PATTERN = re.compile(rb"\0\0\0\x13colrnclx\0(.)\0(.)", re.DOTALL)
PNG_CICP_PATTERN = re.compile(rb"\0\0\0\x04cICP(.)(.)", re.DOTALL)
# FFmpeg computes a lookup table, for seconds, whenever the frame size changes. Pixels of images
# of any size are therefore converted in tiles of one size.
TILE_SHAPE = (256, 256, 3)

SRGB_GAMMA = 2.2
SRGB_CHROMATICITY = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)  # xy of white, R, G and B
ADOBE_RGB_INTEROP_INDEX = "R03"
ICC_COLOR_SPACE_FIELD = slice(16, 20)
ICC_COLOR_SPACES = {"L": b"GRAY", "RGB": b"RGB ", "CMYK": b"CMYK"}

_reformatter_lock = threading.Lock()


class Cicp(NamedTuple):
    """The code points of a color space's primaries and transfer function."""

    primaries: int
    transfer: int

    @property
    def is_srgb(self) -> bool:
        return self.primaries in SRGB_LIKE_PRIMARIES and self.transfer in SRGB_LIKE_TRANSFERS


def read_cicp(image: Image.Image, content: bytes) -> Cicp | None:
    """Return the code points of an AVIF, HEIF or PNG file, if they apply and are not sRGB's."""
    cicp = None
    if image.format == "PNG":  # only in PNG do the code points take precedence over a profile
        match = PNG_CICP_PATTERN.search(content, 0, content.find(b"IDAT"))
        cicp = Cicp(*map(ord, match.groups())) if match else None
    elif image.info.get("icc_profile"):
        return None
    elif image.format == "AVIF":  # Pillow does not expose them
        match = AVIF_CICP_PATTERN.search(content)
        cicp = Cicp(*map(ord, match.groups())) if match else None
    elif image.format == "HEIF" and (nclx := image.info.get("nclx_profile")):
        cicp = Cicp(nclx["color_primaries"], nclx["transfer_characteristics"])
    return None if cicp is None or cicp.is_srgb else cicp


def convert_cicp_to_srgb(rgb: NDArray[Any], cicp: Cicp) -> NDArray[Any]:
    """Convert uint8 or uint16 pixels [H, W, 3] to sRGB of the same dtype.

    HDR reference white (203 cd/m²) becomes white, and brighter values are clipped.
    """
    import av

    scale = 257 if rgb.dtype == np.uint8 else 1
    source = rgb.reshape(-1, 3)
    converted = np.empty_like(source)
    tile = np.zeros(TILE_SHAPE, np.uint16).reshape(-1, 3)
    context = f"cannot convert color primaries {cicp.primaries} and transfer {cicp.transfer}"
    with _reformatter_lock, wrap_errors(context, av.FFmpegError):
        for start in range(0, len(source), len(tile)):
            chunk = source[start : start + len(tile)]
            np.multiply(chunk, np.uint16(scale), out=tile[: len(chunk)])
            frame = av.VideoFrame.from_ndarray(tile.reshape(TILE_SHAPE), format="rgb48le")
            is_standard_range = cicp.transfer in SRGB_LIKE_TRANSFERS
            frame.color_trc = SRGB_TRANSFER if is_standard_range else cicp.transfer
            has_primaries = cicp.primaries not in SRGB_LIKE_PRIMARIES
            frame.color_primaries = cicp.primaries if has_primaries else BT709_PRIMARIES
            frame = _get_reformatter(cicp).reformat(
                frame, dst_color_trc=SRGB_TRANSFER, dst_color_primaries=BT709_PRIMARIES
            )
            values: NDArray[Any] = frame.to_ndarray().reshape(-1, 3)[: len(chunk)]
            converted[start : start + len(tile)] = values >> 8 if scale > 1 else values
    return converted.reshape(rgb.shape)


@cache
def _get_reformatter(cicp: Cicp) -> VideoReformatter:
    from av.video.reformatter import VideoReformatter

    return VideoReformatter()


def get_color_mode(image: Image.Image) -> str:
    """Return "L", "RGB" or "CMYK": the mode of an image's color channels."""
    if image.mode == "CMYK":
        return "CMYK"
    return "L" if image.mode != "P" and Image.getmodebase(image.mode) == "L" else "RGB"


def get_icc_profile(image: Image.Image) -> bytes | None:
    """Return the embedded profile, or the one that PNG chunks or EXIF tags imply. None is sRGB."""
    color_mode = get_color_mode(image)
    if isinstance(profile := image.info.get("icc_profile"), bytes) and profile:
        # Like browsers, ignore a profile that was left from before a conversion to grayscale.
        is_valid = profile[ICC_COLOR_SPACE_FIELD] == ICC_COLOR_SPACES[color_mode]
        return profile if is_valid and image.mode != "LAB" else None
    if "srgb" not in image.info and ("gamma" in image.info or "chromaticity" in image.info):
        gamma = 1 / (image.info.get("gamma") or 1 / SRGB_GAMMA)
        chromaticity = image.info.get("chromaticity", SRGB_CHROMATICITY)
        return _create_png_profile(color_mode, gamma, tuple(chromaticity))
    # Cameras that are set to Adobe RGB state that in EXIF and embed no profile.
    interop_index = read_tag(image, ExifTags.Interop.InteropIndex, ExifTags.IFD.Interop)
    if color_mode == "RGB" and interop_index == ADOBE_RGB_INTEROP_INDEX:
        import imagecodecs

        return bytes(imagecodecs.cms_profile("adobergb"))
    return None


@lru_cache(maxsize=8)
def _create_png_profile(
    color_mode: str, gamma: float, chromaticity: tuple[float, ...]
) -> bytes | None:
    if len(chromaticity) != len(SRGB_CHROMATICITY) or np.allclose(
        (gamma, *chromaticity), (SRGB_GAMMA, *SRGB_CHROMATICITY), rtol=0.02
    ):
        return None
    import imagecodecs

    with wrap_errors("invalid gAMA or cHRM chunk", imagecodecs.CmsError, ValueError):
        profile = imagecodecs.cms_profile(
            "gray" if color_mode == "L" else "rgb",
            whitepoint=chromaticity[:2],
            primaries=None if color_mode == "L" else chromaticity[2:],
            gamma=gamma,
        )
    return bytes(profile)


def convert_to_srgb(image: Image.Image, icc_profile: bytes | None) -> Image.Image:
    """Convert an 8-bit image of any mode to sRGB: mode "RGBA" if it has transparency, or "RGB"."""
    color_mode = get_color_mode(image)
    transform = _build_srgb_transform(icc_profile, color_mode) if icc_profile else None
    output_mode = "RGBA" if image.has_transparency_data else "RGB"
    if transform is None:
        converted = image if image.mode == output_mode else image.convert(output_mode)
    else:
        converted = transform.apply(image.convert(color_mode))
        if image.has_transparency_data:
            converted.putalpha(image.convert("RGBA").getchannel("A"))
    return converted


@lru_cache(maxsize=16)
def _build_srgb_transform(icc_profile: bytes, color_mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB, or None if the profile is equivalent to sRGB or damaged."""
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(icc_profile),
            ImageCms.createProfile("sRGB"),
            color_mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # lets threads share the transform
        )
    except ImageCms.PyCMSError as error:
        if color_mode == "CMYK":
            raise InvalidInputError(f"invalid ICC color profile: {error}") from error
        logger.warning("a damaged ICC color profile is treated as sRGB: %s", error)
        return None
    colors = np.random.default_rng(0).bytes(32 * 32 * Image.getmodebands(color_mode))
    probe = Image.frombytes(color_mode, (32, 32), colors)
    difference = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(difference).max() > 1 else None
