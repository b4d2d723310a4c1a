"""Detects glasses, whose frame stands in front of the temples and must not stretch with them."""

import numpy as np

from rayshift.editing.warp.raster import (
    MAP_RESOLUTION,
    Array,
    make_canvas_grid,
    sample_map,
    smoothstep,
)
from rayshift.editing.warp.shading import LUMINANCE_WEIGHTS

BRIDGE_INDEX = 168  # in the face mesh
BRIDGE_CONTRAST = (0.2, 0.35)  # of log luminance over 0.2 cm, from a wrinkle to a frame
HALF_HEIGHT = 2.4  # cm


def find_glasses(image: Array, mesh: Array, face_distance: Array) -> Array:
    """Return the map of the lenses, which is 0 unless an edge crosses the bridge of the nose.

    Args:
        image: Map of the photo's colors.
        mesh: The face mesh [468, 2] in canvas coordinates.
        face_distance: Map of the signed distance to the face oval.
    """
    offsets = np.stack(np.meshgrid(np.linspace(-0.5, 0.5, 9), np.arange(-0.6, 1.3, 0.1)), axis=-1)
    luminance = np.log(sample_map(image, mesh[BRIDGE_INDEX] + offsets) @ LUMINANCE_WEIGHTS + 0.05)
    contrast = np.median(np.abs(luminance[2:] - luminance[:-2]), axis=1).max()
    y = make_canvas_grid(MAP_RESOLUTION)[..., 1] - mesh[BRIDGE_INDEX, 1] - 1
    lenses = smoothstep(np.abs(y), HALF_HEIGHT + 0.5, HALF_HEIGHT - 0.5)
    lenses *= smoothstep(face_distance, -0.2, -0.7) * smoothstep(contrast, *BRIDGE_CONTRAST)
    return lenses
