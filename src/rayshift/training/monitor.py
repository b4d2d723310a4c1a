"""Reporting during a run: the log, TensorBoard, curves, sample grids and warnings."""

import time
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rayshift.core import Camera, Generator
from rayshift.data.loader import BatchLoader
from rayshift.media.image_grid import render_sample_grid
from rayshift.media.images import write_image
from rayshift.media.plot import plot_curves
from rayshift.media.provenance import Provenance
from rayshift.ops.batching import get_batch_slices
from rayshift.ops.resample import resize_images
from rayshift.progress import logger
from rayshift.training.diagnostics import MAX_RESOLUTION, Diagnostics, get_warnings
from rayshift.training.run import CURVES_NAME, RunDirectory, RunState, format_snapshot_name
from rayshift.training.status import StatusWriter

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

MAX_REFERENCE_IMAGES = 1024
REFERENCE_BATCH_SIZE = 32
# Drawing the curves takes about a second, so short runs and frequent saves skip it.
MIN_CURVES_SECONDS = 10  # of training, which is also when the log gets its second record
CURVES_INTERVAL_SECONDS = 60
GRID_NUM_SEEDS = 6
GRID_NUM_VIEWS = 7
GRID_MAX_RESOLUTION = 256


class Monitor:
    """Writes a run's reports. Only the main process has one.

    Args:
        run_directory: Where the reports are written.
        loader: Source of the real images for the diagnostics.
        diagnostic_samples: Number of images that the diagnostics generate.
        status_writer: Receives the warnings.
    """

    def __init__(
        self,
        run_directory: RunDirectory,
        loader: BatchLoader,
        diagnostic_samples: int,
        status_writer: StatusWriter,
    ) -> None:
        self.run_directory = run_directory
        self.status_writer = status_writer
        self.last_curves_time = time.monotonic()
        self.diagnostics = Diagnostics(*_load_reference_images(loader), diagnostic_samples)
        self.summary_writer: SummaryWriter | None = None
        if find_spec("tensorboard"):  # an optional dependency
            from torch.utils import tensorboard

            self.summary_writer = tensorboard.SummaryWriter(str(run_directory.path / "tensorboard"))

    def log_stats(self, state: RunState, stats: Mapping[str, float]) -> None:
        """Write scalars to the log and to TensorBoard."""
        self.run_directory.append_log(state, stats)
        if self.summary_writer is not None:
            for key, value in stats.items():
                self.summary_writer.add_scalar(key, value, state.step * state.config.batch)

    def log_snapshot(
        self, state: RunState, model: Generator, diagnostics: Mapping[str, float]
    ) -> None:
        """Log the `diagnostics` of a saved `model`, warn about low ones, and draw samples."""
        self.log_stats(state, diagnostics)
        warnings = get_warnings(diagnostics, state.kimg, state.best_distance)
        self.status_writer.update_status(warnings=tuple(warnings))
        for warning in warnings:
            logger.warning("at %g kimg, %s", state.kimg, warning)
        self.save_sample_grid(state, model)

    def log_evaluation(self, state: RunState, results: Mapping[str, Any]) -> None:
        """Log the result of `run_metrics`, and warn about skipped metrics."""
        values = {name: metric["value"] for name, metric in results["metrics"].items()}
        self.log_stats(state, values)
        for name, reason in results["skipped"].items():
            logger.warning("%s was skipped: %s", name, reason)

    def save_sample_grid(self, state: RunState, model: Generator) -> None:
        """Render fixed seeds across the yaw range into `samples/`."""
        grid = render_sample_grid(model, GRID_NUM_SEEDS, GRID_NUM_VIEWS, GRID_MAX_RESOLUTION)
        file_name = f"{format_snapshot_name(state)}.jpg"
        write_image(
            grid, self.run_directory.path / "samples" / file_name, Provenance.from_card(model.card)
        )

    def save_curves(self, state: RunState, is_final: bool) -> None:
        """Plot every logged statistic against kimg into `curves.png`, if that is due."""
        is_due = is_final or time.monotonic() - self.last_curves_time > CURVES_INTERVAL_SECONDS
        if is_due and state.seconds >= MIN_CURVES_SECONDS:
            figure = plot_curves(self.run_directory.read_time_series(), x_label="kimg")
            write_image(figure, self.run_directory.path / CURVES_NAME)
            self.last_curves_time = time.monotonic()

    def close(self) -> None:
        """Flush TensorBoard's event file."""
        if self.summary_writer is not None:
            self.summary_writer.close()


def _load_reference_images(loader: BatchLoader) -> tuple[torch.Tensor, Camera]:
    """Return downscaled real images [N, 3, R, R] in [-1, 1] and their cameras, on the CPU."""
    indices = np.array(loader.dataset.get_strided_indices(MAX_REFERENCE_IMAGES))
    resolution = min(loader.resolution, MAX_RESOLUTION)
    images, cameras = [], []
    for batch_slice in get_batch_slices(len(indices), REFERENCE_BATCH_SIZE):
        reals, camera = loader.load_batch(indices[batch_slice])
        images.append(resize_images(reals, resolution).cpu())
        cameras.append(camera.to("cpu"))
    return torch.cat(images), Camera.cat(cameras)
