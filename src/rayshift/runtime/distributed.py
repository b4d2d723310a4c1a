"""Collective operations for data-parallel processes that `torchrun` starts."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module

import torch
import torch.distributed as dist
from torch import Tensor

from rayshift.runtime.device import resolve_device


@dataclass(frozen=True)
class DistributedContext:
    """The device and rank of this process. With `world_size` 1, no process group is needed."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def all_reduce_mean(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor, in place, by its mean over all processes."""
        if self.world_size == 1 or not tensors:
            return
        flat_buffer = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat_buffer)
        means = (flat_buffer / self.world_size).split([tensor.numel() for tensor in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view(tensor.shape))

    def all_reduce_any(self, *flags: bool) -> list[bool]:
        """Return, for each flag, whether it is true in any process."""
        if self.world_size == 1:
            return list(flags)
        fractions = torch.tensor(flags, dtype=torch.float32, device=self.device)
        self.all_reduce_mean([fractions])
        return [fraction > 0 for fraction in fractions.tolist()]

    def barrier(self) -> None:
        """Wait until all processes have reached this call."""
        if self.world_size > 1:
            dist.barrier()

    def shard_items[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """Return the contiguous shard of `items` that belongs to this rank."""
        start = len(items) * self.rank // self.world_size
        stop = len(items) * (self.rank + 1) // self.world_size
        return items[start:stop]

    def all_gather_items[Item](self, items: list[Item]) -> list[Item]:
        """Concatenate the picklable `items` of all processes, in rank order."""
        if self.world_size == 1:
            return items
        shards: list[list[Item]] = [[] for _ in range(self.world_size)]
        dist.all_gather_object(shards, items)
        return [item for shard in shards for item in shard]


@contextmanager
def init_distributed(device_name: str | torch.device) -> Iterator[DistributedContext]:
    """Join the process group that `torchrun` describes, if any, and destroy it on exit.

    Args:
        device_name: Device to run on. In a process group, "cuda" selects the GPU of LOCAL_RANK.
    """
    device = resolve_device(device_name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield DistributedContext(device)
        return
    if device.type == "cuda":
        device = resolve_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    # Optimizers import this module lazily. Imported after the group exists, it keeps the group's
    # threads alive, and they crash at interpreter exit.
    import_module("torch.distributed.nn")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield DistributedContext(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
