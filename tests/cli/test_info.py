"""The `info` command."""

import json

from PIL import Image
from samples import CASES

import rayshift
from rayshift.checkpoint.bundled import CHECKOUT_WEIGHTS_DIRECTORY
from rayshift.files import ASSETS_DIRECTORY


def test_info_describes_model(run_cli):
    assert json.loads(run_cli("info", "faces", "--json"))["licence"] == "CC BY-NC-SA 4.0"
    assert "released-rays" in run_cli("info", CASES / "raycond2_cars.pkl")
    assert rayshift.info(CASES / "gmpi_tiny")["family"] == "gmpi"


def test_info_gives_subject_the_licence_of_its_base():
    summary = rayshift.info(CASES.parent / "fixtures/v1/subjects/faces.safetensors")
    assert (summary["kind"], summary["licence"]) == ("subject", "CC BY-NC-SA 4.0")


def test_info_describes_and_draws_dataset(run_cli, toy_cars_dataset):
    summary = json.loads(run_cli("info", toy_cars_dataset, "--json", "--out", "cars.png"))
    assert summary["images"] == 24
    assert Image.open("cars.png").height > 800


def test_info_lists_licence_of_every_weight_file(run_cli):
    paths = [*ASSETS_DIRECTORY.iterdir(), *CHECKOUT_WEIGHTS_DIRECTORY.iterdir()]
    weight_paths = [path for path in paths if path.suffix != ".png"]
    listed = json.loads(run_cli("info", "--json"))["bundled"]
    assert listed.keys() == {path.name for path in weight_paths}
    for path in weight_paths:
        assert rayshift.info(path)["licence"] == listed[path.name]["licence"] != ""
