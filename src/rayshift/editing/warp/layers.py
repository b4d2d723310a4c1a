"""Splits the photo around a head into the person and the background, at one resolution."""

from dataclasses import dataclass

import cv2
import numpy as np

from rayshift.editing.warp.background import Background, fill_background
from rayshift.editing.warp.grain import extract_grain
from rayshift.editing.warp.head import Head
from rayshift.editing.warp.raster import (
    CANVAS_SIDE,
    MAP_RESOLUTION,
    Array,
    compute_distance,
    lerp,
    make_canvas_grid,
    sample_map,
    transform_coords,
)

type Bounds = tuple[int, int, int, int]  # left, top, right and bottom, in pixels

MAX_TRAVEL = 8.0  # cm; no pixel farther than this from the moving person changes
UNCOVERED_GRAIN = 0.6  # of the patches' grain, where the carried grain may add to it
MAX_MOVING_RADIUS = CANVAS_SIDE / 2


@dataclass(frozen=True)
class Layers:
    """Float32 images over `bounds`, such that photo = foreground + (1 - alpha) * background."""

    bounds: Bounds
    canvas_to_layer: Array  # affine [2, 3], to the (column, row) indices of the images
    foreground: Array  # [h, w, 4]: premultiplied color and alpha
    background: Array  # [h, w, 3]: the photo, filled behind the person only
    clean_background: Array  # the same, also filled over the stray hairs around the person
    grain: Array  # [h, w]
    transparency: Array | None  # [h, w]: the photo's own alpha channel

    @property
    def pixels_per_cm(self) -> float:
        """The scale of the head in the images."""
        return float(np.linalg.norm(self.canvas_to_layer[:, 0]))

    def sample(self, image: Array, points: Array, interpolation: int = cv2.INTER_LINEAR) -> Array:
        """Sample one of the images at canvas coordinates `points` [H, W, 2]."""
        indices = transform_coords(points, self.canvas_to_layer)
        return cv2.remap(image, indices, None, interpolation, None, cv2.BORDER_REPLICATE)


def split_layers(head: Head, background: Background, image: Array, plate: Array | None) -> Layers:
    """Split the integer `image` [H, W, 3 or 4], which is the head's photo at any scale.

    `plate` [H, W, 3] shows the same scene without the person. It replaces the patches of
    `background`, except for the low frequencies that match it to the photo.
    """
    height, width = image.shape[:2]
    scale = np.array([[width / head.image_size[0]], [height / head.image_size[1]]])
    canvas_to_image = head.canvas_to_photo * scale
    grid = make_canvas_grid(MAP_RESOLUTION)
    is_inside = np.linalg.norm(grid, axis=-1) < MAX_MOVING_RADIUS
    is_moving = (sample_map(head.matte, grid) > 0.1) & (head.obstacles.torso < 1) & is_inside
    is_needed = (compute_distance(is_moving) < MAX_TRAVEL) & is_inside
    bounds = left, top, right, bottom = find_bounds(is_needed, canvas_to_image, (width, height))
    canvas_to_layer = canvas_to_image - [[0, 0, left + 0.5], [0, 0, top + 0.5]]
    points = make_canvas_points(canvas_to_layer, (0, 0, right - left, bottom - top))
    values = to_unit_range(image[top:bottom, left:right])
    colors = np.ascontiguousarray(values[..., :3])
    plate = None if plate is None else to_unit_range(plate[top:bottom, left:right, :3])
    fill = fill_background(background, colors, points, canvas_to_layer, plate)
    alpha = sample_map(head.matte, points)
    # Over a plain background, the foreground carries the grain around the person along with the
    # stray hairs. The fill must not add a second grain there.
    behind = lerp(
        fill, sample_map(background.smooth, points), sample_map(background.is_plain, points)
    )
    if plate is None:
        fill = cv2.addWeighted(fill, UNCOVERED_GRAIN, behind, 1 - UNCOVERED_GRAIN, 0)
    behind = lerp(colors, behind, sample_map(background.hole, points))
    return Layers(
        bounds=bounds,
        canvas_to_layer=canvas_to_layer,
        foreground=np.dstack([colors - (1 - alpha)[..., None] * behind, alpha]),
        background=behind,
        clean_background=lerp(colors, fill, sample_map(background.wide_hole, points)),
        grain=extract_grain(colors, float(np.linalg.norm(canvas_to_layer[:, 0]))),
        transparency=values[..., 3].copy() if values.shape[2] > 3 else None,
    )


def find_bounds(mask: Array, canvas_to_image: Array, size: tuple[int, int]) -> Bounds:
    """Return the pixels that the boolean map `mask` touches in an image of `size`; never empty."""
    points = transform_coords(make_canvas_grid(len(mask)), canvas_to_image)[mask]
    if not len(points):
        return 0, 0, 1, 1
    margin = 1.5 * np.linalg.norm(canvas_to_image[:, 0]) * CANVAS_SIDE / len(mask) + 1
    start = np.floor(points.min(0) - margin).clip(0, np.subtract(size, 1))
    end = np.ceil(points.max(0) + margin).clip(start + 1, size)
    return int(start[0]), int(start[1]), int(end[0]), int(end[1])


def make_canvas_points(canvas_to_layer: Array, bounds: Bounds) -> Array:
    """Return the canvas coordinates [h, w, 2] of the layer's pixels within `bounds`."""
    left, top, right, bottom = bounds
    axes = np.arange(left, right, dtype=np.float32), np.arange(top, bottom, dtype=np.float32)
    indices = cv2.merge(np.meshgrid(*axes))
    return transform_coords(indices, cv2.invertAffineTransform(canvas_to_layer))


def to_unit_range(image: Array) -> Array:
    """Convert an unsigned integer image to float32 in [0, 1]."""
    return np.multiply(image, 1 / np.iinfo(image.dtype).max, dtype=np.float32)
