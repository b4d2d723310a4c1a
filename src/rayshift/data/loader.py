"""Training batches. The images of a batch depend only on the seed and the step."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import batched, count
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rayshift.core import Camera, Rig
from rayshift.data.dataset import Dataset, Sample
from rayshift.data.index import CAMERA_LABEL_SIZE
from rayshift.media.images import normalize_uint8
from rayshift.progress import create_progress_bar
from rayshift.runtime.distributed import DistributedContext

MAX_HOST_CACHE_BYTES = 2**30
# The cache is allocated before the first step, so the rest is left for the activations.
MAX_CUDA_CACHE_FRACTION = 0.25
CACHE_CHUNK_IMAGES = 64
POSITION_BITS = 48  # a sample's seed is the run's seed, followed by its position in the run
YAW_BIN_DEGREES = 10
MAX_OVERSAMPLING = 16  # highest ratio between the sampling probabilities of two images


class _DecodedImages(NamedTuple):
    images: Tensor  # uint8 [N, R, R, 3]
    labels: Tensor  # [N, 25]


class _HostBatch(NamedTuple):
    indices_and_variants: Tensor  # [2, N]; variant 1 is mirrored
    decoded: _DecodedImages | None  # None if the data set is cached


def get_cache_limit(device: torch.device) -> int:
    """Return the most bytes of decoded pixels that are cached on `device`."""
    if device.type != "cuda":
        return MAX_HOST_CACHE_BYTES
    free_bytes, _ = torch.cuda.mem_get_info(device)
    reusable_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(MAX_CUDA_CACHE_FRACTION * (free_bytes + reusable_bytes))


class BatchLoader:
    """Loads shuffled batches of center-cropped images and their cameras onto the device.

    A data set within `get_cache_limit` is decoded once and cached on the device; any other is
    streamed. A random readable image replaces an unreadable one each time that it is sampled.
    Without cameras, every image gets the default rig's camera.

    Args:
        dataset: The data set.
        resolution: Height and width R of the images, in pixels.
        distributed: The device, rank and world size of this process.
        mirror: Add a horizontally flipped copy of each image (x-flip augmentation).
        balance: Exponent of the inverse-frequency weights of the yaw bins, in [0, 1]. At 0 the
            data set's own distribution is kept, and at 1 all bins are about equally likely.
    """

    def __init__(
        self,
        dataset: Dataset,
        resolution: int,
        distributed: DistributedContext,
        mirror: bool = False,
        balance: float = 0.0,
    ) -> None:
        self.dataset = dataset
        self.resolution = resolution
        self.distributed = distributed
        self.mirror = mirror
        self.rig = dataset.rig or Rig()
        self._num_variants = 2 if mirror else 1
        self._epoch_length = len(dataset) * self._num_variants
        self._default_camera = self.rig.camera()
        self._is_readable = np.ones(len(dataset), dtype=bool)  # until an image fails to decode
        self._sampling_probabilities: NDArray[np.float64] | None = None
        self._cumulative_probabilities: NDArray[np.float64] | None = None
        if balance and dataset.cameras is not None:
            self._sampling_probabilities = self._compute_probabilities(dataset.cameras, balance)
            self._cumulative_probabilities = self._sampling_probabilities.cumsum()
        self._cache: _DecodedImages | None = None
        byte_count = len(dataset) * 3 * resolution**2
        if not dataset.is_random and byte_count <= get_cache_limit(distributed.device):
            self._cache = self._build_cache()

    @property
    def is_cached(self) -> bool:
        """Whether the decoded data set is on the device, rather than streamed."""
        return self._cache is not None

    def iter_batches(
        self, batch_size: int, seed: int, first_step: int
    ) -> Iterator[tuple[Tensor, Camera]]:
        """Iterate endlessly over this process's shard of each step's batch.

        Args:
            batch_size: Images per step, over all processes.
            seed: Seed of the shuffling.
            first_step: The step to start from.

        Returns:
            An iterator of images [N, 3, R, R] in [-1, 1] and their N cameras, where N is
            `batch_size` divided by the world size.
        """
        local_batch_size = batch_size // self.distributed.world_size
        # A batch can span the boundary between two epochs.
        get_epoch_indices = lru_cache(maxsize=2)(partial(self._sample_epoch_indices, seed))

        def load_host_batch(step: int) -> _HostBatch:
            start = step * batch_size + self.distributed.rank * local_batch_size
            positions = range(start, start + local_batch_size)
            epoch_offsets = (divmod(position, self._epoch_length) for position in positions)
            indices = [get_epoch_indices(epoch)[offset] for epoch, offset in epoch_offsets]
            return self._load_host_batch(np.array(indices), seed, start)

        map_steps = self.dataset.map_reads if self._cache is None else map
        return map(self._move_to_device, map_steps(load_host_batch, count(first_step)))

    def load_batch(self, indices: NDArray[np.int64]) -> tuple[Tensor, Camera]:
        """Load the given images.

        Args:
            indices: Image indices [N]. With `mirror`, len(dataset) + i denotes image i, mirrored.

        Returns:
            Images [N, 3, R, R] in [-1, 1] and their N cameras, on the device.
        """
        return self._move_to_device(self._load_host_batch(indices, seed=0, first_position=0))

    def _load_host_batch(
        self, indices: NDArray[np.int64], seed: int, first_position: int
    ) -> _HostBatch:
        """Replace the unreadable images of a batch, and decode it unless it is cached.

        Args:
            indices: Image indices [N], in the convention of `load_batch`.
            seed: Seed of the replacements and of the data set's random transforms.
            first_position: The number of images of the run that precede this batch.
        """
        variants, indices = np.divmod(indices, len(self.dataset))
        samples = []
        for row, position in enumerate(range(first_position, first_position + len(indices))):
            sample_seed = seed << POSITION_BITS | position
            for index in self._iter_candidates(int(indices[row]), sample_seed):
                indices[row] = index
                if self._cache is not None:
                    break
                if (sample := self._try_load_sample(index, sample_seed)) is not None:
                    samples.append(sample)
                    break
        decoded = self._stack_samples(samples) if samples else None
        return _HostBatch(torch.from_numpy(np.stack([indices, variants])), decoded)

    def _iter_candidates(self, index: int, sample_seed: int) -> Iterator[int]:
        """Yield `index`, then random replacements, but none that is known to be unreadable."""
        if self._is_readable[index]:
            yield index
        rng = np.random.default_rng(sample_seed)
        for attempt in count(1):
            if attempt % len(self.dataset) == 0 and not self._is_readable.any():
                raise self.dataset.make_unreadable_error()
            if self._cumulative_probabilities is None:
                index = int(rng.integers(len(self.dataset)))
            else:
                index = int(self._cumulative_probabilities[:-1].searchsorted(rng.random()))
            if self._is_readable[index]:
                yield index

    def _try_load_sample(self, index: int, seed: int = 0) -> Sample | None:
        sample = self.dataset.try_load_sample(index, self.resolution, seed)
        if sample is None:
            self._is_readable[index] = False
        return sample

    def _stack_samples(self, samples: Sequence[Sample]) -> _DecodedImages:
        images = np.stack([np.asarray(sample.image) for sample in samples])
        labels = [(sample.camera or self._default_camera).label for sample in samples]
        return _DecodedImages(torch.from_numpy(images), torch.cat(labels))

    def _move_to_device(self, batch: _HostBatch) -> tuple[Tensor, Camera]:
        """Gather or upload the images, then mirror and normalize them, without synchronizing."""
        indices, variants = self._upload(batch.indices_and_variants)
        if batch.decoded is None:
            assert self._cache is not None
            images, labels = (tensor.index_select(0, indices) for tensor in self._cache)
        else:
            images, labels = map(self._upload, batch.decoded)
        if self.mirror:
            is_mirrored = variants > 0
            images = torch.where(is_mirrored[:, None, None, None], images.flip(2), images)
            mirrored = self.rig.mirror_camera(Camera.from_label(labels, check=False))
            labels = torch.where(is_mirrored[:, None], mirrored.label, labels)
        images = images.permute(0, 3, 1, 2).contiguous()
        return normalize_uint8(images), Camera.from_label(labels, check=False)

    def _upload(self, tensor: Tensor) -> Tensor:
        device = self.distributed.device
        if device.type == "cuda":  # a copy from pageable memory would wait for the previous step
            return tensor.pin_memory().to(device, non_blocking=True)
        return tensor.to(device)

    def _build_cache(self) -> _DecodedImages:
        """Decode the data set onto the device in chunks, so that the host never holds all of it."""
        image_count, device = len(self.dataset), self.distributed.device
        shape = (image_count, self.resolution, self.resolution, 3)
        cache = _DecodedImages(
            torch.empty(shape, dtype=torch.uint8, device=device),
            torch.empty(image_count, CAMERA_LABEL_SIZE, device=device),
        )
        samples = self.dataset.map_reads(self._try_load_sample, range(image_count))
        samples = iter(create_progress_bar(samples, "reading", total=image_count))
        readable = ((index, sample) for index, sample in enumerate(samples) if sample is not None)
        for chunk in batched(readable, CACHE_CHUNK_IMAGES, strict=False):
            indices = torch.tensor([index for index, _ in chunk], device=device)
            images, labels = self._stack_samples([sample for _, sample in chunk])
            cache.images[indices], cache.labels[indices] = images.to(device), labels.to(device)
        if not self._is_readable.any():
            raise self.dataset.make_unreadable_error()
        return cache

    def _sample_epoch_indices(self, seed: int, epoch: int) -> NDArray[np.int64]:
        """Sample the indices of one epoch, in the convention of `load_batch`."""
        rng = np.random.default_rng([seed, epoch])
        if self._sampling_probabilities is None:
            return rng.permutation(self._epoch_length)
        indices = rng.choice(len(self.dataset), self._epoch_length, p=self._sampling_probabilities)
        variants = rng.integers(self._num_variants, size=self._epoch_length)
        return indices + len(self.dataset) * variants

    def _compute_probabilities(self, cameras: Camera, balance: float) -> NDArray[np.float64]:
        """Compute the sampling probability [N] of each image from the size of its yaw bin."""
        yaw = self.rig.get_angles(cameras)[0].numpy()
        # With mirroring, an image counts for both signs of its yaw.
        non_negative_yaw = np.abs(yaw) if self.mirror else yaw + 180
        bins = np.floor(non_negative_yaw / YAW_BIN_DEGREES).astype(int)
        bin_counts = np.bincount(bins)[bins]
        clamped_counts = np.maximum(bin_counts, bin_counts.max() / MAX_OVERSAMPLING)
        weights: NDArray[np.float64] = clamped_counts**-balance
        return np.divide(weights, weights.sum())
