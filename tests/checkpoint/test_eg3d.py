"""EG3D checkpoints against the outputs of the official code, and the variants of that format."""

import os
from pathlib import Path

import pytest
import torch
from samples import CASES, assert_close, load_imported_model, load_reference_arrays

import rayshift
from rayshift import Camera, InvalidInputError, NotApplicableError
from rayshift.checkpoint import eg3d, read_paired_discriminator
from rayshift.checkpoint.model_file import load_generator_state
from rayshift.checkpoint.stylegan_formats import get_module_state
from rayshift.core import ModelCard, RenderOptions
from rayshift.exporters.mesh import extract_mesh
from rayshift.models.eg3d.renderer import trace_features
from rayshift.restricted_unpickler import read_pickle

CHECKPOINTS = sorted(Path(os.environ.get("RAYSHIFT_CASES", CASES)).glob("eg3d*.pkl"))
FFHQ_PATH = CASES / "eg3d_ffhq.pkl"


@pytest.fixture(autouse=True)
def _disable_gradients():
    with torch.no_grad():
        yield


def assert_raw_outputs(model, reference, suffix=""):
    ws, camera, options = reference["ws"], Camera.from_label(reference["c"]), RenderOptions()
    decode = model.build_decoder(ws, options)
    traced = trace_features(decode, camera, model.config.ray_size, model.config)
    _, raw_image = model.superresolution(traced.features, ws[:, -1], options)
    assert_close(raw_image, reference[f"img_raw{suffix}"])
    assert_close(traced.distance, reference[f"depth{suffix}"])


@pytest.mark.parametrize("path", CHECKPOINTS, ids=lambda path: path.stem)
def test_convert_eg3d_matches_reference_outputs(path, tmp_path):
    reference = load_reference_arrays(path)
    converted_path = rayshift.convert(path, tmp_path / "model.safetensors")
    model, stride = rayshift.load(converted_path), int(reference["stride"])
    latent, camera = model.latent(reference["z"]), Camera.from_label(reference["c"])
    assert_close(latent, reference["ws"])
    assert_close(model.latent(reference["z"], float(reference["psi"])), reference["ws_trunc"])
    assert_close(model(latent, camera).rgb[..., ::stride, ::stride], reference["img"])
    assert_raw_outputs(model, reference)

    frame = model(latent, camera, model.config.ray_size)
    ray_lengths = camera.get_pixel_rays(model.config.ray_size).norm(dim=-1)[:, None]
    assert_close(frame.depth * ray_lengths, reference["depth"])
    assert_close(frame.opacity, reference["opacity"])

    finer = rayshift.load(converted_path, changes={"ray_size": int(reference["side_alt"])})
    assert_close(finer(latent[:1], camera[0]).rgb[..., ::stride, ::stride], reference["img_alt"])
    automatic = rayshift.load(converted_path, changes={"ray_limits": None})
    assert_raw_outputs(automatic, reference, "_auto")


def convert_variant(change_network=None, **settings):
    network = read_pickle(FFHQ_PATH.read_bytes())["G_ema"]
    network["state"]["rendering_kwargs"] |= settings
    if change_network is not None:
        change_network(network["state"]["_modules"])
    return load_generator_state(*eg3d.convert_generator(network, ModelCard(), None))


@pytest.mark.parametrize(
    ("settings", "field", "expected"),
    [
        ({"ray_start": "auto", "ray_end": "auto"}, "ray_limits", None),
        ({"disparity_space_sampling": True}, "disparity_sampling", True),
        ({"depth_resolution_importance": 0}, "importance_samples", 0),
        ({"c_gen_conditioning_zero": True}, "label_scale", 0),
        ({"white_back": True}, "background", "white"),
    ],
)
def test_convert_generator_reads_rendering_settings(settings, field, expected):
    model = convert_variant(**settings)
    assert getattr(model.config, field) == expected
    assert model(model.mean_latent(), model.rig.camera()).rgb.isfinite().all()


def test_convert_generator_keeps_superresolution_noise_unless_mode_is_none():
    assert convert_variant().superresolution.block1.conv1.noise_const is None
    model = convert_variant(superresolution_noise_mode="random")
    assert model.superresolution.block1.conv1.noise_const.shape == (model.size, model.size)


def test_convert_generator_reads_plane_axes():
    def fix_third_plane(modules):
        get_module_state(modules["renderer"])["plane_axes"][2] = torch.eye(3).flip(0)

    assert convert_variant().config.plane_axes == ("xy", "xz", "zx")
    assert convert_variant(fix_third_plane).config.plane_axes == ("xy", "xz", "zy")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"clamp_mode": "relu"}, "clamp_mode must be 'softplus', got 'relu'"),
        ({"ray_start": "auto"}, "must both be 'auto' or both numbers"),
        (
            {"change_network": lambda modules: modules["superresolution"].update(class_name="X")},
            "super-resolution module must be one of .*, got 'X'",
        ),
    ],
)
def test_convert_generator_refuses_unsupported_variant(arguments, message):
    with pytest.raises(NotApplicableError, match=message):
        convert_variant(**arguments)


def test_load_infers_rig_from_rendering_settings():
    faces, cars = rayshift.load(FFHQ_PATH).rig, load_imported_model("eg3d").rig
    cats = convert_variant(avg_camera_pivot=[0, 0, -0.06]).rig
    assert (faces.crop, faces.pivot, faces.radius) == ("eg3d", (0, 0, 0.2), (2.7, 2.7))
    assert (cats.crop, cats.pivot) == (None, (0, 0, -0.06))
    assert (cars.is_360, cars.up) == (True, (0, 0, 1))
    assert read_paired_discriminator(FFHQ_PATH) is None


def test_convert_command_stores_changed_settings(run_cli, tmp_path):
    output_path = tmp_path / "model.safetensors"
    run_cli("convert", FFHQ_PATH, "--out", output_path, "--set", "plane_axes=[xy,yz,zx]")
    assert rayshift.load(output_path).config.plane_axes == ("xy", "yz", "zx")
    with pytest.raises(InvalidInputError, match="do not fit a change of decoder_width"):
        rayshift.load(output_path, changes={"decoder_width": 8})


def test_extract_mesh_lies_inside_eg3d_box():
    model = load_imported_model("eg3d")
    mesh = extract_mesh(model, model.mean_latent(), resolution=16)
    assert len(mesh.faces) > 0
    assert mesh.vertices.abs().max() <= 0.6 * model.config.box_size
