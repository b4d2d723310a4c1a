"""`BatchLoader` and `prepare` on a CUDA device."""

import numpy as np
import pytest
import torch

import rayshift
from rayshift.data.dataset import Dataset
from rayshift.data.loader import BatchLoader
from rayshift.runtime.distributed import DistributedContext

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("is_cached", [True, False])
def test_batch_loader_matches_cpu_without_synchronizing(is_cached, toy_cars_dataset, monkeypatch):
    if not is_cached:
        monkeypatch.setattr("rayshift.data.loader.MAX_CUDA_CACHE_FRACTION", 0)
    cpu_loader, cuda_loader = (
        BatchLoader(Dataset(toy_cars_dataset), 32, DistributedContext(device), mirror=True)
        for device in (torch.device("cpu"), torch.device("cuda", 0))
    )
    assert cuda_loader.is_cached == is_cached
    batches = cuda_loader.iter_batches(8, seed=0, first_step=0)
    next(batches)  # the first batch uploads the rig's constants
    torch.cuda.set_sync_debug_mode("error")
    try:
        images, camera = next(batches)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    expected_images, expected_camera = next(cpu_loader.iter_batches(8, seed=0, first_step=1))
    torch.testing.assert_close(images.cpu(), expected_images)
    torch.testing.assert_close(camera.label.cpu(), expected_camera.label, atol=1e-2, rtol=0)


def test_prepare_renders_same_toy_cars_as_cpu(tmp_path):
    def prepare_pixels(device):
        options = {"size": 32, "count": 4, "geometry": True, "device": device}
        result = rayshift.prepare("toy-cars", tmp_path / f"{device}.zip", **options)
        return np.stack([sample.image for sample in Dataset(result.path).iter_samples()]) / 255

    assert np.abs(prepare_pixels("cuda") - prepare_pixels("cpu")).mean() < 0.002
