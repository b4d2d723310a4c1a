"""The W+ latent space that StyleGAN, EG3D and GMPI share."""

import torch
from torch import Tensor

from rayshift.config.models import StyleGANConfig
from rayshift.core import Camera, Generator
from rayshift.models.stylegan.layers import MappingNetwork, precompute_conv_weights, sample_fixed_z


class MappedGenerator(Generator):
    """A generator whose latent [N, num_ws, w_dim] holds one w for each synthesis layer."""

    w_avg: Tensor
    latent_parts = ("coarse", "fine")

    def add_mapping_network(self, config: StyleGANConfig, label_size: int = 0) -> None:
        """Create `mapping` and `w_avg`. `label_size` is that of the conditioning label, if any."""
        hidden_features = [config.mapping_width or config.w_dim] * (config.mapping_layers - 1)
        self.mapping = MappingNetwork(
            z_dim=config.z_dim,
            label_size=label_size,
            layer_features=[*hidden_features, config.w_dim],
            lr_multiplier=config.mapping_rate,
        )
        self.register_buffer("w_avg", torch.zeros(config.w_dim))

    def compute_w(self, z: Tensor, camera: Camera | None = None) -> Tensor:
        """Map z [N, z_dim] to untruncated w [N, w_dim]. Only a pose-conditioned w uses `camera`."""
        return self.mapping(z)

    def map_layer_latent(self, z: Tensor, truncation: float) -> Tensor:
        """Map z [N, z_dim] to the row [N, latent_shape[1]] that all layers share."""
        return self.w_avg.lerp(self.compute_w(z), truncation)

    def map_latent(
        self, z: Tensor, truncation: float, truncation_cutoff: int | None = None
    ) -> Tensor:
        if truncation_cutoff is not None:
            truncated, untruncated = self.map_latent(z, truncation), self.map_latent(z, 1.0)
            return _splice_layers(truncated, untruncated, truncation_cutoff)
        return self.map_layer_latent(z, truncation)[:, None].repeat(1, self.latent_shape[0], 1)

    def mix(self, first: Tensor, second: Tensor) -> Tensor:
        return _splice_layers(first, second, self.latent_shape[0] // 2)

    def _precompute_weights(self, compute_dtype: torch.dtype | None) -> None:
        precompute_conv_weights(self, compute_dtype)

    @torch.no_grad()
    def update_w_avg(self, camera: Camera) -> None:
        z = sample_fixed_z(len(camera), self.z_dim, self.device)
        self.w_avg.copy_(self.compute_w(z, camera.to(self.device)).mean(0))


def _splice_layers(coarse: Tensor, fine: Tensor, cutoff: int) -> Tensor:
    """Take the first `cutoff` layers from `coarse` and the remaining layers from `fine`."""
    return torch.cat([coarse[:, :cutoff], fine[:, cutoff:]], dim=1)
