"""COLMAP sparse models, text or binary: world-to-camera quaternions, with OpenCV axes."""

import io
import posixpath
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayshift.core import Camera
from rayshift.data.archive import Archive
from rayshift.data.index import (
    Calibration,
    DatasetIndex,
    make_camera_label,
    make_intrinsics,
)
from rayshift.data.listing import normalize_path
from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.media.images import is_image

POINT2D_BYTES = 24  # in images.bin: x and y as float64, and the ID of a 3D point as uint64
FILE_PATTERN = r"(?:cameras|images|points3D|rigs|frames)\.(?:bin|txt)"

# The name and the parameters of each camera model, in the order of their IDs. d1 to d3 form the
# denominator of the radial factor. A model without parameters is not supported.
CAMERA_MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 d1 d2 d3",
    "FOV": "",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "THIN_PRISM_FISHEYE": "fx fy cx cy k1 k2 p1 p2 k3 k4 sx sy",
    "RAD_TAN_THIN_PRISM_FISHEYE": "",
    "SIMPLE_DIVISION": "",
    "DIVISION": "",
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fx fy cx cy",
}
MODEL_NAME_BY_ID = dict(enumerate(CAMERA_MODELS))


class ColmapCamera(NamedTuple):
    """An entry of `cameras.txt` or `cameras.bin`. Sizes and intrinsics are in pixels."""

    model_name: str
    width: int
    height: int
    parameters: dict[str, float]

    @property
    def intrinsics(self) -> NDArray[np.float64]:
        values = self.parameters
        fx, fy = (values["f"], values["f"]) if "f" in values else (values["fx"], values["fy"])
        return make_intrinsics(fx, fy, values["cx"], values["cy"])

    @property
    def calibration(self) -> Calibration:
        def get_values(*names: str) -> tuple[float, ...]:
            return tuple(self.parameters.get(name, 0.0) for name in names)

        return Calibration.from_intrinsics(
            self.intrinsics,
            self.width,
            self.height,
            radial=get_values("k1", "k2", "k3", "k4"),
            radial_denominator=get_values("d1", "d2", "d3"),
            tangential=get_values("p1", "p2"),
            thin_prism=get_values("sx", "sy"),
            is_fisheye=self.model_name.endswith("FISHEYE"),
        )


class ColmapImage(NamedTuple):
    """An entry of `images.txt` or `images.bin`."""

    name: str
    camera_id: int
    qvec: Sequence[float]  # world-to-camera rotation as a quaternion (w, x, y, z)
    tvec: Sequence[float]  # world-to-camera translation (x, y, z)


def read_index(archive: Archive) -> DatasetIndex | None:
    """Read the outermost sparse model, or return None if `archive` has none."""
    sparse_models = list(_find_sparse_models(archive))
    if not sparse_models:
        return None
    directory, extension = min(sparse_models, key=lambda model: model[0].count("/"))
    cameras, images = _read_sparse_model(archive, directory, extension)
    index = DatasetIndex("COLMAP")
    if len({model_directory for model_directory, _ in sparse_models}) > 1:
        index.warnings.append(f"found several COLMAP models; using the one in {directory or './'}")
    image_names = {normalize_path(image.name) for image in images}
    image_directory = _find_image_directory(archive, directory, image_names)
    for image in sorted(images):
        name = image_directory + normalize_path(image.name)
        with index.skip_on_error(name):
            if (camera := cameras.get(image.camera_id)) is None:
                raise InvalidInputError(
                    f"{directory}cameras.{extension} lacks camera {image.camera_id}"
                )
            pose = _compute_pose(image)
            label = make_camera_label(pose, camera.intrinsics, camera.width, camera.height)
            index.add_image(archive, name, label, camera.calibration)
    return index


def format_text_model(names: Sequence[str], cameras: Camera, resolution: int) -> dict[str, str]:
    """Format a sparse model with no 3D points.

    Args:
        names: File names of N square images.
        cameras: Their N cameras.
        resolution: Height and width of the images, in pixels.

    Returns:
        The text of `cameras.txt`, `images.txt` and `points3D.txt`, by file name.
    """
    camera_lines, image_lines = [], []
    for index, name in enumerate(names):
        camera, entry_id = cameras[index], index + 1
        (fx, _, cx), (_, fy, cy), _ = (resolution * camera.intrinsics[0]).tolist()
        world_to_camera = camera.rotation[0].double().numpy().T
        qvec = _rotation_to_quaternion(world_to_camera)
        tvec = -world_to_camera @ camera.position[0].numpy()
        pose_text = " ".join(map(str, [*qvec, *tvec]))
        camera_lines.append(f"{entry_id} PINHOLE {resolution} {resolution} {fx} {fy} {cx} {cy}\n")
        image_lines.append(f"{entry_id} {pose_text} {entry_id} {name}\n\n")
    return {
        "cameras.txt": "".join(camera_lines),
        "images.txt": "".join(image_lines),
        "points3D.txt": "",
    }


def _find_sparse_models(archive: Archive) -> Iterator[tuple[str, str]]:
    """Yield the directory prefix and the extension of each pair of cameras and images files."""
    for name in archive.names:
        for extension in ("bin", "txt"):
            if posixpath.basename(name) == f"cameras.{extension}":
                directory = name.removesuffix(f"cameras.{extension}")
                if f"{directory}images.{extension}" in archive:
                    yield directory, extension


