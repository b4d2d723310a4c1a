import pytest
import torch
from gaussian_blobs import render_gaussian_blob
from samples import create_perturbed_model

from rayshift import Frame, Rig
from rayshift.training.diagnostics import Diagnostics, get_warnings


def collect_warnings(model, render):
    """Diagnose `model` as if it rendered `render(latents, correct_images)`."""
    point = torch.tensor([[0, 0, 0.3]])
    camera = Rig().sample_cameras(400)
    model.render = lambda latents, camera, size, options: render(
        latents, render_gaussian_blob(camera, point, 32)
    )
    reals = render_gaussian_blob(camera, point, 32) + 0.1 * torch.randn(400, 3, 32, 32)
    diagnostics = Diagnostics(reals, camera, num_samples=96).compute_diagnostics(model)
    return " ".join(get_warnings(diagnostics, kimg=100))


def make_latent_dependent_images(latents):
    brightness = latents.flatten(1)[:, :1, None, None] / latents.std()
    return 0.1 * brightness + 0.1 * torch.randn(len(latents), 3, 32, 32)


def test_diagnostics_warn_on_mode_collapse_and_ignored_camera():
    def render_healthy(latents, correct_images):
        return Frame(correct_images + make_latent_dependent_images(latents))

    def render_without_latent(_latents, correct_images):
        return Frame(correct_images)

    def render_without_camera(latents, _correct_images):
        return Frame(make_latent_dependent_images(latents))

    model = create_perturbed_model("raycond2-tiny")
    assert collect_warnings(model, render_healthy) == ""
    assert "mode collapse" in collect_warnings(model, render_without_latent)
    assert "ignores its camera" in collect_warnings(model, render_without_camera)


@pytest.mark.parametrize(
    ("depth_exponent", "opacity", "expected"),
    [(2, 1, ""), (1, 1, "the field is flat"), (2, 0, "the field is empty")],
)
def test_diagnostics_warn_on_flat_or_empty_field(depth_exponent, opacity, expected):
    def render(latents, _correct_images):
        depth = (10 + torch.linspace(-1, 1, 32) ** depth_exponent).expand(len(latents), 1, 32, 32)
        return Frame(make_latent_dependent_images(latents), depth, torch.full_like(depth, opacity))

    assert collect_warnings(create_perturbed_model("graf-tiny"), render).split(":")[0] == expected
