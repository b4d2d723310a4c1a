"""Builds the state and objective of a new, fine-tuned or resumed run."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from rayshift.checkpoint.model_file import GeneratorHeader
from rayshift.config.base import flatten_dict, to_dict
from rayshift.config.training import TrainingConfig
from rayshift.core import Camera, Generator, ModelCard, Rig
from rayshift.data.dataset import Dataset
from rayshift.errors import InvalidInputError, NotApplicableError, wrap_errors
from rayshift.models import AnyDiscriminator, build_discriminator, build_generator
from rayshift.models.radiance.generator import RadianceGenerator
from rayshift.models.stylegan.discriminator import Discriminator
from rayshift.models.stylegan.generator import StyleGAN
from rayshift.perception.alignment import detect_alignment
from rayshift.progress import logger
from rayshift.runtime.device import fork_seeded_rng, get_compute_dtype
from rayshift.runtime.distributed import DistributedContext
from rayshift.training import transfer
from rayshift.training.backend import select_compile_backend
from rayshift.training.objective import GANObjective, ObjectiveOptions
from rayshift.training.radiance import RadianceObjective
from rayshift.training.request import PretrainedGenerator, TrainingRequest
from rayshift.training.run import RunState
from rayshift.training.stylegan import StyleGANObjective

# Settings whose dotted keys start with one of these cannot change when a run is resumed.
IMMUTABLE_KEY_PREFIXES = (
    "generator.",
    "discriminator.",
    "rig.",
    "batch",
    "recipe.optimizer",
)
NEW_RUN_HINT = "train into a new directory, with --init to continue from this one"
ALIGNMENT_CHECK_RESOLUTION = 192
ALIGNMENT_CHECK_IMAGES = 8


def initialize_run(
    request: TrainingRequest, dataset: Dataset, distributed: DistributedContext
) -> tuple[RunState, GANObjective]:
    """Build a run at step 0, from random weights or from `request.init`. Nothing is written."""
    config = request.resolve_config()
    if config.needs_cameras and dataset.cameras is None:
        raise NotApplicableError(
            f"{config.name} needs cameras, and {dataset.name} has none: "
            "run `rayshift prepare` with --cameras faces or --cameras learn"
        )
    card = replace(dataset.card, preset=config.name)
    state = RunState(
        config=config,
        generator=GeneratorHeader(config.generator, _select_rig(config, dataset), card),
        discriminator=config.discriminator,
        dataset_fingerprint=dataset.compute_fingerprint(),
        seed=request.seed or 0,
        init_hash=request.compute_init_hash(),
        generator_loss_names=tuple(request.generator_losses),
    )
    data_resolution = min(dataset.first_sample.image.size)
    pretrained = request.pretrained
    pretrained_discriminator = request.load_discriminator(config.discriminator.family)
    if pretrained is not None:
        with wrap_errors(f"cannot start from {request.init_name}"):
            state = _adapt_state(
                state, pretrained, pretrained_discriminator, request.grow, data_resolution
            )
        if pretrained_discriminator is None:
            logger.warning(
                "%s comes without a discriminator, so a new one is trained, alone for the first "
                "%g kimg (discriminator_warmup_kimg)",
                request.init_name,
                config.discriminator_warmup_kimg,
            )
    elif data_resolution < config.generator.size:
        logger.warning(
            "the images are enlarged from %d to %d px", data_resolution, config.generator.size
        )

    with fork_seeded_rng(state.seed):
        generator, discriminator = _build_networks(state)
        if pretrained is not None:
            recipe = config.recipe
            zero_init = recipe.family != "stylegan" or recipe.new_channel_init == "zero"
            transfer.copy_generator_weights(generator, pretrained.generator, zero_init)
        if pretrained_discriminator is not None:
            transfer.copy_discriminator_weights(discriminator, pretrained_discriminator)
        return state, _build_objective(
            request, state, generator, discriminator, dataset, distributed
        )


def resume_run(
    request: TrainingRequest,
    dataset: Dataset,
    distributed: DistributedContext,
    state: RunState,
    tensors: Mapping[str, Tensor],
) -> tuple[RunState, GANObjective]:
    """Rebuild a run from the `state` and `tensors` of its checkpoint.

    Raises:
        InvalidInputError: `request` or `dataset` conflicts with the stored run.
    """
    config = request.resolve_config(state.config)
    if conflict := _find_conflict(request, config, dataset, state):
        raise InvalidInputError(f"{conflict}; {NEW_RUN_HINT}")
    if missing_names := set(state.generator_loss_names) - set(request.generator_losses):
        raise InvalidInputError(
            f"it was trained with the generator_losses {sorted(missing_names)}; pass them to "
            f"rayshift.train again, or {NEW_RUN_HINT}"
        )
    state = replace(state, config=config, generator_loss_names=tuple(request.generator_losses))
    with fork_seeded_rng(state.seed):
        objective = _build_objective(request, state, *_build_networks(state), dataset, distributed)
    with wrap_errors("its checkpoint is damaged", RuntimeError, ValueError):
        objective.load_checkpoint_state(tensors)
    return state, objective


def _find_conflict(
    request: TrainingRequest, config: TrainingConfig, dataset: Dataset, state: RunState
) -> str | None:
    """Return the reason why the stored run `state` cannot be resumed with `config`, if any."""
    if not dataset.matches_fingerprint(state.dataset_fingerprint):
        return f"it was trained on other data than {dataset.name}"
    if request.seed not in (None, state.seed):
        return f"it was trained with seed {state.seed}, not {request.seed}"
    if request.init and request.compute_init_hash() != state.init_hash:
        return f"it did not start from {request.init_name}"
    stored = dict(flatten_dict(to_dict(state.config)))
    requested = dict(flatten_dict(to_dict(config)))
    for key in ("generator.family", *stored):  # a different family explains all other differences
        if key.startswith(IMMUTABLE_KEY_PREFIXES) and stored[key] != requested.get(key):
            return f"its {key} is {stored[key]}, not {requested.get(key)}"
    return None


def _select_rig(config: TrainingConfig, dataset: Dataset) -> Rig:
    """Return the data set's rig for a StyleGAN, else the preset's, with the data's face crop."""
    rig, crop = config.rig, None
    if dataset.rig is not None:
        crop = dataset.rig.crop
        if config.recipe.family == "stylegan":
            rig = dataset.rig
    if crop is None:
        samples = dataset.iter_samples(ALIGNMENT_CHECK_RESOLUTION, ALIGNMENT_CHECK_IMAGES)
        crop = detect_alignment(sample.image for sample in samples)
    return replace(rig, crop=crop)


