"""Rotation of a head that has no face mesh, such as a cat's, by the generator's mean geometry.

The generator's samples define what to look for. Stereo between their views gives the flow of a
typical head, which moves the photo's own pixels.
"""

import math
from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor

from rayshift.core import Camera, Generator, seeded_z
from rayshift.editing.face_editor import MaskPatch
from rayshift.editing.inversion import get_inversion_options
from rayshift.editing.photo_editor import PhotoEdit, prepare_source_images
from rayshift.editing.stereo import match_plane_sweep
from rayshift.editing.subject import InversionResult
from rayshift.editing.turn import FORCE_HINT, Rotation, TurnRefusedError
from rayshift.editing.warp.field import GUESSED_STRETCH
from rayshift.editing.warp.raster import Array
from rayshift.errors import NotApplicableError
from rayshift.media.photo import Photo
from rayshift.ops.image import gaussian_blur, sample_image, smoothstep
from rayshift.ops.resample import make_pixel_grid, resize_images
from rayshift.perception.crop_box import CropBox
from rayshift.perception.template_locator import TemplateLocator

MIN_SCORE = 0.33  # of `TemplateLocator`
MAX_ROTATION = Rotation(yaw=20, pitch=12, roll=15)
SAMPLE_RESOLUTION = 64
SAMPLE_TRUNCATION = 0.8
TEMPLATE_SAMPLE_COUNT = 36
STEREO_PIXELS, MIN_STEREO_SAMPLES = 24 * 64**2, 4  # in total, over the samples of one view
# Lengths in widths of the model's frame.
FLOW_SIGMA = 0.04
PIVOT_RADII = (0.3, 0.45)  # a ring on the head whose mean position is held
FALLOFF_RADII = (0.48, 0.82)  # over which the flow fades to 0
EDGE_FALLOFF = 0.15  # the same at the photo's edge, from which nothing can enter
VIEW_RADII = (0.36, 0.49)  # over which the generator's own view fades out
COLOR_SIGMA = 0.12
MAP_RESOLUTION = 128


def locate_object(model: Generator, pixels: Tensor) -> CropBox:
    """Return the model's frame in the uint8 photo `pixels` [3, H, W]."""
    cameras = model.rig.sample_cameras(TEMPLATE_SAMPLE_COUNT, torch.Generator().manual_seed(0))
    box, score = TemplateLocator(_render_samples(model, cameras), model.device).find_best_box(
        pixels
    )
    if score < MIN_SCORE:
        raise NotApplicableError("nothing like the model's images was found")
    return box


def check_object_rotation(rotation: Rotation) -> None:
    """Refuse a `rotation` at which the warp visibly stretches the head."""
    excess = max(abs(angle) / limit for angle, limit in zip(rotation, MAX_ROTATION, strict=True))
    if excess > 1:
        largest = Rotation(*(math.trunc(round(angle / excess, 3)) for angle in rotation))
        raise TurnRefusedError(
            f"the head would be stretched; a turn by {largest.describe()} would work{FORCE_HINT}"
        )


