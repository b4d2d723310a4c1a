"""The volume renderer that all radiance fields share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.config.models import GRAFConfig, TriplaneConfig
from rayshift.core import Camera, Frame, Generator, RenderOptions, Rig
from rayshift.core.generator import FieldFunction, RadianceField, ViewFunction, check_render_size
from rayshift.models.radiance.occupancy import (
    MIN_SKIPPING_RESOLUTION,
    MIN_TRANSMITTANCE,
    RayMarcher,
)
from rayshift.ops.volume_rendering import (
    OPACITY_EPSILON,
    compute_ray_points,
    compute_render_weights,
    get_points_per_chunk,
    sample_stratified,
)

FAR_DELTA = 1e10  # length of a last interval that extends to infinity
SOFTPLUS_GAIN = 4.0  # lets a surface become opaque within a few samples
SOFTPLUS_SHIFT = 3.0  # makes a raw density of 0 nearly transparent

# A `FieldFunction` before its activations: it returns raw density and color logits.
RawFieldFunction = FieldFunction


class RaySamples(NamedTuple):
    """S samples along each of R rays of N cameras.

    Attributes:
        points: World coordinates [N, R, S, 3].
        directions: Unit ray directions [N, R, 3].
        depths: Z-depths [N, R, S], ascending.
        deltas: Euclidean length [N, R, S] of the interval that follows each sample.
    """

    points: Tensor
    directions: Tensor
    depths: Tensor
    deltas: Tensor


class RadianceGenerator(Generator):
    """Base class of radiance fields. A latent is a shape code followed by an appearance code.

    Samples are stratified in training mode and evenly spaced in evaluation mode.
    """

    config: GRAFConfig | TriplaneConfig
    has_scene = True
    has_geometry = True
    traces_every_pixel = True
    reframes = True
    latent_parts = ("shape", "appearance")

    def __init__(self, config: GRAFConfig | TriplaneConfig, rig: Rig, shape_code_dim: int) -> None:
        super().__init__(config, rig)
        self.shape_code_dim = shape_code_dim
        self.latent_shape = (shape_code_dim + config.appearance_dim,)

    @abstractmethod
    def build_raw_field(
        self, shape_code: Tensor, appearance_code: Tensor, dtype: torch.dtype
    ) -> RawFieldFunction:
        """Compute everything that depends only on the codes, once for all points of an image.

        Args:
            shape_code: Codes [N, shape_code_dim] that determine density and color.
            appearance_code: Codes [N, appearance_dim] that affect only color.
            dtype: Compute dtype.
        """

    def mix(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([first[:, : self.shape_code_dim], second[:, self.shape_code_dim :]], dim=1)

    def get_field(self, latent: Tensor, options: RenderOptions | None = None) -> RadianceField:
        evaluate = self.build_field_function(latent, options or self.default_options)
        return RadianceField(evaluate, bounding_radius=(self.config.far - self.config.near) / 2)

    def build_field_function(self, latent: Tensor, options: RenderOptions) -> FieldFunction:
        """Return the field of N latents, with density noise and activations applied."""
        shape_code = latent[:, : self.shape_code_dim]
        appearance_code = latent[:, self.shape_code_dim :]
        evaluate_raw = self.build_raw_field(shape_code, appearance_code, options.compute_dtype)

        def evaluate_field(points: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
            raw_density, logits = (output.float() for output in evaluate_raw(points, directions))
            if options.adds_density_noise:
                noise = torch.randn_like(raw_density)
                raw_density = raw_density + options.density_noise_std * noise
            if self.config.density == "relu":
                return raw_density.relu(), logits.sigmoid()
            return SOFTPLUS_GAIN * F.softplus(raw_density - SOFTPLUS_SHIFT), logits.sigmoid()

        return evaluate_field

    def render(self, latent: Tensor, camera: Camera, size: int, options: RenderOptions) -> Frame:
        if options.skip_empty_space and size >= MIN_SKIPPING_RESOLUTION and len(latent) > 1:
            views = enumerate(latent.split(1))  # each view has its own coarse pass
            return Frame.cat(
                [self.render(row, camera[index], size, options) for index, row in views]
            )
        return self.bind_latent(latent, options)(camera, size, False)

    def bind_latent(self, latent: Tensor, options: RenderOptions) -> ViewFunction:
        evaluate = self.build_field_function(latent, options)
        # The last interval has delta = FAR_DELTA, so its alpha is 0 or 1 according to the sign of
        # the raw density. Evaluate that sample in float32, because rounding can flip the sign.
        evaluate_fp32 = None
        is_low_precision = options.compute_dtype != torch.float32
        if self.config.density == "relu" and is_low_precision and not self.training:
            fp32_options = replace(options, compute_dtype=torch.float32)
            evaluate_fp32 = self.build_field_function(latent, fp32_options)

        def render_view(camera: Camera, size: int, is_draft: bool) -> Frame:
            check_render_size(size)
            if options.skip_empty_space and size >= MIN_SKIPPING_RESOLUTION and len(camera) == 1:
                sums = self.march_rays(evaluate, evaluate_fp32, camera, size)
            else:
                sums = self.render_rays(evaluate, evaluate_fp32, camera, size)
            rgb, depth, opacity = sums.unflatten(2, (size, size)).split([3, 1, 1], dim=1)
            if self.config.background == "white":
                rgb = rgb + 1 - opacity
            outputs = 2 * rgb - 1, depth / (opacity + OPACITY_EPSILON), opacity
            return Frame(*(output.contiguous() for output in outputs))

        return render_view

    @property
    def is_unbounded(self) -> bool:
        """Whether the last interval of each ray extends to infinity."""
        return self.config.density == "relu" or self.config.background == "backdrop"

    def render_rays(
        self,
        evaluate: FieldFunction,
        evaluate_fp32: FieldFunction | None,
        camera: Camera,
        resolution: int,
    ) -> Tensor:
        """Evaluate every sample on the ray of every pixel, in chunks.

        Args:
            evaluate: The field of N latents.
            evaluate_fp32: The same field in float32, if the last sample needs that.
            camera: N cameras.
            resolution: Height and width of the image, in pixels.

        Returns:
            The weighted sums of RGB, z-depth and 1 [N, 5, resolution**2], in row-major order.
        """
        chunks = []
        for directions in self.split_rays(camera, resolution):
            samples = self.sample_along_rays(camera, directions)
            density, color = evaluate(samples.points, samples.directions)
            if evaluate_fp32 is not None:
                last_density, _ = evaluate_fp32(samples.points[:, :, -1:], samples.directions)
                density = torch.cat([density[..., :-1], last_density], dim=-1)
            chunks.append(self.composite_samples(samples, density, color))
        return torch.cat(chunks, dim=2)

    @torch.no_grad()
    def march_rays(
        self,
        evaluate: FieldFunction,
        evaluate_fp32: FieldFunction | None,
        camera: Camera,
        resolution: int,
    ) -> Tensor:
        """Approximate `render_rays` for one CPU camera, without the empty and occluded samples."""
        depths = self.get_sample_depths(camera)[0]
        points_per_chunk = get_points_per_chunk(self.device, self.config.width)
        bounded_depths = depths[:-1] if self.is_unbounded else depths
        sums = RayMarcher(evaluate, camera, bounded_depths, points_per_chunk).march_rays(resolution)
        if self.is_unbounded:
            marcher = RayMarcher(evaluate_fp32 or evaluate, camera, depths, points_per_chunk)
            directions = camera.get_pixel_rays(resolution).flatten(0, 2).T
            open_rays = (sums[4] < 1 - MIN_TRANSMITTANCE).nonzero()[:, 0]
            for rays in open_rays.split(points_per_chunk) if len(open_rays) else ():
                density, color = marcher.sample_field(directions[:, rays], depths[-1:, None])
                weight = (1 - sums[4, rays]) * -torch.expm1(-FAR_DELTA * density)
                sums[:, rays] += torch.cat([color[:, 0] * weight, depths[-1] * weight, weight])
        return sums[None]

    def split_rays(self, camera: Camera, resolution: int) -> Sequence[Tensor]:
        """Split the pixel rays into chunks [N, R, 3] of the size that suits the device."""
        directions = camera.get_pixel_rays(resolution).flatten(1, 2)
        if torch.compiler.is_exporting():  # chunking would make the batch size a constant
            return [directions]
        points_per_chunk = get_points_per_chunk(self.device, self.config.width)
        rays_per_chunk = max(points_per_chunk // (len(camera) * self.config.samples), 1)
        return directions.split(rays_per_chunk, dim=1)

    def get_sample_depths(self, camera: Camera) -> Tensor:
        """Return `config.samples` evenly spaced z-depths [N, S] from the near to the far plane."""
        config, origins = self.config, camera.position
        # `near` and `far` apply at the rig's largest radius. Shift them for a closer camera, so
        # that the scene stays between them.
        center = self.rig.get_basis(origins)[3]
        depth_offset = self.rig.radius[1] - (origins - center).norm(dim=1, keepdim=True)
        depths = torch.linspace(config.near, config.far, config.samples, device=origins.device)
        return depths - depth_offset

    def sample_along_rays(self, camera: Camera, directions: Tensor) -> RaySamples:
        """Place `config.samples` samples between the near and the far plane.

        Args:
            camera: N cameras.
            directions: World directions [N, R, 3], scaled to a z-depth of 1.
        """
        config = self.config
        depths = self.get_sample_depths(camera)[:, None].expand(-1, directions.shape[1], -1)
        if self.training:
            depths = sample_stratified(depths)
        direction_norms = directions.norm(dim=-1, keepdim=True)
        points = compute_ray_points(camera.position, directions, depths)
        last_delta = FAR_DELTA if self.is_unbounded else (config.far - config.near) / config.samples
        deltas = F.pad(depths.diff(), (0, 1), value=last_delta) * direction_norms
        return RaySamples(points, directions / direction_norms, depths, deltas)

    def composite_samples(self, samples: RaySamples, density: Tensor, color: Tensor) -> Tensor:
        """Alpha-composite the samples.

        Args:
            samples: Sample positions.
            density: Density [N, R, S].
            color: RGB [N, R, S, 3] in [0, 1].

        Returns:
            The weighted sums of RGB, z-depth and 1 (the opacity) [N, 5, R].
        """
        weights = compute_render_weights(density, samples.deltas)[:, None]
        values = color.movedim(-1, 1) * weights, samples.depths[:, None] * weights, weights
        return torch.cat([value.sum(-1) for value in values], dim=1)
