"""Rendering speed."""

from collections.abc import Callable, Iterator
from itertools import cycle

import torch
from torch import Tensor

from rayshift.core import Generator, seeded_z
from rayshift.metrics.bootstrap import Estimate
from rayshift.metrics.context import EvaluationContext, MetricResult
from rayshift.runtime.accelerate import accelerate
from rayshift.runtime.timing import measure_median_duration

TIMED_YAW = 20
TIMED_PITCH = 10
TIMING_SECONDS = 1.0


def build_render_function(model: Generator, batch_size: int) -> Callable[[], Tensor]:
    """Return the call to time, which maps z to images [batch_size, 3, R, R].

    Calls alternate between two batches of z, since an accelerated model reuses work for the same.
    """
    z_batches = cycle(seeded_z(range(2 * batch_size), model.z_dim).chunk(2))
    camera = model.rig.camera(TIMED_YAW, TIMED_PITCH)
    return lambda: model(model.latent(next(z_batches)), camera).rgb


def compute_speed_metrics(context: EvaluationContext) -> Iterator[MetricResult]:
    """Yield the frames per second of the accelerated model, at a batch size of 1."""
    model = accelerate(context.model)
    render = build_render_function(model, batch_size=1)
    seconds = measure_median_duration(render, model.device, TIMING_SECONDS)
    metadata = {
        "size": model.size,
        "batch": 1,
        "device": str(model.device),
        "threads": torch.get_num_threads(),
        "precision": str(model.default_options.compute_dtype),
    }
    yield MetricResult("fps", Estimate(1 / seconds), metadata)
