"""The warp of one turn: where each pixel of the result comes from."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
import torch
from scipy import ndimage

from rayshift.editing.warp.displacement import solve_displacement
from rayshift.editing.warp.head import Head
from rayshift.editing.warp.motion import Motion, compute_rotation, decompose_rotation
from rayshift.editing.warp.raster import (
    CANVAS_SIDE,
    MAP_RESOLUTION,
    Array,
    make_canvas_grid,
    sample_map,
    smoothstep,
    transform_coords,
)
from rayshift.perception.faces import Face

GRID_RESOLUTION, DRAFT_GRID_RESOLUTION = 128, 64
OFFSET_RESOLUTION = 64  # of the smooth offsets for the spin and the frame
SPIN_ITERATIONS, FRAME_ITERATIONS = 6, 4
FRAME_SAMPLE_COUNT = 96
FRAME_MARGIN = 1.15  # the offsets fall off from the edge, and their map is coarse
FRAME_TOLERANCE = 0.03  # cm
MIN_FRAME_FALLOFF, FRAME_FALLOFF_RATIO = 4.0, 4.0  # cm, and multiples of the overshoot
GUESSED_STRETCH = (1.6, 2.6)  # factors between which a stretched pixel comes to count as guessed


@dataclass(frozen=True, eq=False)
class Warp:
    """A turn of one head, as a mapping between the photo and the result."""

    head: Head
    angles: tuple[float, float, float]  # the change of yaw, pitch and roll, in degrees
    motion: Motion
    displacement: Array  # map over the scan frame, along its x, in centimeters
    is_draft: bool  # solved on a coarse grid

    @cached_property
    def face(self) -> Face:
        """The turned face, in the result's pixels."""
        head, mesh = self.head, self.head.face.mesh.numpy()
        leveling = np.eye(3)
        leveling[:2, :2] = head.canvas.axes.numpy()
        depth = (mesh - mesh.mean(0)) @ (leveling.T @ self.motion.rotation @ leveling)[2]
        points = transform_coords(mesh[None, :, :2].copy(), head.photo_to_canvas)[0]
        points = np.column_stack([points, head.shape.project_points(head.shape.landmarks)[:, 2]])
        rigid = self.motion.move_points(points)[None, :, :2].astype(np.float32)
        moved = self.transform_points(mesh[:, :2])
        # The warp does not follow the rim of the face, which turns out of view or is not seen.
        is_inner = smoothstep(sample_map(head.face_distance, points[:, :2]), -0.5, -1.5)[:, None]
        moved = is_inner * moved + (1 - is_inner) * transform_coords(rigid, head.canvas_to_photo)[0]
        return replace(head.face, mesh=torch.from_numpy(np.column_stack([moved, depth])).float())

    @cached_property
    def stretch(self) -> Array:
        """Map over the photo of the factor by which the turn stretches it."""
        field = self.displacement
        slope = np.gradient(field, CANVAS_SIDE / len(field), axis=1)
        points = transform_coords(make_canvas_grid(len(field)), self.motion.axes[:2, :2])
        return 1 + sample_map(slope, points)

    @cached_property
    def source_map(self) -> Array:
        """Map over the result of each point's source, in canvas coordinates."""
        resolution = MAP_RESOLUTION // 2 if self.is_draft else MAP_RESOLUTION
        return self.trace_points(make_canvas_grid(resolution))

    @cached_property
    def guessed_fraction(self) -> float:
        """The fraction of the turned head's area for which the photo has too few pixels."""
        area = sample_map(self.head.region, self.source_map)
        guessed = smoothstep(sample_map(self.stretch, self.source_map), *GUESSED_STRETCH)
        return float((area * guessed).sum() / area.sum())

    @cached_property
    def frame_offsets(self) -> Array:
        """Map over the result of the offset that keeps sources inside the photo's frame.

        Where the frame cuts the person and the turn moves them inward, the part beside the frame
        is stretched, so that nothing has to enter from outside.
        """
        head, offsets = self.head, np.zeros((OFFSET_RESOLUTION, OFFSET_RESOLUTION, 2), np.float32)
        pixels = transform_coords(make_canvas_grid(OFFSET_RESOLUTION), head.canvas_to_photo)
        center, axes = (head.canvas.x, head.canvas.y), head.canvas.axes.numpy()
        steps = np.linspace(-0.5, 0.5, FRAME_SAMPLE_COUNT) * head.canvas.side
        for axis, sign in ((0, -1), (0, 1), (1, -1), (1, 1)):
            edge = head.image_size[axis] if sign > 0 else 0
            border = np.full((1, FRAME_SAMPLE_COUNT, 2), edge, np.float32)
            border[0, :, 1 - axis] = along = center[1 - axis] + steps
            points = transform_coords(border, head.photo_to_canvas)
            is_on_canvas = np.abs(points[0]).max(1) < CANVAS_SIDE / 2
            outward, overshoot = sign * axes[:, axis], np.zeros(FRAME_SAMPLE_COUNT, np.float32)
            for _ in range(FRAME_ITERATIONS if is_on_canvas.any() else 0):
                shifted = points - overshoot[:, None] * outward
                sources = self._trace(shifted, self._spin_offsets, self.coarse_inverse)[0]
                excess = np.maximum((sources - points[0]) @ outward, 0)
                repeated = sources - excess[:, None] * outward  # what the renderer would show
                is_person = is_on_canvas & (sample_map(head.matte, repeated) > 0.02)
                excess *= ndimage.maximum_filter1d(is_person, 9)
                overshoot += excess
                if excess.max() < FRAME_TOLERANCE:
                    break
            if not overshoot.any():
                continue
            overshoot = ndimage.gaussian_filter1d(ndimage.maximum_filter1d(overshoot, 7), 1.5)
            overshoot *= FRAME_MARGIN
            falloff = max(MIN_FRAME_FALLOFF, FRAME_FALLOFF_RATIO * float(overshoot.max()))
            inset = sign * (edge - pixels[..., axis]) / head.pixels_per_cm
            amount = np.interp(pixels[..., 1 - axis], along, overshoot)
            offsets -= (amount * (1 - inset / falloff).clip(0, 1.2))[..., None] * outward
        return offsets

    def move_points(self, points: Array) -> Array:
        """Carry `points` [N, 2] from the photo to the result, both in canvas coordinates."""
        axes = self.motion.axes[:2, :2].astype(np.float32)
        moved = turned = points + sample_map(self.displacement, points @ axes.T)[:, None] * axes[0]
        for _ in range(2 * SPIN_ITERATIONS):
            moved = turned - sample_map(self._smooth_offsets, moved)
        return np.asarray(moved)

    def transform_points(self, points: Array) -> Array:
        """Carry `points` [N, 2] from the photo's pixels to the result's."""
        moved = self.move_points(transform_coords(points[None], self.head.photo_to_canvas)[0])
        return np.asarray(transform_coords(moved[None], self.head.canvas_to_photo)[0])

    def get_source_coords(self, points: Array) -> Array:
        """Carry `points` [H, W, 2] from the result's pixels to the photo's."""
        canvas_points = transform_coords(points.astype(np.float32), self.head.photo_to_canvas)
        return transform_coords(self.trace_points(canvas_points), self.head.canvas_to_photo)

    def trace_points(self, points: Array, inverse: Array | None = None) -> Array:
        """Return the sources of the result's `points` [H, W, 2], both in canvas coordinates.

        `inverse` is a result of `invert_displacement`; by default, `coarse_inverse`.
        """
        inverse = self.coarse_inverse if inverse is None else inverse
        return self._trace(points, self._smooth_offsets, inverse)

    def _trace(self, points: Array, offsets: Array, inverse: Array) -> Array:
        axes = self.motion.axes[:2, :2]
        unspun = points + sample_map(offsets, points)
        shift = sample_map(inverse, transform_coords(unspun, axes))
        sources: Array = unspun + cv2.merge([shift * float(axes[0, 0]), shift * float(axes[0, 1])])
        return sources

    @cached_property
    def coarse_inverse(self) -> Array:
        """The result of `invert_displacement` at MAP_RESOLUTION."""
        return invert_displacement(self.displacement, MAP_RESOLUTION)

    @cached_property
    def _smooth_offsets(self) -> Array:
        offsets: Array = self._spin_offsets + self.frame_offsets
        return offsets

    @cached_property
    def _spin_offsets(self) -> Array:
        """Map over the result of the offset that undoes the spin, by fixed-point iteration."""
        grid = make_canvas_grid(OFFSET_RESOLUTION)
        pivot = self.motion.spin_pivot.astype(np.float32)
        x, y = np.moveaxis(grid - pivot, -1, 0)
        points = grid
        for _ in range(SPIN_ITERATIONS):
            angles = -self.motion.spin * sample_map(self.head.spin_weight, (points + grid) / 2)
            cos, sin = np.cos(angles), np.sin(angles)
            points = np.stack([cos * x - sin * y, sin * x + cos * y], axis=-1) + pivot
        offsets: Array = points - grid
        return offsets


