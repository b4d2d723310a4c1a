"""The batch size of one forward pass."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from rayshift.errors import InvalidInputError, ResourceUnavailableError
from rayshift.training.run import RunState


def resolve_micro_batch_size(state: RunState, world_size: int) -> int:
    """Return the batch size of one forward pass, after checking that all sizes divide evenly."""
    config = state.config
    if config.batch % world_size != 0:
        raise InvalidInputError(
            f"batch must be a multiple of the number of processes ({world_size}), "
            f"got {config.batch}"
        )
    local_batch_size = config.batch // world_size
    micro_batch_size = min(config.micro_batch or local_batch_size, local_batch_size)
    if local_batch_size % micro_batch_size != 0:
        raise InvalidInputError(
            f"micro_batch must divide the batch size per process ({local_batch_size}), "
            f"got {micro_batch_size}"
        )
    group_size = _get_group_size(state)
    if not _is_groupable(micro_batch_size, group_size):
        raise InvalidInputError(
            "the batch size of one forward pass must be a multiple of discriminator.group_size "
            f"({group_size}), got {micro_batch_size}; change batch or micro_batch"
        )
    return micro_batch_size


@contextmanager
def report_out_of_memory(state: RunState, micro_batch_size: int) -> Iterator[None]:
    """Convert a device's out-of-memory error into one that gives a smaller valid `micro_batch`."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        smaller_sizes = [
            size
            for size in range(1, micro_batch_size)
            if micro_batch_size % size == 0 and _is_groupable(size, _get_group_size(state))
        ]
        advice = "choose a preset with smaller networks"
        if smaller_sizes:
            advice = f"--set micro_batch={smaller_sizes[-1]} accumulates smaller passes"
        raise ResourceUnavailableError(
            f"the GPU ran out of memory with {micro_batch_size} images per pass; {advice}"
        ) from error


def _get_group_size(state: RunState) -> int:
    return getattr(state.discriminator, "group_size", None) or 1


def _is_groupable(batch_size: int, group_size: int) -> bool:
    return batch_size <= group_size or batch_size % group_size == 0
