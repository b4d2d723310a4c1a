"""Face meshes and head poses, from MediaPipe's 468-vertex landmark model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from rayshift.files import ASSETS_DIRECTORY
from rayshift.perception.crop_box import CropBox
from rayshift.perception.detector import Detection, detect_face_boxes
from rayshift.perception.tflite import load_tflite_model

INPUT_RESOLUTION = 192
NUM_VERTICES = 468
CROP_SCALE = 1.5  # side of the landmark model's input, relative to the face
# An upright face has a presence logit of 15 to 40, and the same face upside down one below 13.
UPRIGHT_LOGIT = 14.0
ROTATION_LOGIT_MARGIN = 5.0
MAX_DETECTOR_ROLL = math.radians(40)
SKULL_CENTER_IN_MEAN_FACE = (0.0, 0.3, -1.3)
INNER_SKULL_RADIUS = 1.8  # in the mean face's units; no other face is centered this near

# Vertex indices. Left and right refer to the image.
LEFT_EYE_INDICES = [33, 133]
RIGHT_EYE_INDICES = [362, 263]
NOSE_TIP_INDEX = 1
MOUTH_CORNER_INDICES = [61, 291]
FACE_OVAL_INDICES = [  # clockwise from the top of the forehead
    *(10, 338, 297, 332, 284, 251, 389, 356, 454, 323, 361, 288, 397, 365, 379, 378, 400, 377),
    *(152, 148, 176, 149, 150, 136, 172, 58, 132, 93, 234, 127, 162, 21, 54, 103, 67, 109),
]

PROFILE_YAW = 42.0  # degrees; the mesh saturates, and a full profile measures about 48
PROFILE_EYE_RATIO = 0.55  # distance between the eyes over distance from eyes to mouth


@cache
def load_mean_face() -> Tensor:
    """Load the mean mesh [468, 3] in the head frame: x right, y up, z out of the face."""
    return torch.from_numpy(np.load(ASSETS_DIRECTORY / "mean_face.npy"))


@dataclass(frozen=True, eq=False)
class Face:
    """A face in an image. Its angles are those of the camera as seen from the head, in degrees."""

    mesh: Tensor  # [468, 3] in pixels: x right, y down, z away from the camera
    detection: Detection

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The mesh's bounding box (left, top, right, bottom), in pixels."""
        left, top, right, bottom = torch.cat(self.mesh[:, :2].aminmax(dim=0)).round().int().tolist()
        return left, top, right, bottom

    @property
    def size(self) -> int:
        """The longer side of `box`, in pixels."""
        left, top, right, bottom = self.box
        return max(right - left, bottom - top)

    @property
    def landmarks(self) -> Tensor:
        """The eye centers, nose tip and mouth corners [5, 2], in pixels."""
        points = self.mesh[:, :2]
        eyes = [points[indices].mean(0) for indices in (LEFT_EYE_INDICES, RIGHT_EYE_INDICES)]
        return torch.stack([*eyes, points[NOSE_TIP_INDEX], *points[MOUTH_CORNER_INDICES]])

    @cached_property
    def rotation(self) -> Tensor:
        """The camera-to-head rotation [3, 3], by a Kabsch fit to the mean face."""
        observed, template = (points - points.mean(0) for points in (self.mesh, load_mean_face()))
        u, _, vh = torch.linalg.svd(template.T @ observed)
        rotation: Tensor = u * torch.tensor([1, 1, torch.linalg.det(u @ vh).sign()]) @ vh
        return rotation

    @property
    def scale(self) -> float:
        """Pixels per unit of the mean face."""
        return float((self.mesh.var(0).sum() / load_mean_face().var(0).sum()).sqrt())

    @property
    def yaw(self) -> float:
        """Positive if the nose points to the image's left."""
        x, _, z = (-self.rotation[:, 2]).tolist()
        return math.degrees(math.atan2(x, z))

    @property
    def pitch(self) -> float:
        """Positive if the nose points down."""
        return math.degrees(float((-self.rotation[1, 2]).clamp(-1, 1).asin()))

    @property
    def roll(self) -> float:
        """Positive if the head leans counterclockwise in the image, as in `Camera.reframed`."""
        up_x, up_y, _ = self.rotation[1].tolist()
        return math.degrees(math.atan2(-up_x, -up_y))

    @property
    def is_profile(self) -> bool:
        """Whether the face is seen from the side, where its yaw cannot be measured."""
        if abs(self.yaw) > PROFILE_YAW:
            return True
        if abs(math.radians(self.roll)) > MAX_DETECTOR_ROLL:  # its keypoints are then unreliable
            return False
        # The detector's eye keypoints converge in a profile, even if the mesh stays frontal.
        left_eye, right_eye, _, mouth = self.detection.keypoints[:4]
        eye_distance = (right_eye - left_eye).norm()
        mouth_distance = (mouth - (left_eye + right_eye) / 2).norm()
        return bool(eye_distance < PROFILE_EYE_RATIO * mouth_distance)

    def resize_image(self, factor: float) -> Face:
        """Return the face with its mesh in a copy of the image resized by `factor`."""
        return replace(self, mesh=factor * self.mesh)

    def transform_point(self, point: Sequence[float]) -> Tensor:
        """Transform a point (x, y, z) from the mean face's frame to that of `mesh`, [3]."""
        offset = torch.tensor(point) - load_mean_face().mean(0)
        return self.mesh.mean(0) + self.scale * offset @ self.rotation


