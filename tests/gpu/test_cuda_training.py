"""Training on CUDA: graphs, compilation and backend settings."""

import pytest
import torch
from graph_capture import CAPTURE_CASES, assert_close_objectives, create_trainer, run_steps

import rayshift
from rayshift.training import loop

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

# Rounding errors cannot compound at these rates, and Adam's state still records the gradients.
NEGLIGIBLE_RATES = {"recipe.generator_rate": 1e-9, "recipe.discriminator_rate": 1e-9}


@pytest.fixture(autouse=True)
def _disable_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def train_case(dataset_path, case, **overrides):
    preset, changes = CAPTURE_CASES[case]
    changes = changes | NEGLIGIBLE_RATES | {"precision": "float32"}
    if "dino_size" in changes["recipe"]:
        changes["recipe.feature_discriminator_lr"] = 1e-9
    changes |= {key.replace("__", "."): value for key, value in overrides.items()}
    return run_steps(create_trainer(dataset_path, preset, changes, "cuda"))


@pytest.mark.parametrize("cuda_graphs", ["gradients", "updates"])
@pytest.mark.parametrize("case", CAPTURE_CASES)
def test_cuda_graphs_match_eager(case, cuda_graphs, toy_cars_dataset):
    captured = train_case(toy_cars_dataset, case, recipe__cuda_graphs=cuda_graphs)
    captured_phases = [phase for phase in captured.phases if captured.get_graph_key(phase)]
    assert len(captured.graph_runner.graphs) >= len(captured_phases) - 1  # path length is too rare
    eager = train_case(toy_cars_dataset, case, recipe__cuda_graphs="none")
    assert not eager.graph_runner.graphs
    assert_close_objectives(captured, eager, 0.02)


@pytest.mark.parametrize("preset", ["raycond2-tiny", "graf-tiny"])
def test_captured_updates_follow_learning_rate(preset, toy_cars_dataset):
    trainer = create_trainer(toy_cars_dataset, preset, {"recipe.cuda_graphs": "updates"}, "cuda")
    objective = run_steps(trainer, 8)
    for factor in (1e-12, 1.0):
        objective.compute_lr_factor = lambda *_, factor=factor: factor
        before = torch.nn.utils.parameters_to_vector(objective.generator.parameters())
        next(trainer.iterate_steps())
        after = torch.nn.utils.parameters_to_vector(objective.generator.parameters())
        assert bool((after - before).abs().max() > 1e-5) == (factor == 1)


def test_compiled_phases_match_eager_inside_cuda_graphs(toy_cars_dataset):
    # Inductor draws other random numbers, so this disables those that the compiled parts use.
    fixed = {"recipe__augment": "none", "generator__noise": False, "generator__size": 16}
    compiled = train_case(
        toy_cars_dataset, "vision-aided", compile=True, recipe__cuda_graphs="updates", **fixed
    )
    assert compiled.options.compile_backend == "inductor"
    assert len(compiled.graph_runner.graphs) >= len(compiled.phases)
    eager = train_case(toy_cars_dataset, "vision-aided", recipe__cuda_graphs="none", **fixed)
    assert_close_objectives(compiled, eager, 0.02)


@pytest.mark.parametrize("preset", ["raycond2-faces-256", "triplane-objects-128"])
def test_gpu_preset_trains_through_its_schedule(preset, toy_cars_dataset):
    objective = run_steps(create_trainer(toy_cars_dataset, preset, {"compile": False}, "cuda"), 8)
    assert all(value.isfinite() for value in objective.stats.values())
    assert {"dino loss", "color loss"} & objective.stats.keys()


def test_train_scopes_autotuner_and_tf32_to_its_steps(toy_cars_dataset, tmp_path):
    def get_backend_flags():
        return torch.backends.cudnn.benchmark, torch.backends.cuda.matmul.allow_tf32

    flags_before, flags_during = get_backend_flags(), []

    def record_flags(batch):
        flags_during.append(get_backend_flags())
        return batch.images.mean()

    options = {"generator_losses": {"mean": record_flags}, "changes": {"fast_kernels": True}}
    rayshift.train(toy_cars_dataset, tmp_path, "raycond2-tiny", kimg=0.04, **options)
    assert flags_during == [(True, torch.cuda.is_bf16_supported(including_emulation=False))] * 5
    assert get_backend_flags() == flags_before


def test_train_names_setting_when_out_of_memory(toy_cars_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "run_training_step", lambda *_: torch.empty(2**40, device="cuda"))
    with pytest.raises(rayshift.ResourceUnavailableError, match="micro_batch=4"):
        rayshift.train(toy_cars_dataset, tmp_path, "raycond2-tiny")


@pytest.mark.parametrize("preset", ["raycond2-tiny", "raycond3-tiny", "graf-tiny", "triplane-tiny"])
def test_train_resumes_on_another_device(toy_cars_dataset, tmp_path, preset):
    for kimg, device in ((0.048, "cuda"), (0.056, "cpu"), (0.104, "cuda")):
        model_path = rayshift.train(toy_cars_dataset, tmp_path, preset, kimg=kimg, device=device)
        model = rayshift.load(model_path)
        assert model.card.kimg == kimg
        assert model(model.mean_latent(), model.rig.camera()).rgb.isfinite().all()


def test_train_fine_tunes_model_that_is_on_the_gpu(toy_cars_dataset, tmp_path):
    model = rayshift.create("raycond2-tiny", "cuda", changes={"generator.size": 16})
    changes = {"generator.size": 16}
    discriminator = rayshift.create_discriminator("raycond2-tiny", "cuda", changes=changes)
    arguments = {"init": model, "init_discriminator": discriminator, "grow": True, "kimg": 0.04}
    assert (
        rayshift.load(rayshift.train(toy_cars_dataset, tmp_path, "raycond2-tiny", **arguments)).size
        == 32
    )
    assert model.device.type == "cuda"
