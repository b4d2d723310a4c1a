"""StyleGAN3's alias-free synthesis network, with a ray embedding at the input of every layer."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayshift.config.models import StyleGAN3Config
from rayshift.core import Camera, RenderOptions
from rayshift.models.stylegan.layers import (
    LRELU_GAIN,
    EqualizedLinear,
    ModulatedConv2d,
    apply_lrelu_clamp,
    clamp_activations,
    normalize_2nd_moment,
    to_channels_last,
)
from rayshift.models.stylegan.ray_embedding import PluckerEmbedder
from rayshift.ops.resample import upfirdn2d

# The hyperparameters of Karras et al. 2021. Frequencies are in cycles per image.
MARGIN = 10  # pixels beyond each edge of a feature map
FILTER_SIZE = 6  # taps, in samples at the lower sampling rate
FIRST_CUTOFF = 2.0
FIRST_STOPBAND = 2**2.1
LAST_STOPBAND_RATIO = 2**0.3  # relative to the last cutoff
NUM_CRITICAL_LAYERS = 2  # the last layers, which are critically sampled
LRELU_UPSAMPLING = 2
OUTPUT_SCALE = 0.25

CPU_CHANNELS_PER_CHUNK = 64  # filtered together, so that the upsampled maps fit a CPU's cache


@dataclass(frozen=True)
class LayerSpec:
    """The spectrum and shape of one feature map.

    Attributes:
        cutoff: Cutoff frequency, in cycles per image.
        half_width: Half the width of the transition band, in cycles per image.
        sampling_rate: Pixels across the image, without the margin.
        margin: Pixels beyond each edge.
        channels: Number of channels.
    """

    cutoff: float
    half_width: float
    sampling_rate: int
    margin: int
    channels: int

    @property
    def size(self) -> int:
        """Height and width of the feature map, with the margin."""
        return self.sampling_rate + 2 * self.margin


def compute_layer_specs(config: StyleGAN3Config) -> list[LayerSpec]:
    """Return the output specification of each of the `config.layers` layers before ToRGB."""
    last_cutoff = config.size / 2
    last_stopband = LAST_STOPBAND_RATIO * last_cutoff
    specs = []
    for index in range(config.layers):
        exponent = min(index / (config.layers - NUM_CRITICAL_LAYERS), 1)
        cutoff = FIRST_CUTOFF * (last_cutoff / FIRST_CUTOFF) ** exponent
        stopband = FIRST_STOPBAND * (last_stopband / FIRST_STOPBAND) ** exponent
        sampling_rate = 2 ** math.ceil(math.log2(min(2 * stopband, config.size)))
        default_channels = max(
            round(min(config.channel_base / (2 * cutoff), config.channel_max)), 1
        )
        spec = LayerSpec(
            cutoff=cutoff,
            half_width=max(stopband, sampling_rate / 2) - cutoff,
            sampling_rate=sampling_rate,
            margin=MARGIN if index < config.layers - 1 else 0,
            channels=config.widths[index] if config.widths else default_channels,
        )
        specs.append(spec)
    return specs


def design_lowpass_filter(spec: LayerSpec, sampling_rate: int, radial: bool = False) -> Tensor:
    """Design a Kaiser-windowed low-pass filter.

    Args:
        spec: Supplies the cutoff and the transition band.
        sampling_rate: Sampling rate of the signal to filter, a multiple of `spec.sampling_rate`.
        radial: Whether the filter is radially symmetric (jinc) instead of separable (sinc).

    Returns:
        A CPU filter [K], or [K, K] if `radial`, whose sum is 1.
    """
    num_taps = FILTER_SIZE * sampling_rate // spec.sampling_rate
    beta = _compute_kaiser_beta(num_taps, spec.half_width, sampling_rate)
    window = torch.kaiser_window(num_taps, periodic=False, beta=beta, device="cpu")
    offsets = torch.arange(num_taps, device="cpu") - (num_taps - 1) / 2
    x = 2 * spec.cutoff * offsets / sampling_rate
    if radial:
        radius = torch.hypot(x[:, None], x[None, :])
        kernel = torch.special.bessel_j1(math.pi * radius) / radius * torch.outer(window, window)
    else:
        kernel = torch.sinc(x) * window
    return (kernel / kernel.sum()).float()


def _compute_kaiser_beta(num_taps: int, half_width: float, sampling_rate: int) -> float:
    """Apply Kaiser's empirical formulas (1974) for the attenuation in dB and the window shape."""
    attenuation = 2.285 * (num_taps - 1) * math.pi * 4 * half_width / sampling_rate + 7.95
    if attenuation > 50:
        return 0.1102 * (attenuation - 8.7)
    excess = max(attenuation - 21, 0)
    return 0.5842 * excess**0.4 + 0.07886 * excess


