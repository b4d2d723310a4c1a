"""The toy car data set: its images, and the ground-truth geometry that accompanies them."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from rayshift.core import ModelCard
from rayshift.data.dataset import Sample
from rayshift.data.toy_cars import TOY_CARS, make_toy_car
from rayshift.files import atomic_write
from rayshift.media.images import tensor_to_pil
from rayshift.progress import create_progress_bar

TOY_CARS_CARD = ModelCard(
    data=TOY_CARS, licence="Apache-2.0", credit="Rayshift's procedural toy cars"
)


def render_toy_car_samples(
    count: int, resolution: int, seed: int, device: torch.device
) -> Iterator[Sample]:
    """Render one image of `resolution` pixels for each of the first `count` cars of `seed`."""
    for index in create_progress_bar(range(count), "rendering"):
        car, camera = make_toy_car(index, seed)
        rgb = car.render(camera.to(device), resolution).rgb[0]
        yield Sample(f"car {index}", tensor_to_pil(rgb), camera)


def write_toy_car_geometry(
    count: int, resolution: int, seed: int, output_path: Path, device: torch.device
) -> None:
    """Write a zip archive with one `.npz` file for each image of `render_toy_car_samples`.

    A file holds the mesh (`vertices` [V, 3], `faces` [F, 3], `colours` [V, 3]) and the image's
    `depth` and `opacity` [resolution, resolution].
    """
    with (
        atomic_write(output_path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        for index in create_progress_bar(range(count), "geometry"):
            car, camera = make_toy_car(index, seed)
            vertices, faces, colors = car.build_mesh()
            _, depth, opacity = car.render(camera.to(device), resolution)
            assert depth is not None and opacity is not None
            with archive.open(f"car{index:08d}.npz", "w") as file:
                np.savez_compressed(
                    file,
                    vertices=vertices,
                    faces=faces,
                    colours=colors,
                    depth=depth[0, 0].cpu(),
                    opacity=opacity[0, 0].cpu(),
                )