def _adapt_state(
    state: RunState,
    pretrained: PretrainedGenerator,
    discriminator: AnyDiscriminator | None,
    grow: bool,
    data_resolution: int,
) -> RunState:
    """Return `state` with the architectures, card and warm-up for the pretrained networks."""
    config, source = state.config, pretrained.generator
    architecture = transfer.adapt_generator_config(source.config, config.generator, grow)
    resolution = architecture.size
    if resolution != config.generator.size and not config.inherit_source_size:
        is_smaller = resolution < config.generator.size
        hint = "--grow" if is_smaller else f"--set generator.size={resolution}"
        raise NotApplicableError(
            f"its size is {resolution} px, not {config.generator.size}; try {hint}"
        )
    if resolution > data_resolution:
        raise NotApplicableError(
            f"its size is {resolution} px, but the images have only {data_resolution} px"
        )

    discriminator_config = config.discriminator
    if config.recipe.family == "stylegan":
        discriminator_config = discriminator_config.replace(size=resolution)
    start_kimg = config.discriminator_warmup_kimg
    if discriminator is not None:
        start_kimg = 0
        discriminator_config = transfer.adapt_discriminator_config(
            discriminator.config, discriminator_config, grow
        )
    start_step, end_step = (
        math.ceil(1000 * kimg / config.batch)
        for kimg in (start_kimg, start_kimg + config.generator_warmup_kimg)
    )
    card = _merge_cards(state.generator.card, source.card, pretrained.name)
    rig = source.rig if source.has_geometry else state.generator.rig
    return replace(
        state,
        generator=GeneratorHeader(architecture, rig, card),
        discriminator=discriminator_config,
        generator_warmup=(start_step, end_step),
    )


def _merge_cards(card: ModelCard, source_card: ModelCard, source_name: str) -> ModelCard:
    return replace(
        card,
        licence=_join_distinct(source_card.licence, card.licence),
        credit=_join_distinct(source_card.credit, card.credit),
        source=source_name,
        trained_against=source_card.trained_against,
    )


def _join_distinct(first: str, second: str) -> str:
    """Join two texts with a semicolon, unless one contains the other."""
    if second in first:
        return first
    if first in second:
        return second
    return f"{first}; {second}"


def _build_networks(state: RunState) -> tuple[Generator, AnyDiscriminator]:
    generator = build_generator(state.generator.architecture, state.generator.rig)
    generator.card = state.generator.card
    return generator, build_discriminator(state.discriminator)


def _build_objective(
    request: TrainingRequest,
    state: RunState,
    generator: Generator,
    discriminator: AnyDiscriminator,
    dataset: Dataset,
    distributed: DistributedContext,
) -> GANObjective:
    config, recipe, device = state.config, state.config.recipe, distributed.device
    generator, discriminator = generator.to(device), discriminator.to(device)
    options = ObjectiveOptions(
        compute_dtype=get_compute_dtype(device) if config.precision == "mixed" else torch.float32,
        compile_backend=select_compile_backend(device) if config.compile else None,
        use_fast_kernels=config.fast_kernels and device.type == "cuda",
        is_distributed=distributed.world_size > 1,
        generator_warmup=state.generator_warmup,
        generator_losses=request.generator_losses,
    )
    if recipe.family == "radiance":
        assert isinstance(generator, RadianceGenerator)
        return RadianceObjective(generator, discriminator, recipe, options)

    assert isinstance(generator, StyleGAN)
    if not isinstance(discriminator, Discriminator) or discriminator.config.size != generator.size:
        raise InvalidInputError(
            f"discriminator must be a StyleGAN discriminator of size {generator.size}, got "
            f"family {discriminator.config.family!r} and size {discriminator.config.size}"
        )
    if state.init_hash is not None:
        recipe = recipe.adapt_for_finetuning()
    if state.generator_warmup[0] > 0:
        # A new discriminator degrades the generator at first, so the EMA must not follow closely.
        recipe = recipe.replace(ema_rampup=None)
    generator.pose_estimator_state = dataset.pose_estimator_state
    cameras = dataset.cameras or generator.rig.camera()
    if config.mirror:
        cameras = Camera.cat([cameras, generator.rig.mirror_camera(cameras)])
    return StyleGANObjective(generator, discriminator, recipe, config.batch, cameras, options)
