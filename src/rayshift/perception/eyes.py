"""Eyelids and irises, from MediaPipe's iris landmark model."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rayshift.perception.crop_box import CropBox
from rayshift.perception.faces import LEFT_EYE_INDICES, RIGHT_EYE_INDICES, Face
from rayshift.perception.tflite import load_tflite_model

INPUT_RESOLUTION = 64
CROP_SCALE = 2.3  # side of the model's input, relative to the distance between the eye's corners
# Indices among the model's contour points, each from the outer corner to the inner one.
LOWER_LID_INDICES = list(range(9))
UPPER_LID_INDICES = [0, *range(9, 16), 8]


@dataclass(frozen=True, eq=False)
class Eye:
    """One eye. Points are (x, y) in pixels, and each eyelid runs from the image's left to right."""

    upper_lid: Tensor  # [9, 2], including both corners
    lower_lid: Tensor  # [9, 2], including both corners
    iris: Tensor  # [5, 2]: the center, then two opposite points across and two along the height

    @property
    def iris_radius(self) -> float:
        """The horizontal radius, in pixels."""
        return float((self.iris[1] - self.iris[3]).norm() / 2)

    def map_points(self, function: Callable[[Tensor], Tensor]) -> Eye:
        """Return the eye with `function` applied to each group of points [N, 2]."""
        return Eye(function(self.upper_lid), function(self.lower_lid), function(self.iris))


@torch.no_grad()
def detect_eyes(pixels: Tensor, face: Face, device: str = "cpu") -> list[Eye]:
    """Return the eyes of `face` in the uint8 image `pixels` [3, H, W], the left one in it first.

    The model also returns landmarks for an eye that is closed or hidden.
    """
    crop_boxes = []
    for indices in (LEFT_EYE_INDICES, RIGHT_EYE_INDICES):
        left, right = face.mesh[indices]
        (x, y, _), (dx, dy, _) = ((left + right) / 2).tolist(), (right - left).tolist()
        # The length in 3D does not shrink when the head turns.
        side = CROP_SCALE * float((right - left).norm())
        crop_boxes.append(CropBox(x, y, side, math.atan2(dy, dx)))
    left_crop, right_crop = (
        crop_box.extract_crop(pixels, INPUT_RESOLUTION, "border") for crop_box in crop_boxes
    )
    # The model takes an eye whose outer corner is on the left.
    outputs = load_tflite_model("iris_landmarks", device)(
        torch.cat([left_crop, right_crop.flip(3)])
    )
    contours, irises = (output.view(2, -1, 3)[..., :2] / INPUT_RESOLUTION for output in outputs)
    eyes = []
    for crop_box, contour, iris, is_mirrored in zip(
        crop_boxes, contours, irises, (False, True), strict=True
    ):
        parts = [contour[UPPER_LID_INDICES], contour[LOWER_LID_INDICES], iris]
        if is_mirrored:
            upper, lower, iris = (torch.stack([1 - x[:, 0], x[:, 1]], dim=1) for x in parts)
            parts = [upper.flip(0), lower.flip(0), iris]
        eyes.append(Eye(*parts).map_points(crop_box.to_image_coords))
    return eyes
