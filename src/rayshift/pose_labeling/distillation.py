"""Trains a `PoseEstimator` on a radiance field's renders, or on poses from factorization."""

import math
from itertools import batched
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.core import Generator, Rig
from rayshift.data.dataset import Dataset
from rayshift.media.images import normalize_uint8, pil_to_tensor
from rayshift.ops.batching import get_batch_slices
from rayshift.perception.features import FeatureFunction
from rayshift.perception.pose_estimator import INPUT_RESOLUTION, PoseEstimate, PoseEstimator
from rayshift.pose_labeling.factorization import estimate_poses_by_factorization
from rayshift.progress import create_progress_bar
from rayshift.runtime.accelerate import accelerate
from rayshift.runtime.device import get_compute_dtype
from rayshift.training.augment import jitter_crop

BATCH_SIZE = 64
LEARNING_RATE = 0.003
WEIGHT_DECAY = 0.05
WARMUP_STEPS = 50
MAX_REAL_IMAGES = 8000

FEATURE_RESOLUTION = 140  # input size of the network whose patch features are matched
NUM_TEMPLATE_IMAGES = 200
FACTORIZATION_PITCH_RANGE = (-15, 15)  # degrees

RENDERS_PER_STEP = 2
SELF_TRAINING_START = 0.5  # fraction of the steps that use rendered images only
SELF_TRAINING_ROUNDS = 4  # number of times that the pseudo-labels are computed
MIN_SAMPLING_WEIGHT = 1e-3  # added to the confidence with which pseudo-labels are sampled
MAX_YAW_RESCALE = 2.5

# Standard deviations of the augmentations.
SCALE_STD = 0.06
ASPECT_STD = 0.02
SHIFT_STD = 0.02  # image widths
COARSE_LOG_SHADING_STD = 0.15
FINE_LOG_SHADING_STD = 0.1
LOG_COLOR_GAIN_STD = 0.1
NOISE_STD = 0.05
# Another image replaces the pixels where smooth noise is above THRESHOLD / SLOPE.
OCCLUSION_SLOPE = 3
OCCLUSION_THRESHOLD = 2


class LabeledImages(NamedTuple):
    """Training data of a pose estimator."""

    images: Tensor  # [N, 3, INPUT_RESOLUTION, INPUT_RESOLUTION] in [-1, 1]
    yaw: Tensor  # [N], in degrees
    pitch: Tensor  # [N], in degrees

    def select_rows(self, indices: Tensor) -> LabeledImages:
        """Return the examples at `indices`."""
        return LabeledImages(*(values[indices] for values in self))


class PoseTrainingResult(NamedTuple):
    """A trained pose estimator."""

    estimator: PoseEstimator
    reliability: float  # in [0, 1]: how well the teacher fits the data set
    field: Generator | None = None  # the teacher, if it was a radiance field


def distill_from_factorization(
    dataset: Dataset, extract_features: FeatureFunction, num_steps: int, device: torch.device
) -> PoseTrainingResult:
    """Train an estimator on real images whose poses are estimated by factorization.

    Args:
        dataset: Images of roughly frontal objects. Their cameras are not used.
        extract_features: Maps uint8 images of FEATURE_RESOLUTION to patch features [N, P, C].
        num_steps: Training steps of the estimator.
        device: Device on which it is trained.
    """
    samples = create_progress_bar(
        dataset.iter_samples(FEATURE_RESOLUTION, MAX_REAL_IMAGES),
        "matching",
        total=min(len(dataset), MAX_REAL_IMAGES),
    )
    batches = (
        torch.stack([pil_to_tensor(sample.image) for sample in batch])
        for batch in batched(samples, BATCH_SIZE, strict=False)
    )
    template_images = load_images(dataset, FEATURE_RESOLUTION, NUM_TEMPLATE_IMAGES)
    poses = estimate_poses_by_factorization(extract_features, template_images, batches)
    images = normalize_uint8(load_images(dataset, INPUT_RESOLUTION, MAX_REAL_IMAGES))
    labeled = LabeledImages(images.to(device), poses.yaw.to(device), poses.pitch.to(device))
    estimator, _ = train_estimator(Rig(pitch=FACTORIZATION_PITCH_RANGE), labeled, num_steps)
    return PoseTrainingResult(estimator, poses.reliability)


def distill_from_field(dataset: Dataset, field: Generator, num_steps: int) -> PoseTrainingResult:
    """Train an estimator on renders of `field`, with self-training on the real images.

    Args:
        dataset: The real images. Their cameras are not used.
        field: A radiance field of the same kind of object, on the device to train on.
        num_steps: Training steps of the estimator.

    Returns:
        The estimator. Its reliability is the mean confidence on the real images before it has
        been trained on any of them.
    """
    renderer, rig = accelerate(field), field.rig
    camera = rig.sample_cameras(RENDERS_PER_STEP * num_steps).to(field.device)
    renders = []
    for batch_slice in create_progress_bar(get_batch_slices(len(camera), BATCH_SIZE), "rendering"):
        batch_camera = camera[batch_slice]
        latents = renderer.latent(torch.randn(len(batch_camera), field.z_dim))
        renders.append(renderer(latents, batch_camera, INPUT_RESOLUTION).rgb)
    labeled = LabeledImages(torch.cat(renders), *rig.get_angles(camera))
    reals = load_images(dataset, INPUT_RESOLUTION, MAX_REAL_IMAGES)
    reals = normalize_uint8(reals).to(field.device)
    estimator, pseudo_labels = train_estimator(rig, labeled, num_steps, unlabeled_images=reals)

    final_estimate = estimator.estimate_poses(reals)
    if not rig.is_360:
        # Self-training shrinks the yaws toward 0, so restore the uniform prior's spread.
        prior_std = (rig.yaw[1] - rig.yaw[0]) / math.sqrt(12)
        estimated_std = final_estimate.yaw.square().mean().sqrt()
        estimator.yaws *= (prior_std / estimated_std).clamp(1, MAX_YAW_RESCALE)
    first_estimate = pseudo_labels[0] if pseudo_labels else final_estimate
    return PoseTrainingResult(estimator, float(first_estimate.confidence.mean()), field)


