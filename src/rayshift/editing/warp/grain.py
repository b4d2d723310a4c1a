"""Restores the fine texture of stretched skin and hair from unstretched tiles nearby."""

import cv2
import numpy as np

from rayshift.editing.warp.raster import Array, blur_image
from rayshift.editing.warp.shading import LUMINANCE_WEIGHTS

GRAIN_SIGMA = 0.07  # cm; finer detail counts as grain
EDGE_WIDTH = 0.8  # cm; narrower areas of high contrast are edges, which must not be repeated
TILE_SIZE = 0.7  # cm
TILE_JITTER = 0.35  # cm
_JITTER = np.random.default_rng(0).uniform(-1, 1, (64, 64, 2)).astype(np.float32)


def extract_grain(colors: Array, pixels_per_cm: float) -> Array:
    """Return the fine luminance detail [H, W] of `colors` [H, W, 3], with edges suppressed."""
    luminance = cv2.transform(colors, LUMINANCE_WEIGHTS[None])
    detail = luminance - blur_image(luminance, max(GRAIN_SIGMA * pixels_per_cm, 0.8))
    level = blur_image(np.abs(detail), max(0.1 * pixels_per_cm, 1)) + 1e-4
    kernel = np.ones((max(round(EDGE_WIDTH * pixels_per_cm), 3),) * 2, np.uint8)
    amplitude = cv2.morphologyEx(level, cv2.MORPH_OPEN, kernel)
    grain: Array = detail * np.minimum(1.3 * amplitude / level, 1)
    return grain


def compute_tile_offsets(points: Array, stretch: Array, axes: Array) -> list[tuple[Array, Array]]:
    """Return four overlapping tilings, as offsets to add to the sources and their weights.

    Inside a tile, the offset undoes the stretch. The squares of the weights sum to 1, so that
    blending the tilings keeps the grain's variance.

    Args:
        points: Canvas coordinates [..., 2] in the result.
        stretch: The factor [...] there, along the first of `axes`.
        axes: The scan frame's axes [2, 2], as rows.
    """
    axes = axes.astype(np.float32)
    coords, tilings = points @ axes.T / TILE_SIZE, []
    for index, phase in enumerate(np.array([[0, 0], [0, 0.5], [0.5, 0], [0.5, 0.5]], np.float32)):
        tiles = np.rint(coords - phase)
        local = coords - phase - tiles
        rows, columns = np.moveaxis((tiles.astype(np.intp) + 13 * index) % len(_JITTER), -1, 0)
        offsets = TILE_JITTER * _JITTER[rows, columns]
        offsets[..., 0] += TILE_SIZE * local[..., 0] * (1 - 1 / stretch)
        window = np.cos(np.float32(np.pi) * local)
        tilings.append((offsets @ axes, window[..., 0] * window[..., 1]))
    return tilings
