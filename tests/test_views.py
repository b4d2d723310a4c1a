"""Warps between views, checked against ground-truth renders of toy cars."""

import torch
from samples import psnr

from rayshift.core.rig import CARLA_RIG
from rayshift.data.toy_cars import make_toy_car
from rayshift.editing.stereo import match_plane_sweep
from rayshift.ops.resample import sample_grid
from rayshift.training.augment import augment_similarity


def render_toy_cars(camera):
    """Render toy car i from camera i."""
    cars = [make_toy_car(index)[0] for index in range(len(camera))]
    return torch.cat([car.render(camera[index], 48).rgb for index, car in enumerate(cars)])


def test_augment_similarity_image_matches_its_camera():
    camera = CARLA_RIG.sample_cameras(4)
    images = render_toy_cars(camera)
    augmented_images, augmented_camera = augment_similarity(images, camera)
    expected = render_toy_cars(augmented_camera)
    assert psnr(augmented_images, expected) > psnr(images, expected) + 10


def test_match_plane_sweep_warps_source_view_to_target_view():
    target_camera = CARLA_RIG.camera([20, 100, 200], 25)
    source_camera = CARLA_RIG.camera([45, 75, 225], 25)
    target, source = render_toy_cars(target_camera), render_toy_cars(source_camera)
    coords = match_plane_sweep(target, source, target_camera, source_camera, CARLA_RIG)
    assert psnr(sample_grid(source, coords), target) > psnr(source, target) + 4
