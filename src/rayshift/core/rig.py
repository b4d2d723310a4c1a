"""The camera rig of a model, which converts between angles and poses."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from rayshift.core.camera import Camera
from rayshift.errors import InvalidInputError
from rayshift.ops.constants import get_constant

Vector = tuple[float, float, float]
Range = tuple[float, float]
FaceCrop = Literal["ffhq", "eg3d"]
AngleAxis = Literal["yaw", "pitch"]

UNIT_LENGTH_TOLERANCE = 1e-3
MIN_360_YAW_SPAN = 330.0  # degrees; a wider yaw range counts as a full circle
MAX_POLE_COSINE = 1e-3  # a camera whose cos(pitch) is smaller is on the up axis
ROLL_EPSILON = 1e-5
RANGE_QUANTILES = (0.01, 0.99)


@dataclass(frozen=True)
class Rig:
    """Cameras that orbit `center` and look at `pivot`. The defaults suit aligned faces.

    Angles are in degrees and vectors in world coordinates. The field names are stored in files.
    """

    up: Vector = (0.0, 1.0, 0.0)
    """Unit vector of the world's up direction."""
    front: Vector = (0.0, 0.0, 1.0)
    """Unit vector from `center` to the camera at yaw 0 and pitch 0, perpendicular to `up`."""
    center: Vector = (0.0, 0.0, 0.0)
    """Point that the cameras orbit."""
    pivot: Vector = (0.0, 0.0, 0.0)
    """Point that the cameras look at."""
    focal: float = 4.2647
    """Focal length, in image widths."""
    principal: tuple[float, float] = (0.5, 0.5)
    """Principal point (x, y), in normalized image coordinates."""
    radius: Range = (2.7, 2.7)
    """Trained range of the distance from `center`, in world units."""
    yaw: Range = (-35.0, 35.0)
    """Trained range of yaw, in degrees. Positive yaw moves the camera to its own right."""
    pitch: Range = (-15.0, 20.0)
    """Trained range of pitch, in degrees from -90 to 90. Positive pitch raises the camera."""
    crop: FaceCrop | None = None
    """Face alignment of the training images, if they are aligned faces."""

    def __post_init__(self) -> None:
        lengths = [math.hypot(*axis) for axis in (self.up, self.front, self.right)]
        if not all(abs(length - 1) < UNIT_LENGTH_TOLERANCE for length in lengths):
            raise InvalidInputError(
                "rig.up and rig.front must be perpendicular unit vectors, "
                f"got {self.up} and {self.front}"
            )
        if not self.focal > 0:
            raise InvalidInputError(f"rig.focal must be positive, got {self.focal}")
        if not self.radius[0] > 0:
            raise InvalidInputError(f"rig.radius must be positive, got {self.radius}")
        for name in ("radius", "yaw", "pitch"):
            low, high = getattr(self, name)
            if not low <= high:
                raise InvalidInputError(
                    f"rig.{name} must be (low, high) with low <= high, got {(low, high)}"
                )
        if max(map(abs, self.pitch)) > 90:
            raise InvalidInputError(f"rig.pitch must be within ±90°, got {self.pitch}")

    @property
    def right(self) -> Vector:
        """The cross product of `up` and `front`."""
        (up_x, up_y, up_z), (x, y, z) = self.up, self.front
        return (up_y * z - up_z * y, up_z * x - up_x * z, up_x * y - up_y * x)

    @property
    def is_360(self) -> bool:
        """Whether the trained yaw range is a full circle."""
        return self.yaw[1] - self.yaw[0] > MIN_360_YAW_SPAN

    @property
    def default_pitch(self) -> float:
        """0 if that is strictly inside the trained range, else its lower quartile, rounded."""
        low, high = self.pitch
        return 0.0 if low < 0 < high else float(round(low + (high - low) / 4))

    def get_trained_range(self, axis: AngleAxis) -> Range:
        """Return the trained (low, high) of yaw or pitch, in degrees."""
        return self.yaw if axis == "yaw" else self.pitch

    def is_in_trained_range(
        self, axis: AngleAxis, angle: float, current_angle: float | None = None
    ) -> bool:
        """Check an angle against the trained range. A 360-degree rig accepts every finite yaw.

        Args:
            axis: "yaw" or "pitch".
            angle: Target angle, in degrees.
            current_angle: Angle that a rotation starts from. The range is extended to include it,
                so that a subject outside the range can be rotated towards it.
        """
        if axis == "yaw" and self.is_360:
            return math.isfinite(angle)
        low, high = self.get_trained_range(axis)
        if current_angle is not None:
            low, high = min(low, current_angle), max(high, current_angle)
        return low <= angle <= high

    def get_yaw_steps(self, count: int) -> list[float]:
        """Return `count` evenly spaced yaws across the trained range, rounded to whole degrees."""
        low, high = (0, 360 - 360 / count) if self.is_360 else self.yaw
        is_nearly_symmetric = abs(low + high) < (high - low) / 4
        if is_nearly_symmetric:  # make it symmetric, so that an odd count includes yaw 0
            high = min(-low, high)
            low = -high
        return [float(round(yaw)) for yaw in torch.linspace(low, high, count).tolist()]

    def camera(self, yaw: Any = 0.0, pitch: Any = 0.0, radius: Any = None) -> Camera:
        """Create cameras at spherical coordinates. Scalars, sequences and tensors broadcast.

        Args:
            yaw: Yaw in degrees, a scalar or [N].
            pitch: Pitch in degrees, a scalar or [N].
            radius: Distance from `center`, a scalar or [N]; the largest trained radius if None.

        Returns:
            N cameras, differentiable in the arguments, on the device of the first tensor argument.
        """
        values = (yaw, pitch, self.radius[1] if radius is None else radius)
        device = next((value.device for value in values if isinstance(value, Tensor)), None)
        tensors = [torch.as_tensor(value, dtype=torch.float32, device=device) for value in values]
        spherical = torch.stack(torch.broadcast_tensors(*tensors)).reshape(3, -1, 1)
        if not spherical.isfinite().all():
            row, column, _ = (~spherical.isfinite()).nonzero()[0].tolist()
            name, value = ("yaw", "pitch", "radius")[row], spherical[row, column].item()
            raise InvalidInputError(f"{name} must be finite, got {value}")
        return self._create_cameras(spherical)

    def _create_cameras(self, spherical: Tensor) -> Camera:
        """Convert yaw, pitch and radius [3, N, 1] to N cameras, without synchronizing."""
        yaw, pitch, radius = spherical[0].deg2rad(), spherical[1].deg2rad(), spherical[2]
        right, up, front, center, pivot = self.get_basis(spherical)
        horizontal = yaw.sin() * right + yaw.cos() * front
        position = center + radius * (pitch.cos() * horizontal + pitch.sin() * up)
        # At a pole `up` is parallel to the optical axis, so use the meridian's tangent instead.
        is_at_pole = pitch.cos() < MAX_POLE_COSINE
        image_up = torch.where(is_at_pole, pitch.cos() * up - pitch.sin() * horizontal, up)
        return Camera.look_at(position, pivot, image_up, self.get_intrinsics(spherical).clone())

    def get_angles(self, camera: Camera) -> tuple[Tensor, Tensor]:
        """Return the yaw [N] and pitch [N] of the camera positions, in degrees."""
        basis = self.get_basis(camera.pose)
        axes, center = basis[:3], basis[3]
        x, y, z = axes @ (camera.position - center).T
        return torch.atan2(x, z).rad2deg(), torch.atan2(y, torch.hypot(x, z)).rad2deg()

    def orbit_camera(self, camera: Camera, yaw: Any, pitch: Any) -> Camera:
        """Rotate cameras about `center`, preserving their distance, roll and intrinsics.

        Args:
            camera: N cameras.
            yaw: Change of yaw in degrees, a scalar or [N].
            pitch: Change of pitch in degrees, a scalar or [N].
        """
        yaw, pitch = (torch.as_tensor(angle).to(camera.pose.device) for angle in (yaw, pitch))
        source_yaw, source_pitch = self.get_angles(camera)
        centered_rig = replace(self, pivot=self.center)
        source = centered_rig.camera(source_yaw, source_pitch)
        target = centered_rig.camera(source_yaw + yaw, source_pitch + pitch)
        pose = target.pose @ torch.linalg.inv(source.pose) @ camera.pose
        return Camera(pose, camera.intrinsics.expand(len(pose), 3, 3))

    def canonicalize_camera(self, camera: Camera) -> Camera:
        """Remove the roll and restore the rig's intrinsics, which undoes `Camera.reframed`."""
        up = self.get_basis(camera.pose)[1]
        up_x, up_y, _ = (up @ camera.rotation).unbind(1)  # in camera coordinates
        # At a pole both components are 0, and the epsilon selects a roll of 0.
        roll = torch.atan2(up_x, ROLL_EPSILON - up_y)
        return Camera(camera.apply_roll(roll), self.get_intrinsics(up).expand_as(camera.rotation))

    def get_basis(self, like: Tensor) -> Tensor:
        """Return the rows (right, up, front, center, pivot) [5, 3], typed and placed as `like`."""
        rows = (self.right, self.up, self.front, self.center, self.pivot)
        return get_constant(tuple(tuple(row) for row in rows), like)

    def get_intrinsics(self, like: Tensor) -> Tensor:
        """Return the normalized intrinsics [3, 3], with the dtype and device of `like`."""
        (cx, cy), focal = self.principal, self.focal
        return get_constant(((focal, 0, cx), (0, focal, cy), (0, 0, 1)), like)

    def sample_cameras(
        self,
        count: int,
        generator: torch.Generator | None = None,
        device: torch.device | None = None,
    ) -> Camera:
        """Sample cameras from the pose prior: uniform over the trained part of the sphere."""
        uniform = torch.rand(count, 3, generator=generator, device=device)
        sin_pitch_range = tuple(math.sin(math.radians(pitch)) for pitch in self.pitch)
        low, high = get_constant((tuple(self.yaw), sin_pitch_range, tuple(self.radius)), uniform).T
        yaw, sin_pitch, radius = low.lerp(high, uniform).T
        return self._create_cameras(
            torch.stack([yaw, sin_pitch.asin().rad2deg(), radius])[..., None]
        )

    def mirror_camera(self, camera: Camera) -> Camera:
        """Return the cameras of horizontally flipped images, which have the opposite yaw."""
        offset = sum(a * b for a, b in zip(self.right, self.center, strict=True))
        return camera.mirrored(self.right, offset)

    def fit_ranges(self, camera: Camera) -> Rig:
        """Return this rig with yaw, pitch and radius ranges at the RANGE_QUANTILES of `camera`."""
        distance = (camera.position - torch.tensor(self.center)).norm(dim=1)
        spherical = torch.stack([*self.get_angles(camera), distance]).double()
        limits = spherical.quantile(spherical.new_tensor(RANGE_QUANTILES), dim=1).round(decimals=3)
        yaw, pitch, radius = ((low, high) for low, high in limits.T.tolist())
        rig = replace(self, yaw=yaw, pitch=pitch, radius=radius)
        return replace(rig, yaw=(-180.0, 180.0)) if rig.is_360 else rig


