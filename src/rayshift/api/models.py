"""Loading, creating, saving and converting generators."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from rayshift import checkpoint
from rayshift.checkpoint.model_file import check_generator_loadable, override_architecture
from rayshift.checkpoint.tensor_file import check_tensor_output_path
from rayshift.config.base import apply_overrides
from rayshift.core import Generator
from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.files import PathLike
from rayshift.models import build_generator
from rayshift.runtime.device import resolve_device

# A generator, or anything that `load` accepts.
ModelSource = PathLike | Generator


def load(
    model: PathLike,
    device: str | torch.device = "cpu",
    *,
    rig: checkpoint.RigName | None = None,
    changes: Mapping[str, Any] | None = None,
) -> Generator:
    """Load a generator.

    Args:
        model: A bundled name (`faces`, `cats`, `cars`, or with a size, such as `faces-64`), a model
            file, an official checkpoint, a run directory, or `hf://owner/repo[@revision]/file`.
        device: The device to move the generator to. "auto" prefers CUDA.
        rig: The cameras to assume for an official StyleGAN checkpoint, which records none:
            `faces`, `cats` or `cars`. None infers them from the name of the file, or else of
            its training data.
        changes: Overrides of architecture settings that leave the weights as they are, such as
            an EG3D's `ray_size` or a GMPI's `planes`.

    Returns:
        The generator, in float32 and eval mode.
    """
    generator = checkpoint.read_generator(checkpoint.resolve_model_path(model), rig)
    if changes:
        generator = override_architecture(generator, changes)
    return generator.to(resolve_device(device))


def create(
    preset: str, device: str | torch.device = "cpu", *, changes: Mapping[str, Any] | None = None
) -> Generator:
    """Create a generator with random weights.

    Args:
        preset: The name of a training preset, which gives the architecture and the rig.
        device: The device to move the generator to.
        changes: Overrides of the preset's settings, with nested or dotted keys.

    Returns:
        The generator, in eval mode.
    """
    from rayshift.config.presets import get_preset  # slow to import, and `load` needs none

    config = apply_overrides(get_preset(preset), changes or {})
    return build_generator(config.generator, config.rig).eval().to(resolve_device(device))


def save(model: Generator, out: PathLike, *, half: bool = False) -> None:
    """Write a generator as a model file.

    Args:
        model: The generator. An accelerated one is saved as its base model.
        out: The path of the `.safetensors` file.
        half: Whether to store float16, which halves the file size.

    Raises:
        InvalidInputError: `load` could not read the file back, for example because the model is
            of a custom class, or its layers no longer match its `config`.
    """
    if not isinstance(model, Generator):
        raise InvalidInputError(f"model must be a Generator, got {type(model).__name__}")
    base_model = model.get_base_model()
    with wrap_errors(f"{out} was not written"):
        check_generator_loadable(base_model)
    checkpoint.save_network(base_model, out, half=half)


def convert(
    source: PathLike,
    out: PathLike,
    *,
    rig: checkpoint.RigName | None = None,
    half: bool = False,
    changes: Mapping[str, Any] | None = None,
) -> Path:
    """Convert a checkpoint to a model file.

    Args:
        source: Anything that `load` accepts.
        out: The path of the `.safetensors` file.
        rig: As for `load`.
        half: Whether to store float16, which halves the file size.
        changes: As for `load`.

    Returns:
        The path that was written.
    """
    output_path = check_tensor_output_path(out, "generator", get_model_path(source))
    save(load(source, rig=rig, changes=changes), output_path, half=half)
    return output_path


def resolve_generator(model: ModelSource, device: str | torch.device) -> Generator:
    """Load `model` onto `device`. A generator is returned as it is, on its own device."""
    return model if isinstance(model, Generator) else load(model, device)


def get_model_path(model: ModelSource) -> Path | None:
    """Return the file that `model` is loaded from, or None if it is a generator."""
    return None if isinstance(model, Generator) else checkpoint.resolve_model_path(model)
