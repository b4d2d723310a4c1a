"""`Dataset` over a PyTorch `Dataset` or a sequence."""

import random
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from samples import assert_close, make_random_image
from torch.utils.data import ChainDataset, DataLoader, TensorDataset

from rayshift import Rig
from rayshift.data.dataset import Dataset
from rayshift.data.loader import BatchLoader
from rayshift.errors import InvalidInputError
from rayshift.runtime.distributed import DistributedContext

IMAGE = make_random_image(size=(12, 8))
ARRAY = np.asarray(IMAGE)
TENSOR = torch.tensor(ARRAY).permute(2, 0, 1)
CAMERA = Rig().camera(20, 5)


class FunctionDataset(torch.utils.data.Dataset):
    def __init__(self, get_item, length=4):
        self.get_item, self.length = get_item, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.get_item(index)


@pytest.mark.parametrize(
    "item",
    [
        IMAGE,
        ARRAY,
        ARRAY.astype(np.uint16) * 257,
        ARRAY / 255,
        TENSOR,
        (TENSOR / 127.5 - 1).requires_grad_(),
        (TENSOR,),
        (IMAGE, 3),
        (IMAGE, torch.tensor(3)),
        (TENSOR, np.eye(25, dtype=np.float32)[2]),
        (TENSOR, np.zeros(0)),
        {"image": IMAGE, "label": "cat"},
    ],
)
def test_dataset_reads_item_without_camera(item):
    dataset = Dataset([item])
    assert np.array_equal(dataset.first_sample.image, ARRAY)
    assert dataset.cameras is None


@pytest.mark.parametrize(
    "item",
    [
        (IMAGE, CAMERA),
        [TENSOR, CAMERA.label],
        (ARRAY, CAMERA.label[0].double().numpy()),
        {"image": IMAGE, "camera": CAMERA.label[0].tolist()},
    ],
)
def test_dataset_reads_item_with_camera_and_crops_it(item):
    dataset = Dataset([item, item])
    expected = CAMERA.cropped(torch.tensor([[2 / 12, 0, 8 / 12, 1]])).label
    assert_close(dataset.cameras.label, expected.expand(2, -1), 1e-6)
    assert_close(dataset.try_load_sample(0, 4).camera.label, expected, 1e-6)


def test_dataset_determines_float_range_from_all_images():
    images = torch.tensor([0.5, -1.0]).view(2, 1, 1, 1).expand(2, 3, 8, 8)
    samples = Dataset(TensorDataset(images)).iter_samples()
    assert [sample.image.getpixel((0, 0))[0] for sample in samples] == [191, 0]


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ([], "empty"),
        (DataLoader([TENSOR]), "got a DataLoader"),
        (ChainDataset([]), "map-style"),
        (iter([IMAGE]), "map-style"),
        (["a.png"], "item 0: the image must be a PIL image, an array or a tensor, got str"),
        ([TENSOR.float()], r"must be in \[0, 1\] or \[-1, 1\]"),
        ([(TENSOR / 255 - 0.45) / 0.225], "Normalize"),
        ([TENSOR * float("nan")], "got nan"),
        ([TENSOR.long()], "dtype"),
        ([TENSOR[:2]], "shape"),
        ([TENSOR[:, :0]], "shape"),
        ([(IMAGE, CAMERA.pose)], r"25 numbers .* got shape \[1, 4, 4\]"),
        ([(IMAGE, object())], "must be a Camera"),
        ([(IMAGE, CAMERA, 1)], "got 3 values"),
        ([{"pixels": IMAGE}], 'the key "image"'),
        ([(IMAGE, CAMERA), IMAGE], "item 1 has no camera"),
        (FunctionDataset(lambda _: Image.open("missing.png")), "no item is readable.*missing.png"),
    ],
)
def test_dataset_names_error_in_torch_dataset(source, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        Dataset(source)


def test_dataset_skips_unreadable_item_and_invalid_camera():
    def get_item(index):
        if index == 0:
            raise OSError("damaged")
        return IMAGE, CAMERA.label * (2 if index == 2 else 1)

    dataset = Dataset(FunctionDataset(get_item))
    assert [sample.name for sample in dataset.iter_samples()] == ["item 1", "item 3"]
    assert dataset.skipped["item 0"] == "damaged"
    assert "not rigid" in dataset.skipped["item 2"]


def test_compute_fingerprint_depends_on_content_of_torch_dataset():
    fingerprint = Dataset([(IMAGE, CAMERA)]).compute_fingerprint()
    assert Dataset([(TENSOR, CAMERA.label)]).matches_fingerprint(fingerprint)
    for other in ([IMAGE], [(255 - ARRAY, CAMERA)], [(IMAGE, Rig().camera())]):
        assert not Dataset(other).matches_fingerprint(fingerprint)


@pytest.mark.parametrize("sample_value", [random.random, np.random.rand, lambda: torch.rand(())])
def test_batch_loader_keeps_random_transforms_random_and_reproducible(sample_value):
    source = FunctionDataset(lambda _: torch.full((3, 4, 4), float(sample_value())), length=1)
    rng_state = torch.get_rng_state()

    def load_batches(first_step):
        loader = BatchLoader(Dataset(source), 4, DistributedContext(torch.device("cpu")))
        batches = islice(loader.iter_batches(4, 0, first_step), 2 - first_step)
        return torch.cat([images[:, 0, 0, 0] for images, _ in batches])

    values = load_batches(first_step=0)
    assert len(values.unique()) > 4
    assert torch.equal(load_batches(first_step=1), values[4:])
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert Dataset(source).matches_fingerprint(Dataset(source).compute_fingerprint())


def test_compute_fingerprint_is_stable_for_source_with_own_generator():
    rng = np.random.default_rng(0)
    source = FunctionDataset(lambda _: rng.random((8, 8, 3)))
    assert Dataset(source).matches_fingerprint(Dataset(source).compute_fingerprint())
