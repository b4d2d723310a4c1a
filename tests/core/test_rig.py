"""Rigs and the trajectories inside their trained range."""

import math

import pytest
import torch
from samples import CASES, assert_close, load_reference_arrays

from rayshift import Camera, Rig
from rayshift.core.rig import CARLA_RIG, EG3D_FACE_RIG, SRN_CAR_RIG
from rayshift.core.trajectories import build_trajectory, interpolate_latents
from rayshift.errors import InvalidInputError

RIGS = [Rig(), EG3D_FACE_RIG, CARLA_RIG, SRN_CAR_RIG, Rig(center=(1, 2, 3), pivot=(1, 2, 3))]


@pytest.mark.parametrize("rig", RIGS)
def test_mirror_camera_negates_yaw_and_reflects_principal_point(rig):
    camera = rig.camera(30, 10).cropped(torch.tensor([[0.05, 0, 1, 1]]))
    mirrored = rig.mirror_camera(camera)
    assert_close(torch.cat(rig.get_angles(mirrored)), [-30, 10], 1e-3)
    principal_x = torch.stack([camera.intrinsics[0, 0, 2], mirrored.intrinsics[0, 0, 2]])
    assert_close(principal_x, [0.45, 0.55])
    assert_close(torch.linalg.det(mirrored.rotation), 1)


def test_rig_camera_follows_documented_conventions():
    yaw, pitch = math.radians(20), math.radians(10)
    direction = [math.sin(yaw) * math.cos(pitch), math.sin(pitch), math.cos(yaw) * math.cos(pitch)]
    assert_close(Rig().camera(20, 10).position, 2.7 * torch.tensor(direction))
    assert_close(Rig().camera().rotation, torch.diag(torch.tensor([1, -1, -1])))
    nose_x = Rig().camera(20).project_points(torch.tensor([[0, 0, 0.2]]))[0, 0, 0]
    assert nose_x < 0.5


def test_rig_camera_matches_eg3d_notebook():
    expected = load_reference_arrays(CASES / "cameras.npz")["face_c2w"].float().view(-1, 4, 4)
    angles = EG3D_FACE_RIG.get_angles(Camera(expected, expected[:, :3, :3]))
    assert_close(EG3D_FACE_RIG.camera(*angles).pose, expected)


@pytest.mark.parametrize("rig", RIGS)
def test_rig_camera_is_rigid_at_poles(rig):
    camera = rig.camera([0, 40, 0], [90, 90, -90])
    assert not any(mask.any() for mask in camera.get_invalid_masks().values())


def test_rig_camera_names_non_finite_argument():
    with pytest.raises(InvalidInputError, match="pitch must be finite, got inf"):
        Rig().camera(0, [0, math.inf])


@pytest.mark.parametrize("rig", RIGS)
def test_get_angles_and_orbit_camera_round_trip(rig):
    yaw, pitch = 300 * torch.rand(50) - 150, 140 * torch.rand(50) - 70
    camera = rig.camera(yaw, pitch)
    assert_close(torch.stack(rig.get_angles(camera)), torch.stack([yaw, pitch]), 1e-2)
    moved = rig.orbit_camera(camera, 12, -7)
    assert_close(moved.position, rig.camera(yaw + 12, pitch - 7).position, 1e-3)
    assert_close(rig.orbit_camera(moved, -12, 7).pose, camera.pose, 1e-3)


def test_sample_cameras_is_uniform_on_sphere():
    yaw, pitch = CARLA_RIG.get_angles(CARLA_RIG.sample_cameras(20_000))
    assert_close(pitch.deg2rad().sin().mean(), (1 + math.sin(math.radians(5))) / 2, 0.01)
    assert_close(yaw.std(), 360 / math.sqrt(12), 2)


@pytest.mark.parametrize(
    ("rig", "axis", "angle", "current_angle", "expected"),
    [
        (Rig(), "yaw", 35, None, True),
        (Rig(), "yaw", 36, None, False),
        (Rig(), "pitch", -16, None, False),
        (Rig(), "yaw", 45, 50, True),
        (Rig(), "yaw", 55, 50, False),
        (Rig(), "yaw", -45, 50, False),
        (Rig(), "yaw", math.nan, None, False),
        (CARLA_RIG, "yaw", 700, None, True),
        (CARLA_RIG, "yaw", math.nan, None, False),
        (CARLA_RIG, "pitch", 0, None, False),
    ],
)
def test_is_in_trained_range_checks_limits(rig, axis, angle, current_angle, expected):
    assert rig.is_in_trained_range(axis, angle, current_angle) is expected


@pytest.mark.parametrize("motion", ["orbit", "rotation", "elevation"])
def test_build_trajectory_stays_in_trained_range(motion):
    rig = Rig()
    yaw, pitch = rig.get_angles(build_trajectory(rig, motion, frame_count=20, yaw=0, pitch=0))
    for angles, (low, high) in ((yaw, rig.yaw), (pitch, rig.pitch)):
        assert low < angles.min() <= angles.max() < high


def test_interpolate_latents_visits_keyframes_and_loops():
    latents = torch.randn(3, 4)
    assert_close(interpolate_latents(latents, 1 / 3)[0], latents[1])
    assert_close(interpolate_latents(latents, 0.99999)[0], latents[0])
