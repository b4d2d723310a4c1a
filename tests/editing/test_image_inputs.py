import io

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageCms
from samples import encode_image, make_random_image

from rayshift import InvalidInputError
from rayshift.api.image_inputs import load_photo
from rayshift.media.photo import Photo

IMAGE = make_random_image(size=(12, 8))
ARRAY = np.array(IMAGE)
TENSOR = torch.tensor(ARRAY).permute(2, 0, 1)


@pytest.mark.parametrize(
    "source",
    [
        IMAGE,
        ARRAY,
        ARRAY[..., ::-1].copy()[..., ::-1],  # negative strides, as after a BGR-to-RGB slice
        ARRAY / 255,
        ARRAY.astype(np.uint16) * 257,
        TENSOR,
        (TENSOR / 255).half(),
        (TENSOR[None] / 127.5 - 1).requires_grad_(),
    ],
)
def test_load_photo_gives_same_pixels_for_every_input_type(source):
    assert load_photo(source).to_pil(keep_alpha=True).tobytes() == IMAGE.tobytes()


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA"])
def test_load_photo_converts_pil_image_like_its_file(mode):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = IMAGE.copy()
    if mode.endswith("A"):
        image.putalpha(IMAGE.getchannel(0))
    content = encode_image(image.convert(mode), exif=exif)
    actual, expected = load_photo(Image.open(io.BytesIO(content))), Photo.decode(content, "a.png")
    assert actual.to_pil(keep_alpha=True).size == (8, 12)
    assert actual.to_pil(keep_alpha=True) == expected.to_pil(keep_alpha=True)
    assert actual.is_grayscale == expected.is_grayscale


def test_load_photo_preserves_icc_profile():
    image = IMAGE.copy()
    image.info["icc_profile"] = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert (
        load_photo(image).to_pil(keep_alpha=True).info["icc_profile"] == image.info["icc_profile"]
    )


def test_load_photo_copies_array():
    array = ARRAY.copy()
    photo = load_photo(array)
    array[:] = 0
    assert np.array_equal(photo.rgb.numpy(), ARRAY)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "got NoneType"),
        (torch.zeros(2, 3, 8, 8), r"shape must be .* got \[2, 3, 8, 8\]"),
        (np.zeros((0, 8, 3)), r"got \[0, 8, 3\]"),
        (ARRAY.astype(np.int64), "got int64"),
        (ARRAY.astype(np.float32), r"must be in \[0, 1\] or \[-1, 1\]"),
        (np.full((8, 8), np.nan), "got nan"),
        (Image.open(io.BytesIO(encode_image(IMAGE)[:80])), "cannot decode"),
    ],
)
def test_load_photo_rejects_invalid_input(source, message):
    with pytest.raises(InvalidInputError, match=f"^photo: .*{message}"):
        load_photo(source)
