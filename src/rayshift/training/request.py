"""The arguments that define a run, and the pretrained networks that they refer to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from rayshift import checkpoint
from rayshift.config.base import apply_overrides, flatten_dict
from rayshift.config.presets import PRESETS, get_preset
from rayshift.config.training import TrainingConfig
from rayshift.core import Generator
from rayshift.core.hashing import hash_weights
from rayshift.errors import InvalidInputError, ResourceUnavailableError
from rayshift.files import PathLike, hash_file
from rayshift.models import AnyDiscriminator
from rayshift.models.radiance.discriminator import PatchDiscriminator
from rayshift.models.stylegan.discriminator import Discriminator
from rayshift.progress import logger
from rayshift.training.hooks import GeneratorLoss
from rayshift.training.run import RESERVED_LOG_KEYS


class PretrainedGenerator(NamedTuple):
    """The generator from which a fine-tuning run starts."""

    generator: Generator  # on the CPU
    path: Path | None  # None for a model in memory that is not a bundled one
    name: str  # for the model card, so it has no directory


@dataclass(frozen=True)
class TrainingRequest:
    """The arguments of `rayshift.train` that define a run. See that function for each one."""

    preset: str | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)
    seed: int | None = None
    init: PathLike | Generator | None = None
    init_discriminator: PathLike | AnyDiscriminator | None = None
    grow: bool = False
    generator_losses: Mapping[str, GeneratorLoss] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.seed is not None and self.seed < 0:
            raise InvalidInputError(f"seed must be at least 0, got {self.seed}")
        if self.grow and not self.init:
            raise InvalidInputError("grow requires init, the model to add layers to")
        if self.init_discriminator and not self.init:
            raise InvalidInputError("init_discriminator requires init, its generator")
        losses = self.generator_losses
        if not isinstance(losses, Mapping) or not all(map(callable, losses.values())):
            raise InvalidInputError(
                'generator_losses must map names to functions, such as {"symmetry": compute_loss}'
            )
        if names := RESERVED_LOG_KEYS & losses.keys():
            raise InvalidInputError(
                f"generator_losses: {min(names)!r} is a log key of Rayshift's own"
            )

    @property
    def init_name(self) -> str:
        """`init`, for messages."""
        return "the given model" if isinstance(self.init, Generator) else str(self.init)

    @cached_property
    def pretrained(self) -> PretrainedGenerator | None:
        """The generator that `init` refers to. A model in memory is copied."""
        if not self.init:
            return None
        if isinstance(self.init, Generator):
            generator = self.init.get_base_model().copy_frozen().cpu()
            if bundled := checkpoint.find_bundled_by_hash(hash_weights(generator)):
                return PretrainedGenerator(generator, bundled.path, bundled.name)
            return PretrainedGenerator(generator, None, "a model in memory")
        path = checkpoint.resolve_model_path(self.init)
        bundled = checkpoint.find_bundled_by_path(path)
        name = bundled.name if bundled else path.name
        return PretrainedGenerator(checkpoint.read_generator(path), path, name)

    def compute_init_hash(self) -> str | None:
        """Return the digest of the file of `init`, or of its weights if it has no file."""
        if (pretrained := self.pretrained) is None:
            return None
        return hash_file(pretrained.path) if pretrained.path else hash_weights(pretrained.generator)

    def load_discriminator(self, family: str) -> AnyDiscriminator | None:
        """Return `init_discriminator`, else the one of `init` if that is of `family`, else None."""
        if isinstance(self.init_discriminator, Discriminator | PatchDiscriminator):
            return self.init_discriminator
        if self.init_discriminator:
            path = checkpoint.resolve_model_path(self.init_discriminator)
            return checkpoint.read_discriminator(path)
        if self.pretrained is None or self.pretrained.path is None:
            return None
        try:
            discriminator = checkpoint.read_paired_discriminator(self.pretrained.path)
        except ResourceUnavailableError as error:
            logger.info("%s", error)
            return None
        return discriminator if discriminator and discriminator.config.family == family else None

    def resolve_config(self, stored_config: TrainingConfig | None = None) -> TrainingConfig:
        """Apply `changes` to a run's `stored_config`, or to the preset if it names another."""
        if stored_config is not None and self.preset in (None, stored_config.name):
            return apply_overrides(stored_config, self.changes)
        config = get_preset(self.preset) if self.preset else self._get_preset_of_init()
        overrides = dict(flatten_dict(self.changes))
        if "generator.size" in overrides and config.recipe.family == "stylegan":
            overrides.setdefault("discriminator.size", overrides["generator.size"])
        return apply_overrides(config, overrides)

    def _get_preset_of_init(self) -> TrainingConfig:
        name = self.pretrained.generator.card.preset if self.pretrained else ""
        if name not in PRESETS:
            reason = f", and the card of {self.init_name} names none" if self.init else ""
            raise InvalidInputError(
                f"a new run needs a preset{reason}; `rayshift presets` lists them"
            )
        return PRESETS[name].replace(inherit_source_size=True)
