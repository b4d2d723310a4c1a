"""Inversion of faces in a photo, and their new views."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rayshift.config.inversion import InversionConfig, Quality
from rayshift.core import Camera, Generator
from rayshift.editing.aligned import invert_aligned
from rayshift.editing.generator_view import PlacedImage
from rayshift.editing.inversion import (
    PSEUDO_VIEW_WEIGHT,
    Target,
    finetune_generator,
    get_inversion_options,
    get_inversion_resolution,
    get_pseudo_view_angles,
    optimize_pivot,
)
from rayshift.editing.subject import InversionResult, make_thumbnail
from rayshift.editing.warp.field import GUESSED_STRETCH, Warp, compute_warp
from rayshift.editing.warp.head import Head
from rayshift.editing.warp.matting import NETWORK_RESOLUTION
from rayshift.editing.warp.raster import sample_map, smoothstep, transform_coords
from rayshift.ops import image as image_ops
from rayshift.ops.resample import make_pixel_grid, resize_images
from rayshift.perception.alignment import compute_alignment_box, estimate_camera
from rayshift.perception.crop_box import CropBox
from rayshift.perception.faces import Face
from rayshift.perception.tflite import load_tflite_model

MAX_BATCH_SIZE = 4
MAX_BATCH_PIXELS = 256**2  # one larger image already saturates a device
# Standard deviations in widths of the generator's frame.
SEEN_EROSION_SIGMA = 0.012
ERROR_BLUR_SIGMA = 0.03
MAX_WARPED_YAW = 40.0  # degrees of a turn; the warp is no guide beyond it


class _AlignedFace(NamedTuple):
    crop_box: CropBox
    image: Tensor  # [1, 3, R, R] in [-1, 1]
    camera: Camera


def get_face_batch_size(base_model: Generator, quality: Quality) -> int:
    """Return how many faces one call of `invert_faces` should take."""
    if quality == "paper":
        return 1
    return max(
        min(MAX_BATCH_PIXELS // get_inversion_resolution(base_model) ** 2, MAX_BATCH_SIZE), 1
    )


@torch.enable_grad()
def invert_faces(
    base_model: Generator,
    pixels: Tensor,
    heads: Sequence[Head],
    quality: Quality,
    config: InversionConfig,
) -> list[InversionResult]:
    """Fit a copy of `base_model` to a batch of faces.

    Args:
        base_model: Generator whose rig names a face crop. It is not changed.
        pixels: The photo [3, H, W], uint8.
        heads: The fitted heads of the faces.
        quality: With "fast", the faces share one tuned copy, which is faster than one each.
        config: Schedules of the inversion.
    """
    faces = [_align_face(base_model, pixels, head.face) for head in heads]
    if quality == "paper":
        return [
            replace(invert_aligned(base_model, image, camera, quality, config), crop_box=crop_box)
            for crop_box, image, camera in faces
        ]
    model = base_model.copy_frozen()
    resolution, options = get_inversion_resolution(model), get_inversion_options(model)
    initial_boxes, initial_images, cameras = zip(*faces, strict=True)
    pivot = optimize_pivot(model, torch.cat(initial_images), Camera.cat(cameras), config)
    boxes = [box.select_window(w) for box, w in zip(initial_boxes, pivot.window, strict=True)]
    images = [2 * box.extract_crop(pixels, resolution) - 1 for box in boxes]
    results = [
        InversionResult(
            model, latent[None], pivot.camera[i], boxes[i], options, make_thumbnail(images[i])
        )
        for i, latent in enumerate(pivot.latent)
    ]
    if config.tuning_steps == 0:
        return results
    pseudo_views = []
    if model.needs_camera and not model.has_geometry:
        views_by_face = map(_build_pseudo_views, results, heads, images, strict=True)
        pseudo_views = [
            Target.cat(views, model.device) for views in zip(*views_by_face, strict=True)
        ]
    target = Target.from_images(torch.cat(images), pivot.camera)
    finetune_generator(model, pivot.latent, target, config, pseudo_views)
    return results


def render_turned_view(inversion: InversionResult, warp: Warp) -> PlacedImage:
    """Render the generator's view of the head after `warp`, and place it in the photo."""
    crop_box, camera = _get_turned_frame(inversion, warp)
    return PlacedImage(inversion.render_camera(camera), crop_box)