def compute_warp(
    head: Head, yaw: float, pitch: float, roll: float = 0.0, is_draft: bool = False
) -> Warp:
    """Return the warp that adds these angles, in degrees, to those of the head's face."""
    motion = decompose_rotation(head, compute_rotation(head, yaw, pitch, roll))
    resolution = DRAFT_GRID_RESOLUTION if is_draft else GRID_RESOLUTION
    displacement = solve_displacement(
        head, motion, resolution, head.compute_ear_mirror_strength(yaw)
    )
    return Warp(head, (yaw, pitch, roll), motion, displacement, is_draft)


def invert_displacement(field: Array, resolution: int) -> Array:
    """Return the map over the scan frame of the offset along x from each point to its source.

    Near points move along positive x, so where `field` folds, the first point of a row to reach a
    position is the visible one (McMillan's occlusion-compatible order).
    """
    axis = make_canvas_grid(MAP_RESOLUTION)[0, :, 0]
    moved = axis + cv2.resize(field, (MAP_RESOLUTION, resolution), interpolation=cv2.INTER_CUBIC)
    # Count the samples of each row that have not reached each target, by a cumulative histogram.
    reached = np.maximum.accumulate(moved, axis=1) * (resolution / CANVAS_SIDE) + resolution / 2
    bins = np.ceil(reached - 0.5).clip(0, resolution).astype(np.intp)
    rows = np.arange(resolution)[:, None]
    counts = np.bincount(
        (bins + rows * (resolution + 1)).ravel(), None, resolution * (resolution + 1)
    )
    before = (counts.reshape(resolution, -1)[:, :-1].cumsum(1) - 1).clip(0, MAP_RESOLUTION - 2)
    indices = before + rows * MAP_RESOLUTION
    start, end = moved.take(indices), moved.take(indices + 1)
    targets = (((np.arange(resolution) + 0.5) / resolution - 0.5) * CANVAS_SIDE).astype(np.float32)
    fraction = (targets - start) / np.maximum(end - start, 1e-6)
    offsets: Array = axis.take(before) + fraction * (CANVAS_SIDE / MAP_RESOLUTION) - targets
    return offsets
