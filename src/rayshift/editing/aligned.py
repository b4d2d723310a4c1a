"""Inversion of an image that is framed like the model's training data."""

from typing import get_args

import torch
from torch import Tensor

from rayshift.config.inversion import InversionConfig, Quality, get_default_inversion_config
from rayshift.core import Camera, Generator
from rayshift.editing.inversion import (
    PSEUDO_VIEW_WEIGHT,
    Target,
    finetune_generator,
    get_inversion_options,
    get_pseudo_view_angles,
    optimize_pivot,
)
from rayshift.editing.pti import run_pti
from rayshift.editing.stereo import match_plane_sweep
from rayshift.editing.subject import InversionResult, make_thumbnail
from rayshift.errors import InvalidInputError
from rayshift.ops.image import gaussian_blur
from rayshift.ops.resample import sample_grid

MAX_PSEUDO_VIEW_YAW = 80.0  # degrees
STEREO_YAWS = (20.0, 50.0)  # degrees of a turn over which stereo matching becomes unreliable
ERROR_BLUR_SIGMA = 0.06  # image widths


def check_quality(quality: Quality) -> None:
    if quality not in get_args(Quality):
        raise InvalidInputError(f"quality must be one of {get_args(Quality)}, got {quality!r}")


@torch.enable_grad()
def invert_aligned(
    base_model: Generator,
    image: Tensor,
    camera: Camera | None,
    quality: Quality = "fast",
    config: InversionConfig | None = None,
) -> InversionResult:
    """Fit a copy of `base_model` to an aligned image.

    Args:
        base_model: Any generator, accelerated or not. It is not changed.
        image: Image [1, 3, R, R] in [-1, 1], at the model's inversion resolution.
        camera: Its camera. None estimates one by fitting.
        quality: "paper" uses PTI's published losses and schedule.
        config: None uses the default configuration.
    """
    check_quality(quality)
    config = config or get_default_inversion_config()
    model = base_model.copy_frozen()
    options = get_inversion_options(model)
    if quality == "paper":
        pivot = run_pti(model, image, camera, config)
        return InversionResult(
            model, pivot.latent, pivot.camera, None, options, make_thumbnail(image)
        )
    pivot = optimize_pivot(model, image, camera, config, aligned=True)
    result = InversionResult(
        model, pivot.latent, pivot.camera, None, options, make_thumbnail(image)
    )
    pseudo_views = []
    if config.tuning_steps and model.needs_camera and not model.has_geometry:
        pseudo_views = [
            _build_stereo_pseudo_view(result, image, yaw, pitch)
            for yaw, pitch in get_pseudo_view_angles(model.rig, pivot.camera, MAX_PSEUDO_VIEW_YAW)
        ]
    target = Target.from_images(image, pivot.camera)
    finetune_generator(model, pivot.latent, target, config, pseudo_views)
    return result


def _build_stereo_pseudo_view(
    untuned: InversionResult, image: Tensor, yaw: float, pitch: float
) -> Target:
    """Add the reconstruction error, warped by stereo matching, to the model's own novel view.

    A distant view gets only the error's low frequencies, as misplaced detail would smear it.
    """
    rig = untuned.model.rig
    source_view, novel_view = untuned.render_view(), untuned.render_view(yaw, pitch)
    camera = rig.orbit_camera(untuned.camera, yaw, pitch)
    source_coords = match_plane_sweep(novel_view, source_view, camera, untuned.camera, rig)
    error = sample_grid(image.cpu() - source_view, source_coords, "bicubic")
    near, far = STEREO_YAWS
    distance = min(max((abs(yaw) - near) / (far - near), 0), 1)
    rgb = novel_view + error.lerp(gaussian_blur(error, ERROR_BLUR_SIGMA), distance)
    return Target(rgb, camera, torch.full_like(rgb[:, :1], PSEUDO_VIEW_WEIGHT))
