"""Compares training with and without graph capture, on a GPU or with a substitute on the CPU."""

from itertools import islice

import torch

from rayshift.data.dataset import Dataset
from rayshift.runtime.distributed import DistributedContext
from rayshift.training.loop import Trainer
from rayshift.training.request import TrainingRequest

STEP_COUNT = 16
VISION_AIDED = {"critic_size": 32, "dino_size": 28, "feature_discriminator_start": 0.3}
# Each schedule changes both before and after a capture.
STYLEGAN_SCHEDULES = {"r1_interval": 2, "decay_start": 0.1, "augment_start": 0.5, "ada_kimg": 1}
RADIANCE_SCHEDULES = {"r1_interval": 2, "decay_start": 0.1, "density_noise_steps": 10}
STYLEGAN_PATCH_DISCRIMINATOR = {"size": 16, "widths": [8, 8, 8], "mapping_layers": 1}

CAPTURE_CASES = {
    "vision-aided": (
        "raycond2-tiny",
        {"recipe": STYLEGAN_SCHEDULES | VISION_AIDED | {"reuse_fakes": True}},
    ),
    "micro-batches": ("posecond-tiny", {"recipe": STYLEGAN_SCHEDULES, "micro_batch": 4}),
    "stylegan3": ("raycond3-r-tiny", {"recipe": STYLEGAN_SCHEDULES}),
    "graf": ("graf-tiny", {"recipe": RADIANCE_SCHEDULES | {"flip_patches": True}}),
    "triplane": (
        "triplane-objects-128",
        {
            "recipe": RADIANCE_SCHEDULES,
            "generator": {"size": 32, "plane_size": 8, "channel_max": 8, "samples": 4, "width": 8},
            "discriminator": STYLEGAN_PATCH_DISCRIMINATOR,
            "batch": 4,
        },
    ),
}


def create_trainer(dataset_path, preset, changes, device="cpu"):
    distributed = DistributedContext(torch.device(device))
    return Trainer.from_request(
        TrainingRequest(preset, changes), Dataset(dataset_path), distributed
    )


def run_steps(trainer, step_count=STEP_COUNT):
    """Run a whole schedule of `step_count` steps, and return the objective."""
    for _ in islice(trainer.iterate_steps(lambda: trainer.state.step / step_count), step_count):
        pass
    return trainer.objective


def assert_close_objectives(actual, expected, tolerance):
    """Compare weights, optimizer state and statistics, each relative to its norm."""
    expected_tensors = expected.get_checkpoint_state() | expected.stats
    actual_tensors = actual.get_checkpoint_state() | actual.stats
    assert actual_tensors.keys() == expected_tensors.keys()
    for name, tensor in expected_tensors.items():
        error = (actual_tensors[name].cpu() - tensor.cpu()).norm()
        assert error <= tolerance * tensor.cpu().norm() + 1e-6, name
