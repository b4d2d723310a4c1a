"""Blends a generator's new view into a warped head.

The generator replaces the frequencies that it can draw, where the warp had to guess. Finer detail
stays the photo's. All maps cover the head's canvas, and lengths are in centimeters.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor

from rayshift.editing.warp.color_model import estimate_density, quantize_colors
from rayshift.editing.warp.field import Warp
from rayshift.editing.warp.layers import make_canvas_points, to_unit_range
from rayshift.editing.warp.matting import segment_person
from rayshift.editing.warp.raster import (
    IMAGE_RESOLUTION,
    Array,
    blur_map,
    compute_distance,
    inpaint_smooth,
    lerp,
    make_canvas_grid,
    resize_map,
    sample_map,
    smoothstep,
    transform_coords,
)
from rayshift.editing.warp.renderer import STRIP_PIXELS, HeadLayer
from rayshift.perception.crop_box import CropBox

# The generator's share rises from 0 to 1 across each of these ranges.
SHARE_RESOLUTIONS = (64, 256)  # of the model, on a logarithmic scale
SHARE_GUESSED_FRACTIONS = (0.02, 0.08)  # of the head; a frontal face reaches 0.02 near 17 degrees
SHARE_AGREEMENTS = (0.65, 0.85)  # `measure_agreement` between the new view and the warp
MIN_TURN_SHARE = 0.1  # a smaller share changes too little to justify an inversion

MAX_RESOLUTION = 1024  # of the maps
AGREEMENT_SIGMAS = (0.4, 2.5)  # the band that is compared
COLOR_SIGMA = 1.0  # wider differences of color are matched to the photo
WHOLE_VIEW_COLOR_SIGMA = 2.5
# Densities in the histogram of the head's colors, between which a generated color becomes credible.
COLOR_DENSITIES = (1e-5, 2e-4)
SHADING_SIGMA, SHADING_GAIN, MAX_SHADING = 1.5, 0.5, 0.06
FEATURE_MARGINS = (0.2, 0.8)  # from the eyes, nose and mouth, over which the blend fades in
MIN_ADDITION_RADIUS = 0.3  # of a part, such as an ear, that is added beyond the warp's outline
MAX_ADDITION_DISTANCE = 3.0  # of such a part from the guessed pixels
BORDER_FADE = (0.5, 0.44)  # distances from the center of the generator's frame, in its widths
EPSILON = 1e-6


class PlacedImage(NamedTuple):
    """A generated image [1, 3, R, R] in [-1, 1], and where it lies in the photo."""

    rgb: Tensor
    crop_box: CropBox

    def sample(self, points: Array) -> tuple[Array, Array]:
        """Return colors in [0, 1] at pixels `points` [H, W, 2], and a weight that is 0 outside."""
        box, resolution = self.crop_box, self.rgb.shape[-1]
        axes = box.axes.numpy() / box.side
        offsets = transform_coords(points, np.column_stack([axes, -axes @ (box.x, box.y)]))
        image = (self.rgb[0].clamp(-1, 1) / 2 + 0.5).permute(1, 2, 0).contiguous().numpy()
        indices = offsets * resolution + (resolution - 1) / 2
        colors = cv2.remap(image, indices, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
        return colors, smoothstep(np.abs(offsets).max(-1), *BORDER_FADE)


class _Maps(NamedTuple):
    """A warped head and the generator's view of it, at the generator's resolution."""

    warped: Array  # [R, R, 3]
    alpha: Array  # the warped person's matte
    guessed: Array  # where that person is stretched or mirrored
    view: Array  # [R, R, 3]
    view_alpha: Array  # the generated person's matte
    editable: Array  # inside the generator's frame, and where the edit may change the photo
    seen: Array  # inside both people, where the photo's own pixels are good


def get_resolution_share(resolution: int) -> float:
    """Return the part of the uncovered regions that a model of `resolution` pixels supplies."""
    low, high = map(math.log2, SHARE_RESOLUTIONS)
    return min(max((math.log2(resolution) - low) / (high - low), 0.0), 1.0)


def get_turn_share(warp: Warp) -> float:
    """Return how much `warp` needs a generator: 0 for a small turn, which uncovers nothing."""
    stretched = float(smoothstep(warp.guessed_fraction, *SHARE_GUESSED_FRACTIONS))
    share = max(stretched, warp.head.compute_mirror_strength(warp.angles[0]))
    return share if share >= MIN_TURN_SHARE else 0.0


def measure_agreement(first: Array, second: Array, weight: Array) -> float:
    """Return the weighted correlation of two color maps [R, R, 3], in the band of facial features.

    It ignores exposure and color casts, and is 1 for equal maps.
    """
    coverages = [blur_map(weight, sigma)[..., None] + EPSILON for sigma in AGREEMENT_SIGMAS]
    bands = []
    for image in (first, second):
        fine, coarse = (
            blur_map(image * weight[..., None], sigma) / coverage
            for sigma, coverage in zip(AGREEMENT_SIGMAS, coverages, strict=True)
        )
        bands.append((fine - coarse) * np.sqrt(weight)[..., None])
    norms = np.linalg.norm(bands[0]) * np.linalg.norm(bands[1])
    return float((bands[0] * bands[1]).sum() / (norms + EPSILON))


def blend_uncovered_regions(
    layer: HeadLayer,
    warp: Warp,
    views: tuple[PlacedImage, PlacedImage],
    share: float,
    device: str = "cpu",
) -> float:
    """Let the generator draw the guessed parts of the head and its new shading, in place.

    Args:
        layer: The rendered `warp`.
        warp: The turn.
        views: The generator's reconstruction of the photo, and its new view.
        share: The largest weight of the generator, from 0 to 1.
        device: Device that segments the new view.

    Returns:
        The weight that was used. It is lower where the view does not match the photo.
    """
    maps = _compute_maps(layer, warp, views[1], device)
    agreement = measure_agreement(maps.view, maps.warped, maps.seen)
    share *= float(smoothstep(agreement, *SHARE_AGREEMENTS))
    if share == 0:
        return 0.0
    points = transform_coords(make_canvas_grid(len(maps.seen)), warp.head.canvas_to_photo)
    carried, _ = views[0].sample(warp.get_source_coords(points))
    shading = _extrapolate(maps.view - carried, maps.seen, SHADING_SIGMA).mean(2)
    shading = (SHADING_GAIN * shading).clip(-MAX_SHADING, MAX_SHADING)
    shading *= blur_map(maps.seen, SHADING_SIGMA / 2) * maps.alpha
    shaded = maps.warped + shading[..., None]
    view = maps.view + _extrapolate(shaded - maps.view, maps.seen, COLOR_SIGMA)

    # A color that the head does not have is usually the background, bleeding into the view.
    densities = estimate_density(quantize_colors(maps.warped)[maps.alpha > 0.9])
    is_credible = smoothstep(densities[quantize_colors(view.clip(0, 1))], *COLOR_DENSITIES)
    view_alpha = maps.view_alpha * smoothstep(blur_map(is_credible, 0.3), 0.6, 1)
    inner = smoothstep(blur_map(maps.alpha * view_alpha, 0.2), 0.6, 1)
    # The generator's eyes and mouth are not at the photo's pixels, so a blend would double them.
    feature_distance = sample_map(warp.head.feature_distance, warp.source_map)
    inner *= smoothstep(resize_map(feature_distance, len(inner)), *FEATURE_MARGINS)
    change = lerp(shaded, view, blur_map(maps.guessed, 0.3) * inner) - maps.warped
    is_beyond = (view_alpha > 0.5) & (maps.alpha < 0.5)
    is_core = compute_distance(~is_beyond) > MIN_ADDITION_RADIUS
    is_core &= compute_distance(maps.guessed > 0.5) < MAX_ADDITION_DISTANCE
    addition = smoothstep(compute_distance(is_core), 3 * MIN_ADDITION_RADIUS, MIN_ADDITION_RADIUS)
    addition *= view_alpha * float(smoothstep(share, 0.5, 1))  # half an ear would be a ghost
    _write_maps(
        layer, warp, share * change * maps.editable[..., None], view, addition * maps.editable
    )
    return share


def blend_whole_view(layer: HeadLayer, warp: Warp, view: PlacedImage, device: str = "cpu") -> None:
    """Replace the head by the generator's new `view`, in place. The warp supplies the rest."""
    maps = _compute_maps(layer, warp, view, device)
    region = smoothstep(blur_map(sample_map(warp.head.region, warp.source_map), 0.6), 0.1, 0.7)
    weight = resize_map(region, len(maps.seen)) * maps.view_alpha * maps.editable
    colors = maps.view + _extrapolate(maps.warped - maps.view, maps.seen, WHOLE_VIEW_COLOR_SIGMA)
    _write_maps(layer, warp, np.zeros_like(colors), colors, weight)


