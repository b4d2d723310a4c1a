import pytest

import rayshift
from rayshift import checkpoint
from rayshift.checkpoint import bundled
from rayshift.core.hashing import hash_weights


@pytest.mark.parametrize("entry", bundled.BUNDLED_WEIGHTS, ids=lambda entry: entry.name)
def test_bundled_model_matches_its_registry_entry(entry):
    model = rayshift.load(entry.name)
    assert bundled.find_bundled_by_hash(hash_weights(model)) is entry
    assert entry.name.endswith(f"-{model.size}")
    assert model.card.licence and model.card.credit
    discriminator = checkpoint.read_paired_discriminator(entry.path)
    assert (discriminator is not None) == entry.has_discriminator


def test_bundled_models_keep_the_names_of_earlier_releases():
    assert list(bundled.DEFAULT_MODELS) == ["faces", "cats", "cars"]
    assert {"faces-64", "cats-64", "cars-64"} <= bundled.BUNDLED_MODELS.keys()


def test_read_paired_discriminator_names_file_that_is_not_installed(monkeypatch, tmp_path):
    monkeypatch.setattr(bundled, "CHECKOUT_WEIGHTS_DIRECTORY", tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rayshift.ResourceUnavailableError, match="weights/faces-64-discriminator"):
        checkpoint.read_paired_discriminator(checkpoint.resolve_model_path("faces-64"))
