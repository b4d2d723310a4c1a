"""Operations on maps that cover the canvas, a square around a head.

Canvas coordinates are centimeters of the head template, with the origin at the canvas's center:
x right, y down, z away from the camera. A map is a float32 array [R, R] or [R, R, C] of any
resolution R that spans the canvas.
"""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

CANVAS_SIDE = 51.2  # cm
IMAGE_RESOLUTION = 512  # of the maps that hold colors and mattes
MAP_RESOLUTION = 256  # of the maps that hold geometry
MAX_DIRECT_SIGMA = 4.0  # pixels; a wider blur is computed at a lower resolution


def smoothstep(values: Any, start: float, end: float) -> Array:
    """Return 0 at `start`, 1 at `end` and a cubic between them. `end` may be below `start`."""
    fraction: Array = np.clip((values - start) * (1 / (end - start)), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)


def lerp(start: Array, end: Any, weight: Array) -> Array:
    """Interpolate linearly. A `weight` [H, W] is broadcast over the channels of [H, W, C]."""
    if weight.ndim < start.ndim:  # OpenCV's copy is faster than broadcasting over a short last axis
        weight = cv2.merge([weight] * start.shape[2])
    result: Array = start + weight * (end - start)
    return result


@cache
def make_canvas_grid(resolution: int) -> Array:
    """Return the canvas coordinates of a map's pixel centers, [R, R, 2], read-only."""
    axis = ((np.arange(resolution) + 0.5) / resolution - 0.5) * CANVAS_SIDE
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).astype(np.float32)
    grid.setflags(write=False)
    return grid


def to_map_indices(points: Array, resolution: int) -> Array:
    """Convert canvas coordinates to fractional (column, row) indices of a map."""
    return points * (resolution / CANVAS_SIDE) + (resolution - 1) / 2


def transform_coords(points: Array, matrix: Array) -> Array:
    """Apply a linear [2, 2] or affine [2, 3] `matrix` to points [H, W, 2]."""
    return cv2.transform(points, matrix)


def sample_map(values: Array, points: Array, interpolation: int = cv2.INTER_LINEAR) -> Array:
    """Sample a map at canvas coordinates [H, W, 2] or [N, 2], replicating its border."""
    indices = to_map_indices(points, len(values)).astype(np.float32, copy=False)
    if points.ndim == 2:
        return cv2.remap(values, indices[None], None, interpolation, None, cv2.BORDER_REPLICATE)[0]
    return cv2.remap(values, indices, None, interpolation, None, cv2.BORDER_REPLICATE)


def resize_map(values: Array, resolution: int) -> Array:
    """Resize a map, averaging where it shrinks."""
    interpolation = cv2.INTER_AREA if resolution < len(values) else cv2.INTER_LINEAR
    size = (resolution, resolution)
    return cv2.resize(values.astype(np.float32, copy=False), size, interpolation=interpolation)


