"""Training through the library: data and models in memory, losses, callbacks and fine-tuning."""

import json
from dataclasses import replace
from functools import partial

import pytest
import torch
from graph_capture import create_trainer, run_steps
from samples import assert_close, make_random_image

import rayshift
from rayshift import InvalidInputError, NotApplicableError, ResourceUnavailableError
from rayshift.checkpoint import bundled
from rayshift.core.hashing import hash_weights
from rayshift.data.dataset import Dataset
from rayshift.errors import MetricError
from rayshift.files import atomic_write
from rayshift.runtime.distributed import DistributedContext
from rayshift.training import loop, losses
from rayshift.training.request import TrainingRequest
from rayshift.training.run import RunDirectory
from rayshift.training.setup import initialize_run

FAST = {"diagnostic_samples": 8, "batch": 4, "generator.size": 16}
train = partial(rayshift.train, changes=FAST)


def make_posed_images(size=(16, 16)):
    cameras = rayshift.Rig().camera([-20, -5, 5, 20])
    return [(make_random_image(index, size), cameras[index]) for index in range(4)]


@pytest.mark.parametrize("preset", ["raycond2-tiny", "triplane-tiny"])
def test_train_applies_extra_loss_and_stops_on_callback(preset, tmp_path):
    brightness = []

    def compute_darkening_loss(batch):
        assert len(batch.images) == len(batch.camera) == len(batch.latent) == len(batch.reals)
        return 1000 * batch.images.mean()

    def record_brightness(progress):
        brightness.append(float(progress.stats["darkening"]) / 1000)
        return progress.step == 6

    changes = FAST | {"recipe.generator_rate": 0.05}
    extras = {"generator_losses": {"darkening": compute_darkening_loss}, "changes": changes}
    train(make_posed_images(), tmp_path, preset, callbacks=[record_brightness], **extras)
    assert len(brightness) == 6
    assert RunDirectory(tmp_path).read_status().state == "stopped"
    assert brightness[-1] < brightness[0] - 0.2
    assert RunDirectory(tmp_path).read_time_series()["darkening"][-1][0] == 0.024
    with pytest.raises(InvalidInputError, match=r"generator_losses \['darkening'\]; pass them"):
        train(make_posed_images(), tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"generator_losses": [abs]}, "must map names to functions"),
        ({"generator_losses": {"a": lambda batch: batch.images}}, r"got shape \[4, 3, 16, 16\]"),
        ({"generator_losses": {"a": lambda batch: batch.reals.mean()}}, "requires_grad=False"),
        ({"generator_losses": {"kimg": lambda batch: batch.images.mean()}}, "is a log key"),
        ({"callbacks": print}, "callbacks must be a list"),
        ({"init_discriminator": "faces-64"}, "requires init"),
        ({"changes": {"recipe.freeze_blocks": 9}}, "at most 3"),
        ({"changes": {"recipe.dino_size": 100}}, "multiple of 14"),
    ],
)
def test_train_rejects_invalid_arguments(arguments, message, tmp_path):
    with pytest.raises(InvalidInputError, match=message):
        train(make_posed_images(), tmp_path, "raycond2-tiny", **arguments)


def test_train_warms_up_new_discriminator_for_model_in_memory(tmp_path):
    model = rayshift.create("raycond2-tiny", changes={"generator.size": 16})
    with pytest.raises(InvalidInputError, match="the card of the given model names none"):
        train(make_posed_images(), tmp_path, init=model)
    model.card, original_hash = replace(model.card, preset="raycond2-tiny"), hash_weights(model)
    is_unchanged = []

    def compare_weights(progress):
        is_unchanged.append(torch.equal(progress.generator.synthesis.const, model.synthesis.const))

    changes = FAST | {"discriminator_warmup_kimg": 0.008, "generator_warmup_kimg": 0.008}
    for kimg in (0.004, 0.012):
        train(
            make_posed_images(),
            tmp_path,
            init=model,
            kimg=kimg,
            changes=changes,
            callbacks=[compare_weights],
        )
    assert is_unchanged == [True, True, False]
    assert hash_weights(model) == original_hash


@pytest.mark.parametrize("is_installed", [True, False])
def test_initialize_run_uses_bundled_discriminator_or_warms_up(is_installed, tmp_path, monkeypatch):
    expected = rayshift.load_discriminator("faces-64")
    if not is_installed:
        monkeypatch.setattr(bundled, "CHECKOUT_WEIGHTS_DIRECTORY", tmp_path)
        monkeypatch.chdir(tmp_path)
    request = TrainingRequest(init=rayshift.load("faces-64"), changes={"recipe.critic_size": 0})
    dataset, distributed = (
        Dataset(make_posed_images((64, 64))),
        DistributedContext(torch.device("cpu")),
    )
    state, objective = initialize_run(request, dataset, distributed)
    assert (state.config.name, state.generator.card.source) == ("raycond2-faces-64", "faces-64")
    assert torch.equal(objective.discriminator.fc.weight, expected.fc.weight) == is_installed
    assert (objective.config.ema_rampup is not None) == is_installed
    objective.begin_step(0)
    assert ("generator" in [phase.name for phase in objective.phases]) == is_installed


def test_load_discriminator_rejects_model_without_one():
    with pytest.raises(NotApplicableError, match="without a discriminator"):
        rayshift.load_discriminator("cars-64")


