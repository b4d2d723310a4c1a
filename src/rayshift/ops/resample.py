"""FIR filtering, resizing and cropping of image batches."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.ops.constants import get_constant
from rayshift.ops.sparse_map import SparseMap, can_use_sparse_maps, move_channels_first
from rayshift.ops.toolchain import has_triton

# One value per spatial axis: (vertical, horizontal).
AxisValues = Sequence[int]

BINOMIAL_TAPS = (0.125, 0.375, 0.375, 0.125)
BINOMIAL_FILTER = tuple(tuple(a * b for a in BINOMIAL_TAPS) for b in BINOMIAL_TAPS)
MAX_CACHED_FILTERS = 512
HAS_TRITON = has_triton()


def get_binomial_filter(device: torch.device, separable: bool = False) -> Tensor:
    """Return StyleGAN2's [1, 3, 3, 1] low-pass filter [4, 4], or [4], normalized to a sum of 1."""
    values = BINOMIAL_TAPS if separable else BINOMIAL_FILTER
    return get_constant(values, torch.empty(0, device=device))


def upfirdn2d(
    x: Tensor, filter_kernel: Tensor, padding: tuple[int, int], up: int = 1, down: int = 1
) -> Tensor:
    """Upsample by zero insertion, pad, apply an FIR filter, and downsample.

    The result is differentiable in `x` to any order, and `torch.compile` traces its forward and
    backward pass without a graph break.

    Args:
        x: Images [N, C, H, W].
        filter_kernel: Symmetric filter [K, K], or [K] for a separable one. It is scaled by
            `up`**2, which preserves the signal's magnitude. It receives no gradient.
        padding: Zeros (before, after) on both axes of the upsampled image. Negative values crop.
        up: Upsampling factor.
        down: Downsampling factor.

    Returns:
        Images [N, C, H_out, W_out], with H_out = (H * up + before + after - K) // down + 1.
    """
    before, after = padding
    if filter_kernel.ndim == 2:
        kernel = filter_kernel * up**2
        return _apply_filter(x, kernel, [before, before], [after, after], [up, up], [down, down])
    if can_use_sparse_maps(x):
        return _filter_sparse(x, tuple(filter_kernel.tolist()), padding, up, down)
    x = _apply_filter(x, filter_kernel[None, :] * up, [0, before], [0, after], [1, up], [1, down])
    return _apply_filter(
        x, filter_kernel[:, None] * up, [before, 0], [after, 0], [up, 1], [down, 1]
    )


def _filter_sparse(
    x: Tensor, taps: tuple[float, ...], padding: tuple[int, int], up: int, down: int
) -> Tensor:
    """Apply a separable filter as two sparse maps."""
    x = x.permute(0, 2, 3, 1)
    # The horizontal pass is slower for each value, so it runs where the image has fewer rows.
    for axis in (2, 1) if up > down else (1, 2):
        shape = list(x.shape)
        sparse_map = _build_filter_map(
            taps, padding, up, down, shape[axis], math.prod(shape[:axis])
        )
        shape[axis] = -1
        x = sparse_map(x, shape)
    return move_channels_first(x)


