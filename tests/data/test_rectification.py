"""Images and cameras stay in agreement through orientation, undistortion and cropping."""

import json

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from samples import assert_close, encode_image, write_tree

import rayshift
from rayshift import Rig
from rayshift.data.dataset import Dataset
from rayshift.data.formats import colmap
from rayshift.data.index import convert_opengl_pose
from rayshift.data.lens import Lens, find_zoom
from rayshift.media.orientation import ORIENTATIONS

WIDTH, HEIGHT = 96, 64
FX, FY, CX, CY = 80.0, 82.0, 50.0, 31.0
DOT_SIGMA = 1.5  # pixels
MAX_ERROR = 0.1  # pixels
SUPPORTED_MODELS = [name for name, parameters in colmap.CAMERA_MODELS.items() if parameters]


def render_dot(pixel, orientation=1, image_format="PNG", scale=1):
    """Encode a Gaussian dot at `pixel`, where the top left pixel's center is (0.5, 0.5)."""
    y, x = (np.mgrid[: scale * HEIGHT, : scale * WIDTH] + 0.5) / scale
    values = np.exp(-((x - pixel[0]) ** 2 + (y - pixel[1]) ** 2) / (2 * DOT_SIGMA**2))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image = Image.fromarray((255 * values).round().astype(np.uint8))
    return encode_image(image, image_format, exif=exif)


def assert_projects_onto_dot(sample, world_point):
    weights = np.asarray(sample.image)[..., 0].astype(float) ** 2
    y, x = np.mgrid[: sample.image.height, : sample.image.width] + 0.5
    centroid = [np.average(x, weights=weights), np.average(y, weights=weights)]
    coords = sample.camera.project_points(torch.tensor(world_point).float()[None])
    assert_close(coords * torch.tensor(sample.image.size), centroid, MAX_ERROR)
    assert not any(mask.any() for mask in sample.camera.get_invalid_masks().values())


def make_colmap_files(image, model="PINHOLE", parameters=(FX, FY, CX, CY), size=(WIDTH, HEIGHT)):
    """Return a model whose camera frame is the world frame, moved back by 3."""
    return {
        "images/a.png": image,
        "sparse/cameras.txt": f"1 {model} {size[0]} {size[1]} {' '.join(map(str, parameters))}",
        "sparse/images.txt": "1 1 0 0 0 0 0 3 1 a.png\n\n",
    }


def make_nerf_files(image, **keys):
    pose = convert_opengl_pose([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, -3], [0, 0, 0, 1]])
    frames = [{"file_path": "a.png", "transform_matrix": pose.tolist()}]
    scene = {"fl_x": FX, "fl_y": FY, "cx": CX, "cy": CY, "frames": frames, **keys}
    return {"a.png": image, "transforms.json": json.dumps(scene)}


def make_eg3d_files(image):
    pose = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, -3, 0, 0, 0, 1]
    label = [*pose, FX / WIDTH, 0, CX / WIDTH, 0, FY / HEIGHT, CY / HEIGHT, 0, 0, 1]
    return {"a.png": image, "dataset.json": json.dumps({"labels": [["a.png", label]]})}


def sample_points(seed):
    """Return a world point, and its pixel in the pinhole camera of these files."""
    x, y = np.random.default_rng(seed).uniform(0.1, 0.22, 2) * [(-1) ** seed, -1]
    return np.array([3 * x, 3 * y, 0]), (FX * x + CX, FY * y + CY)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
@pytest.mark.parametrize("make_files", [make_colmap_files, make_nerf_files, make_eg3d_files])
def test_dataset_rotates_camera_with_exif_orientation(make_files, orientation, tmp_path):
    world_point, pixel = sample_points(orientation)
    dataset = Dataset(write_tree(tmp_path, make_files(render_dot(pixel, orientation))))
    assert dataset.first_sample.image.size == ((64, 96) if orientation > 4 else (96, 64))
    sample = dataset.try_load_sample(0, 48)
    assert_projects_onto_dot(sample, world_point)
    assert_close(dataset.cameras.label, sample.camera.label, 1e-6)


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF", "WEBP"])
def test_prepare_rotates_camera_of_large_image(image_format, tmp_path):
    world_point, pixel = sample_points(0)
    files = make_colmap_files(render_dot(pixel, 6, image_format, scale=4))
    result = rayshift.prepare(write_tree(tmp_path / "source", files), tmp_path / "a.zip", size=32)
    assert_projects_onto_dot(Dataset(result.path).first_sample, world_point)


def test_torch_dataset_rotates_camera_with_exif_orientation(tmp_path):
    world_point, pixel = sample_points(0)
    files = make_eg3d_files(render_dot(pixel, 8))
    ((name, label),) = json.loads(files["dataset.json"])["labels"]
    with Image.open(write_tree(tmp_path, files) / name) as image:
        sample = Dataset([(image, label)]).first_sample
    assert sample.image.size == (HEIGHT, WIDTH)
    assert_projects_onto_dot(sample, world_point)


def test_dataset_keeps_camera_that_describes_upright_image(tmp_path):
    # Orientation 6 moves the stored pixel (40, 20) to (HEIGHT - 20, 40).
    files = make_colmap_files(render_dot((40, 20), 6), parameters=(60, 60, 32, 48), size=(64, 96))
    world_point = np.array([3 * (44 - 32) / 60, 3 * (40 - 48) / 60, 0])
    assert_projects_onto_dot(Dataset(write_tree(tmp_path, files)).first_sample, world_point)


