"""Fitting a rig to the cameras of a data set, and detecting common errors in them."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from rayshift.core import Camera, Rig
from rayshift.core.rig import Vector

MIN_SNAP_COSINE = 0.95  # a direction within 18° of a world axis is snapped to that axis
# The cameras orbit the origin if the standard deviation of their distance from it, plus the
# distance of their look-at point over LOOK_AT_DIVISOR, is below this fraction of the mean distance.
ORIGIN_TOLERANCE = 0.05
LOOK_AT_DIVISOR = 5
MIN_FRONT_NORM = 0.3  # a shorter mean direction means that the cameras surround the subject
CAMERA_UP_WEIGHT = 0.05  # weight of the cameras' mean up vector in the estimate of the world's
LOOK_AT_REGULARIZATION = 1e-6
MIN_LOOK_AT_DISTANCE = 1e-4  # world units
MIN_POSE_STD = 1e-4  # poses that vary less are considered identical
# Larger normalized intrinsics are assumed to be in pixels.
MAX_FOCAL_LENGTH = 100.0
MAX_PRINCIPAL_POINT = 4.0
RIG_DECIMALS = 5


def fit_rig(camera: Camera) -> Rig:
    """Fit a rig to N cameras, in their own world frame.

    Returns:
        A rig with the cameras' median intrinsics, whose ranges cover their angles and distances.
    """
    pivot = estimate_look_at_point(camera)
    distance = camera.position.norm(dim=1)
    deviation = distance.std(correction=0) + pivot.norm() / LOOK_AT_DIVISOR
    orbits_origin = bool(deviation < ORIGIN_TOLERANCE * distance.mean())
    center = torch.zeros(3) if orbits_origin else pivot

    # A world frame that is centered on the subject was designed, so its axes are preferred.
    up = _estimate_up_vector(camera, prefer_world_axis=orbits_origin)
    horizontal_projection = torch.eye(3) - torch.outer(up, up)
    front = normalize((camera.position - center) @ horizontal_projection, dim=1).mean(0)
    if front.norm() < MIN_FRONT_NORM:
        # Choose the front so that mirroring negates x, as in EG3D.
        front = horizontal_projection[2 if abs(up[1]) > abs(up[2]) else 1]
    front = _snap_to_axis(front, min_cosine=0 if orbits_origin else MIN_SNAP_COSINE)
    front = normalize(horizontal_projection @ front, dim=0)

    intrinsics = camera.intrinsics.contiguous().median(0).values
    focal, cx, cy = _to_vector(torch.stack([intrinsics[0, 0], intrinsics[0, 2], intrinsics[1, 2]]))
    rig = Rig(
        up=_to_vector(up),
        front=_to_vector(front),
        center=_to_vector(center),
        pivot=_to_vector(pivot),
        focal=focal,
        principal=(cx, cy),
    )
    return rig.fit_ranges(camera)


def estimate_look_at_point(camera: Camera) -> Tensor:
    """Find the point with the least squared distance to the optical axes of N cameras.

    Returns:
        World coordinates [3]. If the axes are parallel, the solution nearest to the origin.
    """
    forward, position = camera.forward.double(), camera.position.double()
    projections = torch.eye(3) - forward[:, :, None] * forward[:, None, :]  # [N, 3, 3]
    normal_matrix = projections.mean(0) + LOOK_AT_REGULARIZATION * torch.eye(3)
    target = (projections @ position[..., None]).mean(0)[:, 0]
    point: Tensor = torch.linalg.solve(normal_matrix, target)
    if (position - point).norm(dim=1).mean() <= MIN_LOOK_AT_DISTANCE:
        # The solution coincides with the cameras, which would give the rig a radius of 0.
        point = point + forward.mean(0)
    return point.float()


def get_invalid_camera_masks(camera: Camera) -> dict[str, Tensor]:
    """Extend `Camera.get_invalid_masks` with a check for intrinsics in pixels.

    Returns:
        For the description of each error, a boolean mask [N] of the cameras that have it.
    """
    focal_length, principal_point = camera.intrinsics[:, 0, 0], camera.intrinsics[:, :2, 2]
    is_in_pixels = (focal_length > MAX_FOCAL_LENGTH) | (
        principal_point.abs().amax(1) > MAX_PRINCIPAL_POINT
    )
    description = (
        "has intrinsics in pixels: divide the first row by the width, the second by the height"
    )
    return {**camera.get_invalid_masks(), description: is_in_pixels}


def get_camera_warnings(camera: Camera) -> list[str]:
    """Describe properties of valid cameras that usually indicate a wrong convention."""
    faces_away = ((estimate_look_at_point(camera) - camera.position) * camera.forward).sum(1) < 0
    if faces_away.float().mean() > 0.5:
        return [
            f"{int(faces_away.sum())} cameras face away from the subject: if they have OpenGL "
            "axes, negate the second and third columns of each pose"
        ]
    if len(camera) > 1 and camera.pose.std(0).max() < MIN_POSE_STD:
        return ["all cameras are identical: the poses may be world-to-camera, or placeholders"]
    return []


def _estimate_up_vector(camera: Camera, prefer_world_axis: bool) -> Tensor:
    """Estimate the world's up vector [3], assuming that the cameras have no roll.

    It is the direction most nearly perpendicular to all camera x axes. Where that is ambiguous,
    the cameras' mean up vector decides.
    """
    right, mean_camera_up = camera.rotation[..., 0], -camera.rotation[..., 1].mean(0)
    cost = right.T @ right / len(camera)
    cost = cost - CAMERA_UP_WEIGHT * torch.outer(mean_camera_up, mean_camera_up)
    up = torch.linalg.eigh(cost).eigenvectors[:, 0]
    if prefer_world_axis and cost.diagonal().min() < 0:
        up = torch.eye(3)[cost.diagonal().argmin()]
    return _snap_to_axis(up if up @ mean_camera_up > 0 else -up, MIN_SNAP_COSINE)


def _snap_to_axis(direction: Tensor, min_cosine: float) -> Tensor:
    """Normalize `direction` [3], and replace it by a signed world axis within `min_cosine`."""
    direction = normalize(direction, dim=0)
    axis = torch.eye(3)[direction.abs().argmax()] * direction.sign()
    return axis if axis @ direction > min_cosine else direction


def _to_vector(values: Tensor) -> Vector:
    # Adding 0.0 converts -0.0 to 0.0.
    x, y, z = (round(value, RIG_DECIMALS) + 0.0 for value in values.tolist())
    return x, y, z
