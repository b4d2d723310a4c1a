"""SRN data sets: `<object>/rgb`, `<object>/pose` and `<object>/intrinsics.txt`. OpenCV axes."""

import re
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayshift.data.archive import Archive
from rayshift.data.index import (
    Calibration,
    DatasetIndex,
    make_camera_label,
    make_intrinsics,
    parse_array,
)
from rayshift.errors import wrap_errors
from rayshift.media.images import is_image

IMAGE_PATTERN = re.compile(r"(?P<directory>.*/|)rgb/(?P<stem>[^/]+)\.\w+")
INTRINSICS_NAME = "intrinsics.txt"
FILE_PATTERN = r"intrinsics\.txt|(?:pose|intrinsics)/[^/]+\.txt"


class _IntrinsicsFile(NamedTuple):
    """The content of an `intrinsics.txt`."""

    intrinsics: NDArray[np.float64]  # [3, 3], in pixels
    width: float
    height: float
    is_world_to_camera: bool  # the direction of the object's pose matrices


def read_index(archive: Archive) -> DatasetIndex | None:
    """Read the index of an SRN data set, or return None if `archive` has another layout."""
    candidates = map(IMAGE_PATTERN.fullmatch, filter(is_image, archive.names))
    matches = [
        match for match in candidates if match and match["directory"] + INTRINSICS_NAME in archive
    ]
    if not matches:
        return None
    read_intrinsics = cache(partial(_read_intrinsics, archive))
    index = DatasetIndex("SRN", drop_alpha=True)
    for match in matches:
        name, directory = match[0], match["directory"]
        pose_name = f"{directory}pose/{match['stem']}.txt"
        if pose_name not in archive:
            index.skipped[name] = f"{pose_name} is missing"
            continue
        with index.skip_on_error(name):
            intrinsics, width, height, is_world_to_camera = read_intrinsics(directory)
            values = archive.read_text(pose_name).split()
            pose = parse_array(values, pose_name, (16,)).reshape(4, 4)
            if is_world_to_camera:
                with wrap_errors(pose_name, np.linalg.LinAlgError):
                    pose = np.linalg.inv(pose)
            label = make_camera_label(pose, intrinsics, width, height)
            index.add_image(archive, name, label, Calibration(width, height))
    return index


def _read_intrinsics(archive: Archive, directory: str) -> _IntrinsicsFile:
    name = directory + INTRINSICS_NAME
    tokens = archive.read_text(name).split()
    with wrap_errors(name, ValueError):
        # The unused values are a zero, the center of the voxel grid and its scale.
        focal, cx, cy, _, _, _, _, _, height, width, *flags = map(float, tokens)
    return _IntrinsicsFile(make_intrinsics(focal, focal, cx, cy), width, height, any(flags))
