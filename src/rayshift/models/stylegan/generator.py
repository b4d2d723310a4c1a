"""A mapping network and a synthesis network behind the `Generator` interface."""

from functools import cache

import torch
from torch import Tensor, nn

from rayshift.config.models import CAMERA_LABEL_SIZE, StyleGAN2Config, StyleGAN3Config
from rayshift.core import Camera, Frame, RenderOptions, Rig
from rayshift.core.generator import ViewFunction
from rayshift.errors import NotApplicableError
from rayshift.models.stylegan import draft
from rayshift.models.stylegan.mapped_generator import MappedGenerator
from rayshift.models.stylegan.synthesis2 import StyleGAN2Synthesis
from rayshift.models.stylegan.synthesis3 import StyleGAN3Synthesis

POSE_CONDITIONED_MEAN_TRUNCATION = 0.1


class StyleGAN(MappedGenerator):
    """StyleGAN2 or StyleGAN3, conditioned on rays, on the camera pose, or on nothing.

    A latent is W+, [N, num_ws, w_dim]. A pose-conditioned mapping network needs the camera, so
    there a latent is [N, num_ws, z_dim + 1]: z and the truncation psi for each layer.
    """

    config: StyleGAN2Config | StyleGAN3Config

    def __init__(self, config: StyleGAN2Config | StyleGAN3Config, rig: Rig) -> None:
        super().__init__(config, rig)
        self.needs_camera = self.uses_dataset_cameras = config.conditioning != "none"
        self.is_pose_conditioned = config.conditioning == "pose"
        self.reframes = (
            config.family == "stylegan2"
            and config.conditioning == "rays"
            and config.reframe_at is not None
        )
        self.has_draft = config.family == "stylegan2" and config.size >= draft.MIN_DRAFT_SIZE
        self.add_mapping_network(config, CAMERA_LABEL_SIZE if self.is_pose_conditioned else 0)
        self.synthesis = (
            StyleGAN2Synthesis(config)
            if config.family == "stylegan2"
            else StyleGAN3Synthesis(config)
        )
        latent_dim = config.z_dim + 1 if self.is_pose_conditioned else config.w_dim
        self.latent_shape = (self.synthesis.num_ws, latent_dim)

    def compute_w(self, z: Tensor, camera: Camera | None = None) -> Tensor:
        return self.mapping(z, None if camera is None else camera.label)

    def map_layer_latent(self, z: Tensor, truncation: float) -> Tensor:
        if self.is_pose_conditioned:
            return torch.cat([z, torch.full_like(z[:, :1], truncation)], dim=1)
        return super().map_layer_latent(z, truncation)

    def get_ws(self, latent: Tensor, camera: Camera) -> Tensor:
        """Return the per-layer ws [N, num_ws, w_dim] of N latents and their N cameras."""
        if not self.is_pose_conditioned:
            return latent
        z, truncation = latent[..., :-1], latent[..., -1:]
        ws = self.mapping(z, camera.label[:, None].expand(-1, latent.shape[1], -1))
        return self.w_avg.lerp(ws, truncation)

    def render(self, latent: Tensor, camera: Camera, size: int, options: RenderOptions) -> Frame:
        if size != self.size:
            raise NotApplicableError(
                f"a StyleGAN renders only its own size, so size must be {self.size}, got {size}"
            )
        images = self.synthesize_images(self.get_ws(latent, camera), camera, options)
        return Frame(images.contiguous())

    def bind_latent(self, latent: Tensor, options: RenderOptions) -> ViewFunction:
        synthesis, render_exact = self.synthesis, super().bind_latent(latent, options)
        if not (self.has_draft and isinstance(synthesis, StyleGAN2Synthesis)):
            return render_exact
        resolution = max(draft.get_draft_resolution(self.size), synthesis.reframe_resolution or 0)

        def run_draft_blocks(camera: Camera) -> tuple[Tensor, Tensor]:
            canonical_camera = self.rig.canonicalize_camera(camera) if self.reframes else None
            ws = self.get_ws(latent, camera)
            return synthesis.run_blocks(ws, camera, options, canonical_camera, resolution)

        @cache
        def fit_head() -> Tensor:
            camera = self.rig.camera(0, self.rig.default_pitch).expand(len(latent)).to(self.device)
            image = render_exact(camera, self.size, False).rgb
            return draft.fit_draft_head(*run_draft_blocks(camera), image)

        def render_view(camera: Camera, size: int, is_draft: bool) -> Frame:
            if not is_draft or size != self.size:
                return render_exact(camera, size, False)
            return Frame(draft.apply_draft_head(*run_draft_blocks(camera), fit_head(), size))

        return render_view

    def synthesize_images(self, ws: Tensor, camera: Camera, options: RenderOptions) -> Tensor:
        """Run the synthesis network, with reframing if the model supports it.

        Args:
            ws: Per-layer ws [N, num_ws, w_dim].
            camera: N cameras on the model's device.
            options: Render options.

        Returns:
            Float32 images [N, 3, size, size], nominally in [-1, 1], in any memory format.
        """
        if self.reframes:
            return self.synthesis(ws, camera, options, self.rig.canonicalize_camera(camera))
        return self.synthesis(ws, camera, options)

    def mean_latent(self) -> Tensor:
        if self.is_pose_conditioned:  # z is normalized, so at z = 0 it has no usable gradient
            z = torch.ones(1, self.z_dim)
            return self.latent(z, truncation=POSE_CONDITIONED_MEAN_TRUNCATION)
        return super().mean_latent()

    def get_tunable_parameters(self, include_coarse: bool = True) -> list[nn.Parameter]:
        if isinstance(self.synthesis, StyleGAN2Synthesis):
            return self.synthesis.get_block_parameters(include_coarse)
        return list(self.synthesis.parameters())
