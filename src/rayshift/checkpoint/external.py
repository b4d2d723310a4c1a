"""Checkpoints of other programs, whose format is detected from their content."""

from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

import safetensors.torch
import torch
from torch import Tensor

from rayshift.checkpoint import eg3d, gmpi, graf, stylegan, stylegan_formats
from rayshift.checkpoint.model_file import (
    GeneratorHeader,
    load_discriminator_state,
    load_generator_state,
)
from rayshift.checkpoint.rigs import DEFAULT_RIG_NAME, RIGS, RigName, infer_rig_name
from rayshift.checkpoint.state_dicts import check_clamp_is_inactive, wrap_state_dict
from rayshift.checkpoint.tensor_file import is_safetensors_content
from rayshift.config.models import AnyDiscriminatorConfig
from rayshift.core import Generator, ModelCard
from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.files import read_bytes
from rayshift.models import AnyDiscriminator
from rayshift.progress import logger
from rayshift.restricted_unpickler import is_state_dict, read_pickle

CheckpointFormat = Literal["nvidia", "tensorflow", "rosinality", "graf", "eg3d", "gmpi"]

FORMAT_BY_GENERATOR_KEY: dict[str, CheckpointFormat] = {
    "G_ema": "nvidia",
    "g_ema": "rosinality",
    "generator_test": "graf",
    "shadow_params": "gmpi",
}
SOURCE_LICENCE = "that of the source checkpoint (the official StyleGAN ones are non-commercial)"
MAX_CHECKPOINT_GIGABYTES = 2
W_AVG_SAMPLES = 4096
# Unpickled content has no schema, so walking a malformed one raises any of these. They are
# converted only around that walk, not around the construction of the network.
MALFORMED_CONTENT_ERRORS = (
    LookupError,
    TypeError,
    AttributeError,
    ValueError,
    ArithmeticError,
    RuntimeError,
)


def read_generator(path: Path, rig: RigName | None = None) -> Generator:
    """Read the EMA generator.

    Args:
        path: A StyleGAN, GRAF or EG3D checkpoint, or GMPI's `ema.pth`.
        rig: The cameras to assume for a StyleGAN, whose files record none. None infers them from
            the name of the file, or else of the training data.
    """
    checkpoint_format, content = _read_checkpoint(path)
    with wrap_errors(path, *MALFORMED_CONTENT_ERRORS):
        header, state_dict = _convert_generator(checkpoint_format, content, path, rig)
    with wrap_errors(path):
        generator = load_generator_state(header, state_dict)
        if checkpoint_format == "nvidia" and is_state_dict(content["G_ema"]):
            check_clamp_is_inactive(generator)
    if not generator.needs_camera and generator.rig.crop:
        generator.rig = replace(generator.rig, crop="ffhq")
    if checkpoint_format in ("rosinality", "gmpi") and not state_dict["w_avg"].any():
        generator.update_w_avg(generator.rig.camera(torch.zeros(W_AVG_SAMPLES)))
    return generator


def read_discriminator(path: Path) -> AnyDiscriminator | None:
    """Read the discriminator, or return None if the checkpoint has none."""
    checkpoint_format, content = _read_checkpoint(path)
    with wrap_errors(path, *MALFORMED_CONTENT_ERRORS):
        converted = _convert_discriminator(checkpoint_format, content)
    with wrap_errors(path):
        return None if converted is None else load_discriminator_state(*converted)


def _read_checkpoint(path: Path) -> tuple[CheckpointFormat, Any]:
    data = read_bytes(path, MAX_CHECKPOINT_GIGABYTES)
    with wrap_errors(path, safetensors.SafetensorError):
        content = (
            safetensors.torch.load(data) if is_safetensors_content(data) else read_pickle(data)
        )
        if is_state_dict(content):
            content = wrap_state_dict(content)
        return _detect_format(content), content


def _detect_format(content: Any) -> CheckpointFormat:
    match content:
        case [_, _, generator_ema] if hasattr(generator_ema, "state"):  # G, D and Gs
            return "tensorflow"
        case {"G_ema": generator_ema} if eg3d.is_eg3d_generator(generator_ema):
            return "eg3d"
        case dict():
            for key, checkpoint_format in FORMAT_BY_GENERATOR_KEY.items():
                if key in content:
                    return checkpoint_format
    raise InvalidInputError("the file contains no StyleGAN, GRAF, EG3D or GMPI checkpoint")


def _convert_generator(
    checkpoint_format: CheckpointFormat, content: Any, path: Path, rig: RigName | None
) -> tuple[GeneratorHeader, dict[str, Tensor]]:
    card = ModelCard(licence=SOURCE_LICENCE, source=path.name)
    if checkpoint_format in ("nvidia", "eg3d"):
        dataset_path = (content.get("training_set_kwargs") or {}).get("path", "")
        # `PureWindowsPath` splits at the separators of either system.
        card = replace(card, data=PureWindowsPath(dataset_path or "").name)
    match checkpoint_format:
        case "eg3d":
            return eg3d.convert_generator(content["G_ema"], card, rig)
        case "gmpi":
            return gmpi.convert_generator(content["shadow_params"], path, card)
        case "graf":
            return graf.convert_generator(content["generator_test"], path, card)
        case "tensorflow":
            source = stylegan_formats.parse_tensorflow_network(content[2])
        case "rosinality":
            w_avg = content.get("latent_avg")
            source = stylegan_formats.parse_rosinality_generator(content["g_ema"], w_avg)
        case "nvidia":
            source = stylegan_formats.parse_nvidia_network(content["G_ema"])
    config, state_dict = stylegan.convert_generator(source)
    rig = rig or infer_rig_name(card)
    if rig is None and config.conditioning != "none":
        logger.warning(
            "%s records no cameras, so those of %s are assumed; `convert --rig` sets others",
            path.name,
            DEFAULT_RIG_NAME,
        )
    header = GeneratorHeader(config, RIGS[rig or DEFAULT_RIG_NAME], card)
    return header, stylegan.convert_outputs_to_rgb(config, state_dict)


def _convert_discriminator(
    checkpoint_format: CheckpointFormat, content: Any
) -> tuple[AnyDiscriminatorConfig, dict[str, Tensor]] | None:
    match checkpoint_format:
        case "graf" if content.get("discriminator"):
            return graf.convert_discriminator(content["discriminator"])
        case "tensorflow":
            source = stylegan_formats.parse_tensorflow_network(content[1])
        case "rosinality" if content.get("d"):
            source = stylegan_formats.parse_rosinality_discriminator(content["d"])
        case "nvidia" if content.get("D"):
            source = stylegan_formats.parse_nvidia_network(content["D"])
        case _:
            return None
    return stylegan.convert_discriminator(source)
