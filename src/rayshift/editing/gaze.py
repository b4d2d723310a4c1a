"""Where a face looks, and how far its irises must move to look elsewhere.

Directions are unit vectors in the frame of `Face.mesh`: x right, y down, z away from the camera.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rayshift.editing.eye_warp import is_eye_open, is_iris_visible
from rayshift.editing.turn import Gaze
from rayshift.perception.eyes import Eye, detect_eyes
from rayshift.perception.faces import Face

# Lengths are in units of the mean face, about 5.1 cm.
IRIS_LEVER = 0.19  # from the eyeball's center of rotation to the pupil
MEASURED_IRIS_LEVER = 0.135  # the model's landmarks of the corners partly follow the iris
# The center of an iris that looks into the camera, from the midpoint of the eye's corners in the
# head's frame. One row predicts the image's x, the other its y. Both are a robust regression on
# 260 FFHQ faces, with median residuals of 6 and 3 degrees.
CAMERA_GAZE_OFFSETS = ((0.0, 0.032, -0.082), (0.0, 0.032, -0.017))
CAMERA_GAZE_TOLERANCE = (6.0, 11.0)  # degrees; below these, a deviation is mostly that residual
MAX_EYE_ANGLES = (32.0, 20.0)  # comfortable yaw and pitch of an eye in its socket, in degrees


class IrisMotion(NamedTuple):
    """The change of the irises that redirects a gaze."""

    shift: Tensor  # (x, y) [2] in pixels, from where they would be if they turned with the head
    foreshortening: float  # their width in the result, relative to that in the photo
    shortfall: float  # degrees by which they miss the target, as eyes cannot turn that far


@dataclass(frozen=True, eq=False)
class FaceGaze:
    """The open eyes of one face, and the direction in which they look."""

    face: Face
    eyes: Sequence[Eye]
    direction: Tensor  # [3]

    @classmethod
    def measure(cls, pixels: Tensor, face: Face, device: str) -> FaceGaze | None:
        """Return the gaze of `face` in the uint8 `pixels` [3, H, W], or None if no iris is seen."""
        image = pixels.permute(1, 2, 0).numpy()
        eyes = [eye for eye in detect_eyes(pixels, face, device) if is_eye_open(eye)]
        # An open eye in shadow moves with the other one, which would otherwise squint.
        if not any(is_iris_visible(image, eye) for eye in eyes):
            return None
        offsets = [eye.iris[0] - (eye.upper_lid[0] + eye.upper_lid[-1]) / 2 for eye in eyes]
        leveling = _get_leveling_matrix(face)
        neutral = (torch.tensor(CAMERA_GAZE_OFFSETS) @ face.rotation[:, :2] @ leveling.T).diagonal()
        offset = torch.stack(offsets).mean(0) / face.scale - neutral @ leveling
        return cls(face, eyes, _complete_direction(offset / MEASURED_IRIS_LEVER))

    @property
    def angles(self) -> tuple[float, float]:
        """The yaw and pitch from the camera, in degrees, with the signs of a head's."""
        return _to_angles(self.direction)

    def compute_iris_motion(self, rotation: Tensor, gaze: Gaze) -> IrisMotion:
        """Return how irises that turned with the head must move to reach `gaze`.

        Args:
            rotation: `Face.rotation` of the turned face.
            gaze: "keep", "camera", "head", or a yaw and pitch from the camera in degrees.
        """
        direction = self.direction
        if gaze == "head":
            target = self.face.rotation @ direction @ rotation
        elif gaze == "keep":
            target = direction
        else:
            target = _from_angles(*((0.0, 0.0) if gaze == "camera" else gaze))
            low, high = CAMERA_GAZE_TOLERANCE
            weight = (math.hypot(*self.angles) - low) / (high - low)
            direction = _complete_direction(min(max(weight, 0), 1) * direction[:2])
        # Flipping y and z gives the head's frame the signs of the image's.
        flip = torch.tensor([1.0, -1.0, -1.0])
        in_head = flip * (self.face.rotation @ direction)
        requested = _to_angles(flip * (rotation @ target))
        limits = np.maximum(MAX_EYE_ANGLES, np.abs(_to_angles(in_head)))
        reached = np.clip(requested, -limits, limits).tolist()
        change = (flip * (_from_angles(*reached) - in_head)) @ rotation
        final = (flip * _from_angles(*reached)) @ rotation
        return IrisMotion(
            shift=IRIS_LEVER * self.face.scale * change[:2],
            foreshortening=math.sqrt((1 - float(final[0]) ** 2) / (1 - float(direction[0]) ** 2)),
            shortfall=math.dist(requested, reached),
        )


def _get_leveling_matrix(face: Face) -> Tensor:
    """Return the face's right and down directions in the image, as the rows of [2, 2]."""
    cos, sin = math.cos(math.radians(face.roll)), math.sin(math.radians(face.roll))
    return torch.tensor([[cos, -sin], [sin, cos]])


def _complete_direction(xy: Tensor) -> Tensor:
    xy = xy / xy.norm().clamp(min=0.9) * 0.9
    return torch.cat([xy, -(1 - xy.square().sum(0, keepdim=True)).sqrt()])


def _from_angles(yaw: float, pitch: float) -> Tensor:
    yaw, pitch = math.radians(yaw), math.radians(pitch)
    cos_pitch = math.cos(pitch)
    return torch.tensor([-math.sin(yaw) * cos_pitch, math.sin(pitch), -math.cos(yaw) * cos_pitch])


def _to_angles(direction: Tensor) -> tuple[float, float]:
    x, y, z = direction.tolist()
    return math.degrees(math.atan2(-x, -z)), math.degrees(math.atan2(y, math.hypot(x, z)))
