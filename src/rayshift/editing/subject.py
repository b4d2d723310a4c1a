"""The result of an inversion, and its encoding as differences from the base model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from rayshift.core import Camera, Generator, RenderOptions
from rayshift.editing.inversion import get_inversion_resolution
from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.ops.image import gaussian_blur
from rayshift.ops.resample import resize_images
from rayshift.perception.crop_box import CropBox

MAX_STORED_VALUES = 4_500_000  # under 10 MB in float16
MAX_RANK = 1024
# Prefixes of stored tensors. A weight's delta is `change`, or `left @ change` at low rank.
DELTA_PREFIX = "change/"
LEFT_FACTOR_PREFIX = "left/"

THUMBNAIL_RESOLUTION = 32
# Two images are compared in a band of frequencies, in image widths, without their borders.
MATCH_SIGMAS = (0.02, 0.08)
MATCH_MARGIN = 4  # pixels of a thumbnail
MIN_MATCH_CORRELATION = 0.8  # other people reach 0.6, and a reconstruction about 0.96


@dataclass(frozen=True, eq=False)
class InversionResult:
    """A fine-tuned generator, and the inputs from which it reproduces one image."""

    model: Generator = field(repr=False)  # a tuned copy of the base model
    latent: Tensor = field(repr=False)  # [1, ...]
    camera: Camera = field(repr=False)
    crop_box: CropBox | None = None  # the generator's frame in the photo; None if that was aligned
    options: RenderOptions = field(default_factory=RenderOptions, repr=False)
    thumbnail: Tensor | None = field(default=None, repr=False)  # of the image; not in format 1

    @cached_property
    def reconstruction(self) -> Tensor:
        """The view from `camera` at the resolution of the fit, [1, 3, R, R] in about [-1, 1]."""
        return self.render_camera(self.camera)

    def render_view(self, yaw: float = 0.0, pitch: float = 0.0, size: int | None = None) -> Tensor:
        """Render the subject from `camera`, moved by `yaw` and `pitch` degrees.

        Returns:
            Image [1, 3, size, size] in about [-1, 1], on the CPU. `size` defaults to the model's.
        """
        camera = self.model.rig.orbit_camera(self.camera, yaw, pitch)
        return self.render_camera(camera, size or self.model.size)

    @torch.no_grad()
    def render_camera(self, camera: Camera, size: int | None = None) -> Tensor:
        """Like `render_view`, from any `camera`. `size` defaults to the resolution of the fit."""
        size = size or get_inversion_resolution(self.model)
        rgb: Tensor = self.model(self.latent, camera, size, options=self.options).rgb
        return rgb.cpu()

    def check_image(self, image: Tensor) -> None:
        """Raise unless `image` [1, 3, R, R] in [-1, 1] is the one that was inverted.

        It may have been resized, recompressed or color-graded since.
        """
        expected = make_thumbnail(self.reconstruction) if self.thumbnail is None else self.thumbnail
        correlation = correlate_thumbnails(make_thumbnail(image), expected)
        if correlation < MIN_MATCH_CORRELATION:
            raise InvalidInputError(
                f"the subject was made from another photo: the two correlate by {correlation:.2f}, "
                f"less than {MIN_MATCH_CORRELATION}"
            )


def make_thumbnail(image: Tensor) -> Tensor:
    """Reduce `image` [1, 3, R, R] to the gray values [1, 1, 32, 32] that identify it."""
    return resize_images(image.cpu().clamp(-1, 1), THUMBNAIL_RESOLUTION).mean(1, keepdim=True)


def correlate_thumbnails(first: Tensor, second: Tensor) -> float:
    """Return the correlation of two thumbnails' details, which is 1 if they are equal."""
    if torch.allclose(first, second, atol=1 / 128):  # such as two plain images
        return 1.0
    fine, coarse = (gaussian_blur(torch.cat([first, second]), sigma) for sigma in MATCH_SIGMAS)
    details = (fine - coarse)[..., MATCH_MARGIN:-MATCH_MARGIN, MATCH_MARGIN:-MATCH_MARGIN]
    return float(torch.cosine_similarity(details[0].flatten(), details[1].flatten(), dim=0))


def encode_subject(
    result: InversionResult, base_model: Generator, max_values: int = MAX_STORED_VALUES
) -> dict[str, Tensor]:
    """Return the tensors of a subject file: the latent, the camera and float16 weight deltas.

    The deltas are truncated by SVD to the highest rank at which they hold at most `max_values`.
    """
    deltas = get_weight_deltas(result.model, base_model)
    rank = MAX_RANK
    while rank > 1 and sum(_count_stored_values(d, rank) for d in deltas.values()) > max_values:
        rank -= 1
    tensors = {"latent": result.latent, "camera": result.camera.label}
    if result.thumbnail is not None:
        tensors["thumbnail"] = result.thumbnail.half()
    for name, delta in deltas.items():
        if _count_stored_values(delta, rank) == delta.numel():
            tensors[DELTA_PREFIX + name] = delta.half()
        else:
            u, singular_values, vh = torch.linalg.svd(delta.flatten(1), full_matrices=False)
            tensors[LEFT_FACTOR_PREFIX + name] = (u * singular_values)[:, :rank].half()
            tensors[DELTA_PREFIX + name] = vh[:rank].half()
    return tensors


def decode_subject(
    tensors: Mapping[str, Tensor], base_model: Generator, crop_box: CropBox | None
) -> InversionResult:
    """Apply the result of `encode_subject` to a copy of `base_model`."""
    for name in ("latent", "camera"):
        if name not in tensors:
            raise InvalidInputError(f"the tensor {name} is missing")
    model = base_model.copy_frozen()
    for name, weight in model.state_dict().items():
        if DELTA_PREFIX + name not in tensors:
            continue
        delta = tensors[DELTA_PREFIX + name].float()
        with wrap_errors(f"the tensor {DELTA_PREFIX}{name} has the wrong shape", RuntimeError):
            if LEFT_FACTOR_PREFIX + name in tensors:
                delta = tensors[LEFT_FACTOR_PREFIX + name].float() @ delta
            delta = delta.view_as(weight)
        weight += delta.to(weight.device)
    with wrap_errors("the tensor latent has the wrong shape", RuntimeError):
        latent = tensors["latent"].view(1, *model.latent_shape)
    camera = Camera.from_label(tensors["camera"])
    thumbnail = tensors.get("thumbnail")
    if thumbnail is not None:
        with wrap_errors("the tensor thumbnail has the wrong shape", RuntimeError):
            thumbnail = thumbnail.float().view(1, 1, THUMBNAIL_RESOLUTION, THUMBNAIL_RESOLUTION)
    return InversionResult(model, latent.to(model.device), camera, crop_box, thumbnail=thumbnail)


def get_weight_deltas(model: Generator, base_model: Generator) -> dict[str, Tensor]:
    """Return `model` minus `base_model` for each tensor that differs, on the CPU."""
    base_state = base_model.state_dict()
    deltas = {name: (value - base_state[name]).cpu() for name, value in model.state_dict().items()}
    return {name: delta for name, delta in deltas.items() if delta.any()}


def _count_stored_values(delta: Tensor, rank: int) -> int:
    if delta.ndim < 2:
        return delta.numel()
    return min(delta.numel(), rank * (len(delta) + delta[0].numel()))
