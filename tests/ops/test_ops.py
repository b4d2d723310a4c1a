"""Tensor operators, against their definitions."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from samples import assert_close, create_perturbed_model

from rayshift.config.presets import PRESETS
from rayshift.core import RenderOptions
from rayshift.models import build_discriminator
from rayshift.ops.batching import get_batch_slices
from rayshift.ops.conv2d_gradfix import compute_input_gradient
from rayshift.ops.image import inpaint_push_pull, rasterize_polygon
from rayshift.ops.resample import upfirdn2d
from rayshift.ops.volume_rendering import (
    compute_render_weights,
    positional_encoding,
    sample_stratified,
)


def upfirdn2d_reference(x, filter_kernel, padding, up, down):
    batch_size, channels, height, width = x.shape
    upsampled = x.new_zeros(batch_size, channels, height * up, width * up)
    upsampled[..., ::up, ::up] = x
    if filter_kernel.ndim == 1:
        filter_kernel = torch.outer(filter_kernel, filter_kernel)
    weight = (filter_kernel * up**2).repeat(channels, 1, 1, 1)
    return F.conv2d(F.pad(upsampled, padding * 2), weight, stride=down, groups=channels)


def assert_upfirdn2d_matches_reference(function, seed):
    """Compare the output and the input gradient for a random filter, padding and factors."""
    rng = random.Random(seed)
    half_kernel = torch.rand(rng.randint(2, 5)).double()
    kernel = torch.cat([half_kernel, half_kernel.flip(0)])
    kernel = torch.outer(kernel, kernel) if seed % 2 else kernel
    padding = (rng.randint(-3, 9), rng.randint(-3, 9))
    up, down = rng.choice([1, 2, 4]), rng.choice([1, 2, 4])
    x = torch.randn(1, 2, 20, 23, dtype=torch.double, requires_grad=True)
    actual = function(x, kernel, padding, up, down)
    expected = upfirdn2d_reference(x, kernel, padding, up, down)
    assert actual.shape == expected.shape
    assert_close(actual, expected, 1e-9)
    grad_output = torch.randn_like(actual)
    gradients = [torch.autograd.grad(output, x, grad_output)[0] for output in (actual, expected)]
    assert_close(*gradients, 1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_upfirdn2d_matches_reference_output_and_gradient(seed):
    assert_upfirdn2d_matches_reference(upfirdn2d, seed)


@pytest.mark.parametrize("seed", range(6))
def test_upfirdn2d_compiles_without_graph_break(seed):
    compiled = torch.compile(upfirdn2d, fullgraph=True, dynamic=False, backend="aot_eager")
    assert_upfirdn2d_matches_reference(compiled, seed)


def test_upfirdn2d_supports_double_backward():
    x = torch.randn(1, 1, 5, 5, dtype=torch.double, requires_grad=True)
    kernel = torch.tensor([1.0, 3, 3, 1]).double()
    assert torch.autograd.gradgradcheck(lambda x: upfirdn2d(x, kernel, (2, 1), up=2).square(), x)


@pytest.mark.parametrize("network", ["discriminator", "generator"])
def test_conv_gradfix_matches_autograd_double_backward(network):
    model = create_perturbed_model("raycond2-tiny")
    camera = model.rig.sample_cameras(4)
    if network == "discriminator":
        module = build_discriminator(PRESETS["raycond2-tiny"].discriminator)
        x = torch.randn(4, 3, 32, 32, requires_grad=True)
    else:
        module = model.synthesis
        x = torch.randn(4, *model.latent_shape, requires_grad=True)

    def run_network(x):
        if network == "discriminator":
            return module(x, camera.label).logits
        return module(x, camera, RenderOptions()).sin()

    def compute_penalty_gradients(input_gradient):
        penalty = input_gradient.square().mean()
        return torch.autograd.grad(penalty, list(module.parameters()), materialize_grads=True)

    (autograd_gradient,) = torch.autograd.grad(run_network(x).sum(), x, create_graph=True)
    expected_gradients = compute_penalty_gradients(autograd_gradient)
    actual_gradients = compute_penalty_gradients(compute_input_gradient(run_network, x))
    for actual, expected in zip(actual_gradients, expected_gradients, strict=True):
        assert_close(actual, expected, 1e-3 * float(expected.abs().max()) + 1e-9)


def test_positional_encoding_matches_graf_order():
    x = torch.randn(5, 3)
    expected = torch.cat([x, x.sin(), x.cos(), (2 * x).sin(), (2 * x).cos()], 1)
    assert_close(positional_encoding(x, 2), expected)


def test_compute_render_weights_sum_follows_beer_lambert_law():
    density, deltas = torch.rand(10, 16), torch.rand(10, 16)
    expected = 1 - (-(density * deltas).sum(1)).exp()
    assert_close(compute_render_weights(density, deltas).sum(1), expected)


def test_compute_render_weights_assigns_all_weight_to_opaque_sample():
    assert_close(compute_render_weights(torch.tensor([0, 1e6, 5]), torch.ones(3)), [0, 1, 0])


def test_sample_stratified_stays_sorted_and_in_range():
    depths = sample_stratified(torch.linspace(2, 6, 9).expand(500, -1))
    assert (depths.diff() >= 0).all()
    assert 2 <= depths.min() < depths.max() <= 6


def make_disk_mask(resolution=96, radius=0.3):
    angles = torch.arange(64) * (2 * math.pi / 64)
    vertices = 0.5 + radius * torch.stack([angles.cos(), angles.sin()], 1)
    return rasterize_polygon(vertices, resolution)


def test_rasterize_polygon_preserves_area():
    assert_close(make_disk_mask().mean(), math.pi * 0.3**2, 0.005)


def test_inpaint_push_pull_uses_only_known_pixels():
    hole_mask = make_disk_mask()
    image = torch.full((1, 3, 96, 96), 0.4) + 9 * hole_mask
    assert_close(inpaint_push_pull(image, 1 - hole_mask), 0.4)


def test_get_batch_slices_covers_each_index_once():
    assert get_batch_slices(7, 3) == [slice(0, 3), slice(3, 6), slice(6, 7)]
    assert get_batch_slices(6, 3) == [slice(0, 3), slice(3, 6)]
    assert get_batch_slices(0, 3) == []
