"""Transfer learning: adapt pretrained networks to camera conditioning or a higher resolution."""

import copy
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayshift.config.models import (
    AnyDiscriminatorConfig,
    AnyGeneratorConfig,
    BackboneConfig,
    StyleGAN2Config,
    StyleGANConfig,
    StyleGANDiscriminatorConfig,
    TriplaneConfig,
)
from rayshift.core import Generator
from rayshift.errors import NotApplicableError
from rayshift.models import AnyDiscriminator
from rayshift.models.stylegan.discriminator import Discriminator, DiscriminatorBlock
from rayshift.models.stylegan.layers import EqualizedLinear, apply_lrelu_clamp
from rayshift.models.stylegan.synthesis3 import ToRGBLayer

FAMILY_NAMES = {
    "stylegan2": "StyleGAN2",
    "graf": "GRAF",
    "triplane": "tri-plane field",
    "eg3d": "EG3D",
    "gmpi": "GMPI",
}
CONDITIONING_NAMES = {
    "rays": "ray-conditioned",
    "released-rays": "ray-conditioned",
    "pose": "pose-conditioned",
    "none": "unconditional",
}
RAY_CONDITIONINGS = {"rays", "released-rays"}  # a preset with one accepts a model with the other
# The least-squares fit that initializes new discriminator blocks.
FIT_IMAGE_RESOLUTION = 64
FIT_RIDGE = 1e-3


def format_family_name(config: AnyGeneratorConfig) -> str:
    """Return the name of a generator's architecture, for messages."""
    if config.family == "stylegan3":
        return "StyleGAN3-R" if config.radial else "StyleGAN3-T"
    return FAMILY_NAMES[config.family]


def adapt_generator_config(
    source: AnyGeneratorConfig, target: AnyGeneratorConfig, grow: bool
) -> AnyGeneratorConfig:
    """Return the architecture with which a pretrained generator is fine-tuned.

    Args:
        source: Architecture of the pretrained generator.
        target: Architecture in the preset.
        grow: Whether to add blocks up to the resolution of `target`.

    Returns:
        `source`, with the conditioning of `target` if it is unconditional, and with the
        resolution of `target` if `grow` is set.

    Raises:
        NotApplicableError: The families or conditionings differ, or `source` cannot grow.
    """
    if not _is_same_family(source, target):
        raise NotApplicableError(
            f"its family is {format_family_name(source)}, "
            f"but the preset trains {format_family_name(target)}"
        )
    if grow and not isinstance(source, StyleGAN2Config | TriplaneConfig):
        raise NotApplicableError(
            f"grow requires a StyleGAN2 or a tri-plane field, got {format_family_name(source)}"
        )
    if grow and source.size >= target.size:
        raise NotApplicableError(
            f"grow requires generator.size above the model's {source.size} px, got {target.size}"
        )
    if grow and isinstance(source, TriplaneConfig) and isinstance(target, TriplaneConfig):
        return source.replace(
            size=target.size,
            plane_size=max(source.plane_size, target.plane_size),
            samples=max(source.samples, target.samples),
        )
    if not isinstance(source, StyleGANConfig) or not isinstance(target, StyleGANConfig):
        return source

    conditionings = {source.conditioning, target.conditioning}
    if source.conditioning == "none":
        source = source.replace(conditioning=target.conditioning)
        if isinstance(source, StyleGAN2Config) and isinstance(target, StyleGAN2Config):
            source = source.replace(reframe_at=target.reframe_at)
    elif len(conditionings) > 1 and conditionings != RAY_CONDITIONINGS:
        raise NotApplicableError(
            f"it is {CONDITIONING_NAMES[source.conditioning]}, "
            f"but the preset is {CONDITIONING_NAMES[target.conditioning]}"
        )
    if grow:
        return source.replace(size=target.size, widths=_extend_channels(source, target))
    return source


def adapt_discriminator_config(
    source: AnyDiscriminatorConfig, target: AnyDiscriminatorConfig, grow: bool
) -> AnyDiscriminatorConfig:
    """Return `source` with the conditioning and heads of `target`, and its resolution if `grow`."""
    if source.family != target.family:
        raise NotApplicableError(
            f"its discriminator.family is {source.family}, but the preset's is {target.family}"
        )
    if not isinstance(source, StyleGANDiscriminatorConfig):
        return source
    assert isinstance(target, StyleGANDiscriminatorConfig)
    if grow and target.size > source.size:
        source = source.replace(size=target.size, widths=_extend_channels(source, target))
    if source.label_size != target.label_size:
        source = source.replace(label_size=target.label_size, mapping_layers=target.mapping_layers)
    return source.replace(pose_head=target.pose_head, group_size=target.group_size)


