"""Behavior that is specific to the StyleGAN generators and discriminator."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from samples import assert_close, create_perturbed_model, psnr

import rayshift
from rayshift.config.presets import PRESETS
from rayshift.core import RenderOptions, seeded_z
from rayshift.errors import InvalidInputError
from rayshift.models import build_discriminator
from rayshift.models.stylegan import draft, synthesis3
from rayshift.runtime.timing import count_flops


@pytest.mark.parametrize("preset", ["raycond3-t-tiny", "raycond3-r-tiny"])
def test_filtered_lrelu_in_channel_chunks_preserves_output_and_gradient(preset, monkeypatch):
    model = create_perturbed_model(preset)

    def compute_output_and_gradient():
        latent = model.latent(seeded_z(range(2), model.z_dim))
        rgb = model(latent, model.rig.camera(20, 10)).rgb
        return rgb, *torch.autograd.grad(rgb.square().mean(), latent)

    unchunked = compute_output_and_gradient()
    monkeypatch.setattr(synthesis3, "CPU_CHANNELS_PER_CHUNK", 3)
    for actual, expected in zip(compute_output_and_gradient(), unchunked, strict=True):
        assert_close(actual, expected, 1e-5)


@torch.no_grad()
def test_noise_mode_selects_stored_random_or_no_noise():
    model = create_perturbed_model("raycond2-tiny")

    def render(noise_mode=None):
        return model(model.mean_latent(), model.rig.camera(), noise_mode=noise_mode).rgb

    with_stored_noise, without_noise = render("const"), render("none")
    assert torch.equal(render(), with_stored_noise)
    assert not torch.equal(without_noise, with_stored_noise)
    assert not torch.equal(render("random"), render("random"))
    model.train()
    assert not torch.equal(render(), render())
    assert torch.equal(render("const"), with_stored_noise)
    for name, parameter in model.named_parameters():
        if name.endswith("noise_strength"):
            parameter.zero_()
    assert torch.equal(render("const"), without_noise)
    with pytest.raises(InvalidInputError, match="noise_mode must be one of const, random, none"):
        render("fixed")


@pytest.mark.parametrize("preset", ["raycond2-tiny", "posecond-tiny", "raycond3-t-tiny"])
@pytest.mark.parametrize("cutoff", [0, 3, 100])
def test_truncation_cutoff_truncates_only_leading_ws(preset, cutoff):
    model = rayshift.create(preset)
    model.w_avg.normal_()
    z, camera = seeded_z([0, 1], model.z_dim), model.rig.camera([0, 10])
    expected = model.get_ws(model.latent(z), camera).clone()
    expected[:, :cutoff] = model.w_avg.lerp(expected[:, :cutoff], 0.5)
    assert_close(model.get_ws(model.latent(z, 0.5, truncation_cutoff=cutoff), camera), expected)


@pytest.mark.parametrize("cutoff", [-1, 2.5])
def test_truncation_cutoff_rejects_invalid_value(cutoff):
    model = rayshift.create("raycond2-tiny")
    with pytest.raises(InvalidInputError, match=f"truncation_cutoff must be .* got {cutoff}"):
        model.latent(seeded_z([0], model.z_dim), 0.5, truncation_cutoff=cutoff)


@pytest.mark.parametrize("rate", [0.25, torch.tensor(0.25)], ids=["float", "tensor"])
@torch.no_grad()
def test_magnitude_ema_rate_applies_to_one_call(rate):
    model = create_perturbed_model("raycond3-t-tiny", **{"generator.conditioning": "none"})
    latent, first_layer = model.mean_latent(), model.synthesis.layers[0]
    expected = 0.75 + 0.25 * model.synthesis.input(latent[:, 0]).square().mean()
    model(latent, options=RenderOptions(magnitude_ema_rate=rate))
    model(latent)
    assert_close(first_layer.magnitude_ema, expected, 1e-6)


def test_draft_approximates_other_views_with_fewer_flops(monkeypatch):
    monkeypatch.setattr(draft, "MIN_DRAFT_SIZE", 64)
    model = rayshift.accelerate(rayshift.load("faces-64"))
    inputs = model.latent(seeded_z([0], model.z_dim), 0.7), model.rig.camera(20, 5)
    render_draft = partial(model, *inputs, options=replace(model.default_options, is_draft=True))
    assert psnr(render_draft().rgb, model(*inputs).rgb) > 22
    assert count_flops(render_draft) < 0.75 * count_flops(partial(model, *inputs))


def test_generator_and_discriminator_compile_as_one_graph_with_eager_gradients():
    model = create_perturbed_model("raycond2-tiny", **{"generator.size": 8})
    discriminator = build_discriminator(PRESETS["raycond2-tiny"].discriminator.replace(size=8))
    parameters = [*model.synthesis.parameters(), *discriminator.parameters()]
    ws, camera = model.latent(torch.randn(4, model.z_dim)).detach(), model.rig.sample_cameras(4)

    def compute_loss(ws, camera):
        images = model.synthesize_images(ws, camera, RenderOptions())
        return discriminator(images, camera.label).logits.mean()

    compiled = torch.compile(compute_loss, fullgraph=True, dynamic=False, backend="aot_eager")
    actual_gradients, expected_gradients = (
        torch.autograd.grad(function(ws, camera), parameters, materialize_grads=True)
        for function in (compiled, compute_loss)
    )
    for actual, expected in zip(actual_gradients, expected_gradients, strict=True):
        assert_close(actual, expected, 1e-5)
