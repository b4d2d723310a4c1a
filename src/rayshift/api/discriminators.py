"""Discriminators for a training loop of one's own."""

from collections.abc import Mapping
from typing import Any

import torch

from rayshift import checkpoint
from rayshift.errors import NotApplicableError
from rayshift.files import PathLike
from rayshift.models import AnyDiscriminator, build_discriminator
from rayshift.runtime.device import resolve_device
from rayshift.training.request import TrainingRequest


def create_discriminator(
    preset: str, device: str | torch.device = "cpu", *, changes: Mapping[str, Any] | None = None
) -> AnyDiscriminator:
    """Create the discriminator of a preset, with random weights.

    `discriminator(images, labels).logits` scores images [N, 3, R, R] in [-1, 1], where R is
    `discriminator.config.size`. The labels are `camera.label` [N, 25] for a StyleGAN's, and each
    patch's (scale, x, y) [N, 3] for a radiance field's.

    Args:
        preset: The name of a training preset.
        device: The device to move the discriminator to.
        changes: Overrides of the preset's settings, with nested or dotted keys.
    """
    config = TrainingRequest(preset, changes or {}).resolve_config()
    return build_discriminator(config.discriminator).to(resolve_device(device))


def load_discriminator(model: PathLike, device: str | torch.device = "cpu") -> AnyDiscriminator:
    """Load a trained discriminator, ready for further training.

    Args:
        model: A discriminator file, or the bundled model, run or checkpoint that it belongs to.
        device: The device to move the discriminator to.
    """
    path = checkpoint.resolve_model_path(model)
    if checkpoint.read_file_kind(path) == "discriminator":
        discriminator = checkpoint.read_discriminator(path)
    else:
        discriminator = checkpoint.read_paired_discriminator(path)
    if discriminator is None:
        raise NotApplicableError(f"{model} comes without a discriminator")
    return discriminator.train().requires_grad_(True).to(resolve_device(device))
