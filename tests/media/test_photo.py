import io
import random
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import torch
from PIL import ExifTags, Image, ImageCms
from samples import encode_image, make_random_image

from rayshift.errors import InvalidInputError
from rayshift.media.photo import Photo

ICC_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
TAG = ExifTags.Base


def create_photo_with_metadata(path, orientation=6):
    exif = Image.Exif()
    exif.update({TAG.Orientation: orientation, TAG.Artist: "A. Photographer"})
    exif[ExifTags.IFD.Exif] = {TAG.ISOSpeedRatings: 400, TAG.MakerNote: b"old face"}
    make_random_image(size=(30, 20)).save(
        path, exif=exif.tobytes(), icc_profile=ICC_PROFILE, dpi=(300, 300)
    )
    return Photo.read(path)


def assert_metadata_preserved(path):
    with Image.open(path) as image:
        exif = image.getexif()
        assert (image.size, image.info["icc_profile"]) == ((20, 30), ICC_PROFILE)
        assert (exif[TAG.Artist], exif[TAG.Software]) == ("A. Photographer", "edited")
        assert exif.get_ifd(ExifTags.IFD.Exif)[TAG.ISOSpeedRatings] == 400
        assert exif.get(TAG.Orientation, 1) == 1
    assert b"old face" not in path.read_bytes()


@pytest.mark.parametrize("suffix", [".jpg", ".PNG", ".webp", ".tif"])
def test_photo_write_preserves_metadata_and_removes_thumbnails(suffix, tmp_path):
    output_path = tmp_path / f"output{suffix}"
    create_photo_with_metadata(tmp_path / "input.jpg").write(output_path, "edited")
    assert_metadata_preserved(output_path)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_photo_round_trip_preserves_16_bits(suffix, has_alpha, tmp_path):
    rgba = torch.randint(1, 65536, (30, 20, 4)).to(torch.uint16)
    photo = replace(
        create_photo_with_metadata(tmp_path / "input.jpg"),
        rgb=rgba[..., :3],
        alpha=rgba[..., 3:] if has_alpha else None,
    )
    output_path = tmp_path / f"output{suffix}"
    photo.write(output_path, "edited")
    reloaded = Photo.read(output_path)
    assert torch.equal(reloaded.rgb, photo.rgb)
    if has_alpha:
        assert torch.equal(reloaded.alpha, photo.alpha)
    else:
        assert reloaded.alpha is None
    assert np.array_equal(Image.open(output_path).convert("RGB"), photo.rgb.numpy() >> 8)
    assert_metadata_preserved(output_path)


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "I;16"])
def test_photo_round_trip_preserves_grayscale_and_alpha(mode, tmp_path):
    image = make_random_image().convert("L").convert(mode)
    image.save(tmp_path / "input.png")
    Photo.read(tmp_path / "input.png").write(tmp_path / "output.png", "edited")
    reloaded = Image.open(tmp_path / "output.png")
    assert (reloaded.mode, reloaded.tobytes()) == (mode, image.tobytes())


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".jpg"])
def test_photo_encode_omits_colors_under_transparent_pixels(suffix):
    def encode_with_hidden_color(hidden_color):
        image = make_random_image(size=(32, 32)).convert("RGBA")
        image.paste((*hidden_color, 0), (0, 0, 16, 32))
        photo = Photo.from_pil(image)
        return photo.encode(suffix, "edited"), photo.to_pil(), photo.to_pil(keep_alpha=True)

    assert encode_with_hidden_color((255, 0, 0)) == encode_with_hidden_color((0, 0, 255))


@pytest.mark.parametrize("is_lossless", [False, True])
def test_photo_encode_keeps_webp_compression_mode(is_lossless):
    photo = Photo.decode(encode_image(make_random_image(), "WEBP", lossless=is_lossless), "a.webp")
    reloaded = Photo.decode(photo.encode(".webp", "edited"), "b.webp")
    assert torch.equal(reloaded.rgb, photo.rgb) == is_lossless


def test_photo_encode_keeps_jpeg_tables_unless_quality_is_given():
    def read_tables(content):
        return Image.open(io.BytesIO(content)).quantization

    source, expected = (encode_image(make_random_image(), "JPEG", quality=q) for q in (60, 90))
    photo = Photo.decode(source, "a.jpg")
    assert read_tables(photo.encode(".jpg", "edited")) == read_tables(source)
    assert read_tables(photo.encode(".jpg", "edited", jpeg_quality=90)) == read_tables(expected)
    with pytest.raises(InvalidInputError, match="jpeg_quality"):
        photo.encode(".jpg", "edited", jpeg_quality=0)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_photo_encode_keeps_tiff_pages_and_drops_previews(dtype):
    first, second = np.random.default_rng(0).integers(256, size=(2, 20, 30, 3)).astype(dtype)
    with tifffile.TiffWriter(buffer := io.BytesIO()) as writer:
        writer.write(first)
        writer.write(first[::2, ::2], subfiletype=1)
        writer.write(second, compression="lzw")
        writer.write(second[..., 0] > 128)
    photo = Photo.decode(buffer.getvalue(), "a.tif")
    with tifffile.TiffFile(io.BytesIO(photo.encode(".tif", "edited"))) as file:
        for page, expected in zip(file.pages, [first, second, second[..., 0] > 128], strict=True):
            assert np.array_equal(page.asarray(), expected)
    with pytest.raises(InvalidInputError, match="3 pages"):
        photo.check_output_path("b.jpg")


def test_photo_check_output_path_rejects_animation_and_bmp():
    frames = [Image.new("RGB", (8, 8), color) for color in ("red", "blue")]
    content = encode_image(frames[0], "WEBP", save_all=True, append_images=frames[1:])
    with pytest.raises(InvalidInputError, match="animation of 2 frames"):
        Photo.decode(content, "a.webp").check_output_path("b.webp")
    with pytest.raises(InvalidInputError, match=r"\.bmp cannot record"):
        Photo.from_pil(frames[0]).check_output_path("b.bmp")


def test_photo_with_image_keeps_profile_metadata_and_alpha(tmp_path):
    photo = create_photo_with_metadata(tmp_path / "input.jpg")
    photo = replace(photo, alpha=torch.full((30, 20, 1), 99, dtype=torch.uint8))
    photo.with_image(make_random_image(size=(20, 30))).write(tmp_path / "output.png", "edited")
    assert_metadata_preserved(tmp_path / "output.png")
    assert Image.open(tmp_path / "output.png").getchannel("A").getextrema() == (99, 99)
    assert photo.with_image(make_random_image(size=(8, 8))).alpha.shape == (8, 8, 1)
    assert photo.with_image(make_random_image(), keep_alpha=False).alpha is None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("image_format", ["PNG", "JPEG", "TIFF", "WEBP", "AVIF"])
def test_photo_decode_succeeds_or_raises_invalid_input_for_corrupted_file(image_format):
    exif = Image.Exif()
    exif.update({TAG.Orientation: 6, TAG.Artist: "someone"})
    original = encode_image(make_random_image(), image_format, exif=exif.tobytes())
    rng, num_rejected = random.Random(0), 0
    for _ in range(100):
        content = bytearray(original)
        content[rng.randrange(200)] = rng.randrange(256)
        try:
            assert Photo.decode(bytes(content), "photo").encode(".jpg", "edited")
        except InvalidInputError:
            num_rejected += 1
    assert 0 < num_rejected < 100
