"""Decides whether a turn can be done well, and finds the largest one that can."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rayshift.editing.warp.field import Warp, compute_warp
from rayshift.editing.warp.head import Head
from rayshift.editing.warp.raster import sample_map

type Angles = tuple[float, float, float]  # yaw, pitch and roll, in degrees

AXES = ("yaw", "pitch", "roll")
MAX_TURNS = (45.0, 16.0, 20.0)  # degrees
POSE_LIMITS = ((-36.0, 36.0), (-18.0, 28.0), (-45.0, 45.0))  # degrees; a photo may lie beyond them
MAX_PROFILE_TURN = 3.0  # degrees of yaw or pitch
STEEP_YAW, MAX_STEEP_TURN = 34.5, 15.0  # degrees; beyond the first, a face turns by the second
OBLIQUE_YAW, MAX_OBLIQUE_TURN = 10.0, 20.0  # likewise, toward a side whose ear is not mirrored
MAX_OCCLUDED_CHIN_TURN = 20.0  # degrees of yaw
MAX_GUESSED_FRACTION = 0.38
MAX_FRAME_OFFSET = 2.2  # cm by which the photo's edge holds the person back
MAX_CROPPED_FRACTION = 0.1  # of the face's landmarks, which a turn may move out of the photo
MAX_DISTORTION = 0.45  # cm between the warped features and those of a rigid head
ANGLE_TOLERANCE = 3.0  # degrees, between the requested and the measured turn
RELATIVE_ANGLE_TOLERANCE = 0.25


class ReliableRange(NamedTuple):
    """The (low, high) limits of a relative turn about each axis alone, in whole degrees."""

    yaw: tuple[float, float]
    pitch: tuple[float, float]
    roll: tuple[float, float]


def find_turn_problem(head: Head, angles: Angles) -> str | None:
    """Return why a turn by `angles` would look wrong, as a clause, or None if it would not."""
    if not any(angles):
        return None
    face = head.face
    if face.is_profile and max(abs(angles[0]), abs(angles[1])) > MAX_PROFILE_TURN:
        return "the face is in profile, so the photo lacks half of it"
    if abs(face.yaw) > STEEP_YAW and abs(angles[0]) > MAX_STEEP_TURN:
        return f"at a yaw of {face.yaw:.0f}°, the photo lacks the far side of the nose and mouth"
    turn_to_far_side = -np.sign(face.yaw) * angles[0]
    is_stretched = head.compute_ear_mirror_strength(angles[0]) == 0
    if is_stretched and abs(face.yaw) > OBLIQUE_YAW and turn_to_far_side > MAX_OBLIQUE_TURN:
        return f"at a yaw of {face.yaw:.0f}°, the photo shows too little of the far cheek"
    if abs(angles[0]) > MAX_OCCLUDED_CHIN_TURN and head.obstacles.chin_occluder.any():
        return "an object in front of the chin, such as a microphone, would be distorted"
    pose = (face.yaw, face.pitch, face.roll)
    for axis, before, turn, max_turn, (low, high) in zip(
        AXES, pose, angles, MAX_TURNS, POSE_LIMITS, strict=True
    ):
        if not min(low, before) <= before + turn <= max(high, before):
            return f"{axis} would reach {before + turn:.0f}°, outside {low:.0f}° to {high:.0f}°"
        if abs(turn) > max_turn:
            return f"{axis} would change by {turn:.0f}°, more than {max_turn:.0f}°"
    warp = compute_warp(head, *angles, is_draft=True)
    if warp.guessed_fraction > MAX_GUESSED_FRACTION:
        return (
            f"{warp.guessed_fraction:.0%} of the head would be guessed, "
            f"more than {MAX_GUESSED_FRACTION:.0%}"
        )
    if np.abs(warp.frame_offsets).max() > MAX_FRAME_OFFSET:
        return "too much of the head would have to enter from beyond the photo's edge"
    if _measure_cropped_fraction(warp) > MAX_CROPPED_FRACTION:
        return "the eyes, nose or mouth would move beyond the photo's edge"
    if measure_distortion(warp) > MAX_DISTORTION:
        return "the face would be distorted by a hand, by the keep mask or by the photo's edge"
    return None


def find_measurement_problem(requested: Angles, measured: Angles | None) -> str | None:
    """Return how a result's `measured` turn misses the `requested` one, or None if it does not.

    `measured` is None if no face was found in the result.
    """
    if measured is None:
        return "no face is found in the result"
    tolerance = max(ANGLE_TOLERANCE, RELATIVE_ANGLE_TOLERANCE * max(map(abs, requested))) + 2
    for axis, expected, actual in zip(AXES, requested, measured, strict=True):
        if abs(actual - expected) > tolerance:
            return f"{axis} changed by {actual:.0f}° instead of {expected:.0f}°"
    return None


def find_largest_turn(head: Head, angles: Angles) -> Angles:
    """Return the largest turn in the direction of `angles` that passes, in whole degrees."""
    largest = max(map(abs, angles))

    def scale_angles(degrees: int) -> Angles:
        yaw, pitch, roll = (float(round(angle * degrees / largest)) for angle in angles)
        return yaw, pitch, roll

    if largest == 0:
        return angles
    limit = int(min(largest, max(MAX_TURNS)))
    return scale_angles(_bisect(lambda n: find_turn_problem(head, scale_angles(n)) is None, limit))


def find_reliable_range(head: Head) -> ReliableRange:
    """Return the turns about one axis at a time for which `find_turn_problem` finds nothing."""

    def find_limit(axis: int, sign: int) -> float:
        yaw, pitch, roll = (sign * MAX_TURNS[axis] * np.eye(3)[axis]).tolist()
        return find_largest_turn(head, (yaw, pitch, roll))[axis]

    return ReliableRange(*((find_limit(axis, -1), find_limit(axis, 1)) for axis in range(3)))


def measure_distortion(warp: Warp) -> float:
    """Return how far the warp takes the visible features from their rigid positions, in cm."""
    head = warp.head
    points = head.shape.project_points(head.shape.landmarks)
    is_inner = sample_map(head.face_distance, points[:, :2]) < -1.5
    is_inner &= sample_map(head.is_in_photo, points[:, :2]) > 0.5
    is_inner &= sample_map(head.glasses, points[:, :2]) < 0.05
    if not is_inner.any():
        return 0.0
    points = points[is_inner]
    points[:, 2] = sample_map(head.depth, points[:, :2])
    errors = warp.move_points(points[:, :2]) - warp.motion.move_points(points)[:, :2]
    return float(np.percentile(np.linalg.norm(errors - np.median(errors, axis=0), axis=1), 95))


def _measure_cropped_fraction(warp: Warp) -> float:
    """Return the fraction of the face's landmarks that the warp moves out of the photo."""
    before, after = (
        ((points >= 0) & (points <= warp.head.image_size)).all(1).mean()
        for points in (face.mesh[:, :2].numpy() for face in (warp.head.face, warp.face))
    )
    return float(before - after)


def _bisect(is_acceptable: Callable[[int], bool], limit: int) -> int:
    """Return the largest acceptable integer up to `limit`, given that 0 is acceptable."""
    low, high, candidate = 0, limit, limit
    while low < high:
        low, high = (candidate, high) if is_acceptable(candidate) else (low, candidate - 1)
        candidate = (low + high + 1) // 2
    return low
