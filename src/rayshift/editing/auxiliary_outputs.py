"""The files that `also` writes beside an edited photo."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image, ImageOps

from rayshift.editing.photo_editor import PhotoEdit
from rayshift.media.image_grid import make_image_grid
from rayshift.media.photo import Photo, SourceEncoding
from rayshift.media.provenance import EDITED
from rayshift.media.video import write_video
from rayshift.progress import create_progress_bar

AuxiliaryOutput = Literal["layer", "mask", "guessed", "compare", "wiggle"]
# Renders a fraction, 0 to 1, of every turn, with a limit of the longer side in pixels.
type FrameRenderer = Callable[[float, int], Photo]

MAX_THUMBNAIL_SIZE = 720
WIGGLE_STEPS = 12  # frames from the original to the full rotation
WIGGLE_CYCLES = 3
WIGGLE_FPS = 20


def get_auxiliary_path(kind: AuxiliaryOutput, output_path: Path) -> Path:
    suffix = ".mp4" if kind == "wiggle" else ".png"
    return output_path.with_name(f"{output_path.stem}.{kind}{suffix}")


def build_auxiliary_image(kind: AuxiliaryOutput, edit: PhotoEdit) -> Photo:
    """Return the image of any `kind` but "wiggle"."""
    if kind == "compare":
        images = [_make_thumbnail(photo.to_pil()) for photo in (edit.original, edit.edited)]
        grid = make_image_grid(images, num_columns=2, column_labels=("before", "after"))
        return edit.edited.with_image(grid, keep_alpha=False)
    mask = edit.compute_mask("guessed" if kind == "guessed" else "changed")[..., None]
    if kind != "layer":
        return Photo.from_array(mask)
    # The edit's feathered edge is in its colors, so over the original the layer gives the result.
    photo = edit.edited
    dtype = photo.rgb.numpy().dtype
    opacity = np.iinfo(dtype).max if photo.alpha is None else photo.alpha.numpy()
    alpha = torch.from_numpy(np.where(mask > 0, opacity, 0).astype(dtype))
    return replace(photo, alpha=alpha, source_encoding=SourceEncoding())


def write_wiggle_video(path: Path, render_frame: FrameRenderer) -> None:
    """Write a video that swings between the original and the result."""
    fractions = [
        (1 - math.cos(math.pi * step / WIGGLE_STEPS)) / 2 for step in range(WIGGLE_STEPS + 1)
    ]
    frames = [
        render_frame(fraction, MAX_THUMBNAIL_SIZE).to_srgb()
        for fraction in create_progress_bar(fractions, "wiggle")
    ]
    cycle = frames + frames[-2:0:-1]
    write_video(WIGGLE_CYCLES * cycle, path, fps=WIGGLE_FPS, provenance=EDITED)


def _make_thumbnail(image: Image.Image) -> Image.Image:
    if max(image.size) <= MAX_THUMBNAIL_SIZE:
        return image
    return ImageOps.contain(image, (MAX_THUMBNAIL_SIZE, MAX_THUMBNAIL_SIZE))