def test_dataset_skips_image_that_was_rotated_after_calibration(tmp_path):
    dataset = Dataset(write_tree(tmp_path, make_colmap_files(render_dot((9, 9)), size=(64, 96))))
    assert dataset.try_load_sample(0) is None
    assert "96 x 64 px, but its camera is for 64 x 96" in dataset.skipped["images/a.png"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model", SUPPORTED_MODELS)
def test_dataset_undistorts_like_colmap(model, seed, tmp_path):
    pycolmap = pytest.importorskip("pycolmap")
    rng = np.random.default_rng([seed, len(model)])
    names = colmap.CAMERA_MODELS[model].split()
    intrinsics = {"f": FX, "fx": FX, "fy": FY, "cx": CX, "cy": CY}
    parameters = [
        intrinsics.get(name, rng.uniform(-1, 1) * (0.25 if name[0] in "kd" else 0.03))
        for name in names
    ]
    camera = pycolmap.Camera(model=model, width=WIDTH, height=HEIGHT, params=parameters)
    assert colmap.MODEL_NAME_BY_ID[int(camera.model)] == model

    # The whole field of view, at which the high-order coefficients matter.
    points = np.column_stack([rng.uniform(-0.7, 0.7, (20, 2)), np.ones(20)])
    parsed = colmap.ColmapCamera(model, WIDTH, HEIGHT, dict(zip(names, parameters, strict=True)))
    coords = (points @ parsed.intrinsics.T)[:, :2] / [WIDTH, HEIGHT]
    if (lens := parsed.calibration.lens) is not None:
        coords = np.column_stack(lens.distort_points(*coords.T))
    np.testing.assert_allclose(coords * [WIDTH, HEIGHT], camera.img_from_cam(points), atol=1e-4)

    world_point, _ = sample_points(seed)
    image = render_dot(camera.img_from_cam([[*world_point[:2], 3]])[0], (1, 6, 2)[seed])
    dataset = Dataset(write_tree(tmp_path, make_colmap_files(image, model, parameters)))
    sample = dataset.try_load_sample(0, 64)
    assert_projects_onto_dot(sample, world_point)
    assert_close(dataset.cameras.label, sample.camera.label, 1e-6)


@pytest.mark.parametrize(
    ("keys", "is_fisheye"),
    [
        ({"k1": 0.4, "k3": 2, "p1": 0.02}, False),
        ({"distortion_params": [0.4, 0, 2, 0, 0.02, 0]}, False),
        ({"k1": 0.4, "k3": 2, "p1": 0.02, "camera_model": "OPENCV_FISHEYE"}, True),
        ({"k1": 0.4, "k3": 2, "p1": 0.02, "is_fisheye": True}, True),
    ],
)
def test_dataset_undistorts_nerfstudio_lens(keys, is_fisheye, tmp_path):
    x, y = 0.25, -0.15
    world_point = np.array([3 * x, 3 * y, 0])
    if is_fisheye:
        x, y = np.array([x, y]) * np.arctan(np.hypot(x, y)) / np.hypot(x, y)
    r2 = x * x + y * y
    factor = 1 + 0.4 * r2 + 2 * r2**3
    x, y = factor * x + 0.04 * x * y, factor * y + 0.02 * (r2 + 2 * y * y)
    files = make_nerf_files(render_dot((FX * x + CX, FY * y + CY), scale=3), w=96, h=64, **keys)
    assert_projects_onto_dot(
        Dataset(write_tree(tmp_path, files)).try_load_sample(0, 48), world_point
    )


@pytest.mark.parametrize("seed", range(20))
def test_find_zoom_leaves_no_blank_or_folded_pixel(seed):
    k1, k2, p1, p2 = np.random.default_rng(seed).uniform(-1, 1, 4) * [0.5, 0.1, 0.02, 0.02]
    lens = Lens((0.6, 0.8), (0.52, 0.49), radial=(k1, k2), tangential=(p1, p2))
    coords = ((np.arange(200) + 0.5) / 200 - 0.5) / find_zoom(lens) + 0.5
    u, v = lens.distort_points(coords[None], coords[:, None])
    assert min(u.min(), v.min()) >= 0 and max(u.max(), v.max()) <= 1
    assert (np.diff(u[::8, ::8], axis=1) > 0).all()


def test_cameras_follow_each_image_of_mixed_sizes(tmp_path, monkeypatch):
    monkeypatch.setattr("rayshift.data.archive_reader.GEOMETRY_PROBE_COUNT", 2)
    sizes = {"0.png": (16, 9), "1.png": (9, 16), "2.png": (8, 8), "3.png": (12, 9)}
    files = {name: encode_image(Image.new("RGB", size)) for name, size in sizes.items()}
    labels = list(zip(sizes, Rig().camera([0, 10, 20, 30]).label.tolist(), strict=True))
    dataset = Dataset(
        write_tree(tmp_path, files | {"dataset.json": json.dumps({"labels": labels})})
    )
    expected = torch.cat([sample.camera.label for sample in dataset.iter_samples(8)])
    assert_close(dataset.cameras.label, expected, 1e-6)
