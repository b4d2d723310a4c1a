"""Distances between the distributions of generated and real images: FID, KID, precision, recall."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from rayshift.data.dataset import Dataset
from rayshift.errors import InvalidInputError, NotApplicableError, RayshiftError
from rayshift.files import get_cache_directory, write_bytes
from rayshift.metrics.context import EvaluationContext, MetricResult
from rayshift.metrics.distances import (
    estimate_frechet_distance,
    estimate_kid,
    estimate_knn_precision,
)
from rayshift.perception.features import (
    DINO_METRIC_NAMES,
    OTHER_INCEPTION_METRIC_NAMES,
    FeatureExtractor,
)

STANDARD_NUM_SAMPLES = 50_000  # in published results
MIN_IMAGES = 8
CACHE_VERSION = 2  # of the decoding of images, on which cached features depend
MIN_IMAGES_PER_BAND = 32
MAX_YAW = 180


class YawBand(NamedTuple):
    """A range [low, high) of absolute yaw, in degrees. The last band includes MAX_YAW.

    The sign is ignored, because heads and cars are nearly symmetric.
    """

    low: int
    high: int

    @property
    def key_suffix(self) -> str:
        """Appended to a metric's name, as in `fid@yaw10-25`."""
        return f"@yaw{self.low}-{self.high}"

    def get_mask(self, yaws: Tensor) -> Tensor:
        """Return whether each of `yaws` [N], in degrees, lies in the band."""
        if self.high == MAX_YAW:
            return yaws.abs() >= self.low
        return (yaws.abs() >= self.low) & (yaws.abs() < self.high)


YAW_BANDS = tuple(YawBand(*edges) for edges in pairwise((0, 10, 25, 60, 120, MAX_YAW)))


def compute_inception_metrics(context: EvaluationContext) -> Iterator[MetricResult]:
    """Yield FID, KID, precision and recall."""
    return _compare_distributions(context, context.require_dataset(), context.networks.inception)


def compute_dino_metrics(context: EvaluationContext) -> Iterator[MetricResult]:
    """Yield the Fréchet distance, KID, precision and recall of DINOv2 features."""
    return _compare_distributions(context, context.require_dataset(), context.networks.dino)


def _compare_distributions(
    context: EvaluationContext, dataset: Dataset, extractor: FeatureExtractor
) -> Iterator[MetricResult]:
    """Yield the metrics of all images, then of each yaw band that has enough of them."""
    real_features, real_indices = _load_stored_features(context, dataset, extractor)
    if isinstance(context.source, Dataset):
        fake_features, _ = _load_stored_features(context, context.source, extractor)
    else:
        cameras = context.sample_cameras(context.config.num_samples)
        batches = context.map_batches(
            lambda batch: extractor.extract_features(context.render_samples(batch, cameras)),
            len(cameras),
            "samples",
        )
        fake_features = torch.cat(batches)
    num_samples = len(fake_features)
    if num_samples < context.config.num_samples:
        context.notes.append(
            f"the set has only {num_samples} images; a Fréchet distance, precision and recall are "
            f"comparable only at equal counts, so pass --samples {num_samples}"
        )
    crops = {None if rig is None else rig.crop for rig in (context.source.rig, dataset.rig)}
    if len(crops - {None}) > 1:
        context.notes.append(
            "the generated and real faces are aligned differently, which raises every distance"
        )
    if num_samples < STANDARD_NUM_SAMPLES:
        context.notes.append(
            f"{num_samples} samples are too few to compare with published results, which use "
            f"{STANDARD_NUM_SAMPLES}: a Fréchet distance is biased upward at small sample counts, "
            "while KID is unbiased"
        )
    yield from _compare_features(context, extractor, fake_features, real_features)

    if (dataset_cameras := context.dataset_cameras) is None:
        return
    fake_yaws, _ = context.model.rig.get_angles(cameras)
    real_yaws, _ = context.model.rig.get_angles(dataset_cameras[real_indices])
    for band in YAW_BANDS:
        fakes = fake_features[band.get_mask(fake_yaws)]
        reals = real_features[band.get_mask(real_yaws)]
        if min(len(fakes), len(reals)) >= MIN_IMAGES_PER_BAND:
            yield from _compare_features(context, extractor, fakes, reals, band.key_suffix)


