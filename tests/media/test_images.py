import io
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps, PngImagePlugin
from samples import encode_image, make_random_image

from rayshift.errors import InvalidInputError, ResourceUnavailableError
from rayshift.media.image16 import encode_png
from rayshift.media.images import decode_image, open_image, read_geometry, write_image
from rayshift.media.orientation import (
    INVERSE_ORIENTATIONS,
    apply_orientation,
    get_orientation_matrix,
)
from rayshift.media.photo import Photo

FILES = Path(__file__).with_name("files")
RGB = np.random.default_rng(0).integers(256, size=(24, 40, 3), dtype=np.uint8)
RGB16 = RGB.astype(np.uint16) * 257


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_decode_image_rejects_decompression_bomb():
    with pytest.raises(InvalidInputError, match="megapixels"):
        decode_image(encode_image(Image.new("1", (12_000, 12_000))), "bomb.png")


def test_decode_image_names_truncated_file():
    with pytest.raises(InvalidInputError, match=r"^cut\.png: .*truncated"):
        decode_image(encode_image(make_random_image())[:100], "cut.png")


@pytest.mark.parametrize("error_type", [TypeError, KeyError, ValueError])
def test_open_image_does_not_report_caller_bug_as_damaged_file(error_type):
    with (
        pytest.raises(error_type) as raised,
        open_image(encode_image(make_random_image()), "a.png"),
    ):
        raise error_type("bug")
    assert type(raised.value) is error_type


def encode_tiff(pixels, **options):
    tifffile.imwrite(buffer := io.BytesIO(), pixels, **options)
    return buffer.getvalue()


def assert_decodes_to(content, expected, tolerance=1):
    for image in (decode_image(content, "image"), Photo.decode(content, "image").to_srgb()):
        np.testing.assert_allclose(np.asarray(image, int), expected, atol=tolerance)


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (RGB16, {"tile": (16, 16)}),
        (RGB16, {"compression": "lzw", "predictor": True, "byteorder": ">"}),
        (RGB16, {"bigtiff": True}),
        (RGB16.transpose(2, 0, 1), {"planarconfig": "separate"}),
        (RGB16 >> 4, {"bitspersample": 12}),
        (RGB16.astype(np.uint32) * 65537, {}),
        (RGB.astype(np.float32) / 255, {"compression": "zlib", "predictor": True}),
        (RGB.astype(np.float16) / 255, {}),
        (np.dstack([RGB16, RGB16[..., 0]]), {"extrasamples": ["unspecified"]}),
    ],
)
def test_decode_image_reads_deep_rgb_tiff(pixels, options):
    assert_decodes_to(encode_tiff(pixels, photometric="rgb", **options), RGB)


def test_decode_image_reads_deep_grayscale_tiff():
    gray, expected = RGB16[..., 0], RGB[..., [0, 0, 0]]
    assert_decodes_to(encode_tiff(gray.astype(np.float32) / 65535), expected)
    assert_decodes_to(encode_tiff(65535 - gray, photometric="miniswhite"), expected)


