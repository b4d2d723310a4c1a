"""Files that Rayshift 0.1.0 wrote open, render and resume as they did then."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors
import torch
import yaml
from safetensors.torch import load_file
from samples import assert_close

import rayshift
from rayshift.checkpoint import read_paired_discriminator
from rayshift.checkpoint.tensor_file import open_tensor_file
from rayshift.config.aliases import RENAMED_KEYS
from rayshift.config.base import flatten_dict, from_dict, to_dict
from rayshift.config.training import TrainingConfig
from rayshift.data.dataset import Dataset
from rayshift.perception import resnet
from rayshift.perception.pose_estimator import PoseEstimator
from rayshift.training import feature_discriminator

FIXTURES = Path(__file__).with_name("fixtures") / "v1"
DATASET_BY_RUN = {
    "stylegan2_rays": "labeled",
    "stylegan2_pose": "labeled",
    "stylegan3": "labeled",
    "graf": "unlabeled",
    "triplane": "unlabeled",
    "feature_discriminator": "labeled",
    "learned_cameras": "unlabeled",
}
EXPECTED_DATASETS = json.loads((FIXTURES / "expected/datasets.json").read_text())
RESUMED_KIMG = 0.032
# Written out, so that an error in the migration's own table cannot cancel itself.
CURRENT_PREFIXES = {
    "generator": "generator",
    "discriminator": "discriminator",
    "average": "generator_ema",
    "critic": "feature_discriminator",
    "path_mean": "pl_mean",
    "real_sign": "real_sign_sum",
    "augment_strength": "augment_p",
}
RENDER_TOLERANCE = 1e-3  # absolute, for colors in [-1, 1]; one 8-bit level is 8e-3
UPDATE_TOLERANCE = 0.01  # relative to the L2 norm of the update of two training steps


def load_expected(name):
    arrays = np.load(FIXTURES / f"expected/{name}.npz")
    return {key: torch.from_numpy(array) for key, array in arrays.items()}


@torch.no_grad()
def render_model(model):
    latent = model.latent(rayshift.seeded_z([0, 1], model.z_dim), truncation=0.7)
    frame = model(latent, model.rig.camera(yaw=[-20, 15], pitch=10))
    return torch.cat([output for output in frame if output is not None], dim=1)


def flatten_tensors(tensors, prefix):
    """Concatenate one network's tensors, or one scalar buffer, in the order of their names."""
    names = sorted(name for name in tensors if name.partition(".")[0] == prefix)
    return torch.cat([tensors[name].flatten() for name in names])


def read_header(path):
    with safetensors.safe_open(path, "pt") as file:
        return json.loads(file.metadata()["rayshift"])


@pytest.mark.parametrize("name", ["faces", "cats", "cars"])
def test_load_bundled_model_renders_as_before(name):
    images = render_model(rayshift.load(f"{name}-64"))[..., ::3, ::3]
    assert_close(images, load_expected("bundled")[name], RENDER_TOLERANCE)


@pytest.mark.parametrize("name", DATASET_BY_RUN)
def test_load_stored_run_renders_as_before(name):
    run = FIXTURES / "runs" / name
    assert_close(render_model(rayshift.load(run)), load_expected(name)["render"], RENDER_TOLERANCE)
    discriminator = read_paired_discriminator(run / "model.safetensors")
    torch.testing.assert_close(
        dict(discriminator.state_dict()), load_file(run / "discriminator.safetensors")
    )


@pytest.mark.parametrize("name", DATASET_BY_RUN)
def test_save_reproduces_format_1_model_file(name, tmp_path):
    stored_path = FIXTURES / "runs" / name / "model.safetensors"
    rayshift.save(rayshift.load(stored_path), saved_path := tmp_path / "model.safetensors")
    assert read_header(saved_path) == read_header(stored_path)
    torch.testing.assert_close(load_file(saved_path), load_file(stored_path), rtol=0, atol=0)


@pytest.mark.parametrize("name", DATASET_BY_RUN)
def test_migrate_checkpoint_keeps_every_setting(name):
    run = FIXTURES / "runs" / name
    stored = dict(flatten_dict(yaml.safe_load((run / "settings.yaml").read_text())))
    with open_tensor_file(run / "checkpoint.safetensors", "checkpoint") as (header, _):
        config = from_dict(TrainingConfig, header["config"])
    migrated = dict(flatten_dict(json.loads(json.dumps(to_dict(config)))))
    assert {key: migrated[RENAMED_KEYS.get(key, key)] for key in stored} == stored
    assert config.inherit_source_size


