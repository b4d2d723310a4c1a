"""Rehearsals of the CUDA paths on the CPU: graph capture and compilation."""

from collections import Counter

import pytest
import torch
from graph_capture import CAPTURE_CASES, assert_close_objectives, create_trainer, run_steps
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rayshift.runtime.cuda_graphs import _collect_tensors, _map_tensors
from rayshift.training import backend


class RecordedGraph(TorchDispatchMode):
    """Records operators. As in a CUDA graph, a replay runs no Python and reads the same tensors."""

    def __init__(self, function, arguments):
        super().__init__()
        self.calls = []
        arguments = _map_tensors(torch.clone, arguments)
        self.inputs = _collect_tensors(arguments)
        with self:
            self.outputs = function(*arguments)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator is not torch.ops.aten._local_scalar_dense.default, "it synchronizes"
        output = operator(*args, **(kwargs or {}))
        self.calls.append((operator, (args, kwargs or {}), output))
        return output

    @torch.no_grad()
    def replay(self, inputs):
        values = {id(recorded): new for recorded, new in zip(self.inputs, inputs, strict=True)}

        def get_value(tensor):
            return values.get(id(tensor), tensor)

        for operator, arguments, output in self.calls:
            args, kwargs = tree_map_only(torch.Tensor, get_value, arguments)
            results = tree_leaves(operator(*args, **kwargs))
            values.update(zip(map(id, tree_leaves(output)), results, strict=True))
        return _map_tensors(get_value, self.outputs)


class CpuGraphRunner:
    """A substitute for `CudaGraphRunner`, which records each signature's second call."""

    def __init__(self):
        self.call_counts, self.graphs = Counter(), {}

    def __call__(self, function, *arguments):
        signature = repr(_map_tensors(lambda x: x.shape, arguments))
        self.call_counts[signature] += 1
        if self.call_counts[signature] == 1:
            return function(*arguments)
        if signature in self.graphs:
            return self.graphs[signature].replay(_collect_tensors(arguments))
        self.graphs[signature] = RecordedGraph(function, arguments)
        return _map_tensors(torch.clone, self.graphs[signature].outputs)


@pytest.mark.parametrize("case", ["vision-aided", "graf", "triplane"])
def test_replayed_phases_match_eager(case, toy_cars_dataset):
    preset, changes = CAPTURE_CASES[case]
    changes = changes | {"recipe.cuda_graphs": "updates", "batch": 4, "precision": "float32"}
    changes["generator.size"] = 16
    trainer = create_trainer(toy_cars_dataset, preset, changes)
    runner = trainer.objective.graph_runner = CpuGraphRunner()
    replayed = run_steps(trainer, 7)
    assert max(runner.call_counts.values()) > 2
    eager = run_steps(create_trainer(toy_cars_dataset, preset, changes), 7)
    assert_close_objectives(replayed, eager, 0.01)


def test_default_graph_keys_exclude_phases_that_run_dino(toy_cars_dataset):
    objective = create_trainer(toy_cars_dataset, *CAPTURE_CASES["vision-aided"]).objective
    for progress, expected in ((0.0, set()), (0.5, {"generator", "dino_discriminator"})):
        objective.begin_step(1, progress)
        eager_phases = {x.name for x in objective.phases if objective.get_graph_key(x) is None}
        assert eager_phases == expected


def test_compiled_phases_have_no_graph_breaks_and_match_eager(toy_cars_dataset, monkeypatch):
    monkeypatch.setitem(backend.COMPILE_BACKENDS, "cpu", "aot_eager")
    preset, changes = CAPTURE_CASES["vision-aided"]
    changes = changes | {"generator.size": 8, "batch": 4, "precision": "float32"}
    changes |= {"recipe.feature_discriminator_start": 0, "recipe.reframe_fraction": 0.5}
    trainer = create_trainer(toy_cars_dataset, preset, changes | {"compile": True})
    with torch._dynamo.error_on_graph_break(True):
        run_steps(trainer, 1)
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled = run_steps(trainer, 1)
    eager_trainer = create_trainer(toy_cars_dataset, preset, changes)
    run_steps(eager_trainer, 1)
    assert_close_objectives(compiled, run_steps(eager_trainer, 1), 0.02)
