"""GRAF's CARLA data set: `<stem>_extrinsics.npy` with OpenGL axes, and one `intrinsics.npy`."""

import io
import posixpath
from tokenize import TokenError

import numpy as np
from numpy.typing import NDArray

from rayshift.data.archive import Archive
from rayshift.data.index import (
    DatasetIndex,
    convert_opengl_pose,
    make_camera_label,
    parse_pose,
)
from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.media.images import is_image

POSE_SUFFIX = "_extrinsics.npy"
INTRINSICS_NAME = "intrinsics.npy"
FILE_PATTERN = r"[^/]*_extrinsics\.npy|intrinsics\.npy"


def read_index(archive: Archive) -> DatasetIndex | None:
    """Read the index of a CARLA data set, or return None if `archive` has no pose files."""
    pose_paths = {
        posixpath.basename(name): name for name in archive.names if name.endswith(POSE_SUFFIX)
    }
    if not pose_paths:
        return None
    intrinsics_path = archive.resolve_path(min(pose_paths.values()), INTRINSICS_NAME)
    intrinsics = _read_intrinsics(archive, intrinsics_path)
    # The intrinsics are in pixels of the full-size renders, whose principal point is the center.
    width, height = 2 * intrinsics[:2, 2]
    index = DatasetIndex("CARLA")
    for name in filter(is_image, archive.names):
        pose_name = posixpath.splitext(posixpath.basename(name))[0] + POSE_SUFFIX
        if pose_name not in pose_paths:
            index.skipped[name] = f"{pose_name} is missing"
            continue
        with index.skip_on_error(name):
            pose = parse_pose(_read_array(archive, pose_paths[pose_name]), pose_name)
            label = make_camera_label(convert_opengl_pose(pose), intrinsics, width, height)
            index.add_image(archive, name, label)
    return index


def _read_intrinsics(archive: Archive, name: str) -> NDArray[np.float64]:
    matrix = _read_array(archive, name).squeeze()
    if matrix.ndim != 2 or min(matrix.shape) < 3:
        raise InvalidInputError(f"{name} must hold a 3 x 3 matrix, got shape {list(matrix.shape)}")
    return matrix[:3, :3]


def _read_array(archive: Archive, name: str) -> NDArray[np.float64]:
    content = archive.read_bytes(name)
    with wrap_errors(name, ValueError, TypeError, EOFError, OverflowError, TokenError):
        return np.asarray(np.load(io.BytesIO(content), allow_pickle=False), dtype=np.float64)
