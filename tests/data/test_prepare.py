"""`rayshift.prepare`, from source files to the written data set."""

import io
import json
import unicodedata
import zipfile

import numpy as np
import pytest
import torch
from dataset_samples import GRAY_LEVEL_AT_ZERO_YAW, make_labeled_files
from PIL import ExifTags, Image, ImageFilter
from samples import assert_close, encode_image, load_face_crop, make_random_image, write_tree

import rayshift
from rayshift import Camera, Rig
from rayshift.core.rig import CARLA_RIG
from rayshift.data.dataset import Dataset
from rayshift.media.images import pil_to_tensor
from rayshift.media.video import write_video

RGB_IMAGE = make_random_image(size=(48, 32))
GRAY_IMAGE = RGB_IMAGE.convert("L")
EXIF_ROTATE_90_CLOCKWISE = 6


def encode_with_exif_orientation():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = EXIF_ROTATE_90_CLOCKWISE
    return encode_image(RGB_IMAGE.rotate(90, expand=True), exif=exif)


def encode_16bit_png():
    return encode_image(Image.fromarray(np.asarray(GRAY_IMAGE).astype(np.uint16) * 257))


def encode_heic():
    pytest.importorskip("pillow_heif").register_heif_opener()
    return encode_image(RGB_IMAGE, "HEIF", quality=-1, chroma=444)


# File name -> a function that returns its content, the expected image, and a tolerance in levels.
IMAGE_VARIANTS = {
    "gray.png": (lambda: encode_image(GRAY_IMAGE), GRAY_IMAGE, 0),
    "16bit.png": (encode_16bit_png, GRAY_IMAGE, 0),
    "alpha.png": (lambda: encode_image(RGB_IMAGE.convert("RGBA")), RGB_IMAGE, 0),
    "transparent.png": (
        lambda: encode_image(Image.new("LA", (48, 32))),
        Image.new("L", (48, 32), 255),
        0,
    ),
    "palette.png": (lambda: encode_image(RGB_IMAGE.quantize()), RGB_IMAGE.quantize(), 0),
    "cmyk.TIF": (lambda: encode_image(RGB_IMAGE.convert("CMYK"), "TIFF"), RGB_IMAGE, 0),
    "cmyk.JPG": (
        lambda: encode_image(RGB_IMAGE.convert("CMYK"), "JPEG", quality=100),
        RGB_IMAGE,
        4,
    ),
    "exif_orientation.png": (encode_with_exif_orientation, RGB_IMAGE, 0),
    "café au lait.webp": (lambda: encode_image(RGB_IMAGE, "WEBP", lossless=True), RGB_IMAGE, 0),
    "image.avif": (
        lambda: encode_image(RGB_IMAGE, "AVIF", quality=100, subsampling="4:4:4"),
        RGB_IMAGE,
        4,
    ),
    "IMG_1.HEIC": (encode_heic, RGB_IMAGE, 4),
}


def prepare_files(tmp_path, files, container="source", size=16, **options):
    """Write `files`, prepare them, and return the result and the samples of the output."""
    source = write_tree(tmp_path / container, files)
    result = rayshift.prepare(source, tmp_path / "out" / "data.zip", size=size, **options)
    return result, list(Dataset(result.path).iter_samples())


@pytest.mark.parametrize("name", IMAGE_VARIANTS)
def test_prepare_decodes_image_variant_like_rgb_png(name, tmp_path):
    encode_variant, expected_image, tolerance = IMAGE_VARIANTS[name]
    files = {name: encode_variant(), "z.png": encode_image(expected_image.convert("RGB"))}
    _, (actual, expected) = prepare_files(tmp_path, files)
    assert_close(pil_to_tensor(actual.image).int(), pil_to_tensor(expected.image).int(), tolerance)


def test_prepare_keeps_labels_with_images_in_irregular_zip(tmp_path):
    files = make_labeled_files([-20, -10, 0, 10, 20])
    # A byte order mark, a Windows path in NFC in the index, and the same path in NFD in the zip.
    files["dataset.json"] = "\ufeff" + files["dataset.json"].replace('"4.png', '"été\\\\4.png')
    files[unicodedata.normalize("NFD", "été/4.png")] = files.pop("4.png")
    files["1.png"] = files["1.png"][:40]
    files["unlabeled.png"] = files.pop("2.png")
    files[".DS_Store"] = "x"
    files = {f"top/{name}": content for name, content in files.items()}
    files |= {"__MACOSX/top/._0.png": "x", "../escape.png": files["top/0.png"]}

    result, samples = prepare_files(tmp_path, files, "source.zip")

    assert sorted(result.skipped) == ["../", "top/1.png", "top/2.png", "top/unlabeled.png"]
    gray_levels = [sample.image.getpixel((0, 0))[0] for sample in samples]
    assert [level - GRAY_LEVEL_AT_ZERO_YAW for level in gray_levels] == [-20, 10, 20]
    yaw, _ = Rig().get_angles(Camera.cat([sample.camera for sample in samples]))
    assert_close(yaw, [-20, 10, 20])
    written_names = {path.name for path in tmp_path.rglob("[!.]*") if path.is_file()} - {
        "source.zip"
    }
    assert written_names == {"data.zip", "data.sheet.png", "data.cameras.png", "data.skipped.txt"}


