"""A radiance field in three feature planes that a StyleGAN2 synthesizes (Chan et al. 2022)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayshift.config.models import StyleGAN2Config, TriplaneConfig
from rayshift.core import Camera, RenderOptions, Rig
from rayshift.models.radiance.generator import RadianceGenerator, RawFieldFunction
from rayshift.models.stylegan.layers import (
    EPSILON,
    LRELU_SLOPE,
    EqualizedLinear,
    MappingNetwork,
    precompute_conv_weights,
    sample_fixed_z,
)
from rayshift.models.stylegan.synthesis2 import StyleGAN2Synthesis
from rayshift.ops.constants import get_constant
from rayshift.ops.planes import NUM_PLANES, PlaneSampler

PLANE_AXES = ("xy", "yz", "xz")
NUM_MAPPING_LAYERS = 2
TEMPLATE_LR_MULTIPLIER = 8.0
HIDDEN_GAIN = 0.5
DENSITY_GAIN = 2.0


class Triplane(RadianceGenerator):
    """A tri-plane field with a one-layer MLP decoder and no view dependence.

    The shape code is the w of the plane synthesis network. The appearance code is part of z, and
    changes only the weights of the color head.
    """

    config: TriplaneConfig
    w_avg: Tensor

    def __init__(self, config: TriplaneConfig, rig: Rig) -> None:
        super().__init__(config, rig, shape_code_dim=config.w_dim)
        backbone_config = StyleGAN2Config(
            size=config.plane_size,
            channel_base=config.channel_base,
            channel_max=config.channel_max,
            conditioning="none",
            w_dim=config.w_dim,
            noise=False,
        )
        num_features = NUM_PLANES * config.plane_channels
        self.mapping = MappingNetwork(
            z_dim=config.shape_dim,
            label_size=0,
            layer_features=[config.w_dim] * NUM_MAPPING_LAYERS,
            lr_multiplier=backbone_config.mapping_rate,
        )
        self.synthesis = StyleGAN2Synthesis(backbone_config, image_channels=num_features)
        # Planes that all samples share. They converge much sooner than the synthesis network.
        self.template = nn.Parameter(
            torch.zeros(num_features, config.plane_size, config.plane_size)
        )
        self.hidden = EqualizedLinear(num_features, config.width)
        self.density = EqualizedLinear(config.width, 1)
        # A hypernetwork from the appearance code to an offset of the color head's weights.
        self.palette = EqualizedLinear(config.appearance_dim, 3 * config.width)
        self.colour = EqualizedLinear(config.width, 3)  # its spelling is stored in files
        self.register_buffer("w_avg", torch.zeros(config.w_dim))

    def map_latent(
        self, z: Tensor, truncation: float, truncation_cutoff: int | None = None
    ) -> Tensor:
        shape_z, appearance_z = z.split([self.config.shape_dim, self.config.appearance_dim], dim=1)
        w = self.w_avg.lerp(self.mapping(shape_z), truncation)
        return torch.cat([w, appearance_z * truncation], dim=1)

    def synthesize_planes(self, w: Tensor, dtype: torch.dtype) -> Tensor:
        """Map w [N, w_dim] to the xy, yz and xz planes of each sample, [N, 3, C, P, P]."""
        config = self.config
        ws = w[:, None].expand(-1, self.synthesis.num_ws, -1)
        residual = self.synthesis(ws, None, RenderOptions(compute_dtype=dtype))
        planes = torch.add(
            config.backbone_gain * residual, self.template, alpha=TEMPLATE_LR_MULTIPLIER
        )
        return planes.unflatten(1, (NUM_PLANES, -1))

    def build_raw_field(
        self, shape_code: Tensor, appearance_code: Tensor, dtype: torch.dtype
    ) -> RawFieldFunction:
        config, batch_size = self.config, shape_code.shape[0]
        planes = self.synthesize_planes(shape_code, dtype)
        sample_planes = PlaneSampler(planes, PLANE_AXES, concatenate=True)
        hidden_weight = self.hidden.weight * self.hidden.weight_gain * HIDDEN_GAIN
        hidden_weight = hidden_weight.to(dtype).expand(batch_size, -1, -1)
        color_weight = self.colour.weight + self.palette(appearance_code).view(batch_size, 3, -1)
        head_weight = torch.cat([self.density.weight.expand(batch_size, -1, -1), color_weight], 1)
        head_weight = (head_weight / math.sqrt(config.width)).to(dtype)
        head_bias = torch.cat([self.density.bias, self.colour.bias])[:, None]
        basis = self.rig.get_basis(shape_code)
        axes, center = basis[:3], basis[3, :, None]
        projection = axes / config.extent
        sphere_center = get_constant(((0,), (0,), (-config.ball_setback / config.extent,)), center)
        hidden_bias = self.hidden.bias[:, None].to(dtype)

        def evaluate_raw(points: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
            # Rig coordinates (right, up, front), in [-1, 1] inside the planes.
            coords = projection @ (points.flatten(1, 2).mT - center)
            # A spherical density bias makes the initial field a solid object instead of fog.
            sphere_bias = 1 - 2 * (coords - sphere_center).square().sum(1).add(EPSILON**2).sqrt()
            if config.symmetric:
                coords = torch.cat([coords[:, :1].abs(), coords[:, 1:]], dim=1)
            x = torch.baddbmm(hidden_bias, hidden_weight, sample_planes(coords).mT.to(dtype))
            x = F.leaky_relu(x, LRELU_SLOPE, inplace=True)
            outputs = torch.bmm(head_weight, x).float() + head_bias
            raw_density = DENSITY_GAIN * outputs[:, 0] + config.ball_density * sphere_bias
            shape = points.shape[1:3]
            return raw_density.unflatten(1, shape), outputs[:, 1:].mT.unflatten(1, shape)

        return evaluate_raw

    def _precompute_weights(self, compute_dtype: torch.dtype | None) -> None:
        precompute_conv_weights(self, compute_dtype)

    @torch.no_grad()
    def update_w_avg(self, camera: Camera) -> None:
        z = sample_fixed_z(len(camera), self.config.shape_dim, self.device)
        self.w_avg.copy_(self.mapping(z).mean(0))
