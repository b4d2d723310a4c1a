"""Layers that the StyleGAN generators and the discriminator share."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayshift.ops.resample import get_binomial_filter, upfirdn2d
from rayshift.ops.winograd import (
    ConvMode,
    WinogradFilter,
    conv2d_winograd,
    get_fastest_tile_size,
    should_use_winograd,
    transform_weight,
)

LRELU_SLOPE = 0.2
LRELU_GAIN = math.sqrt(2)  # restores the second moment after a leaky ReLU
EPSILON = 1e-8
# With this many activations per weight, modulating the weights is cheaper than the activations.
FUSED_MODULATION_RATIO = 4
TENSOR_CORE_ALIGNMENT = 8  # channels


def apply_lrelu_clamp(x: Tensor, clamp: float | None) -> Tensor:
    """Apply a leaky ReLU and clamp, overwriting `x`. Callers fold LRELU_GAIN into their weights."""
    return clamp_activations(F.leaky_relu(x, LRELU_SLOPE, inplace=True), clamp)


def clamp_activations(x: Tensor, clamp: float | None) -> Tensor:
    """Clamp to [-clamp, clamp] unless `clamp` is None, in place if `x` needs no gradient."""
    return x if clamp is None else F.hardtanh(x, -clamp, clamp, inplace=not x.requires_grad)


def normalize_2nd_moment(x: Tensor) -> Tensor:
    """Scale vectors [..., D] to a root mean square of 1."""
    return x * (x.square().mean(-1, keepdim=True) + EPSILON).rsqrt()


def sample_fixed_z(count: int, z_dim: int, device: torch.device) -> Tensor:
    """Return the same normal samples [count, z_dim] on every call, without the global RNG."""
    return torch.randn(count, z_dim, generator=torch.Generator().manual_seed(0)).to(device)


def to_channels_last(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert a 4D tensor to `dtype` and to channels-last memory format."""
    return x.to(dtype).contiguous(memory_format=torch.channels_last)


def pad_with_zeros(x: Tensor, dim: int, count: int) -> Tensor:
    """Append `count` zeros to the non-negative dimension `dim`."""
    return F.pad(x, [0, 0] * (x.ndim - 1 - dim) + [0, count])


