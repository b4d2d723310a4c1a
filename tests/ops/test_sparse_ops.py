"""The CPU algorithms that are built on sparse maps, against PyTorch's own operators."""

import random
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from samples import assert_close

from rayshift.ops import winograd
from rayshift.ops.planes import PlaneSampler
from rayshift.ops.resample import get_binomial_filter, upfirdn2d
from rayshift.ops.sparse_map import can_use_sparse_maps


def convolve_directly(x, weight, mode):
    blur = get_binomial_filter(x.device)
    if mode == "up":
        return upfirdn2d(F.conv_transpose2d(x, weight.transpose(0, 1), stride=2), 4 * blur, (1, 1))
    if mode == "down":
        return F.conv2d(upfirdn2d(x, blur, (2, 2)), weight, stride=2)
    return F.conv2d(x, weight, padding=1 if mode == "same" else 2)


def compute_derivatives(function, tensors):
    """Return the output, its gradients, and the gradients of their norm."""
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    output = function(*leaves)
    gradients = torch.autograd.grad(output.square().sum(), leaves, create_graph=True)
    penalty = sum(gradient.square().sum() for gradient in gradients)
    return output, *gradients, *torch.autograd.grad(penalty, leaves)


def assert_relatively_close(actual_tensors, expected_tensors):
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        assert actual.shape == expected.shape
        assert_close(actual, expected, 1e-4 * float(expected.detach().abs().max()))


@pytest.mark.parametrize("mode", ["same", "full", "up", "down"])
@pytest.mark.parametrize("seed", range(6))
def test_conv2d_winograd_matches_direct_convolution_to_second_order(mode, seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(winograd, "VALUES_PER_CHUNK", 0)
    monkeypatch.setattr(winograd, "MIN_TILES_PER_CHUNK", rng.choice([1, 8, 200]))
    batch_size, in_channels, out_channels = (rng.randint(2, 5) for _ in range(3))
    size = [rng.randint(2, 20) * (2 if mode == "down" else 1) for _ in range(2)]
    tensors = [
        torch.randn(batch_size, in_channels, *size),
        torch.randn(out_channels, in_channels, 3, 3),
        torch.randn(batch_size, in_channels),
        torch.randn(batch_size, out_channels),
    ]

    def compute_actual(x, weight, *scales):
        filters = winograd.transform_weight(weight, mode, tile_size=(4, 6)[seed % 2])
        return winograd.conv2d_winograd([x[:, :1], x[:, 1:]], filters, scales)

    def compute_expected(x, weight, input_scale, output_scale):
        output = convolve_directly(x * input_scale[..., None, None], weight, mode)
        return output * output_scale[..., None, None]

    expected = compute_derivatives(compute_expected, tensors)
    assert_relatively_close(compute_derivatives(compute_actual, tensors), expected)
    assert_relatively_close([compute_actual(*tensors)], expected[:1])  # in strips


@pytest.mark.parametrize("seed", range(12))
def test_upfirdn2d_separable_matches_outer_product_to_second_order(seed):
    rng = random.Random(seed)
    half_kernel = torch.rand(rng.randint(2, 6))
    kernel = torch.cat([half_kernel, half_kernel.flip(0)])
    geometry = (rng.randint(-3, 9), rng.randint(-3, 9)), rng.choice([1, 2, 4]), rng.choice([1, 2])
    images = [torch.randn(2, 3, 20, 23)]
    assert_relatively_close(
        compute_derivatives(lambda x: upfirdn2d(x, kernel, *geometry), images),
        compute_derivatives(lambda x: upfirdn2d(x, kernel.outer(kernel), *geometry), images),
    )


@pytest.mark.parametrize("concatenate", [False, True])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_plane_sampler_table_matches_grid_sample(concatenate, batch_size):
    planes = torch.randn(batch_size, 3, 5, 8, 8, requires_grad=True)
    coords = 3 * torch.rand(batch_size, 3, 500) - 1.5  # also beyond the planes

    def sample_with_gradient(points):
        features = PlaneSampler(planes, ("xy", "yz", "zx"), concatenate)(points)
        return features, *torch.autograd.grad(features.square().sum(), planes)

    expected = sample_with_gradient(coords.clone().requires_grad_())  # selects `grid_sample`
    assert_relatively_close(sample_with_gradient(coords), expected)


def test_can_use_sparse_maps_needs_full_precision(monkeypatch):
    x = torch.zeros(1)
    assert can_use_sparse_maps(x)
    with torch.autocast("cpu"):
        assert not can_use_sparse_maps(x)
    monkeypatch.setattr(torch.backends.mkldnn, "matmul", SimpleNamespace(fp32_precision="bf16"))
    assert not can_use_sparse_maps(x)
