"""A small CNN that estimates the camera's yaw and pitch from an image of one object category."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayshift.core import Rig
from rayshift.errors import wrap_errors
from rayshift.ops.resample import resize_images

INPUT_RESOLUTION = 32
NUM_YAW_BINS = 36
CONV_LAYERS = ((16, 1), (32, 2), (32, 1), (64, 2), (64, 1), (64, 2))  # (out_channels, stride)
FEATURE_RESOLUTION = INPUT_RESOLUTION // 8
INFERENCE_BATCH_SIZE = 64
RANGE_MARGIN = 1.5  # output range / rig range, because real poses exceed the pose prior
CONFIDENCE_RADIUS = 2.5  # in bins: the probability within it of the estimate is the confidence
NORMALIZATION_EPSILON = 0.05
MAX_PITCH = 89  # degrees
PITCH_LOSS_BETA = 0.1


class PoseEstimate(NamedTuple):
    """Estimated poses of N images."""

    yaw: Tensor  # [N], in degrees
    pitch: Tensor  # [N], in degrees
    confidence: Tensor  # [N], in [0, 1]: probability that the yaw is within CONFIDENCE_RADIUS


class PoseEstimator(nn.Module):
    """Classifies the yaw into bins and regresses the pitch.

    The yaw is a distribution, because the front and the back of an object can look alike.

    Args:
        rig: Its yaw and pitch ranges set the range of the outputs.
    """

    yaws: Tensor  # [NUM_YAW_BINS]: bin centers, in degrees
    pitch_span: Tensor  # [2]: center and half-width of the pitch range, in degrees

    def __init__(self, rig: Rig) -> None:
        super().__init__()
        max_yaw = min(RANGE_MARGIN * max(map(abs, rig.yaw)), 180)
        unit_bin_centers = (2 * torch.arange(NUM_YAW_BINS) + 1) / NUM_YAW_BINS - 1
        self.register_buffer("yaws", max_yaw * unit_bin_centers)
        min_pitch, max_pitch = rig.pitch
        pitch_span = torch.tensor([max_pitch + min_pitch, max(max_pitch - min_pitch, 1)]) / 2
        self.register_buffer("pitch_span", pitch_span)
        layers: list[nn.Module] = []
        in_channels = 3
        for out_channels, stride in CONV_LAYERS:
            layers += [
                nn.Conv2d(in_channels, out_channels, 3, stride=stride, padding=1, bias=False),
                nn.BatchNorm2d(out_channels),
                nn.ReLU(inplace=True),
            ]
            in_channels = out_channels
        self.body = nn.Sequential(*layers, nn.Flatten())
        self.head = nn.Linear(in_channels * FEATURE_RESOLUTION**2, NUM_YAW_BINS + 1)

    @classmethod
    def from_state_dict(cls, state_dict: Mapping[str, Tensor]) -> PoseEstimator:
        """Load the estimator that is stored in a data set or model, in evaluation mode."""
        estimator = cls(Rig())
        with wrap_errors("the stored pose estimator is damaged", RuntimeError):
            estimator.load_state_dict(state_dict)
        return estimator.eval()

    @property
    def bin_width(self) -> Tensor:
        """Distance between adjacent yaw bins, in degrees."""
        return self.yaws[1] - self.yaws[0]

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the raw predictions.

        Args:
            images: [N, 3, INPUT_RESOLUTION, INPUT_RESOLUTION] in [-1, 1].

        Returns:
            Log-probabilities of the yaw bins [N, NUM_YAW_BINS], and the pitch [N], normalized so
            that `pitch_span` is [-1, 1].
        """
        std, mean = torch.std_mean(images, (2, 3), keepdim=True)
        normalized = (images - mean) / (std.mean(1, keepdim=True) + NORMALIZATION_EPSILON)
        features = self.body(normalized.contiguous(memory_format=torch.channels_last))
        outputs = self.head(features).float()
        return outputs[:, :NUM_YAW_BINS].log_softmax(1), outputs[:, NUM_YAW_BINS]

    @torch.no_grad()
    def estimate_poses(self, images: Tensor) -> PoseEstimate:
        """Estimate poses, averaged over a horizontal flip so that a flip exactly negates the yaw.

        Args:
            images: Square images [N, 3, R, R] in [-1, 1], of any resolution, on any device.
        """
        estimates = [
            self._estimate_batch(resize_images(batch.to(self.yaws), INPUT_RESOLUTION))
            for batch in images.split(INFERENCE_BATCH_SIZE)
        ]
        return PoseEstimate(*(torch.cat(values) for values in zip(*estimates, strict=True)))

    def compute_loss(self, images: Tensor, yaw: Tensor, pitch: Tensor) -> Tensor:
        """Compute the cross-entropy of the yaw plus the smooth L1 loss of the pitch.

        Args:
            images: [N, 3, INPUT_RESOLUTION, INPUT_RESOLUTION] in [-1, 1].
            yaw: Target yaw [N], in degrees.
            pitch: Target pitch [N], in degrees.

        Returns:
            The loss of each image, [N].
        """
        log_probs, predicted_pitch = self(images)
        center, half_width = self.pitch_span
        pitch_loss = F.smooth_l1_loss(
            predicted_pitch, (pitch - center) / half_width, reduction="none", beta=PITCH_LOSS_BETA
        )
        return pitch_loss - (self.compute_soft_labels(yaw) * log_probs).sum(1)

    def compute_bin_offsets(self, yaw: Tensor) -> Tensor:
        """Return the angles [N, NUM_YAW_BINS] from `yaw` [N] to each bin, in [-180, 180)."""
        return _wrap_degrees(self.yaws - yaw[:, None])

    def compute_soft_labels(self, yaw: Tensor) -> Tensor:
        """Return Gaussian distributions [N, NUM_YAW_BINS] centered on `yaw` [N], in degrees."""
        return (-(self.compute_bin_offsets(yaw) / self.bin_width).square()).softmax(1)

    def _estimate_batch(self, images: Tensor) -> PoseEstimate:
        log_probs, normalized_pitch = self(torch.cat([images, images.flip(3)]))
        original, flipped = log_probs.exp().chunk(2)
        probabilities = (original + flipped.flip(1)) / 2

        # The yaw is the expectation around the mode of the smoothed distribution.
        mode = self.yaws[(self.compute_soft_labels(self.yaws) @ probabilities.T).argmax(0)]
        offsets = self.compute_bin_offsets(mode)
        radius = CONFIDENCE_RADIUS * self.bin_width
        local_probabilities = probabilities.where(offsets.abs() < 2 * radius, 0)
        yaw = mode + (local_probabilities * offsets).sum(1) / local_probabilities.sum(1)
        confidence = probabilities.where(self.compute_bin_offsets(yaw).abs() < radius, 0).sum(1)

        center, half_width = self.pitch_span
        normalized_pitch = normalized_pitch.view(2, -1).mean(0).clamp(-RANGE_MARGIN, RANGE_MARGIN)
        pitch = (center + half_width * normalized_pitch).clamp(-MAX_PITCH, MAX_PITCH)
        return PoseEstimate(_wrap_degrees(yaw), pitch, confidence)


def _wrap_degrees(angle: Tensor) -> Tensor:
    return (angle + 180) % 360 - 180
