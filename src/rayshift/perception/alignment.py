"""The face alignments of FFHQ and EG3D, and the camera of an aligned face."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from rayshift.core import Camera, Rig
from rayshift.core.rig import EG3D_FACE_RIG, FaceCrop
from rayshift.media.images import pil_to_tensor
from rayshift.perception.crop_box import CropBox
from rayshift.perception.faces import Face, detect_faces

FACE_RIGS: dict[FaceCrop, Rig] = {"ffhq": Rig(crop="ffhq"), "eg3d": EG3D_FACE_RIG}

# FFHQ's crop (Karras et al. 2019, appendix A), relative to the eye-to-eye and eye-to-mouth vectors.
FFHQ_CENTER_OFFSET = 0.1
FFHQ_EYE_SCALE = 4
FFHQ_MOUTH_SCALE = 3.6

# Deep3DFaceRecon's five 3D landmarks, to which EG3D fits its crop.
EG3D_TEMPLATE = (
    (-0.31149, 0.29036, 0.13378),
    (0.30980, 0.28972, 0.13180),
    (0.00325, -0.04618, 0.55244),
    (-0.25217, -0.38134, 0.22406),
    (0.24847, -0.38128, 0.22236),
)
# The mesh's landmarks are 2.4% smaller, and slightly higher, than those of EG3D's detector.
EG3D_SCALE = 700 / 300 * 1.024
EG3D_VERTICAL_OFFSET = 0.004

ALIGNMENT_TOLERANCE = 0.04  # fraction of the image's side


def compute_alignment_box(face: Face, crop: FaceCrop) -> CropBox:
    """Return the region of the image that the alignment `crop` extracts for `face`."""
    left_eye, right_eye, _, left_mouth, right_mouth = face.landmarks
    eye_center = (left_eye + right_eye) / 2
    eye_to_eye = right_eye - left_eye
    eye_to_mouth = (left_mouth + right_mouth) / 2 - eye_center
    angle = math.atan2(eye_to_eye[1] - eye_to_mouth[0], eye_to_eye[0] + eye_to_mouth[1])
    if crop == "ffhq":
        center = eye_center + FFHQ_CENTER_OFFSET * eye_to_mouth
        side = max(FFHQ_EYE_SCALE * eye_to_eye.norm(), FFHQ_MOUTH_SCALE * eye_to_mouth.norm())
    else:
        upright_frame = CropBox(x=0, y=0, side=1, angle=angle)
        template = F.pad(torch.tensor(EG3D_TEMPLATE), (0, 1), value=1.0)
        affine = torch.linalg.lstsq(template, upright_frame.to_crop_coords(face.landmarks)).solution
        side = affine[:3].norm(dim=0).mean() * EG3D_SCALE
        offset = side * torch.tensor([0, EG3D_VERTICAL_OFFSET])
        center = upright_frame.to_image_coords(affine[3] + offset)
    return CropBox(float(center[0]), float(center[1]), float(side), angle)


def estimate_camera(face: Face, crop_box: CropBox, crop: FaceCrop) -> Camera:
    """Return the camera, in the world of `FACE_RIGS[crop]`, that sees `face` in `crop_box`."""
    rig = FACE_RIGS[crop]
    camera = rig.camera(face.yaw, face.pitch)
    if crop == "ffhq":
        return camera
    # EG3D's cameras keep the head's roll, and look at the pivot from a sphere around the origin.
    rotation = face.rotation @ torch.block_diag(crop_box.axes.T, torch.ones(1, 1))
    forward, pivot = rotation[:, 2], torch.tensor(rig.pivot)
    pivot_depth = pivot @ forward
    distance = pivot_depth + (pivot_depth**2 + rig.radius[1] ** 2 - pivot @ pivot).sqrt()
    camera.pose[0, :3] = torch.column_stack([rotation, pivot - distance * forward])
    return camera


def detect_alignment(images: Iterable[Image.Image]) -> FaceCrop | None:
    """Return the alignment that more than half of the square RGB `images` have, if any."""
    tensors = [pil_to_tensor(image) for image in images]
    faces = detect_faces(tensors, min_face_size=math.inf)
    for crop in FACE_RIGS:
        num_aligned = sum(
            any(_is_aligned(pixels, face, crop) for face in image_faces)
            for pixels, image_faces in zip(tensors, faces, strict=True)
        )
        if num_aligned > len(tensors) / 2:
            return crop
    return None


def _is_aligned(pixels: Tensor, face: Face, crop: FaceCrop) -> bool:
    crop_box, side = compute_alignment_box(face, crop), pixels.shape[-1]
    errors = (crop_box.x - side / 2, crop_box.y - side / 2, (crop_box.side - side) / 2)
    return max(map(abs, errors)) < ALIGNMENT_TOLERANCE * side