def fov_to_focal_length(fov: float) -> float:
    """Convert a field of view in degrees to a focal length in image widths."""
    return 0.5 / math.tan(math.radians(fov) / 2)


def create_graf_rig(fov: float, radius: Range, azimuth: Range, pitch: Range) -> Rig:
    """Create a rig in GRAF's world coordinates, where z is up.

    Args:
        fov: Field of view, in degrees.
        radius: Range of the distance from the origin.
        azimuth: Range of the angle from the x axis, in degrees. Yaw 0 is its midpoint, or the
            x axis if it is a full circle.
        pitch: Range of the elevation, in degrees.
    """
    half_span = (azimuth[1] - azimuth[0]) / 2
    front_azimuth = 0.0 if half_span >= 180 else math.radians(azimuth[0] + half_span)
    return Rig(
        up=(0.0, 0.0, 1.0),
        front=(math.cos(front_azimuth), math.sin(front_azimuth), 0.0),
        focal=fov_to_focal_length(fov),
        radius=radius,
        yaw=(-half_span, half_span),
        pitch=pitch,
    )


CARLA_RIG = create_graf_rig(fov=30, radius=(10.0, 10.0), azimuth=(0, 360), pitch=(5.0, 90.0))
EG3D_FACE_RIG = Rig(pivot=(0.0, 0.0, 0.2), crop="eg3d")
SRN_CAR_RIG = Rig(
    up=(0.0, 0.0, 1.0),
    front=(0.0, 1.0, 0.0),
    focal=1.025390625,
    radius=(1.3, 1.3),
    yaw=(-180.0, 180.0),
    pitch=(-90.0, 90.0),
)
