"""Least-squares fit of a smooth scalar field on a grid."""

from collections.abc import Iterable
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import solveh_banded

from rayshift.editing.warp.raster import Array

# Finite differences, as (row offset, column offset, coefficient) in the order of the unknowns.
_DXX = ((0, 0, 1), (0, 1, -2), (0, 2, 1))
_DYY = ((0, 0, 1), (1, 0, -2), (2, 0, 1))
_DXY = ((0, 0, 1), (0, 1, -1), (1, 0, -1), (1, 1, 1))
_DX = ((0, 0, -1), (0, 1, 1))
_DY = ((0, 0, -1), (1, 0, 1))


def solve_thin_plate(
    constraints: Iterable[tuple[Array, Array | float]],
    stiffness: Array,
    tension: tuple[Array, Array],
    spacing: float,
) -> Array:
    """Return the field [H, W] that minimizes a weighted sum of squares, by banded Cholesky.

    Args:
        constraints: Pairs of weights [H, W] and the values that the field should take there.
        stiffness: Weights [H, W] of the second derivatives.
        tension: Weights [H, W] of the first derivatives along x and along y.
        spacing: Distance between cells. The solution converges as it shrinks.
    """
    height, width = stiffness.shape
    diagonals = {0: np.zeros((height, width))}
    right_side = np.zeros((height, width))
    for weights, values in constraints:
        diagonals[0] += weights
        right_side += weights * values
    bending = stiffness / spacing**4
    for stencil, weights in (
        (_DXX, bending[:, 1:-1]),
        (_DYY, bending[1:-1]),
        (_DXY, bending[1:, 1:] + bending[:-1, :-1]),
        (_DX, (tension[0][:, 1:] + tension[0][:, :-1]) / (2 * spacing**2)),
        (_DY, (tension[1][1:] + tension[1][:-1]) / (2 * spacing**2)),
    ):
        for (row, column, first), (
            other_row,
            other_column,
            second,
        ) in combinations_with_replacement(stencil, 2):
            offset = (other_row - row) * width + other_column - column
            diagonal = diagonals.setdefault(offset, np.zeros((height, width)))
            window = np.s_[row : row + weights.shape[0], column : column + weights.shape[1]]
            diagonal[window] += first * second * weights
    bands = np.zeros((2 * width + 1, height * width), order="F")
    for offset, diagonal in diagonals.items():
        bands[offset] = diagonal.ravel()
    solution: Array = solveh_banded(
        bands, right_side.ravel(), overwrite_ab=True, lower=True, check_finite=False
    )
    return solution.reshape(height, width).astype(np.float32)
