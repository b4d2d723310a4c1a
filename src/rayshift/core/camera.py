"""A batch of pinhole cameras."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from rayshift.errors import InvalidInputError
from rayshift.ops.constants import get_constant

POSE_SIZE = 16  # entries of the flattened 4 x 4 pose
LABEL_SIZE = 25  # the flattened pose, then the flattened 3 x 3 intrinsics
RIGID_TOLERANCE = 1e-2  # accepts poses that were written with three decimals


@dataclass(frozen=True, eq=False)
class Camera:
    """N pinhole cameras with OpenCV axes: x right, y down, z forward.

    Attributes:
        pose: Camera-to-world matrices [N, 4, 4].
        intrinsics: Intrinsic matrices [N, 3, 3] for normalized image coordinates, in which the
            image is the unit square and the center of pixel j of R is at (j + 0.5) / R.
    """

    pose: Tensor
    intrinsics: Tensor

    @classmethod
    def from_label(cls, label: Any, *, check: bool = True) -> Camera:
        """Create cameras from EG3D labels.

        Args:
            label: Array-like [N, 25] or [25]: the pose, then the intrinsics, both row-major.
            check: Whether to reject invalid cameras. This synchronizes with the device.
        """
        label = torch.atleast_2d(torch.as_tensor(label, dtype=torch.float32))
        if label.shape[1:] != (LABEL_SIZE,):
            raise InvalidInputError(
                f"a camera label must have {LABEL_SIZE} numbers, got shape {list(label.shape)}"
            )
        camera = cls(label[:, :POSE_SIZE].reshape(-1, 4, 4), label[:, POSE_SIZE:].reshape(-1, 3, 3))
        if check:
            for description, is_invalid in camera.get_invalid_masks().items():
                if is_invalid.any():
                    raise InvalidInputError(f"camera {int(is_invalid.nonzero()[0])} {description}")
        return camera

    @classmethod
    def look_at(cls, position: Tensor, target: Tensor, up: Tensor, intrinsics: Tensor) -> Camera:
        """Create cameras that face `target` and have no roll about `up`.

        Args:
            position: Camera centers [N, 3] in world coordinates.
            target: Look-at points [N, 3] or [3] in world coordinates.
            up: World directions [N, 3] or [3] that point up in the image.
            intrinsics: Normalized intrinsics [N, 3, 3] or [3, 3].
        """
        forward = normalize(target - position, dim=-1)
        right = normalize(torch.linalg.cross(forward, up.expand_as(forward)), dim=-1)
        down = torch.linalg.cross(forward, right)
        top_rows = torch.stack([right, down, forward, position], dim=-1)
        count = len(top_rows)
        last_row = get_constant((0, 0, 0, 1), top_rows).expand(count, 1, 4)
        return cls(torch.cat([top_rows, last_row], dim=1), intrinsics.expand(count, 3, 3))

    @classmethod
    def cat(cls, cameras: Sequence[Camera]) -> Camera:
        """Concatenate batches of cameras."""
        return cls(
            torch.cat([camera.pose for camera in cameras]),
            torch.cat([camera.intrinsics for camera in cameras]),
        )

    @property
    def label(self) -> Tensor:
        """EG3D labels [N, 25]."""
        return torch.cat([self.pose.flatten(1), self.intrinsics.flatten(1)], dim=1)

    @property
    def rotation(self) -> Tensor:
        """Camera-to-world rotations [N, 3, 3]."""
        return self.pose[:, :3, :3]

    @property
    def position(self) -> Tensor:
        """Camera centers [N, 3] in world coordinates."""
        return self.pose[:, :3, 3]

    @property
    def forward(self) -> Tensor:
        """Unit optical axes [N, 3] in world coordinates."""
        return self.pose[:, :3, 2]

    def __len__(self) -> int:
        return self.pose.shape[0]

    def __getitem__(self, index: Any) -> Camera:
        """Select cameras. The result is always a batch, also for an integer index."""
        return Camera(self.pose[index].reshape(-1, 4, 4), self.intrinsics[index].reshape(-1, 3, 3))

    def to(self, device: torch.device | str) -> Camera:
        return Camera(self.pose.to(device), self.intrinsics.to(device))

    def expand(self, count: int) -> Camera:
        """Broadcast one camera to `count`. A batch that already has `count` is unchanged."""
        if len(self) not in (1, count):
            raise InvalidInputError(
                f"the camera batch size must be 1 or the latent batch size {count}, got {len(self)}"
            )
        return Camera(self.pose.expand(count, 4, 4), self.intrinsics.expand(count, 3, 3))

    def get_invalid_masks(self) -> dict[str, Tensor]:
        """Check that every camera is finite, rigid and has a positive focal length.

        Returns:
            For each defect, its description and a boolean mask [N] of the cameras that have it.
        """
        rotation = self.rotation.detach()
        identity = torch.eye(4, device=self.pose.device)
        orthogonality_error = (rotation.mT @ rotation - identity[:3, :3]).abs().amax((1, 2))
        last_row_error = (self.pose[:, 3] - identity[3]).abs().amax(1)
        focal_lengths = self.intrinsics.diagonal(dim1=1, dim2=2)[:, :2]
        is_scaled = orthogonality_error > RIGID_TOLERANCE
        is_projective = last_row_error > RIGID_TOLERANCE
        return {
            "has a number that is not finite": ~self.label.isfinite().all(1),
            "is not rigid: its rotation is scaled or sheared": is_scaled,
            "is not rigid: one axis is reflected": torch.linalg.det(rotation) < 0,
            "is not rigid: its last row is not 0 0 0 1 (transposed?)": is_projective,
            "has a focal length that is not positive": (focal_lengths <= 0).any(1),
        }

    def mirrored(self, normal: Sequence[float] = (1.0, 0.0, 0.0), offset: float = 0.0) -> Camera:
        """Return the cameras of horizontally flipped images, in a world reflected in a plane.

        Args:
            normal: Unit normal of the plane, in world coordinates.
            offset: The plane contains the points x with dot(x, normal) = offset.
        """
        plane, direction = get_constant(((*normal, -offset), (*normal, 0)), self.pose)
        reflection = torch.eye(4, device=plane.device) - 2 * torch.outer(direction, plane)
        flip_x_axis = get_constant((-1, 1, 1, 1), self.pose)
        flip_image = get_constant(((-1, 0, 1), (0, 1, 0), (0, 0, 1)), self.pose)
        return Camera(
            reflection @ self.pose * flip_x_axis, flip_image @ self.intrinsics * flip_x_axis[:3]
        )

    def cropped(self, window: Tensor) -> Camera:
        """Return the cameras whose whole image is `window`. Only the intrinsics change.

        Args:
            window: (left, top, width, height) [N, 4] in normalized image coordinates.
        """
        corner, extent = window[:, :2, None], window[:, 2:, None]
        last_row = self.intrinsics[:, 2:]
        top_rows = (self.intrinsics[:, :2] - corner * last_row) / extent
        return Camera(self.pose, torch.cat([top_rows, last_row.expand_as(top_rows[:, :1])], dim=1))

    def reframed(self, zoom: Any = 1.0, shift: Any = (0.0, 0.0), roll: Any = 0.0) -> Camera:
        """Return the cameras rolled, then zoomed about the image center and shifted.

        Args:
            zoom: Magnification, a scalar or [N].
            shift: Offset of the frame (right, down), [2] or [N, 2], in unzoomed image widths.
            roll: Clockwise rotation about the optical axis in degrees, a scalar or [N].
        """
        zoom, shift, roll = (torch.as_tensor(value).to(self.pose) for value in (zoom, shift, roll))
        pose = self.apply_roll(roll.deg2rad())
        extent = 1 / zoom.reshape(-1, 1)
        corner = (1 - extent) / 2 + shift.reshape(-1, 2)
        window = torch.cat([corner, extent.expand_as(corner)], dim=1)
        intrinsics = self.cropped(window).intrinsics
        count = max(len(pose), len(intrinsics))  # `torch.broadcast_shapes` would import SymPy
        return Camera(pose.expand(count, 4, 4), intrinsics.expand(count, 3, 3))

    def apply_roll(self, radians: Tensor) -> Tensor:
        """Rotate the poses clockwise about their optical axes.

        Args:
            radians: Roll angles, a scalar or [N].

        Returns:
            Camera-to-world matrices [N, 4, 4].
        """
        cos, sin = radians.cos().reshape(-1, 1, 1), radians.sin().reshape(-1, 1, 1)
        right, down, forward_and_position = self.pose.split([1, 1, 2], dim=2)
        right, down = cos * right + sin * down, cos * down - sin * right
        return torch.cat([right, down, forward_and_position.expand(right.shape[0], 4, 2)], dim=2)

    def get_ray_directions(self, x: Tensor, y: Tensor) -> Tensor:
        """Unproject image points to ray directions.

        Args:
            x: Normalized horizontal image coordinates, broadcastable to [H, W].
            y: Normalized vertical image coordinates, broadcastable to [H, W].

        Returns:
            World directions [N, H, W, 3], scaled to a z-depth of 1 (not to unit length).
        """
        intrinsics = self.intrinsics[..., None, None]
        fx, skew, cx = intrinsics[:, 0].unbind(1)
        _, fy, cy = intrinsics[:, 1].unbind(1)
        camera_y = (y - cy) / fy
        camera_x = (x - cx - skew * camera_y) / fx
        right, down, forward = self.rotation[:, None, None].unbind(-1)
        return right * camera_x[..., None] + down * camera_y[..., None] + forward

    def get_pixel_rays(self, resolution: int, margin: int = 0) -> Tensor:
        """Return the ray directions through all pixel centers.

        Args:
            resolution: Height and width R of the image, in pixels.
            margin: Number of additional pixels M beyond each edge.

        Returns:
            World directions [N, R + 2M, R + 2M, 3], scaled to a z-depth of 1.
        """
        indices = torch.arange(-margin, resolution + margin, device=self.pose.device)
        centers = (indices + 0.5) / resolution
        return self.get_ray_directions(centers[None, :], centers[:, None])

    def project_points(self, points: Tensor) -> Tensor:
        """Project world points into the images.

        Args:
            points: World coordinates [P, 3] or [N, P, 3].

        Returns:
            Normalized image coordinates (x, y) [N, P, 2], in [0, 1] inside the image.
        """
        homogeneous = (points - self.position[:, None]) @ self.rotation @ self.intrinsics.mT
        return homogeneous[..., :2] / homogeneous[..., 2:]

    def reproject_pixels(
        self, source_camera: Camera, resolution: int, depth: Tensor | float = 1.0
    ) -> Tensor:
        """Unproject the pixel centers of `source_camera` and project them into these cameras.

        Args:
            source_camera: N cameras that define the pixel grid.
            resolution: Height and width R of the grid, in pixels.
            depth: Z-depth in `source_camera`, broadcastable to [N, R, R, 1]. It has no effect
                when both cameras have the same position.

        Returns:
            Normalized image coordinates (x, y) [N, R, R, 2], in [0, 1] inside the image.
        """
        offsets = (source_camera.get_pixel_rays(resolution) * depth).flatten(1, 2)
        coords = self.project_points(source_camera.position[:, None] + offsets)
        return coords.unflatten(1, (resolution, resolution))
