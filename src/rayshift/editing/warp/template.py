"""The whole-head template: skull, face and neck as one grid of vertices, and a plane for each ear.

Template coordinates are centimeters: x right, y up, z out of the face. The eyes are at y = 3.5,
the chin at y = -8 and the crown at y = 14.5. tools/fit_head_template.py writes the asset.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from safetensors.numpy import load_file

from rayshift.editing.warp.raster import Array, smoothstep
from rayshift.files import ASSETS_DIRECTORY

AXIS_Z = 1.0  # the vertices are stored as radii about the vertical axis through (0, 0, AXIS_Z)
SKULL_CENTER = np.array([0.0, 3.0, 1.0])
NECK_CENTER = np.array([0.0, -8.0, 0.0])
MIRROR = np.array([-1.0, 1.0, 1.0])
# The outline of the ear at positive x, from the tragus over the helix to the lobe.
EAR_OUTLINE = np.array(
    [
        [7.2, 0.3, 2.0],
        [7.5, 2.8, 1.6],
        [8.3, 4.0, 0.3],
        [9.0, 3.5, -1.0],
        [9.2, 2.0, -1.6],
        [8.8, 0.0, -1.3],
        [8.1, -1.8, 0.0],
        [7.4, -2.7, 1.0],
        [6.8, -2.0, 1.9],
    ]
)


@dataclass(frozen=True)
class HeadTemplate:
    """The mean head without ears, and where the face mesh lies on it."""

    vertices: Array  # [rows, columns, 3]; rows rise from the neck, columns circle from the back
    landmarks: Array  # [yaws, 468, 3]: the points that the face mesh marks at each measured yaw
    measured_yaws: Array  # [yaws], ascending, in degrees, as `Face.yaw` reports them

    def interpolate_landmarks(self, yaw: float) -> Array:
        """Return the points [468, 3] that the mesh of a face with this measured `yaw` marks."""
        basis = np.eye(len(self.measured_yaws))
        weights = [np.interp(yaw, self.measured_yaws, row) for row in basis]
        return np.tensordot(weights, self.landmarks, 1)


@cache
def load_head_template() -> HeadTemplate:
    """Load the bundled template."""
    stored = load_file(ASSETS_DIRECTORY / "head_template.safetensors")
    arrays = {name: array.astype(np.float64) for name, array in stored.items()}
    vertices = compute_vertices(arrays["radii"], arrays["heights"], arrays["azimuths"])
    return HeadTemplate(vertices, arrays["landmarks"], arrays["measured_yaws"])


def compute_vertices(radii: Array, heights: Array, azimuths: Array) -> Array:
    """Convert `radii` [rows, columns] at `heights` and `azimuths` (radians) to vertices."""
    y = np.broadcast_to(heights[:, None], radii.shape)
    return np.stack([radii * np.sin(azimuths), y, AXIS_Z + radii * np.cos(azimuths)], axis=-1)


def compute_normals(vertices: Array) -> Array:
    """Return the outward unit normals of a grid of `vertices` [rows, columns, 3]."""
    normals = np.cross(np.gradient(vertices, axis=1), np.gradient(vertices, axis=0))
    return normalize_vectors(normals)


def normalize_vectors(vectors: Array) -> Array:
    """Scale `vectors` [..., D] to unit length. Zero vectors stay zero."""
    lengths: Array = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.maximum(lengths, 1e-9)


def compute_neck_height(points: Array) -> Array:
    """Return the height of template `points` [..., 3] in a frame that is level with the jaw."""
    height: Array = points[..., 1] + 0.45 * np.maximum(points[..., 2], -1)
    return height


def compute_turn_weight(points: Array) -> Array:
    """Return the fraction of a turn that `points` [..., 3] follow, from 0 at the collar."""
    return smoothstep(compute_neck_height(points), -10.5, -4.5)


def compute_scalp_weight(points: Array, thickness: Array) -> Array:
    """Return 1 at template `points` [..., 3] that hair covers, and 0 on the face and the throat.

    Hair or a hat of greater `thickness` [...], in centimeters, reaches farther around the face.
    """
    _, y, z = np.moveaxis(points, -1, 0)
    reach = smoothstep(thickness, 1, 3)
    is_front = smoothstep(z - 2.5 * reach * smoothstep(y, -8, -2), 2.5, 6)
    weight: Array = 1 - is_front * smoothstep(y + 1.5 * reach, 12, 7.5)
    return weight
