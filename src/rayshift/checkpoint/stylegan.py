"""Conversion of StyleGAN state dicts from NVIDIA's names. Sizes are inferred from the shapes."""

import re
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import torch
from torch import Tensor

from rayshift.checkpoint.renaming import RenameRule, rename_keys
from rayshift.config.models import (
    CAMERA_LABEL_SIZE,
    RAY_CHANNELS,
    Conditioning,
    StyleGAN2Config,
    StyleGAN3Config,
    StyleGANDiscriminatorConfig,
)
from rayshift.errors import NotApplicableError

DEFAULT_MAPPING_LR_MULTIPLIER = 0.01
DEFAULT_MAPPING_LAYERS = 8
RGB_CHANNELS = 3
MAPPING_WEIGHT_PATTERN = r"mapping\.fc\d+\.weight"


@dataclass
class SourceStateDict:
    """One network's tensors under NVIDIA's names, and the settings that shapes do not reveal."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    conv_clamp: float | None = None
    mapping_lr_multiplier: float = DEFAULT_MAPPING_LR_MULTIPLIER
    mbstd_group_size: int | None = 4

    def count_keys(self, pattern: str) -> int:
        """Return the number of tensor names that match the whole of `pattern`."""
        return sum(bool(re.fullmatch(pattern, name)) for name in self.tensors)

    def get_label_size(self) -> int:
        """Return the dimension of the conditioning label: 25 for a camera, 0 for none."""
        embedding = self.tensors.get("mapping.embed.weight")
        label_size = 0 if embedding is None else embedding.shape[1]
        if label_size not in (0, CAMERA_LABEL_SIZE):
            raise NotApplicableError(
                f"the network is conditioned on {label_size} classes, not on a camera"
            )
        return label_size


def get_block_index(resolution: str) -> int:
    """Map the resolutions 4, 8, 16, ... to 0, 1, 2, ..."""
    return int(resolution).bit_length() - 3


SHARED_RULES: list[RenameRule] = [(r"resample_filter$", None), (r"^mapping\.fc", "mapping.layers.")]
GENERATOR_RULES: list[RenameRule] = [
    *SHARED_RULES,
    (r"^mapping\.w_avg", "w_avg"),
    (r"\.b4\.const", ".const"),
    (r"\.b(\d+)\.", lambda match: f".blocks.{get_block_index(match[1])}."),
    (r"\.L(\d+)_\d+_\d+\.", r".layers.\1."),
]
DISCRIMINATOR_RULES: list[RenameRule] = [
    *SHARED_RULES,
    (r"^b\d+\.fromrgb", "fromrgb"),
    (r"^b4\.", ""),
    (r"^b(\d+)\.", lambda match: f"blocks.{get_block_index(match[1]) - 1}."),
]


def convert_generator(
    source: SourceStateDict,
) -> tuple[StyleGAN2Config | StyleGAN3Config, dict[str, Tensor]]:
    """Return the architecture of a StyleGAN2 or StyleGAN3 generator, and its state dict."""
    tensors = rename_keys(source.tensors, GENERATOR_RULES)
    if "synthesis.input.weight" in tensors:
        return _infer_stylegan3_config(source, tensors), tensors
    if "synthesis.const" in tensors:
        config = _infer_stylegan2_config(source, tensors)
        return config, _sample_missing_noise(tensors, len(config.widths or ())) | tensors
    raise NotApplicableError("the checkpoint contains no StyleGAN2 or StyleGAN3 generator")


def convert_discriminator(
    source: SourceStateDict,
) -> tuple[StyleGANDiscriminatorConfig, dict[str, Tensor]]:
    """Return the architecture of a discriminator, and its state dict."""
    tensors = rename_keys(source.tensors, DISCRIMINATOR_RULES)
    num_blocks = source.count_keys(r"b\d+\.conv0\.weight")
    if source.count_keys(r"b\d+\.skip\.weight") != num_blocks:
        raise NotApplicableError("only discriminators with the 'resnet' architecture are supported")
    block_channels = [len(tensors[f"blocks.{index}.conv0.weight"]) for index in range(num_blocks)]
    config = StyleGANDiscriminatorConfig(
        size=4 * 2**num_blocks,
        widths=(len(tensors["conv.weight"]), *block_channels),
        clamp=source.conv_clamp,
        mapping_layers=source.count_keys(MAPPING_WEIGHT_PATTERN) or DEFAULT_MAPPING_LAYERS,
        mapping_rate=source.mapping_lr_multiplier,
        label_size=source.get_label_size(),
        group_size=source.mbstd_group_size,
    )
    if (weight := tensors["fromrgb.weight"]).shape[1] == 1:
        # Each of three equal channels gives a third, and the layer's gain is 1 / sqrt(channels).
        tensors["fromrgb.weight"] = weight.repeat(1, RGB_CHANNELS, 1, 1) / RGB_CHANNELS**0.5
    return config, tensors


def convert_outputs_to_rgb(
    config: StyleGAN2Config | StyleGAN3Config, tensors: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Repeat the output layers of a grayscale generator, so that it renders gray as RGB."""
    layer = rf"layers\.{config.layers}" if config.family == "stylegan3" else r"blocks\.\d+\.torgb"
    converted = dict(tensors)
    for name, tensor in tensors.items():
        if re.fullmatch(rf"synthesis\.{layer}\.(weight|bias)", name):
            channels = torch.atleast_1d(tensor)
            if len(channels) not in (1, RGB_CHANNELS):
                raise NotApplicableError(
                    f"the generator has {len(channels)} image channels; only 1 and 3 are supported"
                )
            converted[name] = channels.expand(RGB_CHANNELS, *channels.shape[1:])
    return converted


