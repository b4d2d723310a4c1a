"""The rigid motion of a head, split into a turn out of the image plane and a spin within it.

In an orthographic view, a rotation about an axis in the image plane moves every point along one
direction. The scan frame is the canvas, rotated so that near points move along its positive x.
There the turn is a scalar displacement, and each row can be inverted by itself.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from rayshift.editing.warp.head import Head
from rayshift.editing.warp.raster import Array, smoothstep

PIVOT = np.array([0.0, -3.0, 0.0])  # of yaw and pitch, in template coordinates
SPIN_PIVOT = np.array([0.0, -3.5, 1.5])
CONTACT_PULL = 0.6  # fraction of the way from the pivots to a point of contact
CHIN_OCCLUDER_PULL = 0.25  # the chin is so far forward that more would move the head off the neck
# With the template's own depth, a yaw of 15 degrees measures 12.4 and a pitch of 10 measures 8.5,
# so the face is deepened by these fractions. They fade out in a turned face, which shows its depth.
YAW_RELIEF, PITCH_RELIEF, RELIEF_YAWS = 0.17, 0.1, (22.0, 3.0)
COVERED_RELIEF = 0.1  # added where hair hides the face's edge, which would show the turn
NEUTRAL_PITCH = 5.0  # degrees that a level head measures; a yaw turns about its vertical
TEMPLATE_TO_IMAGE = np.diag([1.0, -1.0, -1.0])


@dataclass(frozen=True)
class Motion:
    """A rotation of a head. Angles are in radians."""

    rotation: Array  # [3, 3], in the canvas's axes
    angle: float  # of the turn, not negative
    axes: Array  # [3, 3]: the scan frame's axes as rows, in the canvas's axes
    spin: float  # clockwise, applied after the turn
    pivot: Array  # [3], of the turn, in the scan frame
    spin_pivot: Array  # [2], in canvas coordinates
    depth_scale: float  # of whatever lies in front of the pivot

    def compute_displacement(self, x: Array, z: Array, weight: Array | float = 1.0) -> Array:
        """Return the motion along x of scan frame points that follow `weight` of the turn."""
        angle = weight * self.angle
        depth = self._scale_depth(z - self.pivot[2])
        shift: Array = (x - self.pivot[0]) * (np.cos(angle) - 1) - depth * np.sin(angle)
        return shift

    def move_points(self, points: Array) -> Array:
        """Move canvas `points` [N, 3] rigidly."""
        turn = Rotation.from_euler("y", -self.angle).as_matrix()
        offsets = points @ self.axes.T - self.pivot
        offsets[:, 2] = self._scale_depth(offsets[:, 2])
        turned = (offsets @ turn.T + self.pivot) @ self.axes
        spin, pivot = Rotation.from_euler("z", self.spin).as_matrix(), np.append(self.spin_pivot, 0)
        moved: Array = (turned - pivot) @ spin.T + pivot
        return moved

    def _scale_depth(self, depth: Array) -> Array:
        scaled: Array = depth + (self.depth_scale - 1) * np.minimum(depth, 0)
        return scaled


def compute_rotation(head: Head, yaw: float, pitch: float, roll: float) -> Array:
    """Return the rotation [3, 3] in the canvas's axes that changes the face's angles."""
    face, leveling = head.face, np.eye(3)
    leveling[:2, :2] = head.canvas.axes.numpy()
    pose = np.array([face.yaw, face.pitch - NEUTRAL_PITCH, face.roll])
    before = _compose_pose(*pose)
    after = _compose_pose(*(pose + np.array([yaw, pitch, roll])))
    rotation: Array = leveling @ after @ before.T @ leveling.T
    return rotation


def decompose_rotation(head: Head, rotation: Array) -> Motion:
    """Split `rotation` [3, 3] into a turn and a spin about the head's pivots."""
    angle = math.acos(np.clip(rotation[2, 2], -1, 1))
    heading = math.atan2(rotation[2, 1], rotation[2, 0]) if angle > 1e-5 else 0.0
    axes = Rotation.from_euler("z", heading).as_matrix().T
    turn = axes.T @ Rotation.from_euler("y", -angle).as_matrix() @ axes
    spin = rotation @ turn.T
    pivot, spin_pivot = head.shape.project_points(np.stack([PIVOT, SPIN_PIVOT]))
    if head.contact_point is not None:  # a head that rests on a hand turns about a point near it
        pull = CHIN_OCCLUDER_PULL if head.obstacles.chin_occluder.any() else CONTACT_PULL
        pivot += pull * (head.contact_point - pivot)
        spin_pivot += pull * (head.contact_point - spin_pivot)
    exposure = (head.ears[0].exposure + head.ears[1].exposure) / 2
    yaw_relief = YAW_RELIEF + COVERED_RELIEF * (1 - exposure)
    relief = yaw_relief * math.cos(heading) ** 2 + PITCH_RELIEF * math.sin(heading) ** 2
    depth_scale = 1 + relief * float(smoothstep(abs(head.face.yaw), *RELIEF_YAWS))
    spin_angle = math.atan2(spin[1, 0], spin[0, 0])
    return Motion(rotation, angle, axes, spin_angle, axes @ pivot, spin_pivot[:2], depth_scale)


def _compose_pose(yaw: float, pitch: float, roll: float) -> Array:
    """Return the rotation from the head's axes to the image's, for angles as in `Face`."""
    pose: Array = Rotation.from_euler("yxz", [-yaw, pitch, roll], degrees=True).as_matrix()
    return TEMPLATE_TO_IMAGE @ pose
