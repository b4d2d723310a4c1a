import math

import pytest
import torch
from graph_capture import VISION_AIDED, create_trainer

from rayshift import Rig
from rayshift.config.presets import PRESETS
from rayshift.training.objective import Batch
from rayshift.training.schedule import TrainingLimits


@pytest.mark.parametrize(
    ("limits", "training_seconds", "elapsed_seconds", "expected"),
    [
        (TrainingLimits(kimg=40), 1, 1, 0.25),
        (TrainingLimits(kimg=40, minutes=1), 59, 59, 0.25),  # the time limit only interrupts
        (TrainingLimits(kimg=5), 1, 1, 1),
        (TrainingLimits(minutes=25), 0, 0, 0),
        (TrainingLimits(minutes=25), 1200, 1200, 0.8),
        (TrainingLimits(minutes=5), 1200, 0, 0.8),  # resuming for the rest continues the schedule
        (TrainingLimits(minutes=25), 1400, 1500, 1),  # saving took some of the time
        (TrainingLimits(minutes=math.inf), 1200, 1200, 0),
    ],
)
def test_compute_schedule_progress_ends_at_limit(
    limits, training_seconds, elapsed_seconds, expected
):
    progress = limits.compute_schedule_progress(10, training_seconds, elapsed_seconds)
    assert progress == pytest.approx(expected)


def test_begin_step_starts_feature_discriminators_late_and_decays_rates(toy_cars_dataset):
    recipe = VISION_AIDED | {"feature_discriminator_start": 0.5, "decay_start": 0.8}
    objective = create_trainer(toy_cars_dataset, "raycond2-tiny", {"recipe": recipe}).objective
    optimizer = objective.optimizers["generator"]
    for progress, phase_count, weight, lr_factor in [
        (0.49, 4, 0, 1),
        (0.525, 6, 0.05, 1),
        (0.9, 6, 0.1, 0.55),
        (1, 6, 0.1, 0.1),
    ]:
        objective.begin_step(0, progress)
        assert len(objective.phases) == phase_count
        assert float(objective.feature_weight) == pytest.approx(weight)
        assert optimizer.param_groups[0]["lr"] == pytest.approx(
            lr_factor * optimizer.defaults["lr"]
        )


def test_presets_have_no_early_or_strong_feature_discriminator():
    for config in PRESETS.values():
        if config.recipe.family == "stylegan":
            assert config.recipe.feature_discriminator_start >= 0.5
            assert config.recipe.feature_discriminator_weight <= 0.1


def test_preprocess_batch_reframes_expected_fraction_of_small_batches(toy_cars_dataset):
    objective = create_trainer(toy_cars_dataset, "raycond2-tiny", {}).objective
    batch = Batch(torch.zeros(4, 3, 8, 8), Rig().sample_cameras(4))
    cameras = [objective.preprocess_batch(batch).camera for _ in range(100)]
    is_reframed = [(camera.label != batch.camera.label).any(1) for camera in cameras]
    assert float(torch.cat(is_reframed).float().mean()) == pytest.approx(0.125, abs=0.03)
