"""Small substitutes for the pretrained networks. These tests download nothing."""

import pytest
import torch


@pytest.fixture(autouse=True)
def _disable_downloads(monkeypatch, tmp_path):
    def fail_download(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.get_session", fail_download)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    monkeypatch.setenv("RAYSHIFT_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def tiny_dino_options(tmp_path_factory):
    """Keyword arguments of `evaluate` that select a one-layer DINOv2 with random weights."""
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        image_size=28,
        initializer_range=0.2,
    )
    directory = tmp_path_factory.mktemp("dino")
    transformers.Dinov2Model(config).save_pretrained(directory)
    return {"dino": str(directory), "dino_size": 28}


@pytest.fixture(scope="session")
def thumbnail_embedder_path(tmp_path_factory):
    """An ONNX network whose embedding is a thumbnail of the face."""
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        thumbnail (float[1, 3, 112, 112] x) => (float[1, 3, 7, 7] y) {
            y = AveragePool <kernel_shape = [16, 16], strides = [16, 16]> (x)
        }""")
    path = tmp_path_factory.mktemp("identity") / "thumbnail.onnx"
    onnx.save(model, path)
    return path
