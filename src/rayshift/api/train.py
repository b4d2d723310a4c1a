"""`rayshift.train`, and the dry run that estimates its cost."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from rayshift.core import Generator
from rayshift.data.dataset import Dataset, DatasetSource
from rayshift.data.report import log_skipped_files
from rayshift.errors import InvalidInputError, NotApplicableError
from rayshift.files import PathLike
from rayshift.models import AnyDiscriminator
from rayshift.pose_labeling.labeling import train_pose_estimator
from rayshift.pose_labeling.outputs import write_labeled_dataset
from rayshift.progress import logger
from rayshift.runtime.device import get_peak_memory
from rayshift.runtime.distributed import DistributedContext, init_distributed
from rayshift.training.estimate import estimate_seconds_per_kimg
from rayshift.training.hooks import GeneratorLoss, TrainingCallback
from rayshift.training.loop import Trainer, open_trainer
from rayshift.training.request import TrainingRequest
from rayshift.training.run import RunDirectory
from rayshift.training.schedule import TrainingLimits

# Paths within the directory of a run that labels its own data.
POSE_DIRECTORY_NAME = "cameras"
LABELED_DATASET_NAME = "data.zip"
FIELD_DIRECTORY_NAME = "field"

MIN_REMAINING_MINUTES = 1e-9  # one step still runs if pose labeling used up the time limit
MAX_ESTIMATE_SECONDS = 1e11  # keeps the finish time within the range of `datetime`


@dataclass(frozen=True)
class DryRunEstimate:
    """The measured cost of a training run."""

    seconds_per_kimg: float
    peak_memory: int  # bytes
    finish: datetime  # local time at which the run would end if it started now


def train(
    data: DatasetSource,
    out: PathLike,
    preset: str | None = None,
    *,
    kimg: float | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    init: PathLike | Generator | None = None,
    init_discriminator: PathLike | AnyDiscriminator | None = None,
    grow: bool = False,
    changes: Mapping[str, Any] | None = None,
    generator_losses: Mapping[str, GeneratorLoss] | None = None,
    callbacks: Sequence[TrainingCallback] = (),
    device: str = "auto",
) -> Path | None:
    """Train a model, or resume the run in `out`.

    If the preset needs cameras and the data has none, they are estimated first. The preset's
    schedules are stretched to end at `kimg`, or without it after `minutes`.

    Args:
        data: A zip or a directory of images, or a map-style `torch.utils.data.Dataset`. Its items
            are images (PIL, arrays or tensors), or pairs of an image and a `Camera` or its label.
        out: The run directory.
        preset: Name of a preset. A new run requires it, unless the card of `init` names one.
        kimg: Total at which to stop, in thousands of real images.
        minutes: Duration of this call after which to stop. With neither limit, training stops at
            the preset's `kimg`.
        seed: Seed of the initial weights, the data order and all sampling. The default is 0.
        init: A pretrained model to fine-tune: a name, a path, or a `Generator`, which is copied.
        init_discriminator: The discriminator of `init`, if it is stored in a separate file or is
            in memory.
        grow: Whether to add blocks to `init`, a StyleGAN2 or a tri-plane field, up to the preset's
            resolution.
        changes: Overrides of the preset's settings, with nested or dotted keys.
        generator_losses: Extra losses, by log key. Each maps a `GeneratorBatch` to a scalar that is
            added to the generator's loss. Resuming requires them again.
        callbacks: Functions that receive a `TrainingProgress` after each step. If one returns
            True, the run is saved and stops.
        device: A PyTorch device name, or "auto" for CUDA if it is available.

    Returns:
        The path of the EMA generator, or None if `minutes` ran out while cameras were being
        estimated. The same call then resumes.
    """
    _check_limits(kimg, minutes)
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise InvalidInputError(f"callbacks must be a list of functions, got {callbacks!r}")
    start_time = time.monotonic()
    request = TrainingRequest(
        preset, changes or {}, seed, init, init_discriminator, grow, generator_losses or {}
    )
    run_directory = RunDirectory(out)
    dataset = _open_dataset(data, run_directory)
    # The preset is resolved before locking, so that a misspelled name creates no directory.
    is_new_run = not run_directory.checkpoint_path.exists()
    needs_labeling = (
        is_new_run and request.resolve_config().needs_cameras and dataset.cameras is None
    )
    with (
        init_distributed(device) as distributed,
        run_directory.acquire_lock() if distributed.is_main_process else nullcontext(),
    ):
        if needs_labeling:
            labeled_dataset = _label_dataset(dataset, request, run_directory, distributed, minutes)
            if labeled_dataset is None:
                logger.warning("stopped while learning cameras; the same command resumes")
                return None
            dataset = labeled_dataset
            if minutes is not None:
                elapsed_minutes = (time.monotonic() - start_time) / 60
                minutes = max(minutes - elapsed_minutes, MIN_REMAINING_MINUTES)
        trainer = open_trainer(request, dataset, run_directory, distributed)
        distributed.barrier()  # all processes read the directory before the main one writes to it
        reported_names = set(dataset.skipped)
        kimg, minutes = _resolve_limits(kimg, minutes, trainer.state.config.kimg)
        trainer.train(run_directory, kimg, minutes, callbacks)
        # The damaged files of a streamed data set are found only when they are sampled.
        log_skipped_files(
            {name: reason for name, reason in dataset.skipped.items() if name not in reported_names}
        )
    return run_directory.model_path


def dry_run(
    data: DatasetSource,
    out: PathLike | None = None,
    preset: str | None = None,
    *,
    kimg: float | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    init: PathLike | Generator | None = None,
    init_discriminator: PathLike | AnyDiscriminator | None = None,
    grow: bool = False,
    changes: Mapping[str, Any] | None = None,
    generator_losses: Mapping[str, GeneratorLoss] | None = None,
    device: str = "auto",
    step_count: int = 16,
) -> DryRunEstimate:
    """Time a few steps of the run that `train` would start or resume, and write nothing.

    All arguments but the last are those of `train`; without `out`, the run is a new one.
    `step_count` is the number of timed steps. Its default covers one full cycle of the lazy
    regularizers.
    """
    _check_limits(kimg, minutes)
    if step_count < 1:
        raise InvalidInputError(f"step_count must be at least 1, got {step_count}")
    request = TrainingRequest(
        preset, changes or {}, seed, init, init_discriminator, grow, generator_losses or {}
    )
    with init_distributed(device) as distributed:
        if out is None:
            trainer = Trainer.from_request(request, Dataset(data), distributed)
        else:
            run_directory = RunDirectory(out)
            dataset = _open_dataset(data, run_directory)
            trainer = open_trainer(request, dataset, run_directory, distributed)
        state = trainer.state
        kimg, minutes = _resolve_limits(kimg, minutes, state.config.kimg)
        remaining_kimg = max(kimg - state.kimg, 0)
        limits = TrainingLimits(state.config.schedule_kimg or kimg, minutes)
        progress = limits.compute_schedule_progress(state.kimg, state.seconds, elapsed_seconds=0)
        seconds_per_kimg = estimate_seconds_per_kimg(trainer, step_count, progress)
        seconds = min(seconds_per_kimg * remaining_kimg, 60 * minutes, MAX_ESTIMATE_SECONDS)
        finish = datetime.now().astimezone() + timedelta(seconds=seconds)
        return DryRunEstimate(seconds_per_kimg, get_peak_memory(distributed.device), finish)


def _check_limits(kimg: float | None, minutes: float | None) -> None:
    if kimg is not None and (math.isnan(kimg) or kimg < 0):
        raise InvalidInputError(f"kimg must be at least 0, got {kimg}")
    if minutes is not None and (math.isnan(minutes) or minutes <= 0):
        raise InvalidInputError(f"minutes must be positive, got {minutes}")


def _resolve_limits(
    kimg: float | None, minutes: float | None, default_kimg: float
) -> tuple[float, float]:
    """Return the kimg and minutes limits, with infinity for one that does not apply."""
    if kimg is None:
        kimg = default_kimg if minutes is None else math.inf
    return kimg, minutes or math.inf


def _open_dataset(data: DatasetSource, run_directory: RunDirectory) -> Dataset:
    """Open `data`, or the labeled copy of it that the run has made."""
    pose_directory = run_directory.path / POSE_DIRECTORY_NAME
    dataset = Dataset(data)
    labeled_path = pose_directory / LABELED_DATASET_NAME
    if dataset.cameras is not None or not labeled_path.exists():
        return dataset
    labeled_dataset = Dataset(labeled_path)
    metadata = labeled_dataset.pose_label_metadata
    if metadata is None or not dataset.matches_fingerprint(metadata.source):
        raise InvalidInputError(
            f"cannot resume {run_directory.path}: its cameras were learned for other data "
            f"than {dataset.name}"
        )
    return labeled_dataset


def _label_dataset(
    dataset: Dataset,
    request: TrainingRequest,
    run_directory: RunDirectory,
    distributed: DistributedContext,
    minutes: float | None,
) -> Dataset | None:
    """Write and open a copy of `dataset` with estimated cameras. None if `minutes` ran out."""
    if distributed.world_size > 1:
        raise NotApplicableError(
            f"learning cameras requires 1 process, got {distributed.world_size}; "
            "first run `rayshift prepare --cameras learn`"
        )
    request.compute_init_hash()  # reports an unreadable `init` before the slow part
    config = request.resolve_config()
    pose_directory = run_directory.path / POSE_DIRECTORY_NAME
    field_directory = pose_directory / FIELD_DIRECTORY_NAME
    result = train_pose_estimator(
        dataset, field_directory, config.cameras, distributed, minutes or math.inf
    )
    if result is None:
        return None
    labeled_path = pose_directory / LABELED_DATASET_NAME
    resolution = min(config.generator.size, *dataset.first_sample.image.size)
    write_labeled_dataset(dataset, result, labeled_path, resolution)
    return Dataset(labeled_path)
