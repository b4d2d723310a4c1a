"""One training step, for any objective."""

from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from rayshift.runtime.device import fork_seeded_rng
from rayshift.runtime.distributed import DistributedContext
from rayshift.training.backend import use_fast_cuda_kernels
from rayshift.training.objective import Batch, FakeBatch, GANObjective, TrainingPhase

INFINITE_GRADIENT_VALUE = 1e5  # replaces infinite gradient elements, with their sign


class PhaseResult(NamedTuple):
    """The gradients of one phase, accumulated over the micro-batches of one process."""

    flat_gradient: Tensor | None  # concatenated for one all-reduce; None if already applied
    parameter_indices: list[int]  # of the parameters that have a gradient
    fakes: list[FakeBatch | None]  # one entry for each micro-batch


def run_training_step(
    objective: GANObjective,
    batches: Sequence[Batch],
    step: int,
    progress: float,
    seed: int,
    distributed: DistributedContext,
) -> None:
    """Run the phases that are due at `step`, accumulating gradients over the micro-`batches`.

    `progress` is the completed fraction of the run, in [0, 1].
    """
    # Random numbers depend only on the seed, rank and step, so a resumed run draws the same ones.
    with fork_seeded_rng(seed, distributed.rank, step, device=distributed.device):
        objective.begin_step(step, progress)
        batches = [objective.preprocess_batch(batch) for batch in batches]
        # Preprocessing resamples whole images, for which TF32 coordinates are too coarse.
        options = objective.options
        with (
            use_fast_cuda_kernels(allow_tf32=options.compute_dtype != torch.float32)
            if options.use_fast_kernels
            else nullcontext()
        ):
            for phase in objective.phases:
                if step % phase.interval == 0:
                    batches = run_phase(objective, phase, batches, distributed)
        distributed.all_reduce_mean(objective.get_running_statistics())
        objective.end_step(step)


def run_phase(
    objective: GANObjective,
    phase: TrainingPhase,
    batches: Sequence[Batch],
    distributed: DistributedContext,
) -> list[Batch]:
    """Compute the gradients of `phase`, average them over the processes and step its optimizer.

    Returns:
        The micro-batches for the next phase: `batches`, with any fakes that this phase returned.
    """
    parameters = objective.get_trainable_parameters(phase.module)

    # The graph runner keys its graphs on the arguments, so each `_graph_key` gets its own.
    def run_captured_part(_graph_key: Hashable, batches: Sequence[Batch]) -> PhaseResult:
        result = compute_gradients(phase, parameters, batches)
        if not objective.captures_updates:
            return result
        apply_gradients(phase, parameters, result)
        return result._replace(flat_gradient=None)

    graph_key = objective.get_graph_key(phase)
    if graph_key is None:
        result = run_captured_part(graph_key, batches)
    else:
        result = objective.graph_runner(run_captured_part, graph_key, batches)
    if result.flat_gradient is not None:
        distributed.all_reduce_mean([result.flat_gradient])
        apply_gradients(phase, parameters, result)
    return [
        batch if fakes is None else replace(batch, fakes=fakes)
        for batch, fakes in zip(batches, result.fakes, strict=True)
    ]


def compute_gradients(
    phase: TrainingPhase, parameters: Sequence[Tensor], batches: Sequence[Batch]
) -> PhaseResult:
    """Backpropagate the mean loss of `batches` to `parameters`, which keep no `.grad`."""
    fakes = []
    for parameter in parameters:
        parameter.requires_grad_(True)
    for batch in batches:
        output = phase.compute_loss(batch)
        (output.loss * (phase.interval / len(batches))).backward()
        fakes.append(output.fakes)
    phase.module.requires_grad_(False)
    gradients = {
        index: parameter.grad.flatten()
        for index, parameter in enumerate(parameters)
        if parameter.grad is not None
    }
    phase.optimizer.zero_grad()
    return PhaseResult(torch.cat(list(gradients.values())), list(gradients), fakes)


def apply_gradients(
    phase: TrainingPhase, parameters: Sequence[Tensor], result: PhaseResult
) -> None:
    """Step the optimizer with the gradients that `compute_gradients` returned for `parameters`."""
    assert result.flat_gradient is not None
    result.flat_gradient.nan_to_num_(
        nan=0, posinf=INFINITE_GRADIENT_VALUE, neginf=-INFINITE_GRADIENT_VALUE
    )
    parameters = [parameters[index] for index in result.parameter_indices]
    gradients = result.flat_gradient.split([parameter.numel() for parameter in parameters])
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.view_as(parameter)
    phase.optimizer.step()
    phase.optimizer.zero_grad()
