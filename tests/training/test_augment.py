import torch
from gaussian_blobs import render_gaussian_blob
from samples import assert_close

from rayshift import Rig
from rayshift.training.augment import apply_ada, augment_color, jitter_crop


def test_apply_ada_updates_camera_to_match_crop():
    camera, point = Rig().sample_cameras(32), torch.tensor([[0.05, -0.03, 0.1]])
    images = render_gaussian_blob(camera, point)
    images, new_camera = apply_ada(images, camera, "colour+crop", torch.tensor(1.0))
    assert (new_camera.intrinsics - camera.intrinsics).abs().amax((1, 2)).min() > 0
    blobs = (images - images[..., :1, :1]).abs().sum(1).flatten(1)
    expected = render_gaussian_blob(new_camera, point)[:, 0].flatten(1)
    assert_close(torch.cosine_similarity(blobs, expected), 1, 0.05)


def test_augment_color_changes_expected_fraction_of_images():
    images = torch.rand(2000, 3, 1, 1)
    difference = (augment_color(images, torch.tensor(0.1)) - images).abs().amax((1, 2, 3))
    # Four transforms with probability 0.1, and a luma flip that takes effect half of the time.
    assert_close((difference < 1e-6).float().mean(), 0.9**4 * 0.95, 0.04)


def test_jitter_crop_scales_about_center_then_shifts():
    images = torch.rand(1, 3, 8, 8)
    crops, windows = jitter_crop(images, torch.tensor([[0.5]]), torch.tensor([[0.125, -0.25]]), 4)
    assert_close(windows, [0.375, 0, 0.5, 0.5])
    assert_close(crops, images[..., :4, 3:7])
