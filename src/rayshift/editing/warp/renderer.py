"""Renders warps of one head into its photo, at any scale and bit depth."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rayshift.editing.warp.background import get_background
from rayshift.editing.warp.compositing import Compositor, Drawing
from rayshift.editing.warp.field import Warp
from rayshift.editing.warp.head import Head
from rayshift.editing.warp.layers import (
    Bounds,
    find_bounds,
    make_canvas_points,
    split_layers,
    to_unit_range,
)
from rayshift.editing.warp.mirroring import MirrorLayer, compute_mirror_layer
from rayshift.editing.warp.raster import (
    Array,
    blur_map,
    compute_distance,
    lerp,
    make_canvas_grid,
    resize_map,
    sample_map,
    smoothstep,
    transform_coords,
)

STRIP_PIXELS = 2**18  # bounds the memory, and keeps the temporaries in the cache
MIN_MOTION = 0.02  # cm; pixels that move less are left as they are
FEATHER_WIDTH = 0.8  # cm over which the edit fades out, beyond the pixels that must change


@dataclass(frozen=True)
class HeadLayer:
    """A photo with a turned head. The masks are float32 [h, w] in [0, 1], and cover `bounds`."""

    image: Tensor  # [H, W, 3 or 4], of the input's type
    bounds: Bounds
    alpha: Array  # the turned person's matte
    guessed: Array  # 1 where pixels are stretched, mirrored or filled in
    changed: Array  # solid over the edit, with a feathered edge; where it is 0, nothing changed


class HeadRenderer:
    """Holds what is the same for every turn of one head at one resolution."""

    def __init__(self, head: Head, image: Tensor, plate: Tensor | None = None) -> None:
        """Split the photo into layers.

        Args:
            head: The fitted head.
            image: Its photo [H, W, 3 or 4] at any scale, uint8 or uint16.
            plate: The same scene without the person, [H, W, 3 or 4], from which the background
                that a turn uncovers is taken.
        """
        self.head, self.image = head, image
        plate_array = None if plate is None else plate.numpy()
        self.layers = split_layers(head, get_background(head), image.numpy(), plate_array)

    def render(self, warp: Warp, base: Tensor | None = None, relight: bool = True) -> HeadLayer:
        """Render `warp`.

        Args:
            warp: A warp of this renderer's head.
            base: The photo with other heads already turned, to which the change is added.
            relight: Whether to change the shading as a fixed light would.
        """
        layers, mirror = self.layers, compute_mirror_layer(warp)
        changed_map, cleanup_map = _compute_edit_maps(warp, mirror)
        height, width = layers.grain.shape
        left, top, right, bottom = find_bounds(
            changed_map > 0, layers.canvas_to_layer, (width, height)
        )
        compositor = Compositor(warp, layers, relight)
        mirror_compositor = Compositor(mirror.warp, layers, relight) if mirror else None
        original, (x, y, _, _) = self.image.numpy(), layers.bounds
        result = (original if base is None else base.numpy()).copy()
        masks = np.zeros((3, bottom - top, right - left), np.float32)
        overlap = math.ceil(6 * compositor.edge_sigma)
        strip_height = max(STRIP_PIXELS // (right - left), 4 * overlap)
        for start in range(top, bottom, strip_height):
            end = min(start + strip_height, bottom)
            first, last = max(start - overlap, top), min(end + overlap, bottom)
            points = make_canvas_points(layers.canvas_to_layer, (left, first, right, last))
            window, rows = np.s_[first:last, left:right], slice(start - first, end - first)
            cleanup = sample_map(cleanup_map, points)
            background = lerp(layers.background[window], layers.clean_background[window], cleanup)
            drawing = compositor.draw(points, background)
            if mirror and mirror_compositor:
                _draw_mirror_layer(drawing, mirror, mirror_compositor, points)
            changed = sample_map(changed_map, points[rows])
            values = drawing.colors[rows]
            if drawing.transparency is not None:
                values = np.dstack([values, drawing.transparency[rows]])
            target = np.s_[y + start : y + end, x + left : x + right]
            change = changed[..., None] * (values - to_unit_range(original[target]))
            peak = np.iinfo(result.dtype).max
            result[target] = (result[target] + peak * change + 0.5).clip(0, peak)
            uncovered = (layers.foreground[window][rows, :, 3] - drawing.alpha[rows]).clip(0)
            guessed = np.maximum(drawing.guessed[rows], uncovered) * changed
            masks[:, start - top : end - top] = drawing.alpha[rows], guessed, changed
        bounds = (x + left, y + top, x + right, y + bottom)
        return HeadLayer(torch.from_numpy(result), bounds, masks[0], masks[1], masks[2])


def _compute_edit_maps(warp: Warp, mirror: MirrorLayer | None) -> tuple[Array, Array]:
    """Return the maps of the edit's weight, and of where stray hairs must leave the background."""
    head, sources = warp.head, warp.source_map
    grid = make_canvas_grid(len(sources))
    alpha, turned_alpha = (sample_map(head.matte, points) for points in (grid, sources))
    hole = get_background(head).wide_hole
    is_person = np.maximum(sample_map(hole, grid), sample_map(hole, sources)) > 0
    offsets = sources - grid
    must_change = is_person & (np.hypot(offsets[..., 0], offsets[..., 1]) > MIN_MOTION)
    if any(warp.angles):
        must_change |= resize_map(head.face_distance, len(grid)) < 0
    if mirror:
        must_change |= resize_map(mirror.weight, len(grid)) > 0.01
    # Close the gaps where the displacement changes sign, and add room for the second layer.
    distance = compute_distance(compute_distance(compute_distance(must_change) > 2.0) > 1.7)
    changed = smoothstep(blur_map(distance, 0.2), FEATHER_WIDTH, 0.1) * (
        1 - resize_map(head.obstacles.protected, len(grid))
    )
    cleanup = smoothstep(blur_map((alpha - turned_alpha).clip(0), 0.4), 0.03, 0.15)
    return changed, cleanup


def _draw_mirror_layer(
    drawing: Drawing, mirror: MirrorLayer, compositor: Compositor, points: Array
) -> None:
    """Blend the mirror layer into `drawing`, in place."""
    weight = sample_map(mirror.weight, points)
    columns = np.flatnonzero((weight > 0.002).any(0))
    if not len(columns):
        return
    window = np.s_[:, columns[0] : columns[-1] + 1]
    points, weight = points[window], weight[window]
    reflected = transform_coords(points, mirror.reflection)
    mirrored = compositor.draw(reflected, drawing.colors[window], sample_map(mirror.gain, points))
    drawing.colors[window] = lerp(drawing.colors[window], mirrored.colors, weight)
    for image in (drawing.alpha, drawing.guessed, drawing.transparency):
        if image is not None:
            image[window] = lerp(image[window], 1, weight * mirrored.alpha)
