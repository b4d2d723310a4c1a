"""Benchmarks of rendering, training, inversion, data loading, evaluation and startup."""

import json
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch

from rayshift.api.models import create, load
from rayshift.api.prepare import prepare
from rayshift.config.evaluation import EvaluationConfig
from rayshift.config.imported_models import EG3DConfig
from rayshift.config.inversion import get_default_inversion_config
from rayshift.config.presets import PRESETS, get_preset
from rayshift.core import Generator
from rayshift.core.rig import EG3D_FACE_RIG
from rayshift.data.dataset import Dataset
from rayshift.editing.face_inversion import invert_faces
from rayshift.editing.photo_faces import PhotoFaces
from rayshift.editing.warp.head import fit_head
from rayshift.errors import InvalidInputError, NotApplicableError, RayshiftError, wrap_errors
from rayshift.files import ASSETS_DIRECTORY, PathLike, require_path
from rayshift.media.photo import Photo
from rayshift.metrics.context import EvaluationContext
from rayshift.metrics.distances import psnr
from rayshift.metrics.faces import compute_pose_metrics
from rayshift.metrics.speed import build_render_function
from rayshift.models import build_generator
from rayshift.runtime import timing
from rayshift.runtime.accelerate import accelerate
from rayshift.runtime.device import (
    fork_seeded_rng,
    get_compute_dtype,
    get_peak_memory,
    reset_peak_memory,
    resolve_device,
)
from rayshift.runtime.distributed import DistributedContext
from rayshift.training.loop import Trainer
from rayshift.training.objective import Batch
from rayshift.training.request import TrainingRequest
from rayshift.training.step import run_phase

Workload = Literal["render", "train", "invert", "load", "evaluate", "start"]

LOAD_IMAGE_COUNT = 64
LOAD_RESOLUTION = 128
TRAIN_IMAGE_COUNT = 8
EVALUATION_SAMPLE_COUNT = 32
MAX_SECONDS = 1e6
EG3D_CASE_NAME = "eg3d-ffhq-512"  # the architecture of EG3D's ffhq512-128.pkl
# Row names of the training phases. Users' `peer` files refer to rows by name.
PHASE_ROW_NAMES = {
    "generator": "generator loss",
    "path_length": "path loss",
    "discriminator": "discriminator loss",
    "r1": "r1 loss",
    "feature_discriminator": "critic loss",
}


class BenchmarkCase(NamedTuple):
    workload: Workload
    model: str = "faces"  # a preset name, or a trained model's name or path
    batch_size: int | None = None  # None means 1, or in training the preset's batch size


QUICK_CASES = (
    BenchmarkCase("render", "faces"),
    BenchmarkCase("render", "cars"),
    BenchmarkCase("render", "raycond2-ffhq-512"),
    BenchmarkCase("render", "graf-carla-64"),
    BenchmarkCase("train", "raycond2-narrow-64"),
    BenchmarkCase("train", "triplane-objects-32"),
    BenchmarkCase("load"),
    BenchmarkCase("evaluate"),
    BenchmarkCase("start"),
)
FULL_CASES = (
    *QUICK_CASES,
    BenchmarkCase("render", "raycond2-ffhq-1024"),
    BenchmarkCase("render", "raycond2-ffhq-512", batch_size=4),
    BenchmarkCase("render", "raycond2-cars-128", batch_size=16),
    BenchmarkCase("render", "raycond3-t-cars-128"),
    BenchmarkCase("render", EG3D_CASE_NAME),
    BenchmarkCase("train", "raycond3-t-narrow-64"),
    BenchmarkCase("train", "graf-carla-64"),
    BenchmarkCase("invert"),
    BenchmarkCase("invert", batch_size=4),
)
GPU_ONLY_CASES = (
    BenchmarkCase("render", "raycond2-ffhq-512", batch_size=32),
    BenchmarkCase("train", "raycond2-cars-128"),
    BenchmarkCase("train", "raycond2-ffhq-512"),
    BenchmarkCase("train", "raycond3-t-cars-128"),
    BenchmarkCase("invert", "raycond2-ffhq-512"),
)


@dataclass(frozen=True)
class Timing:
    """One row of the report. The field names are the keys of `rayshift bench --json`.

    Attributes:
        work: Name of the row.
        milliseconds: Median time per image. In training, this equals seconds per kimg.
        peak_memory: Peak memory in bytes, or 0 if it was not measured.
        ceiling_share: Fraction of the peak FLOP/s, or for data loading of the memory bandwidth.
        psnr: PSNR of the accelerated render against float32, in dB.
        speedup: The baseline's time divided by `milliseconds`.
    """

    work: str
    milliseconds: float
    peak_memory: int
    ceiling_share: float | None = None
    psnr: float | None = None
    speedup: float | None = None


