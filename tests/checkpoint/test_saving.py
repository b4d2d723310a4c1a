import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import rayshift
from rayshift import InvalidInputError
from rayshift.checkpoint.tensor_file import open_tensor_file, write_tensor_file
from rayshift.core import ModelCard


def add_parameter(model):
    model.gain = torch.nn.Parameter(torch.ones(1))


def add_activation(model):
    model.mapping.activation = torch.nn.ReLU()


def change_class(model):
    model.__class__ = type("Custom", (type(model),), {})


def change_card(model):
    model.card = replace(model.card, kimg="many")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (add_parameter, "gain is not part of this architecture"),
        (add_activation, "mapping.activation is a ReLU"),
        (change_class, "it is a Custom"),
        (change_card, "card.kimg must be a finite number"),
    ],
)
def test_save_refuses_model_that_load_could_not_rebuild(change, message, tmp_path):
    change(model := rayshift.create("raycond2-tiny"))
    with pytest.raises(InvalidInputError, match=f"was not written: .*{message}"):
        rayshift.save(model, tmp_path / "model.safetensors")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("directory", ["/home/user/", "C:\\Users\\user\\", "~/user/", "../user/"])
def test_save_strips_directories_from_card(directory, tmp_path):
    model = rayshift.create("raycond2-tiny")
    model.card = ModelCard(data=f"{directory}ffhq.zip", source="hf://a/b/c.pkl")
    rayshift.save(model, path := tmp_path / "model.safetensors")
    assert rayshift.load(path).card == ModelCard(data="ffhq.zip", source="hf://a/b/c.pkl")


def test_convert_and_save_do_not_replace_other_kind_of_file(run_failing_cli, tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    write_tensor_file(path, "checkpoint", ModelCard(), {"step": torch.ones(1)})
    content = path.read_bytes()
    assert "is a checkpoint file" in run_failing_cli("convert", "faces-64", "--out", path)
    with pytest.raises(InvalidInputError, match="is a checkpoint file"):
        rayshift.save(rayshift.create("raycond2-tiny"), path)
    assert path.read_bytes() == content


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/maps")
def test_open_tensor_file_keeps_no_memory_map(tmp_path):
    path = tmp_path / "subject.safetensors"
    write_tensor_file(path, "subject", ModelCard(), {"latent": torch.ones(10_000)})
    with open_tensor_file(path, "subject") as (_, tensors):
        assert str(path) not in Path("/proc/self/maps").read_text()
        assert tensors["latent"].all()
