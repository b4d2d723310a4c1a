"""A frozen DINOv2 (Oquab et al. 2023) that is differentiable and needs no optional dependency."""

import math
from collections.abc import Callable, Mapping

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from rayshift.config.training import DINO_PATCH_SIZE as PATCH_SIZE
from rayshift.downloads import resolve_or_download
from rayshift.errors import wrap_errors
from rayshift.perception.features import get_imagenet_statistics

DINOV2_WEIGHTS = "hf://facebook/dinov2-small/model.safetensors"  # 88 MB
HEAD_DIM = 64
LAYER_NORM_EPSILON = 1e-6


class TransformerBlock(nn.Module):
    """A pre-norm transformer block. The residual stream stays in float32.

    Args:
        tensors: The block's weights, under the names of the `transformers` library.
        dtype: Compute dtype of the linear layers and the attention.
    """

    def __init__(self, tensors: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        super().__init__()

        def load_linear(*names: str, scale: Tensor | None = None) -> nn.Linear:
            """Stack the layers `names`, and fold the LayerScale factors `scale` into them."""
            weight = torch.cat([tensors[f"{name}.weight"] for name in names])
            bias = torch.cat([tensors[f"{name}.bias"] for name in names])
            if scale is not None:
                weight, bias = weight * scale[:, None], bias * scale
            layer = nn.Linear(weight.shape[1], len(weight), device="meta")
            layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
            return layer.to(dtype)

        self.dtype = dtype
        self.norm1 = _load_layer_norm(tensors, "norm1")
        self.qkv = load_linear(*(f"attention.attention.{x}" for x in ("query", "key", "value")))
        self.projection = load_linear(
            "attention.output.dense", scale=tensors["layer_scale1.lambda1"]
        )
        self.norm2 = _load_layer_norm(tensors, "norm2")
        self.fc1 = load_linear("mlp.fc1")
        self.fc2 = load_linear("mlp.fc2", scale=tensors["layer_scale2.lambda1"])

    def forward(self, tokens: Tensor) -> Tensor:
        """Transform float32 tokens [N, T, D]."""
        qkv = self.qkv(self.norm1(tokens).to(self.dtype)).unflatten(2, (3, -1, HEAD_DIM))
        attention = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4).unbind())
        tokens = tokens + self.projection(attention.transpose(1, 2).flatten(2))
        return tokens + self.fc2(F.gelu(self.fc1(self.norm2(tokens).to(self.dtype))))


class DinoBackbone:
    """DINOv2-S/14 at one resolution. The first instance downloads the weights.

    It is not an `nn.Module`, so a module that holds it neither trains nor saves its weights.

    Args:
        resolution: Height and width R of the images, a multiple of PATCH_SIZE.
        device: Device of the network.
        dtype: Compute dtype of the linear layers and the attention.

    Attributes:
        run_block: Applies one block. Compiling this function compiles all blocks at once.
    """

    def __init__(self, resolution: int, device: torch.device, dtype: torch.dtype) -> None:
        path = resolve_or_download(DINOV2_WEIGHTS)
        with wrap_errors(path, SafetensorError):
            tensors = {name: x.to(device, torch.float32) for name, x in load_file(path).items()}
        self.grid_size = resolution // PATCH_SIZE
        self.mean, self.std = get_imagenet_statistics(device)

        positions = tensors["embeddings.position_embeddings"]
        self.width = positions.shape[2]
        self.class_token = tensors["embeddings.cls_token"] + positions[:, :1]
        stored_grid = positions[:, 1:].mT.unflatten(2, (math.isqrt(positions.shape[1] - 1), -1))
        grid = F.interpolate(stored_grid, self.grid_size, mode="bicubic")
        projection_name = "embeddings.patch_embeddings.projection"
        self.patch_weight = tensors[f"{projection_name}.weight"].flatten(1).to(dtype)
        self.patch_bias = grid.flatten(2).mT.contiguous() + tensors[f"{projection_name}.bias"]

        self.blocks: list[TransformerBlock] = []
        while f"{(prefix := f'encoder.layer.{len(self.blocks)}.')}norm1.weight" in tensors:
            block_tensors = {name.removeprefix(prefix): x for name, x in tensors.items()}
            self.blocks.append(TransformerBlock(block_tensors, dtype).requires_grad_(False))
        self.norm = _load_layer_norm(tensors, "layernorm").requires_grad_(False)
        self.run_block: Callable[[TransformerBlock, Tensor], Tensor] = _run_block

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Extract the output of each block. `norm` turns the last one into the model's output.

        Args:
            images: Images [N, 3, R, R] in [-1, 1].

        Returns:
            Float32 tokens [N, 1 + P, D]: the class token, then P patches in row-major order.
        """
        x = ((images / 2 + 0.5 - self.mean) / self.std).to(self.patch_weight.dtype)
        x = x.reshape(-1, 3, self.grid_size, PATCH_SIZE, self.grid_size, PATCH_SIZE)
        patches = x.permute(0, 2, 4, 1, 3, 5).reshape(len(images), self.grid_size**2, -1)
        tokens = F.linear(patches, self.patch_weight) + self.patch_bias
        tokens = torch.cat([self.class_token.expand(len(images), -1, -1), tokens], dim=1)
        outputs = []
        for block in self.blocks:
            tokens = self.run_block(block, tokens)
            outputs.append(tokens)
        return outputs


def _run_block(block: TransformerBlock, tokens: Tensor) -> Tensor:
    return block(tokens)


def _load_layer_norm(tensors: Mapping[str, Tensor], name: str) -> nn.LayerNorm:
    state = {key: tensors[f"{name}.{key}"] for key in ("weight", "bias")}
    layer = nn.LayerNorm(len(state["weight"]), LAYER_NORM_EPSILON, device="meta")
    layer.load_state_dict(state, assign=True)
    return layer