def get_system_info(device: str = "auto") -> dict[str, Any]:
    """Describe the hardware, and measure its peak FLOP/s and host memory bandwidth."""
    torch_device = resolve_device(device)
    is_cuda = torch_device.type == "cuda"
    return {
        "device": torch.cuda.get_device_name(torch_device) if is_cuda else platform.machine(),
        "threads": torch.get_num_threads(),
        "precision": str(get_compute_dtype(torch_device)).removeprefix("torch."),
        "torch": torch.__version__,
        "GFLOP/s": round(timing.measure_peak_flops(torch_device) / 1e9),
        "GB/s": round(timing.measure_memory_bandwidth() / 1e9),
    }


def get_default_cases(full: bool, device: str) -> Sequence[BenchmarkCase]:
    """Return the quick cases, or with `full` all cases that are practical on `device`."""
    if not full:
        return QUICK_CASES
    return FULL_CASES if resolve_device(device).type == "cpu" else FULL_CASES + GPU_ONLY_CASES


def bench(
    cases: Sequence[BenchmarkCase] = QUICK_CASES,
    *,
    seconds: float = 1.0,
    compile: bool = False,
    peer: PathLike | None = None,
    device: str = "auto",
) -> Iterator[Timing]:
    """Run benchmarks, and yield each row as soon as it is measured.

    Args:
        cases: Workloads and models to time.
        seconds: Minimum measurement time of each row.
        compile: Whether rendering uses `torch.compile`.
        peer: JSON file that maps row names to another implementation's milliseconds per image.
        device: Device to run on.
    """
    for case in cases:
        if case.batch_size is not None and case.batch_size <= 0:
            raise InvalidInputError(f"batch must be positive, got {case.batch_size}")
    if not 0 <= seconds < MAX_SECONDS:
        raise InvalidInputError(
            f"seconds must be at least 0 and less than {MAX_SECONDS:.0f}, got {seconds}"
        )
    baseline_timings = _read_baseline_timings(peer) if peer else {}
    with tempfile.TemporaryDirectory() as directory:
        runner = BenchmarkRunner(resolve_device(device), seconds, compile, Path(directory))
        for case in cases:
            for row in runner.run_case(case):
                baseline = baseline_timings.get(row.work)
                yield row if baseline is None else replace(row, speedup=baseline / row.milliseconds)


def _read_baseline_timings(path: PathLike) -> dict[str, float]:
    content = require_path(path).read_bytes()
    with wrap_errors(path, ValueError, TypeError):
        timings = json.loads(content)
        if not isinstance(timings, dict):
            raise InvalidInputError(
                "expected a JSON object that maps row names to milliseconds, "
                f"got {type(timings).__name__}"
            )
        return {name: float(milliseconds) for name, milliseconds in timings.items()}


