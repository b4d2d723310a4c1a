"""Selects a teacher for a data set without cameras, and trains a pose estimator with it."""

import math
from pathlib import Path

import torch

from rayshift import checkpoint
from rayshift.config.presets import PRESETS
from rayshift.config.training import PoseLabelingConfig
from rayshift.data.dataset import Dataset
from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.media.images import normalize_uint8
from rayshift.perception.dinov2 import DinoBackbone
from rayshift.perception.features import FeatureFunction
from rayshift.perception.pose_estimator import INPUT_RESOLUTION
from rayshift.pose_labeling.distillation import (
    FEATURE_RESOLUTION,
    PoseTrainingResult,
    distill_from_factorization,
    distill_from_field,
    load_images,
)
from rayshift.progress import logger
from rayshift.runtime.device import fork_seeded_rng, get_compute_dtype
from rayshift.runtime.distributed import DistributedContext
from rayshift.training.loop import open_trainer
from rayshift.training.request import TrainingRequest
from rayshift.training.run import RunDirectory

WHITE_BACKGROUND_PRESET = "triplane-objects-32"
FEATURE_BATCH_SIZE = 16
BACKGROUND_CHECK_IMAGES = 64
WHITE_THRESHOLD = 240  # a pixel is white if all of its 8-bit channels are above this
MIN_WHITE_BORDER_FRACTION = 0.7


def train_pose_estimator(
    dataset: Dataset,
    field_directory: Path,
    config: PoseLabelingConfig,
    distributed: DistributedContext,
    minutes: float = math.inf,
) -> PoseTrainingResult | None:
    """Train a pose estimator for the images of `dataset`.

    The teacher is `config.field` if that is set. Otherwise it is a radiance field for objects on a
    white background, and factorization of DINOv2 correspondences for all other images.

    Args:
        dataset: The images. Their cameras are not used.
        field_directory: Run directory in which a field preset is trained or resumed.
        config: The teacher and the training durations.
        distributed: A single process.
        minutes: Time limit for training the field.

    Returns:
        The estimator, or None if `minutes` ran out before the field reached `config.kimg`.
    """
    device = distributed.device
    field_name = config.field
    if not field_name and _has_white_background(dataset):
        field_name = WHITE_BACKGROUND_PRESET
    if not field_name:
        with wrap_errors(
            "learning cameras needs DINOv2 (for well-aligned images, --field triplane-heads-32, "
            "or in training the setting cameras.field, works without it)"
        ):
            extract_features = load_patch_features(device)
        logger.info("learning cameras from parallax, assuming that the subjects face forward")
        with fork_seeded_rng(0, device=device):
            return distill_from_factorization(dataset, extract_features, config.steps, device)

    logger.info("learning cameras from the radiance field %s", field_name)
    if field_name in PRESETS:
        if PRESETS[field_name].recipe.family != "radiance":
            raise _make_field_error(field_name)
        run_directory = RunDirectory(field_directory)
        with run_directory.acquire_lock():
            trainer = open_trainer(TrainingRequest(field_name), dataset, run_directory, distributed)
            trainer.train(run_directory, config.kimg, minutes)
        if trainer.state.kimg < config.kimg:
            return None
        field_path = run_directory.model_path
    else:
        field_path = checkpoint.resolve_model_path(field_name)
    field = checkpoint.read_generator(field_path)
    if not field.traces_every_pixel:
        raise _make_field_error(field_name)
    with fork_seeded_rng(0, device=device):
        return distill_from_field(dataset, field.to(device), config.steps)


def load_patch_features(device: torch.device) -> FeatureFunction:
    """Return a function from uint8 images of FEATURE_RESOLUTION to DINOv2 tokens [N, P, D]."""
    backbone = DinoBackbone(FEATURE_RESOLUTION, device, get_compute_dtype(device))

    def extract_features(pixels: torch.Tensor) -> torch.Tensor:
        batches = normalize_uint8(pixels.to(device)).split(FEATURE_BATCH_SIZE)
        return torch.cat([backbone.norm(backbone(images)[-1])[:, 1:] for images in batches])

    return extract_features


def _make_field_error(field_name: str) -> InvalidInputError:
    return InvalidInputError(
        f"field must be a GRAF or tri-plane preset or model; {field_name} is not a radiance field"
    )


def _has_white_background(dataset: Dataset) -> bool:
    images = load_images(dataset, INPUT_RESOLUTION, BACKGROUND_CHECK_IMAGES)
    border = torch.cat([images[..., [0, -1]], images.mT[..., [0, -1]]])
    return bool((border.amin(1) > WHITE_THRESHOLD).float().mean() > MIN_WHITE_BORDER_FRACTION)
