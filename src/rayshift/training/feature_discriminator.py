"""Vision-aided discriminators (Kumari et al. 2022): trainable heads on frozen backbones.

Pretrained features sharpen a generator quickly. At a high weight, or before the generator covers
the data, they also reduce its variety to a few modes.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayshift.config.training import StyleGANObjectiveConfig
from rayshift.errors import wrap_errors
from rayshift.models.stylegan.discriminator import EqualizedConv2d
from rayshift.ops.resample import resize_images
from rayshift.perception.dinov2 import DinoBackbone
from rayshift.perception.resnet import STAGE_CHANNELS, ResNetBackbone
from rayshift.training import losses
from rayshift.training.augment import jitter_color, jitter_crop
from rayshift.training.backend import compile_function

HEAD_CHANNELS = 64
LRELU_SLOPE = 0.2
NORMALIZATION_EPSILON = 1e-4
JITTER_SCALE_STD = 0.05
JITTER_SHIFT_STD = 0.04  # image widths
DINO_BLOCKS_PER_HEAD = 3
MIN_TOKEN_STD = 1e-3


class DiscriminatorHead(nn.Module):
    """Maps one feature map [N, C, H, W] to float32 patch logits [N, 1, H / 2, W / 2]."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        # These attribute names are tensor names in checkpoints.
        self.mix = EqualizedConv2d(in_channels, HEAD_CHANNELS, kernel_size=1)
        self.down = EqualizedConv2d(HEAD_CHANNELS, HEAD_CHANNELS, kernel_size=3)
        self.out = EqualizedConv2d(HEAD_CHANNELS, 1, kernel_size=3, gain=1.0)

    def forward(self, features: Tensor) -> Tensor:
        x = features * (features.square().mean(1, keepdim=True) + NORMALIZATION_EPSILON).rsqrt()
        x = F.leaky_relu(self.mix(x), LRELU_SLOPE)
        x = F.leaky_relu(self.down(x, stride=2, padding=1), LRELU_SLOPE)
        logits: Tensor = self.out(x, padding=1)
        return logits.float()


class FeatureDiscriminator(nn.Module, ABC):
    """One `DiscriminatorHead` on each feature map of a frozen backbone.

    Args:
        config: The augmentation and label smoothing of the heads.
        resolution: Height and width at which the backbone sees images, in pixels.
        channel_counts: Channels of each feature map.
    """

    backbone_name: str  # for `ModelCard.trained_against`
    stat_key: str  # log key of the heads' loss

    def __init__(
        self, config: StyleGANObjectiveConfig, resolution: int, channel_counts: Sequence[int]
    ) -> None:
        super().__init__()
        self.config = config
        self.resolution = resolution
        self.heads = nn.ModuleList(DiscriminatorHead(channels) for channels in channel_counts)
        self.requires_grad_(False)

    @abstractmethod
    def run_backbone(self, images: Tensor) -> list[Tensor]:
        """Map images [N, 3, resolution, resolution] in [-1, 1] to each head's feature map."""

    def calibrate_features(self, reals: Tensor) -> None:
        """Estimate any missing feature statistics from real images [N, 3, R, R] in [-1, 1]."""

    def extract_features(self, images: Tensor) -> tuple[Tensor, ...]:
        """Extract features from random crops, so that the heads cannot memorize real images.

        Args:
            images: Square images [N, 3, R, R] in [-1, 1].

        Returns:
            One feature map [N, C, H, W] for each head.
        """
        if images.shape[-1] > self.resolution:
            images = resize_images(images, self.resolution)
        noise = torch.randn(len(images), 3, device=images.device)
        crops, _ = jitter_crop(
            images,
            scale=1 + JITTER_SCALE_STD * noise[:, :1],
            shift=JITTER_SHIFT_STD * noise[:, 1:],
            resolution=self.resolution,
        )
        if self.config.feature_color_jitter:
            crops = jitter_color(crops)
        return tuple(self.run_backbone(crops))

    def compute_generator_loss(self, fake_features: Sequence[Tensor]) -> Tensor:
        """Return the generator's loss, averaged over the heads."""
        head_losses = [
            losses.compute_generator_loss(head(features))
            for head, features in zip(self.heads, fake_features, strict=True)
        ]
        return torch.stack(head_losses).mean()

    def compute_discriminator_loss(
        self, fake_features: Sequence[Tensor], real_features: Sequence[Tensor]
    ) -> Tensor:
        """Return the mean loss of the heads, for equally large fake and real batches."""
        smoothing, head_losses = self.config.feature_label_smoothing, []
        for head, fakes, reals in zip(self.heads, fake_features, real_features, strict=True):
            fake_logits, real_logits = head(torch.cat([fakes, reals])).chunk(2)
            head_losses.append(
                losses.compute_discriminator_loss(fake_logits, real_logits, smoothing)
            )
        return torch.stack(head_losses).mean()


