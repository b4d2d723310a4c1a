"""The training loop. It schedules steps, logging and saving, independently of the model family."""

import math
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, Self

import torch

from rayshift.config.training import TrainingConfig
from rayshift.data.dataset import Dataset
from rayshift.data.loader import BatchLoader
from rayshift.data.report import log_dataset_warnings
from rayshift.errors import MetricError, wrap_errors
from rayshift.metrics.context import EvaluationContext
from rayshift.metrics.suite import get_failure_reason, run_metrics
from rayshift.ops.batching import get_batch_slices
from rayshift.progress import create_progress_bar, logger
from rayshift.runtime.device import synchronize
from rayshift.runtime.distributed import DistributedContext
from rayshift.training.hooks import TrainingCallback, TrainingProgress
from rayshift.training.micro_batch import report_out_of_memory, resolve_micro_batch_size
from rayshift.training.monitor import Monitor
from rayshift.training.objective import Batch, GANObjective
from rayshift.training.request import TrainingRequest
from rayshift.training.run import RunDirectory, RunState
from rayshift.training.schedule import TrainingLimits
from rayshift.training.setup import initialize_run, resume_run
from rayshift.training.signals import defer_signals
from rayshift.training.status import DivergenceError, RunStatus, StatusWriter
from rayshift.training.step import run_training_step

LOG_INTERVAL_SECONDS = 10
SYNC_INTERVAL = 16  # steps between reads of the losses, each of which synchronizes the device
W_AVG_SAMPLES = 4096
MAX_STAT_MAGNITUDE = 1e6  # a larger loss means that training has diverged
PROGRESS_BAR_FORMAT = "{l_bar}{bar}| {elapsed}, {remaining} left{postfix}"


