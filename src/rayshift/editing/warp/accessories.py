"""Finds small rigid objects beside the face, such as earrings, by their contrast."""

import numpy as np

from rayshift.editing.warp.raster import (
    MAP_RESOLUTION,
    Array,
    blur_map,
    make_canvas_grid,
    resize_map,
    smoothstep,
)

DETAIL_SIGMAS = (0.08, 0.5)  # cm; strands of hair are finer
CONTRAST_RAMP = (0.05, 0.1)  # root mean square of that band of colors in [0, 1]
HEIGHTS = (0.5, 6.0)  # cm below the middle of the ears
MAX_FACE_DISTANCE = 3.5  # cm


def find_accessories(image: Array, matte: Array, face_distance: Array, ear_y: float) -> Array:
    """Return the map of the objects that hang from the ears.

    Args:
        image: Map of the photo's colors.
        matte: Map of the person's alpha, of the same resolution.
        face_distance: Map of the signed distance to the face oval, at MAP_RESOLUTION.
        ear_y: Canvas coordinate of the middle of the ears.
    """
    weight = matte * smoothstep(resize_map(face_distance, len(matte)), 0.3, 0.7)
    fine, coarse = (
        blur_map(image * weight[..., None], sigma) / (blur_map(weight, sigma)[..., None] + 1e-4)
        for sigma in DETAIL_SIGMAS
    )
    energy = resize_map(blur_map(weight * ((fine - coarse) ** 2).max(2), 0.35), MAP_RESOLUTION)
    y = make_canvas_grid(MAP_RESOLUTION)[..., 1] - ear_y
    is_near = smoothstep(y, HEIGHTS[0], HEIGHTS[0] + 1) * smoothstep(y, HEIGHTS[1], HEIGHTS[1] - 1)
    is_near *= smoothstep(face_distance, MAX_FACE_DISTANCE, MAX_FACE_DISTANCE - 1)
    accessories: Array = smoothstep(np.sqrt(energy.clip(0)), *CONTRAST_RAMP) * is_near
    return accessories
