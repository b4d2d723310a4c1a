import pytest
import yaml
from samples import create_perturbed_model

import rayshift
from rayshift.api.export import export
from rayshift.core import ModelCard


def test_export_directory_has_escaped_model_card_and_loads_from_hub(tmp_path, monkeypatch):
    model = create_perturbed_model("raycond2-tiny")
    model.card = ModelCard(data="a|b\n<img>", licence="CC BY-NC 4.0")
    directory = export(model, tmp_path / "repo")
    _, front_matter, body = (directory / "README.md").read_text().split("---\n", 2)
    assert yaml.safe_load(front_matter)["license"] == "cc-by-nc-4.0"
    assert r"| Data | a\|b \<img\> |" in body

    def download_from_directory(repository, filename, **_):
        return tmp_path / repository.split("/")[1] / filename

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_from_directory)
    assert rayshift.load("hf://owner/repo/model.safetensors").card == model.card


def test_export_directory_has_no_local_path_and_keeps_changed_files(tmp_path):
    model = create_perturbed_model("raycond2-tiny", **{"generator.size": 8})
    model.card = ModelCard(data="/home/user/ffhq.zip")
    for _ in range(2):
        rayshift.export(model, tmp_path)
    assert not any(b"/home/user" in path.read_bytes() for path in tmp_path.iterdir())
    (tmp_path / "README.md").write_text("changed")
    with pytest.raises(rayshift.InvalidInputError, match=r"README\.md exists.*--overwrite"):
        rayshift.export(model, tmp_path)
    rayshift.export(model, tmp_path, overwrite=True)
    assert "| Data | ffhq.zip |" in (tmp_path / "README.md").read_text()
