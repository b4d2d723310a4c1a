"""`BatchLoader`: sharding, resuming, streaming and yaw balancing."""

from itertools import islice
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from dataset_samples import GRAY_LEVEL_AT_ZERO_YAW, make_labeled_files
from PIL import Image
from samples import assert_close, encode_image, write_tree

from rayshift import Rig
from rayshift.data.dataset import Dataset
from rayshift.data.loader import BatchLoader
from rayshift.errors import InvalidInputError
from rayshift.runtime.distributed import DistributedContext

CPU = torch.device("cpu")


def test_batch_loader_streamed_shards_match_cached_batch(tmp_path, monkeypatch):
    files = make_labeled_files([5, 10, 15, 20, 25]) | {"2.png": b"damaged"}
    dataset = Dataset(write_tree(tmp_path, files))

    def load_yaws_at_step_2(first_step, rank=0, world_size=1):
        """Return [N, 2]: the yaw that each image's gray level encodes, and its camera's yaw."""
        loader = BatchLoader(dataset, 8, DistributedContext(CPU, rank, world_size), mirror=True)
        batches = loader.iter_batches(8, seed=1, first_step=first_step)
        images, camera = next(islice(batches, 2 - first_step, None))
        image_yaw = (images[:, 0, 0, 0] + 1) * 127.5 - GRAY_LEVEL_AT_ZERO_YAW
        return torch.stack([image_yaw, Rig().get_angles(camera)[0]], dim=1)

    cached = load_yaws_at_step_2(first_step=0)
    image_yaw, camera_yaw = cached.T
    assert_close(image_yaw, camera_yaw.abs(), 1e-3)
    assert camera_yaw.min() < 0 < camera_yaw.max()

    monkeypatch.setattr("rayshift.data.loader.MAX_HOST_CACHE_BYTES", 0)
    shards = [load_yaws_at_step_2(first_step=2, rank=rank, world_size=2) for rank in range(2)]
    assert_close(torch.cat(shards), cached, 0)


def test_batch_loader_balance_oversamples_rare_yaws(tmp_path):
    dataset = Dataset(write_tree(tmp_path, make_labeled_files([1] * 9 + [35])))
    loader = BatchLoader(dataset, 8, DistributedContext(CPU), balance=1)
    _, camera = next(loader.iter_batches(1000, seed=0, first_step=0))
    yaw, _ = Rig().get_angles(camera)
    assert_close((yaw > 30).float().mean(), 0.5, 0.06)


@pytest.mark.parametrize("cache_bytes", [0, 2**20])
def test_batch_loader_replaces_adjacent_damaged_files_evenly(cache_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr("rayshift.data.loader.MAX_HOST_CACHE_BYTES", cache_bytes)
    files = {f"damaged{index}.png": b"damaged" for index in range(200)}
    files |= {f"good{level}.png": encode_image(Image.new("L", (8, 8), level)) for level in range(4)}
    dataset = Dataset(write_tree(tmp_path / "data.zip", files))
    dataset.try_load_sample = load_spy = Mock(wraps=dataset.try_load_sample)
    loader = BatchLoader(dataset, 8, DistributedContext(CPU))
    images, _ = loader.load_batch(np.arange(400) % 204)
    assert_close(images[:, 0, 0, 0].unique(return_counts=True)[1] / 400, [0.25] * 4, 0.07)
    assert load_spy.call_count <= 600  # each damaged file is read once
    assert len(dataset.skipped) == 200


@pytest.mark.parametrize("cache_bytes", [0, 2**20])
def test_batch_loader_rejects_dataset_without_readable_image(cache_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr("rayshift.data.loader.MAX_HOST_CACHE_BYTES", cache_bytes)
    dataset = Dataset(write_tree(tmp_path, {"a.png": b"damaged", "b.png": b"damaged"}))
    with pytest.raises(InvalidInputError, match="no readable images"):
        next(BatchLoader(dataset, 8, DistributedContext(CPU)).iter_batches(2, 0, 0))
