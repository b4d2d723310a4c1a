"""EG3D (Chan et al. 2022) behind the `Generator` interface."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayshift.config.imported_models import EG3DConfig
from rayshift.config.models import CAMERA_LABEL_SIZE
from rayshift.core import Camera, Frame, RenderOptions, Rig
from rayshift.core.generator import RadianceField, ViewFunction, check_render_size
from rayshift.core.rig import EG3D_FACE_RIG
from rayshift.models.eg3d.renderer import Decoder, activate_density, trace_features
from rayshift.models.eg3d.superresolution import Superresolution
from rayshift.models.stylegan.layers import EqualizedLinear
from rayshift.models.stylegan.mapped_generator import MappedGenerator
from rayshift.models.stylegan.synthesis2 import StyleGAN2Synthesis
from rayshift.ops.constants import get_constant
from rayshift.ops.planes import NUM_PLANES, PlaneSampler
from rayshift.ops.resample import resize_images

DRAFT_RAY_SIZE = 64


class EG3D(MappedGenerator):
    """Traces a low-resolution feature image through three planes, and upsamples it in 2D.

    The official mapping network also takes a camera, which changes the subject. Here it always
    sees the frontal one, so a latent is the same subject from every view.
    """

    config: EG3DConfig
    has_geometry = True
    has_scene = True
    has_draft = True
    reframes = True
    uses_dataset_cameras = True
    uses_cuda_graphs = False

    def __init__(self, config: EG3DConfig, rig: Rig) -> None:
        super().__init__(config, rig)
        self.add_mapping_network(config.backbone, CAMERA_LABEL_SIZE)
        self.synthesis = StyleGAN2Synthesis(config.backbone, NUM_PLANES * config.plane_channels)
        width, rate = config.decoder_width, config.decoder_rate
        self.hidden = EqualizedLinear(config.plane_channels, width, rate)
        self.output = EqualizedLinear(width, 1 + config.feature_channels, rate)
        self.superresolution = Superresolution(config)
        self.latent_shape = (self.synthesis.num_ws, config.backbone.w_dim)

    def compute_w(self, z: Tensor, camera: Camera | None = None) -> Tensor:
        pose = (1, 0, 0, 0, 0, -1, 0, 0, 0, 0, -1, self.config.label_radius, 0, 0, 0, 1)
        label = torch.cat([get_constant(pose, z), EG3D_FACE_RIG.get_intrinsics(z).flatten()])
        return self.mapping(z, self.config.label_scale * label.expand(z.shape[0], -1))

    def synthesize_planes(self, latent: Tensor, options: RenderOptions) -> Tensor:
        """Map latents [N, num_ws, w_dim] to feature planes [N, 3, plane_channels, P, P]."""
        return self.synthesis(latent, None, options).unflatten(1, (NUM_PLANES, -1))

    def build_decoder(self, latent: Tensor, options: RenderOptions) -> Decoder:
        """Return the field of N latents, before the activation of its density."""
        config, dtype = self.config, options.compute_dtype
        sample_planes = PlaneSampler(
            self.synthesize_planes(latent, options), config.plane_axes, concatenate=False
        )
        hidden_weight, hidden_bias = self.hidden.get_effective_parameters()
        hidden_weight, hidden_bias = (hidden_weight / NUM_PLANES).to(dtype), hidden_bias.to(dtype)
        weight, bias = (tensor.to(dtype) for tensor in self.output.get_effective_parameters())

        def decode(points: Tensor) -> tuple[Tensor, Tensor]:
            features = sample_planes(points.flatten(1, 2).mT * (2 / config.box_size))
            x = F.softplus(F.linear(features.to(dtype), hidden_weight, hidden_bias))
            x = x.unflatten(1, points.shape[1:3])
            raw_density = F.linear(x, weight[:1], bias[:1])[..., 0]
            return raw_density.float(), F.linear(x, weight[1:], bias[1:]).float().sigmoid()

        return decode

    def bind_latent(self, latent: Tensor, options: RenderOptions) -> ViewFunction:
        decode = self.build_decoder(latent, options)

        def render_view(camera: Camera, size: int, is_draft: bool) -> Frame:
            check_render_size(size)
            ray_size = self.config.ray_size
            if is_draft:
                ray_size = min(ray_size, DRAFT_RAY_SIZE)
            features, distance, opacity = trace_features(decode, camera, ray_size, self.config)
            rgb = features[:, :3]
            if not is_draft:
                rgb, _ = self.superresolution(features, latent[:, -1], options)
            if size != rgb.shape[-1]:
                rgb = resize_images(rgb, size)
            depth = distance / camera.get_pixel_rays(ray_size).norm(dim=-1)[:, None]
            return Frame(rgb.contiguous(), *_resize_depth(depth, opacity, size))

        return render_view

    def render(self, latent: Tensor, camera: Camera, size: int, options: RenderOptions) -> Frame:
        return self.bind_latent(latent, options)(camera, size, options.is_draft)

    def get_field(self, latent: Tensor, options: RenderOptions | None = None) -> RadianceField:
        decode = self.build_decoder(latent, options or self.default_options)

        def evaluate_field(points: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
            raw_density, features = decode(points)
            return activate_density(raw_density), features[..., :3]

        return RadianceField(evaluate_field, bounding_radius=self.config.box_size / 2)

    def get_tunable_parameters(self, include_coarse: bool = True) -> list[nn.Parameter]:
        # The decoder stays fixed, because a small change to it moves the whole surface.
        backbone_parameters = self.synthesis.get_block_parameters(include_coarse)
        return [*backbone_parameters, *self.superresolution.parameters()]


def _resize_depth(depth: Tensor, opacity: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Resize depth and opacity [N, 1, S, S]. Depth is weighted, so empty rays do not affect it."""
    if size == depth.shape[-1]:
        return depth.contiguous(), opacity.contiguous()
    maps = torch.cat([depth * opacity, opacity], dim=1).contiguous()
    maps = F.interpolate(maps, size, mode="bilinear", antialias=size < depth.shape[-1])
    weighted_depth, opacity = maps[:, :1], maps[:, 1:].contiguous()
    return weighted_depth / opacity.clamp(min=torch.finfo(opacity.dtype).tiny), opacity
