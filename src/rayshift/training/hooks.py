"""What a user's extra generator losses and callbacks receive."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor

from rayshift.core import Camera, Generator


@dataclass(frozen=True)
class GeneratorBatch:
    """The argument of an extra generator loss: one forward pass of the generator's phase.

    Attributes:
        images: Generated images [N, 3, R, R], nominally in [-1, 1], with gradients. Those of a
            radiance field are patches.
        camera: The N cameras of `images`.
        latent: The N latents of `images`, which `generator(latent, camera)` renders again.
        reals: Whole real images [N, 3, H, W] in [-1, 1]. A StyleGAN renders from their cameras.
        generator: The network that is being trained.
    """

    images: Tensor
    camera: Camera
    latent: Tensor
    reals: Tensor
    generator: Generator


@dataclass(frozen=True)
class TrainingProgress:
    """The argument of a callback, after a training step.

    Attributes:
        step: Number of completed steps.
        kimg: Thousands of real images so far.
        stats: The latest scalar for each log key, on the device. The next step overwrites them.
        generator: The EMA generator. Its center of truncation is that of the last save.
    """

    step: int
    kimg: float
    stats: Mapping[str, Tensor]
    generator: Generator


type GeneratorLoss = Callable[[GeneratorBatch], Tensor]  # returns a weighted scalar
type TrainingCallback = Callable[[TrainingProgress], bool | None]  # True saves the run and stops