@pytest.mark.parametrize(
    ("preset", "frozen_prefixes"),
    [("raycond2-tiny", ("fromrgb", "blocks.1")), ("graf-tiny", "convs.0")],
)
def test_freeze_blocks_keeps_only_first_layers(preset, frozen_prefixes, toy_cars_dataset):
    trainer = create_trainer(toy_cars_dataset, preset, FAST | {"recipe.freeze_blocks": 1})
    discriminator = trainer.objective.discriminator
    initial = {name: x.clone() for name, x in discriminator.named_parameters()}
    run_steps(trainer, 1)
    for name, parameter in discriminator.named_parameters():
        assert torch.equal(parameter, initial[name]) == name.startswith(frozen_prefixes), name


def test_grow_preserves_triplane_and_replaces_its_discriminator(tmp_path):
    request = TrainingRequest("triplane-objects-128", init="cars-64", grow=True)
    dataset = Dataset([make_random_image(0, (128, 128))])
    state, objective = initialize_run(request, dataset, DistributedContext(torch.device("cpu")))
    grown, source = objective.generator_ema, rayshift.load("cars-64")
    assert (grown.size, grown.config.plane_size, state.discriminator.family) == (
        128,
        128,
        "stylegan",
    )
    latent, camera = source.latent(rayshift.seeded_z([0], source.z_dim)), source.rig.camera(30, 20)
    assert (grown(latent, camera, 32).rgb - source(latent, camera, 32).rgb).abs().mean() < 0.02


def test_train_centers_truncation_on_cropped_cameras(tmp_path):
    data = make_posed_images((32, 16))
    model = rayshift.load(
        train(data, tmp_path, "posecond-tiny", kimg=0, changes=FAST | {"mirror": False})
    )
    stored_center, cameras = model.w_avg.clone(), rayshift.Camera.cat([item[1] for item in data])
    cropped = cameras.cropped(torch.tensor([[0.25, 0, 0.5, 1]]).expand(4, 4))
    model.update_w_avg(cropped[torch.arange(4096) // 1024])
    assert_close(stored_center, model.w_avg)


def test_train_into_data_directory_resumes_and_stores_no_absolute_path(tmp_path):
    make_random_image(0, (32, 32)).save(tmp_path / "only.png")
    rayshift.save(rayshift.create("graf-tiny"), init_path := tmp_path / "init.safetensors")
    changes = FAST | {"evaluation.identity_model": str(tmp_path / "identity.onnx")}
    with atomic_write(tmp_path / "samples/other.txt") as temporary_path:  # of another command
        temporary_path.write_text("kept")
        for kimg in (0.004, 0.008):
            train(tmp_path, tmp_path, "graf-tiny", init=init_path, kimg=kimg, changes=changes)
    assert (tmp_path / "samples/other.txt").read_text() == "kept"
    assert rayshift.load(tmp_path).card.kimg == 0.008
    state, _ = RunDirectory(tmp_path).read_checkpoint()
    assert state.config.evaluation.identity_model == str(tmp_path / "identity.onnx")
    directory_name = json.dumps(str(tmp_path.parent))[1:-1].encode()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.name for path in files if directory_name in path.read_bytes()] == []


def test_read_checkpoint_does_not_map_file(tmp_path):
    train(make_posed_images(), tmp_path, "graf-tiny", kimg=0)
    run_directory = RunDirectory(tmp_path)
    _, tensors = run_directory.read_checkpoint()
    expected = {name: tensor.clone() for name, tensor in tensors.items()}
    with run_directory.checkpoint_path.open("r+b") as file:  # a mapping would show this write
        file.write(bytes(run_directory.checkpoint_path.stat().st_size))
    torch.testing.assert_close(tensors, expected)


def test_train_names_micro_batch_when_out_of_memory(tmp_path, monkeypatch):
    def run_out_of_memory(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(loop, "run_training_step", run_out_of_memory)
    with pytest.raises(ResourceUnavailableError, match="24 images per pass; --set micro_batch=12"):
        train(make_posed_images(), tmp_path, "raycond2-tiny", changes=FAST | {"batch": 24})
    assert RunDirectory(tmp_path).read_status().state == "failed"


def test_train_saves_model_and_raises_if_configured_metric_fails(tmp_path):
    changes = FAST | {"metrics": ["chamfer"]}
    with pytest.raises(MetricError, match="is saved, but the metric chamfer failed"):
        train(make_posed_images(), tmp_path, "raycond2-tiny", kimg=0.004, changes=changes)
    assert rayshift.load(tmp_path).card.kimg == 0.004


def test_dry_run_needs_no_run_directory():
    changes = FAST | {"recipe.critic_size": 32}
    estimate = rayshift.dry_run(
        make_posed_images(), preset="raycond2-tiny", changes=changes, step_count=1
    )
    assert estimate.seconds_per_kimg > 0


def test_compute_discriminator_loss_smooths_only_real_labels():
    fakes, reals = torch.randn(2, 5)
    cross_entropy = torch.nn.functional.binary_cross_entropy_with_logits
    expected = cross_entropy(fakes, torch.zeros(5)) + cross_entropy(reals, torch.full([5], 0.9))
    assert_close(rayshift.compute_discriminator_loss(fakes, reals, label_smoothing=0.1), expected)


def test_compute_color_loss_ignores_order_and_background():
    reals = torch.ones(8, 3, 4, 4)
    reals[..., :2, :2] = 2 * torch.rand(8, 3, 1, 1) - 1
    assert losses.compute_color_loss(reals.flip(0)[..., :2, :2], reals) < 1e-6
    assert losses.compute_color_loss(reals[:1].expand(8, -1, -1, -1), reals) > 0.05
