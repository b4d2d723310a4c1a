"""`transforms.json` of NeRF's Blender scenes, instant-ngp and nerfstudio, with OpenGL axes."""

import json
import math
import posixpath
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pydantic import BaseModel, FiniteFloat, ValidationError

from rayshift.core import Camera
from rayshift.data.archive import Archive
from rayshift.data.index import (
    Calibration,
    DatasetIndex,
    convert_opengl_pose,
    make_camera_label,
    make_intrinsics,
    parse_pose,
)
from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.media.images import is_image, read_geometry

INDEX_NAME = "transforms.json"
TRAINING_INDEX_NAME = "transforms_train.json"
HELD_OUT_INDEX_NAMES = {"validation": "transforms_val.json", "test": "transforms_test.json"}
FILE_PATTERN = r"transforms(?:_train|_val|_test)?\.json"
# nerfstudio's names. FULL_OPENCV is not one: its k4 has another meaning.
PERSPECTIVE_MODELS = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV")
FISHEYE_MODELS = ("OPENCV_FISHEYE",)
# Keys by which instant-ngp selects a projection that cannot be undistorted here.
UNSUPPORTED_LENS_KEYS = ("ftheta_p0", "latlong", "equirectangular", "orthographic")


class _Scene(BaseModel):
    """The top-level keys that are not defaults of the frames. The splits are nerfstudio's."""

    frames: list[dict[str, Any]]
    train_filenames: list[str] | None = None
    val_filenames: list[str] = []
    test_filenames: list[str] = []


class _FrameEntry(BaseModel):
    """An entry of `frames`, merged with the top-level keys. Other keys are ignored."""

    transform_matrix: list[Any]  # camera-to-world
    # Image size, focal lengths and principal point, in pixels.
    w: float | None = None
    h: float | None = None
    fl_x: float | None = None
    fl_y: float | None = None
    cx: float | None = None
    cy: float | None = None
    # Fields of view in radians, which apply where the focal length is missing.
    camera_angle_x: FiniteFloat | None = None
    camera_angle_y: FiniteFloat | None = None
    # instant-ngp's fields of view in degrees, which take precedence over the focal length.
    x_fov: FiniteFloat | None = None
    y_fov: FiniteFloat | None = None
    camera_model: str = "OPENCV"
    is_fisheye: bool | None = None
    # Radial and tangential distortion coefficients.
    k1: float = 0.0
    k2: float = 0.0
    k3: float = 0.0
    k4: float = 0.0
    p1: float = 0.0
    p2: float = 0.0
    distortion_params: tuple[float, float, float, float, float, float] | None = None  # all six


def read_index(archive: Archive) -> DatasetIndex | None:
    """Read the training frames of every scene, or return None if `archive` has no scene."""
    index_path_by_directory: dict[str, str] = {}
    for name in archive.names:
        directory, file_name = posixpath.split(name)
        # Next to TRAINING_INDEX_NAME, INDEX_NAME holds all splits.
        if file_name == TRAINING_INDEX_NAME and not archive.as_v1:
            index_path_by_directory[directory] = name
        elif file_name in (INDEX_NAME, TRAINING_INDEX_NAME):
            index_path_by_directory.setdefault(directory, name)
    if not index_path_by_directory:
        return None
    index = DatasetIndex(INDEX_NAME)
    name_by_stem = {posixpath.splitext(name)[0]: name for name in filter(is_image, archive.names)}
    for index_path in index_path_by_directory.values():
        resolve_name = partial(_resolve_image_name, archive, name_by_stem, index_path)
        scene, defaults = _read_scene(archive, index_path)
        names = [resolve_name(frame["file_path"]) for frame in scene.frames]
        held_out: dict[str, str] = {}
        if not archive.as_v1:
            held_out = _find_held_out_images(archive, index_path, scene, names, resolve_name)
        index.skipped |= held_out
        for name, frame in zip(names, scene.frames, strict=True):
            if name not in held_out:
                with index.skip_on_error(name), wrap_errors(index_path):
                    _add_frame(index, archive, name, _parse_frame(defaults | frame))
    return index


def format_transforms(names: Sequence[str], cameras: Camera, resolution: int) -> str:
    """Return the `transforms.json` of N square images of `resolution` pixels with N `cameras`."""
    frames: list[dict[str, Any]] = []
    poses = cameras.pose.tolist()
    for name, pose, intrinsics in zip(names, poses, cameras.intrinsics, strict=True):
        (fx, _, cx), (_, fy, cy), _ = (resolution * intrinsics).tolist()
        frames.append(
            {
                "file_path": name,
                "transform_matrix": convert_opengl_pose(pose).tolist(),
                "fl_x": fx,
                "fl_y": fy,
                "cx": cx,
                "cy": cy,
            }
        )
    field_of_view = 2 * math.atan(resolution / 2 / frames[-1]["fl_x"])
    scene = {"camera_angle_x": field_of_view, "w": resolution, "h": resolution, "frames": frames}
    return json.dumps(scene, indent=1)


