"""The behavior that every `Generator` must have."""

import copy

import pytest
import torch
from samples import (
    FAMILIES,
    IMPORTED_MODELS,
    assert_close,
    create_perturbed_model,
    load_imported_model,
    psnr,
)

import rayshift
from rayshift import Camera, seeded_z
from rayshift.core import RenderOptions
from rayshift.errors import InvalidInputError, NotApplicableError
from rayshift.ops.toolchain import has_compiler

VARIANTS = {name: (name, {}) for name in FAMILIES} | {
    "released-rays": ("raycond2-tiny", {"generator.conditioning": "released-rays"}),
    "relu-density": ("graf-tiny", {"generator.density": "relu"}),
    "symmetric-planes": ("triplane-tiny", {"generator.symmetric": True}),
}


@pytest.fixture(params=[*VARIANTS, *IMPORTED_MODELS])
def model(request):
    if request.param in IMPORTED_MODELS:
        return load_imported_model(request.param)
    preset, overrides = VARIANTS[request.param]
    return create_perturbed_model(preset, **overrides)


def make_inputs(model, batch_size=3):
    camera = model.rig.camera(torch.linspace(-20, 20, batch_size), 10)
    return model.latent(seeded_z(range(batch_size), model.z_dim)), camera


def test_forward_output_shapes_and_dtype(model):
    frame = model(*make_inputs(model))
    assert frame.rgb.shape == (3, 3, model.size, model.size)
    assert frame.rgb.dtype == torch.float32
    for output in (frame.depth, frame.opacity):
        if model.has_geometry:
            assert output.shape == (3, 1, model.size, model.size)
        else:
            assert output is None


def test_forward_is_deterministic_and_preserves_rng_state(model):
    rng_state = torch.get_rng_state()
    assert torch.equal(model(*make_inputs(model)).rgb, model(*make_inputs(model)).rgb)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_forward_is_independent_of_batch(model):
    latent, camera = make_inputs(model)
    assert_close(model(latent[1:2], camera[1]).rgb, model(latent, camera).rgb[1:2])


def test_forward_broadcasts_batch_of_one(model):
    latent, camera = make_inputs(model)
    expected = model(latent, camera).rgb
    assert_close(model(latent[:1], camera).rgb[0], expected[0])
    assert_close(model(latent, camera[2]).rgb[2], expected[2])
    with pytest.raises(InvalidInputError, match="must be 1 or the latent batch size 3, got 2"):
        model(latent, camera[:2])


def test_forward_is_differentiable_in_z_and_camera(model):
    z = seeded_z([0], model.z_dim).requires_grad_()
    label = model.rig.camera(10, 10).label.requires_grad_()
    model(model.latent(z), Camera.from_label(label)).rgb.square().sum().backward()
    for leaf in (z, label) if model.needs_camera else (z,):
        assert leaf.grad.isfinite().all()
        assert leaf.grad.abs().max() > 0


def test_needs_camera_matches_camera_dependence(model):
    latent, camera = make_inputs(model)
    first, _, last = model(latent[:1], camera).rgb
    assert ((first - last).abs().max() > 1e-4) == model.needs_camera
    for missing_camera in (None, torch.zeros(1, 0)):  # the latter is NVIDIA's empty label
        if model.needs_camera:
            with pytest.raises(InvalidInputError, match="needs a camera"):
                model(latent[:1], missing_camera)
        else:
            assert_close(model(latent[:1], missing_camera).rgb[0], first)


def test_forward_accepts_camera_label(model):
    latent, camera = make_inputs(model, batch_size=1)
    assert_close(model(latent, camera.label).rgb, model(latent, camera).rgb)
    with pytest.raises(InvalidInputError, match=r"25 numbers, got shape \[1, 10\]"):
        model(latent, torch.eye(10)[:1])


def test_forward_with_z_renders_it_or_names_latent(model):
    z, camera = seeded_z([0], model.z_dim), model.rig.camera()
    if model.config.family == "graf":  # its latent is z
        assert torch.equal(model(z, camera).rgb, model(model.latent(z), camera).rgb)
    else:
        with pytest.raises(InvalidInputError, match=r"map z with model.latent\(z\)"):
            model(z, camera)


def test_forward_options_do_not_affect_later_calls(model):
    inputs = make_inputs(model, batch_size=1)
    expected = model(*inputs).rgb
    low_precision = model(*inputs, options=RenderOptions(compute_dtype=torch.bfloat16)).rgb
    assert low_precision.dtype == torch.float32
    assert not torch.equal(low_precision, expected)
    assert torch.equal(model(*inputs).rgb, expected)


def test_forward_accepts_other_size_only_with_geometry(model):
    if model.has_geometry:
        assert model(*make_inputs(model), size=45).rgb.shape[-2:] == (45, 45)
    else:
        with pytest.raises(NotApplicableError, match="only its own size"):
            model(*make_inputs(model), size=64)