@dataclass(frozen=True)
class BenchmarkRunner:
    """Times each kind of workload. Generated data and images go into `temporary_directory`."""

    device: torch.device
    min_seconds: float
    compile: bool
    temporary_directory: Path

    def run_case(self, case: BenchmarkCase) -> Iterator[Timing]:
        benchmarks = {
            "render": self.time_rendering,
            "train": self.time_training,
            "invert": self.time_inversion,
            "load": self.time_data_loading,
            "evaluate": self.time_evaluation,
            "start": self.time_startup,
        }
        return benchmarks[case.workload](case)

    def time_rendering(self, case: BenchmarkCase) -> Iterator[Timing]:
        """Time the path from z to pixels."""
        model, batch_size = self.load_generator(case.model), case.batch_size or 1
        # An untrained field has no empty space.
        skip_empty = case.model not in (*PRESETS, EG3D_CASE_NAME)
        render, render_uncompiled = (
            build_render_function(
                accelerate(model, compile=compile, skip_empty=skip_empty), batch_size
            )
            for compile in (self.compile, False)
        )
        name = f"render {case.model}, batch {batch_size}"
        first_image = render()[:1]
        row = self._measure(name, render, batch_size, flop_function=render_uncompiled)
        reference = build_render_function(model, 1)()
        yield replace(row, psnr=psnr(reference.clamp(-1, 1), first_image.clamp(-1, 1)))

    def time_training(self, case: BenchmarkCase) -> Iterator[Timing]:
        """Yield the time of a step, then of each phase, amortized over its interval."""
        trainer = self.create_trainer(case)
        name = f"train {case.model}, batch {trainer.state.config.batch}"
        rows = [
            self._measure(f"{name}: {row_name}", function, image_count, flop_function=function)
            for row_name, function, image_count in self.build_phase_functions(trainer)
        ]
        milliseconds = sum(row.milliseconds for row in rows)
        ideal_milliseconds = sum(row.milliseconds * (row.ceiling_share or 0) for row in rows)
        peak_memory = max(row.peak_memory for row in rows)
        yield Timing(name, milliseconds, peak_memory, ideal_milliseconds / milliseconds)
        yield from rows

    def create_trainer(self, case: BenchmarkCase) -> Trainer:
        """Create a trainer of the case's preset, on a few toy cars."""
        dataset = self._create_toy_cars(get_preset(case.model).generator.size, TRAIN_IMAGE_COUNT)
        request = TrainingRequest(case.model, {"batch": case.batch_size} if case.batch_size else {})
        return Trainer.from_request(request, dataset, DistributedContext(self.device))

    def build_phase_functions(
        self, trainer: Trainer
    ) -> list[tuple[str, Callable[[], object], int]]:
        """Return each phase's row name, its call, and the number of images between two calls."""
        objective, batch_size = trainer.objective, trainer.state.config.batch
        distributed = DistributedContext(self.device)
        objective.begin_step(0)
        reals, camera = next(trainer.loader.iter_batches(batch_size, seed=0, first_step=0))
        batches = [objective.preprocess_batch(Batch(reals, camera))]
        for phase in objective.phases:  # adds the fakes that later phases reuse
            batches = run_phase(objective, phase, batches, distributed)
        functions: list[tuple[str, Callable[[], object], int]] = [
            (
                PHASE_ROW_NAMES.get(phase.name, phase.name),
                partial(run_phase, objective, phase, batches, distributed),
                batch_size * phase.interval,
            )
            for phase in objective.phases
        ]
        return [*functions, ("average", partial(objective.end_step, 0), batch_size)]

    def time_inversion(self, case: BenchmarkCase) -> Iterator[Timing]:
        """Time the fast inversion of a batch of faces, without face detection."""
        model, batch_size = self.load_generator(case.model), case.batch_size or 1
        if model.rig.crop is None:
            raise NotApplicableError(f"{case.model} was not trained on aligned faces")
        faces = PhotoFaces(Photo.read(ASSETS_DIRECTORY / "astronaut.png"), str(self.device))
        heads, config = (
            [fit_head(faces.pixels, faces.faces[0], device=faces.device)] * batch_size,
            get_default_inversion_config(),
        )
        invert = partial(invert_faces, model, faces.pixels, heads, "fast", config)
        name = f"invert {case.model}, batch {batch_size}"
        yield self._measure(name, invert, batch_size, flop_function=invert)

    def time_data_loading(self, case: BenchmarkCase) -> Iterator[Timing]:
        """Time PNG decoding, which limits training only if the data set is too large to cache."""
        dataset = self._create_toy_cars(LOAD_RESOLUTION, LOAD_IMAGE_COUNT)
        row = self._measure(
            f"load PNGs of {LOAD_RESOLUTION} px",
            lambda: list(dataset.iter_samples(LOAD_RESOLUTION)),
            LOAD_IMAGE_COUNT,
        )
        bytes_per_second = 3 * LOAD_RESOLUTION**2 / (row.milliseconds / 1000)
        yield replace(row, ceiling_share=bytes_per_second / timing.measure_memory_bandwidth())

    def time_evaluation(self, case: BenchmarkCase) -> Iterator[Timing]:
        """Time the pose metrics, which need no download."""
        config = EvaluationConfig(num_samples=EVALUATION_SAMPLE_COUNT)
        model, distributed = self.load_generator(case.model), DistributedContext(self.device)
        context = EvaluationContext(model, None, config, distributed)

        def evaluate_pose() -> object:
            return list(compute_pose_metrics(context))

        name = f"evaluate the pose of {case.model}"
        yield self._measure(name, evaluate_pose, config.num_samples, flop_function=evaluate_pose)

    def time_startup(self, case: BenchmarkCase) -> Iterator[Timing]:
        """Time `rayshift --help` and the generation of one image, each in a new process."""
        output_path = self.temporary_directory / "image.png"
        generate_arguments = ["--seeds=0", "--yaw=0", f"--out={output_path}", "--", case.model]
        for name, arguments in (("--help", []), ("generate", generate_arguments)):
            command = [sys.executable, "-m", "rayshift", name, *arguments]
            run_command = partial(subprocess.run, command, capture_output=True)
            if exit_status := run_command().returncode:
                raise RayshiftError(f"`rayshift {name}` failed with exit status {exit_status}")
            yield replace(self._measure(f"start {name}", run_command, image_count=1), peak_memory=0)

    def _measure(
        self,
        name: str,
        function: Callable[[], object],
        image_count: int,
        flop_function: Callable[[], object] | None = None,
    ) -> Timing:
        """Time `function`, which processes `image_count` images.

        `flop_function` does the same work uncompiled, so that its FLOPs can be counted.
        """
        reset_peak_memory(self.device)
        seconds = timing.measure_median_duration(function, self.device, self.min_seconds)
        row = Timing(name, 1000 * seconds / image_count, get_peak_memory(self.device))
        if flop_function is None:
            return row
        flops_per_second = timing.count_flops(flop_function) / seconds
        return replace(row, ceiling_share=flops_per_second / timing.measure_peak_flops(self.device))

    def load_generator(self, name: str) -> Generator:
        """Load a model, or create a preset or `EG3D_CASE_NAME` with seeded random weights."""
        with fork_seeded_rng(0):
            if name == EG3D_CASE_NAME:
                model = build_generator(EG3DConfig(), EG3D_FACE_RIG).eval()
            else:
                model = create(name) if name in PRESETS else load(name)
        return model.to(self.device).requires_grad_(False)

    def _create_toy_cars(self, resolution: int, count: int) -> Dataset:
        path = self.temporary_directory / f"{resolution}-{count}.zip"
        return Dataset(prepare("toy-cars", path, size=resolution, count=count).path)
