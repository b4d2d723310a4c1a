"""StyleGAN2's synthesis network, with a ray embedding at the input of every 3 x 3 convolution."""

import math

import torch
from torch import Tensor, nn

from rayshift.config.models import StyleGAN2Config
from rayshift.core import Camera, NoiseMode, RenderOptions
from rayshift.models.stylegan.layers import (
    LRELU_GAIN,
    EqualizedLinear,
    ModulatedConv2d,
    apply_lrelu_clamp,
    clamp_activations,
    to_channels_last,
)
from rayshift.models.stylegan.ray_embedding import PluckerEmbedder
from rayshift.ops.resample import get_binomial_filter, sample_grid, upfirdn2d
from rayshift.ops.sparse_map import can_use_sparse_maps

INPUT_RESOLUTION = 4
# Only this many of the highest resolutions use the compute dtype. Below them, float32 costs
# little and halves the rounding error.
NUM_LOW_PRECISION_RESOLUTIONS = 4
NUM_COARSE_BLOCKS = 2  # at 4 and 8 px


class SynthesisLayer(ModulatedConv2d):
    """A modulated 3 x 3 convolution with noise, bias and leaky ReLU.

    Args:
        w_dim: Dimension of w.
        in_channels: Number of input channels, including any ray embedding.
        out_channels: Number of output channels.
        resolution: Output resolution R, in pixels.
        clamp: Magnitude to which the output is clamped, or None.
        has_noise: Whether the layer adds per-pixel noise.
        upsample: Whether the input has half the output resolution.
        force_fp32: Whether the layer ignores the compute dtype.
    """

    noise_const: Tensor

    def __init__(
        self,
        w_dim: int,
        in_channels: int,
        out_channels: int,
        resolution: int,
        clamp: float | None,
        has_noise: bool,
        *,
        upsample: bool = False,
        force_fp32: bool = False,
    ) -> None:
        super().__init__(w_dim, in_channels, out_channels, kernel_size=3, upsample=upsample)
        self.noise_strength = nn.Parameter(torch.zeros([])) if has_noise else None
        noise_const = torch.randn(resolution, resolution) if has_noise else None
        self.register_buffer("noise_const", noise_const)
        self.resolution = resolution
        self.clamp = clamp
        self.force_fp32 = force_fp32

    def get_layer_dtype(self, compute_dtype: torch.dtype) -> torch.dtype:
        return torch.float32 if self.force_fp32 else compute_dtype

    def forward(
        self, x: Tensor, w: Tensor, ray_embedding: Tensor | None, options: RenderOptions
    ) -> Tensor:
        """Apply the layer.

        Args:
            x: Features [N, in_channels, H, W].
            w: This layer's w [N, w_dim].
            ray_embedding: Plücker coordinates [N, 6, H, W], or None without ray conditioning.
            options: Compute dtype and noise mode.

        Returns:
            Features [N, out_channels, R, R].
        """
        x = x.to(self.get_layer_dtype(options.compute_dtype))
        styles = self.affine(w)
        inputs = [x] if ray_embedding is None else [x, ray_embedding]
        output_scale = LRELU_GAIN * self.compute_demodulation(styles)
        x = self.apply_modulated_conv(inputs, styles, output_scale, padding=1)
        if self.noise_strength is not None and options.noise_mode != "none":
            noise = self._get_noise(x, options.noise_mode)
            x += (LRELU_GAIN * self.noise_strength * noise).to(x.dtype)
        x += (LRELU_GAIN * self.bias[:, None, None]).to(x.dtype)
        return apply_lrelu_clamp(x, self.clamp)

    def _get_noise(self, x: Tensor, noise_mode: NoiseMode | None) -> Tensor:
        if noise_mode == "random" or (noise_mode is None and self.training):
            return torch.randn(len(x), 1, self.resolution, self.resolution, device=x.device)
        return self.noise_const


class ToRGB(nn.Module):
    """A modulated 1 x 1 convolution without demodulation, computed as a matrix product."""

    def __init__(
        self, w_dim: int, in_channels: int, out_channels: int, clamp: float | None
    ) -> None:
        super().__init__()
        self.affine = EqualizedLinear(w_dim, in_channels, bias_init=1.0)
        self.weight = nn.Parameter(torch.randn(out_channels, in_channels, 1, 1))
        self.bias = nn.Parameter(torch.zeros(out_channels))
        self.clamp = clamp

    def compute_weight(self, w: Tensor) -> Tensor:
        """Map w [N, w_dim] to the modulated weights [N, out_channels, in_channels]."""
        return self.weight.flatten(1) * self.affine(w)[:, None] / math.sqrt(self.weight.shape[1])

    def project(self, x: Tensor, w: Tensor) -> Tensor:
        """Compute `forward` without the clamp."""
        pixels = x.flatten(2).mT @ self.compute_weight(w).mT.to(x.dtype)
        return (pixels.float() + self.bias).mT.unflatten(2, x.shape[2:])

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        """Map [N, in_channels, H, W] and w [N, w_dim] to float32 [N, out_channels, H, W]."""
        return clamp_activations(self.project(x, w), self.clamp)


