"""Per-call options of a generator's forward pass."""

from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from rayshift.errors import InvalidInputError

NoiseMode = Literal["const", "random", "none"]
NOISE_MODES = get_args(NoiseMode)


@dataclass(frozen=True)
class RenderOptions:
    """Options of one render. A generator ignores those that do not apply to its architecture.

    A scheduled value may be a 0-dim tensor. Updating that tensor in place changes the value
    without a new CUDA graph capture or compilation.

    Attributes:
        compute_dtype: Dtype of the compute-heavy layers. Weights and outputs stay float32.
        noise_mode: StyleGAN2's per-pixel noise: the stored maps ("const"), new maps for every
            image ("random"), or no noise ("none"). None selects "random" in training mode and
            "const" in evaluation mode.
        density_noise_std: Standard deviation of the Gaussian noise that a radiance field adds to
            its raw density. Early in training, this keeps the field from collapsing to empty space.
        magnitude_ema_rate: Weight (1 - beta) of this batch in the update of StyleGAN3's
            `magnitude_ema` buffers. The buffers are updated in place.
        skip_empty_space: Whether a radiance field evaluates only the samples that a low-resolution
            pass finds occupied and visible.
        is_draft: Whether to approximate the image for an interactive preview, which a model with
            `has_draft` does much faster.
    """

    compute_dtype: torch.dtype = torch.float32
    noise_mode: NoiseMode | None = None
    density_noise_std: float | Tensor = 0.0
    magnitude_ema_rate: float | Tensor = 0.0
    skip_empty_space: bool = False
    is_draft: bool = False

    def __post_init__(self) -> None:
        if self.noise_mode is not None and self.noise_mode not in NOISE_MODES:
            raise InvalidInputError(
                f"noise_mode must be one of {', '.join(NOISE_MODES)}, got {self.noise_mode!r}"
            )

    @property
    def adds_density_noise(self) -> bool:
        return _may_be_nonzero(self.density_noise_std)

    @property
    def updates_magnitude_ema(self) -> bool:
        return _may_be_nonzero(self.magnitude_ema_rate)


def _may_be_nonzero(value: float | Tensor) -> bool:
    """A tensor always counts as nonzero, because reading it would synchronize with the device."""
    return isinstance(value, Tensor) or value != 0
