import pytest
import torch
from samples import assert_close

from rayshift.perception import dinov2
from rayshift.perception.features import get_imagenet_statistics


def test_dino_backbone_matches_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 128, "num_hidden_layers": 3, "num_attention_heads": 2, "mlp_ratio": 1}
    transformers.Dinov2Config(image_size=42, **sizes).save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(dinov2.DINOV2_WEIGHTS.read_bytes())
    reference = transformers.Dinov2Model.from_pretrained(tmp_path)
    images, cpu = 2 * torch.rand(2, 3, 56, 56) - 1, torch.device("cpu")
    mean, std = get_imagenet_statistics(cpu)
    expected = reference((images / 2 + 0.5 - mean) / std).last_hidden_state
    backbone = dinov2.DinoBackbone(56, cpu, torch.float32)
    assert_close(backbone.norm(backbone(images)[-1]), expected)
