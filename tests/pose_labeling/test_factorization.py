import torch
import torch.nn.functional as F

from rayshift.ops.resample import make_pixel_grid
from rayshift.pose_labeling.factorization import factorize_matches
from rayshift.pose_labeling.outputs import MIN_RELIABILITY


def test_factorize_matches_recovers_dome_rotations_under_similarity_transforms():
    count = 200
    x, y = (make_pixel_grid(10).flatten(0, 1) - 0.5).T
    depth = (0.5 - x**2 - y**2).sqrt() / 2
    yaw, pitch = 0.25 * torch.randn(2, count, 1)
    points = torch.complex(x - depth * yaw, y + depth * pitch / 2)
    scale_and_roll = torch.polar(1 + 0.1 * torch.randn(count, 1), 0.2 * torch.randn(count, 1))
    points = points * scale_and_roll + 0.1 * torch.randn(count, 1, dtype=points.dtype)
    points += 0.01 * torch.randn_like(points)
    result = factorize_matches(torch.stack([points.real, points.imag, 1 + x * yaw], -1))
    assert torch.cosine_similarity(result.yaw, yaw[:, 0], 0) > 0.98
    assert torch.cosine_similarity(result.pitch, pitch[:, 0], 0) > 0.9
    assert result.reliability > MIN_RELIABILITY


def test_factorize_matches_reports_low_reliability_for_noise():
    matches = F.pad(make_pixel_grid(10).flatten(0, 1) - 0.5, (0, 1))
    result = factorize_matches(matches + 0.05 * torch.randn(200, 100, 3))
    assert result.reliability < MIN_RELIABILITY
