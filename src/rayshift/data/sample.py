"""One image of a data set with its camera, and the center crop that makes it square."""

from typing import NamedTuple

import torch
from PIL import Image

from rayshift.core import Camera, Rig


class Sample(NamedTuple):
    """One RGB image and, if the data set has cameras, its camera as a batch of one."""

    name: str
    image: Image.Image
    camera: Camera | None

    def center_crop(self, resolution: int) -> Sample:
        """Crop the central square, resize it to `resolution` pixels, and update the intrinsics."""
        image = self.image.crop(_get_center_box(self.image.size))
        image = image.resize((resolution, resolution), Image.Resampling.LANCZOS)
        return Sample(self.name, image, None if self.camera is None else self.get_cropped_camera())

    def get_cropped_camera(self) -> Camera:
        """Return the camera that `center_crop` gives. The sample must have one."""
        assert self.camera is not None
        return center_crop_camera(self.camera, self.image.size)

    def mirror(self, rig: Rig | None) -> Sample:
        """Flip the image horizontally and mirror its camera in `rig`. No `rig` drops the camera."""
        image = self.image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        if rig is None or self.camera is None:
            return Sample(self.name, image, None)
        return Sample(self.name, image, rig.mirror_camera(self.camera))


def center_crop_camera(camera: Camera, image_size: tuple[int, int]) -> Camera:
    """Return the N cameras of the central squares of images with this width and height."""
    width, height = image_size
    if width == height:
        return camera
    left, top, right, bottom = _get_center_box(image_size)
    window = [left / width, top / height, (right - left) / width, (bottom - top) / height]
    return camera.cropped(torch.tensor([window]))


def _get_center_box(image_size: tuple[int, int]) -> tuple[int, int, int, int]:
    width, height = image_size
    crop_size = min(image_size)
    left, top = (width - crop_size) // 2, (height - crop_size) // 2
    return left, top, left + crop_size, top + crop_size
