"""Composites the layers of one warp: background, the skull behind the ear, and the person."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from rayshift.editing.warp.field import GUESSED_STRETCH, Warp, invert_displacement
from rayshift.editing.warp.grain import compute_tile_offsets
from rayshift.editing.warp.layers import Layers
from rayshift.editing.warp.nape import Nape, compute_nape
from rayshift.editing.warp.raster import (
    CANVAS_SIDE,
    MAP_RESOLUTION,
    Array,
    blur_image,
    blur_map,
    lerp,
    sample_map,
    smoothstep,
)
from rayshift.editing.warp.shading import compute_log_gain

MAX_INVERSE_RESOLUTION = 2048
GRAIN_STRETCH = (1.25, 2.2)  # factors between which the grain is replaced
ALIASED_COMPRESSION = (2.0, 3.2)  # factors between which the result is low-pass filtered
EDGE_SIGMA, MIN_EDGE_SIGMA = 0.028, 0.7  # cm and pixels, of an occluding edge
MAX_REMAP_COLUMNS = 4096


@dataclass(frozen=True)
class Drawing:
    """Float32 images over a set of the result's pixels."""

    colors: Array  # [h, w, 3]
    alpha: Array  # [h, w]: the turned person's
    guessed: Array  # [h, w]: 1 where the photo has too few pixels for what is shown
    transparency: Array | None  # [h, w]: the result's own alpha channel


@dataclass(frozen=True, eq=False)
class Compositor:
    """Draws one warp from the layers of one resolution."""

    warp: Warp
    layers: Layers
    relight: bool

    @property
    def edge_sigma(self) -> float:
        """The blur of occluding edges, in pixels."""
        return max(EDGE_SIGMA * self.layers.pixels_per_cm, MIN_EDGE_SIGMA)

    def draw(self, points: Array, background: Array, gain: Array | None = None) -> Drawing:
        """Draw the person over `background` [h, w, 3].

        Args:
            points: Canvas coordinates [h, w, 2] of a regular grid of the result's pixels.
            background: Colors behind the person there.
            gain: Factors [h, w, 3] for the person's colors.
        """
        warp, layers = self.warp, self.layers
        sources = warp.trace_points(points, self._inverse)
        interpolation = cv2.INTER_LINEAR if warp.is_draft else cv2.INTER_CUBIC
        foreground = layers.sample(layers.foreground, sources, interpolation)
        colors = cv2.cvtColor(foreground, cv2.COLOR_RGBA2RGB)
        alpha, stretch = foreground[..., 3].clip(0, 1), sample_map(warp.stretch, sources)
        if not warp.is_draft:
            colors += self._compute_grain(points, sources, stretch, alpha)[..., None]
        if self.relight:
            colors *= sample_map(self._gain, sources)[..., None]
        if gain is not None:
            colors *= gain
        colors += (1 - alpha)[..., None] * background
        guessed = smoothstep(stretch, *GUESSED_STRETCH) * alpha
        transparency = None
        if layers.transparency is not None:
            transparency = layers.sample(layers.transparency, sources)
        if not warp.is_draft:
            colors = self._antialias_edges(colors, sources)
        drawing = Drawing(colors, alpha, guessed, transparency)
        if gain is None and self._nape is not None:
            self._draw_nape(drawing, self._nape, points, sources)
        return drawing

    @cached_property
    def _inverse(self) -> Array:
        if self.warp.is_draft:
            return self.warp.coarse_inverse
        resolution = round(self.layers.pixels_per_cm * CANVAS_SIDE)
        resolution = min(max(resolution, MAP_RESOLUTION), MAX_INVERSE_RESOLUTION)
        return invert_displacement(self.warp.displacement, resolution)

    @cached_property
    def _nape(self) -> Nape | None:
        return compute_nape(self.warp, self._gain if self.relight else None)

    @cached_property
    def _gain(self) -> Array:
        """Map over the photo of the change of shading. Hair is less like a diffuse surface."""
        head = self.warp.head
        log_gain = compute_log_gain(head.light, head.normals, self.warp.motion.rotation)
        log_gain *= head.turn_weight * (0.4 + 0.6 * smoothstep(head.face_distance, 2, -1))
        gain: Array = np.exp(
            blur_map(log_gain, 0.3) * head.spin_weight * (1 - head.obstacles.occluders)
        )
        return gain

    def _compute_grain(self, points: Array, sources: Array, stretch: Array, alpha: Array) -> Array:
        """Return the luminance [h, w] that replaces stretched grain with unstretched grain."""
        weight = smoothstep(stretch, *GRAIN_STRETCH) * smoothstep(alpha, 0.9, 1)
        indices = np.flatnonzero(weight > 0.02)
        change = np.zeros_like(weight)
        if len(indices):
            # OpenCV samples at two-dimensional arrays of limited size, so fold the indices.
            row_count = -(-len(indices) // MAX_REMAP_COLUMNS)
            indices = np.resize(indices, (row_count, min(len(indices), MAX_REMAP_COLUMNS)))
            points, sources = points.reshape(-1, 2)[indices], sources.reshape(-1, 2)[indices]
            layers, axes = self.layers, self.warp.motion.axes[:2, :2]
            grain = -0.6 * layers.sample(layers.grain, sources)
            for offsets, window in compute_tile_offsets(points, stretch.take(indices), axes):
                grain += 0.9 * window * layers.sample(layers.grain, sources + offsets)
            change.put(indices, weight.take(indices) * grain)
        return change

    def _antialias_edges(self, colors: Array, sources: Array) -> Array:
        """Blur `colors` where the warp compresses the photo or occludes part of it."""
        dx, dy = (cv2.Sobel(sources, -1, *order, ksize=1) for order in ((1, 0), (0, 1)))
        squared = cv2.transform(
            dx * dx + dy * dy, np.full((1, 2), self.layers.pixels_per_cm**2 / 4)
        )
        is_aliased = smoothstep(squared - 1, *(factor**2 for factor in ALIASED_COMPRESSION))
        weight = smoothstep(blur_image(is_aliased, self.edge_sigma), 0, 0.25)
        return lerp(colors, blur_image(colors, self.edge_sigma), weight)

    def _draw_nape(self, drawing: Drawing, nape: Nape, points: Array, sources: Array) -> None:
        """Draw the skull and the neck behind the approaching ear and jaw, in place."""
        left, top, width, height = cv2.boundingRect(nape.find_points(points))
        if width == 0:
            return
        window = np.s_[top : top + height, left : left + width]
        softness = 1.5 * self.edge_sigma / self.layers.pixels_per_cm
        cover, colors, grain_coords = nape.sample(points[window], sources[window], softness)
        colors += self.layers.sample(self.layers.grain, grain_coords)[..., None]
        drawing.colors[window] = lerp(drawing.colors[window], colors, cover)
        for image in (drawing.alpha, drawing.guessed, drawing.transparency):
            if image is not None:
                image[window] = lerp(image[window], 1, cover)
