"""Supplies the hidden side of a head that turns toward the camera from the visible side."""

from dataclasses import dataclass

import numpy as np

from rayshift.editing.warp.field import Warp, compute_warp
from rayshift.editing.warp.raster import (
    MAP_RESOLUTION,
    Array,
    blur_map,
    inpaint_smooth,
    lerp,
    make_canvas_grid,
    sample_map,
    smoothstep,
    transform_coords,
)
from rayshift.editing.warp.template import load_head_template

# The seam's distance from the midline at each height of the template, in centimeters. It passes
# outside the mouth and the eye, and reaches the midline at the chin.
SEAM_HEIGHTS = (-9.0, -6.0, -3.0, 0.0, 3.0, 6.0, 9.0)
SEAM_DISTANCES = (0.5, 2.0, 3.8, 3.8, 5.2, 5.0, 5.0)
TAPER = ((0.5, 2.5, 4.5), (20.0, 1.6, 0.2))  # cm below the ear's root, and cm outside the face
UPPER_TAPER = ((4.0, 6.0, 9.0, 11.0), (-2.0, -0.2, 0.8, 4.0))  # height, and cm inside the outline
MAX_LOG_GAIN = 0.7


@dataclass(frozen=True)
class MirrorLayer:
    """The same head at the opposite yaw, reflected onto the result."""

    warp: Warp  # to the opposite yaw
    reflection: Array  # affine [2, 3], from the result's canvas coordinates to those of `warp`
    weight: Array  # map over the result
    gain: Array  # map [R, R, 3] over the result that matches the light on the two sides


def compute_mirror_layer(warp: Warp) -> MirrorLayer | None:
    """Return the layer that supplies the far cheek, ear and temple, if `warp` needs one."""
    strength = warp.head.compute_mirror_strength(warp.angles[0])
    if strength == 0:
        return None
    head, (yaw, pitch, roll) = warp.head, warp.angles
    near_side = np.sign(head.face.yaw)
    opposite = compute_warp(head, -2 * head.face.yaw - yaw, pitch, roll, warp.is_draft)
    reflection = _fit_reflection(warp, opposite, near_side)
    own = warp.trace_points(make_canvas_grid(MAP_RESOLUTION))
    mirrored = opposite.trace_points(transform_coords(make_canvas_grid(MAP_RESOLUTION), reflection))

    def sample_both(values: Array) -> Array:
        return np.stack([sample_map(values, own), sample_map(values, mirrored)])

    face_distance = sample_both(head.face_distance)
    matte_distance = sample_both(head.behind_ears.matte_distance)
    own_face_distance, mirrored_face_distance = face_distance
    own_matte_distance, mirrored_matte_distance = matte_distance
    obstacles, height = head.obstacles, sample_map(head.height, mirrored)
    lateral = near_side * sample_map(head.lateral, mirrored)
    weight = smoothstep(lateral - np.interp(height, SEAM_HEIGHTS, SEAM_DISTANCES), -0.8, 0.8)
    is_lacking = np.maximum(
        smoothstep(sample_map(warp.stretch, own), 1.6, 2.2),
        smoothstep(own_face_distance, -1.5, -0.8),
    )
    weight *= smoothstep(blur_map(is_lacking, 0.6), 0.1, 0.7)
    # The photo's own pixels end at the far edge of the face, wherever the seam is.
    is_forehead = smoothstep(height + 1.5 * (5 - lateral).clip(0, 3), 9, 11)  # above the oval too
    own_distance = np.maximum(own_matte_distance, own_face_distance - 3 * is_forehead)
    weight = np.maximum(
        weight, smoothstep(own_distance, -0.8, -0.3) * smoothstep(lateral, 0.5, 1.5)
    )
    weight *= smoothstep(sample_map(head.outline_distance, mirrored), 4, 2.5)
    # Below the ear only the jaw and long hair are mirrored, since the neck is not symmetric.
    near_ear = head.ears[1 if near_side > 0 else 0]
    below_ear = mirrored[..., 1] - near_ear.root[1] - 5 * (1 - near_ear.exposure)
    width = np.interp(below_ear, *TAPER)
    weight *= smoothstep(blur_map(mirrored_face_distance, 0.4) - width, 0.2, -0.2)
    # Above the temple the photo's own hair is stretched, so that a parting or a hat stays its own.
    inset = np.interp(height, *UPPER_TAPER)
    is_opaque = smoothstep(own_matte_distance, 0, -0.3)
    is_inside = smoothstep(mirrored_matte_distance + inset, 0.2, -0.2)
    weight *= lerp(is_inside, smoothstep(height, 12, 8.5), is_opaque)
    if head.far_ear.exposure < 0.5:  # the photo has hair on the far side, so only the cheek lacks
        weight *= smoothstep(mirrored_face_distance, 1.5, 0.3)
        weight *= smoothstep(height, 4, 1.5)
    still = [obstacles.body, obstacles.clothes, obstacles.neighbors, obstacles.occluders]
    is_unusable = np.maximum.reduce([*still, 1 - head.is_in_photo])
    weight *= smoothstep(sample_map(is_unusable, mirrored), 0.5, 0.05)
    weight *= 1 - sample_map(obstacles.occluders, own)

    # Match the light on the skin that both show, which includes the forehead above the face oval.
    skin = sample_both(blur_map(head.skin, 0.2))
    is_inside = matte_distance.max(0) < -0.5
    is_skin = face_distance.max(0) < np.where(height > 6, 2.5, -0.5)
    is_skin &= is_inside & (skin.min(0) > 0.8) & (sample_both(head.feature_distance).min(0) > 0.3)
    own_color, color = (blur_map(x * is_skin[..., None], 0.8) for x in sample_both(head.image))
    coverage = blur_map(is_skin, 0.8)[..., None]
    log_gain = np.log((own_color + 0.03 * coverage + 1e-6) / (color + 0.03 * coverage + 1e-6))
    log_gain = inpaint_smooth(log_gain.clip(-MAX_LOG_GAIN, MAX_LOG_GAIN), is_skin)
    is_cheek = np.maximum(smoothstep(mirrored_face_distance, 2, 0), blur_map(is_skin, 0.5))
    log_gain = lerp(log_gain, 0.6 * log_gain.mean(2, keepdims=True), 1 - is_cheek)
    is_interior = smoothstep(matte_distance.max(0), -0.5, -1.5)
    weight = np.maximum(weight, is_interior * smoothstep(blur_map(weight, 0.7), 0.05, 0.8))
    # A mirrored eye looks the other way, so blending it in would show a second iris.
    is_eye = smoothstep(sample_both(head.eye_distance).min(0), 0.5, 0.15) * is_opaque
    weight = strength * blur_map(weight, 0.15) * (1 - is_eye)
    return MirrorLayer(opposite, reflection, weight, np.exp(log_gain))


def _fit_reflection(warp: Warp, opposite: Warp, near_side: float) -> Array:
    """Fit the affine map from the far cheek under `warp` to the near cheek under `opposite`."""
    shape = warp.head.shape
    x, y, z = np.moveaxis(load_head_template().vertices, -1, 0)
    is_far = (-near_side * x > 0) & (z > 1) & (y > -7)
    points = shape.project_points(shape.skin_vertices)
    far = warp.motion.move_points(points[is_far])[:, :2]
    near = opposite.motion.move_points(points[:, ::-1][is_far])[:, :2]
    solution: Array = np.linalg.lstsq(np.column_stack([far, np.ones(len(far))]), near)[0]
    return solution.T
