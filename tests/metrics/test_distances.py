import numpy as np
import pytest
import torch

from rayshift.metrics.bootstrap import Estimate
from rayshift.metrics.distances import (
    compute_chamfer_distance,
    compute_frechet_distance,
    estimate_frechet_distance,
    estimate_kid,
    estimate_knn_precision,
    psnr,
    ssim,
)


@pytest.mark.parametrize(("count", "feature_dim"), [(200, 6), (9, 30)])  # the last is singular
def test_compute_frechet_distance_matches_closed_form_for_affine_copy(count, feature_dim):
    x = torch.randn(count, feature_dim) @ torch.randn(feature_dim, feature_dim)
    x -= x.mean(0)
    expected = 0.25 * feature_dim + (3 - 1) ** 2 * float(x.var(0).sum())
    assert compute_frechet_distance(x, 3 * x + 0.5) == pytest.approx(expected, rel=1e-5)
    assert compute_frechet_distance(x, x) == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("count", [300, 5])
def test_compute_frechet_distance_matches_eigenvalue_formula(count):
    x, y = (torch.randn(count, 8).double() @ torch.randn(8, 8).double() for _ in range(2))
    cov_x, cov_y = np.cov(x.T), np.cov(y.T)
    sqrt_trace = np.sqrt(np.linalg.eigvals(cov_x @ cov_y).real.clip(0)).sum()
    expected = (
        float((x.mean(0) - y.mean(0)).square().sum()) + np.trace(cov_x + cov_y) - 2 * sqrt_trace
    )
    assert compute_frechet_distance(x, y) == pytest.approx(expected, abs=1e-4)


def test_estimate_kid_matches_definition_and_is_unbiased():
    x, y = torch.randn(7, 4), torch.randn(9, 4) + 1

    def compute_mean_kernel(first, second):
        pairs = [
            (a, b)
            for i, a in enumerate(first)
            for j, b in enumerate(second)
            if first is not second or i != j
        ]
        return np.mean([float(a @ b / 4 + 1) ** 3 for a, b in pairs])

    expected = compute_mean_kernel(x, x) + compute_mean_kernel(y, y) - 2 * compute_mean_kernel(x, y)
    assert estimate_kid(x, y).value == pytest.approx(expected, abs=1e-4)
    x, y = torch.randn(900, 16), torch.randn(500, 16)
    assert estimate_kid(x, y, subset_size=200).value == pytest.approx(0, abs=0.03)
    assert estimate_kid(x, y + 1, subset_size=200).value == pytest.approx(
        estimate_kid(x, y + 1).value, rel=0.05
    )


@pytest.mark.parametrize(
    "estimate", [estimate_frechet_distance, estimate_kid, lambda x, _: Estimate.from_mean(x[:, 0])]
)
def test_estimate_interval_matches_variation_between_samples(estimate):
    rng = torch.Generator().manual_seed(0)
    scales = torch.linspace(0.3, 1.5, 6)
    estimates = [
        estimate(
            scales * torch.randn(150, 6, generator=rng) + 0.4, torch.randn(200, 6, generator=rng)
        )
        for _ in range(150)
    ]
    expected_width = 2 * 1.96 * np.std([each.value for each in estimates])
    widths = [np.ptp(each.compute_interval()) for each in estimates[:6]]
    assert np.mean(widths) == pytest.approx(expected_width, rel=0.25)


def test_estimate_has_no_interval_for_tiny_sample():
    assert Estimate.from_mean(torch.tensor([1.0, 2.0])).compute_interval() is None


def test_estimate_knn_precision_reports_dropped_mode_in_recall_only():
    reals, fakes = torch.cat([torch.randn(200, 2), torch.randn(200, 2) + 50]), torch.randn(300, 2)
    assert estimate_knn_precision(fakes, reals).value > 0.9
    assert estimate_knn_precision(reals, fakes).value == pytest.approx(0.5, abs=0.05)


def test_psnr_and_ssim_match_scikit_image():
    skimage_metrics = pytest.importorskip("skimage.metrics")
    x = torch.rand(1, 3, 40, 40)
    y = (x + 0.1 * torch.randn_like(x)).clamp(0, 1)
    options = {
        "channel_axis": 0,
        "gaussian_weights": True,
        "use_sample_covariance": False,
        "data_range": 1,
    }
    expected_ssim = skimage_metrics.structural_similarity(x[0].numpy(), y[0].numpy(), **options)
    expected_psnr = skimage_metrics.peak_signal_noise_ratio(x.numpy(), y.numpy(), data_range=1)
    assert ssim(2 * x - 1, 2 * y - 1) == pytest.approx(expected_ssim, abs=1e-4)
    assert psnr(2 * x - 1, 2 * y - 1) == pytest.approx(expected_psnr, abs=1e-4)


def test_compute_chamfer_distance_equals_shift_of_grid():
    grid = torch.cartesian_prod(*[torch.arange(3.0)] * 3)
    assert compute_chamfer_distance(grid, grid + torch.tensor([0.1, 0, 0])) == pytest.approx(
        0.1, abs=1e-4
    )
