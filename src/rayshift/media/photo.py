"""Photos that keep their bit depth, alpha channel, color profile and metadata when saved."""

import struct
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin
from torch import Tensor

from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.files import PathLike, read_bytes, write_bytes
from rayshift.media import tiff
from rayshift.media.color import convert_to_srgb, get_color_mode, get_icc_profile
from rayshift.media.image16 import (
    PNG_COMPRESSION_LEVEL,
    array_to_pil,
    convert_to_uint8,
    encode_png,
)
from rayshift.media.images import (
    composite_over_white,
    decode_extended_pixels,
    encode_image,
    get_deep_gray_pixels,
    get_image_format,
    open_image,
)
from rayshift.media.metadata import Metadata
from rayshift.media.orientation import load_upright
from rayshift.media.provenance import EDITED

MAX_FILE_GIGABYTES = 1
ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
WEBP_HEADER_SIZE = 12
RIFF_CHUNK_HEADER = struct.Struct("<4sI")
LOSSLESS_WEBP_OPTIONS = {"lossless": True, "quality": 25, "method": 1}  # quality is the effort


@dataclass(frozen=True)
class SourceEncoding:
    """The properties of a photo's file that affect how its edit is written.

    Attributes:
        image_format: Pillow's name of the format.
        save_options: Keyword arguments of `Image.save` that give the same quality in that format.
        num_frames: Number of TIFF pages or animation frames. The photo is the first.
        content: Bytes of a TIFF file with several pages.
    """

    image_format: str | None = None
    save_options: dict[str, Any] = field(default_factory=dict)
    num_frames: int = 1
    content: bytes | None = field(default=None, repr=False)

    @classmethod
    def from_file(cls, image: Image.Image, content: bytes) -> SourceEncoding:
        if isinstance(image, JpegImagePlugin.JpegImageFile) and image.mode != "CMYK":
            # Re-encoding with the same quantization tables minimizes the generation loss.
            options = {
                "qtables": image.quantization,
                "subsampling": JpegImagePlugin.get_sampling(image),
                "quality": -1,  # any other value rescales the tables
            }
            return cls("JPEG", options)
        if image.format == "TIFF" and (num_pages := tiff.count_pages(content)) > 1:
            return cls("TIFF", num_frames=num_pages, content=content)
        is_lossless_webp = image.format == "WEBP" and _is_lossless_webp(content)
        num_frames = getattr(image, "n_frames", 1) if image.format in ANIMATED_FORMATS else 1
        return cls(image.format, LOSSLESS_WEBP_OPTIONS if is_lossless_webp else {}, num_frames)


