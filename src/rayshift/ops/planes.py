"""Bilinear sampling of three axis-aligned feature planes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from rayshift.ops.sparse_map import can_use_sparse_maps, sum_weighted_rows

NUM_PLANES = 3
AXIS_NAMES = "xyz"
CORNERS = ((0, 0), (1, 0), (0, 1), (1, 1))  # the offsets (column, row) that are interpolated
NUM_TAPS = NUM_PLANES * len(CORNERS)
MAX_TABLE_ROWS = 2**24  # row indices are computed in float32


class PlaneSampler:
    """Samples planes whose outer pixel edges are at ±1, with zeros beyond them.

    Args:
        planes: Square feature planes [N, 3, C, R, R].
        plane_axes: The horizontal and vertical axis of each plane, such as "xy".
        concatenate: Whether a point's three samples are concatenated instead of summed.
    """

    def __init__(self, planes: Tensor, plane_axes: Sequence[str], concatenate: bool) -> None:
        self.axes = [[AXIS_NAMES.index(name) for name in pair] for pair in plane_axes]
        self.concatenate = concatenate
        self.resolution = planes.shape[-1]
        row_count = planes.shape[0] * NUM_PLANES * (self.resolution + 3) ** 2
        self.uses_table = can_use_sparse_maps(planes) and row_count <= MAX_TABLE_ROWS
        self.planes = planes if self.uses_table else planes.contiguous()

    def __call__(self, coords: Tensor) -> Tensor:
        """Map points [N, 3, P] to features [N, P, 3C] if `concatenate`, else [N, P, C]."""
        if self.uses_table and not coords.requires_grad:
            return self._sample_table(coords)
        grid = torch.stack([torch.stack([coords[:, x], coords[:, y]], -1) for x, y in self.axes], 1)
        images = self.planes.flatten(0, 1)
        samples = F.grid_sample(images, grid.flatten(0, 1)[:, None], align_corners=False)
        samples = samples[:, :, 0].unflatten(0, (-1, NUM_PLANES))
        return (samples.flatten(1, 2) if self.concatenate else samples.sum(1)).mT

    @cached_property
    def _table(self) -> Tensor:
        """The pixels [N * 3 * (R + 3)², C], with a border of zeros to which points are clamped."""
        return F.pad(self.planes.permute(0, 1, 3, 4, 2), (0, 0, 1, 2, 1, 2)).flatten(0, 3)

    @cached_property
    def _tap_matrices(self) -> tuple[Tensor, ...]:
        """Affine maps [4, 12] from (x, y, z, 1) to each tap's table row and its two weights."""
        side = self.resolution + 3
        matrices = [[[0] * NUM_TAPS for _ in range(4)] for _ in range(3)]
        for tap in range(NUM_TAPS):
            plane, corner = divmod(tap, len(CORNERS))
            matrices[0][3][tap] = plane * side**2
            for index, (axis, offset) in enumerate(
                zip(self.axes[plane], CORNERS[corner], strict=True)
            ):
                matrices[0][axis][tap] += side**index
                matrices[0][3][tap] += offset * side**index
                matrices[1 + index][axis][tap] = 2 * offset - 1
                matrices[1 + index][3][tap] = 1 - offset
        return torch.tensor(matrices, dtype=torch.float32).unbind()

    def _sample_table(self, coords: Tensor) -> Tensor:
        """On a CPU, summing rows of a table is several times faster than `grid_sample`."""
        batch_size, _, num_points = coords.shape
        resolution, (row_matrix, x_matrix, y_matrix) = self.resolution, self._tap_matrices
        pixels = F.pad(
            (coords * (resolution / 2)).add_((resolution + 1) / 2), (0, 0, 0, 1), value=1
        )
        cells = pixels.nan_to_num_().clamp_(0, resolution + 1).floor()
        pixels[:, :3] -= cells[:, :3]
        # Matrix products interleave the taps much faster than broadcasting does.
        rows = cells.mT @ row_matrix
        if batch_size > 1:
            rows += torch.arange(batch_size)[:, None, None] * (len(self._table) // batch_size)
        weights = (pixels.mT @ x_matrix).mul_(pixels.mT @ y_matrix)
        taps_per_sum = len(CORNERS) if self.concatenate else NUM_TAPS
        offsets = torch.arange(0, rows.numel() + 1, taps_per_sum, dtype=torch.int32)
        features = _SumRows.apply(self._table, rows.int().flatten(), offsets, weights.flatten())
        return features.view(batch_size, num_points, -1)


class _SumRows(torch.autograd.Function):
    """`sum_weighted_rows`, with a gradient for the table. PyTorch's own sorts the indices first."""

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor
    ) -> Tensor:
        ctx.save_for_backward(weights, indices, offsets)
        ctx.row_count = len(table)
        return sum_weighted_rows(table, indices, offsets, weights)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        from scipy.sparse import csc_array  # slow to import, and not needed for rendering

        arrays = tuple(tensor.numpy() for tensor in ctx.saved_tensors)
        transposed = csc_array(arrays, shape=(ctx.row_count, len(grad_output)))
        return torch.from_numpy(transposed @ grad_output.contiguous().numpy()), None, None, None
