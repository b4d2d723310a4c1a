"""Fast double backward through convolutions, for gradient penalties."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


def compute_input_gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Compute the gradient of `function(x).sum()` with respect to `x`.

    Args:
        function: Network to differentiate.
        x: Input that requires gradients.

    Returns:
        A gradient with the shape of `x`, itself differentiable with respect to the weights.
    """
    with _ConvGradfixMode():
        output = function(x)
    return torch.autograd.grad(output.sum(), x, create_graph=True)[0]


class _ConvGradfixMode(TorchFunctionMode):
    """Replaces convolutions, whose built-in double backward is slow and loops over groups."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (F.conv2d, F.conv_transpose2d):
            return _apply_convolution(func is F.conv_transpose2d, *args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


class _ConvArguments(NamedTuple):
    """The arguments of `torch.convolution` that follow the bias."""

    stride: list[int]
    padding: list[int]
    dilation: list[int]
    transposed: bool
    output_padding: list[int]
    groups: int


def _apply_convolution(
    transposed: bool,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    *,
    groups: int = 1,
) -> Tensor:
    arguments = _ConvArguments(
        stride=_to_pair(stride),
        padding=_to_pair(padding),
        dilation=[1, 1],
        transposed=transposed,
        output_padding=[0, 0],
        groups=groups,
    )
    output: Tensor = _Convolution.apply(x, weight, arguments)
    return output if bias is None else output + bias[:, None, None]


def _to_pair(value: Any) -> list[int]:
    return [value, value] if isinstance(value, int) else list(value)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, arguments: _ConvArguments) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.arguments = arguments
        return torch.convolution(x, weight, None, *arguments)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        arguments: _ConvArguments = ctx.arguments
        if not torch.is_grad_enabled():
            output_mask = [*ctx.needs_input_grad[:2], False]
            grad_input, grad_weight, _ = torch.ops.aten.convolution_backward(
                grad_output, x, weight, None, *arguments, output_mask
            )
            return grad_input, grad_weight, None
        # The pass with create_graph=True needs no weight gradient, and its input gradient is the
        # transposed convolution, which has a fast first derivative.
        axes = zip(x.shape[2:], weight.shape[2:], arguments.stride, arguments.padding, strict=True)
        output_padding = [
            0 if arguments.transposed else (size + 2 * padding - kernel_size) % stride
            for size, kernel_size, stride, padding in axes
        ]
        adjoint = arguments._replace(
            transposed=not arguments.transposed, output_padding=output_padding
        )
        return torch.convolution(grad_output, weight, None, *adjoint), None, None
