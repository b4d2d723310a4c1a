"""Pose accuracy of face models, and the face measurements that other metrics share."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rayshift.data.dataset import Dataset
from rayshift.errors import NotApplicableError
from rayshift.metrics.bootstrap import Estimate
from rayshift.metrics.context import EvaluationContext, MetricResult
from rayshift.perception.faces import Face, detect_largest_faces
from rayshift.perception.identity import FaceEmbedder

MAX_SAMPLES = 1024  # the sample count of the Ray Conditioning paper
NO_FACE_MESSAGE = "no face was found in the generated images"


class IdentitySimilarity(NamedTuple):
    """Mean cosine similarity and mean Euclidean distance of `num_pairs` pairs of embeddings."""

    cosine: Estimate
    distance: Estimate
    num_pairs: int


def compute_embeddings(embedder: FaceEmbedder, images: Tensor) -> list[Tensor | None]:
    """Embed the largest face in each uint8 image [N, 3, H, W]. An image without one gives None."""
    faces = detect_largest_faces(images, str(embedder.device))
    return [
        None if face is None else embedder.compute_embedding(image, face)
        for image, face in zip(images, faces, strict=True)
    ]


def compute_identity_similarity(
    first: Sequence[Tensor | None], second: Sequence[Tensor | None]
) -> IdentitySimilarity:
    """Compare two lists of embeddings [D] pairwise, omitting the pairs in which one is None."""
    pairs = [
        torch.stack([a, b])
        for a, b in zip(first, second, strict=True)
        if a is not None and b is not None
    ]
    if not pairs:
        raise NotApplicableError(NO_FACE_MESSAGE)
    first_embeddings, second_embeddings = torch.stack(pairs, dim=1)
    return IdentitySimilarity(
        cosine=Estimate.from_mean(torch.cosine_similarity(first_embeddings, second_embeddings)),
        distance=Estimate.from_mean((first_embeddings - second_embeddings).norm(dim=1)),
        num_pairs=len(pairs),
    )


def get_face_angles(faces: Sequence[Face | None]) -> Tensor:
    """Return yaw and pitch [N, 2] in degrees, NaN where no face was detected."""
    return torch.tensor(
        [(math.nan, math.nan) if face is None else (face.yaw, face.pitch) for face in faces]
    )


def compute_pose_metrics(context: EvaluationContext) -> Iterator[MetricResult]:
    """Compare the head pose that the face mesh measures with the requested camera angles."""
    all_errors = _measure_pose_errors(context)
    is_detected = all_errors.isfinite().all(1)
    errors = all_errors[is_detected]
    if len(errors) == 0:
        raise NotApplicableError(NO_FACE_MESSAGE)
    metadata = context.get_metadata(len(errors), network="MediaPipe face mesh")
    pose_mse = Estimate.from_mean(errors.deg2rad().square().mean(1))
    yield MetricResult("pose_mse", pose_mse, metadata | {"unit": "rad²"})
    for name, axis_errors in zip(("yaw_error", "pitch_error"), errors.abs().T, strict=True):
        yield MetricResult(name, Estimate.from_mean(axis_errors), metadata | {"unit": "degrees"})
    detection_rate = Estimate.from_mean(is_detected)
    yield MetricResult("faces_found", detection_rate, metadata | {"samples": len(all_errors)})


def _measure_pose_errors(context: EvaluationContext) -> Tensor:
    """Return measured minus requested yaw and pitch [N, 2], NaN where no face is detected."""
    num_samples = min(context.config.num_samples, MAX_SAMPLES)

    def measure_angles(images: Tensor) -> Tensor:
        return get_face_angles(detect_largest_faces(images, str(context.distributed.device)))

    if isinstance(source := context.source, Dataset):
        rig, stored_cameras = source.rig, source.cameras
        assert rig is not None and stored_cameras is not None  # the group's requirement
        indices = source.get_strided_indices(num_samples)
        angles_by_index = context.map_dataset_images(measure_angles, source, indices, "pose")
        cameras, angles = stored_cameras[list(angles_by_index)], list(angles_by_index.values())
    else:
        rig, cameras = source.rig, context.sample_cameras(num_samples)
        angles = context.map_batches(
            lambda batch: measure_angles(context.render_samples(batch, cameras)),
            num_samples,
            "pose",
        )
    return torch.vstack(angles) - torch.stack(rig.get_angles(cameras), dim=1)
