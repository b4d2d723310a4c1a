"""Migration of training checkpoints from format 1 (Rayshift 0.1) to format 2.

The two differ in names (`config.aliases.RENAMED_KEYS` for settings) and in the bounds of settings.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from rayshift.config.aliases import RENAMED_KEYS
from rayshift.errors import InvalidInputError

RENAMED_HEADER_KEYS = {
    "preset": "config",
    "data": "dataset_fingerprint",
    "source": "init_hash",
}
# The first component of a tensor's name. It is followed by "." in a module's state, by "/" in an
# optimizer's, and by nothing in a scalar buffer.
RENAMED_TENSOR_PREFIXES = {
    "average": "generator_ema",
    "critic": "feature_discriminator",
    "path_mean": "pl_mean",
    "real_sign": "real_sign_sum",
    "augment_strength": "augment_p",
}
# Settings of a StyleGAN that format 1 lacked, with the values that give its behavior.
ADDED_STYLEGAN_SETTINGS = {
    "feature_discriminator_start": 0.0,
    "feature_label_smoothing": 0.0,
    "feature_color_jitter": False,
}
# Format 1 accepted any number for these settings. They are now between 0 and this maximum.
MAXIMUM_BY_SETTING = {
    **dict.fromkeys(
        ("yaw_balance", "style_mixing_prob", "augment_start", "augment_target", "ema_decay"), 1
    ),
    **dict.fromkeys(
        ("r1_gamma", "r1_weight", "pl_weight", "pose_weight", "feature_discriminator_weight"),
        math.inf,
    ),
    **dict.fromkeys(
        ("blur_fade_kimg", "ema_rampup", "patch_scale_anneal", "density_noise_steps"), math.inf
    ),
}


def migrate_checkpoint(
    header: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Convert the header and the tensors of a format 1 checkpoint to format 2."""
    if not isinstance(settings := header.get("preset"), dict):
        raise InvalidInputError(f"preset must be a mapping, got {type(settings).__name__}")
    header = {**header, "preset": migrate_settings(settings)}
    return (
        {RENAMED_HEADER_KEYS.get(key, key): value for key, value in header.items()},
        {_migrate_tensor_name(name): tensor for name, tensor in tensors.items()},
    )


def migrate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the nested settings of a format 1 run to those of a `TrainingConfig`."""
    # Format 1 had no such setting, and derived the behavior from the preset's name.
    migrated: dict[str, Any] = {"inherit_source_size": str(settings.get("name")).endswith("-tiny")}
    sections: dict[str, dict[str, Any]] = {}
    for name, value in settings.items():
        if not isinstance(value, Mapping):
            migrated[RENAMED_KEYS.get(name, name)] = value
            continue
        for field_name, field_value in value.items():
            key = f"{name}.{field_name}"
            section_name, _, new_field_name = RENAMED_KEYS.get(key, key).partition(".")
            sections.setdefault(section_name, {})[new_field_name] = field_value
    if sections.get("recipe", {}).get("family") == "stylegan":
        sections["recipe"] |= ADDED_STYLEGAN_SETTINGS
    for section in (migrated, sections.get("recipe", {})):
        for name, maximum in MAXIMUM_BY_SETTING.items():
            if isinstance(section.get(name), int | float):
                section[name] = min(max(section[name], 0), maximum)
    return migrated | sections


def _migrate_tensor_name(name: str) -> str:
    prefix = re.split(r"[./]", name, maxsplit=1)[0]
    return RENAMED_TENSOR_PREFIXES.get(prefix, prefix) + name.removeprefix(prefix)