class Trainer:
    """Runs an objective on a data set. Every process of a distributed run has one.

    Args:
        state: Configuration and progress of the run. `self.state` is replaced after each step.
        objective: Networks and optimizers at `state.step`.
        dataset: The training images.
        distributed: This process's device and rank.
    """

    def __init__(
        self,
        state: RunState,
        objective: GANObjective,
        dataset: Dataset,
        distributed: DistributedContext,
    ) -> None:
        self.state = state
        self.objective = objective
        self.distributed = distributed
        config = state.config
        self.micro_batch_size = resolve_micro_batch_size(state, distributed.world_size)
        self.loader = BatchLoader(
            dataset, objective.generator.size, distributed, config.mirror, config.yaw_balance
        )

    @classmethod
    def from_request(
        cls, request: TrainingRequest, dataset: Dataset, distributed: DistributedContext
    ) -> Self:
        """Create the trainer of a new run, without a run directory."""
        return cls(*initialize_run(request, dataset, distributed), dataset, distributed)

    def iterate_steps(self, get_progress: Callable[[], float] | None = None) -> Iterator[None]:
        """Run one training step for each item that is requested, indefinitely.

        Args:
            get_progress: Returns the completed fraction of the run, for the schedules. Without
                it, the run's length is the configured `schedule_kimg` or `kimg`.
        """
        config = self.state.config
        get_progress = get_progress or self._create_progress_function(config.kimg, math.inf)
        batch_size, seed = self.state.config.batch, self.state.seed
        for reals, camera in self.loader.iter_batches(batch_size, seed, self.state.step):
            start_time, step = time.perf_counter(), self.state.step
            batches = [
                Batch(reals[batch_slice], camera[batch_slice])
                for batch_slice in get_batch_slices(len(reals), self.micro_batch_size)
            ]
            with report_out_of_memory(self.state, self.micro_batch_size):
                run_training_step(
                    self.objective, batches, step, get_progress(), seed, self.distributed
                )
            if (step + 1) % SYNC_INTERVAL == 0:
                synchronize(self.distributed.device)  # so that queued kernels are timed
            seconds = self.state.seconds + time.perf_counter() - start_time
            self.state = replace(self.state, step=step + 1, seconds=seconds)
            yield

    def _create_progress_function(self, kimg: float, minutes: float) -> Callable[[], float]:
        """Fit the schedules to a command that starts now and has the given limits."""
        limits = TrainingLimits(self.state.config.schedule_kimg or kimg, minutes)
        start_time = time.monotonic()

        def get_progress() -> float:
            progress = limits.compute_schedule_progress(
                self.state.kimg, self.state.seconds, time.monotonic() - start_time
            )
            if math.isfinite(limits.kimg) or self.distributed.world_size == 1:
                return progress
            return min(self.distributed.all_gather_items([progress]))  # their clocks differ

        return get_progress

    def train(
        self,
        run_directory: RunDirectory,
        kimg: float,
        minutes: float,
        callbacks: Sequence[TrainingCallback] = (),
    ) -> None:
        """Train until a limit is reached or SIGINT or SIGTERM arrives, and then save.

        However this call ends, the run can be resumed from `run_directory`.

        Args:
            run_directory: Locked by the caller.
            kimg: Total at which to stop, in thousands of images. It may be infinite.
            minutes: Duration of this call after which to stop. It may be infinite.
            callbacks: Called after each step in the main process. Any of them can stop the run.

        Raises:
            DivergenceError: A loss, a weight or a generated image is no longer finite.
            MetricError: After saving, if a configured metric failed on the final model.
            KeyboardInterrupt: After saving, if SIGINT arrived. SIGTERM is re-raised likewise.
        """
        results = None
        with defer_signals() as signals, self._open_monitor(run_directory, kimg) as monitor:
            self._run_until_limit(run_directory, monitor, kimg, minutes, signals, callbacks)
            self._save(run_directory, monitor)
            (is_interrupted,) = self.distributed.all_reduce_any(bool(signals))
            if is_interrupted:
                logger.warning("stopped at %g kimg; the same command resumes", self.state.kimg)
            else:
                results = self._evaluate(monitor)
            if monitor is not None:
                monitor.save_curves(self.state, is_final=True)
                is_unfinished = is_interrupted or self.state.kimg < kimg < math.inf
                state = "stopped" if is_unfinished else "finished"
                monitor.status_writer.update_status(state=state)
        if signal.SIGTERM in signals:
            signal.raise_signal(signal.SIGTERM)
        if signals:
            raise KeyboardInterrupt
        for name in self.state.config.metrics:
            if results is not None and (reason := get_failure_reason(name, results)):
                message = f"{run_directory.model_path} is saved, but the metric {name} failed"
                raise MetricError(f"{message}: {reason}", results)

    def _run_until_limit(
        self,
        run_directory: RunDirectory,
        monitor: Monitor | None,
        kimg: float,
        minutes: float,
        signals: list[int],
        callbacks: Sequence[TrainingCallback],
    ) -> None:
        """Run steps, with periodic logging and saving. The final save is left to the caller."""
        start_time = last_save_time = last_log_time = time.monotonic()
        start_kimg = last_save_kimg = self.state.kimg
        if start_kimg >= kimg:
            return
        progress_bar = create_progress_bar(
            None, "training", total=1, bar_format=PROGRESS_BAR_FORMAT
        )
        with closing(progress_bar):
            for _ in self.iterate_steps(self._create_progress_function(kimg, minutes)):
                is_stop_requested = self._run_callbacks(callbacks)
                now, state = time.monotonic(), self.state
                progress = max(
                    (state.kimg - start_kimg) / (kimg - start_kimg),
                    (now - start_time) / 60 / minutes,
                )
                # Clocks and signals differ between processes, which must all decide alike.
                should_stop, should_save = self.distributed.all_reduce_any(
                    progress >= 1 or bool(signals) or is_stop_requested,
                    _is_save_due(state.config, now - last_save_time, last_save_kimg, state.kimg),
                )
                if should_stop or should_save or state.step % SYNC_INTERVAL == 0:
                    stats = self._get_checked_stats(run_directory)
                    is_log_due = now - last_log_time > LOG_INTERVAL_SECONDS
                    if monitor is not None and (should_stop or should_save or is_log_due):
                        monitor.log_stats(state, stats)
                        last_log_time = now
                progress_bar.set_postfix_str(f"{state.kimg:.1f} kimg", refresh=False)
                progress_bar.update(min(progress, 1) - progress_bar.n)
                if monitor is not None:
                    remaining = (now - start_time) * max(1 / progress - 1, 0) if progress else None
                    monitor.status_writer.update_status(
                        kimg=state.kimg, seconds_remaining=remaining
                    )
                if should_stop:
                    return
                if should_save:
                    self._save(run_directory, monitor)
                    self._evaluate(monitor)
                    if monitor is not None:
                        monitor.save_curves(state, is_final=False)
                    last_save_time, last_save_kimg = time.monotonic(), state.kimg

    def _run_callbacks(self, callbacks: Sequence[TrainingCallback]) -> bool:
        """Call every callback in the main process, and return whether any requests a stop."""
        if not callbacks or not self.distributed.is_main_process:
            return False
        state, objective = self.state, self.objective
        progress = TrainingProgress(
            state.step, state.kimg, objective.stats, objective.generator_ema
        )
        results = [callback(progress) for callback in callbacks]
        return any(result is True for result in results)

    @contextmanager
    def _open_monitor(self, run_directory: RunDirectory, kimg: float) -> Iterator[Monitor | None]:
        """Write the initial files and yield a monitor, in the main process. Others get None."""
        if not self.distributed.is_main_process:
            yield None
            return
        state, objective = self.state, self.objective
        run_directory.write_checkpoint(state, objective.get_checkpoint_state())
        if state.step == 0:
            run_directory.save_snapshot(
                state, objective.generator_ema, objective.discriminator, is_best=False
            )
        run_directory.truncate_log(state.step)
        status = RunStatus("running", state.kimg, kimg if math.isfinite(kimg) else None)
        with StatusWriter(run_directory.status_path, status) as status_writer:
            sample_count = state.config.diagnostic_samples
            monitor = Monitor(run_directory, self.loader, sample_count, status_writer)
            with closing(monitor):
                yield monitor

    def _get_checked_stats(self, run_directory: RunDirectory) -> dict[str, float]:
        stats = {key: float(value) for key, value in self.objective.stats.items()}
        for key, value in stats.items():
            if math.isnan(value) or abs(value) >= MAX_STAT_MAGNITUDE:
                raise self._make_divergence_error(run_directory, f"{key} is {value:.3g}")
        return stats

    def _make_divergence_error(self, run_directory: RunDirectory, symptom: str) -> DivergenceError:
        return DivergenceError(
            f"training diverged at {self.state.kimg:g} kimg ({symptom}); {run_directory.path} "
            "keeps its last good save, so resume with lower learning rates or a higher R1 weight"
        )

    def _save(self, run_directory: RunDirectory, monitor: Monitor | None) -> None:
        """Finalize the EMA generator in every process. The main one checks it and writes files."""
        self.state = self.state.add_trained_against(self.objective.get_active_backbone_names())
        state, model = self.state, self.objective.generator_ema
        tensors = self.objective.get_checkpoint_state()  # shares memory with `model.w_avg`
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise self._make_divergence_error(run_directory, "some weights are not finite")
        model.card = replace(state.generator.card, kimg=state.kimg)
        if state.step > 0 or state.init_hash is None:  # else keep the pretrained model's w_avg
            cameras = self.loader.dataset.cameras or model.rig.camera()
            model.update_w_avg(cameras[torch.arange(W_AVG_SAMPLES) * len(cameras) // W_AVG_SAMPLES])
        if monitor is None:
            return

        diagnostics = monitor.diagnostics.compute_diagnostics(model)
        if not math.isfinite(diagnostics["variety"]):
            raise self._make_divergence_error(run_directory, "generated images are not finite")
        is_best = state.best_distance is None or diagnostics["distance"] <= state.best_distance
        if is_best:
            state = self.state = replace(state, best_distance=diagnostics["distance"])
        run_directory.write_checkpoint(state, tensors)
        run_directory.save_snapshot(state, model, self.objective.discriminator, is_best)
        monitor.log_snapshot(state, model, diagnostics)

    def _evaluate(self, monitor: Monitor | None) -> dict[str, Any] | None:
        """Compute the configured metrics, sharded over all processes."""
        config = self.state.config
        if not config.metrics:
            return None
        context = EvaluationContext(
            self.objective.generator_ema, self.loader.dataset, config.evaluation, self.distributed
        )
        results = run_metrics(context, config.metrics)
        if monitor is not None:
            monitor.log_evaluation(self.state, results)
        return results


def open_trainer(
    request: TrainingRequest,
    dataset: Dataset,
    run_directory: RunDirectory,
    distributed: DistributedContext,
) -> Trainer:
    """Create a trainer that resumes the run in `run_directory` or starts one. It writes nothing."""
    stored = run_directory.read_checkpoint()
    if stored is None:
        trainer = Trainer.from_request(request, dataset, distributed)
    else:
        with wrap_errors(f"cannot resume {run_directory.path}"):
            state, objective = resume_run(request, dataset, distributed, *stored)
        logger.info("resuming %s at %g kimg", run_directory.path, state.kimg)
        trainer = Trainer(state, objective, dataset, distributed)
    log_dataset_warnings(dataset)
    return trainer


def _is_save_due(
    config: TrainingConfig, seconds_since_save: float, last_save_kimg: float, kimg: float
) -> bool:
    if seconds_since_save > 60 * config.save_minutes:
        return True
    interval = config.save_kimg
    return interval is not None and kimg // interval > last_save_kimg // interval
