"""The settings of the metrics, and the names of their groups."""

from collections.abc import Iterable

from pydantic import Field, StrictInt

from rayshift.config.base import Config, make_unknown_name_error

DEFAULT_DINO_MODEL = "facebook/dinov2-small"
METRIC_NAMES_BY_GROUP = {
    "inception": (
        *("fid", "kid", "precision", "recall", "other_inception_fd", "other_inception_kid"),
        *("other_inception_precision", "other_inception_recall"),
    ),
    "dino": ("dino_fd", "dino_kid", "dino_precision", "dino_recall"),
    "identity": (
        *("identity_distance", "identity_between_seeds", "identity_between_seeds_distance"),
        *("identity_at_turn", "identity_at_turn_distance", "turn_gain", "turn_reached"),
    ),
    "pose": ("pose_mse", "yaw_error", "pitch_error", "faces_found"),
    "inversion": (
        *("inversion_psnr", "inversion_ssim", "inversion_lpips", "inversion_identity"),
        *("new_view_identity", "new_view_fid", "new_view_kid", "new_view_dino_kid"),
    ),
    "triangulation": ("triangulated_points", "track_length"),
    "chamfer": (),
    "speed": ("fps",),
}
GROUPS_BY_NAME = {
    name: group for group, names in METRIC_NAMES_BY_GROUP.items() for name in (group, *names)
}


class EvaluationConfig(Config):
    """The sample count, seed and pretrained networks that metrics are computed with."""

    num_samples: StrictInt = Field(default=2000, ge=8)
    """Number of generated images, from which each metric group derives its own count."""
    seed: StrictInt = Field(default=0, ge=0)
    """Seed of the sampled latents and cameras."""
    batch_size: StrictInt = Field(default=16, gt=0)
    """Images per forward pass. Results do not depend on it, beyond rounding."""
    truncation: float = Field(default=1.0, ge=0, le=2)
    """Truncation psi of the sampled latents. Published results use 1."""
    identity_turn: float = Field(default=30.0, ge=5, le=90)
    """Measured yaw between the two views of `identity_at_turn`, in degrees."""
    inception_weights: str | None = None
    """File or Hugging Face repository of Inception-v3 weights. `null` downloads the standard FID
    weights."""
    dino_model: str = DEFAULT_DINO_MODEL
    """Hugging Face repository or local directory of the DINOv2 model."""
    dino_resolution: StrictInt = Field(default=224, ge=14, le=1036)
    """Input resolution of DINOv2, in pixels."""
    identity_model: str | None = None
    """Path of a face embedding network in ONNX format. `null` downloads ArcFace."""


def resolve_metric_groups(names: Iterable[str]) -> list[str]:
    """Return the distinct groups that names of groups or metrics select, or raise an error."""
    groups = []
    for name in names:
        if name not in GROUPS_BY_NAME:
            raise make_unknown_name_error("metric", name, GROUPS_BY_NAME)
        groups.append(GROUPS_BY_NAME[name])
    return list(dict.fromkeys(groups))
