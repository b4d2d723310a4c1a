"""Timing, FLOP counting, and measurement of the hardware's peak throughput."""

import statistics
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from rayshift.runtime.cuda_graphs import WARMUP_ITERATIONS
from rayshift.runtime.device import get_compute_dtype, synchronize

MIN_TIMED_CALLS = 2
CPU_MATRIX_SIZE = 1536
GPU_MATRIX_SIZE = 8192
COPY_BYTES = 2**26  # larger than a CPU's caches


def measure_durations(
    function: Callable[[], object], device: torch.device, min_seconds: float
) -> list[float]:
    """Call `function` repeatedly and time each call, including the work it queues on `device`.

    Args:
        function: Work to time.
        device: Device to synchronize after each call.
        min_seconds: Minimum total duration of the timed calls.

    Returns:
        Seconds per call, without the warm-up calls and the CUDA graph capture.
    """
    durations: list[float] = []
    num_warmup = WARMUP_ITERATIONS + 1 if device.type == "cuda" else 1
    while (
        len(durations) < num_warmup + MIN_TIMED_CALLS or sum(durations[num_warmup:]) < min_seconds
    ):
        start_time = time.perf_counter()
        function()
        synchronize(device)
        durations.append(time.perf_counter() - start_time)
    return durations[num_warmup:]


def measure_median_duration(
    function: Callable[[], object], device: torch.device, min_seconds: float
) -> float:
    """Return the median of `measure_durations`, in seconds."""
    return statistics.median(measure_durations(function, device, min_seconds))


def count_flops(function: Callable[[], object]) -> int:
    """Count the FLOPs of one call's matrix products and convolutions, 2 per multiply-add."""
    with _FlopCounterMode() as counter:
        function()
    return counter.flops


class _FlopCounterMode(TorchDispatchMode):
    """PyTorch's `FlopCounterMode` also tracks modules, which fails in a gradient penalty."""

    flops = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if formula := flop_registry.get(func.overloadpacket):
            self.flops += formula(*args, **(kwargs or {}), out_val=result)
        return result


@cache
def measure_peak_flops(device: torch.device) -> float:
    """Measure the FLOP/s of a large matrix product in the device's compute dtype."""
    size = CPU_MATRIX_SIZE if device.type == "cpu" else GPU_MATRIX_SIZE
    matrix = torch.randn(size, size, device=device, dtype=get_compute_dtype(device))
    return 2 * size**3 / min(measure_durations(lambda: matrix @ matrix.T, device, min_seconds=1.0))


@cache
def measure_memory_bandwidth() -> float:
    """Measure the bytes per second of a large copy in host memory."""
    source, target = torch.ones(2, COPY_BYTES, dtype=torch.uint8)
    durations = measure_durations(lambda: target.copy_(source), source.device, min_seconds=0.1)
    return COPY_BYTES / min(durations)
