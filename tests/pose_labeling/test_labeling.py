import csv
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from samples import assert_close, encode_image, make_random_image, write_tree

import rayshift
from rayshift.config.inversion import InversionConfig
from rayshift.config.training import PoseLabelingConfig
from rayshift.data.dataset import Dataset
from rayshift.errors import InvalidInputError, ResourceUnavailableError
from rayshift.perception import dinov2
from rayshift.perception.pose_estimator import PoseEstimate
from rayshift.pose_labeling import labeling
from rayshift.pose_labeling.outputs import format_pose_table, write_labeled_dataset
from rayshift.runtime.distributed import DistributedContext
from rayshift.training.run import RunDirectory

SINGLE_PROCESS = DistributedContext(torch.device("cpu"))


@pytest.fixture
def unlabeled_directory(tmp_path):
    files = {f"{seed}.png": encode_image(make_random_image(seed, (32, 32))) for seed in range(12)}
    return write_tree(tmp_path / "photos", files)


def test_train_pose_estimator_labels_toy_cars_with_bundled_field(toy_cars_dataset, tmp_path):
    dataset, config = Dataset(toy_cars_dataset), PoseLabelingConfig(field="cars-64", steps=250)
    result = labeling.train_pose_estimator(dataset, tmp_path, config, SINGLE_PROCESS)
    write_labeled_dataset(dataset, result, tmp_path / "out.zip", 32)
    labeled = Dataset(tmp_path / "out.zip")
    yaw, pitch = labeled.rig.get_angles(labeled.cameras)
    true_yaw, true_pitch = dataset.rig.get_angles(dataset.cameras)
    assert ((yaw - true_yaw + 90) % 180 - 90).abs().median() < 12
    assert torch.corrcoef(torch.stack([pitch, true_pitch]))[0, 1] > 0.7


def test_train_pose_estimator_uses_parallax_and_stops_without_dinov2(
    unlabeled_directory, tmp_path, monkeypatch
):
    def fail_download(_):
        raise ResourceUnavailableError("cannot download")

    arguments = Dataset(unlabeled_directory), tmp_path, PoseLabelingConfig(steps=2), SINGLE_PROCESS
    assert labeling.train_pose_estimator(*arguments).field is None
    monkeypatch.setattr(dinov2, "resolve_or_download", fail_download)
    with pytest.raises(
        ResourceUnavailableError, match=r"--field triplane-heads-32.*cannot download"
    ):
        labeling.train_pose_estimator(*arguments)


def test_prepare_warns_about_unreliable_cameras(run_cli, unlabeled_directory, monkeypatch):
    short_config = partial(PoseLabelingConfig, steps=4)
    monkeypatch.setattr("rayshift.api.prepare.PoseLabelingConfig", short_config)
    options = ("--cameras=learn", "--field=triplane-tiny", "--kimg=0.016", "--mirror")
    run_cli("prepare", unlabeled_directory, *options, "--size=32", "--out=data.zip")
    assert "cannot be trusted" in run_cli("info", "data.zip")
    expected_names = {"photos", "data.zip", "data.field.safetensors", "data.poses.csv"}
    assert {path.name for path in Path().glob("[!.]*") if path.suffix != ".png"} == expected_names
    with Path("data.poses.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["stored_as"] for row in rows] == Dataset("data.zip").names
    assert [row["image"] for row in rows[::2]] == Dataset(unlabeled_directory).names
    assert [row["mirrored"] for row in rows[:2]] == ["0", "1"]
    assert float(rows[0]["yaw"]) == -float(rows[1]["yaw"])
    assert all(0 <= float(row["confidence"]) <= 1 for row in rows)

    run_cli("prepare", "data.zip", "--size=16", "--out=small.zip")
    assert "cannot be trusted" in run_cli("info", "small.zip")
    estimator_state = Dataset("data.zip").pose_estimator_state
    assert estimator_state
    assert Dataset("small.zip").pose_estimator_state.keys() == estimator_state.keys()


def test_format_pose_table_keeps_names_as_text():
    names = ["=1+1.png", "@a.png", "-a.png", "\tb.png", 'é, "b";=1.png']
    table = format_pose_table(names, PoseEstimate(*torch.zeros(3, 5)), mirror=False)
    cells = [row["image"] for row in csv.DictReader(table.splitlines())]
    assert [Path(cell).name for cell in cells] == names
    assert [cell[0] for cell in cells] == [".", ".", ".", ".", "é"]


def test_train_labels_cameras_once_and_resumes(unlabeled_directory, tmp_path):
    run_path, changes = unlabeled_directory / "run", {"cameras.kimg": 0.024}
    labeled_path = run_path / "cameras/data.zip"
    train = partial(rayshift.train, unlabeled_directory, run_path, "raycond2-tiny", changes=changes)
    assert train(minutes=1e-6) is None
    field_state, _ = RunDirectory(run_path / "cameras/field").read_checkpoint()
    assert field_state.step == 1
    train(kimg=0.008)
    modification_time = labeled_path.stat().st_mtime_ns
    model = rayshift.load(train(kimg=0.016))
    assert labeled_path.stat().st_mtime_ns == modification_time
    assert (model.card.kimg, model.card.data) == (0.016, "photos")

    # Editing estimates the same camera for an image as the labeling did.
    result = rayshift.edit(
        unlabeled_directory / "0.png",
        tmp_path / "out.png",
        rayshift.Turn(yaw=1),
        model=run_path,
        force=True,
        inversion=InversionConfig(pivot_steps=0, tuning_steps=1),
    )
    labeled_angles = model.rig.get_angles(Dataset(labeled_path).cameras[0])
    assert_close(torch.cat(labeled_angles), result.faces[0].before, 0.01)

    shutil.copy(tmp_path / "out.png", unlabeled_directory)
    with pytest.raises(InvalidInputError, match="learned for other data"):
        train(kimg=0.024)
