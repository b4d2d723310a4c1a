"""The interface that all generator architectures implement."""

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rayshift.core.camera import Camera
from rayshift.core.frame import Frame
from rayshift.core.nvidia_keywords import explain_nvidia_keywords
from rayshift.core.render_options import NoiseMode, RenderOptions
from rayshift.core.rig import Rig
from rayshift.errors import InvalidInputError, NotApplicableError

MAX_SEED = 2**32 - 1
MAX_RENDER_SIZE = 4096
NO_GEOMETRY_MESSAGE = (
    "a StyleGAN synthesizes each view in 2D, so it has no depth or mesh; "
    "use a radiance field (presets graf-* and triplane-*)"
)


# Maps world points [N, R, S, 3] (R rays, S samples each) and unit ray directions [N, R, 3] to
# density [N, R, S] and color [N, R, S, 3] in [0, 1].
FieldFunction = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


# Renders fixed latents, given their cameras, the output size and `RenderOptions.is_draft`.
ViewFunction = Callable[[Camera, int, bool], Frame]


class RadianceField(NamedTuple):
    """The 3D scenes of a batch of latents.

    Attributes:
        evaluate: Returns density and color at given points.
        bounding_radius: Distance from `rig.center` within which the field was trained.
    """

    evaluate: FieldFunction
    bounding_radius: float


@dataclass(frozen=True)
class ModelCard:
    """Provenance and license of a model's weights. The field names are stored in model files."""

    data: str = ""  # name of the training data set
    licence: str = ""
    credit: str = ""  # attribution that the license requires
    preset: str = ""
    kimg: float = 0.0  # training length, in thousands of real images
    source: str = ""  # the model that this one was converted or fine-tuned from
    # Pretrained networks in its training loss, as in "resnet18, dinov2". An empty value is not
    # stored, because 0.1 refuses a file with a key that it does not know.
    trained_against: str = field(default="", metadata={"exclude_if": operator.not_})


def seeded_z(seeds: Iterable[int], z_dim: int) -> Tensor:
    """Sample one z per seed, with the same values as the official StyleGAN scripts.

    Args:
        seeds: N integers in [0, 2**32 - 1].
        z_dim: Dimension of z.

    Returns:
        Standard normal float32 samples [N, z_dim] on the CPU.
    """
    samples = []
    for seed in seeds:
        if not 0 <= seed <= MAX_SEED:
            raise InvalidInputError(f"seed must be between 0 and {MAX_SEED}, got {seed}")
        samples.append(np.random.RandomState(seed).randn(z_dim))
    return torch.from_numpy(np.stack(samples)).float()


def check_render_size(size: int) -> None:
    """Raise `InvalidInputError` unless a model with geometry can render `size` pixels."""
    if not 0 < size <= MAX_RENDER_SIZE:
        raise InvalidInputError(f"size must be between 1 and {MAX_RENDER_SIZE}, got {size}")


