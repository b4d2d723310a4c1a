"""Pivotal tuning (Roich et al. 2022): optimize a latent, the pivot, then fine-tune the weights."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import StrEnum, auto
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.config.inversion import InversionConfig
from rayshift.core import Camera, Generator, RenderOptions, Rig, seeded_z
from rayshift.editing.optimizer import InversionOptimizer
from rayshift.ops.resample import crop_and_resize, resize_images
from rayshift.progress import Progress, track_steps, use_progress_callback
from rayshift.runtime.cuda_graphs import CudaGraphRunner
from rayshift.runtime.device import get_compute_dtype

MAX_FIELD_RESOLUTION = 64  # a radiance field's cost is proportional to the number of pixels
FULL_WINDOW = (0.0, 0.0, 1.0, 1.0)
MIN_PYRAMID_RESOLUTION = 8
CHARBONNIER_EPSILON = 1e-3
NUM_LATENT_STATISTICS_SAMPLES = 128
PIVOT_PROGRESS_FRACTION = 0.2  # of the progress that an inversion reports

# The search for the initial latent and camera.
SEARCH_RESOLUTION = 32
SEARCH_PIXELS = 16 * 64**2  # total over all candidate latents
SEARCH_TRUNCATION = 0.6
MIN_CANDIDATE_LATENTS = 2
MIN_CANDIDATE_CAMERAS = 16
MAX_CANDIDATES = 64
CAMERAS_PER_LATENT = 4

# Optimization of the pivot. The scales convert units of `camera_delta`.
PIVOT_BETAS = (0.8, 0.99)
ALIGNED_STEP_FACTOR = 3
UNKNOWN_CAMERA_STEP_FACTOR = 2
ANGLE_SCALE = 2  # degrees
ZOOM_SCALE = 0.02  # image widths
SHIFT_SCALE = 0.01  # image widths
LATENT_PRIOR_WEIGHT = 0.1
CAMERA_PRIOR_WEIGHT = 0.01
ALIGNED_CAMERA_FREEDOM = 2  # factor of an aligned image's angle scale, whose camera is less certain

# Fine-tuning.
TUNING_BETAS = (0.8, 0.95)
TUNING_WARMUP_STEPS = 5
TUNING_DECAY_FRACTION = 0.5  # final part of the schedule, in which the learning rate falls to 0
FIELD_STEP_FACTOR = 5
ADAM_LR_FACTOR = 4.5
MIN_WEIGHT_RMS = 0.02
MAX_UNSCALED_FAN_IN = 1200
PSEUDO_VIEW_WEIGHT = 0.5
# Yaws as fractions of the way to each end of the trained range, and changes of pitch in degrees.
PSEUDO_VIEWS = ((-1, 0), (0.35, 10), (1, 0), (-0.35, -10), (-0.65, 6), (0.65, -6))
MIN_PSEUDO_VIEW_YAW = 12.0  # degrees to the farthest view, on a side that is at the range's end


class InversionStage(StrEnum):
    """The `stage` of the progress that an inversion reports."""

    PIVOT = auto()
    TUNING = auto()


class Target(NamedTuple):
    """Images that the generator is fitted to."""

    rgb: Tensor  # [N, 3, R, R] in [-1, 1]
    camera: Camera  # N cameras
    weight: Tensor  # [N, 1, R, R]: multiplier of each pixel's error

    @classmethod
    def from_images(cls, rgb: Tensor, camera: Camera) -> Target:
        """Create a target in which every pixel has weight 1."""
        return cls(rgb, camera, torch.ones_like(rgb[:, :1]))

    @classmethod
    def cat(cls, targets: Sequence[Target], device: torch.device) -> Target:
        """Concatenate `targets`, which may be on several devices, along the batch on `device`."""
        images, cameras, weights = zip(*targets, strict=True)
        return cls(
            torch.cat([image.to(device) for image in images]),
            Camera.cat([camera.to(device) for camera in cameras]),
            torch.cat([weight.to(device) for weight in weights]),
        )


class Pivot(NamedTuple):
    """The inputs from which the untuned generator best reproduces N images."""

    latent: Tensor  # [N, ...], on the model's device
    camera: Camera
    window: Tensor  # [N, 4]: the generator's frame as (left, top, width, height), in image widths


def track_inversion_progress(
    callback: Callable[[float], None] | None, has_tuning: bool = True
) -> AbstractContextManager[None]:
    """Report the completed fraction of the inversion in the block, before each of its steps.

    An exception from `callback` stops the inversion. With None, progress bars are shown.
    """
    if callback is None:
        return nullcontext()

    def report_progress(progress: Progress) -> None:
        if progress.stage == InversionStage.PIVOT:
            callback((PIVOT_PROGRESS_FRACTION if has_tuning else 1) * progress.fraction)
        elif progress.stage == InversionStage.TUNING:
            callback(PIVOT_PROGRESS_FRACTION + (1 - PIVOT_PROGRESS_FRACTION) * progress.fraction)

    return use_progress_callback(report_progress)


def get_inversion_options(model: Generator) -> RenderOptions:
    """Return the options that `model` is rendered with during an inversion."""
    return RenderOptions(compute_dtype=get_compute_dtype(model.device))


def get_inversion_resolution(model: Generator) -> int:
    """Return the height and width, in pixels, at which `model` is fitted."""
    return min(model.size, MAX_FIELD_RESOLUTION) if model.traces_every_pixel else model.size


def get_pseudo_view_angles(rig: Rig, camera: Camera, max_yaw: float) -> list[tuple[float, float]]:
    """Return changes of yaw and pitch that spread views over the rig's trained range.

    Args:
        rig: The model's rig.
        camera: The one camera that the changes start from.
        max_yaw: Limit of a change of yaw, in degrees.
    """
    yaw = float(rig.get_angles(camera)[0])
    spans = (max_yaw, max_yaw) if rig.is_360 else (yaw - rig.yaw[0], rig.yaw[1] - yaw)
    left, right = (min(max(span, MIN_PSEUDO_VIEW_YAW), max_yaw) for span in spans)
    return [
        (fraction * (left if fraction < 0 else right), pitch) for fraction, pitch in PSEUDO_VIEWS
    ]


def compute_pyramid_loss(error: Tensor) -> Tensor:
    """Sum the Charbonnier loss of colors and image gradients over an image pyramid.

    Args:
        error: Difference of two batches of images, [N, C, R, R].

    Returns:
        The loss of each image, [N].
    """
    loss = error.new_zeros(len(error))
    while error.shape[-1] >= MIN_PYRAMID_RESOLUTION:
        for term in (error, error.diff(dim=2), error.diff(dim=3)):
            loss = loss + (term.square() + CHARBONNIER_EPSILON).sqrt().mean((1, 2, 3))
        error = F.avg_pool2d(error, 2)
    return loss


def optimize_pivot(
    model: Generator,
    images: Tensor,
    cameras: Camera | None,
    config: InversionConfig,
    aligned: bool = False,
) -> Pivot:
    """Start each image from the nearest of some samples, and refine its latent, camera and crop.

    Args:
        model: Generator with frozen weights.
        images: Images [N, 3, R, R] in [-1, 1].
        cameras: Their N initial cameras. None searches the model's pose prior.
        config: Number of steps and learning rate.
        aligned: Whether the crop is fixed. Such images take more steps, because their
            pseudo-views are rendered from the pivot.
    """
    images, resolution = images.to(model.device), images.shape[-1]
    options = get_inversion_options(model)
    samples = [
        find_nearest_sample(model, image, None if cameras is None else cameras[index])
        for index, image in enumerate(images.split(1))
    ]
    initial_latent = torch.cat([latent for latent, _ in samples])
    initial_camera = Camera.cat([camera for _, camera in samples]).to(model.device)
    latent_mean, latent_std = compute_latent_statistics(model)
    latent_delta = torch.zeros_like(initial_latent)
    camera_delta = images.new_zeros(len(images), 5)  # yaw, pitch, zoom, shift x, shift y
    optimizer = InversionOptimizer([latent_delta, camera_delta], betas=PIVOT_BETAS)
    num_steps, angle_scale = config.pivot_steps, ANGLE_SCALE
    if aligned:
        angle_scale *= ALIGNED_CAMERA_FREEDOM
        num_steps *= ALIGNED_STEP_FACTOR
    if cameras is None:
        num_steps *= UNKNOWN_CAMERA_STEP_FACTOR

    def build_pivot() -> Pivot:
        window = images.new_tensor(FULL_WINDOW).expand(len(images), -1)
        if not aligned:
            zoom = ZOOM_SCALE * camera_delta[:, 2:3]
            corner = SHIFT_SCALE * camera_delta[:, 3:] - zoom / 2
            window = window + torch.cat([corner, zoom, zoom], dim=1)
        yaw, pitch = angle_scale * camera_delta[:, :2].T
        camera = model.rig.orbit_camera(initial_camera, yaw, pitch)
        return Pivot(initial_latent + latent_std * latent_delta, camera, window)

    for step in track_steps(num_steps, "inverting", stage=InversionStage.PIVOT):
        pivot = build_pivot()
        rgb = model(pivot.latent, pivot.camera, resolution, options=options).rgb
        error = rgb - crop_and_resize(images, pivot.window, resolution)
        # Latents far from the mean reconstruct slightly better, but follow the camera much worse.
        latent_prior_loss = ((pivot.latent - latent_mean) / latent_std).square().flatten(1).mean(1)
        loss = (
            compute_pyramid_loss(error)
            + LATENT_PRIOR_WEIGHT * latent_prior_loss
            + CAMERA_PRIOR_WEIGHT * camera_delta.square().sum(1)
        )
        optimizer.step(loss.sum(), config.pivot_lr * compute_cosine_decay(step / num_steps))
    with torch.no_grad():
        pivot = build_pivot()
    return Pivot(pivot.latent, pivot.camera.to("cpu"), pivot.window.cpu())


def finetune_generator(
    model: Generator,
    latents: Tensor,
    target: Target,
    config: InversionConfig,
    pseudo_views: Sequence[Target] = (),
) -> None:
    """Fit the weights of `model`, in place, so that it renders `target` from `latents`.

    Args:
        model: Generator with frozen weights. They are frozen again afterward.
        latents: The pivots' latents [N, ...].
        target: N images.
        config: Number of steps, learning rate and optimizer.
        pseudo_views: Targets of the same N subjects from other cameras. Every other step adds
            one. Without them, a model that has no geometry learns to ignore its camera.
    """
    parameters = model.get_tunable_parameters(include_coarse=False)
    options = get_inversion_options(model)
    # Shampoo does not speed up radiance fields, which take more steps of Adam.
    num_steps = config.tuning_steps * (FIELD_STEP_FACTOR if model.traces_every_pixel else 1)
    uses_shampoo = config.shampoo and not model.traces_every_pixel
    peak_lr = config.tuning_lr * (1 if uses_shampoo else ADAM_LR_FACTOR)
    optimizer = InversionOptimizer(
        parameters,
        betas=TUNING_BETAS,
        lr_scales=[_compute_lr_scale(parameter) for parameter in parameters],
        shampoo=uses_shampoo,
    )
    groups = [group for view in pseudo_views for group in ([target, view], [target])] or [[target]]
    batches = [Target.cat(group, model.device) for group in groups]
    graph_runner = CudaGraphRunner(model.uses_cuda_graphs)

    def compute_gradients(batch: Target) -> list[Tensor | None]:
        batch_latents = torch.cat([latents] * (len(batch.rgb) // len(latents)))
        rgb = model(batch_latents, batch.camera, batch.rgb.shape[-1], options=options).rgb
        loss = compute_pyramid_loss((rgb - batch.rgb) * batch.weight).sum()
        return optimizer.compute_gradients(loss)

    for step in track_steps(num_steps, "tuning", stage=InversionStage.TUNING):
        warmup = (step + 1) / TUNING_WARMUP_STEPS
        decay = (1 - step / num_steps) / TUNING_DECAY_FRACTION
        gradients = graph_runner(compute_gradients, batches[step % len(batches)])
        optimizer.apply_gradients(gradients, peak_lr * min(warmup, 1, decay))
    model.requires_grad_(False)


@torch.no_grad()
def find_nearest_sample(
    model: Generator, image: Tensor, camera: Camera | None
) -> tuple[Tensor, Camera]:
    """Search seeded samples of `model` for the one nearest to `image` [1, 3, R, R] in [-1, 1].

    Returns:
        Its latent [1, ...] and `camera`. If that is None, the best of some from the pose prior.
    """
    loss_resolution = min(image.shape[-1], SEARCH_RESOLUTION)
    resolution = loss_resolution if model.traces_every_pixel else model.size
    options = get_inversion_options(model)

    def find_best_index(latents: Tensor, cameras: Camera) -> int:
        rgb = model(latents, cameras, resolution, options=options).rgb
        error = resize_images(rgb, loss_resolution) - resize_images(image, loss_resolution)
        return int(compute_pyramid_loss(error).argmin())

    num_latents = min(max(SEARCH_PIXELS // resolution**2, MIN_CANDIDATE_LATENTS), MAX_CANDIDATES)
    latents = model.latent(seeded_z(range(num_latents), model.z_dim), SEARCH_TRUNCATION)
    if camera is None:
        # A wrong camera is worse than a wrong latent, as the tuned subject would hardly rotate.
        num_cameras = max(CAMERAS_PER_LATENT * num_latents, MIN_CANDIDATE_CAMERAS)
        rng = torch.Generator().manual_seed(0)
        cameras = model.rig.sample_cameras(min(num_cameras, MAX_CANDIDATES), rng)
        camera = cameras[find_best_index(model.mean_latent(), cameras)]
    return latents[find_best_index(latents, camera)][None], camera


@torch.no_grad()
def compute_latent_statistics(model: Generator) -> tuple[Tensor, float]:
    """Return the mean latent [1, ...] and the standard deviation of a latent's elements."""
    mean = model.mean_latent()
    samples = model.latent(seeded_z(range(NUM_LATENT_STATISTICS_SAMPLES), model.z_dim))
    return mean, float((samples - mean).square().mean().sqrt())


def compute_cosine_decay(progress: float) -> float:
    """Return a factor that falls from 1 to 0 as `progress` rises from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


def _compute_lr_scale(parameter: Tensor) -> float:
    """Scale by the parameter's RMS, which differs by a factor of 100 between architectures.

    The updates of a layer's inputs add up, so a layer with a large fan-in takes smaller steps.
    """
    fan_in = parameter[0].numel() if parameter.ndim else 1
    rms = float(parameter.detach().square().mean().sqrt())
    return max(rms, MIN_WEIGHT_RMS) * min(MAX_UNSCALED_FAN_IN / fan_in, 1)
