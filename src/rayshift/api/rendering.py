"""Rendering a generator's images, image grids and video frames in batches."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, product
from typing import Literal, NamedTuple, get_args

import torch
from PIL import Image
from torch import Tensor

from rayshift.api.arguments import check_choice
from rayshift.core import Camera, Frame, Generator, seeded_z
from rayshift.core.generator import NO_GEOMETRY_MESSAGE
from rayshift.core.render_options import NoiseMode
from rayshift.core.trajectories import CameraMotion, build_trajectory, interpolate_latents
from rayshift.errors import InvalidInputError, NotApplicableError
from rayshift.media.image_grid import MIN_CELL_SIZE, make_image_grid, make_view_grid
from rayshift.media.images import MAX_PIXELS, tensor_to_pil
from rayshift.media.provenance import Provenance
from rayshift.progress import create_progress_bar

Layer = Literal["rgb", "depth", "opacity"]
Motion = Literal[CameraMotion, "walk"]

PIXELS_PER_BATCH = 2**20
MAX_BATCH_SIZE = 256
PIXELS_PER_VIDEO_BLOCK = 2**25
MAX_VIDEO_BLOCK_FRAMES = 16
MIN_ZOOM = 1e-3
MAX_FRAMING_MAGNITUDE = 1000  # of the zoom, each shift and the roll
# A depth image has this gray level at the center of the rig. It gets brighter by DEPTH_CONTRAST
# over a distance toward the camera that equals the width of the view at that center.
DEPTH_CENTER_LEVEL = 0.6
DEPTH_CONTRAST = 0.7


class ViewAngles(NamedTuple):
    """The position of a camera on a rig, in degrees."""

    yaw: float
    pitch: float


@dataclass(frozen=True)
class Framing:
    """The arguments of `Camera.reframed`."""

    zoom: float = 1.0  # factor on the focal length
    shift: tuple[float, ...] = (0.0, 0.0)  # right and down, in image widths
    roll: float = 0.0  # clockwise, in degrees

    def __post_init__(self) -> None:
        limit = MAX_FRAMING_MAGNITUDE
        if not MIN_ZOOM < self.zoom < limit:
            raise InvalidInputError(f"zoom must be between {MIN_ZOOM} and {limit}, got {self.zoom}")
        if len(self.shift) != 2 or not all(abs(offset) < limit for offset in self.shift):
            raise InvalidInputError(
                f"shift must be two numbers between -{limit} and {limit}, got {self.shift}"
            )
        if not abs(self.roll) < limit:
            raise InvalidInputError(f"roll must be between -{limit} and {limit}, got {self.roll}")

    def reframe_camera(self, camera: Camera) -> Camera:
        return camera.reframed(self.zoom, self.shift, self.roll)


@dataclass(frozen=True)
class ViewRenderer:
    """Renders PIL images from a generator, with fixed rendering settings.

    Attributes:
        model: The generator.
        truncation: The truncation psi that is applied to the latents of seeds.
        resolution: Height and width of the images, in pixels.
        layer: The output to render. Depth and opacity require a model with geometry.
        fixed_latent: A latent [1, ...] to use for every seed, such as that of a subject.
        framing: Zoom, shift and roll of every camera.
        truncation_cutoff: Number of leading ws that `truncation` applies to. None is all.
        noise_mode: The per-pixel noise of a StyleGAN2. None is the model's default.
        is_draft: Whether a model with `has_draft` approximates the images, for a live preview.
        max_batch_size: Limit of the images rendered at once. A low one gives finer progress.
    """

    model: Generator
    truncation: float
    resolution: int
    layer: Layer = "rgb"
    fixed_latent: Tensor | None = None
    framing: Framing = field(default_factory=Framing)
    truncation_cutoff: int | None = None
    noise_mode: NoiseMode | None = None
    is_draft: bool = False
    max_batch_size: int = MAX_BATCH_SIZE

    def __post_init__(self) -> None:
        check_choice("layer", self.layer, get_args(Layer))
        if not 0 < self.resolution <= math.isqrt(MAX_PIXELS):
            raise InvalidInputError(
                f"size must be between 1 and {math.isqrt(MAX_PIXELS)}, got {self.resolution}"
            )
        if not math.isfinite(self.truncation):
            raise InvalidInputError(f"truncation must be a finite number, got {self.truncation}")
        if self.layer != "rgb" and not self.model.has_geometry:
            raise NotApplicableError(NO_GEOMETRY_MESSAGE)
        if self.framing != Framing() and not self.model.reframes:
            raise NotApplicableError("this model was not trained to zoom, shift or roll")

    @property
    def provenance(self) -> Provenance:
        """The origin, license and credit of the images, for their metadata."""
        return Provenance.from_card(self.model.card, is_subject=self.fixed_latent is not None)

    def get_latents(self, seeds: Iterable[int]) -> Tensor:
        """Return the truncated latents [N, ...] of N seeds, or `fixed_latent` if it is set."""
        if self.fixed_latent is not None:
            return self.fixed_latent
        z = seeded_z(seeds, self.model.z_dim)
        return self.model.latent(z, self.truncation, self.truncation_cutoff)

    def build_cameras(self, views: Sequence[ViewAngles]) -> Camera:
        """Build one camera for each of `views`, with `framing` applied."""
        yaws, pitches = zip(*views, strict=True)
        return self.framing.reframe_camera(self.model.rig.camera(yaws, pitches))

    def check_grid_size(self, image_count: int) -> None:
        """Raise `InvalidInputError` if a grid of `image_count` images would exceed MAX_PIXELS."""
        max_count = MAX_PIXELS // max(self.resolution, MIN_CELL_SIZE) ** 2
        if image_count > max_count:
            raise InvalidInputError(
                f"{image_count} images are too many to hold in memory (at most {max_count} at this "
                "size); write them to a directory"
            )

    def render_images(
        self, render_inputs: Iterable[tuple[Tensor, Camera]]
    ) -> Iterator[Image.Image]:
        """Render one image for each pair of a latent [1, ...] and a camera, in batches."""
        pixels_per_image = max(self.resolution**2, PIXELS_PER_BATCH // self.max_batch_size)
        batch_size = max(PIXELS_PER_BATCH // pixels_per_image, 1)
        options = replace(self.model.default_options, is_draft=self.is_draft)
        for batch in batched(render_inputs, batch_size, strict=False):
            latents, cameras = zip(*batch, strict=True)
            latent, camera = torch.cat(latents), Camera.cat(cameras)
            frame = self.model(
                latent, camera, self.resolution, noise_mode=self.noise_mode, options=options
            )
            yield from map(tensor_to_pil, self._visualize_layer(frame).cpu())

    def render_views(
        self, seeds: Sequence[int], views: Sequence[ViewAngles]
    ) -> Iterable[Image.Image]:
        """Render every view of the first seed, then of the second, and so on."""
        cameras = self.build_cameras(views)
        view_cameras = [cameras[index] for index in range(len(views))]
        latent_batches = map(self.get_latents, batched(seeds, MAX_BATCH_SIZE, strict=False))
        latents = (latent for batch in latent_batches for latent in batch.split(1))
        inputs = ((latent, camera) for latent in latents for camera in view_cameras)
        image_count = len(seeds) * len(views)
        return create_progress_bar(self.render_images(inputs), "rendering", total=image_count)

    def _visualize_layer(self, frame: Frame) -> Tensor:
        """Return `layer` of `frame` as images [N, 3 or 1, R, R] in [-1, 1]."""
        if self.layer == "rgb":
            return frame.rgb
        assert frame.depth is not None and frame.opacity is not None
        if self.layer == "opacity":
            return 2 * frame.opacity - 1
        rig = self.model.rig
        offset_in_view_widths = (rig.radius[1] - frame.depth) * rig.focal / rig.radius[1]
        gray_level = DEPTH_CENTER_LEVEL + offset_in_view_widths * DEPTH_CONTRAST
        return 2 * frame.opacity * gray_level.clamp(0, 1) - 1


def check_has_camera(model: Generator, parameter: str) -> None:
    """Raise `NotApplicableError`, naming `parameter`, if `model` is unconditional."""
    if not model.needs_camera:
        raise NotApplicableError(f"{parameter} does not apply: this model has no camera to move")


def render_view_grid(
    renderer: ViewRenderer, seeds: Sequence[int], views: Sequence[ViewAngles]
) -> Image.Image:
    """Render a labeled grid with a row for each seed and a column for each view."""
    renderer.check_grid_size(len(seeds) * len(views))
    return make_view_grid(
        list(renderer.render_views(seeds, views)),
        seeds,
        views if renderer.model.needs_camera else None,
        label_seeds=renderer.fixed_latent is None,
    )


def render_mixed_images(
    renderer: ViewRenderer, seeds: Sequence[int], view: ViewAngles
) -> list[Image.Image]:
    """Render each ordered pair of seeds, which give the first and second part of the latent."""
    renderer.check_grid_size(len(seeds) ** 2)
    model, camera = renderer.model, renderer.build_cameras([view])
    latent_pairs = product(renderer.get_latents(seeds).split(1), repeat=2)
    return list(renderer.render_images((model.mix(*pair), camera) for pair in latent_pairs))


def render_mixing_grid(
    renderer: ViewRenderer, seeds: Sequence[int], view: ViewAngles
) -> Image.Image:
    """Render a style mixing grid: rows give the first part of the latent, columns the second."""
    row_part, column_part = renderer.model.latent_parts
    return make_image_grid(
        render_mixed_images(renderer, seeds, view),
        num_columns=len(seeds),
        row_labels=[f"{row_part} {seed}" for seed in seeds],
        column_labels=[f"{column_part} {seed}" for seed in seeds],
    )


def render_video_frames(
    renderer: ViewRenderer,
    seeds: Sequence[int],
    view: ViewAngles,
    motion: Motion,
    vary: str | None,
    num_frames: int,
) -> Iterator[Image.Image]:
    """Render the frames of a looping video.

    Args:
        renderer: The model and rendering settings.
        seeds: For "walk", the keyframes. For a camera motion, the tiles of each frame.
        view: The angles that `motion` does not change.
        motion: A camera trajectory, or "walk" to interpolate between the latents of `seeds`.
        vary: For "walk", the one of `model.latent_parts` to interpolate. None interpolates both.
        num_frames: Length of the loop, in frames.
    """
    model = renderer.model
    check_choice("motion", motion, get_args(Motion))
    if vary is not None and vary not in model.latent_parts:
        raise InvalidInputError(f"vary must be {' or '.join(model.latent_parts)}, got {vary!r}")
    if motion != "walk":
        if vary is not None:
            raise InvalidInputError(f"vary requires motion to be 'walk', got {motion!r}")
        check_has_camera(model, f"motion {motion!r}")
    renderer.check_grid_size(len(seeds))

    latents = renderer.get_latents(seeds)
    if motion == "walk":
        keyframes = latents if vary is None else _vary_latent_part(model, latents, vary)
        camera = renderer.build_cameras([view])
        tile_count = 1
        tiles = renderer.render_images(
            (interpolate_latents(keyframes, index / num_frames), camera)
            for index in range(num_frames)
        )
    else:
        trajectory = build_trajectory(model.rig, motion, num_frames, view.yaw, view.pitch)
        cameras = renderer.framing.reframe_camera(trajectory)
        tile_count = len(seeds)
        tiles = _render_trajectory_tiles(renderer, latents, cameras)
    num_columns = math.ceil(math.sqrt(tile_count))
    for frame_tiles in batched(tiles, tile_count, strict=True):
        yield make_image_grid(frame_tiles, num_columns, gap=0)


def _render_trajectory_tiles(
    renderer: ViewRenderer, latents: Tensor, cameras: Camera
) -> Iterator[Image.Image]:
    """Yield the image of each latent from the first camera, then from the second, and so on."""
    # Within a block of frames the latent varies slowest, so that a model can reuse its planes.
    pixels_per_frame = len(latents) * renderer.resolution**2
    block_length = min(max(PIXELS_PER_VIDEO_BLOCK // pixels_per_frame, 1), MAX_VIDEO_BLOCK_FRAMES)
    for indices in batched(range(len(cameras)), block_length, strict=False):
        block_cameras = [cameras[index] for index in indices]
        images = list(renderer.render_images(product(latents.split(1), block_cameras)))
        for offset in range(len(indices)):
            yield from images[offset :: len(indices)]


def _vary_latent_part(model: Generator, latents: Tensor, part: str) -> Tensor:
    """Keep `part` of each of `latents` [N, ...], and take the other part from the first one."""
    constant = latents[:1].expand_as(latents)
    if part == model.latent_parts[0]:
        return model.mix(latents, constant)
    return model.mix(constant, latents)
