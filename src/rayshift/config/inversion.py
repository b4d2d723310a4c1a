"""Settings of GAN inversion."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from pydantic import Field, StrictBool, StrictInt

from rayshift.config.base import Config

Quality = Literal["fast", "paper"]


class InversionConfig(Config):
    """Schedules of pivotal tuning. The `pti_*` settings apply to quality "paper" only."""

    pivot_steps: StrictInt = Field(default=10, ge=0)
    """Steps that optimize the latent, camera and crop. An aligned image takes three times as
    many, and an unknown camera doubles the number."""
    pivot_lr: float = Field(default=0.15, gt=0)
    """Initial learning rate of those steps, in standard deviations of the latent."""
    tuning_steps: StrictInt = Field(default=50, ge=0)
    """Steps that fine-tune the weights. GRAF and tri-plane models take five times as many."""
    tuning_lr: float = Field(default=0.01, gt=0)
    """Peak learning rate of fine-tuning, relative to the root mean square of each weight. A
    higher rate fits the image more closely, but blurs distant views. Adam, where it replaces
    Shampoo, takes 4.5 times this rate."""
    shampoo: StrictBool = True
    """Whether a StyleGAN's convolution kernels are fine-tuned with Shampoo in place of Adam."""
    pti_pivot_steps: StrictInt = Field(default=450, ge=0)
    """Steps that project the image into W."""
    pti_pivot_lr: float = Field(default=0.01, gt=0)
    """Peak learning rate of the projection."""
    pti_tuning_steps: StrictInt = Field(default=350, ge=0)
    """Maximum number of steps that fine-tune the generator's weights."""
    pti_tuning_lr: float = Field(default=3e-4, gt=0)
    """Learning rate of fine-tuning."""
    pti_lpips_threshold: float = Field(default=0.06, ge=0)
    """LPIPS distance at which fine-tuning stops early."""


_default_configs = [InversionConfig()]  # a stack, whose last entry is in effect


def get_default_inversion_config() -> InversionConfig:
    """Return the configuration of inversions that are not given one."""
    return _default_configs[-1]


@contextmanager
def use_default_inversion_config(config: InversionConfig) -> Iterator[None]:
    """Make `config` the default in all threads of this process, for the duration of the block."""
    _default_configs.append(config)
    try:
        yield
    finally:
        _default_configs.pop()
