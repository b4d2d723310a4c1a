"""A data set of images with optional cameras, from files or from a PyTorch `Dataset`."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch.utils.data

from rayshift.core import Camera, Rig
from rayshift.data.archive import Archive
from rayshift.data.archive_reader import ArchiveReader
from rayshift.data.cameras import fit_rig, get_camera_warnings, get_invalid_camera_masks
from rayshift.data.reader import ImageReader, get_strided_indices
from rayshift.data.sample import Sample
from rayshift.data.torch_reader import TorchDatasetReader
from rayshift.errors import InvalidInputError, RayshiftError, wrap_errors
from rayshift.files import PathLike
from rayshift.runtime.threads import map_in_threads

__all__ = ["Dataset", "DatasetSource", "Sample"]

type DatasetSource = PathLike | torch.utils.data.Dataset[Any] | Sequence[Any]

FINGERPRINT_LENGTH = 32  # hexadecimal digits; runs store the fingerprint


class Dataset:
    """A data set. Images are decoded on demand.

    Args:
        source: A directory, a zip archive, an open `Archive`, or a map-style PyTorch `Dataset`
            (see `TorchDatasetReader` for its items).
        with_cameras: If false, camera files are ignored and every image is listed.

    Attributes:
        path: The directory or zip archive, or None for a PyTorch `Dataset`.
        name: The path or the class name, for messages.
        names: Names of the N images, in training order. For files, they are archive paths.
        skipped: The reason why each excluded or unreadable file was skipped, by name. It grows
            as images are decoded.
        is_random: Whether the source applies random transforms, so that it must not be cached.
        pose_label_metadata: Present if the cameras were estimated by pose labeling.
        pose_estimator_state: State dict of the network that estimated them, or an empty dict.
    """

    def __init__(self, source: DatasetSource | Archive, with_cameras: bool = True) -> None:
        if isinstance(source, str | os.PathLike):
            source = Archive(source)
        self.path: Path | None = None
        self._reader: ImageReader
        if isinstance(source, Archive):
            self.path, self.name = source.path, str(source.path)
            self._reader = ArchiveReader(source, with_cameras)
        else:
            self.name = type(source).__name__
            with wrap_errors(self.name):
                self._reader = TorchDatasetReader(source)
        self._index = index = self._reader.index
        index.skip_invalid_cameras()
        self.format = index.format
        self.names = index.names
        self.skipped = index.skipped
        self.is_random = self._reader.is_random
        data_name = self.name if self.path is None else self.path.resolve().name
        self.card = replace(index.card, data=index.card.data or data_name)
        self.pose_label_metadata = index.pose_label_metadata
        self.pose_estimator_state = index.pose_estimator_state
        if not self.names:
            raise InvalidInputError(f"{self.name} has no usable images{self._format_first_skip()}")

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def cameras(self) -> Camera | None:
        """The N cameras of the upright, undistorted and center-cropped images, or None.

        They are not validated; see `get_errors`.
        """
        return self._reader.compute_cropped_cameras() if self._index.labels else None

    def load_sample(self, index: int) -> Sample:
        """Decode one image at its own size. Raise `RayshiftError` if it is unreadable."""
        return self._reader.load_sample(index, min_size=None, seed=0)

    def try_load_sample(
        self, index: int, resolution: int | None = None, seed: int = 0
    ) -> Sample | None:
        """Decode one image.

        Args:
            index: Position in `names`.
            resolution: If given, the sample is center-cropped to this many pixels.
            seed: Seed of the source's random transforms, if it has any.

        Returns:
            The sample, or None if it is unreadable. The reason is then recorded in `skipped`.
        """
        try:
            sample = self._reader.load_sample(index, resolution, seed)
        except RayshiftError as error:
            self._index.record_error(self.names[index], error)
            return None
        return sample.center_crop(resolution) if resolution else sample

    def map_reads[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Map a `function` that loads samples, on a thread pool if the source allows that."""
        if self._reader.is_thread_safe:
            return map_in_threads(function, items)
        return map(function, items)

    def iter_samples(
        self, resolution: int | None = None, max_count: int | None = None
    ) -> Iterator[Sample]:
        """Iterate over the readable samples in order.

        Args:
            resolution: If given, each sample is center-cropped to this many pixels.
            max_count: If given, at most this many evenly spaced images are read.
        """
        load = partial(self.try_load_sample, resolution=resolution)
        return filter(None, self.map_reads(load, self.get_strided_indices(max_count)))

    def get_strided_indices(self, max_count: int | None) -> list[int]:
        """Return at most `max_count` evenly spaced indices, or all indices if it is None."""
        return get_strided_indices(len(self), max_count)

    @cached_property
    def first_sample(self) -> Sample:
        """The first readable sample, at its own size."""
        for index in range(len(self)):
            if (sample := self.try_load_sample(index)) is not None:
                return sample
        raise self.make_unreadable_error()

    def make_unreadable_error(self) -> InvalidInputError:
        """Create the error for a data set in which no image can be decoded."""
        return InvalidInputError(f"{self.name} has no readable images{self._format_first_skip()}")

    def get_errors(self) -> list[str]:
        """Describe each kind of invalid camera in the data set. Any of them prevents training.

        A minority of invalid cameras is skipped instead, so these indicate a wrong convention.
        """
        if not self._index.labels:
            return []
        errors = []
        for description, mask in get_invalid_camera_masks(self._index.get_cameras()).items():
            if mask.any():
                name = self.names[int(mask.nonzero()[0])]
                errors.append(f"the camera of {name} {description} ({int(mask.sum())} in total)")
        return errors

    def get_warnings(self) -> list[str]:
        """Describe the probable mistakes that do not prevent training."""
        if self.cameras is None or self.get_errors():
            return list(self._index.warnings)
        return self._index.warnings + get_camera_warnings(self.cameras)

    @cached_property
    def rig(self) -> Rig | None:
        """The stored rig, or else one that is fitted to `cameras`. None without cameras.

        Raises:
            InvalidInputError: The cameras are invalid.
        """
        if errors := self.get_errors():
            raise InvalidInputError(f"{self.name}: {errors[0]}")
        if self.cameras is None:
            return None
        return self._index.rig or fit_rig(self.cameras)

    def compute_fingerprint(self) -> str:
        """Compute a hash that identifies the images and cameras, but not their location."""
        return self._reader.compute_fingerprint()[:FINGERPRINT_LENGTH]

    def matches_fingerprint(self, fingerprint: str) -> bool:
        """Return whether a stored `fingerprint`, of any version, was computed from this data."""
        if fingerprint == self.compute_fingerprint():
            return True
        v1_fingerprint = self._reader.compute_v1_fingerprint()
        return v1_fingerprint is not None and fingerprint == v1_fingerprint[:FINGERPRINT_LENGTH]

    def compute_content_hash(self, indices: Iterable[int]) -> str:
        """Compute the SHA-256 of the readable images at `indices`, in hexadecimal."""
        return self._reader.compute_content_hash(indices)

    def _format_first_skip(self) -> str:
        if not self.skipped:
            return ""
        name, reason = next(iter(self.skipped.items()))
        return f" ({name}: {reason})"