def test_prepare_writes_official_layout_with_mirrored_images(tmp_path):
    result, samples = prepare_files(tmp_path, make_labeled_files([30]), mirror=True, licence="CC0")
    with zipfile.ZipFile(result.path) as archive:
        labels = json.loads(archive.read("dataset.json"))["labels"]
        assert [name for name, _ in labels] == archive.namelist()[:2]
    assert_close(Rig().get_angles(samples[1].camera)[0], -30)
    assert rayshift.info(result.path)["licence"] == "CC0"


def test_prepare_ignores_own_outputs_inside_source(tmp_path):
    write_tree(tmp_path, {"a.png": encode_image(RGB_IMAGE)})
    for _ in range(2):
        assert rayshift.prepare(tmp_path, tmp_path / "data.zip", size=16).images == 1


def test_prepare_reads_every_nth_video_frame(tmp_path):
    frames = (Image.new("RGB", (33, 21), (20 * index,) * 3) for index in range(10))
    write_video(frames, tmp_path / "clip.MP4")
    result = rayshift.prepare(tmp_path / "clip.MP4", tmp_path / "data.zip", size=16, every=4)
    samples = Dataset(result.path).iter_samples()
    gray_levels = [sample.image.getpixel((8, 8))[0] for sample in samples]
    assert gray_levels == pytest.approx([0, 80, 160], abs=4)


def test_prepare_reads_video_among_unusable_files(tmp_path):
    source = write_tree(tmp_path / "source", {"a.png": "damaged", "b.mov": "damaged", "c.txt": "x"})
    write_video([RGB_IMAGE], source / "clip.mp4")
    result = rayshift.prepare(source, tmp_path / "data.zip", size=16)
    assert (result.images, sorted(result.skipped)) == (1, ["a.png", "b.mov", "c.txt"])


@pytest.mark.parametrize("crop", ["ffhq", "eg3d"])
def test_prepare_aligns_faces_and_reports_unusable_ones(crop, tmp_path):
    face = load_face_crop()
    flipped_face = face.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    images = {
        "a.png": face,
        "b.png": flipped_face.rotate(15, Image.Resampling.BICUBIC),
        "blurred.png": face.filter(ImageFilter.GaussianBlur(3)),
        "small.png": load_face_crop(90),
        "wall.png": RGB_IMAGE,
    }
    files = {name: encode_image(image) for name, image in images.items()}

    result, samples = prepare_files(tmp_path, files, size=128, cameras="faces", crop=crop)

    reasons = [reason.split(":")[0] for _, reason in sorted(result.skipped.items())]
    assert reasons == ["blurred", "too small", "no face was found"]
    rig = Dataset(result.path).rig
    assert rig.crop == crop
    original, flipped = samples
    restored = flipped.mirror(rig)
    assert_close(
        torch.cat(rig.get_angles(restored.camera)), torch.cat(rig.get_angles(original.camera)), 5
    )
    difference = pil_to_tensor(original.image).float() - pil_to_tensor(restored.image).float()
    assert difference[:, 32:96, 32:96].abs().mean() < 20


def test_prepare_stores_same_face_for_every_quarter_turn(tmp_path):
    face = load_face_crop(128)
    files = {f"{turns}.png": encode_image(face.rotate(90 * turns)) for turns in range(4)}
    result, (upright, *rotated) = prepare_files(tmp_path, files, size=64, cameras="faces")
    assert result.images == 4
    for sample in rotated:
        assert_close(sample.camera.label, upright.camera.label, 1e-3)
        assert_close(pil_to_tensor(sample.image).int(), pil_to_tensor(upright.image).int(), 2)


def test_prepare_names_no_file_of_generated_views(tmp_path):
    rayshift.generate(rayshift.create("graf-tiny"), tmp_path / "views", seeds=[0], size=8)
    assert rayshift.prepare(tmp_path / "views", tmp_path / "data.zip", size=8).skipped == {}


def test_prepare_writes_rig_and_geometry_of_toy_cars(tmp_path):
    result = rayshift.prepare("toy-cars", tmp_path / "cars.zip", size=16, count=2, geometry=True)
    assert Dataset(result.path).rig.focal == CARLA_RIG.focal
    with zipfile.ZipFile(tmp_path / "cars.geometry.zip") as archive:
        arrays = np.load(io.BytesIO(archive.read("car00000001.npz")))
    assert set(arrays) == {"vertices", "faces", "colours", "depth", "opacity"}
    assert arrays["depth"].shape == (16, 16)


@pytest.mark.parametrize("codec", ["DEFLATED", "BZIP2", "LZMA", "ZSTANDARD"])
def test_prepare_skips_corrupt_zip_entry(codec, tmp_path):
    source = tmp_path / "source.zip"
    with zipfile.ZipFile(source, "w", getattr(zipfile, f"ZIP_{codec}")) as archive:
        for name in ("a.png", "b.png"):
            archive.writestr(name, encode_image(RGB_IMAGE))
    content = bytearray(source.read_bytes())
    data_offset = content.index(b"a.png") + len("a.png")
    content[data_offset : data_offset + 12] = b"\xff\xff\x05\x00" + b"\xff" * 8
    source.write_bytes(content)
    result = rayshift.prepare(source, tmp_path / "out.zip", size=16)
    assert (result.images, list(result.skipped)) == (1, ["a.png"])