def _compute_maps(layer: HeadLayer, warp: Warp, view: PlacedImage, device: str) -> _Maps:
    head, (left, top, right, bottom) = warp.head, layer.bounds
    scale = layer.image.shape[1] / head.image_size[0]
    pixels_per_photo_pixel = min(view.rgb.shape[-1] / view.crop_box.side, scale)
    resolution = min(round(head.canvas.side * pixels_per_photo_pixel), MAX_RESOLUTION)
    points = transform_coords(make_canvas_grid(resolution), head.canvas_to_photo)
    extent = np.array([right - left, bottom - top])
    size = np.ceil(extent * resolution / (head.canvas.side * scale)).astype(int)
    indices = ((points * scale - (left, top)) * size / extent - 0.5).astype(np.float32)

    def resample(values: Array, border: int) -> Array:
        reduced = cv2.resize(values, size.tolist(), interpolation=cv2.INTER_AREA)
        return cv2.remap(reduced, indices, None, cv2.INTER_CUBIC, None, border).clip(0, 1)

    warped = resample(
        to_unit_range(layer.image.numpy()[top:bottom, left:right, :3]), cv2.BORDER_REPLICATE
    )
    alpha, guessed, changed = (
        resample(mask, cv2.BORDER_CONSTANT) for mask in (layer.alpha, layer.guessed, layer.changed)
    )
    colors, inside = view.sample(points)
    framed = resize_map(lerp(warped, colors, inside), IMAGE_RESOLUTION)
    view_alpha = resize_map(smoothstep(segment_person(framed, device), 0.35, 0.75), resolution)
    editable = inside * changed * (1 - resize_map(head.obstacles.occluders, resolution))
    both = smoothstep(blur_map(alpha * view_alpha, 0.3), 0.8, 1)
    seen = both * editable * (1 - guessed)
    return _Maps(warped, alpha, guessed * alpha, colors, view_alpha, editable, seen)


