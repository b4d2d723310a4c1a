"""The models and runs that the studio lists. A request names an entry and never gives a path."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import safetensors
from pydantic import BaseModel

from rayshift import checkpoint
from rayshift.api.models import load
from rayshift.checkpoint import gmpi
from rayshift.core import Generator
from rayshift.errors import InvalidInputError, RayshiftError
from rayshift.files import CHECKPOINT_NAME, PathLike, require_path
from rayshift.progress import logger
from rayshift.runtime.accelerate import accelerate

MODEL_SUFFIXES = (".safetensors", ".pkl", ".pt", ".pth")
RUN_FILE_NAMES = (CHECKPOINT_NAME, "log.jsonl")  # either one marks a run directory
MAX_LOADED_MODELS = 4
INSPECTION_TIMEOUT_SECONDS = 1.0


class ModelEntry(BaseModel):
    """One row of the model list."""

    name: str
    version: str  # changes when the file does
    can_edit: bool = False  # whether it turns heads in photos; False until it has been inspected
    error: str | None = None  # why it cannot be loaded


class LoadedModel(NamedTuple):
    """A generator, and its accelerated copy, which only the frame thread may call."""

    base: Generator
    accelerated: Generator


class Registry:
    """Finds models and runs, and loads models on demand.

    Entries are named by their path relative to the directory that they were found in, so that
    addresses and saved files do not reveal where that directory is.

    Args:
        model: The first entry: a bundled name, a path or an `hf://` URL. It is loaded at once.
        directories: Searched, with their immediate subdirectories, at every listing.
        device: Device to load models on.
    """

    def __init__(
        self, model: str = "faces", directories: Sequence[PathLike] = (), device: str = "cpu"
    ) -> None:
        self.device = device
        self._directories = [require_path(directory).resolve() for directory in directories]
        path = checkpoint.resolve_model_path(model)
        if model in checkpoint.BUNDLED_MODELS:
            name = model
        elif Path(model).is_dir():
            self._directories.append(Path(model).resolve())
            name = f"{self._directories[-1].name}/{path.name}"
        else:
            name = path.name
        self._fixed_paths = {name: path} | {
            bundled_name: bundled.path
            for bundled_name, bundled in checkpoint.BUNDLED_MODELS.items()
            # Weights that have a short name, such as "faces", are listed under it alone.
            if bundled_name in checkpoint.DEFAULT_MODELS
            or bundled not in checkpoint.DEFAULT_MODELS.values()
        }
        self._model_paths = self._fixed_paths  # the latest listing, so that a frame need not scan
        self._load_cached = lru_cache(MAX_LOADED_MODELS)(self._load_version)
        self._load_lock = threading.Lock()
        self._inspector = ThreadPoolExecutor(1, "inspector")
        self._inspections: dict[tuple[str, str], Future[ModelEntry]] = {}
        self.load_model(name)

    def list_models(self) -> list[ModelEntry]:
        """List the models. Each new file is loaded once, in the background, to find damage."""
        previous, inspections = self._inspections, {}
        for name, path in self._scan_models().items():
            key = (name, _get_model_version(path))
            inspections[key] = previous.get(key) or self._inspector.submit(
                _inspect_model, path, *key
            )
        self._inspections = inspections
        wait(inspections.values(), INSPECTION_TIMEOUT_SECONDS)
        return [
            future.result() if future.done() else ModelEntry(name=name, version=version)
            for (name, version), future in inspections.items()
        ]

    def stop_inspections(self) -> None:
        """Cancel the inspections that have not started, so that the process can exit."""
        self._inspections = {
            key: future for key, future in self._inspections.items() if not future.cancel()
        }

    def load_model(self, name: str) -> LoadedModel:
        """Load the current version of a listed model. A run's model changes while it trains."""
        path = self._model_paths.get(name)
        if not (path and path.is_file() and (name in self._fixed_paths or self.contains(path))):
            path = self._scan_models().get(name)
        if path is None:
            raise InvalidInputError(f"there is no model named {name!r}")
        with self._load_lock:
            return self._load_cached(path, _get_model_version(path))

    def get_model_names(self) -> dict[Path, str]:
        """Return the name of each listed model, by its resolved path."""
        return {path.resolve(): name for name, path in self._scan_models().items()}

    def list_runs(self) -> dict[str, Path]:
        """Return the run directories by name."""
        files = self._find_files(RUN_FILE_NAMES)
        return {Path(name).parent.as_posix(): path.parent for name, path in files.items()}

    def contains(self, path: Path) -> bool:
        """Whether `path`, with symbolic links resolved, is inside one of the directories."""
        return any(path.resolve().is_relative_to(directory) for directory in self._directories)

    def _find_files(self, patterns: Sequence[str]) -> dict[str, Path]:
        paths_by_name: dict[str, Path] = {}
        for directory in self._directories:
            is_run = any((directory / name).exists() for name in RUN_FILE_NAMES)
            root = directory.parent if is_run else directory
            globs = [prefix + pattern for pattern in patterns for prefix in ("", "*/")]
            listed_paths = set(paths_by_name.values())
            for path in sorted({path for glob in globs for path in directory.glob(glob)}):
                is_visible = path.is_file() and not path.name.startswith(".")
                if is_visible and self.contains(path) and path not in listed_paths:
                    name = path.relative_to(root).as_posix()
                    paths_by_name[path.as_posix() if name in paths_by_name else name] = path
        return paths_by_name

    def _scan_models(self) -> dict[str, Path]:
        paths = {name: path for name, path in self._fixed_paths.items() if path.is_file()}
        fixed_paths = {path.resolve() for path in paths.values()}
        for name, path in self._find_files([f"*{suffix}" for suffix in MODEL_SUFFIXES]).items():
            is_gmpi_companion = gmpi.find_ema_path(path) is not None
            if not (path in fixed_paths or is_gmpi_companion or _is_other_tensor_file(path)):
                paths[path.as_posix() if name in paths else name] = path
        self._model_paths = paths
        return paths

    def _load_version(self, path: Path, _version: str) -> LoadedModel:
        model = load(path, self.device)
        return LoadedModel(model, accelerate(model))


