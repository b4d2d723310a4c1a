"""State that all metrics share: the model, the real data, feature networks and sampling."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rayshift.config.evaluation import EvaluationConfig
from rayshift.core import Camera, Generator, seeded_z
from rayshift.core.rig import Range
from rayshift.data.dataset import Dataset
from rayshift.errors import NotApplicableError, RayshiftError
from rayshift.media.images import pil_to_tensor, quantize
from rayshift.metrics.bootstrap import Estimate
from rayshift.ops.batching import get_batch_slices
from rayshift.perception.features import (
    FeatureExtractor,
    load_dino_extractor,
    load_inception_extractor,
)
from rayshift.perception.identity import FaceEmbedder
from rayshift.progress import create_progress_bar
from rayshift.runtime.distributed import DistributedContext

SEED_STRIDE = 1_000_003  # distance between the first latent seeds of consecutive evaluation seeds
NUM_SEEDS = 2**32


class MetricResult(NamedTuple):
    """One estimate, with the sample count, network and other conditions of its measurement."""

    name: str
    estimate: Estimate
    protocol: dict[str, Any]


@dataclass
class MetricNetworks:
    """The pretrained networks of the metrics. Each is loaded once, on first use."""

    config: EvaluationConfig
    device: torch.device

    @cached_property
    def inception(self) -> FeatureExtractor:
        return load_inception_extractor(self.config.inception_weights, self.device)

    @cached_property
    def dino(self) -> FeatureExtractor:
        return load_dino_extractor(self.config.dino_model, self.config.dino_resolution, self.device)

    @cached_property
    def face_embedder(self) -> FaceEmbedder:
        return FaceEmbedder(self.config.identity_model, self.device)


@dataclass
class EvaluationContext:
    """The inputs of the evaluation of one model.

    A sample depends only on its index and `config.seed`, so results do not depend on the batch
    size or the number of processes.

    Attributes:
        source: The generator to evaluate, or images that another program generated.
        dataset: Real images, if there are any.
        config: Sample count, seed and feature networks.
        distributed: The processes that share the work.
        shared_networks: Networks to reuse, in a comparison of several models.
        angle_ranges: Yaw and pitch ranges that replace the rig's, in a comparison.
        notes: Caveats for the report, appended by the metrics.
        skipped: For each metric that could not be computed, the reason.
    """

    source: Generator | Dataset
    dataset: Dataset | None
    config: EvaluationConfig
    distributed: DistributedContext
    shared_networks: MetricNetworks | None = None
    angle_ranges: tuple[Range, Range] | None = None
    notes: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def model(self) -> Generator:
        if isinstance(self.source, Dataset):
            raise NotApplicableError("a model is required, not a set of images")
        return self.source

    @cached_property
    def networks(self) -> MetricNetworks:
        return self.shared_networks or MetricNetworks(self.config, self.distributed.device)

    @property
    def resolution(self) -> int:
        """Height and width of the generated images. A set's images are center-cropped to it."""
        if isinstance(self.source, Dataset):
            return min(self.source.first_sample.image.size)
        return self.source.size

    @cached_property
    def dataset_cameras(self) -> Camera | None:
        """The cameras of the real images, in the model's world frame, if that is known.

        A face model takes the angles of the data's cameras. Any other radiance field learns its
        own world frame, in which they have no meaning.
        """
        model, dataset = self.source, self.dataset
        if isinstance(model, Dataset) or not model.needs_camera:
            return None
        if dataset is None or dataset.rig is None or dataset.cameras is None:
            return None
        has_other_crop = dataset.rig.crop not in (None, model.rig.crop)
        if model.rig.crop is not None and (not model.uses_dataset_cameras or has_other_crop):
            return model.rig.camera(*dataset.rig.get_angles(dataset.cameras))
        return dataset.cameras if model.uses_dataset_cameras else None

    def is_trained_against(self, network: str) -> bool:
        """Return whether the model's training loss used `network`, such as "dinov2"."""
        return network in self.source.card.trained_against.replace(",", " ").split()

    def require_dataset(self) -> Dataset:
        """Return the real images, or raise `NotApplicableError` if none were given."""
        if self.dataset is None:
            raise NotApplicableError("real images are required; pass --data")
        return self.dataset

    @contextmanager
    def skip_on_error(self, *metric_names: str) -> Iterator[None]:
        """Record `metric_names` as skipped if the block raises a `RayshiftError`."""
        try:
            yield
        except RayshiftError as error:
            self.skipped |= dict.fromkeys(metric_names, str(error))

    def sample_cameras(self, count: int, stream: int = 0) -> Camera:
        """Sample `count` cameras from the data set's, or else from the rig's range.

        Args:
            count: Number of cameras.
            stream: Selects an independent random sequence.
        """
        rng = np.random.default_rng([self.config.seed, stream])
        if (cameras := self.dataset_cameras) is not None:
            return cameras[torch.from_numpy(rng.integers(len(cameras), size=count))]
        rig = self.model.rig
        if self.angle_ranges is not None:
            rig = replace(rig, yaw=self.angle_ranges[0], pitch=self.angle_ranges[1])
        torch_rng = torch.Generator().manual_seed(int(rng.integers(NUM_SEEDS)))
        return rig.sample_cameras(count, torch_rng)

    def get_latents(self, sample_indices: Sequence[int]) -> Tensor:
        """Return the latents [N, ...] of the given samples, at `config.truncation`."""
        seeds = [(self.config.seed * SEED_STRIDE + index) % NUM_SEEDS for index in sample_indices]
        return self.model.latent(seeded_z(seeds, self.model.z_dim), self.config.truncation)

    def render_samples(self, sample_indices: Sequence[int], cameras: Camera) -> Tensor:
        """Render sample i from `cameras[i]`, as uint8 images [N, 3, R, R] on the CPU."""
        frame = self.model(self.get_latents(sample_indices), cameras[list(sample_indices)])
        return quantize(frame.rgb)

    def map_batches[Result](
        self,
        function: Callable[[range], Result],
        count: int,
        description: str,
        batch_size: int | None = None,
    ) -> list[Result]:
        """Apply `function` to batches of `range(count)`, sharded across the processes.

        Args:
            function: Takes the indices of one batch.
            count: Total number of indices.
            description: Label of the progress bar.
            batch_size: Overrides `config.batch_size`.

        Returns:
            The result of every batch, in order, on every process.
        """
        slices = get_batch_slices(count, batch_size or self.config.batch_size)
        local_batches = self.distributed.shard_items([range(count)[batch] for batch in slices])
        results = [function(batch) for batch in create_progress_bar(local_batches, description)]
        return self.distributed.all_gather_items(results)

    def map_dataset_images(
        self,
        function: Callable[[Tensor], Iterable[Any]],
        dataset: Dataset,
        indices: Sequence[int],
        description: str,
    ) -> dict[int, Any]:
        """Apply `function` to batches of stored images, uint8 [N, 3, R, R] at `resolution`.

        Returns:
            The item that `function` returned for each readable image, by data set index.
        """
        resolution = self.resolution

        def process_batch(positions: range) -> dict[int, Any]:
            batch_indices = [indices[position] for position in positions]
            samples = dataset.map_reads(
                lambda index: dataset.try_load_sample(index, resolution), batch_indices
            )
            images = {
                index: pil_to_tensor(sample.image)
                for index, sample in zip(batch_indices, samples, strict=True)
                if sample is not None
            }
            if not images:
                return {}
            return dict(zip(images, function(torch.stack(list(images.values()))), strict=True))

        batches = self.map_batches(process_batch, len(indices), description)
        return {index: result for batch in batches for index, result in batch.items()}

    def get_metadata(self, num_samples: int, **overrides: Any) -> dict[str, Any]:
        """Return the `protocol` of a result, with `overrides` added or replaced."""
        metadata = {"samples": num_samples, "seed": self.config.seed, "size": self.resolution}
        if isinstance(self.source, Dataset):
            return metadata | {"cameras": "those of the stored images"} | overrides
        if not self.source.needs_camera:
            cameras = "none"
        elif self.dataset_cameras is not None:
            cameras = "drawn from the data"
        elif self.angle_ranges is not None:
            cameras = "uniform in the range that the models share"
        else:
            cameras = "uniform in the rig's range"
        return metadata | {"truncation": self.config.truncation, "cameras": cameras} | overrides


type MetricFunction = Callable[[EvaluationContext], Iterator[MetricResult]]