def _get_turned_frame(inversion: InversionResult, warp: Warp) -> tuple[CropBox, Camera]:
    """Return the generator's crop box and camera for the turned face.

    A face crop follows the eyes and mouth, so it takes up most of a roll. The rest, which EG3D's
    cameras hold, also changes with yaw and pitch. The inversion's refinements of both are kept.
    """
    crop_box, model = inversion.crop_box, inversion.model
    assert crop_box is not None
    faces = (warp.head.face, warp.face)
    (before, camera_before), (after, camera_after) = (_locate_face(model, face) for face in faces)
    turned_box = CropBox(
        x=crop_box.x + after.x - before.x,
        y=crop_box.y + after.y - before.y,
        side=crop_box.side * after.side / before.side,
        angle=crop_box.angle + after.angle - before.angle,
    )
    pose = camera_after.pose @ torch.linalg.inv(camera_before.pose) @ inversion.camera.pose
    return turned_box, Camera(pose, inversion.camera.intrinsics)


def _locate_face(model: Generator, face: Face) -> tuple[CropBox, Camera]:
    rig = model.rig
    assert rig.crop is not None
    crop_box = compute_alignment_box(face, rig.crop)
    if model.has_geometry and not model.uses_dataset_cameras:  # only angles apply in its frame
        return crop_box, rig.camera(face.yaw, face.pitch)
    return crop_box, estimate_camera(face, crop_box, rig.crop)


def _align_face(model: Generator, pixels: Tensor, face: Face) -> _AlignedFace:
    crop_box, camera = _locate_face(model, face)
    image = 2 * crop_box.extract_crop(pixels, get_inversion_resolution(model)) - 1
    return _AlignedFace(crop_box, image, camera)


def _build_pseudo_views(untuned: InversionResult, head: Head, image: Tensor) -> list[Target]:
    """Return targets from other cameras, which keep the generator turning while it is tuned.

    A target is the warped photo only where that shows the person well. Everywhere else it is the
    untuned generator's own view, with the photo's colors, so the warp's errors are not learned.
    """
    assert untuned.crop_box is not None
    reconstruction, targets = untuned.render_camera(untuned.camera), []
    for yaw, pitch in get_pseudo_view_angles(untuned.model.rig, untuned.camera, MAX_WARPED_YAW):
        warp = compute_warp(head, yaw, pitch, is_draft=True)
        crop_box, camera = _get_turned_frame(untuned, warp)
        points = crop_box.to_image_coords(make_pixel_grid(image.shape[-1]))
        sources = warp.get_source_coords(points.numpy())
        (warped, inside), (carried, _) = (
            PlacedImage(rgb, untuned.crop_box).sample(sources) for rgb in (image, reconstruction)
        )
        coords = transform_coords(sources, head.photo_to_canvas)
        is_unstretched = 1 - smoothstep(sample_map(warp.stretch, coords), *GUESSED_STRETCH)
        person = sample_map(head.matte, coords)
        seen = inside * person * is_unstretched
        maps = torch.from_numpy(np.dstack([2 * warped - 1, 2 * (warped - carried), seen, person]))
        photo, error, weight, person_weight = maps.permute(2, 0, 1)[None].split([3, 3, 1, 1], dim=1)
        weight = image_ops.gaussian_blur(weight, SEEN_EROSION_SIGMA)
        weight = image_ops.smoothstep(weight, 0.6, 0.95)
        own = untuned.render_camera(camera)
        # The person and the background are corrected separately, or their colors would mix.
        person_error, background_error = (
            image_ops.gaussian_blur(image_ops.inpaint_push_pull(error, mask), ERROR_BLUR_SIGMA)
            for mask in (weight, (person_weight < 0.05).float())
        )
        own = own + background_error.lerp(person_error, _segment_view(own, untuned.model.device))
        targets.append(
            Target(own.lerp(photo, weight), camera, torch.full_like(weight, PSEUDO_VIEW_WEIGHT))
        )
    return targets


@torch.no_grad()
def _segment_view(view: Tensor, device: torch.device) -> Tensor:
    """Return the person's matte [1, 1, R, R] in a generated `view` [1, 3, R, R] in [-1, 1]."""
    image = resize_images(view.clamp(-1, 1) / 2 + 0.5, NETWORK_RESOLUTION)
    (matte,) = load_tflite_model("person_mask", str(device))(image)
    return resize_images(matte, view.shape[-1]).clamp(0, 1)
