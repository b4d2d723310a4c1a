"""The run directory. Its files stay valid at whatever point the process is terminated."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout
from torch import Tensor

from rayshift.checkpoint import DISCRIMINATOR_NAME, MODEL_NAME, save_network
from rayshift.checkpoint.model_file import GeneratorHeader
from rayshift.checkpoint.tensor_file import open_tensor_file, write_tensor_file
from rayshift.config.base import apply_overrides, flatten_dict, from_dict, to_dict
from rayshift.config.models import AnyDiscriminatorConfig
from rayshift.config.training import TrainingConfig
from rayshift.config.yaml_io import to_yaml
from rayshift.core import Generator
from rayshift.errors import InvalidInputError, ResourceUnavailableError, wrap_errors
from rayshift.files import (
    CHECKPOINT_NAME,
    PathLike,
    atomic_write,
    remove_stale_temporary_files,
    write_bytes,
)
from rayshift.models import AnyDiscriminator
from rayshift.training.diagnostics import WARNING_THRESHOLDS, get_warnings
from rayshift.training.status import RunStatus, read_status_file

BEST_MODEL_NAME = "best.safetensors"
LOG_NAME = "log.jsonl"
SETTINGS_NAME = "settings.yaml"
STATUS_NAME = "status.json"
CURVES_NAME = "curves.png"
OUTPUT_NAMES = (
    MODEL_NAME,
    DISCRIMINATOR_NAME,
    BEST_MODEL_NAME,
    LOG_NAME,
    SETTINGS_NAME,
    STATUS_NAME,
    CURVES_NAME,
)
LOG_CLOCK_KEYS = {"step", "kimg", "seconds"}  # all other keys of a log record are statistics
RESERVED_LOG_KEYS = {
    *LOG_CLOCK_KEYS,
    *WARNING_THRESHOLDS,
    *("distance", "r1", "path length", "augmentation"),
    *(f"{name} loss" for name in ("generator", "discriminator", "critic", "dino", "color")),
    *("real pose loss", "fake pose loss"),
}
# If these settings are absolute paths, they are stored relative to the run, after RUN_PREFIX.
PATH_SETTINGS = (
    "cameras.field",
    "evaluation.dino_model",
    "evaluation.identity_model",
    "evaluation.inception_weights",
)
RUN_PREFIX = "${run}/"


@dataclass(frozen=True)
class RunState:
    """The header of a checkpoint. Field names are stored keys."""

    config: TrainingConfig
    # The architectures that are trained. A pretrained model can make them differ from `config`.
    generator: GeneratorHeader
    discriminator: AnyDiscriminatorConfig
    dataset_fingerprint: str
    seed: int
    init_hash: str | None = None  # of the pretrained model, if the run is a fine-tuning
    generator_warmup: tuple[int, int] = (0, 0)  # see `ObjectiveOptions`
    generator_loss_names: tuple[str, ...] = ()  # of the extra losses, which a resumption needs too
    step: int = 0  # number of completed steps
    seconds: float = 0.0  # time spent in those steps
    best_distance: float | None = None  # the lowest `distance` diagnostic of any save

    @property
    def kimg(self) -> float:
        """Thousands of real images shown to the discriminator so far."""
        return self.step * self.config.batch / 1000

    def add_trained_against(self, network_names: Sequence[str]) -> RunState:
        """Return this state with `network_names` added to the card's `trained_against`."""
        card = self.generator.card
        names = dict.fromkeys([*card.trained_against.replace(",", " ").split(), *network_names])
        card = replace(card, trained_against=", ".join(names))
        return replace(self, generator=replace(self.generator, card=card))


def format_snapshot_name(state: RunState) -> str:
    """Return the file stem of a snapshot or sample grid. Such names sort by kimg."""
    return f"kimg-{state.kimg:010.3f}"


