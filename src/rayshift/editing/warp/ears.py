"""Locates the ears of a fitted head."""

import math
from dataclasses import dataclass

import numpy as np

from rayshift.editing.warp.raster import (
    MAP_RESOLUTION,
    Array,
    compute_distance,
    make_canvas_grid,
    rasterize_polygon,
    sample_map,
    smoothstep,
)
from rayshift.editing.warp.shape import HeadShape

HALF_HEIGHT = 4.4  # cm of the mask; an ear is about 6.5 cm tall, and its position is uncertain
ANCHOR_OFFSETS = (-6.0, 7.5)  # cm below the ear's center
ANCHOR_MARGINS = (1.5, 0.3)  # cm from the skin; in thicker hair, an anchor lies inside the outline
MAX_VERTICAL_OFFSET = 1.6  # cm from the template's ear; a close camera changes an ear's height
PROTRUSION_RAMP = (0.3, 0.7)  # cm over which a bulge of the outline comes to count as an ear
MIN_SKIN_FRACTION = 0.4
MIN_VISIBLE_WIDTH = 0.7  # cm between the face and the background, on the far side of a head
MIN_FAR_YAW, MAX_VISIBLE_YAW = 8.0, 24.0  # degrees by which an ear is turned away
MAX_SLOPE = 0.9  # of depth; a steeper plane would stretch the few pixels of a frontal ear
ROOT_DEPTH = 0.8  # cm behind the tragus; the face oval includes the front of the ear
MAX_DEPTH_RANGE = 2.2  # cm from the root to the rim


@dataclass(frozen=True)
class Ear:
    """One ear, which moves as a plane."""

    root: Array  # [3]: where it joins the face, in canvas coordinates
    slope: float  # of its depth along the canvas's x
    exposure: float  # 1 if hair adds nothing to the outline here, 0 if it surrounds the ear
    is_visible: bool  # False if the face hides it
    is_bare: bool  # False if hair, a hood or a hat covers it
    anchors: Array  # [2, 2]: the person's outline above the ear and on the neck
    mask: Array  # map: 1 on the ear and just outside its rim

    def compute_depth(self, x: Array) -> Array:
        """Return the plane's depth at canvas coordinates `x`."""
        depth: Array = self.root[2] + self.slope * (x - self.root[0])
        return depth


def locate_ear(
    shape: HeadShape, ear: Array, matte: Array, skin: Array, face_distance: Array
) -> Ear:
    """Place the template's `ear` [N, 3] on the canvas, and measure it in two maps."""
    outline, side = shape.project_points(ear), float(np.sign(ear[0, 0]))
    outline[:, 1] += _measure_vertical_offset(matte, side, float(outline[:, 1].mean()))
    root, center = outline[0], outline.mean(0)
    step = 0.1
    x, y = np.meshgrid(side * np.arange(0, 16, step), center[1] + np.linspace(-1.5, 2, 8))
    points = np.stack([x, y], axis=-1)
    face_edges = step * (sample_map(face_distance, points) < 0).sum(1)
    person_edges = step * np.cumprod(sample_map(matte, points) > 0.5, axis=1).sum(1)
    face_edge, person_edge = float(face_edges.mean()), float(person_edges.mean())
    skull = shape.project_points(shape.skin_vertices).reshape(-1, 3)
    skull_edge = (side * skull[np.abs(skull[:, 1] - center[1]) < 1, 0]).max()
    rim = (side * outline[:, 0]).max()
    exposure = float(smoothstep(person_edge - max(skull_edge, rim), 2.0, 1.3))
    yaw = math.degrees(math.asin(side * shape.rotation[2, 0]))
    is_visible = yaw < MIN_FAR_YAW or (
        yaw < MAX_VISIBLE_YAW and np.percentile(person_edges - face_edges, 25) > MIN_VISIBLE_WIDTH
    )
    inner = max(side * root[0], face_edge)
    width = max(rim - inner, min(person_edge - inner, 2.8) * exposure, 1.0)
    depth_range = min(outline[outline[:, 2].argmax(), 2] - root[2], MAX_DEPTH_RANGE)
    slope = side * min(depth_range / width, MAX_SLOPE)
    x, y = np.moveaxis(make_canvas_grid(MAP_RESOLUTION), -1, 0)
    margin = 0.5 + float(smoothstep(person_edge - inner - width, 1.2, 0.5))
    radii = np.maximum(
        np.abs(side * x - inner - width / 2) / (width / 2 + margin),
        np.abs(y - center[1]) / HALF_HEIGHT,
    )
    mask = smoothstep(radii, 1.1, 0.8) * smoothstep(face_distance, -0.2, 0.3)
    # Seen from its side, an ear lies inside the outline, where the template locates it well.
    silhouette = smoothstep(compute_distance(rasterize_polygon(outline)), 1.0, 0.4)
    mask += smoothstep(-yaw, 10, 20) * (silhouette - mask)
    root = np.array([side * inner, root[1], root[2] + ROOT_DEPTH])
    is_flap = (mask > 0.5) & (matte > 0.5) & (face_distance > 0) & (face_distance < 2)
    is_bare = not is_visible or not is_flap.any() or skin[is_flap].mean() > MIN_SKIN_FRACTION
    anchors = []
    rows = center[1] + np.array(ANCHOR_OFFSETS)
    for row, margin in zip(rows, ANCHOR_MARGINS, strict=True):
        limit = (side * skull[np.abs(skull[:, 1] - row) < 0.4, 0]).max(initial=0) + margin
        x = side * np.arange(limit, -5, -step / 2)
        is_inside = sample_map(matte, np.column_stack([x, np.full_like(x, row)])) > 0.6
        anchors.append(np.array([x[is_inside.argmax()], row]))
    return Ear(
        root,
        float(slope),
        exposure,
        bool(is_visible),
        bool(is_bare),
        np.array(anchors),
        mask.astype(np.float32),
    )


def _measure_vertical_offset(matte: Array, side: float, center_y: float) -> float:
    """Return the offset from `center_y` of an ear-sized bulge in the outline, or 0 without one."""
    step = 0.1
    offsets = np.arange(-MAX_VERTICAL_OFFSET, MAX_VERTICAL_OFFSET + step / 2, 2 * step)

    def measure_outline(rows: Array) -> Array:
        x, y = np.meshgrid(side * np.arange(0, 16, step), center_y + np.add.outer(offsets, rows))
        is_inside = np.cumprod(sample_map(matte, np.stack([x, y], axis=-1)) > 0.5, axis=1)
        extents: Array = step * is_inside.sum(1).reshape(len(offsets), -1).mean(1)
        return extents

    # Only the top of an ear makes a distinct step in the outline; the lobe merges with the jaw.
    protrusions = measure_outline(np.array([-2.6, -2.2])) - measure_outline(np.array([-3.8, -3.4]))
    index = protrusions.argmax()
    return float(offsets[index] * smoothstep(protrusions[index], *PROTRUSION_RAMP))