@pytest.mark.parametrize(("name", "dataset"), DATASET_BY_RUN.items())
def test_train_resumes_stored_run_as_before(name, dataset, tmp_path, monkeypatch):
    if name == "feature_discriminator":
        write_resnet = runpy.run_path(str(FIXTURES / "stand_in_resnet.py"))["write_stand_in_resnet"]
        monkeypatch.setattr(resnet, "RESNET18_WEIGHTS", write_resnet(tmp_path / "resnet"))
        monkeypatch.setattr(feature_discriminator, "HEAD_CHANNELS", 4)
    stored_run = FIXTURES / "runs" / name
    run = shutil.copytree(stored_run, tmp_path / "run")
    rayshift.train(FIXTURES / f"datasets/{dataset}.zip", run, kimg=RESUMED_KIMG)

    expected = load_expected(name)
    stored = load_file(stored_run / "checkpoint.safetensors")
    resumed = load_file(run / "checkpoint.safetensors")
    for prefix in {key.partition(".")[0] for key in stored if "/" not in key}:
        expected_values = expected[f"resumed/{prefix}"]
        error = flatten_tensors(resumed, CURRENT_PREFIXES[prefix]) - expected_values
        update = expected_values - flatten_tensors(stored, prefix)
        assert error.norm() <= UPDATE_TOLERANCE * update.norm() + 1e-7, prefix
    assert_close(render_model(rayshift.load(run)), expected["resumed_render"], RENDER_TOLERANCE)
    assert read_header(run / "checkpoint.safetensors")["format"] == 2
    assert (run / "log.jsonl").read_text().startswith((stored_run / "log.jsonl").read_text())


def test_subject_of_bundled_model_renders_as_before():
    subject = rayshift.Subject.load(FIXTURES / "subjects/faces.safetensors")
    image = subject.render_view(15, -5)[..., ::2, ::2]
    assert_close(image, load_expected("subjects")["faces"], RENDER_TOLERANCE)
    header = read_header(FIXTURES / "subjects/faces.safetensors")
    assert to_dict(subject.crop_box) == header["square"]


def test_subject_with_low_rank_deltas_renders_as_before():
    path = FIXTURES / "subjects/tiny.safetensors"
    assert any(name.startswith("left/") for name in load_file(path))
    subject = rayshift.Subject.load(path, FIXTURES / "runs/stylegan2_rays")
    assert_close(subject.render_view(15, -5), load_expected("subjects")["tiny"], RENDER_TOLERANCE)


@pytest.mark.parametrize("path", EXPECTED_DATASETS)
def test_dataset_has_same_images_cameras_and_fingerprint(path):
    dataset, expected = Dataset(FIXTURES / path), EXPECTED_DATASETS[path]
    assert dataset.compute_fingerprint() == expected["fingerprint"]
    assert [np.sum(sample.image) for sample in dataset.iter_samples(32)] == expected["pixel_sums"]
    if expected["labels"] is None:
        assert dataset.cameras is None
    else:
        assert_close(dataset.cameras.label, expected["labels"], 1e-6)


def test_learned_cameras_keep_their_metadata_and_pose_estimator():
    run = FIXTURES / "runs/learned_cameras"
    dataset = Dataset(run / "cameras/data.zip")
    source_fingerprint = EXPECTED_DATASETS["datasets/unlabeled.zip"]["fingerprint"]
    assert dataset.pose_label_metadata.source == source_fingerprint
    assert any("cannot be trusted" in warning for warning in dataset.get_warnings())
    state_dict = rayshift.load(run).pose_estimator_state
    torch.testing.assert_close(state_dict, dict(dataset.pose_estimator_state), rtol=0, atol=0)

    pixels = torch.from_numpy(np.stack([sample.image for sample in dataset.iter_samples(32)]))
    images = pixels.permute(0, 3, 1, 2) / 127.5 - 1
    poses = PoseEstimator.from_state_dict(state_dict).estimate_poses(images)
    assert_close(dataset.rig.camera(poses.yaw, poses.pitch).label, dataset.cameras.label, 1e-3)
