"""Generative multiplane images (Zhao et al. 2022) behind the `Generator` interface."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayshift.config.imported_models import GMPIConfig
from rayshift.core import Camera, Frame, RenderOptions, Rig
from rayshift.core.generator import RadianceField, ViewFunction, check_render_size
from rayshift.errors import NotApplicableError
from rayshift.models.stylegan.layers import (
    EPSILON,
    LRELU_GAIN,
    EqualizedLinear,
    apply_lrelu_clamp,
    clamp_activations,
)
from rayshift.models.stylegan.mapped_generator import MappedGenerator
from rayshift.models.stylegan.synthesis2 import (
    StyleGAN2Synthesis,
    ToRGB,
    add_upsampled,
    upsample_image,
)
from rayshift.ops.batching import get_batch_slices
from rayshift.ops.constants import get_constant
from rayshift.ops.volume_rendering import OPACITY_EPSILON

SAMPLES_PER_CHUNK = 2**22  # pixels times planes, for each image
MIN_RAY_Z = 1e-6  # a ray that is less inclined towards the planes misses them


class MultiplaneImage(NamedTuple):
    """L parallel RGBA planes, from near to far, with values in [0, 1].

    Attributes:
        color: The color [N, 3, R, R] that all planes but the last share.
        background: The color [N, 3, R, R] of the last plane, which is opaque.
        alpha: The alpha maps [N, L - 1, R, R] of the other planes.
    """

    color: Tensor
    background: Tensor
    alpha: Tensor


class DepthEmbeddingLayer(EqualizedLinear):
    """A linear layer whose input is modulated by w, without demodulation."""

    def __init__(self, w_dim: int, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features)
        self.affine = EqualizedLinear(w_dim, in_features, bias_init=1.0)


class AlphaHead(nn.Module):
    """Turns one block's features into an alpha residual for each plane."""

    def __init__(self, w_dim: int, channels: int, clamp: float | None) -> None:
        super().__init__()
        sizes = [1, channels // 4, channels // 2, channels, channels]
        self.embedding = nn.ModuleList(
            DepthEmbeddingLayer(w_dim, *features) for features in pairwise(sizes)
        )
        self.toalpha = ToRGB(w_dim, channels, 1, clamp)

    def forward(self, x: Tensor, depths: Tensor, embedding_w: Tensor, output_w: Tensor) -> Tensor:
        """Map features [N, C, R, R] and normalized depths [L] to residuals [N, L, R, R]."""
        embedding, clamp = depths[None, :, None], self.toalpha.clamp
        for layer in self.embedding:
            assert isinstance(layer, DepthEmbeddingLayer)
            embedding = LRELU_GAIN * layer(embedding * layer.affine(embedding_w)[:, None])
            embedding = apply_lrelu_clamp(embedding, clamp)
        variance, mean = torch.var_mean(x.float(), dim=(2, 3), keepdim=True)
        normalized = (x - mean) * (variance + EPSILON).rsqrt()
        # The layer is linear before its clamp, so the features are projected once for all planes.
        offsets = embedding @ self.toalpha.compute_weight(output_w).mT
        residuals = self.toalpha.project(normalized, output_w) + offsets[..., None]
        return clamp_activations(residuals, clamp)


class GMPI(MappedGenerator):
    """A StyleGAN2 that emits parallel RGBA planes, which each view resamples and blends.

    World axes are x right, y down and z forward, as seen by the frontal camera at the origin.
    """

    config: GMPIConfig
    has_geometry = True
    has_scene = True
    reframes = True
    uses_cuda_graphs = False

    def __init__(self, config: GMPIConfig, rig: Rig) -> None:
        super().__init__(config, rig)
        backbone = config.backbone
        self.add_mapping_network(backbone)
        self.synthesis = StyleGAN2Synthesis(backbone)
        self.alpha_heads = nn.ModuleList(
            AlphaHead(backbone.w_dim, channels, backbone.clamp)
            for resolution, channels in backbone.get_channels_by_resolution().items()
            if resolution <= config.alpha_size
        )
        self.latent_shape = (self.synthesis.num_ws, backbone.w_dim)

    def get_plane_depths(self) -> Tensor:
        """Return the z coordinates [L] of the planes, which are evenly spaced in disparity."""
        config = self.config
        return 1 / torch.linspace(
            1 / config.near, 1 / config.far, config.planes, device=self.device
        )

    def synthesize_planes(self, ws: Tensor, options: RenderOptions) -> MultiplaneImage:
        """Map latents [N, num_ws, w_dim] to their planes."""
        config = self.config
        depths = (self.get_plane_depths()[:-1] - config.near) / (config.far - config.near)
        x, colors, alpha = self.synthesis.expand_const(ws.shape[0]), None, None
        for index, block in enumerate(self.synthesis.get_blocks()):
            if block.conv0 is not None:
                x = block.conv0(x, ws[:, 2 * index - 1], None, options)
            x = block.conv1(x, ws[:, 2 * index], None, options)
            color = block.torgb.project(x, ws[:, 2 * index + 1])
            residual = torch.cat([color, _interpolate_borders(color, config.border_fraction)], 1)
            colors = add_upsampled(clamp_activations(residual, block.torgb.clamp), colors)
            if index < len(self.alpha_heads):
                residual = self.alpha_heads[index](
                    x, depths, ws[:, 2 * index], ws[:, 2 * index + 1]
                )
                alpha = add_upsampled(residual, alpha)
            elif alpha is not None:
                alpha = upsample_image(alpha)
        assert colors is not None and alpha is not None
        # (tanh(x) + 1) / 2 = sigmoid(2x)
        color, background = (2 * colors).sigmoid().contiguous().chunk(2, dim=1)
        return MultiplaneImage(color, background, (2 * alpha).sigmoid_().contiguous())

    def bind_latent(self, latent: Tensor, options: RenderOptions) -> ViewFunction:
        planes = self.synthesize_planes(latent, options)
        return lambda camera, size, _: self.render_planes(planes, camera, size)

    def render(self, latent: Tensor, camera: Camera, size: int, options: RenderOptions) -> Frame:
        return self.render_planes(self.synthesize_planes(latent, options), camera, size)

    def render_planes(self, planes: MultiplaneImage, camera: Camera, size: int) -> Frame:
        """Composite `planes` from front to back. A ray that misses them all is black."""
        check_render_size(size)
        config, plane_depths = self.config, self.get_plane_depths()
        side = 2 * config.far * math.tan(math.radians(config.fov) / 2)
        rays = camera.get_pixel_rays(size).flatten(1, 2)[:, None]  # [N, 1, P, 3]
        origin = camera.position[:, None, None]
        ray_z = rays[..., 2].clamp(min=MIN_RAY_Z)
        chunks = [
            (planes.color, planes.alpha[:, chunk], plane_depths[:-1][chunk], (side, side))
            for chunk in get_batch_slices(config.planes - 1, max(SAMPLES_PER_CHUNK // size**2, 1))
        ]
        opaque = torch.ones_like(planes.alpha[:, :1])
        chunks.append((planes.background, opaque, plane_depths[-1:], config.background_extent))

        transmittance = torch.ones_like(ray_z)
        rgb, depth = torch.zeros_like(rays[:, 0].mT), torch.zeros_like(ray_z)
        for color, alpha, depths, extent in chunks:
            z_depth = (depths[:, None] - origin[..., 2]) / ray_z  # [N, K, P]
            scale = 2 / get_constant(extent, rays)
            grid = torch.addcmul(origin[..., :2] * scale, z_depth[..., None], rays[..., :2] * scale)
            alpha = F.grid_sample(
                alpha.flatten(0, 1)[:, None], grid.flatten(0, 1)[:, None], align_corners=True
            )
            alpha = alpha.view_as(z_depth) * (z_depth > 0)
            # The derivative of `cumprod` synchronizes with the device, which CUDA graphs forbid.
            factors = torch.cat([transmittance, 1 - alpha], dim=1).clamp(min=OPACITY_EPSILON)
            remaining = factors.log().cumsum(1).exp()
            weights, transmittance = alpha * remaining[:, :-1], remaining[:, -1:]
            rgb = rgb + (F.grid_sample(color, grid, align_corners=True) * weights[:, None]).sum(2)
            depth = depth + (weights * z_depth).sum(1, keepdim=True)
        opacity = (1 - transmittance).clamp(min=0)
        outputs = 2 * rgb - 1, depth / (opacity + OPACITY_EPSILON), opacity
        return Frame(*(output.unflatten(2, (size, size)).contiguous() for output in outputs))

    def get_field(self, latent: Tensor, options: RenderOptions | None = None) -> RadianceField:
        raise NotApplicableError(
            "a GMPI is a stack of planes, not a density field, so it has depth but no mesh"
        )

    def get_tunable_parameters(self, include_coarse: bool = True) -> list[nn.Parameter]:
        return self.synthesis.get_block_parameters(include_coarse)


def _interpolate_borders(image: Tensor, border_fraction: float) -> Tensor:
    """Replace the inner columns of [N, C, R, R] by a linear blend of the two that bound them."""
    resolution = image.shape[-1]
    border = max(int(border_fraction * resolution), 1)
    left, inner, right = image.split([border, resolution - 2 * border, border], dim=-1)
    fractions = torch.arange(inner.shape[-1], device=image.device) / inner.shape[-1]
    return torch.cat([left, inner[..., :1].lerp(inner[..., -1:], fractions), right], dim=-1)