def _read_scene(archive: Archive, path: str) -> tuple[_Scene, dict[str, Any]]:
    """Return the frames and splits, and all top-level keys as defaults of the frames."""
    content = archive.read_bytes(path)
    with wrap_errors(path, ValueError, RecursionError):
        document = json.loads(content)
    with wrap_errors(path):
        if not isinstance(document, dict):
            raise InvalidInputError('expected a JSON object with the key "frames"')
        scene = _validate_model(_Scene, document)
        for position, frame in enumerate(scene.frames):
            if not isinstance(frame.get("file_path"), str):
                raise InvalidInputError(f"frame {position} must have a string as file_path")
    return scene, document


def _validate_model[Model: BaseModel](model: type[Model], values: dict[str, Any]) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InvalidInputError(f"{first_error['loc'][0]}: {first_error['msg']}") from error


def _resolve_image_name(
    archive: Archive, name_by_stem: dict[str, str], index_path: str, file_path: str
) -> str:
    name = archive.resolve_path(index_path, file_path)
    return name if name in archive else name_by_stem.get(name, name)  # Blender omits the suffix


def _find_held_out_images(
    archive: Archive,
    index_path: str,
    scene: _Scene,
    frame_names: list[str],
    resolve_name: Callable[[str], str],
) -> dict[str, str]:
    """Return the reason for each image of a scene that is not in its training split."""
    file_paths = {"validation": list(scene.val_filenames), "test": list(scene.test_filenames)}
    for split, file_name in HELD_OUT_INDEX_NAMES.items():
        if (path := archive.resolve_path(index_path, file_name)) in archive:
            frames = _read_scene(archive, path)[0].frames
            file_paths[split] += [frame["file_path"] for frame in frames]
    reasons = {
        resolve_name(file_path): f"it is in the {split} split"
        for split in file_paths
        for file_path in file_paths[split]
    }
    # An explicit training split decides, also for an image that is in another split too.
    if scene.train_filenames is not None:
        reasons = dict.fromkeys(frame_names, "it is not in train_filenames") | reasons
        training_names = set(map(resolve_name, scene.train_filenames))
    else:
        training_names = set(frame_names if index_path.endswith(TRAINING_INDEX_NAME) else ())
    return {name: reason for name, reason in reasons.items() if name not in training_names}


def _parse_frame(values: dict[str, Any]) -> _FrameEntry:
    frame = _validate_model(_FrameEntry, values)
    model = next((key for key in UNSUPPORTED_LENS_KEYS if key in values), frame.camera_model)
    if model not in PERSPECTIVE_MODELS + FISHEYE_MODELS:
        raise InvalidInputError(
            f"the camera model {model} is not supported; undistort the images first"
        )
    return frame


def _add_frame(index: DatasetIndex, archive: Archive, name: str, frame: _FrameEntry) -> None:
    width, height = frame.w, frame.h
    if width is None or height is None:
        width, height = _read_image_size(archive, name)
    fx = _resolve_focal_length(frame.x_fov, frame.fl_x, frame.camera_angle_x, width, archive.as_v1)
    fy = _resolve_focal_length(frame.y_fov, frame.fl_y, frame.camera_angle_y, height, archive.as_v1)
    if not (fx or fy):
        raise InvalidInputError("a frame needs a nonzero fl_x, camera_angle_x or x_fov")
    cx = width / 2 if frame.cx is None else frame.cx
    cy = height / 2 if frame.cy is None else frame.cy
    intrinsics = make_intrinsics(fx or fy, fy or fx, cx, cy)
    pose = convert_opengl_pose(parse_pose(frame.transform_matrix, "transform_matrix"))
    coefficients = (frame.k1, frame.k2, frame.k3, frame.k4, frame.p1, frame.p2)
    *radial, p1, p2 = frame.distortion_params or coefficients
    calibration = Calibration.from_intrinsics(
        intrinsics,
        width,
        height,
        radial=tuple(radial),
        tangential=(p1, p2),
        is_fisheye=frame.is_fisheye or frame.camera_model in FISHEYE_MODELS,
    )
    index.add_image(archive, name, make_camera_label(pose, intrinsics, width, height), calibration)


def _read_image_size(archive: Archive, name: str) -> tuple[int, int]:
    """Read the stored width and height: the NeRF tools ignore the EXIF orientation."""
    if name not in archive:
        return 1, 1  # any size will do, because `DatasetIndex.add_image` skips a missing image
    geometry = read_geometry(archive.read_bytes(name), name)
    return geometry.size if archive.as_v1 else geometry.stored_size


def _resolve_focal_length(
    degrees: float | None, pixels: float | None, radians: float | None, size: float, as_v1: bool
) -> float:
    """Return the focal length in pixels from the first of its forms that is given, or else 0."""
    if degrees and not as_v1:
        radians = math.radians(degrees)
    elif pixels:
        return pixels
    tangent = math.tan((radians or 0.0) / 2)
    return size / 2 / tangent if tangent else 0.0