def blur_image(image: Array, sigma: float) -> Array:
    """Apply a Gaussian blur of `sigma` pixels, in a time that does not grow with `sigma`."""
    image = image.astype(np.float32, copy=False)
    height, width = image.shape[:2]
    factor = int(2 * sigma / MAX_DIRECT_SIGMA)
    if factor < 2:
        return cv2.GaussianBlur(image, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)
    size = (max(width // factor, 1), max(height // factor, 1))
    reduced = blur_image(cv2.resize(image, size, interpolation=cv2.INTER_AREA), sigma / factor)
    return cv2.resize(reduced, (width, height), interpolation=cv2.INTER_LINEAR)


def blur_map(values: Array, sigma: float) -> Array:
    """Apply a Gaussian blur of `sigma` centimeters to a map."""
    return blur_image(values, sigma * len(values) / CANVAS_SIDE)


def compute_distance(mask: Array) -> Array:
    """Return each pixel's distance in centimeters to the boolean map `mask`, 0 inside it."""
    distance = cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    return np.minimum(distance, 2 * len(mask)) * (CANVAS_SIDE / len(mask))


def compute_signed_distance(mask: Array) -> Array:
    """Return the distance in centimeters to the edge of the boolean map `mask`, negative inside."""
    return blur_image(compute_distance(mask) - compute_distance(~mask), 1.0)


def rasterize_polygon(points: Array, resolution: int = MAP_RESOLUTION) -> Array:
    """Return the boolean map of the polygon with corners `points` [N, 2 or 3]."""
    fractional_bits = 4
    corners = np.round(to_map_indices(points[:, :2], resolution) * 2**fractional_bits)
    mask = np.zeros((resolution, resolution), np.uint8)
    cv2.fillPoly(mask, [corners.astype(np.int32)], (1,), shift=fractional_bits)
    return mask > 0


def rasterize_surface(
    vertices: Array, attributes: Array, upsampling: int = 3
) -> tuple[Array, Array]:
    """Render a grid of vertices with a z-buffer, by splatting a denser copy of it.

    Args:
        vertices: Canvas coordinates [rows, columns, 3].
        attributes: Values [rows, columns, C] to interpolate.
        upsampling: Points per vertex along each axis of the grid.

    Returns:
        The boolean coverage [R, R] and the nearest point's attributes [R, R, C], at
        MAP_RESOLUTION. Outside the coverage, the attributes are extrapolated.
    """
    size = (upsampling * vertices.shape[1], upsampling * vertices.shape[0])
    points = cv2.resize(vertices.astype(np.float32), size).reshape(-1, 3)
    values = cv2.resize(attributes.astype(np.float32), size).reshape(len(points), -1)
    indices = np.rint(to_map_indices(points[:, :2], MAP_RESOLUTION)).clip(0, MAP_RESOLUTION - 1)
    pixel_indices = (indices[:, 1] * MAP_RESOLUTION + indices[:, 0]).astype(np.intp)
    z_buffer = np.full(MAP_RESOLUTION**2, np.inf, np.float32)
    np.minimum.at(z_buffer, pixel_indices, points[:, 2])
    is_nearest = points[:, 2] == z_buffer[pixel_indices]
    rendered = np.zeros((MAP_RESOLUTION**2, values.shape[1]), np.float32)
    rendered[pixel_indices[is_nearest]] = values[is_nearest]
    depth = z_buffer.reshape(MAP_RESOLUTION, MAP_RESOLUTION)
    is_hit, kernel = np.isfinite(depth), np.ones((3, 3), np.uint8)
    coverage = cv2.morphologyEx(is_hit.astype(np.uint8), cv2.MORPH_CLOSE, kernel) > 0
    # The back of the surface shows through gaps between splats, as isolated maxima of the depth.
    depth = np.where(is_hit, depth, np.float32(CANVAS_SIDE))
    is_front = is_hit & (depth < cv2.morphologyEx(depth, cv2.MORPH_OPEN, kernel) + 1)
    return coverage, inpaint_smooth(rendered.reshape(*is_hit.shape, -1), is_front)


def inpaint_smooth(image: Array, weights: Array) -> Array:
    """Interpolate `image` [H, W] or [H, W, C] where `weights` [H, W] is below 1, by push-pull."""
    weights = weights.astype(np.float32)
    channels = np.atleast_3d(image).astype(np.float32, copy=False)
    return _fill_pyramid(channels * weights[..., None], weights).reshape(image.shape)


def _fill_pyramid(weighted: Array, weights: Array) -> Array:
    height, width, channel_count = weighted.shape
    if max(height, width) == 1:
        mean: Array = weighted / np.maximum(weights[..., None], 1e-12)
        return mean
    # Each level doubles the weights, so that the nearest known pixels dominate.
    reduced_weights = cv2.pyrDown(weights)
    gain = 1 / np.maximum(reduced_weights, 0.25)
    reduced = cv2.pyrDown(weighted).reshape(*gain.shape, channel_count) * gain[..., None]
    coarse = cv2.pyrUp(_fill_pyramid(reduced, reduced_weights * gain), dstsize=(width, height))
    filled: Array = weighted + (1 - weights[..., None]) * coarse.reshape(weighted.shape)
    return filled