def get_file_version(path: Path) -> str:
    """Return a string that changes when the file does; empty if it does not exist."""
    try:
        stat = path.stat()
    except FileNotFoundError:
        return ""
    return f"{stat.st_mtime_ns}-{stat.st_size}"


def _get_model_version(path: Path) -> str:
    """A GMPI checkpoint consists of three files, which may be copied in any order."""
    names = (gmpi.CONFIG_NAME, gmpi.BUFFERS_NAME) if path.name == gmpi.EMA_NAME else ()
    return "/".join(get_file_version(path.with_name(name)) for name in (path.name, *names))


def _is_other_tensor_file(path: Path) -> bool:
    """Whether `path` is an intact safetensors file of something else, such as a discriminator."""
    if path.suffix != ".safetensors":
        return False
    try:
        with safetensors.safe_open(path, "pt"):
            return checkpoint.read_file_kind(path) != "generator"
    except safetensors.SafetensorError, OSError:
        return False


def _inspect_model(path: Path, name: str, version: str) -> ModelEntry:
    try:
        model = load(path)
    except (RayshiftError, OSError) as error:
        return ModelEntry(name=name, version=version, error=str(error).replace(str(path), name))
    except Exception as error:  # a failure of ours on one file must not take down the whole list
        logger.exception("loading %s failed", path)
        message = f"{name}: Rayshift failed with {type(error).__name__}; its terminal has details"
        return ModelEntry(name=name, version=version, error=message)
    can_edit = model.needs_camera and model.rig.crop is not None
    return ModelEntry(name=name, version=version, can_edit=can_edit)