def _find_image_directory(archive: Archive, model_directory: str, image_names: set[str]) -> str:
    """Find the prefix that `image_names` are relative to: the nearest, preferably `images/`."""
    candidates: set[str] = set()
    for name in filter(is_image, archive.names):
        starts = [0, *(index + 1 for index, character in enumerate(name) if character == "/")]
        candidates.update(name[:start] for start in starts if name[start:] in image_names)

    def get_sort_key(directory: str) -> tuple[int, bool, str]:
        common_path = posixpath.commonpath([directory, model_directory])
        return -len(common_path), not directory.endswith("images/"), directory

    return min(candidates, key=get_sort_key, default="images/")


def _read_sparse_model(
    archive: Archive, directory: str, extension: str
) -> tuple[dict[int, ColmapCamera], list[ColmapImage]]:
    """Return the cameras by ID, and the images."""
    cameras_path, images_path = f"{directory}cameras.{extension}", f"{directory}images.{extension}"
    if extension == "bin":
        cameras = _parse_binary_cameras(archive.read_bytes(cameras_path))
        images = _parse_binary_images(archive.read_bytes(images_path))
    else:
        cameras = _parse_text_cameras(archive.read_text(cameras_path))
        images = _parse_text_images(archive.read_text(images_path))
    # The parsers are generators, so they run and raise only here.
    with wrap_errors(cameras_path, struct.error, ValueError):
        camera_by_id = dict(cameras)
    with wrap_errors(images_path, struct.error, ValueError, OverflowError):
        return camera_by_id, list(images)


def _get_parameter_names(model_name: str) -> list[str]:
    if parameter_names := CAMERA_MODELS.get(model_name, "").split():
        return parameter_names
    raise InvalidInputError(
        f"camera model {model_name} is not supported; run colmap image_undistorter first"
    )


def _iter_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that is not a comment, with its line number."""
    for line_number, line in enumerate(map(str.strip, text.splitlines()), start=1):
        if not line.startswith("#"):
            yield line_number, line


def _parse_text_cameras(text: str) -> Iterator[tuple[int, ColmapCamera]]:
    for line_number, line in _iter_lines(text):
        if not line:
            continue
        with wrap_errors(f"line {line_number}", ValueError):
            camera_id, model_name, width, height, *values = line.split()
            names = _get_parameter_names(model_name)
            if len(values) != len(names):
                raise InvalidInputError(
                    f"a {model_name} camera has {len(names)} parameters, got {len(values)}"
                )
            parameters = dict(zip(names, map(float, values), strict=True))
            yield int(camera_id), ColmapCamera(model_name, int(width), int(height), parameters)


def _parse_text_images(text: str) -> Iterator[ColmapImage]:
    """Each image is followed by a line of 2D points. If that is empty, editors may remove it."""
    expects_points = False
    for line_number, line in _iter_lines(text):
        if not line or (expects_points and not is_image(line)):
            expects_points = False
            continue
        with wrap_errors(f"line {line_number}", ValueError):
            _, qw, qx, qy, qz, tx, ty, tz, camera_id, name = line.split(maxsplit=9)
            qvec = [float(value) for value in (qw, qx, qy, qz)]
            tvec = [float(value) for value in (tx, ty, tz)]
            yield ColmapImage(name, int(camera_id), qvec, tvec)
        expects_points = True


def _read_struct(stream: io.BytesIO, struct_format: str) -> tuple[Any, ...]:
    little_endian_format = f"<{struct_format}"
    return struct.unpack(little_endian_format, stream.read(struct.calcsize(little_endian_format)))


def _parse_binary_cameras(content: bytes) -> Iterator[tuple[int, ColmapCamera]]:
    stream = io.BytesIO(content)
    (camera_count,) = _read_struct(stream, "Q")
    for _ in range(camera_count):
        camera_id, model_id, width, height = _read_struct(stream, "IiQQ")
        model_name = MODEL_NAME_BY_ID.get(model_id, str(model_id))
        names = _get_parameter_names(model_name)
        parameters = dict(zip(names, _read_struct(stream, f"{len(names)}d"), strict=True))
        yield camera_id, ColmapCamera(model_name, width, height, parameters)


def _parse_binary_images(content: bytes) -> Iterator[ColmapImage]:
    stream = io.BytesIO(content)
    (image_count,) = _read_struct(stream, "Q")
    for _ in range(image_count):
        _, *qvec = _read_struct(stream, "I4d")
        *tvec, camera_id = _read_struct(stream, "3dI")
        name_length = content.index(b"\0", stream.tell()) - stream.tell()
        name, point_count = _read_struct(stream, f"{name_length}sxQ")
        stream.seek(POINT2D_BYTES * point_count, io.SEEK_CUR)
        yield ColmapImage(name.decode(), camera_id, qvec, tvec)


def _compute_pose(image: ColmapImage) -> NDArray[np.float64]:
    """Compute the camera-to-world matrix [3, 4] of `image`."""
    if not (np.isfinite([*image.qvec, *image.tvec]).all() and any(image.qvec)):
        raise InvalidInputError("its pose has a number that is not finite, or a zero quaternion")
    w, x, y, z = np.divide(image.qvec, np.linalg.norm(image.qvec))
    skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    camera_to_world = (np.eye(3) + 2 * w * skew + 2 * skew @ skew).T
    return np.column_stack([camera_to_world, -camera_to_world @ image.tvec])


def _rotation_to_quaternion(rotation: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert a rotation [3, 3] to a quaternion (w, x, y, z).

    It is computed as an eigenvector, which is stable at every angle (Bar-Itzhack 2000).
    """
    trace = np.trace(rotation)
    axis = (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]]
    matrix = np.block([[trace, axis], [axis[:, None], rotation + rotation.T - trace * np.eye(3)]])
    return np.linalg.eigh(matrix).eigenvectors[:, -1]