@torch.no_grad()
def detect_faces(
    images: Sequence[Tensor], min_face_size: float = 24, device: str = "cpu"
) -> list[list[Face]]:
    """Detect the faces in each image and fit their meshes.

    Args:
        images: Images [3, H, W], uint8, of any sizes.
        min_face_size: Size in pixels down to which the images are tiled. With `math.inf`, the
            detector sees only the full image.
        device: Device that runs the networks.

    Returns:
        The faces of each image, from left to right. One that is upside down has a `roll` near 180.
    """
    detections = [
        (index, detection)
        for index, image_detections in enumerate(detect_face_boxes(images, min_face_size, device))
        for detection in image_detections
    ]
    faces: list[list[Face]] = [[] for _ in images]
    if not detections:
        return faces
    crop_boxes = [
        _make_crop_box(detection.box[:2], detection.box[2:], *detection.keypoints[:2])
        for _, detection in detections
    ]
    sources = [images[index] for index, _ in detections]
    meshes = _fit_upright_meshes(sources, crop_boxes, device)
    crop_boxes = [_make_mesh_crop_box(mesh[:, :2]) for mesh in meshes]
    meshes, presence_logits = _fit_meshes(sources, crop_boxes, device)
    candidates = [
        (min(logit, UPRIGHT_LOGIT), Face(mesh, detection), index)
        for (index, detection), mesh, logit in zip(detections, meshes, presence_logits, strict=True)
    ]
    # Doubtful faces come last, and among clear faces the larger has priority.
    for presence_logit, face, index in sorted(candidates, key=lambda row: (-row[0], -row[1].size)):
        if presence_logit > 0 and not any(_is_on_skull(face, other) for other in faces[index]):
            faces[index].append(face)
    return [
        sorted(image_faces, key=lambda face: face.box[0] + face.box[2]) for image_faces in faces
    ]


def detect_largest_faces(images: Tensor, device: str = "cpu") -> list[Face | None]:
    """Return the largest face, or None, for each of the uint8 `images` [N, 3, H, W]."""
    faces = detect_faces(images.unbind(), math.inf, device)
    return [max(image_faces, key=lambda face: face.size, default=None) for image_faces in faces]


def _is_on_skull(face: Face, other: Face) -> bool:
    """Whether `face` lies on the head of `other`, as a duplicate or a false detection does."""
    offset = face.mesh.mean(0) - other.transform_point(SKULL_CENTER_IN_MEAN_FACE)
    return bool(offset[:2].norm() < INNER_SKULL_RADIUS * other.scale)


def _fit_meshes(
    images: Sequence[Tensor], crop_boxes: Sequence[CropBox], device: str
) -> tuple[list[Tensor], list[float]]:
    """Return the mesh [468, 3] in each image's crop box, and the logit that a face is there."""
    crops = [
        crop_box.extract_crop(image, INPUT_RESOLUTION, "zeros")
        for image, crop_box in zip(images, crop_boxes, strict=True)
    ]
    vertices, presence_logits = load_tflite_model("face_mesh", device)(torch.cat(crops))
    crop_meshes = vertices.reshape(-1, NUM_VERTICES, 3) / INPUT_RESOLUTION
    meshes = [
        torch.cat([crop_box.to_image_coords(mesh[:, :2]), mesh[:, 2:] * crop_box.side], dim=1)
        for crop_box, mesh in zip(crop_boxes, crop_meshes, strict=True)
    ]
    return meshes, presence_logits.flatten().tolist()


def _fit_upright_meshes(
    images: Sequence[Tensor], crop_boxes: Sequence[CropBox], device: str
) -> list[Tensor]:
    """Like `_fit_meshes`, but correct the crop's angle for faces that are far from upright.

    The detector reports a face that is upside down as upright, so each doubtful face is retried
    at quarter turns. It underestimates the roll of a face on its side, which is fitted twice.
    """
    meshes, logits = _fit_meshes(images, crop_boxes, device)
    for index, (crop_box, logit) in enumerate(zip(crop_boxes, logits, strict=True)):
        if logit >= UPRIGHT_LOGIT:
            continue
        rotated = [replace(crop_box, angle=crop_box.angle + k * math.pi / 2) for k in (1, 2, 3)]
        rotated_meshes, rotated_logits = _fit_meshes([images[index]] * 3, rotated, device)
        if max(rotated_logits) > max(logit, ROTATION_LOGIT_MARGIN) + ROTATION_LOGIT_MARGIN:
            meshes[index] = rotated_meshes[rotated_logits.index(max(rotated_logits))]
    for index, mesh in enumerate(meshes):
        crop_box = _make_mesh_crop_box(mesh[:, :2])
        if math.cos(crop_box.angle) < math.cos(MAX_DETECTOR_ROLL):
            (meshes[index],), _ = _fit_meshes([images[index]], [crop_box], device)
    return meshes


def _make_crop_box(center: Tensor, extent: Tensor, left_eye: Tensor, right_eye: Tensor) -> CropBox:
    x, y = center.tolist()
    dx, dy = (right_eye - left_eye).tolist()
    return CropBox(x, y, CROP_SCALE * float(extent.max()), math.atan2(dy, dx))


def _make_mesh_crop_box(points: Tensor) -> CropBox:
    low, high = points.aminmax(dim=0)
    outer_eye_corners = points[LEFT_EYE_INDICES[0]], points[RIGHT_EYE_INDICES[1]]
    return _make_crop_box((low + high) / 2, high - low, *outer_eye_corners)
