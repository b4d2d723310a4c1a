import pytest
import torch
from pretrained import randomize_weights
from safetensors.torch import save_file
from torchvision.models import resnet18
from torchvision.transforms.functional import normalize

from rayshift.perception import resnet

CPU = torch.device("cpu")


@pytest.fixture
def reference_network(tmp_path, monkeypatch):
    network = randomize_weights(resnet18())
    save_file(network.state_dict(), tmp_path / "resnet18.safetensors")
    monkeypatch.setattr(resnet, "RESNET18_WEIGHTS", tmp_path / "resnet18.safetensors")
    return network


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_resnet_backbone_matches_unfolded_network(reference_network, dtype, tolerance):
    images = 2 * torch.rand(2, 3, 32, 32) - 1
    outputs = []
    for stage in (reference_network.layer1, reference_network.layer2, reference_network.layer3):
        stage.register_forward_hook(lambda _, __, output: outputs.append(output))
    reference_network(normalize((images + 1) / 2, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))

    features = resnet.ResNetBackbone(CPU, dtype)(images)
    assert tuple(stage.shape[1] for stage in features) == resnet.STAGE_CHANNELS
    for actual, expected in zip(features, outputs, strict=True):
        assert actual.dtype == dtype
        assert (actual - expected).norm() < tolerance * expected.norm()


def test_resnet_backbone_is_frozen_and_preserves_rng_state():
    rng_state = torch.get_rng_state()
    backbone = resnet.ResNetBackbone(CPU, torch.float32)
    assert torch.equal(torch.get_rng_state(), rng_state)
    images = torch.rand(1, 3, 32, 32)
    assert not backbone(images)[-1].requires_grad
    (gradient,) = torch.autograd.grad(backbone(images.requires_grad_())[-1].sum(), images)
    assert gradient.abs().sum() > 0
