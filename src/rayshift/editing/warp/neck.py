"""Locates the points at which the outline of the neck passes behind the jaw."""

from typing import NamedTuple

import numpy as np

from rayshift.editing.warp.ears import Ear
from rayshift.editing.warp.materials import Materials
from rayshift.editing.warp.raster import Array, sample_map
from rayshift.editing.warp.shape import HeadShape
from rayshift.editing.warp.template import NECK_CENTER

JAW_MARGIN = 0.65  # cm from the jaw's own outline, beyond which the neck begins
BEARD_THICKNESSES = (0.15, 1.0)  # cm, the range by which that outline exceeds the face oval
MIN_NECK_RADIUS, MAX_NECK_RADIUS = 4.6, 7.6  # cm
STEP = 0.1  # cm


class NeckJunction(NamedTuple):
    """One end of the visible neck."""

    point: Array  # [2], in canvas coordinates
    face_distance: float  # cm outside the face oval, at which the neck begins


def locate_neck_junction(
    shape: HeadShape, ear: Ear, matte: Array, materials: Materials, face_distance: Array
) -> NeckJunction | None:
    """Follow the jaw from the chin toward `ear`, as far as the end of the neck.

    Args:
        shape: The fitted template, which projects to canvas coordinates.
        ear: The ear on that side.
        matte: Map of the person's alpha.
        materials: What the person's pixels show.
        face_distance: Map of the signed distance to the face oval.

    Returns:
        None if hair adjoins the neck, or if the neck is wider than the jaw.
    """
    if ear.exposure < 0.5:
        return None
    side, center = np.sign(ear.root[0]), shape.project_points(NECK_CENTER)[0]
    jaw_rows = ear.root[1] + np.linspace(3.5, 6, 6)
    points = np.stack(np.meshgrid(side * np.arange(0, 12, STEP), jaw_rows), axis=-1)
    is_person = np.cumprod(sample_map(matte, points) > 0.5, axis=1)
    thickness = np.median((sample_map(face_distance, points) * is_person).max(1))
    offset = JAW_MARGIN + float(np.clip(thickness, *BEARD_THICKNESSES))

    radii, rows = np.arange(0, MAX_NECK_RADIUS, STEP), np.arange(16, 4, -STEP / 2)
    points = np.stack(np.meshgrid(center + side * radii, rows), axis=-1)
    is_jaw = sample_map(face_distance, points) < offset
    contour = points[is_jaw.argmax(0), np.arange(len(radii))]
    is_collar = sample_map(materials.clothes, np.add(contour, (0, 0.3))) > 0.5
    # A collar can hide the edge of the neck, unless the skin continues well below the jaw.
    is_bare = sample_map(materials.skin, np.add(contour, (-2.2 * side, 3))) > 0.5
    is_collar &= is_bare & (radii > 1) | (radii > MIN_NECK_RADIUS)
    is_end = ((sample_map(matte, contour) < 0.5) | is_collar) & is_jaw.any(0)
    if not is_end.any() or is_end[0]:
        return None
    return NeckJunction(contour[is_end.argmax() - 1], offset)
