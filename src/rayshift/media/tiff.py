"""TIFF features that Pillow lacks or misreads: samples of more than 8 bits, and copies of pages."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, TiffImagePlugin

from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.media.image16 import MAX_VALUE, MODES_BY_CHANNEL_COUNT, convert_to_uint16

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
UNCOMPRESSED = 1
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, YCBCR = 0, 1, 2, 6  # photometric interpretations
ASSOCIATED_ALPHA, UNASSOCIATED_ALPHA = 1, 2
JPEG_COMPRESSION = 7
INCH_UNIT = 2
MAX_SAMPLES_PER_PIXEL = 8
# A tile is decoded whole, so its number of samples is limited relative to the image's.
MAX_TILE_OVERHEAD = 4
MIN_TILE_LIMIT = 2**24
MAX_EXTRA_PAGE_BYTES = 2**30  # of all further pages, decoded


class DeepTiffImage(Image.Image):
    """The header of a TIFF file with more than 8 bits per sample. It has no pixels to load."""

    format = "TIFF"

    def __init__(self, page: TiffPage, content: bytes) -> None:
        super().__init__()
        self._size = (int(page.imagewidth), int(page.imagelength))
        self._mode = MODES_BY_CHANNEL_COUNT[_count_channels(page)]
        self.info = {"icc_profile": page.iccprofile}
        self._tags = Image.Exif()
        self._tags.bigtiff, self._tags.endian = page.parent.is_bigtiff, page.parent.byteorder
        self._tags.load_from_fp(io.BytesIO(content), page.offset)
        if xmp := page.tags.valueof(ExifTags.Base.XMLPacket):
            self.info["xmp"] = xmp

    def getexif(self) -> Image.Exif:
        return self._tags


def open_tiff_image(content: bytes) -> Image.Image:
    """Open a TIFF file lazily, with its IPTC-IIM data in `info["iptc"]`."""
    with _open_tiff(content) as file:
        page = file.pages.first
        image: Image.Image
        is_deep = np.max(page.bitspersample) > 8
        if is_deep and page.photometric in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB):
            image = DeepTiffImage(page, content)
        else:
            image = TiffImagePlugin.TiffImageFile(io.BytesIO(content))
        if tag := page.tags.get(ExifTags.Base.IPTCNAA):
            image.info["iptc"] = content[tag.valueoffset : tag.valueoffset + tag.valuebytecount]
        return image


def decode_deep_tiff(content: bytes) -> NDArray[np.uint16]:
    """Decode the first page to stored pixels [H, W, C], with unassociated alpha."""
    with _open_tiff(content) as file:
        page = file.pages.first
        if page.samplesperpixel > MAX_SAMPLES_PER_PIXEL or page.imagedepth > 1:
            raise InvalidInputError(f"the TIFF is a volume or multispectral, of shape {page.shape}")
        if math.prod(page.chunks) > max(MAX_TILE_OVERHEAD * page.size, MIN_TILE_LIMIT):
            raise InvalidInputError(f"tiles of shape {page.chunks} exceed the image, {page.shape}")
        planes = page.asarray(squeeze=False)[:, 0]  # [planes, H, W, samples per plane]
        samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        pixels = convert_to_uint16(samples[..., : _count_channels(page)], page.bitspersample)
        if page.photometric == WHITE_IS_ZERO:
            pixels[..., 0] = MAX_VALUE - pixels[..., 0]
        if page.extrasamples[:1] == (ASSOCIATED_ALPHA,):
            gain = np.float32(MAX_VALUE) / np.maximum(pixels[..., -1:], 1)
            pixels[..., :-1] = np.minimum(pixels[..., :-1] * gain, MAX_VALUE).round()
        return pixels


def encode_deep_tiff(pixels: NDArray[np.uint16], save_options: dict[str, Any]) -> bytes:
    """Encode a 16-bit TIFF file with one uncompressed strip.

    Args:
        pixels: Pixels [H, W, C]. C is 1 (grayscale) or 3 (RGB), plus 1 if there is alpha.
        save_options: Metadata, as the keyword arguments `tiffinfo`, `dpi` and `icc_profile` of
            `Image.save`.
    """
    height, width, num_channels = pixels.shape
    tags: dict[int, Any] = {
        **save_options["tiffinfo"],
        ExifTags.Base.ImageWidth: width,
        ExifTags.Base.ImageLength: height,
        ExifTags.Base.BitsPerSample: (16,) * num_channels,
        ExifTags.Base.Compression: UNCOMPRESSED,
        ExifTags.Base.PhotometricInterpretation: RGB if num_channels >= 3 else BLACK_IS_ZERO,
        ExifTags.Base.StripOffsets: 0,  # Pillow adds the offset of the directory's end
        ExifTags.Base.SamplesPerPixel: num_channels,
        ExifTags.Base.RowsPerStrip: height,
        ExifTags.Base.StripByteCounts: pixels.nbytes,
        ExifTags.Base.ExtraSamples: UNASSOCIATED_ALPHA if num_channels in (2, 4) else None,
        ExifTags.Base.InterColorProfile: save_options.get("icc_profile"),
    }
    if dpi := save_options.get("dpi"):
        tags[ExifTags.Base.XResolution], tags[ExifTags.Base.YResolution] = dpi
        tags[ExifTags.Base.ResolutionUnit] = INCH_UNIT
    directory = TiffImagePlugin.ImageFileDirectory_v2(prefix=b"II")
    directory.update({tag: value for tag, value in tags.items() if value is not None})
    buffer = io.BytesIO()
    directory.save(buffer)
    buffer.write(np.ascontiguousarray(pixels, "<u2").data)
    return buffer.getvalue()


def count_pages(content: bytes) -> int:
    """Return the number of pages, without previews and masks."""
    with _open_tiff(content) as file:
        return 1 + sum(1 for _ in _get_extra_pages(file))


def append_extra_pages(output: bytes, source: bytes) -> bytes:
    """Append the pixels of all pages of the TIFF file `source`, but its first, to `output`."""
    from tifffile import TiffWriter

    buffer = io.BytesIO(output)
    with _open_tiff(source) as file, TiffWriter(buffer, append="force") as writer:
        pages = list(_get_extra_pages(file))
        if (byte_count := sum(page.nbytes for page in pages)) > MAX_EXTRA_PAGE_BYTES:
            raise InvalidInputError(
                f"further pages must decode to at most {MAX_EXTRA_PAGE_BYTES:,} bytes, "
                f"got {byte_count:,}"
            )
        for page in pages:
            is_jpeg = page.photometric == YCBCR and page.compression == JPEG_COMPRESSION
            orientation = page.tags.valueof(ExifTags.Base.Orientation, 1)
            writer.write(
                page.asarray(),
                photometric=RGB if is_jpeg else page.photometric,
                planarconfig=page.planarconfig if page.samplesperpixel > 1 else None,
                extrasamples=page.extrasamples or None,
                colormap=page.colormap,
                iccprofile=page.iccprofile,
                resolution=page.resolution,
                resolutionunit=page.resolutionunit,
                extratags=[(ExifTags.Base.Orientation, "H", 1, orientation, False)],
                compression="zlib",
                metadata=None,
                software=False,
            )
    return buffer.getvalue()


@contextmanager
def _open_tiff(content: bytes) -> Iterator[TiffFile]:
    from tifffile import TiffFile

    # Like Pillow, tifffile raises almost any built-in type for a damaged file.
    with wrap_errors("cannot decode the TIFF", Exception), TiffFile(io.BytesIO(content)) as file:
        yield file


def _get_extra_pages(file: TiffFile) -> Iterator[TiffPage]:
    for index in range(1, len(file.pages)):
        page = file.pages[index].aspage()
        if not (page.is_reduced or page.is_mask):  # these show the unedited first page
            yield page


def _count_channels(page: TiffPage) -> int:
    has_alpha = page.extrasamples[:1] in ((ASSOCIATED_ALPHA,), (UNASSOCIATED_ALPHA,))
    num_colors = 3 if page.photometric == RGB else 1
    if page.samplesperpixel < num_colors + has_alpha:
        raise InvalidInputError(f"SamplesPerPixel is too low, got {page.samplesperpixel}")
    return num_colors + has_alpha
