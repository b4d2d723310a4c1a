"""Zoom, shift and roll, from the camera to the command line."""

import json
import math
from pathlib import Path

import pytest
import torch
from samples import assert_close

import rayshift
from rayshift import Rig, seeded_z
from rayshift.core.rig import CARLA_RIG
from rayshift.media.images import quantize
from rayshift.perception.faces import detect_largest_faces


def test_reframed_moves_point_as_documented():
    camera = Rig().camera(20, 10)
    direction = camera.get_ray_directions(torch.tensor([[0.7]]), torch.tensor([[0.5]]))[0, 0]
    point = camera.position + direction
    assert_close(camera.reframed(zoom=2).project_points(point), [0.9, 0.5])
    assert_close(camera.reframed(shift=(0.1, -0.2)).project_points(point), [0.6, 0.7])
    # The camera rolls clockwise, so a point right of the center moves up.
    expected = [0.5 + 0.2 * math.cos(math.pi / 6), 0.4]
    assert_close(camera.reframed(roll=30).project_points(point), expected)


@pytest.mark.parametrize("rig", [Rig(), CARLA_RIG])
def test_canonicalize_camera_inverts_reframed(rig):
    camera = rig.sample_cameras(50)
    reframed = camera.reframed(0.5 + torch.rand(50), torch.randn(50, 2), 170 * torch.rand(50) - 85)
    assert not any(mask.any() for mask in reframed.get_invalid_masks().values())
    assert_close(rig.canonicalize_camera(reframed).label, camera.label, 1e-3)


def test_canonicalize_camera_keeps_camera_at_pole():
    camera = CARLA_RIG.camera([0, 70, 200], 90)
    assert_close(CARLA_RIG.canonicalize_camera(camera).label, camera.label, 1e-2)


def test_bundled_faces_landmarks_follow_reframed_camera():
    model = rayshift.accelerate(rayshift.load("faces"))
    latent, camera = model.latent(seeded_z(range(4), model.z_dim), 0.7), model.rig.camera(10, 5)
    reframed = camera.reframed(zoom=1.2, roll=10)
    faces = detect_largest_faces(quantize(model(latent, camera).rgb))
    reframed_faces = detect_largest_faces(quantize(model(latent, reframed).rgb))
    for face, reframed_face in zip(faces, reframed_faces, strict=True):
        x, y = face.landmarks.T[:, None] / model.size
        points = camera.position + camera.get_ray_directions(x, y)[0, 0]
        expected = reframed.project_points(points)[0]
        assert (reframed_face.landmarks / model.size - expected).norm(dim=1).mean() < 0.02


def test_generate_writes_reframed_cameras_to_dataset(run_cli):
    view_options = ["--seeds=0", "--yaw=30", "--pitch=20"]
    framing_options = ["--zoom=1.5", "--roll=-8", "--shift=0.1,0"]
    run_cli("generate", "cars", *view_options, *framing_options, "--out=views/")
    ((_, label),) = json.loads(Path("views/dataset.json").read_text())["labels"]
    assert_close(CARLA_RIG.camera(30, 20).reframed(1.5, (0.1, 0), -8).label, label)


def test_generate_rejects_unsupported_framing(run_failing_cli):
    rayshift.save(rayshift.create("posecond-tiny"), "pose.safetensors")
    error = run_failing_cli("generate", "pose.safetensors", "--roll=5", "--out=a.png")
    assert "not trained to zoom" in error
    assert "two numbers" in run_failing_cli("generate", "faces", "--shift=0.1", "--out=a.png")
    for zoom in ("0", "nan", "inf"):
        error = run_failing_cli("generate", "faces", f"--zoom={zoom}", "--out=a.png")
        assert "zoom must be" in error
