"""Sparse linear maps along one spatial axis of channels-last features, for the CPU.

`embedding_bag` computes weighted sums of table rows with a vectorized kernel. With pixels or image
rows as the table, one call pads, filters, resamples and reorders, in a single pass over memory.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode


def can_use_sparse_maps(x: Tensor) -> bool:
    """Whether `x` is an eager float32 CPU tensor.

    Compilers, exporters and the FLOP counter get the equivalent convolutions. So does a program
    that has lowered the precision of matrix products, on which these algorithms depend.
    """
    if torch.compiler.is_compiling() or not x.is_cpu or x.dtype != torch.float32:
        return False
    precision = torch.backends.mkldnn.matmul.fp32_precision  # type: ignore[attr-defined]
    is_full_precision = precision in ("none", "ieee")
    return is_full_precision and not (
        torch.is_autocast_enabled("cpu") or is_in_torch_dispatch_mode()
    )


def sum_weighted_rows(table: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """Multiply a CSR matrix (`indices`, `offsets`, `weights`) by `table` [rows, C]."""
    # For a table that requires gradients, the operator would also prepare its backward pass.
    return torch.embedding_bag(table.detach(), indices, offsets, False, 0, False, weights, True)[0]


def move_channels_first(x: Tensor) -> Tensor:
    """View [N, H, W, C] as [N, C, H, W], without autograd treating the result as a view.

    An in-place operation on a view would make the backward pass copy the whole gradient.
    """
    return _MoveChannelsFirst.apply(x) if x.requires_grad else x.permute(0, 3, 1, 2)


class _MoveChannelsFirst(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.permute(0, 3, 1, 2).detach()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        return grad_output.permute(0, 2, 3, 1)


class _CompressedRows(NamedTuple):
    indices: Tensor
    offsets: Tensor
    weights: Tensor


class SparseMap:
    """Applies one small matrix to each of `count` slices of a table. It is differentiable.

    The table's rows are ordered (group, slice, position), before and after.

    Args:
        matrix: [output groups, output positions, input groups, input positions], mostly zeros.
        count: Number of slices.
    """

    def __init__(self, matrix: NDArray[np.float32], count: int) -> None:
        self.shape, self.count = matrix.shape, count
        self.coordinates = np.unravel_index(np.flatnonzero(matrix != 0), matrix.shape)
        self.values = matrix[self.coordinates]

    def __call__(self, x: Tensor, shape: Sequence[int] = (-1,), transpose: bool = False) -> Tensor:
        """Map `x`, viewed as [input rows, C], to [output rows, C], viewed as `shape`."""
        if x.requires_grad and torch.is_grad_enabled():
            return _ApplySparseMap.apply(x, self, shape, transpose)
        groups, positions = self.shape[:2] if transpose else self.shape[2:]
        table = x.contiguous().view(groups * self.count * positions, -1)
        matrix = self._transposed if transpose else self._forward
        return sum_weighted_rows(table, *matrix).view(shape)

    @cached_property
    def _forward(self) -> _CompressedRows:
        return self._compress(output_axis=0, input_axis=2)

    @cached_property
    def _transposed(self) -> _CompressedRows:
        return self._compress(output_axis=2, input_axis=0)

    def _compress(self, output_axis: int, input_axis: int) -> _CompressedRows:
        """Repeat the matrix for each slice, with its entries in the order of the output rows."""
        num_groups, num_positions = self.shape[output_axis : output_axis + 2]
        rows = self.coordinates[output_axis] * num_positions + self.coordinates[output_axis + 1]
        order = rows.argsort(kind="stable")
        row_lengths = np.bincount(rows, minlength=num_groups * num_positions).reshape(
            num_groups, -1
        )
        group_starts = row_lengths.sum(1).cumsum()[:-1]
        groups, positions = (axis[order] for axis in self.coordinates[input_axis : input_axis + 2])
        slice_size = self.shape[input_axis + 1]
        first_indices = (groups * self.count * slice_size + positions).astype(np.int32)
        slice_starts = np.arange(self.count, dtype=np.int32)[:, None] * slice_size
        indices = [(slice_starts + part).ravel() for part in np.split(first_indices, group_starts)]
        weights = [np.tile(part, self.count) for part in np.split(self.values[order], group_starts)]
        offsets = np.append(0, np.tile(row_lengths, self.count)).cumsum(dtype=np.int32)
        arrays = np.concatenate(indices), offsets, np.concatenate(weights)
        return _CompressedRows(*map(torch.from_numpy, arrays))


class _ApplySparseMap(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, sparse_map: SparseMap, shape: Sequence[int], transpose: bool
    ) -> Tensor:
        ctx.sparse_map, ctx.adjoint_arguments = sparse_map, (x.shape, not transpose)
        return sparse_map(x, shape, transpose).detach()  # autograd must not see a view

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.sparse_map(grad_output, *ctx.adjoint_arguments), None, None, None