class Generator(nn.Module, ABC):
    """Renders images from latents and cameras.

    A latent is a tensor [N, *latent_shape]. Callers may index, repeat, interpolate and optimize
    it, but its contents depend on the architecture. Everything that varies between renders, such
    as the compute dtype, is passed to the call in `RenderOptions`.

    Attributes:
        config: Architecture configuration.
        rig: Camera parameterization and trained range.
        card: Provenance of the weights.
        pose_estimator_state: State dict of the network that labeled the training images with
            cameras. Empty if the data set had its own cameras.
        z_dim: Dimension of z.
        size: Trained resolution, in pixels.
        latent_shape: Shape of one latent.
        latent_parts: Display names of what `mix` takes from its first and second argument.
        has_geometry: Whether the model renders depth and opacity, at any size.
        traces_every_pixel: Whether no 2D network determines the detail, so that a small render is
            cheap and fitting one fits the whole model.
        has_scene: Whether `bind_latent` does work that several views can share.
        has_draft: Whether `RenderOptions.is_draft` makes further views of a latent faster, in
            an accelerated model on a CPU.
        uses_dataset_cameras: Whether the model's world frame is that of its data set's labels.
        needs_camera: Whether the image depends on the camera.
        reframes: Whether the image follows the zoom, shift and roll of `Camera.reframed`.
        uses_cuda_graphs: Whether accelerated rendering and fine-tuning replay CUDA graphs. It is
            false for architectures whose capture has not been tested on a GPU.
    """

    latent_shape: tuple[int, ...]
    latent_parts: tuple[str, str]
    has_geometry = False
    traces_every_pixel = False
    has_scene = False
    has_draft = False
    uses_dataset_cameras = False
    needs_camera = True
    reframes = False
    uses_cuda_graphs = True

    def __init__(self, config: Any, rig: Rig) -> None:
        super().__init__()
        self.config = config
        self.rig = rig
        self.card = ModelCard()
        self.pose_estimator_state: dict[str, Tensor] = {}
        self.z_dim: int = config.z_dim
        self.size: int = config.size

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def default_options(self) -> RenderOptions:
        """The options of a call that passes none."""
        return RenderOptions()

    @explain_nvidia_keywords
    def latent(
        self, z: Any, truncation: float = 1.0, truncation_cutoff: int | None = None
    ) -> Tensor:
        """Map z to latents.

        Args:
            z: Array-like [N, z_dim] of standard normal samples.
            truncation: Truncation psi. Values below 1 trade diversity for quality.
            truncation_cutoff: Number of leading (coarse) ws to truncate; None truncates all.
                GRAF and tri-plane models have no per-layer ws.

        Returns:
            Latents [N, *latent_shape] on the model's device.
        """
        z = torch.as_tensor(z, dtype=torch.float32, device=self.device)
        if z.shape[1:] != (self.z_dim,):
            raise InvalidInputError(f"z must have shape [N, {self.z_dim}], got {list(z.shape)}")
        if truncation_cutoff is not None:
            if len(self.latent_shape) == 1:
                raise NotApplicableError(
                    f"truncation_cutoff needs per-layer latents, which a {self.config.family} "
                    "model does not have"
                )
            if not isinstance(truncation_cutoff, int | np.integer) or truncation_cutoff < 0:
                raise InvalidInputError(
                    f"truncation_cutoff must be a non-negative integer, got {truncation_cutoff!r}"
                )
        return self.map_latent(z, truncation, truncation_cutoff)

    @explain_nvidia_keywords
    def forward(
        self,
        latent: Tensor,
        camera: Camera | Tensor | None = None,
        size: int | None = None,
        *,
        noise_mode: NoiseMode | None = None,
        options: RenderOptions | None = None,
    ) -> Frame:
        """Render each latent from its camera. A batch of one is broadcast to the other's size.

        Args:
            latent: Latents [N, *latent_shape], as `latent` returns them.
            camera: N cameras or their labels [N, 25]. None is allowed unless `needs_camera`.
            size: Output resolution in pixels. One other than `size` needs `has_geometry`.
            noise_mode: "const", "random" or "none". Overrides `options.noise_mode`.
            options: Render options; `default_options` if None.

        Returns:
            N float32 images on the model's device.
        """
        options = options or self.default_options
        if noise_mode is not None:
            options = replace(options, noise_mode=noise_mode)
        latent, camera = self.broadcast_inputs(latent, camera)
        return self.render(latent, camera, self.size if size is None else size, options)

    def broadcast_inputs(
        self, latent: Tensor, camera: Camera | Tensor | None
    ) -> tuple[Tensor, Camera]:
        """Validate the inputs of `forward` and broadcast them to one batch on `device`."""
        if latent.shape[1:] != self.latent_shape:
            is_z = latent.shape[1:] == (self.z_dim,)
            raise InvalidInputError(
                f"latent must have shape [N, {', '.join(map(str, self.latent_shape))}], "
                f"got {list(latent.shape)}" + ("; map z with model.latent(z) first" if is_z else "")
            )
        camera = self._resolve_camera(camera)
        if len(latent) == 1:
            latent = latent.expand(len(camera), *latent.shape[1:])
        return latent.to(self.device), camera.expand(len(latent)).to(self.device)

    def _resolve_camera(self, camera: Camera | Tensor | None) -> Camera:
        if isinstance(camera, Camera):
            return camera
        # NVIDIA's scripts pass an empty label [N, 0] to an unconditional model.
        if camera is not None and torch.as_tensor(camera).numel() > 0:
            return Camera.from_label(camera)
        if self.needs_camera:
            raise InvalidInputError("this model needs a camera, such as model.rig.camera()")
        return self.rig.camera()

    def bind_latent(self, latent: Tensor, options: RenderOptions) -> ViewFunction:
        """Compute what depends only on N latents, such as feature planes, for many views."""

        def render_view(camera: Camera, size: int, is_draft: bool) -> Frame:
            return self.render(latent, camera, size, replace(options, is_draft=is_draft))

        return render_view

    def mean_latent(self) -> Tensor:
        """Return the center of truncation [1, *latent_shape], where inversion starts."""
        return self.latent(torch.zeros(1, self.z_dim), truncation=0.0)

    def get_tunable_parameters(self, include_coarse: bool = True) -> list[nn.Parameter]:
        """Return the parameters that pivotal tuning may change.

        Args:
            include_coarse: Whether to include the low-resolution layers, which fitting fine
                detail does not need.
        """
        return list(self.parameters())

    def get_field(self, latent: Tensor, options: RenderOptions | None = None) -> RadianceField:
        """Return the 3D scenes of latents [N, *latent_shape]. Requires `has_geometry`."""
        raise NotApplicableError(NO_GEOMETRY_MESSAGE)

    def get_base_model(self) -> Generator:
        """Return the differentiable model to save, hash, train, invert or export.

        That is the model itself, unless it is an inference wrapper such as `accelerate` returns.
        """
        return self

    def copy_frozen(self, precompute_dtype: torch.dtype | None = None) -> Generator:
        """Return a deep copy of the base model in evaluation mode, with `requires_grad` off.

        Args:
            precompute_dtype: If given, the copy also caches the tensors that depend only on its
                weights, for rendering in this compute dtype. Its weights must then not change.
        """
        model = copy.deepcopy(self).eval().requires_grad_(False)
        model._precompute_weights(precompute_dtype)
        return model

    def _precompute_weights(self, compute_dtype: torch.dtype | None) -> None:
        """Cache the tensors that depend only on the weights, or with None discard them."""

    def update_w_avg(self, camera: Camera) -> None:
        """Re-estimate the center of truncation after training, from one fixed z per camera."""

    @abstractmethod
    def map_latent(
        self, z: Tensor, truncation: float, truncation_cutoff: int | None = None
    ) -> Tensor:
        """Implement `latent` for validated arguments on the model's device."""

    @abstractmethod
    def render(self, latent: Tensor, camera: Camera, size: int, options: RenderOptions) -> Frame:
        """Implement `forward` for inputs that `broadcast_inputs` returned."""

    @abstractmethod
    def mix(self, first: Tensor, second: Tensor) -> Tensor:
        """Combine the structure of `first` with the appearance of `second`.

        Args:
            first: Latents [N, *latent_shape] that supply `latent_parts[0]`.
            second: Latents [N, *latent_shape] that supply `latent_parts[1]`.

        Returns:
            Latents [N, *latent_shape].
        """
