"""The first three stages of a frozen ResNet-18 (He et al. 2016)."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from rayshift.downloads import resolve_or_download
from rayshift.errors import wrap_errors
from rayshift.perception.batch_norm import fold_batch_norms
from rayshift.perception.features import get_imagenet_statistics

RESNET18_WEIGHTS = "hf://timm/resnet18.a1_in1k/model.safetensors"
STAGE_CHANNELS = (64, 128, 256)
UNUSED_PREFIXES = ("layer4.", "fc.")


def download_weights() -> Path:
    """Return the path of the weights (47 MB), which the first call downloads."""
    return resolve_or_download(RESNET18_WEIGHTS)


class ResNetBackbone:
    """Multi-scale ResNet-18 features, differentiable with respect to the images.

    It is not an `nn.Module`, so a module that holds it neither trains nor saves its weights.

    Args:
        device: Device of the network.
        dtype: Type of the weights and the features.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        network = _load_network(download_weights())
        network.to(device, dtype, memory_format=torch.channels_last)
        self.stem = nn.Sequential(network.conv1, network.relu, network.maxpool)
        self.stages = (network.layer1, network.layer2, network.layer3)
        self.dtype = dtype
        self.mean, self.std = get_imagenet_statistics(device)

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Extract the output of each stage.

        Args:
            images: Images [N, 3, H, W] in [-1, 1].

        Returns:
            Features [N, 64, H / 4, W / 4], [N, 128, H / 8, W / 8] and [N, 256, H / 16, W / 16],
            in channels-last memory format.
        """
        x = (images / 2 + 0.5 - self.mean) / self.std
        x = self.stem(x.to(self.dtype, memory_format=torch.channels_last))
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features


def _load_network(path: Path) -> Any:
    """Return torchvision's ResNet-18, frozen, with folded batch norms and no last stage."""
    from torchvision.models import resnet18

    with torch.device("meta"):  # skips the initialization, which would advance the global RNG
        network = resnet18()
    del network.layer4, network.fc
    with wrap_errors(path, SafetensorError):
        tensors = load_file(path)
    state_dict = {
        name: tensor for name, tensor in tensors.items() if not name.startswith(UNUSED_PREFIXES)
    }
    network.load_state_dict(state_dict, assign=True)
    fold_batch_norms(network.eval().requires_grad_(False))
    return network
