"""The format readers. Each format is written here from its specification, with the same camera."""

import io
import json
import math
import random
import struct

import numpy as np
import pytest
import torch
from samples import (
    CASES,
    assert_close,
    encode_image,
    load_reference_arrays,
    make_random_image,
    write_tree,
)

import rayshift
from rayshift.data import index
from rayshift.data.cameras import RIG_DECIMALS
from rayshift.data.dataset import Dataset
from rayshift.data.formats import colmap
from rayshift.errors import InvalidInputError
from rayshift.media.images import pil_to_tensor

WIDTH, HEIGHT, FOCAL = 40, 30, 50.0
IMAGE = encode_image(make_random_image(size=(WIDTH, HEIGHT)))
# A camera at (4, 0, 0) that looks at the origin, with z up. Its right is +y.
OPENCV_POSE = np.array([[0.0, 0, -1, 4], [1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
OPENGL_POSE = np.array([[0.0, 0, 1, 4], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
COLMAP_POSE = (0.5, 0.5, 0.5, -0.5, 0, 0, 4)  # qvec, then tvec
WORLD_POINTS = torch.tensor([[2.0, 0.4, 0.2]])
EXPECTED_PIXEL = (20 + FOCAL * 0.4 / 2, 15 - FOCAL * 0.2 / 2)


def encode_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def format_numbers(values):
    return " ".join(map(str, np.ravel(values)))


def format_transforms(file_path, **intrinsics):
    """Return a transforms.json with one frame for `file_path` and one for a missing image."""
    frames = [
        {"file_path": path, "transform_matrix": OPENGL_POSE.tolist()}
        for path in (file_path, "missing")
    ]
    return json.dumps({**intrinsics, "frames": frames})


FILES_BY_FORMAT = {
    "blender": {
        "lego/train/r_0.png": IMAGE,
        "lego/test/r_0.png": IMAGE,
        "lego/transforms_train.json": format_transforms(
            "./train/r_0", camera_angle_x=2 * math.atan(20 / FOCAL)
        ),
    },
    "instant_ngp_downscaled": {
        "images/A.PNG": IMAGE,
        "transforms.json": format_transforms(
            "images\\A.PNG", fl_x=100, fl_y=100, cx=40, cy=30, w=80, h=60
        ),
    },
    "instant_ngp_fov": {
        "a.png": IMAGE,
        "transforms.json": format_transforms("a", x_fov=math.degrees(2 * math.atan(20 / FOCAL))),
    },
    "instant_ngp_vertical_fov": {
        "a.png": IMAGE,
        "transforms.json": format_transforms("a", y_fov=math.degrees(2 * math.atan(15 / FOCAL))),
    },
    "colmap_text": {
        "images/a b.png": IMAGE,
        "images_2/a b.png": b"",
        "sparse/0/cameras.txt": f"# camera\r\n7 PINHOLE 40 30 {FOCAL} {FOCAL} 20 15\r\n",
        "sparse/0/images.txt": f"# images\r\n1 {format_numbers(COLMAP_POSE)} 7 missing.png\r\n\r\n"
        f"2 {format_numbers(COLMAP_POSE)} 7 a b.png\r\n1 2 -1\r\n",
    },
    "colmap_binary": {
        "images/left/a.png": IMAGE,
        "sparse/0/cameras.bin": struct.pack("<QIiQQ4d", 1, 7, 2, 40, 30, FOCAL, 20, 15, 0),
        "sparse/0/images.bin": struct.pack(
            "<QI7dI11sQddq", 1, 1, *COLMAP_POSE, 7, b"left/a.png", 1, 0, 0, -1
        ),
    },
    "srn": {
        "car/rgb/0.png": IMAGE,
        "car/pose/0.txt": format_numbers(OPENCV_POSE),
        "car/intrinsics.txt": f"{FOCAL} 20 15 0\n0 0 0\n1\n30 40\n",
    },
    "srn_world_to_camera": {
        "rgb/0.png": IMAGE,
        "pose/0.txt": format_numbers(np.linalg.inv(OPENCV_POSE)),
        "intrinsics.txt": f"\ufeff{FOCAL} 20 15 0\n0 0 0\n1\n30 40\n1\n",
    },
    "carla": {
        "carla/0.png": IMAGE,
        "carla_poses/0_extrinsics.npy": encode_npy(OPENGL_POSE[:3]),
        "carla_poses/intrinsics.npy": encode_npy([[[[FOCAL, 0, 20], [0, FOCAL, 15], [0, 0, 1]]]]),
    },
}


@pytest.mark.parametrize("container", ["directory", "data.zip"])
@pytest.mark.parametrize("format_name", FILES_BY_FORMAT)
def test_dataset_camera_projects_known_point(format_name, container, tmp_path):
    dataset = Dataset(write_tree(tmp_path / container, FILES_BY_FORMAT[format_name]))
    (sample,) = dataset.iter_samples()
    pixel = sample.camera.project_points(WORLD_POINTS) * torch.tensor([WIDTH, HEIGHT])
    assert_close(pixel, EXPECTED_PIXEL, 1e-3)
    assert all("missing" in name or "no camera" in text for name, text in dataset.skipped.items())
    # The center crop removes 5 px on the left, and is then enlarged by 2.
    cropped_pixel = 60 * sample.center_crop(60).camera.project_points(WORLD_POINTS)
    assert_close(cropped_pixel, [2 * (EXPECTED_PIXEL[0] - 5), 2 * EXPECTED_PIXEL[1]], 1e-3)
    assert dataset.rig.focal == round(FOCAL / HEIGHT, RIG_DECIMALS)
    assert_close(dataset.cameras.label, sample.center_crop(60).camera.label, 1e-6)


@pytest.mark.parametrize("name", ["eg3d_faces.zip", "srn_cars.zip"])
def test_dataset_matches_official_reader(name):
    expected = load_reference_arrays(CASES / name)
    samples = list(Dataset(CASES / name).iter_samples())
    images = torch.stack([pil_to_tensor(sample.image) for sample in samples])
    assert_close(images, expected["images"], 0)
    assert_close(torch.cat([sample.camera.label for sample in samples]), expected["c"], 1e-6)


@pytest.mark.parametrize("format_name", FILES_BY_FORMAT)
def test_dataset_rejects_truncated_camera_file(format_name, tmp_path):
    files = FILES_BY_FORMAT[format_name]
    for name, content in files.items():
        if name.lower().endswith(".png"):
            continue
        path = write_tree(tmp_path / "data.zip", files | {name: content[: len(content) // 2]})
        with pytest.raises(InvalidInputError):
            Dataset(path)


@pytest.mark.parametrize(
    ("format_name", "name", "content", "expected_message"),
    [
        ("colmap_text", "sparse/0/cameras.txt", "7 FOV 40 30 1 1 1 1 0", "undistort"),
        ("colmap_text", "sparse/0/cameras.txt", "7 PINHOLE 40 30 1 1", "4 parameters, got 2"),
        ("colmap_text", "sparse/0/cameras.txt", "8 PINHOLE 40 30 1 1 1 1", "lacks camera 7"),
        ("srn", "car/pose/0.txt", "1 2 3", "0.txt must have 16 numbers, got 3"),
        ("srn_world_to_camera", "pose/0.txt", "0 " * 16, "0.txt: Singular matrix"),
        ("carla", "carla_poses/intrinsics.npy", encode_npy([1, 2]), "3 x 3 matrix"),
        ("carla", "carla_poses/0_extrinsics.npy", encode_npy(np.eye(3)), "12 or 16 numbers"),
        (None, "transforms.json", "[]", 'the key "frames"'),
        (None, "transforms.json", '{"frames": 1}', "frames: .* list"),
        (None, "transforms.json", '{"frames": [{}]}', "file_path"),
        (None, "transforms.json", format_transforms("a"), "fl_x, camera_angle_x or x_fov"),
        (None, "transforms.json", format_transforms("a", fl_x="wide"), "fl_x"),
        (None, "transforms.json", format_transforms("a", latlong=True), "undistort"),
        (None, "transforms.json", format_transforms("a", camera_model="FISHEYE624"), "undistort"),
        (None, "transforms.json", format_transforms("a", fl_x=1, w=0, h=0), "must be positive"),
        (None, "dataset.json", "[]", 'the key "labels"'),
        (None, "dataset.json", '{"labels": {"a.png": 1}}', "name, label"),
        (None, "dataset.json", '{"labels": [["a.png", [1, 2]]]}', "25 numbers, got 2"),
        (None, "dataset.json", '{"labels": [["a.png", "cat"]]}', "a.png: its label"),
        (None, "dataset.json", '{"labels": null, "rayshift": {"format": 2}}', "upgrade"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "npy",
)
def test_dataset_names_error_in_camera_file(format_name, name, content, expected_message, tmp_path):
    files = FILES_BY_FORMAT.get(format_name, {"a.png": IMAGE})
    path = write_tree(tmp_path / "data.zip", files | {name: content})
    with pytest.raises(InvalidInputError, match=expected_message):
        Dataset(path)


def test_dataset_does_not_report_internal_error_as_invalid_input(tmp_path, monkeypatch):
    def raise_type_error(*_):
        raise TypeError

    monkeypatch.setattr(index.DatasetIndex, "add_image", raise_type_error)
    for format_name, files in FILES_BY_FORMAT.items():
        with pytest.raises(TypeError):
            Dataset(write_tree(tmp_path / f"{format_name}.zip", files))


@pytest.mark.parametrize("kept_name", ["transforms.json", "sparse"])
def test_generate_writes_same_cameras_in_every_format(kept_name, tmp_path):
    def read_labels():
        return {sample.name: sample.camera.label for sample in Dataset(tmp_path).iter_samples()}

    model = rayshift.create("graf-tiny")
    rayshift.generate(model, tmp_path, seeds=[0], yaw=[-170, 0, 45, 180], pitch=[10, 90], size=8)
    expected = read_labels()
    for name in {"dataset.json", "transforms.json", "sparse"} - {kept_name}:
        (tmp_path / name).rename(tmp_path / f".{name}")  # hidden files are ignored
    torch.testing.assert_close(read_labels(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("format_name", FILES_BY_FORMAT)
def test_dataset_gives_valid_cameras_or_one_line_for_mutated_camera_file(format_name, tmp_path):
    rng = random.Random(format_name)
    files = FILES_BY_FORMAT[format_name]
    names = [name for name in files if not name.lower().endswith(".png")]
    tokens = [b"", b"0", b"-", b"1e999", b"nan", b"null", b"[", b'"', b"\n", b"\xff" * 8, b"9" * 30]
    for _ in range(40):
        name = rng.choice(names)
        content = files[name].encode() if isinstance(files[name], str) else files[name]
        start = rng.randrange(len(content))
        content = content[:start] + rng.choice(tokens) + content[start + rng.randrange(3) :]
        try:
            dataset = Dataset(write_tree(tmp_path / "data.zip", files | {name: content}))
            assert dataset.rig is None or dataset.cameras.label.isfinite().all()
        except InvalidInputError as error:
            assert "\n" not in str(error)


@pytest.mark.parametrize("seed", range(5))
def test_format_text_model_round_trips_random_cameras(seed, tmp_path):
    generator = torch.Generator().manual_seed(seed)
    yaw, pitch, roll = 360 * torch.rand(3, 8, generator=generator) - 180
    shift = 0.1 * torch.randn(8, 2, generator=generator)
    cameras = rayshift.Rig().camera(yaw, pitch / 2).reframed(shift=shift, roll=roll)
    names = [f"{position}.png" for position in range(8)]
    images = dict.fromkeys(names, encode_image(make_random_image(size=(8, 8))))
    path = write_tree(tmp_path / "data.zip", images | colmap.format_text_model(names, cameras, 8))
    assert_close(Dataset(path).cameras.label, cameras.label, 1e-5)
