"""The volume renderer and the two radiance fields."""

from functools import partial

import pytest
import torch
from samples import assert_close, create_perturbed_model, psnr

import rayshift
from rayshift import seeded_z
from rayshift.core import RenderOptions
from rayshift.errors import NotApplicableError
from rayshift.models.radiance import generator
from rayshift.runtime.timing import count_flops

FIELD_PRESETS = ["graf-tiny", "triplane-tiny"]


def test_render_uniform_slab_matches_analytic_opacity_and_depth(monkeypatch):
    model = create_perturbed_model("graf-tiny", **{"generator.samples": 501})
    camera = model.rig.camera(0, 0)

    def evaluate_slab(points, _):
        return 0.7 * (points[..., 0].abs() < 1), torch.full_like(points, 0.25)

    monkeypatch.setattr(model, "build_field_function", lambda *_: evaluate_slab)
    frame = model(model.mean_latent(), camera, size=5)
    opacity = 1 - (-0.7 * 2 * camera.get_pixel_rays(5).norm(dim=-1)).exp()
    assert_close(frame.opacity[:, 0], opacity, 3e-3)
    assert_close(frame.rgb[:, 0], 2 * (0.25 * opacity + 1 - opacity) - 1, 5e-3)
    assert_close(frame.depth[0, 0, 2, 2], 9 + 1 / 0.7 - 2 / torch.tensor(1.4).expm1(), 0.01)


@pytest.mark.parametrize("preset", FIELD_PRESETS)
def test_render_patch_matches_crop_of_full_frame(preset):
    model = create_perturbed_model(preset)
    latent, camera = model.latent(seeded_z([0], model.z_dim)), model.rig.camera(40, 20)
    patch = model(latent, camera.cropped(torch.tensor([[4, 10, 8, 8]]) / 32), size=8)
    assert_close(patch.rgb, model(latent, camera).rgb[..., 10:18, 4:12])


@pytest.mark.parametrize("preset", FIELD_PRESETS)
def test_appearance_code_changes_color_but_not_geometry(preset):
    model = create_perturbed_model(preset)
    first, second = model.latent(seeded_z([0, 1], model.z_dim)).split(1)
    original = model(first, model.rig.camera())
    mixed = model(model.mix(first, second), model.rig.camera())
    assert torch.equal(original.depth, mixed.depth)
    assert torch.equal(original.opacity, mixed.opacity)
    assert (original.rgb - mixed.rgb).abs().max() > 1e-3


@pytest.mark.parametrize("preset", FIELD_PRESETS)
@torch.no_grad()
def test_render_rays_in_chunks_matches_single_chunk(preset, monkeypatch):
    model, resolution = create_perturbed_model(preset), 20
    latent, camera = model.latent(seeded_z([0, 1], model.z_dim)), model.rig.camera([0, 40], 20)
    chunk_sizes, composite_samples = [], model.composite_samples

    def record_chunk(samples, density, color):
        chunk_sizes.append(density.shape[1])
        return composite_samples(samples, density, color)

    def render_in_chunks(rays_per_chunk):
        points_per_chunk = rays_per_chunk * len(camera) * model.config.samples
        monkeypatch.setattr(generator, "get_points_per_chunk", lambda *_: points_per_chunk)
        return model(latent, camera, resolution)

    monkeypatch.setattr(model, "composite_samples", record_chunk)
    expected, actual = render_in_chunks(resolution**2), render_in_chunks(150)
    assert chunk_sizes == [400, 150, 150, 100]
    for actual_output, expected_output in zip(actual, expected, strict=True):
        assert_close(actual_output, expected_output, 1e-5)


@pytest.mark.parametrize(("resolution", "max_flop_fraction"), [(64, 0.8), (150, 0.4)])
def test_skip_empty_space_preserves_image_and_reduces_flops(resolution, max_flop_fraction):
    model = rayshift.load("cars-64")
    latent, camera = model.latent(torch.randn(3, model.z_dim)), model.rig.sample_cameras(3)
    render_sparse, render_dense = (
        partial(rayshift.accelerate(model, skip_empty=skip_empty), latent, camera, resolution)
        for skip_empty in (True, False)
    )
    assert psnr(render_sparse().rgb, model(latent, camera, resolution).rgb.detach()) > 40
    assert count_flops(render_sparse) < max_flop_fraction * count_flops(render_dense)


@pytest.mark.parametrize(
    "changes", [{"density": "relu"}, {"density": "softplus"}, {"background": "backdrop"}]
)
@pytest.mark.parametrize("density_offset", [-100, 0, 5])
@torch.no_grad()
def test_skip_empty_space_matches_dense_render_of_empty_and_solid_fields(changes, density_offset):
    model = create_perturbed_model("graf-tiny", generator=changes)
    model.density.bias += density_offset
    inputs = model.mean_latent(), model.rig.camera(30, 20), 48
    actual, expected = model(*inputs, options=RenderOptions(skip_empty_space=True)), model(*inputs)
    assert psnr(actual.rgb, expected.rgb) > 40
    assert psnr(actual.opacity, expected.opacity, peak=1) > 40
    assert psnr(actual.depth * actual.opacity, expected.depth * expected.opacity, peak=12.5) > 40


@torch.no_grad()
def test_density_noise_std_applies_to_one_call_as_float_or_tensor():
    model = create_perturbed_model("triplane-tiny")

    def render_opacity(std):
        torch.manual_seed(0)
        options = RenderOptions(density_noise_std=std)
        return model(model.mean_latent(), model.rig.camera(), 8, options=options).opacity

    noiseless, noisy = render_opacity(0.0), render_opacity(0.5)
    assert (noisy - noiseless).abs().max() > 1e-3
    assert torch.equal(render_opacity(torch.tensor(0.5)), noisy)
    assert torch.equal(model(model.mean_latent(), model.rig.camera(), 8).opacity, noiseless)


@pytest.mark.parametrize("preset", FIELD_PRESETS)
def test_latent_rejects_truncation_cutoff(preset):
    model = rayshift.create(preset)
    with pytest.raises(NotApplicableError, match="truncation_cutoff needs per-layer latents"):
        model.latent(seeded_z([0], model.z_dim), 0.7, truncation_cutoff=2)
