"""Exemplar-based inpainting: matches patches at a low resolution, and copies them at any."""

import cv2
import numpy as np

from rayshift.editing.warp.raster import Array

PATCH_RADIUS, PATCH_STRIDE, SEARCH_RADIUS = 6, 5, 36  # pixels
PATCH_SIZE = 2 * PATCH_RADIUS + 1
RANDOM_CANDIDATE_COUNT = 200
DISTANCE_PENALTY = 2e-7  # per squared pixel of offset, against the mean squared color error
REUSE_PENALTY = 0.3  # of the error, for each earlier use of a source; repeats form a pattern
SMOOTH_CONFIDENCE, FILLED_CONFIDENCE = 0.02, 0.25  # weights in a match, relative to known pixels
_REFINEMENT_OFFSETS = np.argwhere(np.ones((7, 7))) - 3


def match_patches(smooth: Array, is_known: Array, is_target: Array) -> Array:
    """Choose a source for each patch of a hole, from its edge inward (Criminisi et al. 2004).

    Args:
        smooth: Colors [H, W, 3], interpolated where they are not known.
        is_known: Boolean [H, W]: the pixels that may be copied.
        is_target: Boolean [H, W]: the pixels to cover.

    Returns:
        Pixel indices (x, y, source x, source y) [N, 4] of the patches' centers.
    """
    radius, shape = PATCH_RADIUS, (PATCH_SIZE, PATCH_SIZE)
    is_source = cv2.erode(is_known.astype(np.uint8), np.ones(shape), borderValue=(0,)) > 0
    is_center = np.zeros_like(is_known)
    is_center[radius:-radius:PATCH_STRIDE, radius:-radius:PATCH_STRIDE] = True
    is_center &= cv2.dilate(is_target.astype(np.uint8), np.ones((PATCH_STRIDE,) * 2)) > 0
    depth = cv2.distanceTransform((~is_known).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    centers = np.argwhere(is_center)[np.argsort(depth[is_center], kind="stable")]
    exemplars = np.lib.stride_tricks.sliding_window_view(smooth, shape, axis=(0, 1))
    filled, confidence = smooth.copy(), np.where(is_known, 1, SMOOTH_CONFIDENCE).astype(np.float32)
    rng, matches = np.random.default_rng(0), np.zeros((0, 4), np.intp)
    use_counts = np.zeros_like(depth)

    def find_best(candidates: Array, center: Array, window: tuple[slice, slice]) -> Array:
        candidates = candidates[is_source[*candidates.clip(0, np.subtract(depth.shape, 1)).T]]
        difference = exemplars[*(candidates - radius).T] - filled[window].transpose(2, 0, 1)
        difference = difference.reshape(-1, PATCH_SIZE**2)
        weights = confidence[window].ravel() / confidence[window].sum()
        # Half of a constant color offset is forgiven, since a membrane removes it later.
        errors = (difference**2 @ weights - 0.5 * (difference @ weights) ** 2).reshape(-1, 3)
        penalties = DISTANCE_PENALTY * ((candidates - center) ** 2).sum(1)
        errors = errors.mean(1) * (1 + REUSE_PENALTY * use_counts[*candidates.T])
        return candidates[(errors + penalties).argmin()]

    for center in centers:
        corner = np.maximum(center - SEARCH_RADIUS, 0)
        (top, left), (bottom, right) = corner, center + SEARCH_RADIUS + 1
        nearby = np.argwhere(is_source[top:bottom, left:right]) + corner
        if not len(nearby):
            continue
        row, column = center - radius
        window = np.s_[row : row + PATCH_SIZE, column : column + PATCH_SIZE]
        neighbors = matches[np.abs(matches[:, :2] - center).max(1) <= 2 * PATCH_STRIDE]
        candidates = [
            nearby[rng.integers(len(nearby), size=RANDOM_CANDIDATE_COUNT)],
            center + neighbors[:, 2:] - neighbors[:, :2],
        ]
        best = find_best(np.concatenate(candidates), center, window)
        best = find_best(best + _REFINEMENT_OFFSETS, center, window)
        is_new = confidence[window] < FILLED_CONFIDENCE
        filled[window][is_new] = exemplars[*(best - radius)].transpose(1, 2, 0)[is_new]
        confidence[window][is_new] = FILLED_CONFIDENCE
        use_counts[best[0] - 2 : best[0] + 3, best[1] - 2 : best[1] + 3] += 1
        matches = np.vstack([matches, [*center, *best]])
    return matches[:, [1, 0, 3, 2]]


def blend_patches(colors: Array, smooth: Array, patches: Array, radius: int) -> Array:
    """Average `patches` [N, 4] of (x, y, source x, source y) under a narrow window."""
    height, width = colors.shape[:2]
    profile = np.cos(np.linspace(-1, 1, 2 * radius + 3)[1:-1] * np.pi / 2).astype(np.float32) ** 4
    window = np.outer(profile, profile)[..., None]
    total, weights = 1e-3 * smooth, np.full((height, width, 1), 1e-3, np.float32)
    for x, y, source_x, source_y in patches.tolist():
        left, right = min(radius, x, source_x), min(radius + 1, width - x, width - source_x)
        top, bottom = min(radius, y, source_y), min(radius + 1, height - y, height - source_y)
        if left + right <= 0 or top + bottom <= 0:
            continue
        weight = window[radius - top : radius + bottom, radius - left : radius + right]
        source = colors[source_y - top : source_y + bottom, source_x - left : source_x + right]
        total[y - top : y + bottom, x - left : x + right] += weight * source
        weights[y - top : y + bottom, x - left : x + right] += weight
    blended: Array = total / weights
    return blended
