"""StyleGAN2's residual discriminator, with projection conditioning on a camera label."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayshift.config.models import StyleGANDiscriminatorConfig
from rayshift.errors import InvalidInputError
from rayshift.models.stylegan.layers import (
    EPSILON,
    LRELU_GAIN,
    LRELU_SLOPE,
    EqualizedLinear,
    MappingNetwork,
    apply_lrelu_clamp,
    to_channels_last,
)
from rayshift.ops.resample import get_binomial_filter, upfirdn2d
from rayshift.ops.winograd import ConvMode, conv2d_winograd, should_use_winograd, transform_weight

EPILOGUE_RESOLUTION = 4


class DiscriminatorOutput(NamedTuple):
    """The predictions of a discriminator.

    Attributes:
        logits: Scores [N], which are positive for images classified as real.
        predicted_view_direction: The pose head's estimate [N, 3] of the standardized optical
            axis, or None without a pose head.
    """

    logits: Tensor
    predicted_view_direction: Tensor | None


class EqualizedConv2d(nn.Module):
    """A convolution with an equalized learning rate, whose output is scaled by `gain`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        gain: float = LRELU_GAIN,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(out_channels, in_channels, kernel_size, kernel_size))
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        self.gain = gain
        self.weight_gain = gain / math.sqrt(in_channels * kernel_size**2)

    def forward(self, x: Tensor, stride: int = 1, padding: int = 0) -> Tensor:
        """Convolve features [N, in_channels, H, W], in their own dtype."""
        if (stride, padding) == (1, 1) and should_use_winograd(x, self.weight, "same"):
            return self._convolve_winograd(x, "same")
        weight = to_channels_last(self.weight * self.weight_gain, x.dtype)
        bias = None if self.bias is None else (self.bias * self.gain).to(x.dtype)
        return F.conv2d(x, weight, bias, stride, padding)

    def downsample(self, x: Tensor) -> Tensor:
        """Blur features [N, in_channels, H, W], and convolve them with stride 2."""
        if should_use_winograd(x, self.weight, "down"):
            return self._convolve_winograd(x, "down")
        filter_kernel = get_binomial_filter(x.device)
        if self.weight.shape[-1] == 1:
            return self(upfirdn2d(x, filter_kernel, padding=(1, 1), down=2))
        return self(upfirdn2d(x, filter_kernel, padding=(2, 2)), stride=2)

    def _convolve_winograd(self, x: Tensor, mode: ConvMode) -> Tensor:
        x = conv2d_winograd([x], transform_weight(self.weight * self.weight_gain, mode))
        return x if self.bias is None else x.add_(self.bias[:, None, None] * self.gain)


class DiscriminatorBlock(nn.Module):
    """A residual block that halves the resolution."""

    def __init__(self, in_channels: int, out_channels: int, clamp: float | None) -> None:
        super().__init__()
        # The residual sum's factor 1 / sqrt(2) is folded into the gains and the second clamp.
        self.conv0 = EqualizedConv2d(in_channels, in_channels, 3)
        self.conv1 = EqualizedConv2d(in_channels, out_channels, 3, gain=1.0)
        self.skip = EqualizedConv2d(in_channels, out_channels, 1, gain=1 / math.sqrt(2), bias=False)
        self.clamp = clamp
        self.residual_clamp = None if clamp is None else clamp / math.sqrt(2)

    def forward(self, x: Tensor) -> Tensor:
        """Map [N, in_channels, H, W] to [N, out_channels, H / 2, W / 2]."""
        residual = apply_lrelu_clamp(self.conv0(x, padding=1), self.clamp)
        residual = apply_lrelu_clamp(self.conv1.downsample(residual), self.residual_clamp)
        return residual + self.skip.downsample(x)


def append_minibatch_std(x: Tensor, group_size: int | None, num_splits: int) -> Tensor:
    """Append the minibatch standard deviation (Karras et al. 2018) as one channel.

    Args:
        x: Features [N, C, 4, 4].
        group_size: Samples per group. None uses all N / num_splits samples of a split.
        num_splits: Number of equal sub-batches, such as fake and real. No group spans two.

    Returns:
        Features [N, C + 1, 4, 4], in channels-last memory format.
    """
    split_size = len(x) // num_splits
    group_size = min(group_size or split_size, split_size)
    if split_size % group_size != 0:
        raise InvalidInputError(
            f"the batch size must be a multiple of discriminator.group_size ({group_size}), "
            f"got {split_size}"
        )
    groups = x.float().reshape(num_splits, group_size, split_size // group_size, -1)
    variance = (groups - groups.mean(1, keepdim=True)).square().mean(1, keepdim=True)
    std = (variance + EPSILON).sqrt().mean(-1).expand(-1, group_size, -1).reshape(-1, 1, 1, 1)
    std_channel = std.to(x.dtype).expand(-1, 1, *x.shape[2:])
    return to_channels_last(torch.cat([x, std_channel], dim=1), x.dtype)


class Discriminator(nn.Module):
    """The StyleGAN2 discriminator, with an optional head that regresses the view direction."""

    def __init__(self, config: StyleGANDiscriminatorConfig) -> None:
        super().__init__()
        self.config = config
        channels = list(config.get_channels_by_resolution().values())
        num_features = channels[0]
        self.fromrgb = EqualizedConv2d(3, channels[-1], 1)
        # Lowest resolution first, so that tensor names do not change when blocks are added.
        self.blocks = nn.ModuleList(
            DiscriminatorBlock(in_channels, out_channels, config.clamp)
            for out_channels, in_channels in pairwise(channels)
        )
        self.conv = EqualizedConv2d(num_features + 1, num_features, 3)
        self.fc = EqualizedLinear(num_features * EPILOGUE_RESOLUTION**2, num_features)
        self.out = EqualizedLinear(num_features, num_features if config.label_size else 1)
        self.mapping: MappingNetwork | None = None
        if config.label_size:
            self.mapping = MappingNetwork(
                z_dim=0,
                label_size=config.label_size,
                layer_features=[num_features] * config.mapping_layers,
                lr_multiplier=config.mapping_rate,
            )
        self.pose_head = EqualizedLinear(num_features, 3) if config.pose_head else None

    def forward(
        self,
        images: Tensor,
        label: Tensor | None = None,
        num_splits: int = 1,
        compute_dtype: torch.dtype = torch.float32,
    ) -> DiscriminatorOutput:
        """Score images.

        Args:
            images: Images [N, 3, R, R] in [-1, 1], where R is `config.size`.
            label: Conditioning labels [N, label_size]. Ignored if `config.label_size` is 0.
            num_splits: Number of equal sub-batches, such as fake and real, that have separate
                minibatch statistics.
            compute_dtype: Dtype of the convolutions. The outputs are float32.
        """
        clamp = self.config.clamp
        x = apply_lrelu_clamp(self.fromrgb(to_channels_last(images, compute_dtype)), clamp)
        for block in reversed(self.blocks):
            x = block(x)
        x = append_minibatch_std(x, self.config.group_size, num_splits)
        x = apply_lrelu_clamp(self.conv(x, padding=1), clamp)
        features = LRELU_GAIN * F.leaky_relu(self.fc(x.float().flatten(1)), LRELU_SLOPE)
        scores = self.out(features)
        if self.mapping is not None:
            scores = scores * self.mapping(None, label) / math.sqrt(scores.shape[1])
        logits = scores.sum(1)
        view_direction = None if self.pose_head is None else self.pose_head(features)
        return DiscriminatorOutput(logits, view_direction)
