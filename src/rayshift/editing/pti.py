"""Pivotal tuning with the losses and schedule that Roich et al. 2022 published."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.config.inversion import InversionConfig
from rayshift.core import Camera, Generator
from rayshift.editing.inversion import (
    FULL_WINDOW,
    InversionStage,
    Pivot,
    compute_cosine_decay,
    compute_latent_statistics,
    find_nearest_sample,
    get_inversion_options,
)
from rayshift.editing.optimizer import InversionOptimizer
from rayshift.perception.lpips import LPIPS
from rayshift.progress import track_steps

# The schedule of StyleGAN2's projector. Lengths are fractions of all steps.
INITIAL_NOISE_FACTOR = 0.05
NOISE_RAMP_LENGTH = 0.75
LR_RAMPUP_LENGTH = 0.05
LR_RAMPDOWN_LENGTH = 0.25


def run_pti(
    model: Generator, image: Tensor, camera: Camera | None, config: InversionConfig
) -> Pivot:
    """Project an image into W, then fine-tune `model` in place.

    Args:
        model: Generator with frozen weights. They are frozen again afterward.
        image: Aligned image [1, 3, R, R] in [-1, 1].
        camera: Its camera, which is not refined. None searches the model's pose prior.
        config: Its `pti_*` settings apply.
    """
    image, resolution = image.to(model.device), image.shape[-1]
    options = get_inversion_options(model)
    if camera is None:
        _, camera = find_nearest_sample(model, image, None)
    compute_lpips = LPIPS(model.device, options.compute_dtype).build_distance_function(image)

    def render_image(latent: Tensor) -> Tensor:
        rgb: Tensor = model(latent, camera, resolution, options=options).rgb
        return rgb

    w_avg, w_std = compute_latent_statistics(model)
    w_dim = w_avg.shape[-1]
    w_delta = w_avg.new_zeros(w_dim)  # shared by all layers: W, not W+
    optimizer = InversionOptimizer([w_delta])
    rng = torch.Generator().manual_seed(0)
    for step in track_steps(config.pti_pivot_steps, "inverting", stage=InversionStage.PIVOT):
        progress = step / config.pti_pivot_steps
        noise_ramp = max(0, 1 - progress / NOISE_RAMP_LENGTH) ** 2
        w_noise_scale = INITIAL_NOISE_FACTOR * w_std * w_dim**0.5 * noise_ramp
        w_noise = w_noise_scale * torch.randn(w_dim, generator=rng).to(model.device)
        rampup = min(1, progress / LR_RAMPUP_LENGTH)
        rampdown = compute_cosine_decay(max(0, 1 - (1 - progress) / LR_RAMPDOWN_LENGTH))
        loss = compute_lpips(render_image(w_avg + w_delta + w_noise))
        optimizer.step(loss, config.pti_pivot_lr * rampup * rampdown)
    latent = w_avg + w_delta.detach()

    optimizer = InversionOptimizer(model.get_tunable_parameters())
    for _ in track_steps(config.pti_tuning_steps, "tuning", stage=InversionStage.TUNING):
        rgb = render_image(latent)
        lpips_loss = compute_lpips(rgb)
        if lpips_loss <= config.pti_lpips_threshold:
            break
        optimizer.step(F.mse_loss(rgb, image) + lpips_loss, config.pti_tuning_lr)
    model.requires_grad_(False)
    return Pivot(latent, camera, torch.tensor([FULL_WINDOW]))
