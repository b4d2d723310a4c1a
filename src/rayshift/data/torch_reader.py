"""Reading the images and cameras of a map-style `torch.utils.data.Dataset`, or of a sequence."""

import hashlib
import random
import threading
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from rayshift.core import Camera, ModelCard, Rig
from rayshift.data.index import CAMERA_LABEL_SIZE, DatasetIndex
from rayshift.data.reader import FINGERPRINT_IMAGE_COUNT, get_strided_indices
from rayshift.data.rectification import Rectification
from rayshift.data.sample import Sample
from rayshift.errors import InvalidInputError, RayshiftError, wrap_errors
from rayshift.media.arrays import SIGNED_RANGE_THRESHOLD, convert_to_array, to_integer_pixels
from rayshift.media.images import ImageGeometry, convert_to_rgb
from rayshift.media.orientation import get_orientation
from rayshift.progress import create_progress_bar

NAME_PREFIX = "item "
RANDOMNESS_TRIAL_COUNT = 32  # a random flip goes unnoticed with a probability of 2^-32
# Resampling and generators overshoot [-1, 1] by less; ImageNet normalization reaches 2.6.
MAX_FLOAT_MAGNITUDE = 1.5

type ItemImage = Image.Image | NDArray[Any]  # an array is [H, W, C]


class UnreadableItemError(InvalidInputError):
    """The source raised an `OSError` for one item, as Pillow does for a damaged file."""


class TorchDatasetReader:
    """The `ImageReader` of an object with `__len__` and `__getitem__`.

    An item is an image, a sequence (image,) or (image, camera), or a mapping with the key "image"
    and optionally "camera" or "label". A camera is a `Camera` or an EG3D label of 25 numbers.
    Class labels are ignored. The attributes `rig` and `card` of `source` are used if it has them.
    """

    # Random transforms use the global generators, which are reseeded for each item.
    is_thread_safe = False

    def __init__(self, source: Any) -> None:
        _check_source(source)
        self._source = source
        self._lock = threading.Lock()
        rig, card = getattr(source, "rig", None), getattr(source, "card", None)
        self.index = DatasetIndex(
            "torch Dataset",
            names=[f"{NAME_PREFIX}{position}" for position in range(len(source))],
            rig=rig if isinstance(rig, Rig) else None,
            card=card if isinstance(card, ModelCard) else ModelCard(),
        )
        probe_indices, self._has_cameras, self._is_signed = self._probe_items()
        trial_indices = list(islice(cycle(probe_indices), RANDOMNESS_TRIAL_COUNT))
        first_hash = self._hash_samples(trial_indices, first_seed=0)
        self.is_random = first_hash != self._hash_samples(trial_indices, RANDOMNESS_TRIAL_COUNT)
        # A source with a generator of its own gives other pixels even for the same seed.
        self._is_reproducible = not self.is_random or first_hash == self._hash_samples(
            trial_indices, first_seed=0
        )
        if self._has_cameras:
            self._read_labels()

    def load_sample(self, index: int, min_size: int | None, seed: int) -> Sample:
        name = self.index.names[index]
        image, camera = self._read_item(name, seed)
        with wrap_errors(name):
            if (camera is not None) != self._has_cameras:
                raise InvalidInputError("either all items or none must have a camera")
            if not isinstance(image, Image.Image):
                image = self._convert_array(image)
            rectification = Rectification(ImageGeometry(get_orientation(image), image.size))
            image = convert_to_rgb(ImageOps.exif_transpose(image))
        if camera is None:
            return Sample(name, image, None)
        return rectification.transform_sample(Sample(name, image, camera))

    def compute_cropped_cameras(self) -> Camera:
        return self.index.get_cameras()

    def compute_content_hash(self, indices: Iterable[int]) -> str:
        return self._hash_samples(indices, first_seed=0)

    def compute_fingerprint(self) -> str:
        """Hash the length and, if they are reproducible, the cameras and a subset of the images."""
        count = len(self.index.names)
        digest = hashlib.sha256(f"{count}:{self._has_cameras}".encode())
        if self._is_reproducible:
            digest.update(np.array(self.index.labels).tobytes())
            indices = get_strided_indices(count, FINGERPRINT_IMAGE_COUNT)
            digest.update(self.compute_content_hash(indices).encode())
        return digest.hexdigest()

    def compute_v1_fingerprint(self) -> str | None:
        return None

    def _probe_items(self) -> tuple[list[int], bool, bool]:
        """Check a subset of the items.

        Returns:
            The indices of the readable ones, whether they have cameras, and whether floats are in
            [-1, 1]. One image cannot show that: a bright one has no negative values.
        """
        has_camera_by_index, is_signed, first_error = {}, False, None
        for index in get_strided_indices(len(self.index.names), FINGERPRINT_IMAGE_COUNT):
            try:
                image, camera = self._read_item(self.index.names[index], seed=0)
            except UnreadableItemError as error:
                first_error = first_error or error
                continue
            has_camera_by_index[index] = camera is not None
            is_signed |= _has_signed_values(image)
        if not has_camera_by_index:
            raise InvalidInputError(f"no item is readable ({first_error})")
        if len(set(has_camera_by_index.values())) > 1:
            index = min(has_camera_by_index, key=has_camera_by_index.__getitem__)
            raise InvalidInputError(f"{NAME_PREFIX}{index} has no camera, but other items have one")
        return list(has_camera_by_index), any(has_camera_by_index.values()), is_signed

    def _read_labels(self) -> None:
        """Read every item, and list the readable ones with their center-cropped cameras."""
        names, labels = [], []
        for index, name in enumerate(create_progress_bar(self.index.names, "reading cameras")):
            with self.index.skip_on_error(name):
                camera = self.load_sample(index, None, seed=0).get_cropped_camera()
                names.append(name)
                labels.append(camera.label[0].numpy())
        self.index.names, self.index.labels = names, labels

    def _hash_samples(self, indices: Iterable[int], first_seed: int) -> str:
        digest = hashlib.sha256()
        for seed, index in enumerate(indices, first_seed):
            with suppress(RayshiftError):
                _, image, camera = self.load_sample(index, None, seed)
                digest.update(repr(image.size).encode() + image.tobytes())
                if camera is not None:
                    digest.update(camera.label.numpy().tobytes())
        return digest.hexdigest()

    def _read_item(self, name: str, seed: int) -> tuple[ItemImage, Camera | None]:
        position = int(name.removeprefix(NAME_PREFIX))
        with (
            self._lock,
            _seed_global_generators(position, seed),
            wrap_errors(name, OSError, error_type=UnreadableItemError),
        ):
            image, label = _split_item(self._source[position])
            return _parse_image(image), _parse_camera(label)

    def _convert_array(self, array: NDArray[Any]) -> Image.Image:
        if _has_signed_values(array) and not self._is_signed:
            raise InvalidInputError(
                f"its minimum is {array.min():g}, but the other images are in [0, 1]"
            )
        pixels = to_integer_pixels(array, self._is_signed)
        if pixels.dtype == np.uint16:
            pixels = (pixels >> 8).astype(np.uint8)
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _check_source(source: Any) -> None:
    if isinstance(source, DataLoader):
        raise InvalidInputError("expected a Dataset, got a DataLoader; pass its `dataset`")
    is_indexable = isinstance(source, Sized) and hasattr(source, "__getitem__")
    if not is_indexable or isinstance(source, IterableDataset | Mapping):
        raise InvalidInputError(
            "expected a path, or a map-style Dataset with __len__ and an integer __getitem__"
        )
    if len(source) == 0:
        raise InvalidInputError("the data set is empty")


