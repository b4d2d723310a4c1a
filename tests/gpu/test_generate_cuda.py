"""Generating and exporting on CUDA, compared with the CPU."""

import numpy as np
import pytest
import torch

import rayshift
from rayshift.data.dataset import Dataset

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.mark.parametrize(
    ("name", "options"),
    [("faces-64", {"truncation": 0.7, "truncation_cutoff": 4}), ("cars-64", {"layer": "depth"})],
)
def test_generate_uses_cuda_by_default_and_matches_cpu(name, options):
    allocation_count = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    actual = np.array(rayshift.generate(name, **options), float)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > allocation_count
    assert np.abs(actual - np.array(rayshift.generate(name, device="cpu", **options))).mean() < 2


def test_generate_directory_adds_cuda_views_to_cpu_views(tmp_path):
    for seed, device in enumerate(("cpu", "cuda")):
        rayshift.generate("faces-64", tmp_path, seeds=seed, yaw=[-10, 10], device=device)
    assert len(Dataset(tmp_path).names) == 4


def test_extract_mesh_on_cuda_matches_cpu():
    pytest.importorskip("skimage")
    models = [rayshift.load("cars-64", device) for device in ("cpu", "cuda")]
    expected, actual = (rayshift.extract_mesh(model, model.mean_latent(), 48) for model in models)
    assert len(actual.vertices) == pytest.approx(len(expected.vertices), rel=0.02)
    assert torch.allclose(actual.vertices.mean(0), expected.vertices.mean(0), atol=0.02)
    assert torch.allclose(actual.colors.mean(0), expected.colors.mean(0), atol=0.02)
