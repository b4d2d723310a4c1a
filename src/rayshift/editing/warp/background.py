"""Fills the background behind a head with patches of the background around it."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from rayshift.editing.warp.head import Head
from rayshift.editing.warp.patches import PATCH_RADIUS, blend_patches, match_patches
from rayshift.editing.warp.raster import (
    CANVAS_SIDE,
    IMAGE_RESOLUTION,
    MAP_RESOLUTION,
    Array,
    blur_image,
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

# Stray hairs lie outside the matte, so the hole is wider than the person. It is widest on a plain
# background, where they would show most, and where the fill cannot be told from the original.
BUSY_MARGIN, PLAIN_MARGIN = 0.45, 2.0  # cm
BARE_MARGIN = 0.25  # cm, beside the skin of the ears, the jaw and the neck
BUSY_CONTRAST, PLAIN_CONTRAST = 0.012, 0.005  # mean absolute detail of colors in [0, 1]
MAX_GRAIN = 0.05
FILL_DEPTH = 4.0  # cm into the hole; beyond it the fill is smooth


@dataclass(frozen=True)
class Background:
    """A plan of the fill, which can be carried out at any resolution."""

    hole: Array  # map: 1 on the person, and on the stray hairs that can be told from the background
    wide_hole: Array  # map: 1 wherever stray hairs and errors of the matte are likely
    smooth: Array  # map of the colors, interpolated over the hole
    is_plain: Array  # map: 1 where only the grain of the patches is used, over `smooth`
    patches: Array  # [N, 4]: canvas coordinates of each patch's center and of its source
    rim: Array  # boolean map of the background along the hole, which the fill must match


_PLANS: WeakKeyDictionary[Head, Background] = WeakKeyDictionary()


def get_background(head: Head) -> Background:
    """Return the plan for `head`. It is made once, and lives as long as `head` does."""
    if (plan := _PLANS.get(head)) is None:
        plan = _PLANS[head] = _plan_background(head)
    return plan


def _plan_background(head: Head) -> Background:
    image = resize_map(head.image, MAP_RESOLUTION)
    distance = compute_distance(head.matte > 0.25)
    coarse_distance = resize_map(distance, MAP_RESOLUTION)
    is_in_photo = head.is_in_photo > 0
    detail = np.abs(image - blur_map(image, 0.5)).max(axis=2)
    contrast = blur_map(inpaint_smooth(detail, (coarse_distance > PLAIN_MARGIN) & is_in_photo), 1)
    is_plain = resize_map(smoothstep(contrast, BUSY_CONTRAST, PLAIN_CONTRAST), IMAGE_RESOLUTION)
    plain_hole = is_plain * smoothstep(distance, PLAIN_MARGIN, PLAIN_MARGIN / 2)
    hole = np.maximum(plain_hole, smoothstep(head.matte, 0, 0.2))
    is_bare = smoothstep(
        resize_map(blur_map(head.skin * (head.height < 3), 0.6), IMAGE_RESOLUTION), 0.05, 0.2
    )
    margin = BUSY_MARGIN + (BARE_MARGIN - BUSY_MARGIN) * is_bare
    wide_hole = np.maximum(hole, smoothstep(distance / margin, 1.4, 0.6))
    is_known = (resize_map(wide_hole, MAP_RESOLUTION) < 0.2) & is_in_photo
    smooth = inpaint_smooth(image, is_known)
    is_target = ~is_known & is_in_photo & (head.obstacles.torso < 1)
    is_target &= np.linalg.norm(make_canvas_grid(MAP_RESOLUTION), axis=-1) < CANVAS_SIDE / 2 - 2
    is_target &= compute_distance(is_known) < FILL_DEPTH
    indices = match_patches(smooth, is_known, is_target)
    patches = (indices - (MAP_RESOLUTION - 1) / 2) * (CANVAS_SIDE / MAP_RESOLUTION)
    rim = is_known & (compute_distance(~is_known & is_in_photo) < 0.7)
    return Background(hole, wide_hole, smooth, resize_map(is_plain, MAP_RESOLUTION), patches, rim)


def fill_background(
    background: Background,
    colors: Array,
    points: Array,
    canvas_to_image: Array,
    plate: Array | None = None,
) -> Array:
    """Return colors [H, W, 3] for the hole, whose low frequencies match the background around it.

    Args:
        background: The plan.
        colors: Part of the photo [H, W, 3], at any scale.
        points: The canvas coordinates [H, W, 2] of its pixels.
        canvas_to_image: Affine matrix [2, 3] from canvas coordinates to its pixel indices.
        plate: The true background [H, W, 3], to use in place of patches.
    """
    scale = float(np.linalg.norm(canvas_to_image[:, 0])) * CANVAS_SIDE / MAP_RESOLUTION
    indices = transform_coords(make_canvas_grid(MAP_RESOLUTION), canvas_to_image)

    def reduce_to_map(image: Array) -> Array:
        blurred = blur_image(image, max(scale / 3, 0.3))
        return cv2.remap(blurred, indices, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)

    is_plain = background.is_plain if plate is None else np.zeros_like(background.is_plain)
    if plate is None:
        corners = background.patches.reshape(-1, 2) @ canvas_to_image[:, :2].T
        corners += canvas_to_image[:, 2]
        centers = np.rint(corners[::2])
        patches = np.hstack([centers, centers + np.rint(corners[1::2] - corners[::2])]).astype(int)
        radius = max(round(PATCH_RADIUS * scale), 1)
        smooth = sample_map(background.smooth, points)
        detail = blend_patches(colors, smooth, patches, radius) - smooth
        # On a plain background, whatever is stronger than grain is a stray hair in the source.
        limit = sample_map(MAX_GRAIN + smoothstep(is_plain, 0.3, 0), points)[..., None]
        plate = smooth + detail.clip(-limit, limit)
    reduced = reduce_to_map(plate)
    membrane = blur_map(inpaint_smooth(reduce_to_map(colors) - reduced, background.rim), 0.3)
    correction = lerp(membrane, blur_map(background.smooth - reduced, 0.15), is_plain)
    fill: Array = plate + sample_map(correction, points)
    return fill
