"""What the Edit page is told about the faces in a photo."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from rayshift.api.edit_session import EditSession

OUTLINE_MAP_RESOLUTION = 256
OUTLINE_BAND_COUNT = 24

Point = tuple[float, float]


class FaceDescription(BaseModel):
    """One face. Positions are fractions of the photo's width and height; angles are degrees."""

    box: tuple[float, float, float, float]  # left, top, right, bottom
    outline: list[Point]  # polygon around the head, hair included
    angles: dict[str, float]  # yaw, pitch and roll


def describe_faces(session: EditSession) -> list[FaceDescription]:
    """Describe the faces, from left to right."""
    width, height = session.size
    index_map = session.get_face_index_map(OUTLINE_MAP_RESOLUTION)
    descriptions = []
    for face in session.faces:
        left, top, right, bottom = face.box
        box = (left / width, top / height, right / width, bottom / height)
        descriptions.append(
            FaceDescription(
                box=box,
                outline=trace_outline(index_map == face.index) or _get_corners(box),
                angles={"yaw": face.yaw, "pitch": face.pitch, "roll": face.roll},
            )
        )
    return descriptions


def trace_outline(mask: NDArray[np.bool_]) -> list[Point]:
    """Return a polygon that encloses a mask, made of OUTLINE_BAND_COUNT horizontal bands.

    Args:
        mask: Boolean array [H, W].

    Returns:
        Clockwise vertices (x, y) as fractions of (W, H); empty if the mask is.
    """
    height, width = mask.shape
    left_side: list[Point] = []
    right_side: list[Point] = []
    for rows in np.array_split(np.flatnonzero(mask.any(axis=1)), OUTLINE_BAND_COUNT):
        if len(rows) == 0:
            continue
        columns = np.flatnonzero(mask[rows].any(axis=0))
        for y in (rows[0] / height, (rows[-1] + 1) / height):
            left_side.append((columns[0] / width, y))
            right_side.append(((columns[-1] + 1) / width, y))
    return right_side + left_side[::-1]


def _get_corners(box: tuple[float, float, float, float]) -> list[Point]:
    left, top, right, bottom = box
    return [(left, top), (right, top), (right, bottom), (left, bottom)]