def test_forward_creates_no_cpu_tensors_on_another_device(model):
    """The meta device substitutes for a GPU: mixing it with CPU tensors also raises an error."""
    _, camera = make_inputs(model)
    model.to("meta")
    assert model(model.latent(torch.zeros(3, model.z_dim)), camera).rgb.is_meta


def test_latent_with_zero_truncation_is_independent_of_z(model):
    latent = model.latent(seeded_z([1, 2], model.z_dim), truncation=0)
    first, second = model(latent, model.rig.camera()).rgb
    assert_close(first, second)


def test_latent_shape_matches_latent_and_mean_latent(model):
    assert make_inputs(model)[0].shape == (3, *model.latent_shape)
    assert model.mean_latent().shape == (1, *model.latent_shape)


def test_mix_takes_one_part_from_each_argument(model):
    first, second = make_inputs(model, batch_size=2)[0].split(1)
    mixed, complement = model.mix(first, second), model.mix(second, first)
    assert torch.equal(model.mix(first, first), first)
    assert not torch.equal(mixed, first)
    assert not torch.equal(mixed, second)
    assert torch.equal(model.mix(mixed, complement), first)
    assert torch.equal(mixed[:, 0], first[:, 0])  # the structure precedes the appearance


def test_save_and_load_round_trip(model, tmp_path):
    rayshift.save(model, tmp_path / "model.safetensors")
    rng_state = torch.get_rng_state()
    loaded = rayshift.load(tmp_path / "model.safetensors")
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert (loaded.config, loaded.rig, loaded.training) == (model.config, model.rig, False)
    assert torch.equal(loaded(*make_inputs(loaded)).rgb, model(*make_inputs(model)).rgb)


@pytest.mark.parametrize("batch_size", [1, 40])
def test_accelerate_matches_float32_and_copies_weights(model, batch_size):
    latent, camera = make_inputs(model, batch_size)
    expected = model(latent, camera).rgb.detach()
    accelerated = copy.deepcopy(rayshift.accelerate(model))
    torch.nn.init.zeros_(model.get_tunable_parameters()[0])
    actual = accelerated(latent, camera).rgb
    assert not actual.requires_grad
    assert psnr(actual.clamp(-1, 1), expected.clamp(-1, 1)) > 40


def test_accelerate_follows_changes_of_latent_and_options(model):
    accelerated = rayshift.accelerate(model, skip_empty=False)
    latents, camera = make_inputs(model)
    latent, size = latents[:1].detach().clone(), 48 if model.has_geometry else None
    for index, noise_mode in ((0, "const"), (1, "const"), (1, "none")):
        latent.copy_(latents[index].detach())
        actual = accelerated(latent, camera[index], size, noise_mode=noise_mode).rgb
        assert (
            psnr(actual, model(latent, camera[index], size, noise_mode=noise_mode).rgb.detach())
            > 40
        )


def test_get_base_model_of_accelerated_model_matches_original(model):
    assert model.get_base_model() is model
    base_model = rayshift.accelerate(rayshift.accelerate(model)).get_base_model()
    assert list(base_model.state_dict()) == list(model.state_dict())
    latent, camera = make_inputs(model, batch_size=1)

    def compute_output_and_gradients(generator):
        rgb = generator.requires_grad_()(latent.detach(), camera).rgb
        parameters = generator.get_tunable_parameters()
        return rgb, *torch.autograd.grad(rgb.sum(), parameters, materialize_grads=True)

    results = compute_output_and_gradients(base_model), compute_output_and_gradients(model)
    for actual, expected in zip(*results, strict=True):
        assert torch.equal(actual, expected)


def test_save_accelerated_model_writes_base_weights(model, tmp_path):
    rayshift.save(rayshift.accelerate(model), tmp_path / "model.safetensors")
    loaded = rayshift.load(tmp_path / "model.safetensors")
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_accelerate_with_winograd_matches_float32():
    model = create_perturbed_model("raycond2-tiny", generator={"widths": [32] * 4})
    latent, camera = make_inputs(model)
    options = RenderOptions(compute_dtype=torch.float32)
    actual = rayshift.accelerate(model)(latent, camera, options=options).rgb
    assert_close(actual, model(latent, camera).rgb.detach(), 1e-3)


@pytest.mark.skipif(not has_compiler(), reason="needs a C++ compiler")
def test_accelerate_with_compile_uses_weights_of_each_model():
    for _ in range(2):
        model = create_perturbed_model("raycond2-tiny", **{"generator.size": 8})
        compiled = rayshift.accelerate(model, compile=True)
        assert psnr(compiled(*make_inputs(model)).rgb, model(*make_inputs(model)).rgb.detach()) > 40
