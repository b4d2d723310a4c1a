"""The base model of an inversion, and how a subject file finds it without holding its path."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rayshift import checkpoint
from rayshift.api.models import ModelSource, get_model_path, resolve_generator
from rayshift.core import Generator
from rayshift.errors import InvalidInputError, NotApplicableError, ResourceUnavailableError
from rayshift.files import CHECKPOINT_NAME, get_cache_directory, write_bytes

DEFAULT_MODEL = "faces"
IN_MEMORY_NAME = "a model in memory"  # stored in subject files
HUB_PREFIX = "hf://"
RUN_DEPTH = 2  # a run's models are in its directory, or one level below


@dataclass(frozen=True)
class LoadedModel:
    """A plain, differentiable generator and its origin."""

    generator: Generator = field(repr=False)
    name: str  # bundled name, URL, file name without its directory, or IN_MEMORY_NAME
    path: Path | None
    is_transient: bool = False  # whether its weights may vanish, as a run's do when it trains on


def load_base_model(model: ModelSource | LoadedModel | None, device: str) -> LoadedModel:
    """Load the model that an inversion starts from. None selects DEFAULT_MODEL."""
    if isinstance(model, LoadedModel):
        return model
    model = DEFAULT_MODEL if model is None else model
    path = get_model_path(model)
    if path is None:
        name = IN_MEMORY_NAME
    elif model in checkpoint.BUNDLED_MODELS or str(model).startswith(HUB_PREFIX):
        name = str(model)
    else:
        name = path.name
    generator = resolve_generator(model if path is None else path, device)
    directories = () if path is None else path.absolute().parents[:RUN_DEPTH]
    is_in_run = any((directory / CHECKPOINT_NAME).exists() for directory in directories)
    return LoadedModel(generator.get_base_model(), name, path, is_in_run)


def check_camera_control(model: Generator) -> None:
    if not model.needs_camera:
        raise NotApplicableError("this model has no camera input, so it cannot turn anything")


def record_model_path(weights_hash: str, path: Path) -> None:
    """Note in the cache directory, if that is writable, where a model's file is."""
    with suppress(ResourceUnavailableError):
        write_bytes(_get_record_path(weights_hash), os.fsencode(path.absolute()))


def find_base_model(name: str, weights_hash: str, subject_path: Path) -> ModelSource:
    """Locate the model that a subject names: bundled, on the hub, recorded, or beside the subject.

    Args:
        name: `LoadedModel.name`, or the absolute path that format 1 stores.
        weights_hash: `hash_weights` of the model.
        subject_path: The subject's file.
    """
    if bundled := checkpoint.find_bundled_by_hash(weights_hash):
        return bundled.name
    if name.startswith(HUB_PREFIX):
        return name
    candidates = [subject_path.parent / name]
    if weights_hash.isalnum() and (record_path := _get_record_path(weights_hash)).is_file():
        candidates.insert(0, Path(os.fsdecode(record_path.read_bytes())))
    if path := next((candidate for candidate in candidates if candidate.is_file()), None):
        return path
    raise InvalidInputError(f"the subject was made with {name}; pass that as `model` (--model)")


def _get_record_path(weights_hash: str) -> Path:
    return get_cache_directory() / "model-paths" / weights_hash
