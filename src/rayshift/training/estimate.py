"""Timing of training steps, for the dry run."""

import time
from itertools import islice

from rayshift.runtime.cuda_graphs import WARMUP_ITERATIONS
from rayshift.runtime.device import synchronize
from rayshift.training.loop import Trainer
from rayshift.training.stylegan import StyleGANObjective


def estimate_seconds_per_kimg(trainer: Trainer, step_count: int, start_progress: float) -> float:
    """Return the mean cost of the rest of a run. The steps change the weights of `trainer`.

    Args:
        trainer: The run.
        step_count: Number of steps to time, before and after the vision-aided losses start.
        start_progress: The completed fraction of the run.
    """
    objective, switch_progress = trainer.objective, 1.0
    objective.generator_warmup = (0, 0)  # the steps of a warm-up are cheaper than the rest
    if isinstance(objective, StyleGANObjective) and objective.get_feature_discriminators():
        switch_progress = max(objective.config.feature_discriminator_start, start_progress)
    if switch_progress in (start_progress, 1.0):
        return _measure_seconds_per_kimg(trainer, step_count, start_progress)
    early_fraction = (switch_progress - start_progress) / (1 - start_progress)
    early = _measure_seconds_per_kimg(trainer, step_count, start_progress)
    late = _measure_seconds_per_kimg(trainer, step_count, 1.0)
    return early_fraction * early + (1 - early_fraction) * late


def _measure_seconds_per_kimg(trainer: Trainer, step_count: int, progress: float) -> float:
    device, steps = trainer.distributed.device, trainer.iterate_steps(lambda: progress)

    def run_steps(count: int) -> float:
        start_time = time.perf_counter()
        for _ in islice(steps, count):
            pass
        synchronize(device)
        return time.perf_counter() - start_time

    # On CUDA, even the lazy regularizers must have been tuned and captured before the timing.
    run_steps((WARMUP_ITERATIONS + 1) * step_count if device.type == "cuda" else 1)
    return run_steps(step_count) / (step_count * trainer.state.config.batch / 1000)
