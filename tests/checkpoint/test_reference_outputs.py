"""Imported checkpoints against the outputs that the official programs computed from them."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from samples import CASES, assert_close, load_reference_arrays

import rayshift
from rayshift import Camera, InvalidInputError
from rayshift.checkpoint import read_paired_discriminator
from rayshift.data.index import convert_opengl_pose
from rayshift.ops.resample import crop_and_resize
from rayshift.training.losses import compute_r1_penalty
from rayshift.training.radiance import compute_patch_windows

CHECKPOINTS = sorted(Path(os.environ.get("RAYSHIFT_CASES", CASES)).glob("*.p[kt]*"))
GRAF_CHECKPOINTS = [path for path in CHECKPOINTS if path.name.startswith("graf")]
STYLEGAN_CHECKPOINTS = [path for path in CHECKPOINTS if not path.name.startswith(("graf", "eg3d"))]
PATCH_SIZE = 32


@pytest.mark.parametrize("path", STYLEGAN_CHECKPOINTS, ids=lambda path: path.stem)
def test_convert_stylegan_matches_reference_outputs(path, tmp_path):
    reference = load_reference_arrays(path)
    model = rayshift.load(rayshift.convert(path, tmp_path / "model.safetensors"))
    camera = Camera.from_label(reference["c"]) if reference["c"].numel() else None
    assert_close(model(model.latent(reference["z"]), camera).rgb, reference["img"])

    ws = model.get_ws(model.latent(reference["z"], float(reference["psi"])), camera)
    # That checkpoint stores no w_avg, so it is estimated from samples.
    assert_close(ws, reference["ws_trunc"], 0.1 if path.stem == "rosinality" else 1e-4)

    discriminator = read_paired_discriminator(path)
    assert (discriminator is not None) == ("d_logits" in reference)
    if discriminator is not None:
        logits = discriminator(reference["d_img"], reference["d_c"]).logits
        assert_close(logits, reference["d_logits"].flatten())


@pytest.mark.parametrize("path", GRAF_CHECKPOINTS, ids=lambda path: path.stem)
def test_load_graf_matches_reference_outputs(path):
    reference, model = load_reference_arrays(path), rayshift.load(path)
    u, v, radius = reference["uvr"].float().T
    front = torch.tensor(model.rig.front)
    yaw = 360 * u - torch.atan2(front[1], front[0]).rad2deg()
    camera = model.rig.camera(yaw, (1 - 2 * v).asin().rad2deg(), radius)
    assert_close(camera.pose[0, :3], convert_opengl_pose(reference["c2w"][0].numpy()))
    latent = model.latent(reference["z"])
    frame = model(latent, camera)
    assert_close(frame.rgb, reference["img"])
    assert_close(frame.opacity, reference["opacity"])
    foreground = frame.opacity > 0.01
    assert_close(1 / frame.depth[foreground], reference["disparity"][foreground])

    windows = compute_patch_windows(
        reference["patch_scale"][:, None], reference["patch_offset"], PATCH_SIZE, model.size
    ).float()
    assert_close(model(latent, camera.cropped(windows), PATCH_SIZE).rgb, reference["patch_img"])
    real_patches = reference["d_img"]
    assert_close(crop_and_resize(reference["real_img"], windows, PATCH_SIZE), real_patches)

    discriminator = read_paired_discriminator(path)
    assert_close(discriminator(real_patches).logits, reference["d_logits"].flatten())
    penalty = compute_r1_penalty(lambda patches: discriminator(patches).logits, real_patches)
    assert_close(penalty.mean() / PATCH_SIZE**2 / reference["d_r1"], 1)
    assert_close(discriminator.train()(real_patches).logits, reference["d_logits_train"].flatten())


def test_load_graf_finds_settings_by_run_directory_or_published_name(tmp_path):
    (tmp_path / "run/chkpts").mkdir(parents=True)
    path = Path(shutil.copy(CASES / "graf_celeba.pt", tmp_path / "run/chkpts/model.pt"))
    with pytest.raises(InvalidInputError, match=r"needs its settings in model\.yaml"):
        rayshift.load(path)
    published = rayshift.load(shutil.copy(path, path.with_name("celebA_32.pt")))
    shutil.copy(CASES / "graf_celeba.yaml", tmp_path / "parent.yaml")
    (tmp_path / "run/config.yaml").write_text("inherit_from: parent.yaml\ndata: {imsize: 32}")
    from_run = rayshift.load(path)
    assert published.config == from_run.config == rayshift.load(CASES / "graf_celeba.pt").config
    assert_close(published.rig.camera(5, 9).label, from_run.rig.camera(5, 9).label)
    assert_close(torch.tensor([published.rig.pitch, from_run.rig.pitch]), [5, 20])


def test_load_infers_rig_from_dataset_name_unless_given():
    assert rayshift.load(CASES / "raycond2_cars.pkl").rig.is_360
    assert rayshift.load(CASES / "raycond2_cars.pkl", rig="faces").rig.crop == "eg3d"
