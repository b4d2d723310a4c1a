"""The optimized inference path."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from rayshift.core import Camera, Frame, Generator, RenderOptions
from rayshift.core.generator import RadianceField, ViewFunction
from rayshift.ops.batching import get_batch_slices
from rayshift.ops.toolchain import has_compiler
from rayshift.progress import logger
from rayshift.runtime.cuda_graphs import CudaGraphRunner
from rayshift.runtime.device import get_compute_dtype

# A CPU is fastest on batches that fit its cache, and a GPU on large batches.
CPU_PIXELS_PER_BATCH = 2**15
CPU_FP32_PIXELS_PER_BATCH = 2**17  # these convolutions split their inputs themselves
GPU_PIXELS_PER_BATCH = 2**22
MIN_UNBATCHED_SIZE = 48


def accelerate(model: Generator, *, compile: bool = False, skip_empty: bool = True) -> Generator:
    """Return a copy of `model` that renders faster and computes no gradients.

    The copy has the weights as they are now, and computes in bfloat16 if the device is faster in
    it. Its `get_base_model` returns a differentiable float32 model again.

    Args:
        model: Any generator, including an accelerated one.
        compile: Whether to use `torch.compile`. That takes about a minute for each new batch
            size, so it is faster only in long jobs.
        skip_empty: Whether an uncompiled radiance field on a CPU skips empty space. That can lose
            structures thinner than three pixels.
    """
    return AcceleratedGenerator(model, compile=compile, skip_empty=skip_empty)


class _SceneCache:
    """Keeps what the last latent's views share, such as its feature planes."""

    def __init__(self) -> None:
        # Replaced as a whole, so that threads need no lock.
        self.entry: tuple[Tensor, RenderOptions, ViewFunction] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _SceneCache, ()  # a copy starts empty, as the function uses the original's weights

    def bind_latent(self, model: Generator, latent: Tensor, options: RenderOptions) -> ViewFunction:
        """Return `model.bind_latent` for one latent, from the cache if the arguments recur."""
        entry = self.entry
        if entry is None or entry[1] != options or not torch.equal(entry[0], latent):
            latent = latent.clone()
            self.entry = entry = latent, options, model.bind_latent(latent, options)
        return entry[2]


class AcceleratedGenerator(Generator):
    """An inference wrapper with precomputed weights, batch splitting and CUDA graphs."""

    def __init__(self, model: Generator, *, compile: bool, skip_empty: bool) -> None:
        super().__init__(model.config, model.rig)
        self.card = model.card
        self.pose_estimator_state = model.pose_estimator_state
        self.latent_shape = model.latent_shape
        self.latent_parts = model.latent_parts
        self.has_geometry = model.has_geometry
        self.traces_every_pixel = model.traces_every_pixel
        self.has_draft = model.has_draft
        self.uses_dataset_cameras = model.uses_dataset_cameras
        self.needs_camera = model.needs_camera
        self.reframes = model.reframes
        self.uses_cuda_graphs = model.uses_cuda_graphs
        if compile and not has_compiler():
            logger.warning("the model is not compiled, as that needs a C++ compiler and Python.h")
        self.is_compiled = compile and has_compiler()
        self._options = RenderOptions(
            compute_dtype=get_compute_dtype(model.device),
            skip_empty_space=skip_empty and model.device.type == "cpu" and not self.is_compiled,
        )
        self._model = model.copy_frozen(precompute_dtype=self._options.compute_dtype)
        self._reset_graphs()
        self.eval()

    def _reset_graphs(self) -> None:
        self.mapping_runner = CudaGraphRunner(self.uses_cuda_graphs)
        self.render_runner = CudaGraphRunner(self.uses_cuda_graphs)
        self._scene_cache = _SceneCache()

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._reset_graphs()  # `to` moves the weights, and captured graphs hold their old addresses
        return super()._apply(*args, **kwargs)

    @property
    def default_options(self) -> RenderOptions:
        return self._options

    def get_base_model(self) -> Generator:
        return self.copy_frozen()

    def copy_frozen(self, precompute_dtype: torch.dtype | None = None) -> Generator:
        model = self._model.copy_frozen(precompute_dtype)
        model.rig, model.card = self.rig, self.card
        return model

    @torch.no_grad()
    def map_latent(
        self, z: Tensor, truncation: float, truncation_cutoff: int | None = None
    ) -> Tensor:
        return self.mapping_runner(self._model.map_latent, z, truncation, truncation_cutoff)

    @torch.no_grad()
    def render(self, latent: Tensor, camera: Camera, size: int, options: RenderOptions) -> Frame:
        if self._can_reuse_scenes(size, options):
            scene_options = replace(options, is_draft=False)
            views = [
                self._scene_cache.bind_latent(self._model, view_latent, scene_options)(
                    camera[index], size, options.is_draft
                )
                for index, view_latent in enumerate(latent.split(1))
            ]
            return Frame.cat(views)
        is_fp32 = options.compute_dtype == torch.float32
        cpu_pixels = CPU_FP32_PIXELS_PER_BATCH if is_fp32 else CPU_PIXELS_PER_BATCH
        max_pixels = cpu_pixels if self.device.type == "cpu" else GPU_PIXELS_PER_BATCH
        batch_size = max(max_pixels // max(size, 1) ** 2, 1)
        # A compiled method stored on the module would keep the original's weights after deepcopy.
        render_batch: Callable[..., Frame] = self._model.render
        if self.is_compiled:
            render_batch = torch.compile(render_batch, dynamic=False)
        frames = [
            self.render_runner(render_batch, latent[batch], camera[batch], size, options)
            for batch in get_batch_slices(len(latent), batch_size)
        ]
        return Frame.cat(frames)

    def _can_reuse_scenes(self, size: int, options: RenderOptions) -> bool:
        """Whether to render one view at a time, which on a CPU is slower only for small images."""
        is_eager_cpu = self.device.type == "cpu" and not self.is_compiled
        is_small = self.traces_every_pixel and size < MIN_UNBATCHED_SIZE
        is_random = options.noise_mode == "random"
        has_scene = self._model.has_scene or (self.has_draft and options.is_draft)
        return has_scene and is_eager_cpu and not (is_small or is_random)

    def mix(self, first: Tensor, second: Tensor) -> Tensor:
        return self._model.mix(first, second)

    def mean_latent(self) -> Tensor:
        return self._model.mean_latent()

    def get_field(self, latent: Tensor, options: RenderOptions | None = None) -> RadianceField:
        return self._model.get_field(latent, options or self.default_options)
