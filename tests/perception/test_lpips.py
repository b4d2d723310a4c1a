import pytest
import torch
import torch.nn.functional as F
from pretrained import write_random_vgg16
from safetensors.torch import load_file
from torchvision.models.vgg import cfgs, make_layers
from torchvision.transforms.functional import normalize

from rayshift.perception import lpips

RELU_OUTPUT_INDICES = (3, 8, 15, 22, 29)  # relu1_2, relu2_2, relu3_3, relu4_3 and relu5_3


@pytest.fixture
def network(tmp_path, monkeypatch):
    monkeypatch.setattr(lpips, "VGG16_WEIGHTS", write_random_vgg16(tmp_path / "vgg.safetensors"))
    return lpips.LPIPS(torch.device("cpu"))


def compute_reference_lpips(first, second):
    """Evaluate equation 1 of Zhang et al. 2018 on the layers of torchvision's VGG-16."""
    with torch.device("meta"):
        layers = make_layers(cfgs["D"])
    for name, tensor in load_file(lpips.VGG16_WEIGHTS).items():
        _, index, parameter_name = name.split(".")
        setattr(layers[int(index)], parameter_name, torch.nn.Parameter(tensor, requires_grad=False))
    x = normalize(
        (torch.cat([first, second]) + 1) / 2, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    )
    channel_weights, distance = load_file(lpips.CHANNEL_WEIGHTS_PATH), 0
    for stage, index in enumerate(RELU_OUTPUT_INDICES):
        first_features, second_features = F.normalize(layers[: index + 1](x), dim=1).chunk(2)
        squared_error = (first_features - second_features).square()
        distance += (squared_error * channel_weights[str(stage)][:, None, None]).sum(1).mean()
    return float(distance)


def test_lpips_matches_definition(network):
    first, second = 2 * torch.rand(2, 2, 3, 32, 32) - 1
    expected = compute_reference_lpips(first, second)
    assert expected > 0.01
    assert float(network(first, second)) == pytest.approx(expected, rel=1e-4)
    assert float(network(first, first)) == 0


def test_lpips_gradient_step_reduces_distance(network):
    reference, images = 2 * torch.rand(2, 1, 3, 32, 32) - 1
    compute_distance = network.build_distance_function(reference)
    distance = compute_distance(images.requires_grad_())
    (gradient,) = torch.autograd.grad(distance, images)
    assert compute_distance(images - 0.01 * gradient.sign()) < 0.98 * distance


def test_lpips_downsamples_large_images(network, monkeypatch):
    monkeypatch.setattr(lpips, "MAX_RESOLUTION", 16)
    first, second = 2 * torch.rand(2, 1, 3, 32, 32) - 1
    expected = network(F.avg_pool2d(first, 2), F.avg_pool2d(second, 2))
    assert float(network(first, second)) == pytest.approx(float(expected), rel=1e-5)
