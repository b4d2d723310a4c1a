from functools import partial

import pytest
import torch
from samples import CASES, assert_close

import rayshift
from rayshift import seeded_z
from rayshift.checkpoint import read_paired_discriminator
from rayshift.errors import NotApplicableError
from rayshift.ops.resample import get_binomial_filter, upfirdn2d


@pytest.fixture
def train_on_cars(toy_cars_dataset):
    return partial(rayshift.train, toy_cars_dataset, changes={"diagnostic_samples": 8})


def render_samples(model):
    return model(model.latent(seeded_z(range(4), model.z_dim), 0.7), model.rig.camera(25, 10)).rgb


@pytest.mark.parametrize(
    ("source_name", "preset"),
    [
        ("stylegan2_ada.pkl", "raycond2-tiny"),
        ("stylegan2_ada.pkl", "posecond-tiny"),
        ("stylegan2_tf.pkl", "raycond2-tiny"),
        ("rosinality_converted.pt", "raycond2-tiny"),
        ("stylegan3_t.pkl", "raycond3-t-tiny"),
        ("raycond3_r.pkl", "raycond3-r-tiny"),
    ],
)
def test_init_matches_source_at_step_zero_and_then_uses_camera(
    source_name, preset, train_on_cars, tmp_path
):
    source_path = CASES / source_name
    source = rayshift.load(source_path)
    initial = rayshift.load(train_on_cars(tmp_path, preset, init=source_path, kimg=0))
    source.rig = initial.rig
    assert_close(render_samples(initial), render_samples(source))
    assert source.card.licence in initial.card.licence
    tuned = rayshift.load(train_on_cars(tmp_path, preset, init=source_path, kimg=0.016))
    left, right = tuned(tuned.mean_latent(), tuned.rig.camera([-30, 30], 10)).rgb
    assert not torch.equal(left, right)


def test_init_keeps_rig_of_radiance_field(train_on_cars, tmp_path):
    source_path = train_on_cars(tmp_path / "a", "graf-tiny", kimg=0.016, changes={"rig.focal": 3})
    initial_path = train_on_cars(tmp_path / "b", "graf-tiny", kimg=0, init=tmp_path / "a")
    initial, source = rayshift.load(initial_path), rayshift.load(source_path)
    assert_close(render_samples(initial), render_samples(source), 0)


def test_init_differs_from_source_with_random_new_channels(train_on_cars, tmp_path):
    source_path, changes = CASES / "stylegan2_ada.pkl", {"recipe.new_channel_init": "random"}
    path = train_on_cars(tmp_path, "raycond2-tiny", init=source_path, kimg=0, changes=changes)
    initial, source = rayshift.load(path), rayshift.load(source_path)
    assert (render_samples(initial) - render_samples(source)).abs().max() > 0.1


@pytest.mark.parametrize(
    ("source_name", "preset", "message"),
    [
        ("stylegan3_t.pkl", "raycond2-tiny", "StyleGAN3-T, but the preset trains StyleGAN2"),
        ("stylegan3_t.pkl", "raycond3-r-tiny", "StyleGAN3-T, but the preset trains StyleGAN3-R"),
        ("stylegan2_posecond.pkl", "raycond2-tiny", "pose-conditioned, but"),
        ("stylegan2_ada.pkl", "raycond2-ffhq-512", "size is 32 px, not 512"),
    ],
)
def test_init_rejects_incompatible_source(source_name, preset, message, train_on_cars, tmp_path):
    with pytest.raises(NotApplicableError, match=message):
        train_on_cars(tmp_path, preset, init=CASES / source_name)


def test_grow_preserves_generator_and_discriminator_outputs(train_on_cars, tmp_path):
    changes = {"generator.size": 16}
    small_path = train_on_cars(tmp_path / "16", "raycond2-tiny", kimg=0.016, changes=changes)
    large_path = train_on_cars(tmp_path / "32", "raycond2-tiny", kimg=0, init=small_path, grow=True)
    filter_kernel = get_binomial_filter("cpu")
    expected = upfirdn2d(render_samples(rayshift.load(small_path)), filter_kernel, (2, 1), up=2)
    assert_close(render_samples(rayshift.load(large_path)), expected)

    large_images = (2 * torch.rand(64, 3, 1, 1) - 1).expand(-1, -1, 32, 32)
    small_images = upfirdn2d(large_images, filter_kernel, (1, 1), down=2)
    label = rayshift.Rig().camera().label
    small_logits = read_paired_discriminator(small_path)(small_images, label).logits
    large_logits = read_paired_discriminator(large_path)(large_images, label).logits
    assert torch.corrcoef(torch.stack([small_logits, large_logits]))[0, 1] > 0.8
