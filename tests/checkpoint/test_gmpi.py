"""GMPI checkpoints against the outputs of the official code, and the variants of that format."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from samples import CASES, assert_close, load_imported_model, load_reference_arrays

import rayshift
from rayshift import InvalidInputError, NotApplicableError, seeded_z
from rayshift.core import RenderOptions

CHECKPOINTS = sorted(Path(os.environ.get("RAYSHIFT_CASES", CASES)).glob("gmpi*/"))


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(CASES / "gmpi_tiny", tmp_path / "gmpi")


def change_setting(directory, section, key, value):
    content = torch.load(directory / "config.pth")
    content["config"]["GMPI"][section][key] = value
    torch.save(content, directory / "config.pth")


@pytest.mark.parametrize("path", CHECKPOINTS, ids=lambda path: path.stem)
def test_convert_gmpi_matches_reference_outputs(path, tmp_path):
    reference = load_reference_arrays(path)
    changes, stride = {"planes": int(reference["n_planes"])}, int(reference.get("stride", 1))
    model = rayshift.load(rayshift.convert(path, tmp_path / "model.safetensors", changes=changes))
    latent = model.latent(reference["z"])
    camera = model.rig.camera(reference["yaw"].rad2deg(), reference["pitch"].rad2deg())
    assert_close(latent, reference["ws"])
    assert_close(camera.pose, reference["c2w"])
    assert_close(model.get_plane_depths(), reference["plane_dhw"][:, 0])

    frame, planes = model(latent, camera), model.synthesize_planes(latent[:1], RenderOptions())
    outputs = {
        "rgb": planes.color[0],
        "background": planes.background[0],
        "alpha": torch.cat([planes.alpha[0], torch.ones_like(planes.alpha[0, :1])]),
        "img": frame.rgb,
        "depth": frame.depth,
        "img_nonoise": model(latent, camera, noise_mode="none").rgb,
        "img_trunc": model(model.latent(reference["z"], float(reference["psi"])), camera).rgb,
    }
    for name, actual in outputs.items():
        assert_close(actual[..., ::stride, ::stride], reference[name])


def test_load_gmpi_accepts_each_file_of_its_directory(directory):
    expected = rayshift.load(directory).state_dict()
    for name in ("ema.pth", "config.pth", "generator.pth"):
        torch.testing.assert_close(rayshift.load(directory / name).state_dict(), expected)


def test_load_gmpi_without_buffers_seeds_noise_and_estimates_w_avg(directory):
    (directory / "generator.pth").unlink()
    first, second = rayshift.load(directory), rayshift.load(directory)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
    assert_close(first.w_avg, first.latent(seeded_z(range(2000), first.z_dim))[:, 0].mean(0), 0.1)
    (directory / "config.pth").unlink()
    with pytest.raises(InvalidInputError, match=r"needs config\.pth in the same directory"):
        rayshift.load(directory)


@pytest.mark.parametrize("dataset", ["FFHQ1024", "AFHQCat", "MetFaces"])
def test_gmpi_background_fills_views_at_limits_of_rig(directory, dataset):
    change_setting(directory, "TRAIN", "dataset", dataset)
    model = rayshift.load(directory, changes={"planes": 2})
    camera = model.rig.camera(
        *torch.cartesian_prod(*map(torch.tensor, (model.rig.yaw, model.rig.pitch))).T
    )
    assert_close(model(model.mean_latent(), camera, 4).opacity, 1)


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("MPI", "align_corners", False, r"GMPI\.MPI\.align_corners must be True, got False"),
        ("TRAIN", "dataset", "LSUN", "known only for FFHQ, AFHQCat, MetFaces, got .* 'LSUN'"),
    ],
)
def test_load_gmpi_refuses_unsupported_variant(directory, section, key, value, message):
    change_setting(directory, section, key, value)
    with pytest.raises(NotApplicableError, match=message):
        rayshift.load(directory)


def test_gmpi_is_empty_from_behind_and_has_no_field():
    model = load_imported_model("gmpi")
    assert_close(model(model.mean_latent(), model.rig.camera(180), 4).opacity, 0)
    with pytest.raises(NotApplicableError, match="has depth but no mesh"):
        model.get_field(model.mean_latent())