class RunDirectory:
    """Reads and writes the checkpoint, models and log of one run."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.checkpoint_path = self.path / CHECKPOINT_NAME
        self.model_path = self.path / MODEL_NAME
        self.log_path = self.path / LOG_NAME
        self.status_path = self.path / STATUS_NAME

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create and lock the directory, and delete the temporary files of a killed trainer.

        The operating system releases the lock when its process ends.

        Raises:
            ResourceUnavailableError: Another trainer holds the lock.
        """
        if self.path.is_file():
            raise InvalidInputError(f"out must be a directory, but {self.path} is a file")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise ResourceUnavailableError(f"another trainer is using {self.path}") from None
        with lock:
            for directory, _, _ in self.path.walk():
                remove_stale_temporary_files(directory)
            yield

    def read_checkpoint(self) -> tuple[RunState, dict[str, Tensor]] | None:
        """Return the checkpoint's header and tensors, or None if a new run can start here."""
        if not self.checkpoint_path.exists():
            for name in OUTPUT_NAMES:
                if (self.path / name).exists():
                    raise InvalidInputError(
                        f"{self.path} is not a run directory: it contains {name}, which training "
                        f"would overwrite, but no {CHECKPOINT_NAME}"
                    )
            return None
        with open_tensor_file(self.checkpoint_path, "checkpoint") as (header, tensors):
            return _map_path_settings(from_dict(RunState, header), self._expand_path), tensors

    def write_checkpoint(self, state: RunState, tensors: Mapping[str, Tensor]) -> None:
        """Replace the checkpoint, and the human-readable copy of its settings."""
        state = _map_path_settings(state, self._abbreviate_path)
        write_tensor_file(self.checkpoint_path, "checkpoint", state, tensors)
        write_bytes(self.path / SETTINGS_NAME, to_yaml(state.config).encode())

    def save_snapshot(
        self, state: RunState, model: Generator, discriminator: AnyDiscriminator, is_best: bool
    ) -> None:
        """Save both networks, copy `model` to `snapshots/` and delete the oldest snapshots."""
        save_network(model, self.model_path)
        save_network(discriminator, self.path / DISCRIMINATOR_NAME)
        snapshot_directory = self.path / "snapshots"
        if state.config.keep_snapshots > 0:
            self._copy_model(snapshot_directory / f"{format_snapshot_name(state)}.safetensors")
        if is_best:
            self._copy_model(self.path / BEST_MODEL_NAME)
        newest_first = sorted(snapshot_directory.glob("kimg-*.safetensors"), reverse=True)
        for snapshot_path in newest_first[state.config.keep_snapshots :]:
            snapshot_path.unlink()

    def read_log(self) -> list[dict[str, float]]:
        """Return the log records. A last line without a newline is incomplete and is ignored."""
        if not self.log_path.exists():
            return []
        records = []
        for line_number, line in enumerate(self.log_path.read_bytes().split(b"\n")[:-1], start=1):
            with wrap_errors(f"{LOG_NAME}, line {line_number}"):
                records.append(_parse_log_record(line))
        return records

    def read_status(self) -> RunStatus:
        """Return the run's status. Without a status file, as in 0.1, it is derived from the log."""
        if self.status_path.exists():
            return read_status_file(self.status_path)
        records = self.read_log()
        warnings: list[str] = []
        if saves := [record for record in records if "distance" in record]:
            best_distance = min(record["distance"] for record in saves)
            warnings = get_warnings(saves[-1], saves[-1]["kimg"], best_distance)
        return RunStatus("stopped", records[-1]["kimg"] if records else 0, warnings=tuple(warnings))

    def read_time_series(self) -> dict[str, list[tuple[float, float]]]:
        """Return the (kimg, value) pairs of each logged statistic."""
        series: dict[str, list[tuple[float, float]]] = {}
        for record in self.read_log():
            for key in sorted(record.keys() - LOG_CLOCK_KEYS):
                series.setdefault(key, []).append((record["kimg"], record[key]))
        return series

    def append_log(self, state: RunState, stats: Mapping[str, float]) -> None:
        """Append one record, with the step, kimg and seconds of `state`."""
        record = {"step": state.step, "kimg": state.kimg, "seconds": round(state.seconds, 1)}
        record |= {key: round(value, 6) for key, value in stats.items()}
        with self.log_path.open("a") as file:
            file.write(json.dumps(record) + "\n")

    def truncate_log(self, step: int) -> None:
        """Delete the records after `step`, because a resumed run repeats those steps."""
        lines = (json.dumps(record) + "\n" for record in self.read_log() if record["step"] <= step)
        write_bytes(self.log_path, "".join(lines).encode())

    def _abbreviate_path(self, value: str) -> str:
        path, directory = Path(value), self.path.resolve()
        if not path.is_absolute():
            return value
        if path.anchor != directory.anchor:  # no relative path leads to another drive
            return path.name
        return RUN_PREFIX + Path(os.path.relpath(path, directory)).as_posix()

    def _expand_path(self, value: str) -> str:
        if not value.startswith(RUN_PREFIX):
            return value
        return os.path.normpath(self.path.resolve() / value.removeprefix(RUN_PREFIX))

    def _copy_model(self, destination: Path) -> None:
        with atomic_write(destination) as temporary_path:
            shutil.copyfile(self.model_path, temporary_path)


def _map_path_settings(state: RunState, convert: Callable[[str], str]) -> RunState:
    values = dict(flatten_dict(to_dict(state.config)))
    changes = {key: convert(values[key]) for key in PATH_SETTINGS if values[key]}
    return replace(state, config=apply_overrides(state.config, changes))


def _parse_log_record(line: bytes) -> dict[str, float]:
    with wrap_errors("invalid JSON", json.JSONDecodeError, UnicodeDecodeError):
        record = json.loads(line)
    if (
        not isinstance(record, dict)
        or not {"step", "kimg"} <= record.keys()
        or not all(isinstance(value, int | float) for value in record.values())
    ):
        raise InvalidInputError("a record must be an object of numbers that includes step and kimg")
    return record