def _extrapolate(values: Array, weight: Array, sigma: float) -> Array:
    """Average `values` [R, R, 3] over `sigma` where `weight` is positive, and fill in the rest."""
    coverage = blur_map(weight, sigma)
    mean = blur_map(values * weight[..., None], sigma) / (coverage[..., None] + EPSILON)
    return inpaint_smooth(mean, smoothstep(coverage, 0.02, 0.2))


def _write_maps(layer: HeadLayer, warp: Warp, change: Array, colors: Array, weight: Array) -> None:
    """Add `change` to the layer's pixels, then blend `colors` over them with `weight`."""
    image, (left, top, right, bottom) = layer.image.numpy(), layer.bounds
    scale = image.shape[1] / warp.head.image_size[0]
    canvas_to_image = warp.head.canvas_to_photo * scale - [[0, 0, 0.5], [0, 0, 0.5]]
    overlay = np.dstack([lerp(change, colors, weight), weight]).astype(np.float32)
    peak, strip_height = np.iinfo(image.dtype).max, max(STRIP_PIXELS // (right - left), 1)
    for start in range(top, bottom, strip_height):
        end = min(start + strip_height, bottom)
        points = make_canvas_points(canvas_to_image, (left, start, right, end))
        rows, pixels = slice(start - top, end - top), image[start:end, left:right, :3]
        values = sample_map(overlay, points, cv2.INTER_CUBIC) * (layer.changed[rows, :, None] > 0)
        pixels[:] = (pixels * (1 - values[..., 3:]) + peak * values[..., :3] + 0.5).clip(0, peak)
        layer.guessed[rows] = np.maximum(layer.guessed[rows], values[..., 3].clip(0, 1))
