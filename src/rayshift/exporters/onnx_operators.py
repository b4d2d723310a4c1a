"""ONNX forms of the operators that PyTorch's exporter lacks. Requires the `onnx` extra."""

from collections.abc import Callable
from typing import Any

import torch
from onnx import TensorProto
from onnxscript import opset18

op: Any = opset18  # its annotations omit the Python constants that tracing accepts


def _translate_cumprod(values: Any, dim: int, dtype: int = -1) -> Any:
    """Translate `cumprod` of positive values, such as transmittances."""
    return op.Exp(op.CumSum(op.Log(values), op.Constant(value_int=dim)))


def _translate_searchsorted(
    boundaries: Any, values: Any, out_int32: bool = False, right: bool = False
) -> Any:
    """Translate `searchsorted` by counting the boundaries [..., S] before each value [..., T]."""
    compare = op.LessOrEqual if right else op.Less
    is_before = compare(op.Unsqueeze(boundaries, [-2]), op.Unsqueeze(values, [-1]))
    counts = op.ReduceSum(op.Cast(is_before, to=TensorProto.INT32), [-1], keepdims=0)
    return counts if out_int32 else op.Cast(counts, to=TensorProto.INT64)


TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.ops.aten.cumprod.default: _translate_cumprod,
    torch.ops.aten.searchsorted.Tensor: _translate_searchsorted,
}
