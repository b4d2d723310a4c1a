"""The interface between `Dataset` and the storage of its images."""

from collections.abc import Iterable
from typing import Protocol

from rayshift.core import Camera
from rayshift.data.index import DatasetIndex
from rayshift.data.sample import Sample

# Runs store the fingerprint of their data set, so changing this value prevents resuming them.
FINGERPRINT_IMAGE_COUNT = 64


class ImageReader(Protocol):
    """Reads the images that `index` lists, by their position in it.

    Attributes:
        index: The images, and their cameras as the source states them.
        is_random: Whether a sample depends on the seed, so that it must not be cached.
        is_thread_safe: Whether samples can be read while another thread is training.
    """

    index: DatasetIndex
    is_random: bool
    is_thread_safe: bool

    def load_sample(self, index: int, min_size: int | None, seed: int) -> Sample:
        """Return an upright pinhole image, which may be reduced to a short side of `min_size`."""

    def compute_cropped_cameras(self) -> Camera:
        """Return the N cameras of the center-cropped samples. `index` must have labels."""

    def compute_content_hash(self, indices: Iterable[int]) -> str:
        """Compute the SHA-256 of the readable images at `indices`, in hexadecimal."""

    def compute_fingerprint(self) -> str:
        """Compute a SHA-256 that identifies the data but not its location, in hexadecimal."""

    def compute_v1_fingerprint(self) -> str | None:
        """Compute the fingerprint that version 0.1 gave this source, if it could read it."""


def get_strided_indices(count: int, max_count: int | None) -> list[int]:
    """Return at most `max_count` evenly spaced indices below `count`, or all if it is None."""
    selected_count = min(max_count or count, count)
    return [index * count // selected_count for index in range(selected_count)]
