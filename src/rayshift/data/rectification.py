"""Making an image and its camera upright and free of lens distortion, together."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from rayshift.core import Camera
from rayshift.data.index import Calibration
from rayshift.data.lens import Lens, find_zoom, undistort_pixels
from rayshift.data.sample import Sample
from rayshift.errors import InvalidInputError
from rayshift.media.images import ImageGeometry
from rayshift.media.orientation import (
    INVERSE_ORIENTATIONS,
    apply_orientation,
    get_orientation_matrix,
)

# No rigid camera gives a mirrored image, so only the rotation of these orientations is applied.
ROTATION_BY_MIRRORED_ORIENTATION = {2: 1, 4: 3, 5: 6, 7: 8}
ASPECT_RATIO_TOLERANCE = 0.01  # in addition to one pixel of rounding
UNDISTORTION_OVERSAMPLING = 2  # relative to the final resolution


@dataclass(frozen=True)
class Rectification:
    """The transform from the pixels that a camera describes to an upright pinhole image.

    Attributes:
        geometry: Size and EXIF orientation of those pixels.
        lens: Their distortion, if they have any.
    """

    geometry: ImageGeometry
    lens: Lens | None = None

    @classmethod
    def from_calibration(
        cls, geometry: ImageGeometry, calibration: Calibration | None
    ) -> Rectification:
        """Match the geometry of a file with the image size that its camera states.

        COLMAP, nerfstudio, instant-ngp and EG3D ignore the EXIF orientation, so a camera
        describes the stored pixels unless its aspect ratio is only that of the upright image.
        """
        if calibration is None:
            return cls(geometry)
        for candidate in (geometry, ImageGeometry(1, geometry.size)):
            if _has_aspect_ratio(candidate.stored_size, calibration):
                return cls(candidate, calibration.lens)
        width, height = geometry.stored_size
        raise InvalidInputError(
            f"it has {width} x {height} px, but its camera is for {calibration.width:g} x "
            f"{calibration.height:g}; it was rotated, cropped or stretched after calibration"
        )

    @property
    def _rotation(self) -> int:
        orientation = self.geometry.orientation
        return ROTATION_BY_MIRRORED_ORIENTATION.get(orientation, orientation)

    def transform_camera(self, camera: Camera) -> Camera:
        """Return the N cameras of the rectified images."""
        if self.lens is not None:
            camera = camera.reframed(zoom=find_zoom(self.lens))
        if self._rotation == 1:
            return camera
        matrix = torch.from_numpy(get_orientation_matrix(self._rotation)).float()
        axis_rotation = torch.block_diag(matrix.T, torch.eye(2))
        image_rotation = torch.block_diag(matrix, torch.eye(1))
        image_rotation[:2, 2] = 0.5 - 0.5 * matrix.sum(1)
        intrinsics = image_rotation @ camera.intrinsics @ axis_rotation[:3, :3]
        return Camera(camera.pose @ axis_rotation, intrinsics)

    def transform_sample(self, sample: Sample, min_size: int | None = None) -> Sample:
        """Rectify an image and its camera.

        Args:
            sample: The image as it is displayed, and the camera as its source states it.
            min_size: The short side that the caller needs. A larger image may be reduced.
        """
        assert sample.camera is not None
        camera = self.transform_camera(sample.camera)
        return Sample(sample.name, self._transform_image(sample.image, min_size), camera)

    def _transform_image(self, image: Image.Image, min_size: int | None) -> Image.Image:
        orientation = self.geometry.orientation
        if self.lens is None and self._rotation == orientation:
            return image
        if min_size and (scale := UNDISTORTION_OVERSAMPLING * min_size / min(image.size)) < 1:
            size = round(scale * image.width), round(scale * image.height)
            image = image.resize(size, Image.Resampling.LANCZOS)
        pixels = apply_orientation(np.asarray(image), INVERSE_ORIENTATIONS[orientation])
        if self.lens is not None:
            pixels = undistort_pixels(np.ascontiguousarray(pixels), self.lens)
        return Image.fromarray(apply_orientation(pixels, self._rotation))


def _has_aspect_ratio(size: tuple[int, int], calibration: Calibration) -> bool:
    width, height = size
    error = abs(width * calibration.height - height * calibration.width)
    tolerance = ASPECT_RATIO_TOLERANCE + 1 / min(size)
    return error <= tolerance * width * calibration.height