class SynthesisInput(nn.Module):
    """Fourier features that the first w rotates and translates."""

    freqs: Tensor
    phases: Tensor
    transform: Tensor

    def __init__(self, w_dim: int, spec: LayerSpec) -> None:
        super().__init__()
        self.spec = spec
        self.weight = nn.Parameter(torch.randn(spec.channels, spec.channels))
        self.affine = EqualizedLinear(w_dim, 4)  # (cos, sin, x, y), initially the identity
        nn.init.zeros_(self.affine.weight)
        nn.init.ones_(self.affine.bias[:1])
        directions = F.normalize(torch.randn(spec.channels, 2))
        unit_disk_samples = directions * torch.rand(spec.channels, 1).sqrt()
        self.register_buffer("freqs", spec.cutoff * unit_disk_samples)
        self.register_buffer("phases", torch.rand(spec.channels) - 0.5)
        self.register_buffer("transform", torch.eye(3))

    def forward(self, w: Tensor) -> Tensor:
        """Map w [N, w_dim] to features [N, spec.channels, spec.size, spec.size]."""
        spec, coefficients = self.spec, self.affine(w)
        cos, sin, x, y = (coefficients / coefficients[:, :2].norm(dim=1, keepdim=True)).unbind(1)
        entries = [cos, -sin, sin * y - cos * x, sin, cos, -sin * x - cos * y]
        rigid_transform = torch.stack(entries, dim=1).view(-1, 2, 3)
        waves = self.freqs @ rigid_transform @ self.transform
        freqs, phases = waves[..., :2], waves[..., 2] + self.phases
        # Frequencies above the cutoff fade out, and vanish at the Nyquist frequency.
        attenuation = (freqs.norm(dim=2) - spec.cutoff) / (spec.sampling_rate / 2 - spec.cutoff)
        pixel_offsets = torch.arange(spec.size, device=w.device) + 0.5 - spec.size / 2
        coords = pixel_offsets / spec.sampling_rate
        grid = torch.stack(torch.meshgrid(coords, coords, indexing="xy"), dim=-1)
        features = torch.sin(2 * math.pi * (grid @ freqs.mT[:, None] + phases[:, None, None]))
        features = features * (1 - attenuation).clamp(0, 1)[:, None, None]
        return F.linear(features, self.weight / math.sqrt(spec.channels)).permute(0, 3, 1, 2)


class MagnitudeNormalizedConv2d(ModulatedConv2d):
    """A modulated convolution that normalizes its input by an EMA of the mean square."""

    magnitude_ema: Tensor

    def __init__(
        self, config: StyleGAN3Config, in_spec: LayerSpec, out_channels: int, kernel_size: int
    ) -> None:
        in_channels = in_spec.channels + config.ray_channels
        super().__init__(config.w_dim, in_channels, out_channels, kernel_size)
        self.register_buffer("magnitude_ema", torch.ones([]))
        self.in_spec = in_spec
        self.clamp = config.clamp

    def prepare_input(
        self, x: Tensor, embed_rays: PluckerEmbedder, options: RenderOptions
    ) -> tuple[list[Tensor], Tensor]:
        """Compute the ray embedding, and update `magnitude_ema` if `options` request it.

        Returns:
            `x` and its ray embedding, if any, and the scalar gain that normalizes them.
        """
        ray_embedding = embed_rays(self.in_spec.sampling_rate, self.in_spec.margin)
        inputs = [x] if ray_embedding is None else [x, ray_embedding]
        if options.updates_magnitude_ema:
            square_sums = torch.stack([part.detach().float().square().sum() for part in inputs])
            mean_square = square_sums.sum() / sum(part.numel() for part in inputs)
            self.magnitude_ema.lerp_(mean_square, options.magnitude_ema_rate)
        return inputs, self.magnitude_ema.rsqrt()