@torch.no_grad()
def copy_generator_weights(model: Generator, source: Generator, zero_init: bool) -> None:
    """Copy each tensor of `source` into the leading channels of the same tensor of `model`.

    Args:
        model: A new generator, with the architecture from `adapt_generator_config`.
        source: The pretrained generator.
        zero_init: Whether to zero the weights of added channels and output layers, so that
            `model` renders what `source` does. Otherwise they keep their random values.
    """
    source_state = source.state_dict()
    for name, tensor in model.state_dict().items():
        if name not in source_state:
            if zero_init and name.endswith("torgb.weight"):  # the output layer of an added block
                tensor.zero_()
            continue
        source_tensor = source_state[name]
        if name == "template":  # the planes that all samples of a tri-plane field share
            source_tensor = F.interpolate(source_tensor[None], tensor.shape[1:], mode="bilinear")[0]
        if zero_init and tensor.shape != source_tensor.shape and ".affine." not in name:
            tensor.zero_()
            # These layers scale by 1 / sqrt(in_channels), and in_channels has increased.
            layer = model.get_submodule(name.rpartition(".")[0])
            if isinstance(layer, EqualizedLinear | ToRGBLayer):
                source_tensor = source_tensor * math.sqrt(tensor.shape[1] / source_tensor.shape[1])
        tensor[tuple(slice(length) for length in source_tensor.shape)] = source_tensor


@torch.no_grad()
def copy_discriminator_weights(discriminator: AnyDiscriminator, source: AnyDiscriminator) -> None:
    """Copy the tensors of `source` whose names and shapes match, and initialize added blocks."""
    source_state = source.state_dict()
    for name, tensor in discriminator.state_dict().items():
        if name in source_state and source_state[name].shape == tensor.shape:
            tensor.copy_(source_state[name])
    if discriminator.config.size > source.config.size:
        assert isinstance(discriminator, Discriminator) and isinstance(source, Discriminator)
        _init_new_blocks(discriminator, copy.deepcopy(source).cpu())


def _is_same_family(source: AnyGeneratorConfig, target: AnyGeneratorConfig) -> bool:
    if source.family == "stylegan3" and target.family == "stylegan3":
        return source.radial == target.radial
    return source.family == target.family


def _extend_channels(source: BackboneConfig, target: BackboneConfig) -> tuple[int, ...]:
    """Return the channel counts of `source`, then those of `target` at higher resolutions."""
    channels = target.get_channels_by_resolution() | source.get_channels_by_resolution()
    return tuple(channels.values())


def _init_new_blocks(discriminator: Discriminator, source: Discriminator) -> None:
    """Make the added blocks output approximately what `source.fromrgb` did.

    Their residual branches are zeroed, and the last skip connection is fitted by ridge regression
    on random colors.
    """

    def flatten_pixels(features: Tensor) -> Tensor:
        return features[0].flatten(1).T  # [1, C, H, W] -> [H * W, C]

    colors = 2 * torch.rand(1, 3, FIT_IMAGE_RESOLUTION, FIT_IMAGE_RESOLUTION) - 1
    features = apply_lrelu_clamp(discriminator.fromrgb(colors), None)
    targets = flatten_pixels(apply_lrelu_clamp(source.fromrgb(colors), None))
    # Blocks are stored from low to high resolution, so the first new one runs last.
    last_block, *earlier_blocks = (
        block
        for block in discriminator.blocks[len(source.blocks) :]
        if isinstance(block, DiscriminatorBlock)
    )
    for block in reversed(earlier_blocks):
        nn.init.zeros_(block.conv1.weight)
        features = block.skip(features)
    nn.init.zeros_(last_block.conv1.weight)
    inputs = flatten_pixels(features)
    gram = inputs.T @ inputs + FIT_RIDGE * len(inputs) * torch.eye(inputs.shape[1])
    weight = torch.linalg.solve(gram, inputs.T @ targets).T
    last_block.skip.weight.copy_(weight[..., None, None] / last_block.skip.weight_gain)
