"""Lens distortion, in one model that covers those of COLMAP, nerfstudio and instant-ngp."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

from rayshift.errors import InvalidInputError

MAX_ZOOM = 4.0
ZOOM_BISECTION_STEPS = 12
VALIDITY_GRID_SIZE = 33
MAX_REMAP_SIZE = 32766  # OpenCV's limit, in pixels

type Coordinates = NDArray[np.floating]


@dataclass(frozen=True)
class Lens:
    """A lens with distortion. The coefficients have OpenCV's meaning.

    Attributes:
        focal: Focal lengths (fx, fy), divided by the image's width and height.
        center: Principal point (cx, cy), divided likewise.
        radial: Coefficients of r^2, r^4, ... in the numerator of the radial factor.
        radial_denominator: Those in its denominator.
        tangential: (p1, p2).
        thin_prism: Coefficients of r^2 that are added to x and y.
        is_fisheye: Whether r is the angle to the optical axis, rather than its tangent.
    """

    focal: tuple[float, float]
    center: tuple[float, float]
    radial: tuple[float, ...] = ()
    radial_denominator: tuple[float, ...] = ()
    tangential: tuple[float, float] = (0.0, 0.0)
    thin_prism: tuple[float, float] = (0.0, 0.0)
    is_fisheye: bool = False

    @property
    def is_pinhole(self) -> bool:
        coefficients = self.radial + self.radial_denominator + self.tangential + self.thin_prism
        return not self.is_fisheye and not any(coefficients)

    def distort_points(self, u: Coordinates, v: Coordinates) -> tuple[Coordinates, Coordinates]:
        """Map normalized coordinates (u, v) of the pinhole image to those of the real image."""
        (fx, fy), (cx, cy), (p1, p2) = self.focal, self.center, self.tangential
        x, y = (u - cx) / fx, (v - cy) / fy
        if self.is_fisheye:
            radius = np.maximum(np.hypot(x, y), 1e-8)
            scale = np.arctan(radius) / radius
            x, y = scale * x, scale * y
        r2 = x * x + y * y
        factor = polyval(r2, (1, *self.radial)) / polyval(r2, (1, *self.radial_denominator))
        dx = 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + self.thin_prism[0] * r2
        dy = 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + self.thin_prism[1] * r2
        return fx * (factor * x + dx) + cx, fy * (factor * y + dy) + cy


def undistort_pixels(pixels: NDArray[np.uint8], lens: Lens) -> NDArray[np.uint8]:
    """Resample `pixels` [H, W, 3] to a pinhole image of the same size, magnified by `find_zoom`."""
    import cv2  # here, because it takes long to import and most data sets have no distortion

    height, width = pixels.shape[:2]
    if max(width, height) > MAX_REMAP_SIZE:
        raise InvalidInputError(
            f"undistortion needs at most {MAX_REMAP_SIZE} px per side, got {width} x {height}"
        )
    source_coords = _compute_source_coords(lens, width, height)
    result = cv2.remap(pixels, *source_coords, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(result, np.uint8)


@lru_cache(maxsize=1024)
def find_zoom(lens: Lens) -> float:
    """Find the least magnification, from 1, at which the undistorted image has no blank pixel."""
    if _is_valid_zoom(lens, 1.0):
        return 1.0
    if not _is_valid_zoom(lens, MAX_ZOOM):
        raise InvalidInputError("its lens distortion is too strong to undo; check the calibration")
    low, high = 1.0, MAX_ZOOM
    for _ in range(ZOOM_BISECTION_STEPS):
        middle = (low + high) / 2
        low, high = (low, middle) if _is_valid_zoom(lens, middle) else (middle, high)
    return high


def _is_valid_zoom(lens: Lens, zoom: float) -> bool:
    """Check that the view stays inside the image, and that the polynomial does not fold it over."""
    coords = np.linspace(-0.5, 0.5, VALIDITY_GRID_SIZE) / zoom + 0.5
    with np.errstate(all="ignore"):
        u, v = lens.distort_points(coords[None, :], coords[:, None])
        is_inside = (np.maximum(abs(u - 0.5), abs(v - 0.5)) <= 0.5 + 1e-6).all()
        return bool(is_inside and (np.diff(u, axis=1) > 0).all() and (np.diff(v, axis=0) > 0).all())


@lru_cache(maxsize=2)
def _compute_source_coords(lens: Lens, width: int, height: int) -> tuple[Coordinates, Coordinates]:
    """Return x and y [H, W] of the source of each pixel. OpenCV's pixel centers are integers."""
    u, v = (
        ((np.arange(length) + 0.5) / length - 0.5) / find_zoom(lens) + 0.5
        for length in (width, height)
    )
    x, y = lens.distort_points(u[None, :], v[:, None])
    return (width * x - 0.5).astype(np.float32), (height * y - 0.5).astype(np.float32)