def _sample_missing_noise(tensors: dict[str, Tensor], num_blocks: int) -> dict[str, Tensor]:
    """Return seeded noise maps for the layers without one, as in rosinality's early checkpoints."""
    rng, noise_maps = torch.Generator().manual_seed(0), {}
    for index, conv in product(range(num_blocks), ("conv0", "conv1")):
        layer, resolution = f"synthesis.blocks.{index}.{conv}", 4 * 2**index
        if f"{layer}.noise_strength" in tensors and f"{layer}.noise_const" not in tensors:
            noise_maps[f"{layer}.noise_const"] = torch.randn(resolution, resolution, generator=rng)
    return noise_maps


def _infer_stylegan2_config(source: SourceStateDict, tensors: dict[str, Tensor]) -> StyleGAN2Config:
    num_blocks = source.count_keys(r"synthesis\.b\d+\.conv1\.weight")
    if source.count_keys(r"synthesis\.b\d+\.torgb\.weight") != num_blocks:
        raise NotApplicableError("only generators with the 'skip' architecture are supported")
    conv_weights = [tensors[f"synthesis.blocks.{i}.conv1.weight"] for i in range(num_blocks)]
    return StyleGAN2Config(
        size=2 * 2**num_blocks, **_infer_shared_fields(source, tensors, conv_weights)
    )


def _infer_stylegan3_config(source: SourceStateDict, tensors: dict[str, Tensor]) -> StyleGAN3Config:
    # Layers are named L{index}_{resolution}_{channels}, and the last one is the ToRGB layer.
    num_layers = source.count_keys(r"synthesis\.L\d+_\d+_\d+\.weight") - 1
    conv_weights = [tensors[f"synthesis.layers.{index}.weight"] for index in range(num_layers)]
    torgb_names = [name for name in source.tensors if name.startswith(f"synthesis.L{num_layers}_")]
    return StyleGAN3Config(
        size=int(torgb_names[0].split("_")[1]),
        layers=num_layers,
        radial=conv_weights[0].shape[-1] == 1,
        **_infer_shared_fields(source, tensors, conv_weights),
    )


def _infer_shared_fields(
    source: SourceStateDict, tensors: dict[str, Tensor], conv_weights: list[Tensor]
) -> dict[str, Any]:
    """Infer the fields of `StyleGANConfig`, given one [C_out, C_in, K, K] weight per width."""
    is_pose_conditioned = source.get_label_size() > 0
    out_channels, in_channels = conv_weights[0].shape[:2]
    conditioning: Conditioning = "pose" if is_pose_conditioned else "none"
    if in_channels - out_channels == RAY_CHANNELS:
        conditioning = "released-rays"
    w_dim = len(tensors["w_avg"])
    hidden_features, in_features = tensors["mapping.layers.0.weight"].shape
    return {
        "widths": tuple(len(weight) for weight in conv_weights),
        "clamp": source.conv_clamp,
        "conditioning": conditioning,
        "mapping_layers": source.count_keys(MAPPING_WEIGHT_PATTERN),
        "mapping_rate": source.mapping_lr_multiplier,
        "mapping_width": None if hidden_features == w_dim else hidden_features,
        # The label's embedding, of dimension w_dim, is concatenated to z.
        "z_dim": in_features - w_dim if is_pose_conditioned else in_features,
        "w_dim": w_dim,
    }
