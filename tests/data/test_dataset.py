"""`Dataset`: camera validation, rig fitting and read errors."""

import json
import zipfile

import numpy as np
import pytest
from dataset_samples import make_labeled_files
from samples import assert_close, write_tree

import rayshift
from rayshift import Rig
from rayshift.core.rig import EG3D_FACE_RIG, SRN_CAR_RIG
from rayshift.data.cameras import fit_rig
from rayshift.data.dataset import Dataset


@pytest.mark.parametrize(
    ("label_scale", "expected_message"),
    [
        pytest.param([2] * 3 + [1] * 22, "not rigid", id="scaled_rotation"),
        pytest.param([1] * 16 + [128] * 6 + [1] * 3, "intrinsics in pixels", id="pixel_intrinsics"),
        pytest.param([1, -1, -1, 1] * 4 + [1] * 9, "face away", id="opengl_axes"),
    ],
)
def test_info_reports_wrong_cameras(label_scale, expected_message, tmp_path):
    files = make_labeled_files([-20, 0, 20])
    labels = [
        [name, np.multiply(label, label_scale).tolist()]
        for name, label in json.loads(files["dataset.json"])["labels"]
    ]
    files["dataset.json"] = json.dumps({"labels": labels})
    (problem,) = rayshift.info(write_tree(tmp_path, files))["problems"]
    assert expected_message in problem


@pytest.mark.parametrize(
    "rig", [Rig(), EG3D_FACE_RIG, SRN_CAR_RIG, Rig(center=(5, 1, 2), pivot=(5, 1, 2))]
)
def test_fit_rig_recovers_rig_from_sampled_cameras(rig):
    fitted_rig = fit_rig(rig.sample_cameras(500))
    assert_close(fitted_rig.camera(25, 10).label, rig.camera(25, 10).label, 2e-3)


def test_try_load_sample_propagates_memory_error(toy_cars_dataset, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    dataset = Dataset(toy_cars_dataset)
    monkeypatch.setattr(zipfile.ZipFile, "read", raise_memory_error)
    with pytest.raises(MemoryError):
        dataset.try_load_sample(0)