class ObjectEditor:
    """Turns the head in `crop_box` of a photo, which `model` would see from `camera`."""

    def __init__(self, model: Generator, crop_box: CropBox, camera: Camera, width: int) -> None:
        self._model, self._camera, self._width = model, camera, width
        self._canvas = crop_box.scale(2 * FALLOFF_RADII[1])
        # The canvas's grid in the model's frame, around its center.
        self._offsets = (make_pixel_grid(MAP_RESOLUTION) - 0.5) * 2 * FALLOFF_RADII[1]
        self._flows: dict[tuple[float, float], tuple[Tensor, Tensor]] = {}

    def apply_rotation(
        self,
        photo: Photo,
        rotation: Rotation,
        inversion: InversionResult | None = None,
        fraction: float = 1.0,
    ) -> PhotoEdit:
        """Turn the head in a copy of `photo`, which may have been downscaled.

        Args:
            photo: The photo.
            rotation: The change of the head's angles.
            inversion: A fit whose new view replaces the head. None only warps.
            fraction: The part of `rotation` to apply, for an animation.
        """
        if not any(rotation):
            return PhotoEdit(photo, photo, [], {}, {})
        flow, recentering = self._get_flow(rotation.yaw, rotation.pitch)
        unrolled = self._offsets @ CropBox(0, 0, 1, math.radians(fraction * rotation.roll)).axes
        weight = smoothstep(self._offsets.norm(dim=-1), *FALLOFF_RADII[::-1])[..., None]
        shift = sample_image(flow, unrolled + 0.5)[0].permute(1, 2, 0)
        sources = self._offsets.lerp(unrolled + fraction * shift, weight)
        stretch = 1 / _compute_area_ratio(sources, self._offsets).clamp(min=1e-3)
        maps = [(sources - self._offsets), (weight > 0).float()]
        maps.append(smoothstep(stretch, *GUESSED_STRETCH)[..., None])

        image = prepare_source_images(photo, None).photo.numpy().copy()
        (height, width, _), peak = image.shape, np.iinfo(image.dtype).max
        canvas = self._canvas.resize_image(width / self._width)
        left, top, right, bottom = canvas.get_pixel_bounds(width, height)
        window = np.s_[top:bottom, left:right]
        axes = torch.arange(left, right) + 0.5, torch.arange(top, bottom) + 0.5
        points = torch.stack(torch.meshgrid(*axes, indexing="xy"), dim=-1)
        coords = canvas.to_crop_coords(points)

        def upsample(values: Tensor) -> Array:
            sampled = sample_image(values.permute(2, 0, 1)[None], coords, "bilinear", "zeros")
            return sampled[0].permute(1, 2, 0).numpy()

        offsets, changed, guessed = np.split(upsample(torch.cat(maps, dim=2)), [2, 3], axis=2)
        to_pixels = canvas.axes.numpy() * canvas.side / (2 * FALLOFF_RADII[1])
        insets = points.minimum(torch.tensor([width, height]) - points)
        edge_weight = (
            (insets / (EDGE_FALLOFF * float(np.linalg.norm(to_pixels[0])))).clamp(max=1).numpy()
        )
        indices = (points.numpy() - 0.5 + edge_weight * (offsets @ to_pixels)).astype(np.float32)
        warped = cv2.remap(image, indices, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
        image[window] = np.where(changed > 0, warped, image[window])
        if inversion is not None:
            pixels = torch.from_numpy((image[..., :3] * (255 / peak)).round().astype(np.uint8))
            colors = canvas.extract_crop(pixels.permute(2, 0, 1), 2 * self._model.size, "border")
            layer = upsample(self._render_layer(inversion, rotation, fraction, recentering, colors))
            blended = image[window][..., :3] * (1 - layer[..., 3:]) + peak * layer[..., :3]
            image[window][..., :3] = blended.round().clip(0, peak)
            guessed = np.maximum(guessed, layer[..., 3:])
        result = torch.from_numpy(image)
        edited = replace(
            photo, rgb=result[..., :3], alpha=None if photo.alpha is None else result[..., 3:]
        )
        patch = MaskPatch(window, changed[..., 0], guessed[..., 0])
        return PhotoEdit(photo, edited, [patch], {}, {0: float(inversion is not None)})

    def _render_layer(
        self,
        inversion: InversionResult,
        rotation: Rotation,
        fraction: float,
        recentering: Tensor,
        warped: Tensor,
    ) -> Tensor:
        """Return the generator's view over the canvas, as premultiplied RGBA [R, R, 4]."""
        yaw, pitch, roll = rotation.scale(fraction)
        offsets = (make_pixel_grid(warped.shape[-1]) - 0.5) * 2 * FALLOFF_RADII[1]
        offsets = offsets @ CropBox(0, 0, 1, math.radians(roll)).axes - fraction * recentering
        view = inversion.render_view(yaw, pitch).clamp(-1, 1) / 2 + 0.5
        colors = sample_image(view, offsets + 0.5, "bicubic")
        alpha = smoothstep(offsets.norm(dim=-1), *VIEW_RADII[::-1])[None, None]
        error = gaussian_blur((warped - colors) * alpha, COLOR_SIGMA)
        colors = colors + error / gaussian_blur(alpha, COLOR_SIGMA).clamp(min=1e-6)
        return torch.cat([colors * alpha, alpha], dim=1)[0].permute(1, 2, 0)

    @cached_property
    def _source_views(self) -> Tensor:
        count = max(STEREO_PIXELS // self._model.size**2, MIN_STEREO_SAMPLES)
        return _render_samples(self._model, self._camera.expand(count))

    def _get_flow(self, yaw: float, pitch: float) -> tuple[Tensor, Tensor]:
        """Return the backward flow [1, 2, R, R] of a turn, and the mean shift [2] taken out of it.

        The model's frame follows the face, but in a photo it is the skull that stays.
        """
        if (yaw, pitch) not in self._flows:
            rig, count = self._model.rig, len(self._source_views)
            cameras = rig.orbit_camera(self._camera, yaw, pitch).expand(count)
            views = _render_samples(self._model, cameras)
            coords = match_plane_sweep(
                views, self._source_views, cameras, self._camera.expand(count), rig, pool=True
            )
            grid = make_pixel_grid(SAMPLE_RESOLUTION)
            flow = gaussian_blur((coords[0] - grid).permute(2, 0, 1), FLOW_SIGMA)
            radii = (grid - 0.5).norm(dim=-1)
            mean = flow[:, (radii > PIVOT_RADII[0]) & (radii < PIVOT_RADII[1])].mean(1)
            self._flows[yaw, pitch] = ((flow - mean[:, None, None])[None], mean)
        return self._flows[yaw, pitch]


@torch.no_grad()
def _render_samples(model: Generator, cameras: Camera) -> Tensor:
    """Render one seed from each of N `cameras`, as [N, 3, 64, 64] in [-1, 1] on the CPU."""
    latents = model.latent(seeded_z(range(len(cameras)), model.z_dim), SAMPLE_TRUNCATION)
    batch_size, options = max(STEREO_PIXELS // model.size**2, 1), get_inversion_options(model)
    batches = [
        model(
            latents[start : start + batch_size],
            cameras[start : start + batch_size],
            options=options,
        )
        for start in range(0, len(cameras), batch_size)
    ]
    images = [resize_images(batch.rgb.clamp(-1, 1), SAMPLE_RESOLUTION).cpu() for batch in batches]
    return torch.cat(images)


def _compute_area_ratio(sources: Tensor, grid: Tensor) -> Tensor:
    """Return the Jacobian determinant [R, R] of `sources` [R, R, 2] over the regular `grid`."""
    dy, dx = torch.gradient(sources, spacing=float(grid[0, 1, 0] - grid[0, 0, 0]), dim=(0, 1))
    return dx[..., 0] * dy[..., 1] - dx[..., 1] * dy[..., 0]