class SynthesisBlock(nn.Module):
    """The layers of one resolution. The 4 x 4 block has no upsampling layer `conv0`."""

    def __init__(self, config: StyleGAN2Config, resolution: int, image_channels: int) -> None:
        super().__init__()
        channels = config.get_channels_by_resolution()
        self.resolution = resolution

        def create_layer(input_resolution: int) -> SynthesisLayer:
            return SynthesisLayer(
                config.w_dim,
                channels[input_resolution] + config.ray_channels,
                channels[resolution],
                resolution,
                config.clamp,
                config.noise,
                upsample=input_resolution < resolution,
                force_fp32=resolution * 2**NUM_LOW_PRECISION_RESOLUTIONS <= config.size,
            )

        self.conv0 = create_layer(resolution // 2) if resolution > INPUT_RESOLUTION else None
        self.conv1 = create_layer(resolution)
        self.torgb = ToRGB(config.w_dim, channels[resolution], image_channels, config.clamp)


class StyleGAN2Synthesis(nn.Module):
    """The synthesis network, in StyleGAN2's skip architecture."""

    def __init__(self, config: StyleGAN2Config, image_channels: int = 3) -> None:
        super().__init__()
        channels = config.get_channels_by_resolution()
        self.const = nn.Parameter(
            torch.randn(channels[INPUT_RESOLUTION], INPUT_RESOLUTION, INPUT_RESOLUTION)
        )
        self.blocks = nn.ModuleList(
            SynthesisBlock(config, resolution, image_channels) for resolution in channels
        )
        self.conditioning = config.conditioning
        self.reframe_resolution = (
            None if config.reframe_at is None else min(config.reframe_at, config.size)
        )
        self.num_ws = 2 * len(channels)

    def get_blocks(self) -> list[SynthesisBlock]:
        """Return the blocks, from the lowest resolution up."""
        return [block for block in self.blocks if isinstance(block, SynthesisBlock)]

    def get_block_parameters(self, include_coarse: bool) -> list[nn.Parameter]:
        """Return all parameters, or those of the blocks above 8 px if there are several."""
        fine_blocks = self.blocks[NUM_COARSE_BLOCKS:]
        is_fine_only = not include_coarse and len(fine_blocks) > 1
        return list((fine_blocks if is_fine_only else self).parameters())

    def expand_const(self, batch_size: int) -> Tensor:
        """Return the input features [N, C, 4, 4]."""
        return to_channels_last(self.const.expand(batch_size, -1, -1, -1), torch.float32)

    def forward(
        self,
        ws: Tensor,
        camera: Camera | None,
        options: RenderOptions,
        canonical_camera: Camera | None = None,
    ) -> Tensor:
        """Synthesize images.

        Args:
            ws: Per-layer ws [N, num_ws, w_dim].
            camera: N cameras, or None without ray conditioning.
            options: Compute dtype and noise mode.
            canonical_camera: `camera` without its zoom, shift and roll. If given, the blocks up
                to `reframe_resolution` use it, and their output is then warped to `camera`.

        Returns:
            Float32 images [N, image_channels, size, size].
        """
        return self.run_blocks(ws, camera, options, canonical_camera)[1]

    def run_blocks(
        self,
        ws: Tensor,
        camera: Camera | None,
        options: RenderOptions,
        canonical_camera: Camera | None = None,
        last_resolution: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the features and the running image of `forward`, at `last_resolution` if given."""
        x = self.expand_const(ws.shape[0])
        image, ray_embedding = None, None
        ray_camera = camera if canonical_camera is None else canonical_camera
        embed_rays = PluckerEmbedder(ray_camera, self.conditioning)
        for block_index, block in enumerate(self.get_blocks()):
            resolution = block.resolution
            if block.conv0 is not None:
                x = block.conv0(x, ws[:, 2 * block_index - 1], ray_embedding, options)
            ray_embedding = embed_rays(resolution)
            x = block.conv1(x, ws[:, 2 * block_index], ray_embedding, options)
            image = add_upsampled(block.torgb(x, ws[:, 2 * block_index + 1]), image)
            if resolution == self.reframe_resolution and canonical_camera is not None:
                assert camera is not None
                coords = canonical_camera.reproject_pixels(camera, resolution)
                x = to_channels_last(sample_grid(x.float().contiguous(), coords), x.dtype)
                image = sample_grid(image, coords)
                embed_rays = PluckerEmbedder(camera, self.conditioning)
                ray_embedding = embed_rays(resolution)
            if resolution == last_resolution:
                break
        assert image is not None
        return x, image


def upsample_image(image: Tensor) -> Tensor:
    """Double the resolution of [N, C, H, W] with StyleGAN2's binomial filter."""
    is_separable = can_use_sparse_maps(image)  # two passes are faster only as sparse maps
    filter_kernel = get_binomial_filter(image.device, separable=is_separable)
    return upfirdn2d(image, filter_kernel, padding=(2, 1), up=2)


def add_upsampled(image: Tensor, previous_image: Tensor | None) -> Tensor:
    """Add the previous block's half-resolution image, if any, to `image`."""
    return image if previous_image is None else upsample_image(previous_image) + image
