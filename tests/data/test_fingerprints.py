"""Runs of version 0.1 resume on sources from which that version selected other files."""

import json

import numpy as np
import pytest
from samples import write_tree

from rayshift.data.dataset import Dataset

IMAGES = {f"{name}.ppm": b"P6 2 2 255\n" + name.encode() * 12 for name in "abc"}
FRAMES = [{"file_path": name, "transform_matrix": np.eye(4).tolist()} for name in IMAGES]
SCENE = {"fl_x": 3, "frames": FRAMES}
EXTRA_FILES = {
    "splits": {"transforms.json": json.dumps(SCENE | {"train_filenames": ["a.ppm"]})},
    "x_fov": {"transforms.json": json.dumps(SCENE | {"x_fov": 20})},
    "two_indexes": {
        "transforms.json": json.dumps(SCENE),
        "transforms_train.json": json.dumps(SCENE | {"frames": FRAMES[:1]}),
    },
    "nested_index": {"x/d.ppm": IMAGES["a.ppm"], "x/dataset.json": '{"labels": null}'},
    "prepare_output": {"data.sheet.png": "x", "data.zip": "x"},
    "run_directory": {"run/checkpoint.safetensors": "x", "run/d.ppm": IMAGES["a.ppm"]},
    "linked_directory": {"../linked/d.ppm": IMAGES["a.ppm"]},
}
# As computed by version 0.1.
STORED_FINGERPRINTS = {
    "linked_directory": "d610ead02a4b1ee1b3e6978295241096",
    "nested_index": "cd244c06f7d0f44bd0cbf7319d96c62c",
    "prepare_output": "eb60b4eb6486284926991631ef63174b",
    "run_directory": "d610ead02a4b1ee1b3e6978295241096",
    "splits": "c5d4520841959e7e3a061f4b47687e4a",
    "two_indexes": "c5d4520841959e7e3a061f4b47687e4a",
    "x_fov": "c5d4520841959e7e3a061f4b47687e4a",
}


def write_source(case, directory):
    source = write_tree(directory / "source", IMAGES | EXTRA_FILES[case])
    if case == "linked_directory":
        (source / "linked").symlink_to("../linked")
    return source


@pytest.mark.parametrize("case", EXTRA_FILES)
def test_matches_fingerprint_accepts_stored_fingerprint_of_unchanged_source(case, tmp_path):
    source = write_source(case, tmp_path)
    assert Dataset(source).compute_fingerprint() != STORED_FINGERPRINTS[case]
    assert Dataset(source).matches_fingerprint(STORED_FINGERPRINTS[case])
    write_tree(source, dict.fromkeys(["a.ppm", "x/d.ppm"], IMAGES["b.ppm"]))
    assert not Dataset(source).matches_fingerprint(STORED_FINGERPRINTS[case])
