"""Consistency of a face's identity across views."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rayshift.data.dataset import Dataset
from rayshift.errors import NotApplicableError
from rayshift.media.images import quantize
from rayshift.metrics.bootstrap import Estimate
from rayshift.metrics.context import EvaluationContext, MetricResult
from rayshift.metrics.faces import (
    MAX_SAMPLES,
    compute_embeddings,
    compute_identity_similarity,
    get_face_angles,
)
from rayshift.perception.faces import detect_largest_faces
from rayshift.perception.identity import CROP_RESOLUTION

type Embeddings = list[Tensor | None]

SEED_PATTERN = re.compile(r".*seed[_-]?\d+")  # the part of a path that the views of a sample share

MAX_TURN_SAMPLES = 256
MAX_TURN_ITERATIONS = 4
TURN_TOLERANCE = 0.05  # of the target turn
MAX_TURN_FACTOR = 3.0  # limit on the requested turn, as a multiple of the target
MAX_REQUESTED_TURN = 150.0  # degrees
# With fewer samples at the target, their mean would describe only those that turn most easily.
MIN_REACHED_FRACTION = 0.5


class TurnedPair(NamedTuple):
    """The result of the search for two views of one sample that are a target angle apart.

    Attributes:
        gain: Measured divided by requested turn, when the target is requested. NaN without a face.
        embeddings: Identity embedding of each view, or None if the target was not reached.
    """

    gain: float
    embeddings: tuple[Tensor, Tensor] | None


def group_views_by_seed(images: Dataset) -> list[list[int]]:
    """Return the image indices of each sample that has several views, by the seed in its path."""
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(images.names):
        if match := SEED_PATTERN.match(name):
            groups.setdefault(match[0], []).append(index)
    return [indices for indices in groups.values() if len(indices) > 1]


def compute_identity_metrics(context: EvaluationContext) -> Iterator[MetricResult]:
    """Compare two random views of each sample and, as a baseline, views of different samples."""
    first_views, second_views = _embed_random_views(context)
    yield from _compare_embeddings(context, "identity", first_views, second_views)
    other_views = second_views[1:] + second_views[:1]
    yield from _compare_embeddings(context, "identity_between_seeds", first_views, other_views)
    if not isinstance(context.source, Dataset):
        with context.skip_on_error("identity_at_turn", "identity_at_turn_distance"):
            yield from _compute_turn_metrics(context)


def _embed_random_views(context: EvaluationContext) -> tuple[Embeddings, Embeddings]:
    embed_images = partial(compute_embeddings, context.networks.face_embedder)
    num_samples = min(context.config.num_samples, MAX_SAMPLES)
    if isinstance(source := context.source, Dataset):
        rng = np.random.default_rng(context.config.seed)
        groups = group_views_by_seed(source)[:num_samples]
        pairs = np.array([rng.choice(group, 2, replace=False) for group in groups])
        by_index = context.map_dataset_images(
            embed_images, source, pairs.ravel().tolist(), "identity"
        )
        first, second = ([by_index.get(index) for index in view] for view in pairs.T.tolist())
        return first, second

    def embed_rendered_views(stream: int) -> Embeddings:
        cameras = context.sample_cameras(num_samples, stream)
        batches = context.map_batches(
            lambda batch: embed_images(context.render_samples(batch, cameras)),
            num_samples,
            "identity",
        )
        return [embedding for batch in batches for embedding in batch]

    return embed_rendered_views(stream=0), embed_rendered_views(stream=1)


def _compare_embeddings(
    context: EvaluationContext, name: str, first: Embeddings, second: Embeddings, **conditions: Any
) -> Iterator[MetricResult]:
    similarity = compute_identity_similarity(first, second)
    metadata = context.get_metadata(
        similarity.num_pairs,
        network=context.networks.face_embedder.name,
        resizing=f"five landmarks, {CROP_RESOLUTION} px",
        **conditions,
    )
    yield MetricResult(name, similarity.cosine, metadata)
    yield MetricResult(f"{name}_distance", similarity.distance, metadata)


def _compute_turn_metrics(context: EvaluationContext) -> Iterator[MetricResult]:
    """Compare views at a fixed measured turn, which gives a model that turns less no advantage."""
    num_samples = min(context.config.num_samples, MAX_TURN_SAMPLES)
    target = context.config.identity_turn
    batches = context.map_batches(partial(_find_turned_pairs, context), num_samples, "turning")
    pairs = [pair for batch in batches for pair in batch]
    metadata = context.get_metadata(
        num_samples, cameras=f"yaw ±{target / 2:g}°", network="MediaPipe face mesh"
    )
    gains = torch.tensor([pair.gain for pair in pairs])
    if gains.isfinite().any():
        yield MetricResult("turn_gain", Estimate.from_mean(gains[gains.isfinite()]), metadata)

    cameras = f"yaw adjusted until the measured turn is {target:g}°"
    reached = Estimate.from_mean(torch.tensor([pair.embeddings is not None for pair in pairs]))
    yield MetricResult("turn_reached", reached, metadata | {"cameras": cameras})
    if reached.value < MIN_REACHED_FRACTION:
        raise NotApplicableError(
            f"only {reached.value:.0%} of the samples reach a measured turn of {target:g}°; "
            "lower --turn"
        )
    first, second = zip(*(pair.embeddings for pair in pairs if pair.embeddings), strict=True)
    yield from _compare_embeddings(
        context, "identity_at_turn", list(first), list(second), cameras=cameras, turn=target
    )


def _find_turned_pairs(context: EvaluationContext, sample_indices: range) -> list[TurnedPair]:
    """Rescale the yaw of two symmetric cameras until the face mesh measures the target turn."""
    model, embedder = context.model, context.networks.face_embedder
    target = context.config.identity_turn
    max_turn = min(MAX_TURN_FACTOR * target, MAX_REQUESTED_TURN)
    latents = context.get_latents(sample_indices)
    requested_turns = dict.fromkeys(range(len(latents)), target)  # of the unfinished samples
    gains: dict[int, float] = {}
    embeddings: dict[int, tuple[Tensor, Tensor]] = {}
    for _ in range(MAX_TURN_ITERATIONS):
        if not requested_turns:
            break
        positions, turns = list(requested_turns), torch.tensor(list(requested_turns.values()))
        cameras = [model.rig.camera(sign * turns / 2, model.rig.default_pitch) for sign in (-1, 1)]
        left, right = (quantize(model(latents[positions], camera).rgb) for camera in cameras)
        left_faces, right_faces = (
            detect_largest_faces(images, str(embedder.device)) for images in (left, right)
        )
        measured_turns = (get_face_angles(right_faces) - get_face_angles(left_faces))[:, 0]
        for row, (position, measured) in enumerate(
            zip(positions, measured_turns.tolist(), strict=True)
        ):
            requested = requested_turns.pop(position)
            gains.setdefault(position, measured / requested)
            left_face, right_face = left_faces[row], right_faces[row]
            if left_face is None or right_face is None:
                continue
            if abs(measured - target) <= TURN_TOLERANCE * target:
                embeddings[position] = (
                    embedder.compute_embedding(left[row], left_face),
                    embedder.compute_embedding(right[row], right_face),
                )
            elif measured > target or (measured > 0 and requested < max_turn):
                requested_turns[position] = min(requested * target / measured, max_turn)
    return [TurnedPair(gain, embeddings.get(position)) for position, gain in gains.items()]
