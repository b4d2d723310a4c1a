import gc
from dataclasses import replace

import pytest
import torch
from samples import assert_close

from rayshift import Rig
from rayshift.config.presets import PRESETS
from rayshift.config.training import RadianceObjectiveConfig
from rayshift.data.dataset import Dataset
from rayshift.models import build_discriminator, build_generator
from rayshift.runtime.distributed import DistributedContext
from rayshift.training import losses
from rayshift.training.loop import Trainer
from rayshift.training.objective import Batch
from rayshift.training.radiance import compute_patch_windows
from rayshift.training.request import TrainingRequest
from rayshift.training.setup import initialize_run
from rayshift.training.step import run_phase


def create_trainer(dataset_path, preset, **changes):
    request, distributed = TrainingRequest(preset, changes), DistributedContext(torch.device("cpu"))
    return Trainer.from_request(request, Dataset(dataset_path), distributed)


def test_presets_build_generator_and_discriminator():
    with torch.device("meta"):
        for config in PRESETS.values():
            assert build_generator(config.generator, config.rig).size == config.generator.size
            assert build_discriminator(config.discriminator).config.size <= config.generator.size


def test_compute_r1_penalty_matches_closed_form_for_linear_discriminator():
    reals = torch.randn(2, 3, 4, 4)
    assert_close(losses.compute_r1_penalty(lambda x: 3 * x.sum((1, 2, 3)), reals), 9 * 48)


def test_compute_path_lengths_matches_closed_form_for_linear_synthesis():
    ws = torch.randn(4, 2, 1024, requires_grad=True)
    assert_close(losses.compute_path_lengths(lambda ws: 5 * ws.view(4, 2, 32, 32), ws), 5, 0.3)


def test_discriminator_joint_batch_matches_separate_batches():
    discriminator = build_discriminator(PRESETS["raycond2-tiny"].discriminator)
    images, labels = torch.randn(16, 3, 32, 32), Rig().sample_cameras(16).label
    halves = zip(images.chunk(2), labels.chunk(2), strict=True)
    expected = torch.cat([discriminator(*half).logits for half in halves])
    assert_close(discriminator(images, labels, num_splits=2).logits, expected)


@pytest.mark.parametrize("direction", [1, -1])
def test_augment_p_rises_only_while_real_sign_exceeds_target(direction, toy_cars_dataset):
    recipe = {"augment_start": 0.5, "ada_kimg": 1}
    trainer = create_trainer(toy_cars_dataset, "raycond2-tiny", recipe=recipe)
    trainer.objective.real_sign_sum.fill_(10 * direction)  # more than four steps can cancel
    steps = trainer.iterate_steps()
    for _ in range(4):
        next(steps)
    assert_close(trainer.objective.augment_p, 0.5 + direction * 0.032)


def test_get_min_patch_scale_anneals_to_lower_bound():
    scales = [RadianceObjectiveConfig().get_min_patch_scale(step) for step in (0, 100_000, 10**6)]
    assert scales == pytest.approx([0.9, 0.4724, 0.25], abs=1e-4)


def test_compute_patch_windows_covers_image_at_scale_one():
    assert_close(compute_patch_windows(torch.ones(1, 1), torch.zeros(1, 2), 32, 32), [0, 0, 1, 1])


@pytest.mark.parametrize("preset", ["raycond2-tiny", "triplane-tiny"])
def test_run_phase_returns_fakes_without_mutating_batch(preset, toy_cars_dataset):
    trainer = create_trainer(toy_cars_dataset, preset, recipe={"reuse_fakes": True})
    objective, batch = trainer.objective, Batch(*next(trainer.loader.iter_batches(4, 0, 0)))
    phases = {phase.name: phase for phase in objective.phases}
    (result,) = run_phase(objective, phases["generator"], [batch], trainer.distributed)
    assert batch.fakes is None
    assert len(result.fakes.images) == 4
    assert not result.fakes.images.requires_grad
    (next_result,) = run_phase(objective, phases["discriminator"], [result], trainer.distributed)
    assert next_result.fakes is result.fakes


@pytest.mark.parametrize("preset", ["raycond2-tiny", "triplane-tiny"])
def test_iterate_steps_leaks_no_tensors(preset, toy_cars_dataset):
    steps, tensor_counts = create_trainer(toy_cars_dataset, preset).iterate_steps(), []
    for _ in range(2):
        for _ in range(16):
            next(steps)
        gc.collect()
        tensor_counts.append(sum(type(value) is torch.Tensor for value in gc.get_objects()))
    assert tensor_counts[1] <= tensor_counts[0]


@pytest.mark.parametrize("preset", ["raycond2-tiny", "raycond3-tiny", "graf-tiny", "triplane-tiny"])
def test_compute_loss_stays_on_model_device(preset, toy_cars_dataset):
    """The meta device substitutes for a GPU: mixing it with CPU tensors raises an error."""
    distributed = DistributedContext(torch.device("meta"))
    _, objective = initialize_run(TrainingRequest(preset), Dataset(toy_cars_dataset), distributed)
    batch = Batch(torch.zeros(4, 3, 32, 32, device="meta"), Rig().sample_cameras(4).to("meta"))
    for phase in objective.phases:
        phase.module.requires_grad_(True)
        output = phase.compute_loss(batch)
        assert output.loss.is_meta
        batch = replace(batch, fakes=output.fakes or batch.fakes)