@dataclass(frozen=True)
class Photo:
    """Upright pixels, and the metadata that is written back with them.

    The color of a fully transparent pixel is never exported, since it can show what the photo's
    owner removed.

    Attributes:
        rgb: Pixels [H, W, 3], uint8, or uint16 for a file with more than 8 bits.
        alpha: Alpha channel [H, W, 1] with the dtype of `rgb`, if the file has transparency.
        is_grayscale: Whether the photo is saved with one color channel.
        icc_profile: Color profile of `rgb`. None is sRGB.
        metadata: Descriptive metadata.
        source_encoding: Properties of the file that the photo was decoded from.
    """

    rgb: Tensor
    alpha: Tensor | None = None
    is_grayscale: bool = False
    icc_profile: bytes | None = field(default=None, repr=False)
    metadata: Metadata = field(default_factory=Metadata, repr=False)
    source_encoding: SourceEncoding = field(default_factory=SourceEncoding, repr=False)

    @classmethod
    def from_array(cls, pixels: NDArray[Any], icc_profile: bytes | None = None) -> Photo:
        """Wrap uint8 or uint16 pixels [H, W, C]: gray (C = 1) or RGB (3), plus any alpha."""
        num_channels = pixels.shape[2]
        colors = pixels[..., :3] if num_channels >= 3 else pixels[..., :1].repeat(3, axis=2)
        alpha = None if num_channels % 2 else torch.from_numpy(pixels[..., -1:].copy())
        rgb = torch.from_numpy(np.require(colors, requirements=["C", "W"]))
        return cls(rgb, alpha, is_grayscale=num_channels < 3, icc_profile=icc_profile)

    @classmethod
    def from_pil(cls, image: Image.Image) -> Photo:
        """Convert an image of any mode, with its orientation, profile and metadata."""
        image.load()  # a PNG file can have metadata after its pixels
        metadata, icc_profile = Metadata.from_image(image), get_icc_profile(image)
        image = load_upright(image)
        if (pixels := get_deep_gray_pixels(image)) is None:
            color_mode = get_color_mode(image)
            if color_mode == "CMYK":
                image, icc_profile, color_mode = convert_to_srgb(image, icc_profile), None, "RGB"
            mode = f"{color_mode}A" if image.has_transparency_data else color_mode
            pixels = np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))
        return replace(cls.from_array(pixels, icc_profile), metadata=metadata)

    @classmethod
    def read(cls, path: PathLike) -> Photo:
        """Read an image file of at most MAX_FILE_GIGABYTES."""
        return cls.decode(read_bytes(path, MAX_FILE_GIGABYTES), str(path))

    @classmethod
    def decode(cls, content: bytes, name: str) -> Photo:
        """Decode the bytes of an image file. `name` is used as in `open_image`."""
        with open_image(content, name) as image:
            source_encoding = SourceEncoding.from_file(image, content)
            if (decoded := decode_extended_pixels(image, content)) is None:
                photo = cls.from_pil(image)
            else:
                photo = replace(cls.from_array(*decoded), metadata=Metadata.from_image(image))
            return replace(photo, source_encoding=source_encoding)

    @property
    def pixels(self) -> Tensor:
        """RGB pixels over white as uint8 [3, H, W], the input format of the perception networks."""
        rgb = convert_to_uint8(self.rgb.numpy()) if self.alpha is None else np.array(self.to_pil())
        return torch.from_numpy(rgb).permute(2, 0, 1)

    def to_pil(self, keep_alpha: bool = False) -> Image.Image:
        """Return an 8-bit image in the photo's color space, with its profile if that is for RGB.

        Args:
            keep_alpha: Return RGBA if the photo has transparency, instead of RGB over white.
        """
        image = array_to_pil(self._merge_channels(self.rgb))
        image = image if keep_alpha else composite_over_white(image)
        if self.icc_profile is not None and not self.is_grayscale:
            image.info["icc_profile"] = self.icc_profile
        return image

    def to_srgb(self) -> Image.Image:
        """Return an 8-bit sRGB image over white, for an output that has no color profile."""
        image = array_to_pil(self._get_stored_pixels())
        return composite_over_white(convert_to_srgb(image, self.icc_profile))

    def with_image(self, image: Image.Image, keep_alpha: bool = True) -> Photo:
        """Return a photo with this one's profile and metadata, and the pixels of `image`.

        Args:
            image: 8-bit image of any size, in this photo's color space.
            keep_alpha: Resize this photo's alpha channel to `image`, if that has none.
        """
        other = Photo.from_pil(image if image.mode == "RGBA" else image.convert("RGB"))
        alpha = other.alpha
        if alpha is None and self.alpha is not None and keep_alpha:
            resized = array_to_pil(self.alpha.numpy()).resize(image.size, Image.Resampling.BILINEAR)
            alpha = torch.from_numpy(np.array(resized))[..., None]
        # An image of another size, such as a comparison, is not the first page of the file.
        is_same_size = other.rgb.shape == self.rgb.shape
        source_encoding = self.source_encoding if is_same_size else SourceEncoding()
        return replace(self, rgb=other.rgb, alpha=alpha, source_encoding=source_encoding)

    def check_output_path(self, path: PathLike) -> None:
        """Raise the error that `write` would raise for the format of `path`."""
        with wrap_errors(path):
            self._resolve_format(Path(path).suffix)

    def write(
        self, path: Path, software: str, *, keep_gps: bool = False, jpeg_quality: int | None = None
    ) -> None:
        """Write the result of `encode` atomically, in the format of the suffix of `path`."""
        with wrap_errors(path):
            content = self.encode(
                path.suffix, software, keep_gps=keep_gps, jpeg_quality=jpeg_quality
            )
        write_bytes(path, content)

    def encode(
        self, suffix: str, software: str, *, keep_gps: bool = False, jpeg_quality: int | None = None
    ) -> bytes:
        """Encode the photo, marked as edited by a generative model.

        Args:
            suffix: File name suffix that selects the format. Only PNG and TIFF keep 16 bits, and
                JPEG is composited over white.
            software: Value of the Software tag in the metadata.
            keep_gps: Whether to copy GPS coordinates.
            jpeg_quality: Quality of JPEG, WebP or AVIF, from 1 to 100. None keeps that of a JPEG or
                lossless WebP source, and is otherwise DEFAULT_LOSSY_QUALITY.
        """
        image_format = self._resolve_format(suffix)
        provenance = replace(EDITED, software=software)
        options = self.metadata.build_save_options(image_format, provenance, keep_gps)
        options |= self._get_compression_options(image_format, jpeg_quality)
        options["icc_profile"] = self.icc_profile
        pixels = self._get_stored_pixels()
        if pixels.dtype == np.uint16 and image_format == "PNG":
            return encode_png(pixels, options)
        if pixels.dtype == np.uint16 and image_format == "TIFF":
            content = tiff.encode_deep_tiff(pixels, options)
        else:
            image = array_to_pil(pixels)
            if image_format == "JPEG":
                image = composite_over_white(image)
            elif image_format in ("WEBP", "AVIF") and self.is_grayscale:  # decoded as RGB
                image, options["icc_profile"] = convert_to_srgb(image, self.icc_profile), None
            content = encode_image(image, suffix, **options)
        if image_format == "TIFF" and self.source_encoding.content is not None:
            return tiff.append_extra_pages(content, self.source_encoding.content)
        return content

    def _resolve_format(self, suffix: str) -> str:
        image_format = get_image_format(suffix, needs_provenance=True)
        source = self.source_encoding
        if source.num_frames > 1 and source.image_format != "TIFF":
            raise InvalidInputError(
                f"the source is an animation of {source.num_frames} frames, of which only one "
                "would be written; export that frame as a still image"
            )
        if source.num_frames > 1 and image_format != "TIFF":
            raise InvalidInputError(
                f"the source has {source.num_frames} pages, so the file name must end in .tif"
            )
        return image_format

    def _get_compression_options(self, image_format: str, quality: int | None) -> dict[str, Any]:
        if quality is not None and not (isinstance(quality, int) and 1 <= quality <= 100):
            raise InvalidInputError(f"jpeg_quality must be from 1 to 100, got {quality}")
        if image_format in ("PNG", "TIFF"):
            return {"compress_level": PNG_COMPRESSION_LEVEL} if image_format == "PNG" else {}
        if quality is not None:
            return {"quality": quality}
        source = self.source_encoding
        return source.save_options if source.image_format == image_format else {}

    def _get_stored_pixels(self) -> NDArray[Any]:
        return self._merge_channels(self.rgb[..., 1:2] if self.is_grayscale else self.rgb)

    def _merge_channels(self, colors: Tensor) -> NDArray[Any]:
        """Append any alpha channel to `colors` [H, W, C], and clear the pixels that it hides."""
        if self.alpha is None:
            return colors.numpy()
        pixels = np.concatenate([colors.numpy(), self.alpha.numpy()], axis=2)
        pixels *= self.alpha.numpy() > 0
        return pixels


def _is_lossless_webp(content: bytes) -> bool:
    offset = WEBP_HEADER_SIZE
    while offset + RIFF_CHUNK_HEADER.size <= len(content):
        chunk_type, size = RIFF_CHUNK_HEADER.unpack_from(content, offset)
        if chunk_type == b"VP8L":
            return True
        offset += RIFF_CHUNK_HEADER.size + size + size % 2
    return False
