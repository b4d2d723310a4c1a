"""Moves an iris within its eye, by resampling the photo.

The iris moves as one piece, and the sclera stretches between it and the corners. Pixels near an
eyelid slide along it, so that the eye keeps its outline. The lids follow a vertical movement.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import torch

from rayshift.editing.warp.raster import Array, smoothstep
from rayshift.perception.eyes import Eye

# Lengths are in iris radii, about 5.9 mm.
RIGID_RADIUS = 1.15  # includes the limbus, and the error of the landmarks
MIN_SCLERA_WIDTH = 0.3  # between the rigid part and a corner
LID_MARGINS = (0.4, 0.3)  # distances above and below the eye over which a sideways shift fades
LID_FOLLOW_FRACTIONS = (0.8, 0.4)  # of a vertical shift, for the upper and the lower lid
LID_FALLOFF = (1.9, 1.3)  # distances over which the skin above and below stops following them
MIN_OPENING_FRACTION = 0.6  # of its height, that an eye keeps when it looks down
MIRRORED_STRETCH = (1.9, 3.0)  # factors between which the other side's sclera takes over
COVERING_EXPONENT = 6
MIN_OPENING = 0.55  # a lower eye counts as closed
MAX_PUPIL_COVER = 0.15  # how far the upper lid of an open eye may reach below the iris's center
MIN_SCLERA_CONTRAST = 1.2  # ratio of the sclera's luminance to that of the iris
MIN_IRIS_PIXELS = 1.5  # radius
MAX_FOLDED_SEGMENTS = 4  # of the 16 that make up both lids
MIN_SHIFT_PIXELS = 0.01
LUMINANCE_OFFSET = 8 / 255  # keeps noise in dark lenses from counting as contrast


@dataclass(frozen=True)
class _LevelEye:
    """An eye in its own frame: the origin at the iris, x along the corners, in iris radii."""

    origin: Array  # [2], in pixels
    axes: Array  # [2, 2]: the frame's unit vectors in pixels, as rows
    lids: tuple[Array, Array]  # upper and lower [9, 2]

    @classmethod
    def from_eye(cls, eye: Eye) -> _LevelEye:
        upper, lower, origin = eye.upper_lid.numpy(), eye.lower_lid.numpy(), eye.iris[0].numpy()
        x, y = (upper[-1] - upper[0]) / np.linalg.norm(upper[-1] - upper[0])
        axes = eye.iris_radius * np.array([[x, y], [-y, x]])
        inverse = np.linalg.inv(axes)
        return cls(origin, axes, ((upper - origin) @ inverse, (lower - origin) @ inverse))

    @property
    def corners(self) -> tuple[float, float]:
        return float(self.lids[0][0, 0]), float(self.lids[0][-1, 0])

    def get_lid_heights(self, x: Array) -> tuple[Array, Array]:
        """Return y of the upper and of the lower lid at `x`, from a smooth curve through each."""
        x = np.clip(x, *self.corners)
        upper, lower = (np.polyval(np.polyfit(lid[:, 0], lid[:, 1], deg=4), x) for lid in self.lids)
        return upper, np.maximum(lower, upper + 1e-3)

    def make_grid(self, image: Array) -> tuple[tuple[slice, slice], Array, Array]:
        """Return the window of `image` around the eye, and x and y [h, w] of its pixels."""
        left, right = self.corners
        points = np.array([[x, y] for x in (left, right) for y in (-3.5, 3)]) @ self.axes
        size = image.shape[1::-1]
        low = np.floor(self.origin + points.min(0) - 4).clip(0, size).astype(int)
        high = np.ceil(self.origin + points.max(0) + 4).clip(0, size).astype(int)
        pixels = (
            np.stack(np.meshgrid(np.arange(low[0], high[0]), np.arange(low[1], high[1])), axis=-1)
            + 0.5
        )
        x, y = np.moveaxis((pixels - self.origin) @ np.linalg.inv(self.axes), -1, 0)
        return np.s_[low[1] : high[1], low[0] : high[0]], x, y


def is_eye_editable(eye: Eye) -> bool:
    """Return whether `eye` is large enough, and not so far turned away that its outline folds."""
    steps = torch.cat([eye.upper_lid.diff(dim=0), eye.lower_lid.diff(dim=0)])
    corner_to_corner = eye.upper_lid[-1] - eye.upper_lid[0]
    width = float(corner_to_corner.norm())
    is_unfolded = int((steps @ corner_to_corner > 0).sum()) >= len(steps) - MAX_FOLDED_SEGMENTS
    return is_unfolded and MIN_IRIS_PIXELS <= eye.iris_radius < width / 2


def is_eye_open(eye: Eye) -> bool:
    """Return whether `eye` can be edited, and its lids are apart at its iris."""
    if not is_eye_editable(eye):
        return False
    upper, lower = _LevelEye.from_eye(eye).get_lid_heights(np.zeros(()))
    return bool(lower - upper > MIN_OPENING and upper < MAX_PUPIL_COVER)


def is_iris_visible(image: Array, eye: Eye) -> bool:
    """Return whether an open `eye` in the uint8 `image` [H, W, 3] has an iris on a sclera."""
    level_eye = _LevelEye.from_eye(eye)
    window, x, y = level_eye.make_grid(image)
    upper, lower = level_eye.get_lid_heights(x)
    left, right = level_eye.corners
    is_inside, radii = (y > upper) & (y < lower) & (x > left) & (x < right), np.hypot(x, y)
    luminance = image[window].mean(2) / 255 + LUMINANCE_OFFSET
    iris, sclera = luminance[is_inside & (radii < 0.9)], luminance[is_inside & (radii > 1.1)]
    if not (iris.size and sclera.size):
        return False
    return bool(np.percentile(sclera, 75) > MIN_SCLERA_CONTRAST * np.median(iris))


def shift_iris(
    image: Array, eye: Eye, shift: Array, width_factor: float = 1.0
) -> tuple[tuple[slice, slice], Array, Array]:
    """Draw `eye` with its iris moved by `shift` (x, y) pixels.

    Args:
        image: Integer pixels [H, W, C]. They are not changed.
        eye: Landmarks in `image`.
        shift: Movement [2] of the iris.
        width_factor: Change of its width, which can undo the stretch of a head's warp.

    Returns:
        The window of `image` that holds the eye, its new pixels [h, w, C], and whether each of
        them has moved [h, w].
    """
    level_eye = _LevelEye.from_eye(eye)
    window, x, y = level_eye.make_grid(image)
    pixels = image[window]
    if not pixels.size:
        return window, pixels, np.zeros(x.shape, bool)
    shift_x, shift_y = shift @ np.linalg.inv(level_eye.axes)

    def resample(source_x: Array) -> tuple[Array, Array, Array]:
        dx, dy, inside = _compute_offsets(level_eye, x, y, source_x, shift_y)
        offsets = np.stack([dx, dy], axis=-1) @ level_eye.axes
        grid = np.stack(np.meshgrid(*map(np.arange, x.shape[::-1])), axis=-1)
        coords = (grid + offsets).astype(np.float32)
        values = cv2.remap(
            pixels.astype(np.float32), coords, None, cv2.INTER_LANCZOS4, None, cv2.BORDER_REPLICATE
        )
        return values, np.abs(offsets).max(-1) > MIN_SHIFT_PIXELS, inside

    source_x, mirrored_x, mirror_weight = _map_columns(level_eye, x, shift_x, width_factor)
    values, is_moved, inside = resample(source_x)
    if mirror_weight.any():
        mirrored, _, _ = resample(mirrored_x)
        values += (mirror_weight * inside)[..., None] * (mirrored - values)
    values = values.clip(0, np.iinfo(image.dtype).max).round().astype(image.dtype)
    return window, values, is_moved


def _map_columns(
    eye: _LevelEye, x: Array, shift: float, width_factor: float
) -> tuple[Array, Array, Array]:
    """Return the source of each `x`, an alternative across the iris, and the weight of that.

    An iris that leaves a corner uncovers sclera that the photo lacks, which is mirrored in.
    """
    sign = 1.0 if shift >= 0 else -1.0
    x, shift = sign * x, abs(shift)
    trailing, leading = sorted(sign * corner for corner in eye.corners)
    # The ends of the part that moves rigidly, after its move. It may pass under the leading corner.
    source_start = max(-RIGID_RADIUS, trailing + MIN_SCLERA_WIDTH / 4)
    start = max(width_factor * source_start + shift, trailing + 1e-3)
    end = min(width_factor * RIGID_RADIUS + shift, leading - MIN_SCLERA_WIDTH)
    end = max(min(end, width_factor * leading + shift), start + 1e-3)
    knots = np.array([trailing, start, end, max(leading, end + MIN_SCLERA_WIDTH)])
    offsets = ((knots - shift) / width_factor - knots) * [0, 1, 1, 0]
    iris_x = (x - shift) / width_factor
    iris_start = shift - width_factor * RIGID_RADIUS
    mirrored = np.interp(x, [trailing, iris_start], [leading - MIN_SCLERA_WIDTH, RIGID_RADIUS])
    mirrored = np.where(x > iris_start, -iris_x, mirrored)
    weight = smoothstep((start - trailing) / (source_start - trailing), *MIRRORED_STRETCH)
    weight *= smoothstep(shift, 0.1, 0.3) * smoothstep(leading - RIGID_RADIUS, 0.3, 0.7)
    weight = weight * smoothstep(iris_x, -0.6, -0.95) * smoothstep(x - trailing, 0, 0.45)
    return sign * (x + np.interp(x, knots, offsets)), sign * mirrored, weight


def _compute_offsets(
    eye: _LevelEye, x: Array, y: Array, source_x: Array, shift_y: float
) -> tuple[Array, Array, Array]:
    """Return the offsets in x and y to each point's source, and 1 between the lids, else 0."""
    upper, lower = eye.get_lid_heights(x)
    height = lower - upper
    taper = height / height.max() * smoothstep(np.abs(x - np.clip(x, *eye.corners)), 0.1, 0)
    taper *= smoothstep(np.minimum(x - eye.corners[0], eye.corners[1] - x), 0, 0.5)
    upper_shift, lower_shift = (fraction * shift_y * taper for fraction in LID_FOLLOW_FRACTIONS)
    upper_shift = np.minimum(upper_shift, lower_shift + (1 - MIN_OPENING_FRACTION) * height)
    above, below = upper + upper_shift - y, y - lower - lower_shift
    dx = (source_x - x) * smoothstep(above, LID_MARGINS[0], 0)
    dx *= smoothstep(below, LID_MARGINS[1], 0)
    source_upper, source_lower = eye.get_lid_heights(x + dx)
    upper_dy = source_upper - upper - upper_shift * smoothstep(above, LID_FALLOFF[0], 0)
    lower_dy = source_lower - lower - lower_shift * smoothstep(below, LID_FALLOFF[1], 0)
    # The position between the lids, from -1 to 1. The middle moves rigidly, as far as it has room.
    position = ((above - below) / np.minimum(above + below, -1e-3)).clip(-1, 1)
    mean_dy, room = (upper_dy + lower_dy) / 2, np.minimum(height, source_lower - source_upper) / 6
    middle_dy = mean_dy + (-shift_y * taper - mean_dy).clip(-room, room)
    lid_dy = np.where(position < 0, upper_dy, lower_dy) - middle_dy
    # A lid that covers more of the iris compresses only a thin band, so that the iris stays round.
    exponent = np.where(lid_dy * position > 0, COVERING_EXPONENT, 2)
    dy = middle_dy + np.abs(position) ** exponent * lid_dy
    return dx, dy, smoothstep(np.maximum(above, below), 0.08, -0.08)
