"""The geometry and the codes of the scripts in tools/bundled_models."""

import math
from importlib import import_module
from pathlib import Path

import pytest
import torch
from samples import assert_close


@pytest.fixture(autouse=True)
def _tools_on_path(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "tools" / "bundled_models")


def test_compute_geometry_recovers_similarity_and_yaw_of_cats():
    cat_codes = import_module("cat_codes")
    yaw = torch.linspace(-30, 30, 7)
    half_distance = cat_codes.EYE_DISTANCE / 2 * yaw.deg2rad().cos()
    nose_x = -cat_codes.NOSE_DEPTH * cat_codes.EYE_DISTANCE * yaw.deg2rad().sin()
    aligned = torch.stack([-half_distance + 0j, half_distance + 0j, nose_x + 0.35j], dim=1)
    aligned += (1j * cat_codes.EYE_LEVEL - cat_codes.EYE_SHIFT * yaw)[:, None]
    factor = 1 + 0.2 * torch.randn(7, dtype=torch.complex64)
    offset = 0.1 * torch.randn(7, dtype=torch.complex64)
    landmarks = torch.view_as_real(factor[:, None] * aligned + offset[:, None])
    expected = factor, offset, torch.stack([yaw, torch.zeros(7)], dim=1)
    torch.testing.assert_close(cat_codes.compute_geometry(landmarks), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("is_symmetric", [True, False])
def test_remove_pose_leaves_no_correlation_with_angle(is_symmetric):
    angles = 15 * torch.randn(200, 2)
    angle = angles[:, int(is_symmetric)]  # mirroring negates the yaw, and keeps the pitch
    descriptors = torch.randn(200, 5) + angle[:, None]
    residuals = import_module("coded_images").remove_pose(descriptors, angles, is_symmetric)
    assert_close(angle @ residuals / 200, 0, 1e-3)
    assert math.isclose(residuals.std(), 1, abs_tol=0.1)


def test_blur_backgrounds_keeps_person_and_their_colors_out_of_background():
    masks = torch.zeros(1, 1, 64, 64)
    masks[..., 16:48, 16:48] = 1
    pixels = torch.randint(0, 41, (1, 3, 128, 128), dtype=torch.uint8)
    pixels[..., 32:96, 32:96] += 200
    blurred = import_module("face_codes").blur_backgrounds(pixels, masks)
    assert torch.equal(blurred[..., 36:92, 36:92], pixels[..., 36:92, 36:92])
    assert_close(blurred[..., :28].float(), 20, 3)
