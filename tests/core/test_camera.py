"""Cameras, their ray embeddings, and seeds."""

import math

import numpy as np
import pytest
import torch
from samples import CASES, assert_close, load_reference_arrays

from rayshift import Camera, Rig, seeded_z
from rayshift.errors import InvalidInputError
from rayshift.models.stylegan.ray_embedding import PluckerEmbedder

REFERENCE = load_reference_arrays(CASES / "cameras.npz")
CAMERAS = Camera.from_label(REFERENCE["c"])  # the last has skew and an off-center principal point


def test_plucker_embedder_released_rays_match_official_code():
    embedding = PluckerEmbedder(CAMERAS, "released-rays")(8)
    assert_close(embedding, REFERENCE["rays_8"], 1e-5)


def test_plucker_embedder_moment_is_constant_along_ray():
    moments, directions = PluckerEmbedder(CAMERAS, "rays")(8).chunk(2, dim=1)
    assert_close(directions, REFERENCE["true_dirs_8"], 1e-5)
    points = CAMERAS.position[..., None, None] + 1.7 * directions
    assert_close(torch.linalg.cross(points, directions, dim=1), moments, 1e-5)


def test_get_pixel_rays_margin_matches_enlarged_window():
    enlarged = CAMERAS.cropped(torch.tensor([[-0.5, -0.5, 2, 2]]))
    assert_close(CAMERAS.get_pixel_rays(8, margin=4), enlarged.get_pixel_rays(16), 1e-5)


def test_project_points_maps_ray_to_its_pixel():
    points = CAMERAS.position[:, None] + 2 * CAMERAS.get_pixel_rays(4).flatten(1, 2)
    assert_close(CAMERAS.project_points(points)[:, 6], [2.5 / 4, 1.5 / 4])


def test_mirrored_matches_eg3d():
    assert_close(CAMERAS.mirrored().label[:, :16], REFERENCE["c_mirror"][:, :16], 1e-6)


def test_mirrored_projects_reflected_points_to_flipped_image():
    points = 0.2 * torch.randn(20, 3)
    coords = CAMERAS.mirrored().project_points(points * torch.tensor([-1, 1, 1]))
    flipped_coords = torch.tensor([1, 0]) + coords * torch.tensor([-1, 1])
    assert_close(flipped_coords, CAMERAS.project_points(points))


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (0, 2.0, "not rigid"),
        (0, -1.0, "reflected"),
        (14, 2.7, "last row"),
        (3, math.nan, "finite"),
        (16, 0, "focal"),
    ],
)
def test_from_label_rejects_invalid_camera(index, value, message):
    label = Rig().camera([0, 0]).label
    label[1, index] = value
    with pytest.raises(InvalidInputError, match=f"camera 1 .*{message}"):
        Camera.from_label(label)


def test_seeded_z_matches_official_scripts():
    assert_close(seeded_z([3, 7], 5)[1], np.random.RandomState(7).randn(5), 1e-6)
