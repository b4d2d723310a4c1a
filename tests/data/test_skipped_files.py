"""Every file under a source is used or named with the reason, and no output is read back."""

import json
import math
import os

import numpy as np
import pytest
from dataset_samples import make_labeled_files
from samples import encode_image, make_random_image, write_tree

import rayshift
from rayshift.data.dataset import Dataset
from rayshift.errors import InvalidInputError

IMAGE = encode_image(make_random_image(size=(16, 16)))
UNLABELED_INDEX = json.dumps({"labels": None, "rayshift": {"card": {"licence": "CC0"}}})


def format_transforms(names, **keys):
    frames = [{"file_path": name, "transform_matrix": np.eye(4).tolist()} for name in names]
    return json.dumps({"fl_x": 20, "frames": frames, **keys})


def add_prefix(prefix, files):
    return {prefix + name: content for name, content in files.items()}


ABC = dict.fromkeys(["a.png", "b.png", "c.png"], IMAGE)
COLMAP_FILES = {
    "sparse/0/cameras.txt": "1 PINHOLE 16 16 20 20 8 8",
    "sparse/0/points3D.txt": "",
    **add_prefix("images/", ABC),
}
# Name -> files, the expected images, and a part of the reason for each skipped file.
CASES = {
    "other_files": (
        {"a.png": IMAGE, "b.CR2": "x", "c.mp4": "x", "d.zip": "x", ".e.png": IMAGE}
        | {".f/g.png": IMAGE, ".DS_Store": "x", "._a.png": "x", "Thumbs.db": "x"},
        ["a.png"],
        {"b.CR2": "not a supported", "c.mp4": "prepare", "d.zip": "zip", ".e.png": "dot"}
        | {".f/": "dot"},
    ),
    "nested_unlabeled_index": (
        {"a.png": IMAGE, "x/b.png": IMAGE, "y/c.png": IMAGE}
        | dict.fromkeys(["x/dataset.json", "y/dataset.json"], UNLABELED_INDEX),
        ["a.png", "x/b.png", "y/c.png"],
        {},
    ),
    "nested_labeled_index": (
        {"a.png": IMAGE, **add_prefix("views/", make_labeled_files([0]))},
        ["views/0.png"],
        {"a.png": "no camera"},
    ),
    "index_inside_larger_scene": (
        {**ABC, "transforms.json": format_transforms(ABC)}
        | add_prefix("views/", make_labeled_files([0])),
        list(ABC),
        {"views/0.png": "no camera"},
    ),
    "nerfstudio_splits": (
        ABC
        | {
            "transforms.json": format_transforms(
                ABC, train_filenames=["./a.png"], test_filenames=["a.png", "b.png"]
            )
        },
        ["a.png"],
        {"b.png": "test split", "c.png": "not in train_filenames"},
    ),
    "nerfstudio_validation_only": (
        ABC | {"transforms.json": format_transforms(ABC, val_filenames=["b.png"])},
        ["a.png", "c.png"],
        {"b.png": "validation split"},
    ),
    "blender_splits": (
        ABC
        | {"transforms.json": format_transforms(ABC), "transforms_val.json": format_transforms("c")}
        | {"transforms_train.json": format_transforms("a")},
        ["a.png"],
        {"b.png": "no camera", "c.png": "validation split"},
    ),
    "transforms_precede_larger_colmap_model": (
        COLMAP_FILES
        | {"transforms.json": format_transforms(["images/a.png", "../b.png"])}
        | {"sparse/0/images.txt": "".join(f"1 1 0 0 0 0 0 3 1 {name}\n\n" for name in ABC)},
        ["images/a.png"],
        {"images/b.png": "no camera", "images/c.png": "no camera", "../b.png": "outside"},
    ),
    "colmap_bad_poses": (
        COLMAP_FILES
        | {
            "sparse/0/images.txt": "1 1 0 0 0 0 0 3 1 a.png\n"
            "2 nan 0 0 0 0 0 3 1 b.png\n\n3 1 0 0 0 0 0 3 9 c.png\n"
        },
        ["images/a.png"],
        {"images/b.png": "not finite", "images/c.png": "lacks camera 9"},
    ),
    "run_among_images": (
        dict.fromkeys(["a.png", "samples/b.png", "cameras/c.png"], IMAGE)
        | dict.fromkeys(["samples/kimg-000000.016.jpg", "cameras/data.poses.png"], IMAGE)
        | dict.fromkeys(["checkpoint.safetensors", "log.jsonl", "cameras/data.zip"], "x"),
        ["a.png", "cameras/c.png", "samples/b.png"],
        {"checkpoint.safetensors": "training run"},
    ),
    "earlier_prepare_output": (
        {"music.sheet.png": IMAGE, "old.sheet.png": IMAGE, "old.zip": "x"},
        ["music.sheet.png"],
        {"old.sheet.png": "an output", "old.zip": "zip"},
    ),
}


@pytest.mark.parametrize("container", ["directory", "data.zip"])
@pytest.mark.parametrize("case", CASES)
def test_dataset_uses_or_names_every_file(case, container, tmp_path):
    files, expected_names, expected_reasons = CASES[case]
    dataset = Dataset(write_tree(tmp_path / container, files))
    assert dataset.names == expected_names
    assert dataset.skipped.keys() == expected_reasons.keys()
    for name, expected_reason in expected_reasons.items():
        assert expected_reason in dataset.skipped[name]