def load_images(dataset: Dataset, resolution: int, max_count: int) -> Tensor:
    """Return at most `max_count` evenly spaced images, as uint8 [N, 3, resolution, resolution]."""
    samples = dataset.iter_samples(resolution, max_count)
    return torch.stack([pil_to_tensor(sample.image) for sample in samples])


def train_estimator(
    rig: Rig, labeled: LabeledImages, num_steps: int, unlabeled_images: Tensor | None = None
) -> tuple[PoseEstimator, list[PoseEstimate]]:
    """Train a new estimator.

    After SELF_TRAINING_START, half of each batch comes from `unlabeled_images`, if given, with the
    estimator's own predictions as pseudo-labels.

    Returns:
        The estimator in evaluation mode, and the pseudo-labels of each self-training round.
    """
    device = labeled.images.device
    estimator, compute_dtype = PoseEstimator(rig).to(device), get_compute_dtype(device)
    optimizer = torch.optim.AdamW(
        estimator.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
    )
    pseudo_labels: list[PoseEstimate] = []
    for step in create_progress_bar(range(num_steps), "learning poses"):
        # Linear warm-up, and linear decay over the second half.
        lr_scale = min((step + 1) / WARMUP_STEPS, 2 * (1 - step / num_steps), 1)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * lr_scale
        round_offset = (1 - SELF_TRAINING_START) * len(pseudo_labels) / SELF_TRAINING_ROUNDS
        next_round_step = num_steps * (SELF_TRAINING_START + round_offset)
        if unlabeled_images is not None and step >= next_round_step:
            pseudo_labels.append(estimator.eval().estimate_poses(unlabeled_images))

        if unlabeled_images is not None and pseudo_labels:
            batch = _sample_mixed_batch(labeled, unlabeled_images, pseudo_labels[-1])
        else:
            batch = labeled.select_rows(torch.randint(len(labeled.images), [BATCH_SIZE]))
        images, yaw = _augment_images(batch.images, batch.yaw)
        with torch.autocast(device.type, compute_dtype, enabled=compute_dtype != torch.float32):
            loss = estimator.train().compute_loss(images, yaw, batch.pitch).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return estimator.eval(), pseudo_labels


def _sample_mixed_batch(
    labeled: LabeledImages, unlabeled_images: Tensor, pseudo_labels: PoseEstimate
) -> LabeledImages:
    """Sample half a batch of labeled images uniformly, and half of the others by confidence."""
    count = BATCH_SIZE // 2
    labeled_half = labeled.select_rows(torch.randint(len(labeled.images), [count]))
    sampling_weights = pseudo_labels.confidence + MIN_SAMPLING_WEIGHT
    pseudo_labeled = LabeledImages(unlabeled_images, pseudo_labels.yaw, pseudo_labels.pitch)
    pseudo_labeled_half = pseudo_labeled.select_rows(
        torch.multinomial(sampling_weights, count, replacement=True)
    )
    pairs = zip(labeled_half, pseudo_labeled_half, strict=True)
    return LabeledImages(*(torch.cat(pair) for pair in pairs))


def _augment_images(images: Tensor, yaw: Tensor) -> tuple[Tensor, Tensor]:
    """Randomize flip, framing, lighting, occlusion and noise.

    Renders are cleaner and more symmetric than photos, so without this the estimator does not
    transfer to the real images.

    Args:
        images: [N, 3, INPUT_RESOLUTION, INPUT_RESOLUTION] in [-1, 1].
        yaw: [N], in degrees.

    Returns:
        The augmented images, and the yaws, negated for those that were flipped.
    """

    def sample_noise(*shape: int) -> Tensor:
        return torch.randn(len(yaw), *shape, device=yaw.device)

    def sample_smooth_noise(grid_size: int) -> Tensor:
        noise = sample_noise(1, grid_size, grid_size)
        return F.interpolate(noise, INPUT_RESOLUTION, mode="bilinear")

    is_unflipped = sample_noise() > 0
    images = images.where(is_unflipped[:, None, None, None], images.flip(3))
    scale = 1 + SCALE_STD * sample_noise(1) + ASPECT_STD * sample_noise(2)
    images, _ = jitter_crop(images, scale, SHIFT_STD * sample_noise(2), INPUT_RESOLUTION)
    log_gain = (
        COARSE_LOG_SHADING_STD * sample_smooth_noise(grid_size=2)
        + FINE_LOG_SHADING_STD * sample_smooth_noise(grid_size=4)
        + LOG_COLOR_GAIN_STD * sample_noise(3, 1, 1)
    )
    intensity = (images + 1) * log_gain.exp()
    occlusion = OCCLUSION_SLOPE * sample_smooth_noise(grid_size=4) - OCCLUSION_THRESHOLD
    intensity = intensity.lerp(intensity.roll(1, 0), occlusion.clamp(0, 1))
    noise_std = NOISE_STD * sample_noise(1, 1, 1)
    noise = sample_smooth_noise(grid_size=12) + sample_noise(1, INPUT_RESOLUTION, INPUT_RESOLUTION)
    return intensity - 1 + noise_std * noise, yaw.where(is_unflipped, -yaw)