def test_decode_image_reads_associated_alpha():
    pixels = np.dstack([RGB16 // 2, np.full(RGB.shape[:2], 32768, np.uint16)])
    content = encode_tiff(pixels, photometric="rgb", extrasamples=["assocalpha"])
    assert_decodes_to(content, RGB / 2 + 127.5, tolerance=1.5)


@pytest.mark.parametrize("value", [np.float32(200), np.float32("nan"), np.int16(-5)])
def test_decode_image_rejects_tiff_without_defined_range(value):
    with pytest.raises(InvalidInputError, match=r"^a\.tif: .*export the image with"):
        decode_image(encode_tiff(np.full((8, 8), value)), "a.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_decode_image_applies_orientation_in_every_format(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    png = encode_image(Image.fromarray(RGB), exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(png))))
    tags = [(ExifTags.Base.Orientation, "H", 1, orientation, True)]
    tiffs = [encode_tiff(pixels, extratags=tags) for pixels in (RGB, RGB16)]
    for content in (png, encode_png(RGB16, {"exif": exif}), *tiffs):
        assert_decodes_to(content, expected, tolerance=0)
        geometry = read_geometry(content, "image")
        assert (geometry.orientation, geometry.stored_size) == (orientation, (40, 24))
        assert geometry.size == expected.shape[1::-1]

    assert np.array_equal(apply_orientation(expected, INVERSE_ORIENTATIONS[orientation]), RGB)
    point = get_orientation_matrix(orientation) @ (np.array([3.5, 5.5]) / (40, 24) - 0.5)
    x, y = ((point + 0.5) * geometry.size).astype(int)
    assert np.array_equal(expected[y, x], RGB[5, 3])


def test_decode_image_converts_declared_color_space_to_srgb():
    image = Image.new("RGB", (8, 8), (200, 100, 50))
    p3_profile = bytes(imagecodecs.cms_profile("displayp3"))
    assert_decodes_to(encode_image(image, icc_profile=p3_profile), [[(215, 93, 31)] * 8] * 8, 2)

    png_info = PngImagePlugin.PngInfo()
    png_info.add(b"gAMA", (100_000).to_bytes(4))
    assert_decodes_to(encode_image(image, pnginfo=png_info), [[(229, 168, 122)] * 8] * 8)
    assert_decodes_to(encode_image(Image.new("L", (8, 8), 100), pnginfo=png_info), 168)

    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.IFD.Interop: {ExifTags.Interop.InteropIndex: "R03"}}
    assert_decodes_to(encode_image(image, exif=exif), [[(227, 100, 42)] * 8] * 8, 2)


def test_decode_image_ignores_empty_exif_tags():
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.ResolutionUnit: 2})
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 1}
    exif_data = exif.tobytes()
    for tag in (ExifTags.Base.ResolutionUnit, ExifTags.Base.ColorSpace):
        entry = tag.to_bytes(2) + b"\0\x03\0\0\0"  # type SHORT, and a count without its last byte
        assert entry + b"\x01" in exif_data
        exif_data = exif_data.replace(entry + b"\x01", entry + b"\0")
    content = encode_image(Image.fromarray(RGB), exif=exif_data)
    assert_decodes_to(content, np.rot90(RGB, -1), tolerance=0)


def test_decode_image_converts_pq_to_srgb():
    # 148 / 255 is 203 cd/m², the reference white, and 106 / 255 is 18% of that.
    png_info = PngImagePlugin.PngInfo()
    png_info.add(b"cICP", bytes([12, 16, 0, 1]))
    image = Image.fromarray(np.array([[[0] * 3, [106] * 3, [148] * 3]], np.uint8))
    assert_decodes_to(encode_image(image, pnginfo=png_info), [[[0] * 3, [119] * 3, [255] * 3]], 6)

    pq_values = Image.open(FILES / "pq.avif")
    expected = np.asarray(decode_image(encode_image(pq_values, pnginfo=png_info), "a.png"))
    assert np.abs(expected - np.asarray(pq_values, int)).mean() > 10
    assert_decodes_to((FILES / "pq.avif").read_bytes(), expected)


def test_decode_image_detects_heif_by_content(monkeypatch):
    content = (FILES / "heif.jpg").read_bytes()
    expected = pytest.importorskip("pillow_heif").open_heif(content)
    assert_decodes_to(content, np.asarray(expected), tolerance=0)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ResourceUnavailableError, match=r"a\.jpg is a HEIF image: .*\[heic\]"):
        decode_image(content, "a.jpg")


@pytest.mark.parametrize("suffix", [".jpg", ".bmp", ".tif"])
def test_write_image_preserves_file_after_short_write(suffix, tmp_path):
    resource = pytest.importorskip("resource")
    (path := tmp_path / f"image{suffix}").write_bytes(b"previous")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    image = make_random_image(size=(64, 64))
    with pytest.raises(ResourceUnavailableError, match="cannot write"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            write_image(image, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"previous"
