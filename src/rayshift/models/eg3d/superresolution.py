"""EG3D's super-resolution network."""

import torch.nn.functional as F
from torch import Tensor, nn

from rayshift.config.imported_models import EG3DConfig
from rayshift.core import RenderOptions
from rayshift.models.stylegan.layers import to_channels_last
from rayshift.models.stylegan.synthesis2 import SynthesisLayer, ToRGB, add_upsampled


class SuperresolutionBlock(nn.Module):
    """A StyleGAN2 block whose three layers share one w. `index` is 0 or 1."""

    def __init__(self, config: EG3DConfig, index: int) -> None:
        super().__init__()
        settings, w_dim = config.superresolution, config.backbone.w_dim
        in_channels, channels = (config.feature_channels, *settings.widths)[index : index + 2]
        resolution, clamp = config.size // (2 - index), settings.clamps[index]
        upsample = index == 1 or resolution > settings.input_size
        self.conv0 = SynthesisLayer(
            w_dim, in_channels, channels, resolution, clamp, settings.noise, upsample=upsample
        )
        self.conv1 = SynthesisLayer(w_dim, channels, channels, resolution, clamp, settings.noise)
        self.torgb = ToRGB(w_dim, channels, 3, clamp)

    def forward(
        self, x: Tensor, rgb: Tensor, w: Tensor, options: RenderOptions
    ) -> tuple[Tensor, Tensor]:
        """Map features [N, C, H, W] and the running image [N, 3, H, W] to their successors."""
        x = self.conv1(self.conv0(x, w, None, options), w, None, options)
        residual = self.torgb(x, w)
        return x, add_upsampled(residual, rgb) if self.conv0.upsample else rgb + residual


class Superresolution(nn.Module):
    """Two blocks that turn rendered features into the final image."""

    def __init__(self, config: EG3DConfig) -> None:
        super().__init__()
        self.settings = config.superresolution
        self.block0 = SuperresolutionBlock(config, 0)
        self.block1 = SuperresolutionBlock(config, 1)

    def forward(self, features: Tensor, w: Tensor, options: RenderOptions) -> tuple[Tensor, Tensor]:
        """Upsample features [N, feature_channels, S, S], with the last row w [N, w_dim] of ws.

        Returns:
            The image [N, 3, size, size], and the official code's raw image [N, 3, S, S].
        """
        x, input_size = features, self.settings.input_size
        if features.shape[-1] != input_size:
            x = F.interpolate(x, input_size, mode="bilinear", antialias=self.settings.antialias)
        x, rgb = self.block0(to_channels_last(x, x.dtype), x[:, :3], w, options)
        # Where the first block keeps the resolution, the official code adds to the raw image in
        # place, and the model was trained that way.
        is_added_in_place = features.shape[-1] == input_size and not self.block0.conv0.upsample
        return self.block1(x, rgb, w, options)[1], rgb if is_added_in_place else features[:, :3]
