"""Crops and aligns the faces in photos, and labels them with cameras from their landmarks."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from rayshift.core import Camera
from rayshift.core.rig import FaceCrop
from rayshift.media.images import pil_to_tensor, tensor_to_pil
from rayshift.ops.resample import resize_images
from rayshift.perception.alignment import compute_alignment_box, estimate_camera
from rayshift.perception.faces import Face, detect_faces

MAX_BATCH_PHOTOS = 32
MAX_BATCH_PIXELS = 20_000_000
MAX_UPSCALE_FACTOR = 1.5
# A face spans about half of its crop. The detector's limit is somewhat below the smallest usable
# face, so that faces just under it are reported as too small rather than as missing.
MIN_DETECTION_FRACTION = 0.25  # of the output resolution
MIN_DETECTION_SIZE = 24  # pixels

MIN_SHARPNESS = 0.17
SHARPNESS_FINE_RESOLUTION = 128
SHARPNESS_COARSE_RESOLUTION = 32
LAPLACIAN_KERNEL = ((0.0, 1.0, 0.0), (1.0, -4.0, 1.0), (0.0, 1.0, 0.0))


class AlignedFace(NamedTuple):
    """One training image."""

    name: str  # of the photo, with the face's index if it has several
    image: Image.Image
    camera: Camera


def align_faces(
    photos: Iterable[tuple[str, Image.Image]],
    size: int,
    crop: FaceCrop,
    skipped: dict[str, str],
    device: str = "cpu",
) -> Iterator[AlignedFace]:
    """Yield every usable face in `photos`.

    Args:
        photos: Pairs of a name and an RGB image.
        size: Height and width of the crops, in pixels.
        crop: The alignment convention.
        skipped: Receives the reason for each photo or face that is left out, by name.
        device: Device of the face detector.
    """
    min_face_size = max(MIN_DETECTION_FRACTION * size, MIN_DETECTION_SIZE)
    for batch in _iterate_batches(photos):
        faces_by_photo = detect_faces(list(batch.values()), min_face_size, device)
        for (photo_name, pixels), faces in zip(batch.items(), faces_by_photo, strict=True):
            if faces and (quarter_turns := _count_quarter_turns(faces)):
                # The detector's keypoints, which the profile test uses, assume an upright face.
                pixels = pixels.rot90(-quarter_turns, dims=(1, 2)).contiguous()
                (faces,) = detect_faces([pixels], min_face_size, device)
            if not faces:
                skipped[photo_name] = "no face was found"
            for index, face in enumerate(faces):
                name = f"{photo_name}, face {index}" if len(faces) > 1 else photo_name
                crop_box = compute_alignment_box(face, crop)
                image = 2 * crop_box.extract_crop(pixels, size)[0] - 1
                if reason := _get_skip_reason(face, crop_box.side, image):
                    skipped[name] = reason
                else:
                    camera = estimate_camera(face, crop_box, crop)
                    yield AlignedFace(name, tensor_to_pil(image), camera)


def compute_sharpness(image: Tensor) -> float:
    """Return the ratio of fine to coarse Laplacian response in the central half of a crop.

    Args:
        image: A square crop [3, R, R]. It is downscaled to at most SHARPNESS_FINE_RESOLUTION.
    """
    resolution = min(image.shape[-1], SHARPNESS_FINE_RESOLUTION)
    center = slice(resolution // 4, -resolution // 4)
    gray = resize_images(image[None].mean(1, keepdim=True), resolution)[..., center, center]
    coarse_gray = F.avg_pool2d(gray, max(resolution // SHARPNESS_COARSE_RESOLUTION, 1))
    kernel = torch.tensor(LAPLACIAN_KERNEL)[None, None]
    return float(F.conv2d(gray, kernel).std() / (F.conv2d(coarse_gray, kernel).std() + 1e-6))


def _count_quarter_turns(faces: list[Face]) -> int:
    """Return by how many counterclockwise quarter turns all `faces` are rotated, or else 0."""
    counts = {round(face.roll / 90) % 4 for face in faces}
    return counts.pop() if len(counts) == 1 else 0


def _get_skip_reason(face: Face, crop_size: float, image: Tensor) -> str | None:
    if crop_size * MAX_UPSCALE_FACTOR < image.shape[-1]:
        return f"too small: its crop has {crop_size:.0f} px"
    if face.is_profile:
        return "in profile, where its angle cannot be measured"
    if compute_sharpness(image) < MIN_SHARPNESS:
        return "blurred"
    return None


def _iterate_batches(photos: Iterable[tuple[str, Image.Image]]) -> Iterator[dict[str, Tensor]]:
    """Yield uint8 images [3, H, W] by name, in batches of bounded count and total area."""
    batch: dict[str, Tensor] = {}
    for name, image in photos:
        batch[name] = pil_to_tensor(image)
        pixel_count = sum(pixels[0].numel() for pixels in batch.values())
        if len(batch) == MAX_BATCH_PHOTOS or pixel_count > MAX_BATCH_PIXELS:
            yield batch
            batch = {}
    if batch:
        yield batch
