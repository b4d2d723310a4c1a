"""Draw the documentation's pictures of the bundled models.

python tools/bundled_models/draw_pictures.py docs/images
"""

import math
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import rayshift
from rayshift.core import Generator, seeded_z
from rayshift.ops.pixels import tensor_to_pil

TILE_SIZE = 128
TRUNCATION = 0.7
ORBIT_SEED_COUNTS = {"faces": 3, "cats": 2, "cars": 2}
FRAME_COUNT = 36
FRAME_DURATION = 80  # milliseconds


def render_row(model: Generator, seed_count: int, yaw: float, pitch: float) -> Tensor:
    """Return the first seeds side by side, [3, TILE_SIZE, seed_count * TILE_SIZE]."""
    latents = model.latent(seeded_z(range(seed_count), model.z_dim), TRUNCATION)
    images = model(latents, model.rig.camera(yaw, pitch)).rgb
    return torch.cat(F.interpolate(images, TILE_SIZE, mode="bicubic").unbind(), dim=2)


def get_orbit_angles(model: Generator, phase: float) -> tuple[float, float]:
    """Return the yaw and pitch in degrees at `phase` in [0, 1) of a closed orbit."""
    if model.rig.is_360:
        return 360 * phase + 30, 22.0
    return 25 * math.sin(2 * math.pi * phase), 3 + 7 * math.cos(2 * math.pi * phase)


@torch.no_grad()
def main() -> None:
    output_directory = Path(sys.argv[1])
    models = {name: rayshift.accelerate(rayshift.load(name)) for name in ORBIT_SEED_COUNTS}
    rows = []
    for model in models.values():
        views = [(-25, 3), (0, 3), (25, 3)]
        if model.rig.is_360:
            views = [(-140, 20), (-90, 10), (-35, 25)]
        tiles = torch.stack([render_row(model, 6, *view) for view in views])
        tiles = tiles.unflatten(3, (2, 3, TILE_SIZE))  # [view, 3, y, row, seed, x]
        rows.append(tiles.permute(1, 3, 2, 4, 0, 5).reshape(3, 2 * TILE_SIZE, -1))
    tensor_to_pil(torch.cat(rows, dim=1)).save(output_directory / "models.jpg", quality=90)

    frames = []
    for index in range(FRAME_COUNT):
        rows = [
            render_row(
                model, ORBIT_SEED_COUNTS[name], *get_orbit_angles(model, index / FRAME_COUNT)
            )
            for name, model in models.items()
        ]
        frames.append(tensor_to_pil(torch.cat(rows, dim=2)))
    frames[0].save(
        output_directory / "orbit.webp", append_images=frames[1:], duration=FRAME_DURATION, loop=0
    )


if __name__ == "__main__":
    main()
