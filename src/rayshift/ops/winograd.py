"""3 x 3 convolutions by Winograd's algorithm (Lavin and Gray 2016), for the CPU in float32.

A tile of pixels and a filter are polynomials, whose product is their convolution. Evaluating both
at a few points, multiplying, and interpolating takes 4 times fewer multiplications at stride 1,
and 1.8 times fewer at stride 2. The transforms are sparse maps, so autograd differentiates the
result to any order, with the same savings.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rayshift.ops.resample import BINOMIAL_TAPS
from rayshift.ops.sparse_map import SparseMap, can_use_sparse_maps, move_channels_first

# "same" and "full" have stride 1, and a zero padding of 1 and 2. "up" is a transposed convolution
# with stride 2 followed by StyleGAN2's blur, and "down" is that blur followed by stride 2.
ConvMode = Literal["same", "full", "up", "down"]

KERNEL_SIZE = 3
# The larger tile needs a fifth fewer multiplications, and has three times the rounding error.
SMALL_TILE_SIZE, LARGE_TILE_SIZE = 4, 6
MIN_LARGE_TILE_RESOLUTION = 80
# The finite points, by the number of points with infinity. Symmetry makes the transforms sparse.
INTERPOLATION_POINTS = {
    5: (0.0, 1.0, -1.0, 2.0),
    6: (0.0, 2 / 3, -2 / 3, 1.5, -1.5),
    7: (0.0, 1.0, -1.0, 0.5, -0.5, 2.0),
    8: (0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0),
}
ZERO_THRESHOLD = 1e-9
# Below these sizes, the transforms cost more than they save.
MIN_CHANNELS = 32
MIN_TILES = 64
# A chunk should fit the cache, but have enough tiles for efficient matrix products.
VALUES_PER_CHUNK = 2**18
MIN_TILES_PER_CHUNK = 128
TRAINING_CHUNK_FACTOR = 2  # each chunk also accumulates a weight gradient
MAX_CACHED_PLANS = 256


class WinogradFilter(NamedTuple):
    """Filters that are evaluated at the P x P interpolation points.

    Attributes:
        weight: One matrix for each point, [P², C_in, C_out].
        mode: Determines the output height, which for H input rows is H ("same"), H + 2 ("full"),
            2H ("up") or H / 2 ("down").
        tile_size: Pixels along each side of a tile, at the lower of the two resolutions.
    """

    weight: Tensor
    mode: ConvMode
    tile_size: int


def should_use_winograd(x: Tensor, weight: Tensor, mode: ConvMode) -> bool:
    """Whether `conv2d_winograd` is faster than a direct convolution of `x` [N, C, H, W]."""
    if not can_use_sparse_maps(x) or weight.shape[2:] != (KERNEL_SIZE, KERNEL_SIZE):
        return False
    tile_pixels = (2 * SMALL_TILE_SIZE if mode == "down" else SMALL_TILE_SIZE) ** 2
    tile_count = x.shape[0] * x.shape[2] * x.shape[3] // tile_pixels
    return min(weight.shape[:2]) >= MIN_CHANNELS and tile_count >= MIN_TILES


def get_fastest_tile_size(resolution: int) -> int:
    """Return the tile size for inputs of `resolution`, where rounding errors of 1e-5 are fine."""
    return LARGE_TILE_SIZE if resolution >= MIN_LARGE_TILE_RESOLUTION else SMALL_TILE_SIZE


def transform_weight(
    weight: Tensor, mode: ConvMode, tile_size: int = SMALL_TILE_SIZE
) -> WinogradFilter:
    """Prepare filters [C_out, C_in, 3, 3] for `conv2d_winograd`."""
    is_strided = mode in ("up", "down")
    transform = torch.from_numpy(_build_tile_transforms(is_strided, tile_size)[1]).float()
    if not is_strided:  # `conv2d` is a correlation
        transform = transform.flip(1)
    taps = weight.permute(3, 2, 1, 0).reshape(KERNEL_SIZE**2, -1)
    matrices = (torch.kron(transform, transform) @ taps).view(-1, weight.shape[1], weight.shape[0])
    return WinogradFilter(matrices, mode, tile_size)


def conv2d_winograd(
    inputs: Sequence[Tensor], filters: WinogradFilter, scales: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """Concatenate, scale and convolve features, one cache-sized chunk at a time.

    Args:
        inputs: Float32 CPU features [N, C, H, W], with C_in channels in total. H and W must be
            even in mode "down".
        filters: The result of `transform_weight`.
        scales: Factors on the input channels [N, C_in] and on the output channels [N, C_out].

    Returns:
        Channels-last features [N, C_out, H', W'].
    """
    weight, mode, tile_size = filters
    num_points, in_channels, out_channels = weight.shape
    batch_size, _, height, width = inputs[0].shape
    tile_rows, output_height = _get_axis_sizes(mode, tile_size, height)
    tile_columns, output_width = _get_axis_sizes(mode, tile_size, width)
    operands = [x.permute(0, 2, 3, 1) for x in inputs] + [x[:, None, None] for x in scales or ()]
    needs_grad = torch.is_grad_enabled() and any(x.requires_grad for x in (weight, *operands))
    values_per_tile = num_points * max(in_channels, out_channels)
    tiles_per_chunk = max(VALUES_PER_CHUNK // values_per_tile, MIN_TILES_PER_CHUNK)
    tiles_per_chunk *= TRAINING_CHUNK_FACTOR if needs_grad else 1
    images_per_chunk = max(tiles_per_chunk // (tile_rows * tile_columns), 1)
    chunks = list(zip(*(x.split(images_per_chunk) for x in operands), strict=True))

    def plan_strips(chunk: Sequence[Tensor], strip_count: int) -> list[_Strip]:
        rows_per_strip = math.ceil(tile_rows / strip_count)
        return _plan_strips(mode, tile_size, len(chunk[0]), height, width, rows_per_strip)

    def convolve_strip(chunk: Sequence[Tensor], strip: _Strip) -> Tensor:
        parts = [x if needs_grad else x[:, strip.input_rows] for x in chunk[: len(inputs)]]
        x = torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0]
        x = strip.vertical_input(x * chunk[-2] if scales else x)
        x = torch.bmm(strip.horizontal_input(x, (num_points, -1, in_channels)), weight)
        x = strip.horizontal_output(x)
        x = strip.vertical_output(x, (len(chunk[0]), -1, output_width, out_channels))
        return x * chunk[-1] if scales else x

    if needs_grad:  # whole images, because the gradient of each strip would be as large as they are
        outputs = [convolve_strip(chunk, *plan_strips(chunk, 1)) for chunk in chunks]
        return move_channels_first(torch.cat(outputs) if len(outputs) > 1 else outputs[0])

    output = weight.new_empty(batch_size, output_height, output_width, out_channels)
    strip_count = max(tile_rows * tile_columns // tiles_per_chunk, 1)
    for chunk, target in zip(chunks, output.split(images_per_chunk), strict=True):
        written_rows = 0
        for strip in plan_strips(chunk, strip_count):
            rows = convolve_strip(chunk, strip)
            start, stop = strip.output_rows.start, strip.output_rows.stop
            if overlap := written_rows - start:
                target[:, start:written_rows].add_(rows[:, :overlap])
            target[:, written_rows:stop] = rows[:, overlap:]
            written_rows = stop
    return output.permute(0, 3, 1, 2)


class _Strip(NamedTuple):
    """The transforms of consecutive rows of tiles, and the image rows that they involve."""

    input_rows: slice
    output_rows: slice
    vertical_input: SparseMap
    horizontal_input: SparseMap
    horizontal_output: SparseMap
    vertical_output: SparseMap


def _get_axis_sizes(mode: ConvMode, tile_size: int, size: int) -> tuple[int, int]:
    """Return the number of tiles and of output pixels along an axis of `size` input pixels."""
    output_size = {"same": size, "full": size + 2, "up": 2 * size, "down": size // 2}[mode]
    return math.ceil(min(size, output_size) / tile_size), output_size


@lru_cache(MAX_CACHED_PLANS)
def _plan_strips(
    mode: ConvMode, tile_size: int, image_count: int, height: int, width: int, rows_per_strip: int
) -> list[_Strip]:
    vertical_input, vertical_output = _build_axis_matrices(mode, tile_size, height)
    horizontal_input, horizontal_output = (
        (vertical_input, vertical_output)
        if width == height
        else _build_axis_matrices(mode, tile_size, width)
    )

    @cache
    def create_horizontal_maps(row_count: int) -> tuple[SparseMap, SparseMap]:
        return (
            SparseMap(horizontal_input[:, :, None], row_count),
            SparseMap(horizontal_output.transpose(2, 0, 1)[None], row_count),
        )

    strips = []
    for start in range(0, vertical_input.shape[1], rows_per_strip):
        matrices = [m[:, start : start + rows_per_strip] for m in (vertical_input, vertical_output)]
        pixels = [np.flatnonzero(matrix.any((0, 1))) for matrix in matrices]
        input_rows, output_rows = (slice(int(used[0]), int(used[-1]) + 1) for used in pixels)
        strips.append(
            _Strip(
                input_rows,
                output_rows,
                SparseMap(matrices[0][:, :, None, input_rows], image_count),
                *create_horizontal_maps(image_count * math.prod(matrices[0].shape[:2])),
                SparseMap(matrices[1][..., output_rows].transpose(2, 0, 1)[None], image_count),
            )
        )
    return strips


def _build_axis_matrices(
    mode: ConvMode, tile_size: int, size: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the weights [P, tiles, pixels] of the input pixels, and those of the output pixels."""
    if mode == "down":  # the adjoint of "up", whose blur has a gain of 2
        output_matrix, input_matrix = _build_axis_matrices("up", tile_size, size // 2)
        return input_matrix / 2, output_matrix
    evaluation, _, interpolation = _build_tile_transforms(mode == "up", tile_size)
    tile_count, output_size = _get_axis_sizes(mode, tile_size, size)
    if mode == "up":
        interpolation = np.stack([2 * np.convolve(row, BINOMIAL_TAPS) for row in interpolation])
    stride, crop = {"same": (1, 1), "full": (1, 0), "up": (2, 2)}[mode]

    def repeat_for_tiles(transform: NDArray[np.float64], step: int) -> NDArray[np.float32]:
        num_points, extent = transform.shape
        matrix = np.zeros((num_points, tile_count, step * tile_count + extent), np.float32)
        tiles = np.arange(tile_count)[:, None]
        transform = np.where(abs(transform) > ZERO_THRESHOLD, transform, 0)
        matrix[:, tiles, step * tiles + np.arange(extent)] = transform[:, None]
        return matrix

    output_matrix = repeat_for_tiles(interpolation, stride * tile_size)
    input_matrix = repeat_for_tiles(evaluation, tile_size)
    return input_matrix[..., :size], output_matrix[..., crop : crop + output_size]


@cache
def _build_tile_transforms(is_strided: bool, tile_size: int) -> tuple[NDArray[np.float64], ...]:
    """Return the matrices [P, pixels], [P, 3] and [P, outputs] of a 1D polynomial product.

    The first two evaluate a tile and a filter at P points, and the third interpolates their
    products. At stride 2, the outer taps give the even outputs, and the middle tap the odd ones.
    """
    num_taps = 2 if is_strided else KERNEL_SIZE
    count = tile_size + num_taps - 1
    evaluation, taps = _build_vandermonde(count, tile_size), _build_vandermonde(count, num_taps)
    interpolation = np.linalg.inv(_build_vandermonde(count, count)).T
    if not is_strided:
        return evaluation, taps, interpolation
    identity = np.eye(tile_size)
    strided_taps = np.zeros((count + tile_size, KERNEL_SIZE))
    strided_taps[:count, ::2], strided_taps[count:, 1] = taps, 1
    strided_interpolation = np.zeros((count + tile_size, count + tile_size))
    strided_interpolation[:count, ::2], strided_interpolation[count:, 1::2] = (
        interpolation,
        identity,
    )
    return np.concatenate([evaluation, identity]), strided_taps, strided_interpolation


def _build_vandermonde(num_points: int, num_terms: int) -> NDArray[np.float64]:
    """Return the matrix that evaluates a polynomial. At infinity, that is its last coefficient."""
    finite_points = INTERPOLATION_POINTS[num_points]
    powers = np.vander(finite_points, num_terms, increasing=True)
    return np.concatenate([powers, np.eye(num_terms)[-1:]])
