"""The index that each format reader returns, and the conversions that the readers share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from rayshift.core import Camera, ModelCard, Rig
from rayshift.data.archive import Archive
from rayshift.data.cameras import get_invalid_camera_masks
from rayshift.data.lens import Lens
from rayshift.errors import InvalidInputError, RayshiftError, wrap_errors

# EG3D's camera label [25]: the camera-to-world pose, then the normalized intrinsics, row by row.
CameraLabel = NDArray[np.float32]
CAMERA_LABEL_SIZE = 25


@dataclass(frozen=True)
class PoseLabelMetadata:
    """Provenance of cameras that pose labeling estimated. The field names are stored keys."""

    source: str  # fingerprint of the unlabeled data set
    doubts: tuple[str, ...] = ()  # warnings about the reliability of the labels


@dataclass(frozen=True, slots=True)
class Calibration:
    """The image size in pixels that a camera file states, and its lens if that has distortion."""

    width: float
    height: float
    lens: Lens | None = None

    @classmethod
    def from_intrinsics(
        cls, intrinsics: NDArray[np.float64], width: float, height: float, **distortion: Any
    ) -> Calibration:
        """Create a calibration from intrinsics [3, 3] in pixels, and coefficients of `Lens`."""
        (fx, _, cx), (_, fy, cy), _ = _normalize_intrinsics(intrinsics, width, height).tolist()
        lens = Lens((fx, fy), (cx, cy), **distortion)
        return cls(width, height, None if lens.is_pinhole else lens)


@dataclass
class DatasetIndex:
    """The images of a data set in training order, with their cameras and metadata.

    Attributes:
        format: Name of the format, for display.
        names: Archive paths of the images.
        labels: One camera label per image, or none if the format has no cameras. They
            describe the stored pixels, before orientation, undistortion and cropping.
        calibrations: The calibration of each image by name, if the format states one.
        skipped: The reason why each excluded image was excluded, by name.
        warnings: Problems that do not prevent training.
        rig: The stored rig, if the format has one.
        card: Name, license and credit of the data.
        pose_label_metadata: Present if the cameras were estimated by pose labeling.
        pose_estimator_state: State dict of the network that estimated them.
        drop_alpha: Discard the alpha channel instead of compositing over white.
    """

    format: str
    names: list[str] = field(default_factory=list)
    labels: list[CameraLabel] = field(default_factory=list)
    calibrations: dict[str, Calibration] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    rig: Rig | None = None
    card: ModelCard = field(default_factory=ModelCard)
    pose_label_metadata: PoseLabelMetadata | None = None
    pose_estimator_state: dict[str, Tensor] = field(default_factory=dict)
    drop_alpha: bool = False

    def add_image(
        self,
        archive: Archive,
        name: str,
        label: CameraLabel,
        calibration: Calibration | None = None,
    ) -> None:
        """Append an image and its camera, or record it as skipped if `archive` lacks it."""
        if name not in archive:
            state = "outside the source" if name.startswith("../") else "missing"
            self.skipped[name] = f"it has a camera, but the image is {state}"
            return
        self.names.append(name)
        self.labels.append(label)
        if calibration is not None:
            self.calibrations[name] = calibration

    @contextmanager
    def skip_on_error(self, name: str) -> Iterator[None]:
        """Skip the image `name`, rather than reject the data set, if the block raises."""
        try:
            yield
        except RayshiftError as error:
            self.record_error(name, error)

    def record_error(self, name: str, error: RayshiftError) -> None:
        """Record `error` as the reason why the image `name` is skipped."""
        self.skipped[name] = str(error).removeprefix(f"{name}: ")

    def get_cameras(self) -> Camera:
        """Return the N cameras of `labels`, which must not be empty, without validating them."""
        return Camera.from_label(np.stack(self.labels), check=False)

    def skip_invalid_cameras(self) -> None:
        """Skip the images with invalid cameras, unless they are the majority.

        A majority indicates a wrong convention, under which the others are wrong too.
        """
        if not self.labels:
            return
        reasons: dict[int, str] = {}
        for description, mask in get_invalid_camera_masks(self.get_cameras()).items():
            for position in mask.nonzero().flatten().tolist():
                reasons.setdefault(position, f"its camera {description}")
        if 2 * len(reasons) > len(self.names):
            return
        self.skipped |= {self.names[position]: reason for position, reason in reasons.items()}
        positions = [position for position in range(len(self.names)) if position not in reasons]
        self.names = [self.names[position] for position in positions]
        self.labels = [self.labels[position] for position in positions]


def parse_array(values: ArrayLike, name: str, sizes: tuple[int, ...]) -> NDArray[np.float64]:
    """Convert numbers that were read from a file to a flat array.

    Args:
        values: Numbers or numeric strings, in sequences of any nesting depth.
        name: What the numbers are, for error messages.
        sizes: The valid element counts.
    """
    with wrap_errors(name, ValueError, TypeError, OverflowError):
        array = np.asarray(values, dtype=np.float64).ravel()
    if array.size not in sizes:
        expected = " or ".join(map(str, sizes))
        raise InvalidInputError(f"{name} must have {expected} numbers, got {array.size}")
    return array


def parse_pose(values: ArrayLike, name: str) -> NDArray[np.float64]:
    """Convert numbers that were read from a file to a pose matrix [3, 4] or [4, 4]."""
    return parse_array(values, name, sizes=(12, 16)).reshape(-1, 4)


def make_camera_label(
    pose: NDArray[np.float64], intrinsics: NDArray[np.float64], width: float, height: float
) -> CameraLabel:
    """Build a camera label [25].

    Args:
        pose: Camera-to-world matrix [3, 4] or [4, 4], with OpenCV axes.
        intrinsics: Intrinsic matrix [3, 3], in pixels.
        width: Width of the image that `intrinsics` refers to, in pixels.
        height: Height of that image, in pixels.
    """
    homogeneous_pose = np.eye(4)
    homogeneous_pose[:3] = pose[:3]
    normalized_intrinsics = _normalize_intrinsics(intrinsics, width, height)
    label = np.concatenate([homogeneous_pose.ravel(), normalized_intrinsics.ravel()])
    with np.errstate(over="ignore"):  # an infinite camera is skipped later
        return label.astype(np.float32)


def _normalize_intrinsics(
    intrinsics: NDArray[np.float64], width: float, height: float
) -> NDArray[np.float64]:
    if not (width > 0 and height > 0):
        raise InvalidInputError(f"the image size must be positive, got {width:g} x {height:g}")
    with np.errstate(all="ignore"):  # a camera that is not finite is skipped later
        return intrinsics / np.array([[width], [height], [1]])


def make_intrinsics(fx: float, fy: float, cx: float, cy: float) -> NDArray[np.float64]:
    """Build the intrinsic matrix [3, 3] of a pinhole camera."""
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], dtype=np.float64)


def convert_opengl_pose(pose: ArrayLike) -> NDArray[np.float64]:
    """Convert a camera-to-world matrix [3, 4] or [4, 4] between OpenGL and OpenCV axes.

    OpenGL has y up and looks along -z; OpenCV has y down and looks along +z. The conversion is
    its own inverse.
    """
    return np.reshape(pose, (-1, 4)) * np.array([1.0, -1, -1, 1])