@lru_cache(MAX_CACHED_FILTERS)
def _build_filter_map(
    taps: tuple[float, ...], padding: tuple[int, int], up: int, down: int, size: int, count: int
) -> SparseMap:
    """Return the map that filters `count` signals of `size` samples."""
    output_size = (size * up + sum(padding) - len(taps)) // down + 1
    positions = np.arange(output_size)[:, None] * down + np.arange(len(taps)) - padding[0]
    outputs, tap_indices = np.nonzero(
        (positions % up == 0) & (positions >= 0) & (positions < size * up)
    )
    matrix = np.zeros((1, output_size, 1, size), np.float32)
    matrix[0, outputs, 0, positions[outputs, tap_indices] // up] = up * np.array(taps)[tap_indices]
    return SparseMap(matrix, count)


def _apply_filter(x: Tensor, kernel: Tensor, *geometry: AxisValues) -> Tensor:
    """Dispatch `upfirdn2d` with the per-axis `geometry` (pad_before, pad_after, up, down)."""
    # An exported graph needs standard operators, and Inductor can fuse those in CPU inference.
    is_compiling = torch.compiler.is_compiling() and not torch.compiler.is_exporting()
    if is_compiling and (x.is_cuda or x.requires_grad):
        return _upfirdn2d_op(x, kernel, *geometry)
    return _UpFirDn2d.apply(x, kernel, *geometry)


def _get_output_size(x: Tensor, kernel: Tensor, *geometry: AxisValues) -> list[int]:
    axes = zip(x.shape[2:], kernel.shape, *geometry, strict=True)
    return [
        (size * up + before + after - kernel_size) // down + 1
        for size, kernel_size, before, after, up, down in axes
    ]


def _save_adjoint(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """Save the arguments of the backward pass: the same filter, with `up` and `down` swapped.

    That is several times faster than the derivative of a grouped convolution.
    """
    x, kernel, pad_before, _, up, down = inputs
    adjoint_before = [kernel.shape[axis] - 1 - pad_before[axis] for axis in range(2)]
    axes = zip(x.shape[2:], output.shape[2:], pad_before, up, down, strict=True)
    adjoint_after = [
        input_size * axis_up - output_size * axis_down + before - axis_up + 1
        for input_size, output_size, before, axis_up, axis_down in axes
    ]
    ctx.save_for_backward(kernel)
    ctx.adjoint_geometry = (adjoint_before, adjoint_after, down, up)


def _can_use_triton(x: Tensor) -> bool:
    return x.is_cuda and HAS_TRITON and x.dtype != torch.float64


def _compute_filter(x: Tensor, kernel: Tensor, *geometry: AxisValues) -> Tensor:
    pad_before, _, up, down = geometry
    if _can_use_triton(x):
        from rayshift.ops.resample_triton import upfirdn2d_triton

        output_size = _get_output_size(x, kernel, *geometry)
        return upfirdn2d_triton(x, kernel, output_size, list(pad_before), list(up), list(down))
    if tuple(up) == (1, 1):
        return _filter_depthwise(
            x, kernel, pad_before, _get_output_size(x, kernel, *geometry), down
        )
    full_size = _get_output_size(x, kernel, *geometry[:3], (1, 1))
    return _filter_polyphase(x, kernel, pad_before, full_size, up)[..., :: down[0], :: down[1]]


class _UpFirDn2d(torch.autograd.Function):
    """The eager form. Dispatch modes, such as the FLOP counter, see its convolutions."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, *geometry: AxisValues) -> Tensor:
        output = _compute_filter(x, kernel, *geometry)
        _save_adjoint(ctx, (x, kernel, *geometry), output)
        return output.detach()  # autograd forbids in-place changes to a view that is returned

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        grad_input = _UpFirDn2d.apply(grad_output, *ctx.saved_tensors, *ctx.adjoint_geometry)
        return grad_input, None, None, None, None, None


@torch.library.custom_op("rayshift::upfirdn2d", mutates_args=())
def _upfirdn2d_op(
    x: Tensor,
    kernel: Tensor,
    pad_before: Sequence[int],
    pad_after: Sequence[int],
    up: Sequence[int],
    down: Sequence[int],
) -> Tensor:
    """The compiled form: an opaque operator whose output is a new channels-last tensor."""
    output = _compute_filter(x, kernel, pad_before, pad_after, up, down)
    return output if _can_use_triton(x) else output.clone(memory_format=torch.channels_last)


@_upfirdn2d_op.register_fake
def _create_fake_output(x: Tensor, kernel: Tensor, *geometry: AxisValues) -> Tensor:
    shape = (*x.shape[:2], *_get_output_size(x, kernel, *geometry))
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)


def _compute_op_gradient(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    grad_input = _upfirdn2d_op(grad_output, *ctx.saved_tensors, *ctx.adjoint_geometry)
    return grad_input, None, None, None, None, None


_upfirdn2d_op.register_autograd(_compute_op_gradient, setup_context=_save_adjoint)


def _filter_depthwise(
    x: Tensor, kernel: Tensor, pad_before: AxisValues, output_size: AxisValues, stride: AxisValues
) -> Tensor:
    """Filter by depthwise convolution.

    The convolution pads symmetrically without a copy, so this pads enough for both sides and
    slices off the surplus outputs.
    """
    padding, slices = [], []
    for axis in range(2):
        before, step = pad_before[axis], stride[axis]
        after = (output_size[axis] - 1) * step + kernel.shape[axis] - x.shape[2 + axis] - before
        surplus = -((before - max(before, after, 0)) // step)  # rounded up to whole strides
        padding.append(before + surplus * step)
        slices.append(slice(surplus, surplus + output_size[axis]))
    weight = kernel.to(x.dtype).repeat(x.shape[1], 1, 1, 1)
    output = F.conv2d(x, weight, stride=tuple(stride), padding=padding, groups=x.shape[1])
    return output[..., slices[0], slices[1]]


def _filter_polyphase(
    x: Tensor, kernel: Tensor, pad_before: AxisValues, output_size: AxisValues, up: AxisValues
) -> Tensor:
    """Upsample and filter without multiplying by zeros: each output phase has its own subkernel."""
    output = x.new_empty(x.shape[0], *output_size, x.shape[1]).permute(0, 3, 1, 2)
    for row, column in product(range(up[0]), range(up[1])):
        top, left = pad_before[0] - row, pad_before[1] - column
        phase_output = output[..., row :: up[0], column :: up[1]]
        phase_kernel = kernel[top % up[0] :: up[0], left % up[1] :: up[1]]
        phase_padding = [top // up[0], left // up[1]]
        phase_output.copy_(
            _filter_depthwise(x, phase_kernel, phase_padding, phase_output.shape[2:], (1, 1))
        )
    return output


def resize_images(images: Tensor, size: int | tuple[int, int]) -> Tensor:
    """Resize images [N, C, H, W] to `size` (height, width) by antialiased bicubic interpolation."""
    return F.interpolate(images, size, mode="bicubic", antialias=True)


def make_pixel_grid(resolution: int, device: torch.device | None = None) -> Tensor:
    """Return the normalized coordinates (x, y) [R, R, 2] of the pixel centers of an R x R image."""
    centers = (torch.arange(resolution, device=device) + 0.5) / resolution
    return torch.stack(torch.meshgrid(centers, centers, indexing="xy"), dim=-1)


def sample_grid(images: Tensor, coords: Tensor, mode: str = "bilinear") -> Tensor:
    """Sample each image at its own coordinates, with reflection padding.

    Args:
        images: Images [N, C, H, W].
        coords: Normalized coordinates (x, y) [N, H_out, W_out, 2], in [0, 1] inside the image.
        mode: Interpolation mode of `grid_sample`.

    Returns:
        Samples [N, C, H_out, W_out].
    """
    return F.grid_sample(images, 2 * coords - 1, mode, "reflection", align_corners=False)


def crop_and_resize(images: Tensor, window: Tensor, resolution: int) -> Tensor:
    """Resample a window of each image bilinearly, which matches `Camera.cropped(window)`.

    Args:
        images: Images [N, C, H, W].
        window: (left, top, width, height) [N, 4] in normalized image coordinates.
        resolution: Height and width R of the output, in pixels.

    Returns:
        Crops [N, C, R, R].
    """
    corner, extent = window[:, None, None].chunk(2, dim=-1)
    return sample_grid(images, corner + extent * make_pixel_grid(resolution, images.device))