@contextmanager
def _seed_global_generators(position: int, seed: int) -> Iterator[None]:
    """Seed the CPU generators of Python, NumPy and PyTorch, and restore them afterwards."""
    item_seed = int(np.random.SeedSequence([position, seed]).generate_state(1)[0])
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(item_seed)
        np.random.seed(item_seed)
        torch.default_generator.manual_seed(item_seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _split_item(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        if "image" not in item:
            raise InvalidInputError(f'a mapping must have the key "image", got {list(item)}')
        return item["image"], item.get("camera", item.get("label"))
    if not isinstance(item, tuple | list):
        return item, None
    if len(item) not in (1, 2):
        raise InvalidInputError(f"expected an image or (image, camera), got {len(item)} values")
    return item[0], item[1] if len(item) == 2 else None


def _parse_image(image: Any) -> ItemImage:
    if isinstance(image, Image.Image):
        image.load()  # Pillow reads a file on first use
        return image
    if not isinstance(image, Tensor | np.ndarray):
        raise InvalidInputError(
            f"the image must be a PIL image, an array or a tensor, got {type(image).__name__}"
        )
    array = convert_to_array(image)
    if array.dtype.kind == "f" and not np.abs(array).max() <= MAX_FLOAT_MAGNITUDE:
        raise InvalidInputError(
            f"floating-point values must be in [0, 1] or [-1, 1], got {array.min():g} to "
            f"{array.max():g}; remove any Normalize transform, or convert 0 to 255 to uint8"
        )
    return array


def _has_signed_values(image: ItemImage) -> bool:
    return isinstance(image, np.ndarray) and bool(image.min() < SIGNED_RANGE_THRESHOLD)


def _parse_camera(label: Any) -> Camera | None:
    """Return None for a class label: an integer, a string, or a one-hot or empty vector."""
    if label is None or isinstance(label, Integral | str):
        return None
    if isinstance(label, Camera):
        label = label.label
    with wrap_errors("the camera must be a Camera or numbers", TypeError, ValueError, RuntimeError):
        values = torch.as_tensor(label).detach().cpu()
    is_class_index = values.numel() == 1 and not values.is_floating_point()
    is_one_hot = values.count_nonzero() == 1 and values.max() == 1
    if values.numel() == 0 or is_class_index or is_one_hot:
        return None
    if values.numel() != CAMERA_LABEL_SIZE:
        raise InvalidInputError(
            f"the camera must be one Camera or {CAMERA_LABEL_SIZE} numbers (the 4 x 4 pose, then "
            f"the 3 x 3 normalized intrinsics), got shape {list(values.shape)}"
        )
    return Camera.from_label(values.flatten().clone(), check=False)