def describe_extractor(context: EvaluationContext, extractor: FeatureExtractor) -> dict[str, Any]:
    """Return the protocol entries of a feature network, and add its caveats to the notes."""
    protocol: dict[str, Any] = {"network": extractor.network, "resizing": extractor.resizing}
    if extractor.metric_names == OTHER_INCEPTION_METRIC_NAMES:
        context.notes.append(
            "the Inception weights are not the standard ones, so other_inception_fd is not FID and "
            "is comparable only between models that were scored with the same weights"
        )
    if extractor.metric_names == DINO_METRIC_NAMES and context.is_trained_against("dinov2"):
        protocol["trained_against"] = True
        context.notes.append(
            "the model was trained against DINOv2, whose scores therefore overrate it; "
            "compare by the inception group"
        )
    return protocol


def _compare_features(
    context: EvaluationContext,
    extractor: FeatureExtractor,
    fakes: Tensor,
    reals: Tensor,
    key_suffix: str = "",
) -> Iterator[MetricResult]:
    if (device := context.distributed.device).type == "cuda":  # MPS has no float64
        fakes, reals = fakes.to(device), reals.to(device)
    if not fakes.isfinite().all():
        raise InvalidInputError(f"{extractor.network} gives features that are not finite")
    names = extractor.metric_names
    estimates = {
        names.frechet_distance: estimate_frechet_distance(fakes, reals),
        names.kid: estimate_kid(fakes, reals),
        names.precision: estimate_knn_precision(fakes, reals),
        names.recall: estimate_knn_precision(reals, fakes),
    }
    metadata = context.get_metadata(
        len(fakes), reals=len(reals), **describe_extractor(context, extractor)
    )
    for name, estimate in estimates.items():
        yield MetricResult(name + key_suffix, estimate, metadata)


def _load_stored_features(
    context: EvaluationContext, dataset: Dataset, extractor: FeatureExtractor
) -> tuple[Tensor, Tensor]:
    """Extract or load from the cache the features of up to `config.num_samples` stored images.

    Returns:
        Features [M, D] and data set indices [M] of the readable images.
    """
    indices = dataset.get_strided_indices(context.config.num_samples)
    path = _get_cache_path(dataset.compute_content_hash(indices), context.resolution, extractor)
    # Extraction is a collective operation, so one process without the file makes all take part.
    (is_missing,) = context.distributed.all_reduce_any(not path.exists())
    if is_missing:
        by_index = context.map_dataset_images(
            extractor.extract_features, dataset, indices, "stored images"
        )
        if len(by_index) < MIN_IMAGES:
            raise NotApplicableError(
                f"{dataset.name} must have at least {MIN_IMAGES} readable images, "
                f"got {len(by_index)}"
            )
        tensors = {
            "features": torch.stack(list(by_index.values())),
            "indices": torch.tensor(list(by_index)),
        }
        with suppress(RayshiftError):  # an unwritable cache only costs time
            write_bytes(path, safetensors.torch.save(tensors))
    else:
        tensors = safetensors.torch.load_file(path)
    if num_unreadable := len(indices) - len(tensors["indices"]):
        context.notes.append(f"{num_unreadable} images of {dataset.card.data} are unreadable")
    return tensors["features"], tensors["indices"]


def _get_cache_path(content_hash: str, resolution: int, extractor: FeatureExtractor) -> Path:
    key = f"{CACHE_VERSION}:{content_hash}:{resolution}:{extractor.cache_key}"
    digest = hashlib.sha256(key.encode()).hexdigest()
    return get_cache_directory() / "features" / f"{digest}.safetensors"
