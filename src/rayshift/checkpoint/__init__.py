"""Locating, reading and writing networks, in Rayshift's format and in those of other programs."""

from pathlib import Path

from rayshift.checkpoint import external, gmpi, model_file
from rayshift.checkpoint.bundled import (
    BUNDLED_MODELS,
    DEFAULT_MODELS,
    find_bundled_by_hash,
    find_bundled_by_path,
)
from rayshift.checkpoint.model_file import save_network
from rayshift.checkpoint.rigs import RigName
from rayshift.checkpoint.tensor_file import is_rayshift_file, read_file_kind
from rayshift.core import Generator
from rayshift.downloads import is_hub_uri, resolve_or_download
from rayshift.errors import InvalidInputError, NotApplicableError
from rayshift.files import CHECKPOINT_NAME, PathLike
from rayshift.models import AnyDiscriminator
from rayshift.progress import logger

__all__ = [
    "BUNDLED_MODELS",
    "DEFAULT_MODELS",
    "DISCRIMINATOR_NAME",
    "MODEL_NAME",
    "RigName",
    "find_bundled_by_hash",
    "find_bundled_by_path",
    "is_model_directory",
    "read_discriminator",
    "read_file_kind",
    "read_generator",
    "read_paired_discriminator",
    "resolve_model_path",
    "save_network",
]

# File names in a run directory.
MODEL_NAME = "model.safetensors"
DISCRIMINATOR_NAME = "discriminator.safetensors"


def is_model_directory(path: Path) -> bool:
    """Return whether the directory `path` holds a run, an exported model or a GMPI checkpoint."""
    has_own_file = any((path / name).exists() for name in (MODEL_NAME, CHECKPOINT_NAME))
    return has_own_file or gmpi.find_ema_path(path) is not None


def resolve_model_path(model: PathLike) -> Path:
    """Return the file for a bundled name, a path, a run directory or `hf://owner/repo/file`."""
    if isinstance(model, str) and model in BUNDLED_MODELS:
        if Path(model, MODEL_NAME).exists():
            logger.warning("%s is the bundled model; write ./%s for your own run", model, model)
        return BUNDLED_MODELS[model].path
    if is_hub_uri(model):
        return resolve_or_download(model, MODEL_NAME)
    path = Path(model)
    if not path.exists():
        raise InvalidInputError(
            f"{path}: no such model file (bundled models: {', '.join(BUNDLED_MODELS)})"
        )
    if ema_path := gmpi.find_ema_path(path):
        return ema_path
    if not path.is_dir():
        return path
    if not (path / MODEL_NAME).is_file():
        raise InvalidInputError(f"{path} is a directory with no {MODEL_NAME}")
    return path / MODEL_NAME


def read_generator(path: Path, rig: RigName | None = None) -> Generator:
    """Read a generator onto the CPU. `rig` applies only to external StyleGAN checkpoints."""
    if not is_rayshift_file(path):
        return external.read_generator(path, rig)
    if rig is not None:
        raise NotApplicableError(f"{path} already has a rig, so rig={rig!r} does not apply")
    return model_file.read_generator(path)


def read_discriminator(path: Path) -> AnyDiscriminator | None:
    """Read a discriminator onto the CPU. Returns None if an external checkpoint has none."""
    if is_rayshift_file(path):
        return model_file.read_discriminator(path)
    return external.read_discriminator(path)


def read_paired_discriminator(generator_path: Path) -> AnyDiscriminator | None:
    """Read the discriminator of the same checkpoint, run or bundled model, if there is one.

    Raises:
        ResourceUnavailableError: A bundled model has a discriminator, but it is not installed.
    """
    if (bundled := find_bundled_by_path(generator_path)) and bundled.has_discriminator:
        return read_discriminator(bundled.find_discriminator_path())
    if not is_rayshift_file(generator_path):
        return external.read_discriminator(generator_path)
    discriminator_path = generator_path.with_name(DISCRIMINATOR_NAME)
    if generator_path.name == MODEL_NAME and discriminator_path.exists():
        return read_discriminator(discriminator_path)
    return None
