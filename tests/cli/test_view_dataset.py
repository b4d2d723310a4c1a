"""`generate` into a directory."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from samples import CASES, assert_close, create_perturbed_model

import rayshift
from rayshift import InvalidInputError
from rayshift.api import view_dataset
from rayshift.core import ModelCard
from rayshift.data.dataset import Dataset
from rayshift.media.images import normalize_uint8, pil_to_tensor

GRAF_PATH = CASES / "graf_celeba.pt"


@pytest.fixture
def model():
    return create_perturbed_model("raycond2-tiny", **{"generator.size": 8})


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


def count_entries(directory):
    """Return the number of images, having checked that each index lists exactly those."""
    names = sorted(path.name for path in directory.glob("*.png"))
    labels = json.loads((directory / "dataset.json").read_text())["labels"]
    frames = json.loads((directory / "transforms.json").read_text())["frames"]
    assert names == [name for name, _ in labels] == [frame["file_path"] for frame in frames]
    assert names == (directory / "sparse/images.txt").read_text().split()[9::10]
    return len(names)


def test_generate_directory_is_dataset_of_rendered_views(run_cli):
    command = ("generate", GRAF_PATH, "--seeds", "5")
    run_cli(*command, "--yaw", "-10", "--pitch", "10", "--out", "views/")
    run_cli(*command, "--yaw", "10", "--pitch", "10,15", "--out", "views")
    model = rayshift.load(GRAF_PATH)
    latent = model.latent(rayshift.seeded_z([5], model.z_dim))
    samples = list(Dataset("views").iter_samples())
    assert len(samples) == 3
    for sample in samples:
        expected = model(latent, sample.camera).rgb[0]
        actual = normalize_uint8(pil_to_tensor(sample.image))
        assert_close((actual - expected).abs().mean(), 0, 0.01)


def test_generate_directory_passes_on_licence_credit_and_rig(model, tmp_path):
    model.card = ModelCard(licence="CC BY-NC-SA 4.0", credit="FFHQ")
    dataset = Dataset(rayshift.generate(model, tmp_path / "views", yaw=[-10, 10]))
    assert (dataset.card.licence, dataset.card.credit) == ("CC BY-NC-SA 4.0", "FFHQ")
    assert dataset.rig == replace(model.rig, yaw=(-10, 10), pitch=(0, 0))


@pytest.mark.parametrize(
    "name",
    ["dataset.json", "transforms.json", "sparse/0/cameras.bin", "seed0000_yaw+0_pitch+0.png"],
)
def test_generate_directory_preserves_foreign_file(name, model, tmp_path):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(b"{}")
    with pytest.raises(InvalidInputError, match="--overwrite"):
        rayshift.generate(model, tmp_path, yaw=0)
    assert read_files(tmp_path) == {tmp_path / name: b"{}"}


@pytest.mark.parametrize("name", ["sparse/points3D.txt", "transforms.json", "dataset.json"])
def test_generate_directory_replaces_changed_file_only_with_overwrite(name, model, tmp_path):
    for _ in range(2):
        rayshift.generate(model, tmp_path, seeds=0, yaw=0)
    (tmp_path / name).write_text((tmp_path / name).read_text() + "\n")
    files = read_files(tmp_path)
    with pytest.raises(InvalidInputError, match=f"{name} exists.*--overwrite"):
        rayshift.generate(model, tmp_path, seeds=1, yaw=0)
    assert read_files(tmp_path) == files
    rayshift.generate(model, tmp_path, seeds=1, yaw=0, overwrite=True)
    assert count_entries(tmp_path) == 2


@pytest.mark.parametrize("difference", ["model", "rig", "truncation"])
def test_generate_directory_does_not_mix_sources(difference, model, tmp_path):
    rayshift.generate(model, tmp_path, seeds=[0, 1], yaw=0)
    options = {"yaw": 0, "truncation": 0.5 if difference == "truncation" else 1}
    if difference == "model":
        model.w_avg += 1
    elif difference == "rig":
        model.rig = replace(model.rig, focal=2)
    with pytest.raises(InvalidInputError, match=f"views with another {difference}"):
        rayshift.generate(model, tmp_path, seeds=2, **options)
    rayshift.generate(model, tmp_path, seeds=2, overwrite=True, **options)
    assert count_entries(tmp_path) == 1


def test_generate_directory_accepts_other_model_that_replaces_every_view(model, tmp_path):
    rayshift.generate(model, tmp_path, seeds=0, yaw=0)
    model.w_avg += 1
    rayshift.generate(model, tmp_path, seeds=[0, 1], yaw=0)
    assert count_entries(tmp_path) == 2


def test_generate_directory_keeps_entries_of_concurrent_runs(model, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: rayshift.generate(model, tmp_path, seeds=seed), range(4)))
    assert count_entries(tmp_path) == 20


def test_generate_directory_lists_finished_views_after_interrupt(model, monkeypatch, tmp_path):
    write_image, call_indices = view_dataset.write_image, itertools.count()

    def write_two_images(*arguments):
        if next(call_indices) >= 2:
            raise KeyboardInterrupt
        write_image(*arguments)

    monkeypatch.setattr(view_dataset, "write_image", write_two_images)
    with pytest.raises(KeyboardInterrupt):
        rayshift.generate(model, tmp_path)
    assert count_entries(tmp_path) == 2
