"""Solves for the smooth displacement of the photo that a head's turn causes.

The template is never textured. It constrains one thin-plate field in the scan frame: the face
follows its surface, each ear follows a plane, and the outline maps to the turned outline.
"""

import numpy as np

from rayshift.editing.warp.constraints import Constraint, ConstraintBuilder
from rayshift.editing.warp.head import Head
from rayshift.editing.warp.motion import Motion
from rayshift.editing.warp.raster import (
    CANVAS_SIDE,
    Array,
    blur_map,
    make_canvas_grid,
    smoothstep,
)
from rayshift.editing.warp.thin_plate import solve_thin_plate

FADE_RADII = (25.0, 21.0)  # cm from the skull's center, between which the displacement fades in
TENSION, FEATURE_TENSION, HAND_TENSION, HAND_SHEAR_TENSION = 0.3, 4.0, 100.0, 8.0
BROW_TENSION = 8.0  # of the outer end of the approaching brow
CREASE_STIFFNESS, HAND_STIFFNESS = 0.05, 50.0  # relative to the rest
ACCESSORY_TENSION = 60.0
CUT_COUPLING = 0.1


def solve_displacement(head: Head, motion: Motion, resolution: int, mirroring: float) -> Array:
    """Return the map over the scan frame of the displacement along its x, in centimeters.

    Args:
        head: The fitted head.
        motion: Its rotation.
        resolution: Of the grid on which the field is solved.
        mirroring: 1 if the mirror layer supplies the trailing side of the head, or else 0.
    """
    builder = ConstraintBuilder(head, motion, resolution, mirroring)
    obstacles, sample = head.obstacles, builder.sample
    constraints = [
        builder.constrain_surface(),
        builder.constrain_jaw(),
        builder.constrain_outline(),
        *builder.constrain_ears(),
        builder.constrain_glasses(),
        builder.constrain_obstacles(),
    ]
    occluders = sample(obstacles.occluders * smoothstep(head.feature_distance, 1, 1.8))
    # The field is nearly cut between the still neck and the jaw. The second layer fills the gap.
    is_cut = smoothstep(blur_map(builder.still_neck, 0.6), 0.05, 0.2) * (1 - builder.still_neck)
    coupling = 1 - (1 - CUT_COUPLING) * is_cut * smoothstep(builder.face_distance, -0.4, 0)
    stiffness = coupling * _compute_stiffness(builder) + HAND_STIFFNESS * occluders
    # The far side of the nose and the mouth is hidden; the cheek stretches in their place.
    is_feature = smoothstep(sample(head.feature_distance), 0.4, 0) * smoothstep(
        builder.height, 2, 1
    )
    feature_tension = FEATURE_TENSION * is_feature * float(smoothstep(abs(head.face.yaw), 10, 25))
    # In a close-up the brow reaches the edge of the face, and must not stretch with the temple.
    is_brow = smoothstep(sample(head.feature_distance), 0.9, 0.4) * smoothstep(builder.height, 2, 4)
    is_brow *= smoothstep(builder.face_distance, -2.2, -1.2) * (1 - builder.is_leading)
    feature_tension += BROW_TENSION * is_brow
    accessories = sample(head.accessories) * (1 - builder.is_leading)
    feature_tension += ACCESSORY_TENSION * accessories
    tension = (
        coupling * TENSION + feature_tension + HAND_TENSION * occluders,
        coupling * TENSION + HAND_SHEAR_TENSION * occluders,
    )
    field = _solve_within_bounds(constraints, stiffness, tension, sample(head.matte))
    radii = np.linalg.norm(make_canvas_grid(resolution), axis=-1)
    is_free = smoothstep(sample(np.maximum(obstacles.torso, obstacles.protected)), 1, 0)
    displacement: Array = field * smoothstep(radii, *FADE_RADII) * is_free
    return displacement


def _compute_stiffness(builder: ConstraintBuilder) -> Array:
    """Let the field bend sharply on the features, and where one part slides over another."""
    is_edge = smoothstep(np.abs(builder.face_distance - 0.3), 1.0, 0.5)
    is_edge *= np.maximum(builder.is_leading, smoothstep(builder.height, -3, -6))
    is_rim = smoothstep(np.abs(blur_map(builder.ear_weight, 0.3) - 0.3), 0.28, 0.15)
    is_center = smoothstep(builder.face_distance, -1.5, -3)
    is_crease: Array = np.maximum.reduce([is_edge, is_rim * builder.is_leading, is_center])
    return 1 - (1 - CREASE_STIFFNESS) * is_crease


def _solve_within_bounds(
    constraints: list[Constraint],
    stiffness: Array,
    tension: tuple[Array, Array],
    matte: Array,
) -> Array:
    """Solve in the bounding box of the person, and replicate the solution outside it."""
    is_solved = blur_map(matte, 1) > 0.01
    bounds = [np.flatnonzero(is_solved.any(axis))[[0, -1]] for axis in (1, 0)]
    window = tuple(slice(first, last + 1) for first, last in bounds)
    cropped = [
        (weights[window], np.broadcast_to(values, matte.shape)[window])
        for weights, values in constraints
    ]
    spacing = CANVAS_SIDE / len(matte)
    field = solve_thin_plate(
        cropped, stiffness[window], (tension[0][window], tension[1][window]), spacing
    )
    return np.pad(field, [(first, len(matte) - 1 - last) for first, last in bounds], mode="edge")
