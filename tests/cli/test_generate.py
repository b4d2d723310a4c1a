"""The `generate` and `demo` commands, and the bundled model that they show."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import CASES, create_perturbed_model

import rayshift
from rayshift import InvalidInputError, NotApplicableError
from rayshift.media.images import pil_to_tensor, tensor_to_pil
from rayshift.media.video import read_video
from rayshift.outputs import OutputGuard
from rayshift.perception.faces import detect_faces

GRAF_PATH = CASES / "graf_celeba.pt"
SUBJECT_PATH = CASES.parent / "fixtures/v1/subjects/faces.safetensors"
GRID_CELL_STRIDE = 130  # pixels: a cell and the gap after it


@pytest.mark.usefixtures("short_inversion")
def test_demo_writes_images_and_video(run_cli, run_failing_cli):
    paths = [Path(line) for line in run_cli("demo", "--out", "demo").splitlines()]
    assert [path.suffix for path in paths] == [".png", ".mp4", ".png", ".png", ".png"]
    assert all(path.stat().st_size > 10_000 for path in paths)
    assert all(OutputGuard("demo").is_unchanged_output(path) for path in paths)
    paths[0].write_bytes(b"changed")
    assert "--overwrite" in run_failing_cli("demo", "--out", "demo")
    assert paths[0].read_bytes() == b"changed"


def test_bundled_face_model_renders_requested_yaw():
    model = rayshift.load("faces")
    latents = model.latent(rayshift.seeded_z(range(16), model.z_dim), 0.7)
    for yaw in (-20, 20):
        frame = model(latents, model.rig.camera(yaw))
        images = [pil_to_tensor(tensor_to_pil(rgb)) for rgb in frame.rgb]
        measured_yaws = torch.tensor([faces[0].yaw for faces in detect_faces(images)])
        assert (measured_yaws - yaw).abs().mean() < 4


@pytest.mark.parametrize(
    ("options", "row_count", "column_count"),
    [
        ("--yaw -30,0,30 --pitch 10", 2, 3),
        ("--mix", 2, 2),
        ("--layer depth", 2, 5),
        ("--layer opacity --yaw 0 --pitch 5,10,15,20 --size 64", 2, 4),
    ],
)
def test_generate_grid_has_one_cell_per_view(options, row_count, column_count, run_cli):
    run_cli("generate", GRAF_PATH, "--seeds", "0-1", "--out", "grid.png", *options.split())
    width, height = Image.open("grid.png").size
    assert (height // GRID_CELL_STRIDE, width // GRID_CELL_STRIDE) == (row_count, column_count)


@pytest.mark.parametrize("options", ["", "--motion elevation", "--motion walk", "--vary shape"])
def test_generate_video_frames_differ(options, run_cli):
    arguments = f"--seeds 0-2 --frames 4 --size 27 --out video.mp4 {options}"
    run_cli("generate", GRAF_PATH, *arguments.split())
    frames = [image.tobytes() for _, image in read_video(Path("video.mp4"), frame_stride=1)]
    assert len(frames) == 4
    assert frames[0] != frames[1]


@pytest.fixture(scope="module")
def model():
    return create_perturbed_model("raycond2-tiny")


def test_generate_without_out_returns_images_in_order_of_seed_then_view(model):
    images = rayshift.generate(
        model, seeds=[3, 1], yaw=[-10, 10], truncation=0.2, truncation_cutoff=2, noise_mode="none"
    )
    latents = model.latent(rayshift.seeded_z([3, 3, 1, 1], model.z_dim), 0.2, 2)
    frame = model(latents, model.rig.camera([-10, 10, -10, 10]), noise_mode="none")
    difference = np.array(images, float) - np.array(frame.to_pil_images())
    assert np.abs(difference).mean() < 1
    assert (
        images[0]
        != rayshift.generate(model, seeds=3, yaw=-10, truncation=0.2, truncation_cutoff=2)[0]
    )
    assert len(rayshift.generate(model, seeds=[0, 1], mix=True)) == 4
    assert len(rayshift.generate(model, seeds=0, motion="orbit", frames=3)) == 3


def test_generate_video_keeps_each_seed_in_its_tile_across_blocks(model, monkeypatch):
    monkeypatch.setattr("rayshift.api.rendering.MAX_VIDEO_BLOCK_FRAMES", 2)
    frames = np.array(rayshift.generate(model, seeds=[4, 5], motion="orbit", frames=3), float)
    for seed, tiles in zip([4, 5], np.split(frames, 2, axis=2), strict=True):
        expected = rayshift.generate(model, seeds=seed, motion="orbit", frames=3)
        assert np.abs(tiles - np.array(expected)).mean() < 0.5


@pytest.mark.parametrize("convert", [int, np.int64, torch.tensor, lambda value: np.array([value])])
def test_generate_accepts_single_number_for_list(convert, model):
    expected = rayshift.generate(model, seeds=[0], yaw=[0], pitch=[5])
    assert rayshift.generate(model, seeds=convert(0), yaw=convert(0), pitch=convert(5)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": "0-3"}, "seeds must be one or more integers, got '0-3'"),
        ({"seeds": 1.5}, "seeds must be one or more integers, got 1.5"),
        ({"seeds": range(10**12)}, "seeds must have 1 to 1000000 entries"),
        ({"yaw": []}, "yaw must have 1 to"),
        ({"layer": "normals"}, "layer must be one of rgb, depth, opacity"),
        ({"motion": "spin"}, "motion must be one of"),
        ({"noise_mode": "off"}, "noise_mode must be one of"),
        ({"size": 0}, "size must be between 1 and"),
        ({"truncation_psi": 0.7}, "truncation="),
    ],
)
def test_generate_rejects_invalid_argument(options, message, model):
    with pytest.raises(InvalidInputError, match=message):
        rayshift.generate(model, **options)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.mp4", "a.gif", "views/"])
def test_generate_records_origin_and_licence(name, tmp_path):
    for source, source_type in (("faces-64", b"/trainedAlg"), (SUBJECT_PATH, b"/compositeWith")):
        path = rayshift.generate(source, tmp_path / name, seeds=0, yaw=0, frames=2)
        content = (next(path.glob("*.png")) if path.is_dir() else path).read_bytes()
        assert source_type in content
        assert b"CC BY-NC-SA 4.0" in content


def test_generate_subject_refuses_unmarked_format_and_mixing(tmp_path):
    subject = rayshift.Subject.load(SUBJECT_PATH)
    with pytest.raises(InvalidInputError, match="must end in"):
        rayshift.generate(subject, tmp_path / "a.bmp")
    with pytest.raises(NotApplicableError, match="several seeds"):
        rayshift.generate(subject, mix=True)