@pytest.mark.parametrize(
    "matrix", [np.full((4, 4), math.inf), np.eye(4) * 1e300, np.zeros((4, 4)), np.eye(3), None]
)
def test_prepare_skips_one_bad_pose(matrix, tmp_path):
    scene = json.loads(format_transforms(ABC))
    scene["frames"][1]["transform_matrix"] = np.asarray(matrix).tolist()
    source = write_tree(tmp_path / "scene", ABC | {"transforms.json": json.dumps(scene)})
    result = rayshift.prepare(source, tmp_path / "data.zip", size=8)
    assert (result.images, list(result.skipped)) == (2, ["b.png"])
    assert (tmp_path / "data.skipped.txt").read_text().startswith("b.png: ")


def test_dataset_follows_each_linked_directory_once(tmp_path):
    source = write_tree(tmp_path / "source", {"real/a.png": IMAGE})
    write_tree(tmp_path / "elsewhere", {"b.png": IMAGE})
    targets = {"alias": "real", "linked": "../elsewhere", "real/loop": "..", "up": ".."}
    for name, target in (targets | {"broken.png": "missing", "self": "self"}).items():
        (source / name).symlink_to(target)
    os.mkfifo(source / "pipe.png")
    dataset = Dataset(source)
    assert dataset.names == ["linked/b.png", "real/a.png"]
    assert set(dataset.skipped) == {"alias/", "real/loop/", "up/", "broken.png", "self", "pipe.png"}

    write_tree(source, {"transforms.json": format_transforms(["alias/a.png"])})
    assert Dataset(source).names == ["real/a.png"]


def test_prepare_does_not_read_its_earlier_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path, ABC))
    assert rayshift.prepare(".", "first.zip", size=8).skipped == {}
    assert rayshift.prepare(".", "first.zip", size=8).skipped == {}
    (tmp_path / "first.zip").unlink()
    result = rayshift.prepare(".", "second.zip", size=8)
    assert (result.images, list(result.skipped)) == (3, ["first.sheet.png"])


def test_train_resumes_run_that_shares_directory_with_its_images(tmp_path):
    write_tree(tmp_path, ABC | {"cameras/d.png": IMAGE})
    for kimg in (0.008, 0.016, 0.024):  # the second save adds the curves
        rayshift.train(
            tmp_path, tmp_path, "graf-tiny", kimg=kimg, changes={"diagnostic_samples": 8}
        )
    dataset = Dataset(tmp_path)
    assert dataset.names == [*ABC, "cameras/d.png"]
    assert list(dataset.skipped) == ["checkpoint.safetensors"]


def test_prepare_escapes_control_characters_in_skip_list(tmp_path):
    source = write_tree(tmp_path / "source.zip", {"a.png": IMAGE, "b\nc\x1b.txt": "x"})
    rayshift.prepare(source, tmp_path / "data.zip", size=8)
    assert (tmp_path / "data.skipped.txt").read_text().startswith(r"b\nc\x1b.txt: not a")


def test_prepare_keeps_files_that_it_did_not_write(tmp_path):
    source = write_tree(tmp_path / "source", ABC)
    names = ["data.poses.csv", "data.cameras.png", "data.geometry.zip", "data.sheet.png"]
    write_tree(tmp_path, dict.fromkeys(names, "mine"))
    with pytest.raises(InvalidInputError, match=r"data\.sheet\.png exists.*--overwrite"):
        rayshift.prepare(source, tmp_path / "data.zip", size=8, cameras="none")
    assert not (tmp_path / "data.zip").exists()
    rayshift.prepare(source, tmp_path / "data.zip", size=8, cameras="none", overwrite=True)
    assert [(tmp_path / name).read_bytes() == b"mine" for name in names] == [True] * 3 + [False]


def test_prepare_removes_its_own_stale_reports(tmp_path):
    source = write_tree(tmp_path / "source", make_labeled_files([0]) | {"notes.txt": "x"})
    rayshift.prepare(source, tmp_path / "data.zip", size=8)
    (source / "notes.txt").unlink()
    rayshift.prepare(source, tmp_path / "data.zip", size=8, cameras="none")
    assert sorted(path.name for path in tmp_path.glob("data.*")) == ["data.sheet.png", "data.zip"]


@pytest.mark.parametrize("cameras", ["keep", "none"])
def test_prepare_passes_on_license_and_credit(cameras, tmp_path):
    source = write_tree(tmp_path / "source", make_labeled_files([0]))
    rayshift.prepare(source, tmp_path / "a.zip", size=8, licence="CC BY 4.0", credit="José ©")
    rayshift.prepare(tmp_path / "a.zip", tmp_path / "b.zip", size=8, cameras=cameras)
    card = Dataset(tmp_path / "b.zip").card
    assert (card.data, card.licence, card.credit) == ("source", "CC BY 4.0", "José ©")


def test_dataset_combines_licenses_of_subdirectories(tmp_path):
    files = CASES["nested_unlabeled_index"][0]
    files = files | {"y/dataset.json": UNLABELED_INDEX.replace("CC0", "MIT")}
    assert Dataset(write_tree(tmp_path, files)).card.licence == "CC0; MIT"