class ResNetDiscriminator(FeatureDiscriminator):
    """Heads on the first three stages of ResNet-18, at `config.critic_size`."""

    backbone_name = "resnet18"
    stat_key = "critic loss"

    def __init__(
        self, config: StyleGANObjectiveConfig, device: torch.device, dtype: torch.dtype
    ) -> None:
        super().__init__(config, config.critic_size, STAGE_CHANNELS)
        with wrap_errors(_format_disabling_hint("critic_size")):
            self.backbone = ResNetBackbone(device, dtype)
        self.to(device)

    def run_backbone(self, images: Tensor) -> list[Tensor]:
        return self.backbone(images)


class DinoDiscriminator(FeatureDiscriminator):
    """Heads on the patch tokens of every third block of DINOv2, at `config.dino_size`.

    The tokens are standardized, because a few of their channels are far larger than the rest.
    """

    backbone_name = "dinov2"
    stat_key = "dino loss"
    token_statistics: Tensor  # [heads, 2, D]: mean and standard deviation; zero until calibrated

    def __init__(
        self,
        config: StyleGANObjectiveConfig,
        device: torch.device,
        dtype: torch.dtype,
        compile_backend: str | None,
    ) -> None:
        with wrap_errors(_format_disabling_hint("dino_size")):
            backbone = DinoBackbone(config.dino_size, device, dtype)
        head_count = len(backbone.blocks) // DINO_BLOCKS_PER_HEAD
        super().__init__(config, config.dino_size, [backbone.width] * head_count)
        backbone.run_block = compile_function(backbone.run_block, compile_backend)
        self.backbone = backbone
        self.dtype = dtype
        self.is_calibrated = False  # saves reading `token_statistics` from the device at each step
        self.register_buffer("token_statistics", torch.zeros(head_count, 2, backbone.width))
        self.to(device)

    def calibrate_features(self, reals: Tensor) -> None:
        if not self.is_calibrated and not self.token_statistics.any():
            tokens = self._extract_patch_tokens(resize_images(reals, self.resolution))
            std, mean = torch.std_mean(torch.stack(tokens), (1, 2))
            self.token_statistics.copy_(torch.stack([mean, std.clamp(min=MIN_TOKEN_STD)], dim=1))
        self.is_calibrated = True

    def run_backbone(self, images: Tensor) -> list[Tensor]:
        feature_maps = []
        tokens_per_head = self._extract_patch_tokens(images)
        for tokens, (mean, std) in zip(tokens_per_head, self.token_statistics, strict=True):
            grid = ((tokens - mean) / std).unflatten(1, (self.backbone.grid_size, -1))
            feature_maps.append(grid.to(self.dtype).permute(0, 3, 1, 2))
        return feature_maps

    def _extract_patch_tokens(self, images: Tensor) -> list[Tensor]:
        outputs = self.backbone(images)[DINO_BLOCKS_PER_HEAD - 1 :: DINO_BLOCKS_PER_HEAD]
        return [tokens[:, 1:] for tokens in outputs]


def _format_disabling_hint(setting: str) -> str:
    return (
        "the vision-aided discriminator needs a pretrained network "
        f"(--set recipe.{setting}=0 trains without it)"
    )
