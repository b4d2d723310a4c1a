"""GRAF's patch discriminator."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayshift.config.models import PatchDiscriminatorConfig
from rayshift.models.stylegan.discriminator import DiscriminatorOutput
from rayshift.models.stylegan.layers import LRELU_SLOPE

KERNEL_SIZE = 4
LAST_CHANNEL_MULTIPLIER = 8  # of `config.width`, at 4 x 4
MAX_SIZE_WITH_INPUT_NORM = 32  # on larger patches, GRAF does not normalize the first layer
MODULATION_SCALE_GAIN = 0.5
MODULATION_SHIFT_GAIN = 0.2


class SpectralNormConv2d(nn.Module):
    """A 4 x 4 convolution with spectral normalization (Miyato et al. 2018) and no bias.

    In training mode, every forward pass runs one power iteration on the singular vectors u and v.
    """

    u: Tensor
    v: Tensor

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.weight = nn.Conv2d(in_channels, out_channels, KERNEL_SIZE, bias=False).weight
        self.register_buffer("u", F.normalize(torch.randn(out_channels), dim=0))
        self.register_buffer("v", F.normalize(torch.randn(in_channels * KERNEL_SIZE**2), dim=0))

    def forward(self, x: Tensor, stride: int, padding: int) -> Tensor:
        """Convolve features [N, in_channels, H, W]."""
        matrix = self.weight.flatten(1)
        u, v = self.u, self.v
        if self.training:
            # The buffers change in place, for CUDA graphs. Autograd saves the new tensors instead.
            with torch.no_grad():
                v = F.normalize(matrix.T @ u, dim=0)
                u = F.normalize(matrix @ v, dim=0)
                self.u.copy_(u)
                self.v.copy_(v)
        spectral_norm = u @ matrix @ v
        return F.conv2d(x, self.weight / spectral_norm, stride=stride, padding=padding)


class PatchDiscriminator(nn.Module):
    """A DCGAN discriminator. As in EpiGRAF, a patch's scale and offset can modulate each layer."""

    def __init__(self, config: PatchDiscriminatorConfig) -> None:
        super().__init__()
        self.config = config
        num_strided_layers = (config.size // KERNEL_SIZE).bit_length() - 1
        channels = [
            LAST_CHANNEL_MULTIPLIER * config.width // 2**index
            for index in reversed(range(num_strided_layers))
        ]
        self.convs = nn.ModuleList(
            SpectralNormConv2d(in_channels, out_channels)
            for in_channels, out_channels in pairwise([3, *channels, 1])
        )
        self.modulation_sizes = [2 * count for count in channels]  # a scale and a shift per channel
        self.modulation = (
            nn.Linear(config.label_size, sum(self.modulation_sizes)) if config.label_size else None
        )

    def forward(
        self,
        patches: Tensor,
        label: Tensor | None = None,
        num_splits: int = 1,
        compute_dtype: torch.dtype = torch.float32,
    ) -> DiscriminatorOutput:
        """Score patches. The signature is that of the StyleGAN discriminator.

        Args:
            patches: Patches [N, 3, R, R] in [-1, 1], where R is `config.size`.
            label: Patch (scale, x, y) [N, 3] in [-1, 1]. Ignored if `config.label_size` is 0.
            num_splits: Ignored, because this network has no minibatch statistics.
            compute_dtype: Ignored, because this network always computes in float32.
        """
        modulations = ()
        if self.modulation is not None:
            modulations = self.modulation(label).split(self.modulation_sizes, dim=1)
        *strided_convs, output_conv = self.convs
        normalizes_first_layer = self.config.size <= MAX_SIZE_WITH_INPUT_NORM
        x = patches
        for index, conv in enumerate(strided_convs):
            x = conv(x, stride=2, padding=1)
            if self.config.instance_norm and (index > 0 or normalizes_first_layer):
                x = F.instance_norm(x)
            if modulations:
                scale, shift = modulations[index][..., None, None].chunk(2, dim=1)
                x = x * (1 + MODULATION_SCALE_GAIN * scale) + MODULATION_SHIFT_GAIN * shift
            x = F.leaky_relu(x, LRELU_SLOPE)
        logits = output_conv(x, stride=1, padding=0).flatten()
        return DiscriminatorOutput(logits, predicted_view_direction=None)
