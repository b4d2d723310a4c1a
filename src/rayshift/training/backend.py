"""Compilation and the settings of PyTorch's CUDA backends during training."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from rayshift.core import Camera
from rayshift.ops.toolchain import has_triton
from rayshift.progress import logger

COMPILE_BACKENDS = {"cuda": "inductor"}  # by device type; other devices run eagerly


def select_compile_backend(device: torch.device) -> str | None:
    """Return the `torch.compile` backend for training on `device`, or None if it has none."""
    backend = COMPILE_BACKENDS.get(device.type)
    if backend == "inductor" and not has_triton():
        logger.warning("compile needs Triton, a C compiler and Python.h; training runs without it")
        return None
    return backend


def compile_function[**P, R](function: Callable[P, R], backend: str | None) -> Callable[P, R]:
    """Compile `function` for static shapes, or return it unchanged if `backend` is None.

    The result has no second derivative. Callers pass dense tensors: a CUDA graph is captured on
    dense copies of its inputs, and other strides would cause a compilation during the capture.
    """
    if backend is None:
        return function
    return torch.compile(function, dynamic=False, backend=backend)


def copy_dense_camera(camera: Camera) -> Camera:
    """Copy `camera` into tensors with the standard strides, as an input of a compiled function."""
    tensors = (camera.pose, camera.intrinsics)
    return Camera(*(x.clone(memory_format=torch.contiguous_format) for x in tensors))


@contextmanager
def use_fast_cuda_kernels(allow_tf32: bool) -> Iterator[None]:
    """Enable cuDNN's autotuner, and TF32 matrix products if `allow_tf32`, within the block."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    previous_benchmark, previous_precision = cudnn.benchmark, matmul.fp32_precision
    enables_tf32 = allow_tf32 and previous_precision != "tf32"
    cudnn.benchmark = True
    if enables_tf32:
        # This sets `fp32_precision` too. Reading either raises an error if the two disagree.
        matmul.allow_tf32 = True
    try:
        yield
    finally:
        cudnn.benchmark = previous_benchmark
        if enables_tf32:
            matmul.allow_tf32 = False
            matmul.fp32_precision = previous_precision