class EqualizedLinear(nn.Module):
    """A linear layer with an equalized learning rate (Karras et al. 2018).

    Args:
        in_features: Size of the input.
        out_features: Size of the output.
        lr_multiplier: Factor on the effective learning rate of the weight and the bias.
        bias_init: Initial value of the effective bias.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        lr_multiplier: float = 1.0,
        bias_init: float = 0.0,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(out_features, in_features) / lr_multiplier)
        self.bias = nn.Parameter(torch.full([out_features], bias_init / lr_multiplier))
        self.lr_multiplier = lr_multiplier
        self.weight_gain = lr_multiplier / math.sqrt(in_features)

    def get_effective_parameters(self) -> tuple[Tensor, Tensor]:
        """Return the weight and bias of the equivalent plain linear layer."""
        return self.weight * self.weight_gain, self.bias * self.lr_multiplier

    def forward(self, x: Tensor) -> Tensor:
        """Map [..., in_features] to [..., out_features]."""
        return F.linear(x * self.weight_gain, self.weight, self.bias * self.lr_multiplier)


class MappingNetwork(nn.Module):
    """StyleGAN's mapping network, from z, a conditioning label, or both.

    Args:
        z_dim: Dimension of z, or 0 for none.
        label_size: Dimension of the label, or 0 for none.
        layer_features: Output size of each layer.
        lr_multiplier: Learning rate multiplier of all layers except the label embedding.
    """

    def __init__(
        self, z_dim: int, label_size: int, layer_features: list[int], lr_multiplier: float
    ) -> None:
        super().__init__()
        embed_features = layer_features[-1] if label_size else 0
        self.embed = EqualizedLinear(label_size, embed_features) if label_size else None
        self.layers = nn.ModuleList(
            EqualizedLinear(in_features, out_features, lr_multiplier)
            for in_features, out_features in pairwise([z_dim + embed_features, *layer_features])
        )

    def forward(self, z: Tensor | None, label: Tensor | None = None) -> Tensor:
        """Map z [..., z_dim] and label [..., label_size] to w [..., layer_features[-1]]."""
        inputs = [z, None if self.embed is None else self.embed(label)]
        x = torch.cat([normalize_2nd_moment(value) for value in inputs if value is not None], -1)
        for layer in self.layers:
            x = LRELU_GAIN * F.leaky_relu(layer(x), LRELU_SLOPE)
        return x


class ModulatedConv2d(nn.Module):
    """Base class of StyleGAN2's modulated convolution (Karras et al. 2020).

    It scales the activations instead of the weights, which needs no grouped convolution.

    Args:
        w_dim: Dimension of w.
        in_channels: Number of input channels, including any ray embedding.
        out_channels: Number of output channels.
        kernel_size: Height and width of the filters.
        upsample: Whether to use a transposed convolution with stride 2, followed by a blur.
    """

    cached_weight: Tensor | None
    cached_weight_sq_sum: Tensor | None

    def __init__(
        self,
        w_dim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        upsample: bool = False,
    ) -> None:
        super().__init__()
        self.affine = EqualizedLinear(w_dim, in_channels, bias_init=1.0)
        self.weight = nn.Parameter(torch.randn(out_channels, in_channels, kernel_size, kernel_size))
        self.bias = nn.Parameter(torch.zeros(out_channels))
        self.upsample = upsample
        self.register_buffer("cached_weight", None, persistent=False)
        self.register_buffer("cached_weight_sq_sum", None, persistent=False)
        self.cached_filters: WinogradFilter | None = None  # created by the first call that uses it

    def get_layer_dtype(self, compute_dtype: torch.dtype) -> torch.dtype:
        """Return the dtype that this layer computes in when the network uses `compute_dtype`."""
        return compute_dtype

    def precompute_weights(self, compute_dtype: torch.dtype | None) -> None:
        """Cache the tensors that depend only on `weight`, or with None discard them."""
        self.cached_filters = None
        if compute_dtype is None:
            self.cached_weight = self.cached_weight_sq_sum = None
            return
        layer_dtype = self.get_layer_dtype(compute_dtype)
        self.cached_weight = self._format_weight(self.weight.detach(), layer_dtype)
        self.cached_weight_sq_sum = self.compute_weight_sq_sum()

    def compute_weight_sq_sum(self) -> Tensor:
        """Sum the squared weights over the kernel, giving [C_out, C_in]."""
        return self.weight.square().sum((2, 3))

    def compute_demodulation(self, styles: Tensor) -> Tensor:
        """Return the factors [N, C_out] that normalize the filters modulated by [N, C_in]."""
        weight_sq_sum = self.cached_weight_sq_sum
        if weight_sq_sum is None:
            weight_sq_sum = self.compute_weight_sq_sum()
        return (styles.square() @ weight_sq_sum.T + EPSILON).rsqrt()

    def apply_modulated_conv(
        self, inputs: Sequence[Tensor], styles: Tensor, output_scale: Tensor, padding: int
    ) -> Tensor:
        """Scale the input channels, convolve, and scale the output channels. No bias is added.

        Args:
            inputs: Features [N, C, H, W], then any ray embedding, with C_in channels in total.
            styles: Factors [N, C_in] on the input channels.
            output_scale: Factors [N, C_out] on the output channels.
            padding: Zeros on every side. Upsampling ignores it and gives 2H rows.

        Returns:
            Features [N, C_out, H_out, W_out], in the dtype of the input features.
        """
        x = inputs[0]
        mode: ConvMode = "up" if self.upsample else "same" if padding == 1 else "full"
        if should_use_winograd(x, self.weight, mode):
            filters = self._get_winograd_filters(mode, resolution=x.shape[-1])
            return conv2d_winograd(inputs, filters, (styles, output_scale))
        if len(inputs) > 1:
            x = _concatenate_aligned(inputs)
        x = self._modulate_and_convolve(x, styles, output_scale, padding)
        if self.upsample:  # the gain of 2 x 2 compensates for the zeros that the stride inserted
            x = upfirdn2d(x, 4 * get_binomial_filter(x.device), padding=(1, 1))
        return x

    def _get_winograd_filters(self, mode: ConvMode, resolution: int) -> WinogradFilter:
        if self.cached_weight is None:
            return transform_weight(self.weight, mode)
        if self.cached_filters is None:
            with torch.inference_mode(False):
                tile_size = get_fastest_tile_size(resolution)
                self.cached_filters = transform_weight(self.weight.detach(), mode, tile_size)
        return self.cached_filters

    def _modulate_and_convolve(
        self, x: Tensor, styles: Tensor, output_scale: Tensor, padding: int
    ) -> Tensor:
        styles, output_scale = styles[..., None, None], output_scale[..., None, None]
        weight = self.cached_weight
        if weight is None or weight.dtype != x.dtype:
            weight = self._format_weight(self.weight, x.dtype)
        elif len(x) == 1 and FUSED_MODULATION_RATIO * self.weight.numel() < x.numel():
            modulated_weight = self.weight * (styles * output_scale.transpose(0, 1))
            return self._convolve(x, self._format_weight(modulated_weight, x.dtype), padding)
        if num_padded_channels := x.shape[1] - styles.shape[1]:
            styles = pad_with_zeros(styles, dim=1, count=num_padded_channels)
        return self._convolve(x * styles.to(x.dtype), weight, padding) * output_scale.to(x.dtype)

    def _format_weight(self, weight: Tensor, dtype: torch.dtype) -> Tensor:
        """Convert [C_out, C_in, K, K] to the layout and dtype that `_convolve` takes."""
        return to_channels_last(weight.transpose(0, 1) if self.upsample else weight, dtype)

    def _convolve(self, x: Tensor, weight: Tensor, padding: int) -> Tensor:
        input_dim = 0 if self.upsample else 1
        if num_padded_channels := x.shape[1] - weight.shape[input_dim]:
            weight = pad_with_zeros(weight, input_dim, num_padded_channels)
            weight = to_channels_last(weight, x.dtype)
        if self.upsample:
            return F.conv_transpose2d(x, weight, stride=2)
        return F.conv2d(x, weight, padding=padding)


def precompute_conv_weights(network: nn.Module, compute_dtype: torch.dtype | None) -> None:
    """Call `precompute_weights` of every modulated convolution in `network`."""
    for layer in network.modules():
        if isinstance(layer, ModulatedConv2d):
            layer.precompute_weights(compute_dtype)


def _concatenate_aligned(inputs: Sequence[Tensor]) -> Tensor:
    """Concatenate features and a ray embedding. On CUDA, pad the channels for tensor cores."""
    x, embedding = inputs
    if x.is_cuda:
        num_padded_channels = -(x.shape[1] + embedding.shape[1]) % TENSOR_CORE_ALIGNMENT
        embedding = pad_with_zeros(embedding, dim=1, count=num_padded_channels)
    return torch.cat([x, to_channels_last(embedding, x.dtype)], dim=1)
