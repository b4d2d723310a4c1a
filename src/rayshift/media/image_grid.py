"""Grids of images with labeled rows and columns."""

import math
from collections.abc import Sequence

import torch
from PIL import Image, ImageDraw, ImageFont

from rayshift.core import Generator, seeded_z
from rayshift.media.images import tensor_to_pil
from rayshift.ops.resample import resize_images

BACKGROUND_COLOR = (250, 250, 248)
TEXT_COLOR = (40, 40, 44)
FONT_SIZE = 13
MIN_CELL_SIZE = 128  # pixels; a narrower cell has no room for its column label
ROW_LABEL_PADDING = 16
COLUMN_LABEL_HEIGHT = 26
SEEDS_PER_ROW = 8  # for a model without a camera, which has no views to put in columns


def make_image_grid(
    images: Sequence[Image.Image],
    num_columns: int | None = None,
    row_labels: Sequence[str] = (),
    column_labels: Sequence[str] = (),
    gap: int = 2,
) -> Image.Image:
    """Arrange images in a grid.

    Every cell has the size of the first image, enlarged by an integer factor to a width of at
    least MIN_CELL_SIZE.

    Args:
        images: At least one image, in row-major order. The last row may be incomplete.
        num_columns: Maximum number of images per row. None puts all images in one row.
        row_labels: Text to the left of each row.
        column_labels: Text above each column.
        gap: Space between cells, in pixels.
    """
    num_columns = min(num_columns or len(images), len(images))
    num_rows = math.ceil(len(images) / num_columns)
    scale = math.ceil(MIN_CELL_SIZE / images[0].width)
    cell_width, cell_height = images[0].width * scale, images[0].height * scale
    stride_x, stride_y = cell_width + gap, cell_height + gap

    font = ImageFont.load_default(FONT_SIZE)
    label_widths = (round(font.getlength(label)) + ROW_LABEL_PADDING for label in row_labels)
    left = max(label_widths, default=gap)
    top = COLUMN_LABEL_HEIGHT if column_labels else gap
    grid_size = (left + num_columns * stride_x, top + num_rows * stride_y)
    grid = Image.new("RGB", grid_size, BACKGROUND_COLOR)

    draw = ImageDraw.Draw(grid)
    for column, label in enumerate(column_labels):
        draw.text((left + (column + 0.5) * stride_x, top / 2), label, TEXT_COLOR, font, anchor="mm")
    for row, label in enumerate(row_labels):
        draw.text((left / 2, top + (row + 0.5) * stride_y), label, TEXT_COLOR, font, anchor="mm")
    for index, image in enumerate(images):
        row, column = divmod(index, num_columns)
        cell = image.resize((cell_width, cell_height), Image.Resampling.LANCZOS)
        grid.paste(cell, (left + column * stride_x, top + row * stride_y))
    return grid


def make_view_grid(
    images: Sequence[Image.Image],
    seeds: Sequence[int],
    views: Sequence[tuple[float, float]] | None,
    label_seeds: bool = True,
) -> Image.Image:
    """Arrange rendered images with one row per seed and one column per view.

    Args:
        images: All views of the first seed, then all views of the second, and so on.
        seeds: The seeds.
        views: Yaw and pitch of each view, in degrees. With None, for a model without a camera,
            there is one image per seed and each row has SEEDS_PER_ROW of them.
        label_seeds: Whether to label the rows.
    """
    if views is None:
        num_columns = SEEDS_PER_ROW
        prefix = "from seed" if len(seeds) > 1 else "seed"
        row_labels = [f"{prefix} {seed}" for seed in seeds[::SEEDS_PER_ROW]]
        column_labels = []
    else:
        num_columns = len(views)
        row_labels = [f"seed {seed}" for seed in seeds]
        column_labels = [f"yaw {yaw:g}°, pitch {pitch:g}°" for yaw, pitch in views]
    return make_image_grid(images, num_columns, row_labels if label_seeds else (), column_labels)


@torch.no_grad()
def render_sample_grid(
    model: Generator, num_seeds: int = 6, num_views: int = 7, max_resolution: int | None = None
) -> Image.Image:
    """Render the first seeds at yaw angles that span the trained range.

    Args:
        model: The generator.
        num_seeds: Number of rows. A model without a camera fills each row with further seeds.
        num_views: Number of yaw angles.
        max_resolution: Upper limit on the size of each image, in pixels.
    """
    resolution = min(model.size, max_resolution or model.size)
    render_resolution = resolution if model.traces_every_pixel else None  # others have one size
    yaws, pitch = model.rig.get_yaw_steps(num_views), model.rig.default_pitch
    if model.needs_camera:
        seeds, seeds_per_row = range(num_seeds), 1
        camera, views = model.rig.camera(yaws, pitch), [(yaw, pitch) for yaw in yaws]
    else:
        seeds, seeds_per_row = range(num_seeds * SEEDS_PER_ROW), SEEDS_PER_ROW
        camera, views = None, None
    images: list[Image.Image] = []
    for latents in model.latent(seeded_z(seeds, model.z_dim)).split(seeds_per_row):
        rgb = model(latents, camera, render_resolution).rgb
        images.extend(map(tensor_to_pil, resize_images(rgb, resolution)))
    return make_view_grid(images, seeds, views)


def stack_vertically(images: Sequence[Image.Image]) -> Image.Image:
    """Concatenate images from top to bottom, aligned on the left."""
    size = (max(image.width for image in images), sum(image.height for image in images))
    canvas = Image.new("RGB", size, BACKGROUND_COLOR)
    top = 0
    for image in images:
        canvas.paste(image, (0, top))
        top += image.height
    return canvas
