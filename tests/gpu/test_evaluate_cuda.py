"""The metrics on a CUDA device."""

import pytest
import torch

import rayshift
from rayshift.metrics.distances import (
    estimate_frechet_distance,
    estimate_kid,
    estimate_knn_precision,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(
    "estimate", [estimate_frechet_distance, estimate_kid, estimate_knn_precision]
)
def test_estimate_matches_cpu(estimate):
    first, second = torch.randn(300, 32), torch.randn(200, 32) + 0.5
    expected, actual = estimate(first, second), estimate(first.cuda(), second.cuda())
    assert actual.value == pytest.approx(expected.value, abs=0.01)
    assert actual.compute_interval() == pytest.approx(expected.compute_interval(), abs=0.02)


def test_evaluate_pose_matches_cpu():
    expected, actual = (
        rayshift.evaluate("faces-64", metrics="pose", samples=8, device=device)["metrics"]
        for device in ("cpu", "cuda")
    )
    assert actual["yaw_error"]["value"] == pytest.approx(expected["yaw_error"]["value"], abs=0.2)
