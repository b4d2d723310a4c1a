"""Files of random weights with the tensor names of the pretrained networks."""

import torch
from safetensors.torch import save_file

from rayshift.perception.lpips import STAGE_CONV_INDICES

VGG16_STAGE_CHANNELS = (64, 128, 256, 512, 512)
VGG16_HIDDEN_CHANNELS = 8


def write_random_vgg16(path):
    """Write a fast VGG-16: only the stage outputs, which LPIPS weights, have their full width."""
    rng = torch.Generator().manual_seed(0)
    tensors, in_channels = {}, 3
    for conv_indices, stage_channels in zip(STAGE_CONV_INDICES, VGG16_STAGE_CHANNELS, strict=True):
        for index in conv_indices:
            out_channels = stage_channels if index == conv_indices[-1] else VGG16_HIDDEN_CHANNELS
            weight = torch.empty(out_channels, in_channels, 3, 3)
            torch.nn.init.kaiming_normal_(weight, generator=rng)
            tensors[f"features.{index}.weight"] = weight
            tensors[f"features.{index}.bias"] = 0.1 * torch.rand(out_channels, generator=rng)
            in_channels = out_channels
    save_file(tensors, path)
    return path


def write_random_dinov2(path, width=128, block_count=3, grid_size=3):
    """Write a small DINOv2, with two attention heads."""
    rng = torch.Generator().manual_seed(0)
    layer_shapes = {
        "embeddings.patch_embeddings.projection": (width, 3, 14, 14),
        "layernorm": (width,),
    }
    tensors = {
        "embeddings.cls_token": torch.randn(1, 1, width, generator=rng),
        "embeddings.position_embeddings": torch.randn(1, 1 + grid_size**2, width, generator=rng),
    }
    for index in range(block_count):
        prefix = f"encoder.layer.{index}"
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layer_shapes[f"{prefix}.attention.{name}"] = (width, width)
        for number in (1, 2):
            layer_shapes[f"{prefix}.mlp.fc{number}"] = (width, width)
            layer_shapes[f"{prefix}.norm{number}"] = (width,)
            tensors[f"{prefix}.layer_scale{number}.lambda1"] = torch.rand(width, generator=rng)
    for name, shape in layer_shapes.items():
        weight = torch.randn(shape, generator=rng)
        tensors[f"{name}.weight"] = weight / weight[0].numel() ** 0.5
        tensors[f"{name}.bias"] = 0.1 * torch.randn(width, generator=rng)
    save_file(tensors, path)
    return path


@torch.no_grad()
def randomize_weights(network):
    """Give convolutions weights that preserve the signal, and batch norms nontrivial statistics."""
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        elif isinstance(module, torch.nn.BatchNorm2d):
            module.weight.uniform_(0.8, 1.2)
            module.bias.normal_(std=0.1)
            module.running_mean.normal_(std=0.1)
            module.running_var.uniform_(0.8, 1.2)
    return network.eval().requires_grad_(False)
