"""What the template says about the displacement of the photo, as weighted targets.

Everything here is a map over the scan frame, whose x is the direction in which the face moves. The
trailing side of the head approaches the camera, and the leading side recedes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rayshift.editing.warp.head import Head
from rayshift.editing.warp.motion import Motion
from rayshift.editing.warp.raster import (
    Array,
    blur_image,
    blur_map,
    compute_distance,
    make_canvas_grid,
    sample_map,
    smoothstep,
    to_map_indices,
    transform_coords,
)
from rayshift.editing.warp.template import (
    compute_turn_weight,
    load_head_template,
    normalize_vectors,
)
from rayshift.perception.faces import FACE_OVAL_INDICES

# Weights per square centimeter, against a stiffness of 1.
FEATURE_WEIGHT, APPROACHING_FACE_WEIGHT, RECEDING_FACE_WEIGHT, SCALP_WEIGHT = 20.0, 4.0, 16.0, 0.05
OUTLINE_WEIGHT, JAW_WEIGHT, EAR_WEIGHT, GLASSES_WEIGHT = 15.0, 4.0, 6.0, 15.0
BODY_WEIGHT, NECK_WEIGHT, CLOTHES_WEIGHT, PROTECTED_WEIGHT = 5.0, 15.0, 2.0, 100.0
STILL_NECK_WEIGHT, PROTRUDING_JAW_WEIGHT = 60.0, 40.0
TRUSTED_STRETCH = (1.9, 1.15)  # factors between which the surface comes to be followed exactly
TRUSTED_FEATURE_STRETCH = (4.0, 2.0)
LONG_HAIR_DAMPING = 0.65  # fraction of the outline's displacement that is removed at the jaw
MAX_JAW_DEPTH = 2.5  # cm behind the surface just inside the face's edge


class Constraint(NamedTuple):
    """A target for the displacement, in centimeters, and its weight."""

    weights: Array
    values: Array | float


@dataclass(frozen=True, eq=False)
class ConstraintBuilder:
    """Builds the constraints of one turn on a grid of `resolution` x `resolution` cells."""

    head: Head
    motion: Motion
    resolution: int
    mirroring: float  # 1 if the mirror layer supplies the trailing side

    def sample(self, values: Array) -> Array:
        """Resample a map over the canvas to the grid."""
        return sample_map(values, self._points)

    def constrain_surface(self) -> Constraint:
        """The face, and more loosely the scalp, follow the surface wherever it stretches little."""
        head, motion, sample = self.head, self.motion, self.sample
        is_face = smoothstep(self.face_distance, 0.4, -0.2)
        normals = sample(head.normals) @ motion.axes.T.astype(np.float32)
        facing = -normals[..., 2]
        turned_facing = facing * np.cos(motion.angle) - normals[..., 0] * np.sin(motion.angle)
        stretch = turned_facing / facing.clip(0.05)
        confidence = smoothstep(stretch, *TRUSTED_STRETCH)
        confidence *= smoothstep(sample(head.outline_distance), 0, -0.6)
        # Only the face may turn out of view. Hair is compressed, and so keeps its soft outline.
        is_scalp = smoothstep(turned_facing, 0.2, 0.6) * smoothstep(self.height, -6, -3)
        face_weight = APPROACHING_FACE_WEIGHT + self.is_leading * (
            RECEDING_FACE_WEIGHT - APPROACHING_FACE_WEIGHT
        )
        weights = (face_weight * is_face + SCALP_WEIGHT * is_scalp) * confidence**2
        weights *= self.is_clear_of_occluders
        is_feature = smoothstep(sample(head.feature_distance), 0.8, 0)
        is_feature *= smoothstep(stretch, *TRUSTED_FEATURE_STRETCH)
        weights += FEATURE_WEIGHT * is_feature * (1 - sample(head.obstacles.protected))
        turn_weight = np.maximum(sample(head.turn_weight), is_face)
        values = motion.compute_displacement(self._x, sample(head.depth), turn_weight)
        return Constraint(weights, values)

    def constrain_jaw(self) -> Constraint:
        """The approaching cheek and jaw follow their edge, and what lies beyond it stretches."""
        weights = smoothstep(np.abs(self.face_distance), 0.7, 0.2) * smoothstep(self.height, 9, 1)
        has_room = self.sample(blur_map(self.head.matte, 0.7))
        weights *= smoothstep(has_room, 0.75, 0.95) * (1 - self.is_leading) * (1 - self.still_neck)
        weights *= 1 + 4 * self.sample(blur_map(self.head.accessories, 1))  # the hair gives way
        weights = JAW_WEIGHT * weights + PROTRUDING_JAW_WEIGHT * self._protruding_jaw
        return Constraint(weights * self.is_clear_of_occluders, self._jaw)

    def constrain_outline(self) -> Constraint:
        """The surface's outline maps to the turned outline, and carries what lies outside it."""
        values, trailing_x, leading_x = self._outline
        beyond = np.maximum(trailing_x - self._x, self._x - leading_x)
        weights = smoothstep(beyond, -0.6, 0) * (
            0.02 * smoothstep(self.height, -3, 1) + smoothstep(beyond, 1.2, 0.4)
        )
        is_trailing = 1 - self.is_leading
        # Where the jaw is the outline, it goes part of the way to the neck's, and the second layer
        # adds the rest. On the far side of a turned face the neck is distant, so the part is small.
        weights *= smoothstep(blur_map(self.still_neck, 0.4), 0.3, 0.05)
        far_yaw = self.head.face.yaw * self.motion.axes[0, 0]
        rigidity = 0.35 + 0.5 * smoothstep(far_yaw, 2, 9)
        is_jaw = smoothstep(self.face_distance, 2, 1) * smoothstep(self.height, 0, -2)
        values = values + rigidity * is_jaw * is_trailing * (self._jaw - values)
        is_cheek = smoothstep(self.height, 5, 2) * smoothstep(self.face_distance, 2.5, 1.2)
        is_mirrored = smoothstep(self.height, -9, -6.5) * smoothstep(self.height, 8, 4)
        weights *= (1 - is_cheek * self.is_leading) * (
            1 - self.mirroring * is_mirrored * is_trailing
        )
        weights *= (1 - self.sample(self.head.obstacles.foreign)) * (1 - self._protruding_jaw)
        is_near_ear = smoothstep(blur_map(self.ear_weight, 0.5), 0.1, 0.5)
        weights *= (1 - is_near_ear * is_trailing) * smoothstep(self.ear_weight, 0.3, 0)
        return Constraint(OUTLINE_WEIGHT * weights * self.is_clear_of_occluders, values)

    def constrain_ears(self) -> list[Constraint]:
        """Each visible ear moves as a plane."""
        return [
            Constraint(
                EAR_WEIGHT * weights * self.is_clear_of_occluders,
                self.motion.compute_displacement(self._x, ear.compute_depth(self._points[..., 0])),
            )
            for ear, weights in zip(self.head.ears, self._ear_weights, strict=True)
        ]

    def constrain_glasses(self) -> Constraint:
        """The approaching lens follows a shallow curve in front of the eye."""
        shape = self.head.shape
        x = np.linspace(-8, 8, 17)
        curve = shape.project_points(np.stack([x, np.full_like(x, 3), 10.3 - 0.06 * x**2], axis=1))
        curve_x = np.maximum.accumulate(curve[:, 0])
        depth = np.interp(self._points[..., 0], curve_x, curve[:, 2])
        depth = np.minimum(depth, self.sample(self.head.depth))
        weights = (
            self.sample(self.head.glasses) * (1 - self.is_leading) * self.motion.axes[0, 0] ** 2
        )
        return Constraint(
            GLASSES_WEIGHT * weights, self.motion.compute_displacement(self._x, depth)
        )

    def constrain_obstacles(self) -> Constraint:
        """The body, the clothes, other heads and the user's mask stay still."""
        obstacles, sample = self.head.obstacles, self.sample
        weights = BODY_WEIGHT * sample(obstacles.body) ** 2 * blur_map(sample(self.head.matte), 1)
        weights += (
            CLOTHES_WEIGHT * sample(obstacles.clothes) * smoothstep(self.face_distance, 0.6, 2)
        )
        weights += BODY_WEIGHT * sample(np.maximum(obstacles.neighbors, obstacles.foreign))
        # The neck twists within its outline.
        is_edge = smoothstep(np.abs(blur_map(sample(self.head.matte), 0.4) - 0.5), 0.45, 0.3)
        is_neck = smoothstep(self.face_distance, 0.7, 1.4) * smoothstep(self.face_distance, 4, 3)
        is_neck *= smoothstep(self.height, -5.5, -7.5) * self.is_clear_of_occluders
        weights += NECK_WEIGHT * is_edge * is_neck + STILL_NECK_WEIGHT * self.still_neck**2
        weights *= 1 - self._protruding_jaw
        return Constraint(weights + PROTECTED_WEIGHT * sample(obstacles.protected) + 1e-4, 0.0)

    @cached_property
    def face_distance(self) -> Array:
        """Signed distance to the face oval."""
        return self.sample(self.head.face_distance)

    @cached_property
    def height(self) -> Array:
        """The surface's y in the template."""
        return self.sample(self.head.height)

    @cached_property
    def is_leading(self) -> Array:
        """1 on the half of the head that recedes, and 0 on the half that approaches."""
        _, trailing_x, leading_x = self._outline
        return smoothstep(self._x - (trailing_x + leading_x) / 2, -2, 2)

    @cached_property
    def is_clear_of_occluders(self) -> Array:
        """Nearly 0 on and around a hand, which moves as a piece while the skin gives way."""
        nearby = blur_map(self.sample(self.head.obstacles.occluders), 0.6)
        return 0.1 + 0.9 * smoothstep(nearby, 0.4, 0.05)

    @cached_property
    def still_neck(self) -> Array:
        """1 on the edge of the neck and on the collar, where the jaw slides away from them."""
        direction = float(self.motion.axes[0, 0])
        side = -1 if direction > 0 else 1
        junction = self.head.neck_junctions[side > 0]
        if junction is None:
            return np.zeros_like(self.height)
        x, y = np.moveaxis(self._points - junction.point.astype(np.float32), -1, 0)
        is_neck = smoothstep(side * x, -3.5, 0) * smoothstep(y, -0.3, 0.1)
        is_neck *= smoothstep(self.face_distance - junction.face_distance, -0.4, 0)
        is_collar = self.sample(self.head.obstacles.clothes) * smoothstep(side * x, -4.5, -2.5)
        is_collar = smoothstep(is_collar, 0.1, 0.6)
        is_clear = smoothstep(self.is_clear_of_occluders, 0.3, 1) * (1 - self._protruding_jaw)
        return np.maximum(is_neck, is_collar) * is_clear * smoothstep(abs(direction), 0.3, 0.8)

    @cached_property
    def ear_weight(self) -> Array:
        """1 on the exposed ears."""
        return np.maximum(*self._ear_weights)

    @property
    def _x(self) -> Array:
        return make_canvas_grid(self.resolution)[..., 0]

    @cached_property
    def _points(self) -> Array:
        return transform_coords(make_canvas_grid(self.resolution), self.motion.axes[:2, :2].T)

    @cached_property
    def _ear_weights(self) -> list[Array]:
        return [
            (0.1 + 0.9 * ear.exposure * ear.is_bare if ear.is_visible else 0)
            * self.sample(ear.mask)
            for ear in self.head.ears
        ]

    @cached_property
    def _protruding_jaw(self) -> Array:
        """1 on and just outside the far jaw, where it projects beyond the neck.

        The mirror layer redraws that jaw, so none of its skin may stay behind with the body.
        """
        head, side = self.head, -np.sign(self.head.face.yaw)
        junction = head.neck_junctions[int(side > 0)]
        if self.mirroring == 0 or junction is None:
            return np.zeros_like(self.height)
        x, y = np.moveaxis(self._points - junction.point.astype(np.float32), -1, 0)
        is_jaw = (head.face_distance < 0) | (head.skin > 0.5) & (head.face_distance < 1.6)
        weights = smoothstep(self.sample(compute_distance(is_jaw)), 0.8, 0.5)
        weights *= smoothstep(side * x, 0.2, 1.0) * smoothstep(self.face_distance, -0.8, -0.3)
        return self.mirroring * weights * smoothstep(y, -7, -5)

    @cached_property
    def _jaw(self) -> Array:
        """The displacement at the depth that the face oval has in each cell's direction."""
        shape = self.head.shape
        oval = shape.project_points(shape.landmarks[FACE_OVAL_INDICES])
        x, y = oval[:, :2].mean(0).tolist()
        angles, oval_angles = (
            np.arctan2(points[..., 1] - y, points[..., 0] - x) for points in (self._points, oval)
        )
        # On the far side of a turned face, the oval lies well behind the visible edge.
        center = np.array([x, y], np.float32)
        edge = oval[:, :2] + 0.5 * normalize_vectors(center - oval[:, :2])
        oval_depth = np.minimum(oval[:, 2], sample_map(self.head.depth, edge) + MAX_JAW_DEPTH)
        depth = np.interp(angles, oval_angles, oval_depth, period=2 * np.pi)
        return self.motion.compute_displacement(self._x, depth)

    @cached_property
    def _outline(self) -> tuple[Array, Array, Array]:
        """The map that takes each row's ends to those of the turned row, and their x [R, 1]."""
        shape, resolution = self.head.shape, self.resolution
        x, y, z = self.motion.axes @ shape.project_points(shape.vertices).reshape(-1, 3).T
        weights = compute_turn_weight(load_head_template().vertices).ravel()
        turned_x = x + self.motion.compute_displacement(x, z, weights)
        rows = np.rint(to_map_indices(y, resolution)).astype(np.intp).clip(0, resolution - 1)

        def find_row_maxima(values: Array) -> Array:
            maxima = np.full(resolution, -np.inf)
            np.maximum.at(maxima, rows, values)
            known = np.flatnonzero(np.isfinite(maxima))
            return np.interp(np.arange(resolution), known, maxima[known])[:, None]

        trailing_x, leading_x = -find_row_maxima(-x), find_row_maxima(x)
        shifts = -find_row_maxima(-turned_x) - trailing_x, find_row_maxima(turned_x) - leading_x
        trailing, leading = (blur_image(shift, resolution / 128) for shift in shifts)
        # Long hair hangs to the shoulders, so its outline moves less and less below the crown.
        row_y = make_canvas_grid(resolution)[:, :1, 1] * np.float32(self.motion.axes[1, 1])
        damping = LONG_HAIR_DAMPING * self.head.long_hair_weight * abs(self.motion.axes[0, 0])
        gain = 1 - damping * smoothstep(row_y, -10, 4)
        trailing, leading = gain * trailing, gain * leading
        fraction = ((self._x - trailing_x) / (leading_x - trailing_x + 1e-3)).clip(0, 1)
        return trailing + fraction * (leading - trailing), trailing_x, leading_x
