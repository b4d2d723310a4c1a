"""A photo and the faces detected in it."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from rayshift.editing.turn import Rotation
from rayshift.editing.warp.matting import NETWORK_RESOLUTION
from rayshift.errors import InvalidInputError, NotApplicableError
from rayshift.media.photo import Photo
from rayshift.ops.image import rasterize_polygon, sample_image
from rayshift.ops.resample import make_pixel_grid
from rayshift.perception.alignment import compute_alignment_box
from rayshift.perception.crop_box import CropBox
from rayshift.perception.faces import FACE_OVAL_INDICES, Face, detect_faces
from rayshift.perception.tflite import load_tflite_model

MIN_FACE_SIZE = 32  # pixels
MAX_SUBJECT_DISTANCE = 0.2  # between the centers of two crops of one face, in crop widths
MAX_TURNED_DISTANCE = 0.35  # the same, before and after a turn
MAX_HEAD_RADIUS = 4.0  # from the face's center, with hair or a hat, in units of the mean face
HEAD_CROP_SCALE = 1.5  # relative to FFHQ's crop
MEASUREMENT_RESOLUTION = 384


@dataclass(frozen=True)
class FaceInfo:
    """A face in a photo. The angles are those of the camera as seen from the head, in degrees.

    Attributes:
        index: Position among the photo's faces, from the left.
        box: Bounding box (left, top, right, bottom), in pixels.
        yaw: Positive if the nose points to the image's left.
        pitch: Positive if the nose points down.
        roll: Positive if the head leans counterclockwise in the image.
    """

    index: int
    box: tuple[int, int, int, int]
    yaw: float
    pitch: float
    roll: float


class PhotoFaces:
    """Detects the faces in `photo` on `device`, and orders them from left to right."""

    def __init__(self, photo: Photo, device: str) -> None:
        self.pixels, self.device = photo.pixels, device
        (self.faces,) = detect_faces([self.pixels], MIN_FACE_SIZE, device)

    def describe_faces(self) -> list[FaceInfo]:
        return [
            FaceInfo(index, face.box, face.yaw, face.pitch, face.roll)
            for index, face in enumerate(self.faces)
        ]

    def get_face_indices(self) -> range:
        """Return the indices of all faces, of which there must be at least one."""
        if not self.faces:
            raise NotApplicableError("no face was found")
        return range(len(self.faces))

    def resolve_face_index(self, index: int | None) -> int:
        """Validate a face's index. None selects the largest face."""
        indices = self.get_face_indices()
        if index is None:
            return max(indices, key=lambda candidate: self.faces[candidate].size)
        if index not in indices:
            raise InvalidInputError(
                f"there is no face {index!r}; the indices are 0 to {indices[-1]}"
            )
        return int(index)

    def match_crop_box(self, crop_box: CropBox) -> int:
        """Return the index of the face that a subject's `crop_box` frames."""
        distances = [
            _compute_crop_distance(self.faces[index], crop_box) for index in self.get_face_indices()
        ]
        if min(distances) >= MAX_SUBJECT_DISTANCE:
            raise InvalidInputError("the subject is from another photo: no face is in its crop box")
        return distances.index(min(distances))

    def find_face_indices(self, points: Tensor) -> Tensor:
        """Find the nearest face whose head or hair covers each point. No head is fitted.

        Args:
            points: Coordinates (x, y) [H, W, 2], in pixels of the photo.

        Returns:
            Face indices [H, W], with -1 where there is no head.
        """
        indices = torch.full(points.shape[:2], -1)
        best_distances = torch.full(points.shape[:2], MAX_HEAD_RADIUS)
        for index, (face, (box, mask)) in enumerate(zip(self.faces, self._head_masks, strict=True)):
            distances = (points - face.mesh[:, :2].mean(0)).norm(dim=-1) / face.scale
            is_head = (
                sample_image(mask, box.to_crop_coords(points), "bilinear", "zeros")[0, 0] > 0.5
            )
            is_match = is_head & (distances < best_distances)
            indices[is_match] = index
            best_distances = distances.where(is_match, best_distances)
        return indices

    @cached_property
    @torch.no_grad()
    def _head_masks(self) -> list[tuple[CropBox, Tensor]]:
        """A box around each face, and the person's mask [1, 1, R, R] in it above the chin."""
        masks, rows = [], make_pixel_grid(NETWORK_RESOLUTION)[..., 1]
        for face in self.faces:
            box = compute_alignment_box(face, "ffhq").scale(HEAD_CROP_SCALE)
            crop = box.extract_crop(self.pixels, NETWORK_RESOLUTION, "border")
            (mask,) = load_tflite_model("person_mask", self.device)(crop)
            mesh = box.to_crop_coords(face.mesh[:, :2])
            oval = rasterize_polygon(mesh[FACE_OVAL_INDICES], NETWORK_RESOLUTION)
            masks.append((box, mask.maximum(oval) * (rows < mesh[:, 1].max())))
        return masks

    def measure_angles(self, index: int, edited: Photo) -> Rotation | None:
        """Measure a face's angles in an edited copy of the photo, which may be smaller.

        Returns:
            The yaw, pitch and roll in degrees, or None if no face is detected there.
        """
        box = compute_alignment_box(self.faces[index], "ffhq").scale(HEAD_CROP_SCALE)
        box = box.resize_image(edited.rgb.shape[1] / self.pixels.shape[2])
        crop = (255 * box.extract_crop(edited.pixels, MEASUREMENT_RESOLUTION)[0]).round()
        (faces,) = detect_faces([crop.to(torch.uint8)], math.inf, self.device)
        center = MEASUREMENT_RESOLUTION / 2
        expected_box = CropBox(center, center, MEASUREMENT_RESOLUTION / HEAD_CROP_SCALE)
        face = min(faces, key=lambda face: _compute_crop_distance(face, expected_box), default=None)
        if face is None or _compute_crop_distance(face, expected_box) > MAX_TURNED_DISTANCE:
            return None
        roll = math.remainder(face.roll - math.degrees(box.angle), 360)
        return Rotation(face.yaw, face.pitch, roll)


def _compute_crop_distance(face: Face, crop_box: CropBox) -> float:
    face_box = compute_alignment_box(face, "ffhq")
    return math.hypot(face_box.x - crop_box.x, face_box.y - crop_box.y) / face_box.side
