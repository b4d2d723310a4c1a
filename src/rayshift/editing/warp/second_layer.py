"""The colors and the grain of the skull that a turn uncovers behind the approaching ear."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rayshift.editing.warp.ears import Ear
from rayshift.editing.warp.grain import GRAIN_SIGMA
from rayshift.editing.warp.raster import (
    MAP_RESOLUTION,
    Array,
    blur_map,
    compute_signed_distance,
    inpaint_smooth,
    make_canvas_grid,
    resize_map,
    sample_map,
    smoothstep,
)

TEXTURE_SIGMA = 0.4  # cm
HAIR_DIRECTION, HAIR_INSET = (0.5, -0.87), 1.7  # from the skull's center, and cm from its outline


@dataclass(frozen=True)
class SecondLayer:
    """Maps over the photo, of the head as it would look without its ears."""

    colors: Array
    texture: Array  # the band of the photo's colors between GRAIN_SIGMA and TEXTURE_SIGMA
    source_weight: Array  # how well each pixel can supply colors
    hair_points: Array  # [2, 2]: for each side, the canvas coordinates of the repeated hair
    matte_distance: Array  # signed, to the outline of the person in front
    opacity: Array  # of the person in front; their rim is mixed with the old background, so is 0


def build_second_layer(
    image: Array, matte: Array, ears: Sequence[Ear], source_weight: Array
) -> SecondLayer:
    """Interpolate the hair above each ear and the neck below it.

    Args:
        image: Map of the photo's colors.
        matte: Map of the person's alpha.
        ears: The two ears.
        source_weight: Map of how well each pixel can supply colors: 0 on clothes and features.
    """
    distance = compute_signed_distance(matte > 0.5)
    x, y = np.moveaxis(make_canvas_grid(MAP_RESOLUTION), -1, 0)
    ear_mask = np.maximum(ears[0].mask, ears[1].mask)
    is_known = (resize_map(distance, MAP_RESOLUTION) < -0.3) & (ear_mask < 0.5)
    weight = (is_known * source_weight).astype(np.float32)
    colors = blur_map(inpaint_smooth(resize_map(image, MAP_RESOLUTION), weight), 0.3)
    ear_y = np.where(x < 0, ears[0].root[1], ears[1].root[1]).astype(np.float32)
    # An ear has a sharp edge. The temple and the jaw curve into the layer, so they blend with it.
    feather = 0.15 + 0.5 * smoothstep(y - ear_y, 2.8, 4) + 0.5 * smoothstep(y - ear_y, -3.2, -4)
    feather = resize_map(feather, len(matte))
    opacity = smoothstep(-distance / feather, 0.1, 1)
    texture = blur_map(image, GRAIN_SIGMA) - blur_map(image, TEXTURE_SIGMA)
    hair_points = np.stack([_find_hair_point(distance, side) for side in (-1, 1)])
    return SecondLayer(colors, texture, weight, hair_points, distance, opacity)


def _find_hair_point(matte_distance: Array, side: int) -> Array:
    """Return the canvas coordinates [2] of a point inside the outline, toward one upper corner."""
    points = np.outer(np.arange(0, 20, 0.1), HAIR_DIRECTION) * (side, 1)
    point: Array = points[(sample_map(matte_distance, points) > -HAIR_INSET).argmax()]
    return point.astype(np.float32)
