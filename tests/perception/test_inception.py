import os

import pytest
import torch
from pretrained import randomize_weights
from safetensors.torch import load_file, save_file
from torchvision.models import Inception3

from rayshift.errors import InvalidInputError
from rayshift.files import hash_file
from rayshift.perception import inception
from rayshift.perception.features import load_inception_extractor

pytest.importorskip("torch_fidelity")

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def weights_path(tmp_path_factory):
    """Random weights in torchvision's layout, with 1000 classes and an auxiliary classifier."""
    torch.manual_seed(0)
    with torch.device("meta"):
        network = Inception3(init_weights=False)
    network.to_empty(device=CPU)
    path = tmp_path_factory.mktemp("inception") / "random.safetensors"
    save_file(randomize_weights(network).state_dict(), path)
    return path


def test_inception_extractor_matches_unfolded_network(weights_path, monkeypatch):
    pixels = torch.randint(256, (1, 3, 32, 32), dtype=torch.uint8)
    rng_state = torch.get_rng_state()
    extractor = load_inception_extractor(weights_path, CPU)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert extractor.metric_names.frechet_distance == "other_inception_fd"
    features = extractor.extract_features(pixels)
    assert features.shape == (1, 2048)

    monkeypatch.setattr(inception, "fold_batch_norms", lambda _: None)
    (expected,) = inception.load_inception(weights_path, CPU)(pixels)
    assert (features - expected).norm() < 1e-4 * expected.norm()
    inverted_features = extractor.extract_features(255 - pixels)
    assert (inverted_features - expected).norm() > 1e-3 * expected.norm()


def test_inception_extractor_reports_fid_only_for_standard_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(inception, "load_inception", lambda *_: None)
    path = tmp_path / "weights.pth"
    path.write_bytes(b"weights")
    assert "fid" not in load_inception_extractor(path, CPU).metric_names
    monkeypatch.setattr(inception, "STANDARD_WEIGHTS_HASH", hash_file(path)[:8])
    names = load_inception_extractor(path, CPU).metric_names
    assert names == ("fid", "kid", "precision", "recall")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cannot read"),
        (b"plain text", "cannot read"),
        ([1, 2], "state dict"),
        ({"Conv2d_1a_3x3.conv.weight": torch.zeros(1)}, "Missing key"),
    ],
)
def test_load_inception_rejects_invalid_file(content, message, tmp_path):
    path = tmp_path / "weights.pth"
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        torch.save(content, path)
    with pytest.raises(InvalidInputError, match=rf"weights\.pth: .*{message}"):
        inception.load_inception(path, CPU)


def test_load_inception_does_not_execute_pickled_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    torch.save({"weight": DirectoryCreator()}, tmp_path / "weights.pth")
    with pytest.raises(InvalidInputError, match="cannot read"):
        inception.load_inception(tmp_path / "weights.pth", CPU)
    assert not (tmp_path / "created").exists()


def test_load_inception_reads_legacy_torch_format(weights_path, tmp_path):
    state_dict = load_file(weights_path)
    torch.save(state_dict, tmp_path / "weights.pth", _use_new_zipfile_serialization=False)
    actual = inception._read_backbone_weights(tmp_path / "weights.pth")
    assert torch.equal(
        actual["Mixed_7c.branch1x1.conv.weight"], state_dict["Mixed_7c.branch1x1.conv.weight"]
    )


def test_resolve_weights_accepts_repository_name(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *parts, **_: "/".join(parts))
    path = inception.resolve_weights("timm/inception_v3.tv_in1k")
    assert path.as_posix() == "timm/inception_v3.tv_in1k/model.safetensors"
    with pytest.raises(InvalidInputError, match="no such file"):
        inception.resolve_weights("weights/inception.pth")
