"""CUDA graphs, which launch the thousands of small kernels of a render or a loss at once."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

# Eager calls before a capture. They initialize libraries, and let a short job skip the capture.
WARMUP_ITERATIONS = 2
MAX_GRAPHS = 16


@dataclass(frozen=True)
class _CapturedGraph:
    graph: torch.cuda.CUDAGraph
    static_inputs: list[Tensor]
    static_outputs: Any


class CudaGraphRunner:
    """Calls a function, and on CUDA replays it as a graph once its signature has recurred.

    A signature consists of the function's name, the shapes, dtypes and devices of the tensor
    arguments, and the values of the other arguments. Tensors may be nested in lists, tuples and
    dataclasses.

    A replay runs kernels and no Python code. The function must therefore neither synchronize nor
    copy from the host, and any other state that it reads must be constant or updated in place.

    Args:
        is_enabled: Whether to capture graphs. If false, every call runs eagerly.
    """

    def __init__(self, is_enabled: bool = True) -> None:
        self.is_enabled = is_enabled
        self.call_counts: Counter[str] = Counter()
        self.graphs: dict[str, _CapturedGraph] = {}
        self.lock = threading.Lock()
        self.stream: torch.cuda.Stream | None = None

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        # A copy starts empty, because graphs point at the original's memory.
        return CudaGraphRunner, (self.is_enabled,)

    def __call__[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        tensors = _collect_tensors(arguments)
        # A dispatch mode, such as the FLOP counter, would not see the operators of a replay.
        if not (self.is_enabled and tensors[0].is_cuda) or is_in_torch_dispatch_mode():
            return function(*arguments)
        metadata = _map_tensors(lambda x: (x.shape, x.dtype, x.device), arguments)
        signature = repr((function.__name__, metadata))
        with self.lock, torch.cuda.device(tensors[0].device):
            if signature not in self.graphs:
                self.call_counts[signature] += 1
                is_warming_up = self.call_counts[signature] <= WARMUP_ITERATIONS
                if is_warming_up or len(self.graphs) >= MAX_GRAPHS:
                    return self.run_warmup(function, arguments)
                self.graphs[signature] = self.capture_graph(function, arguments)
            captured = self.graphs[signature]
            for static_input, tensor in zip(captured.static_inputs, tensors, strict=True):
                static_input.copy_(tensor)
            captured.graph.replay()
            # The graphs share one memory pool, so the next replay would overwrite the outputs.
            return _map_tensors(Tensor.clone, captured.static_outputs)

    def run_warmup[Result](self, function: Callable[..., Result], arguments: Any) -> Result:
        """Run eagerly on the capture stream, because libraries initialize state per stream."""
        self.stream = self.stream or torch.cuda.Stream()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result = function(*arguments)
        torch.cuda.current_stream().wait_stream(self.stream)
        return result

    def capture_graph(self, function: Callable[..., Any], arguments: Any) -> _CapturedGraph:
        """Capture one call of `function` on copies of the tensors in `arguments`."""
        with torch.inference_mode(False):
            arguments = _map_tensors(lambda x: x.detach().clone(), arguments)
        static_inputs, graph = _collect_tensors(arguments), torch.cuda.CUDAGraph()
        pool = next((captured.graph.pool() for captured in self.graphs.values()), None)
        # "thread_local" lets other threads, such as a data loader's, use the GPU meanwhile.
        with torch.cuda.graph(graph, pool, self.stream, capture_error_mode="thread_local"):
            static_outputs = function(*arguments)
        return _CapturedGraph(graph, static_inputs, static_outputs)


def _map_tensors(transform: Callable[[Tensor], Any], value: Any) -> Any:
    """Apply `transform` to each tensor in nested lists, tuples and dataclasses."""
    if isinstance(value, Tensor):
        return transform(value)
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value)]
        return replace(
            value, **{name: _map_tensors(transform, getattr(value, name)) for name in names}
        )
    if isinstance(value, list | tuple):
        constructor = getattr(value, "_make", type(value))  # named tuples have `_make`
        return constructor(_map_tensors(transform, item) for item in value)
    return value


def _collect_tensors(value: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    _map_tensors(tensors.append, value)
    return tensors
