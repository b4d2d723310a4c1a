"""Device selection, capabilities, memory statistics and random number streams."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from rayshift.errors import ResourceUnavailableError, wrap_errors
from rayshift.progress import logger

RESET_PEAK_RSS_COMMAND = "5"  # see /proc/pid/clear_refs in proc(5)


def resolve_device(name: str | torch.device) -> torch.device:
    """Parse a device name, such as "cuda:1", and check that the device is available.

    "auto" selects CUDA if it is available, else the CPU, and logs the choice once per process.
    """
    if name == "auto":
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        _log_selected_device(device)
        return device
    with wrap_errors(f"device {name!r}", RuntimeError):
        device = torch.device(name)
    if device.type == "cpu":
        return device
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    is_present = accelerator is not None and accelerator.type == device.type
    device_count = torch.accelerator.device_count() if is_present else 0
    if (device.index or 0) >= device_count:
        raise ResourceUnavailableError(
            f"device {name!r}: not found; PyTorch detects {device_count} {device.type} devices"
        )
    return device


@cache
def _log_selected_device(device: torch.device) -> None:
    is_cuda = device.type == "cuda"
    logger.info("device: %s", f"cuda ({torch.cuda.get_device_name()})" if is_cuda else "cpu")


def get_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` computes faster in it, else float32."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = device.type == "cpu" and _has_fast_cpu_bfloat16()
    return torch.bfloat16 if has_bfloat16 else torch.float32


def _has_fast_cpu_bfloat16() -> bool:
    """Whether the CPU has AMX, or AVX-512's bfloat16 instructions and is AMD's.

    Those instructions have half of float32's throughput on Intel's. Only AMD's have SSE4a.
    """
    features = torch.cpu.get_capabilities()
    return bool(features.get("amx_bf16") or (features.get("avx512_bf16") and features.get("sse4a")))


def synchronize(device: torch.device) -> None:
    """Wait until all work queued on `device` has finished."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def get_peak_memory(device: torch.device) -> int:
    """Return the peak CUDA allocation, or else the peak resident set, in bytes; 0 on Windows."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        return 0
    import resource

    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit


def reset_peak_memory(device: torch.device) -> None:
    """Reset the value of `get_peak_memory`. For host memory, this works only on Linux."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    else:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text(RESET_PEAK_RSS_COMMAND)


@contextmanager
def init_empty_weights() -> Iterator[None]:
    """Create modules on the meta device, which allocates no memory and uses no random numbers."""
    with torch.device("meta"), _SkipInitialization():
        yield


class _SkipInitialization(TorchFunctionMode):
    """Skips the usual weight initialization, whose meta kernels take 0.3 s to import SymPy."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.div and args[0].is_meta and isinstance(args[1], int | float):
            return args[0]
        return (torch.empty if func is torch.randn else func)(*args, **(kwargs or {}))


@contextmanager
def fork_seeded_rng(*key: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed PyTorch's global generators from `key`, and restore their state on exit.

    Args:
        key: Non-negative integers, such as (seed, rank, step), that determine the random stream.
        device: Accelerator whose generator is seeded in addition to the CPU's.
    """
    seed = int(np.random.SeedSequence([len(key), *key]).generate_state(1)[0])
    device = device or torch.device("cpu")
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        if accelerators:
            torch.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)
        yield