class AliasFreeLayer(MagnitudeNormalizedConv2d):
    """A modulated convolution whose leaky ReLU runs at a higher sampling rate."""

    up_filter: Tensor
    down_filter: Tensor

    def __init__(
        self, config: StyleGAN3Config, in_spec: LayerSpec, out_spec: LayerSpec, radial: bool
    ) -> None:
        kernel_size = 1 if config.radial else 3
        super().__init__(config, in_spec, out_spec.channels, kernel_size)
        lrelu_rate = LRELU_UPSAMPLING * max(in_spec.sampling_rate, out_spec.sampling_rate)
        self.up_factor = lrelu_rate // in_spec.sampling_rate
        self.down_factor = lrelu_rate // out_spec.sampling_rate
        required_size = (out_spec.size - 1) * self.down_factor + 1
        upsampled_size = (in_spec.size + kernel_size - 1) * self.up_factor
        filter_shrinkage = FILTER_SIZE * (self.up_factor + self.down_factor) - 2
        total_padding = required_size - upsampled_size + filter_shrinkage
        pad_before = (total_padding + self.up_factor) // 2
        self.padding = (pad_before, total_padding - pad_before)
        self.register_buffer("up_filter", design_lowpass_filter(in_spec, lrelu_rate))
        self.register_buffer("down_filter", design_lowpass_filter(out_spec, lrelu_rate, radial))

    def forward(
        self, x: Tensor, w: Tensor, embed_rays: PluckerEmbedder, options: RenderOptions
    ) -> Tensor:
        """Map features of `in_spec` and w [N, w_dim] to features of `out_spec`."""
        inputs, input_gain = self.prepare_input(x, embed_rays, options)
        # Demodulation cancels this normalization, which only prevents half-precision overflow.
        styles = normalize_2nd_moment(self.affine(w))
        output_scale = LRELU_GAIN * input_gain * self.compute_demodulation(styles)
        x = self.apply_modulated_conv(
            inputs, styles, output_scale, padding=self.weight.shape[-1] - 1
        )
        x += (LRELU_GAIN * self.bias[:, None, None]).to(x.dtype)
        if x.shape[1] <= CPU_CHANNELS_PER_CHUNK or not x.is_cpu or torch.compiler.is_compiling():
            return self.filtered_lrelu(x)
        chunks = (to_channels_last(chunk, x.dtype) for chunk in x.split(CPU_CHANNELS_PER_CHUNK, 1))
        return torch.cat([self.filtered_lrelu(chunk) for chunk in chunks], dim=1)

    def filtered_lrelu(self, x: Tensor) -> Tensor:
        """Upsample features [N, C, H, W], apply the leaky ReLU and clamp, and downsample."""
        x = upfirdn2d(x, self.up_filter, self.padding, up=self.up_factor)
        x = apply_lrelu_clamp(x, self.clamp)
        return upfirdn2d(x, self.down_filter, padding=(0, 0), down=self.down_factor)


class ToRGBLayer(MagnitudeNormalizedConv2d):
    """The final modulated 1 x 1 convolution, without demodulation or activation."""

    def forward(
        self, x: Tensor, w: Tensor, embed_rays: PluckerEmbedder, options: RenderOptions
    ) -> Tensor:
        """Map features [N, C, H, W] and w [N, w_dim] to float32 images [N, 3, H, W]."""
        inputs, input_gain = self.prepare_input(x, embed_rays, options)
        output_scale = input_gain.expand(x.shape[0], 3) / math.sqrt(self.weight.shape[1])
        rgb = self.apply_modulated_conv(inputs, self.affine(w), output_scale, padding=0).float()
        return OUTPUT_SCALE * clamp_activations(rgb + self.bias[:, None, None], self.clamp)


class StyleGAN3Synthesis(nn.Module):
    """The synthesis network of StyleGAN3-T, or of StyleGAN3-R if `config.radial`."""

    def __init__(self, config: StyleGAN3Config) -> None:
        super().__init__()
        specs = compute_layer_specs(config)
        self.input = SynthesisInput(config.w_dim, specs[0])
        self.layers = nn.ModuleList()
        for index, out_spec in enumerate(specs):
            in_spec = specs[max(index - 1, 0)]
            radial = config.radial and index < config.layers - NUM_CRITICAL_LAYERS
            self.layers.append(AliasFreeLayer(config, in_spec, out_spec, radial))
        self.layers.append(ToRGBLayer(config, specs[-1], out_channels=3, kernel_size=1))
        self.conditioning = config.conditioning
        self.num_ws = 1 + len(self.layers)

    def forward(self, ws: Tensor, camera: Camera, options: RenderOptions) -> Tensor:
        """Synthesize images.

        Args:
            ws: Per-layer ws [N, num_ws, w_dim].
            camera: N cameras.
            options: Compute dtype and magnitude EMA rate.

        Returns:
            Float32 images [N, 3, size, size].
        """
        x = to_channels_last(self.input(ws[:, 0]), options.compute_dtype)
        embed_rays = PluckerEmbedder(camera, self.conditioning)
        for w_index, layer in enumerate(self.layers, start=1):
            x = layer(x, ws[:, w_index], embed_rays, options)
        return x
