"""The change of shading on a head that turns under a fixed light."""

import numpy as np

from rayshift.editing.warp.raster import Array

LUMINANCE_WEIGHTS = np.array([0.3, 0.55, 0.15], np.float32)
ROBUST_ITERATIONS = 4
OUTLIER_SCALE = 0.08  # of log luminance; hair, beards and highlights lie far beyond it
RIDGE = 0.02
MIN_PIXEL_COUNT = 100
STRENGTH = 0.7  # albedo is partly mistaken for shading
MAX_LOG_GAIN = 0.25


def estimate_light(image: Array, normals: Array, is_skin: Array) -> Array:
    """Regress the skin's log luminance on its normals, robustly, and return the slopes [3].

    Args:
        image: Colors [R, R, 3] in [0, 1].
        normals: Unit vectors [R, R, 3].
        is_skin: Boolean [R, R].
    """
    if is_skin.sum() < MIN_PIXEL_COUNT:
        return np.zeros(3)
    values = np.log(image[is_skin] @ LUMINANCE_WEIGHTS + 0.05)
    design = np.column_stack([normals[is_skin], np.ones(len(values))])
    penalty, weights = np.diag([RIDGE, RIDGE, RIDGE / 4, 0]), np.ones(len(values))
    for _ in range(ROBUST_ITERATIONS):
        weighted = design.T * (weights / weights.sum())
        coefficients: Array = np.linalg.solve(weighted @ design + penalty, weighted @ values)
        weights = 1 / (1 + ((design @ coefficients - values) / OUTLIER_SCALE) ** 2)
    return coefficients[:3]


def compute_log_gain(light: Array, normals: Array, rotation: Array) -> Array:
    """Return the change [R, R] of log luminance when `rotation` [3, 3] turns `normals`."""
    change = normals @ (STRENGTH * (light @ rotation - light)).astype(np.float32)
    log_gain: Array = MAX_LOG_GAIN * np.tanh(change / MAX_LOG_GAIN)
    return log_gain
