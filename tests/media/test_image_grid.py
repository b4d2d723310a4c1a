import numpy as np
import pytest
import torch
from PIL import Image
from samples import create_perturbed_model

from rayshift import seeded_z
from rayshift.media import image_grid
from rayshift.media.images import tensor_to_pil

CELL_STRIDE = image_grid.MIN_CELL_SIZE + 2


def test_make_image_grid_fills_rows_and_enlarges_cells():
    images = [Image.new("RGB", (32, 32), (index, 0, 0)) for index in range(5)]
    grid = image_grid.make_image_grid(images, num_columns=3, gap=0)
    assert grid.size == (3 * 128, 2 * 128)
    colors = [grid.getpixel((x, y)) for y in (64, 192) for x in (64, 192, 320)]
    assert colors == [*((index, 0, 0) for index in range(5)), image_grid.BACKGROUND_COLOR]
    assert image_grid.make_image_grid(images, gap=0).size == (5 * 128, 128)
    assert image_grid.make_image_grid(images, num_columns=8, gap=0).size == (5 * 128, 128)


@pytest.mark.parametrize(
    ("preset", "last_seed"), [("raycond2-tiny", 1), ("graf-tiny", 1), ("stylegan2-tiny", 15)]
)
def test_render_sample_grid_ends_with_last_seed_and_view(preset, last_seed):
    model = create_perturbed_model(preset)
    grid = image_grid.render_sample_grid(model, num_seeds=2, num_views=3)
    camera = model.rig.camera(model.rig.get_yaw_steps(3)[-1], model.rig.default_pitch)
    with torch.no_grad():
        (rgb,) = model(model.latent(seeded_z([last_seed], model.z_dim)), camera).rgb
    expected = tensor_to_pil(rgb).resize((128, 128), Image.Resampling.LANCZOS)
    actual = np.asarray(grid, int)[-CELL_STRIDE:-2, -CELL_STRIDE:-2]
    assert np.abs(actual - np.asarray(expected)).max() <= 2
