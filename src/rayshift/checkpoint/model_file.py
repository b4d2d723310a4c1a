"""Generator and discriminator files, and the construction of a network from its tensors."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from torch import Tensor, nn

from rayshift.checkpoint.tensor_file import open_tensor_file, write_tensor_file
from rayshift.config.base import apply_overrides, from_dict, to_dict
from rayshift.config.imported_models import LoadableGeneratorConfig
from rayshift.config.models import AnyDiscriminatorConfig
from rayshift.core import Generator, ModelCard, Rig
from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.files import PathLike
from rayshift.models import AnyDiscriminator, build_discriminator, build_generator
from rayshift.runtime.device import init_empty_weights

POSE_ESTIMATOR_PREFIX = "estimator/"  # of the pose estimator's tensors in a generator file
LOCAL_PATH_PATTERN = re.compile(r"(~\w*|\.\.?|[A-Za-z]:)?[/\\]")


@dataclass(frozen=True)
class GeneratorHeader:
    """The header of a generator file. The field names are stored keys."""

    architecture: LoadableGeneratorConfig
    rig: Rig
    card: ModelCard


@dataclass(frozen=True)
class DiscriminatorHeader:
    """The header of a discriminator file. The field name is a stored key."""

    architecture: AnyDiscriminatorConfig


def save_network(
    network: Generator | AnyDiscriminator, path: PathLike, *, half: bool = False
) -> None:
    """Write a generator or discriminator file, in float16 if `half` and else in float32."""
    tensors = dict(network.state_dict())
    if half:
        tensors = {name: tensor.half() for name, tensor in tensors.items()}
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise InvalidInputError(
                f"{path} was not written: tensor {name} is not finite in {tensor.dtype}"
            )
    if isinstance(network, Generator):
        header = GeneratorHeader(network.config, network.rig, strip_card_paths(network.card))
        for name, tensor in network.pose_estimator_state.items():
            tensors[POSE_ESTIMATOR_PREFIX + name] = tensor
        write_tensor_file(path, "generator", header, tensors)
    else:
        write_tensor_file(path, "discriminator", DiscriminatorHeader(network.config), tensors)


def check_generator_loadable(generator: Generator) -> None:
    """Raise `InvalidInputError` if `read_generator` could not rebuild `generator` from its file."""
    with wrap_errors("the model's config, rig or card is invalid", TypeError, ValueError):
        fields = to_dict(GeneratorHeader(generator.config, generator.rig, generator.card))
        header = from_dict(GeneratorHeader, json.loads(json.dumps(fields)))
    with init_empty_weights():
        rebuilt = build_generator(header.architecture, header.rig)
    with wrap_errors("the model differs from its config"):
        _check_shapes(generator.state_dict(), rebuilt.state_dict())
        expected_types = {name: type(module) for name, module in rebuilt.named_modules()}
        for name, module in generator.named_modules():
            if type(module) is not expected_types.get(name):
                raise InvalidInputError(
                    f"{name or 'it'} is a {type(module).__name__}, which a model file cannot store"
                )


def strip_card_paths(card: ModelCard) -> ModelCard:
    """Reduce local paths in `card` to file names, since directories can identify the user."""

    def strip_path(text: str) -> str:
        # `PureWindowsPath` splits at both separators.
        return PureWindowsPath(text).name if LOCAL_PATH_PATTERN.match(text) else text

    return replace(card, data=strip_path(card.data), source=strip_path(card.source))


def read_generator(path: Path) -> Generator:
    """Read a generator file, including the state of its pose estimator if it has one."""
    with open_tensor_file(path, "generator") as (header, tensors):
        pose_estimator_state = {
            name.removeprefix(POSE_ESTIMATOR_PREFIX): tensors.pop(name)
            for name in list(tensors)
            if name.startswith(POSE_ESTIMATOR_PREFIX)
        }
        generator = load_generator_state(from_dict(GeneratorHeader, header), tensors)
        generator.pose_estimator_state = pose_estimator_state
        return generator


def read_discriminator(path: Path) -> AnyDiscriminator:
    """Read a discriminator file."""
    with open_tensor_file(path, "discriminator") as (header, tensors):
        config = from_dict(DiscriminatorHeader, header).architecture
        return load_discriminator_state(config, tensors)


def load_generator_state(header: GeneratorHeader, state_dict: Mapping[str, Tensor]) -> Generator:
    """Build a float32 generator in eval mode that holds copies of the tensors in `state_dict`."""
    generator = _load_network(lambda: build_generator(header.architecture, header.rig), state_dict)
    generator.card = header.card
    return generator


def override_architecture(generator: Generator, changes: Mapping[str, Any]) -> Generator:
    """Rebuild `generator` with `changes` to its config, which must suit the same weights."""
    config = apply_overrides(generator.config, changes)
    with wrap_errors(f"the weights do not fit a change of {', '.join(changes)}"):
        header = GeneratorHeader(config, generator.rig, generator.card)
        rebuilt = load_generator_state(header, generator.state_dict())
    rebuilt.pose_estimator_state = generator.pose_estimator_state
    return rebuilt


def load_discriminator_state(
    config: AnyDiscriminatorConfig, state_dict: Mapping[str, Tensor]
) -> AnyDiscriminator:
    """Build a float32 discriminator in eval mode that holds copies of `state_dict`'s tensors."""
    return _load_network(lambda: build_discriminator(config), state_dict)


def _load_network[Network: nn.Module](
    build_network: Callable[[], Network], state_dict: Mapping[str, Tensor]
) -> Network:
    # The header is untrusted, so no memory is allocated for the sizes that it declares.
    with init_empty_weights():
        network = build_network()
    _check_shapes(state_dict, network.state_dict())
    tensors = {
        name: tensor.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        for name, tensor in state_dict.items()
    }
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise InvalidInputError(f"tensor {name} is not finite")
    network.load_state_dict(tensors, assign=True)
    return network.eval()


def _check_shapes(actual: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    for name in sorted(expected.keys() | actual.keys()):
        if name not in expected:
            raise InvalidInputError(f"tensor {name} is not part of this architecture")
        if name not in actual:
            raise InvalidInputError(f"tensor {name} is missing")
        if actual[name].shape != expected[name].shape:
            raise InvalidInputError(
                f"tensor {name} has shape {list(actual[name].shape)}, "
                f"expected {list(expected[name].shape)}"
            )
