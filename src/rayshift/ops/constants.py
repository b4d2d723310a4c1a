"""Small constant tensors that need no host-to-device copy after their first use."""

from functools import cache
from typing import Any

import torch
from torch import Tensor


def get_constant(values: Any, like: Tensor) -> Tensor:
    """Convert a number or nested tuples to a tensor with the dtype and device of `like`.

    CUDA tensors are cached, because a copy from the host synchronizes and cannot be captured in
    a CUDA graph. The result must therefore not be modified in place.
    """
    if like.is_cuda and not torch.compiler.is_compiling():
        return _get_cached_constant(values, like.dtype, like.device)
    return like.new_tensor(values)


@cache
def _get_cached_constant(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # autograd cannot save an inference tensor later
        return torch.tensor(values, dtype=dtype, device=device)
