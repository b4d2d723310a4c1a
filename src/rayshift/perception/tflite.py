"""An interpreter for MediaPipe's TFLite models, as converted by `tools/convert_mediapipe.py`."""

import json
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor

from rayshift.files import ASSETS_DIRECTORY

CHUNK_SIZE = 8  # images per forward pass; larger batches exceed a CPU's cache
FUSED_RELU6 = 3  # TFLite's ActivationFunctionType.RELU6


class TFLiteModel:
    """A bundled model: weights, and a list of operators that refer to tensors by index.

    Args:
        name: Stem of the file in the assets directory.
        device: Device that runs the operators.
    """

    def __init__(self, name: str, device: torch.device) -> None:
        with safe_open(ASSETS_DIRECTORY / f"{name}.safetensors", "pt") as file:
            self.graph_def = json.loads(file.metadata()["graph"])
            keys = file.keys()
            self.weights = {
                int(key.removeprefix("w")): file.get_tensor(key).float().to(device) for key in keys
            }
        self.device = device
        self.last_consumer = {
            index: operator for operator in self.graph_def["steps"] for index in operator["inputs"]
        }

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Return the model's outputs [N, ...] for images [N, 3, H, W], on the images' device."""
        outputs = [self._run_graph(chunk.to(self.device)) for chunk in images.split(CHUNK_SIZE)]
        return [torch.cat(chunks).to(images.device) for chunks in zip(*outputs, strict=True)]

    def _run_graph(self, images: Tensor) -> list[Tensor]:
        images = images.contiguous(memory_format=torch.channels_last)
        tensors = {**self.weights, self.graph_def["input"]: images}
        for operator in self.graph_def["steps"]:
            output = _apply_operator(operator, *(tensors[index] for index in operator["inputs"]))
            if activation := operator.get("relu"):
                output = output.clamp_(0, 6) if activation == FUSED_RELU6 else output.relu_()
            tensors[operator["output"]] = output
            for index in operator["inputs"]:
                if self.last_consumer[index] is operator:
                    tensors.pop(index, None)
        return [tensors[index] for index in self.graph_def["outputs"]]


@cache
def load_tflite_model(name: str, device: torch.device | str = "cpu") -> TFLiteModel:
    """Load a bundled model, once per process and device."""
    return TFLiteModel(name, torch.device(device))


def _apply_operator(operator: dict[str, Any], x: Tensor, *operands: Any) -> Tensor:
    match operator["kind"]:
        case "CONV_2D" | "DEPTHWISE_CONV_2D":
            return _apply_conv2d(operator, x, *operands)
        case "TRANSPOSE_CONV":
            weight, bias = operands
            return F.conv_transpose2d(x, weight, bias, stride=2)
        case "ADD":
            return torch.add(x, *operands)
        case "MUL":
            return torch.mul(x, *operands)
        case "FULLY_CONNECTED":
            return F.linear(x, *operands)
        case "MEAN":
            return x.mean((2, 3))
        case "CONCATENATION":  # the bundled models concatenate only along the anchor axis
            return torch.cat([x, *operands], dim=1)
        case "RELU":
            return x.relu()
        case "PRELU":
            return F.prelu(x, *operands)
        case "HARD_SWISH":
            return F.hardswish(x)
        case "LOGISTIC":
            return x.sigmoid()
        case "MAX_POOL_2D":
            return F.max_pool2d(x, operator["window"], operator["stride"])
        case "AVERAGE_POOL_2D":
            return F.avg_pool2d(x, operator["window"], operator["stride"])
        case "PAD":
            _, row_padding, column_padding, channel_padding = operator["shape"]
            return F.pad(x, column_padding + row_padding + channel_padding)
        case "RESIZE_BILINEAR":
            return F.interpolate(x, operator["shape"], mode="bilinear")
        case "DEPTH_TO_SPACE":  # TFLite's channel order is (block, channel), PyTorch's the reverse
            block_size = operator["block"]
            reordered = x.unflatten(1, (block_size**2, -1)).transpose(1, 2).flatten(1, 2)
            return F.pixel_shuffle(reordered, block_size)
        case "RESHAPE":
            return x.permute(0, 2, 3, 1).reshape(len(x), *operator["shape"][1:])
    raise NotImplementedError(f"TFLite operator {operator['kind']} is not supported")


def _apply_conv2d(operator: dict[str, Any], x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    stride, total_padding = operator["stride"], 0
    if operator["same"]:
        total_padding = max(weight.shape[-1] - (x.shape[-1] % stride or stride), 0)
    if total_padding % 2:  # TensorFlow adds the odd pixel at the right and bottom
        x = F.pad(x, (0, 1, 0, 1))
    groups = x.shape[1] // weight.shape[1]
    return F.conv2d(x, weight, bias, stride, padding=total_padding // 2, groups=groups)
