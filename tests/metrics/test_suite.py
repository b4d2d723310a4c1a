import inspect
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from pretrained import write_random_vgg16
from samples import CASES, assert_close, create_perturbed_model, make_random_image

import rayshift
from rayshift import Frame, Rig
from rayshift.cli import evaluation
from rayshift.config.evaluation import METRIC_NAMES_BY_GROUP, EvaluationConfig
from rayshift.core.generator import RadianceField
from rayshift.data.dataset import Dataset
from rayshift.data.toy_cars import make_toy_car
from rayshift.errors import InvalidInputError, MetricError
from rayshift.metrics import context, faces, suite
from rayshift.metrics.suite import METRIC_GROUPS
from rayshift.metrics.triangulation import NUM_VIEWS, build_arc_cameras, triangulate_views
from rayshift.ops.image import gaussian_blur, sample_image
from rayshift.perception import lpips
from rayshift.runtime.distributed import DistributedContext
from rayshift.training.run import RunDirectory


def evaluate_values(*arguments, **options):
    """Return the value of each metric, of which only those that download may be skipped."""
    results = rayshift.evaluate(*arguments, **options)
    assert results["skipped"].keys() <= {"new_view_fid", "new_view_kid"}
    return {name: metric["value"] for name, metric in results["metrics"].items()}


@pytest.fixture(scope="module")
def generated_faces(tmp_path_factory):
    """A data set of the bundled model's own samples, with cameras."""
    return rayshift.generate(
        "faces-64", tmp_path_factory.mktemp("views"), seeds=range(500, 564), yaw=[-5, 15]
    )


def test_metric_groups_match_configured_names():
    assert tuple(METRIC_GROUPS) == tuple(METRIC_NAMES_BY_GROUP)


def test_evaluate_command_defaults_match_function_defaults():
    parameters = inspect.signature(rayshift.evaluate).parameters
    defaults = {option.name: option.default for option in evaluation.evaluate.params}
    for name in ("samples", "seed", "batch", "truncation", "turn", "dino", "dino_size"):
        assert defaults[name] == parameters[name].default


def test_dino_metrics_rank_noise_below_samples_at_any_batch_size(
    generated_faces, tiny_dino_options
):
    model = rayshift.load("faces-64")
    options = {"metrics": ["dino"], "samples": 128, **tiny_dino_options}
    values = evaluate_values(model, generated_faces, batch=4, **options)
    assert "dino_fd@yaw10-25" in values
    large_batch_values = evaluate_values(model, generated_faces, batch=32, **options)
    assert large_batch_values == pytest.approx(values, rel=1e-3, abs=1e-4)

    model.render = lambda latent, *_: Frame(torch.randn(len(latent), 3, model.size, model.size))
    noise_values = evaluate_values(model, generated_faces, **options)
    assert noise_values["dino_fd"] > 2 * values["dino_fd"]
    assert noise_values["dino_kid"] > 2 * abs(values["dino_kid"])
    assert noise_values["dino_recall"] < values["dino_recall"]


def test_real_features_are_cached_by_content(tiny_dino_options, tmp_path):
    model, data_directory = create_perturbed_model("graf-tiny"), tmp_path / "data"
    data_directory.mkdir()
    for index in range(9):
        make_random_image(index).save(data_directory / f"{index}.png")

    def evaluate_and_count_cache_files(directory):
        evaluate_values(model, directory, metrics=["dino"], samples=9, **tiny_dino_options)
        return len(list((tmp_path / "cache/features").iterdir()))

    assert evaluate_and_count_cache_files(data_directory) == 1
    data_directory = data_directory.rename(tmp_path / "moved")
    assert evaluate_and_count_cache_files(data_directory) == 1
    make_random_image(99).save(data_directory / "4.png")
    assert evaluate_and_count_cache_files(data_directory) == 2


def test_face_metrics_degrade_for_shuffled_cameras_and_other_seeds(thumbnail_embedder_path):
    model = rayshift.load("faces-64")
    values = evaluate_values(
        model, metrics="pose,identity", samples=24, identity=thumbnail_embedder_path
    )
    assert values["identity"] > values["identity_between_seeds"] + 0.05

    render = model.render
    model.render = lambda latent, camera, *arguments: render(
        latent, camera[torch.arange(len(camera)).roll(1)], *arguments
    )
    shuffled_values = evaluate_values(model, metrics=["pose"], samples=24)
    assert shuffled_values["pose_mse"] > 4 * values["pose_mse"]


def test_triangulate_views_finds_longer_tracks_with_correct_cameras():
    pytest.importorskip("pycolmap")
    cameras = build_arc_cameras(Rig())
    texture = 3 * gaussian_blur(torch.randn(1, 1, 96, 96), 0.012)
    # Ray-trace a textured sphere at the origin.
    origins, directions = cameras.position[:, None, None], cameras.get_pixel_rays(256)
    directions = F.normalize(directions, dim=-1)
    closest = origins - directions * (origins * directions).sum(-1, keepdim=True)
    hits = closest - directions * (0.45**2 - closest.square().sum(-1, keepdim=True)).sqrt()
    images = torch.cat([sample_image(texture, points[..., :2] + 0.5) for points in hits])

    num_points, num_observations = triangulate_views(images, cameras)
    shuffled_points, shuffled_observations = triangulate_views(
        images, cameras[torch.randperm(NUM_VIEWS)]
    )
    assert num_points > 50
    assert num_observations / num_points > 1.5 * shuffled_observations / max(shuffled_points, 1)


def test_chamfer_metric_ranks_rotated_car_above_sphere(toy_cars_dataset, tmp_path):
    model = rayshift.load(rayshift.train(toy_cars_dataset, tmp_path / "run", "graf-tiny", kimg=0))
    car, _ = make_toy_car(0)
    normals, offsets, _ = car.compute_faces()

    def evaluate_shape(is_inside):
        field = RadianceField(lambda points, _: (4.0 * is_inside(points), points), 2.5)
        model.get_field = lambda *_, **__: field
        return evaluate_values(model, metrics=["chamfer"], samples=8)["chamfer"]

    def is_inside_rotated_car(points):
        projections = torch.einsum("...k,pfk->...pf", points[..., [1, 0, 2]], normals)
        return (projections < offsets).all(-1).any(-1)

    sphere_distance = evaluate_shape(lambda points: points.norm(dim=-1) < 1.5)
    assert evaluate_shape(is_inside_rotated_car) < 0.6 * sphere_distance


@pytest.mark.usefixtures("short_inversion")
def test_evaluate_runs_applicable_metrics_and_reports_skipped(
    toy_cars_dataset, tiny_dino_options, run_cli, monkeypatch
):
    dino_loads, load_dino = [], context.load_dino_extractor
    monkeypatch.setattr(
        context,
        "load_dino_extractor",
        lambda *arguments: dino_loads.append(arguments) or load_dino(*arguments),
    )
    rayshift.save(create_perturbed_model("stylegan2-tiny"), "<b>.safetensors")
    output = run_cli(
        *("evaluate", "<b>.safetensors", "--data", toy_cars_dataset, "--samples", 8),
        *("--dino", tiny_dino_options["dino"], "--dino-size", 28, "--json", "--out", "report.html"),
    )
    results = json.loads(output)
    assert {"dino_fd", "inversion_ssim", "new_view_dino_kid", "fps"} <= results["metrics"].keys()
    assert len(dino_loads) == 1
    assert results["metrics"]["dino_fd"]["protocol"]["samples"] == 8
    assert results["skipped"].keys() == {
        "fid",
        "kid",
        "precision",
        "recall",
        "inversion_lpips",
        "new_view_fid",
        "new_view_kid",
    }
    assert "too few" in results["notes"][0]
    assert "&lt;b&gt;" in Path("report.html").read_text()
    assert "<b>" not in Path("report.html").read_text()


@pytest.mark.usefixtures("short_inversion")
def test_inversion_metrics_rank_reconstruction_above_novel_view(
    generated_faces, tiny_dino_options, thumbnail_embedder_path, tmp_path, monkeypatch
):
    monkeypatch.setattr(lpips, "VGG16_WEIGHTS", write_random_vgg16(tmp_path / "vgg.safetensors"))
    options = {"samples": 8, "identity": thumbnail_embedder_path, **tiny_dino_options}
    values = evaluate_values("faces-64", generated_faces, metrics=["inversion"], **options)
    assert values["inversion_lpips"] > 0
    assert 1 > values["inversion_identity"] > values["new_view_identity"]


def test_evaluate_command_fails_for_requested_metric_and_keeps_others(_invoke_cli):
    rayshift.save(create_perturbed_model("stylegan2-tiny"), "model.safetensors")
    status, captured = _invoke_cli(
        ["evaluate", "model.safetensors", "--metrics", "pose, FID,fps", "--out", "report.json"]
    )
    assert status == 1
    assert captured.err.splitlines()[-1] == (
        "error: cannot compute pose: the model has no camera; "
        "cannot compute fid: real images are required; pass --data"
    )
    assert captured.out.startswith("fps ")
    assert json.loads(Path("report.json").read_text())["metrics"].keys() == {"fps"}


def test_evaluate_raises_for_requested_metric_whose_network_is_unavailable(generated_faces):
    with pytest.raises(rayshift.MetricError, match="cannot compute fid: cannot download") as raised:
        rayshift.evaluate("faces-64", generated_faces, metrics="fid", samples=8)
    assert "fid" in raised.value.results["skipped"]


def test_identity_at_turn_does_not_reward_model_that_turns_less(thumbnail_embedder_path):
    def evaluate_with_yaw_gain(gain):
        model = rayshift.load("faces-64")
        render = model.render

        def render_with_gain(latent, camera, *arguments):
            yaw, pitch = model.rig.get_angles(camera)
            return render(latent, model.rig.camera(gain * yaw, pitch), *arguments)

        model.render = render_with_gain
        options = {"samples": 8, "truncation": 0.7, "identity": thumbnail_embedder_path}
        results = rayshift.evaluate(model, metrics="identity", **options)
        return {name: metric["value"] for name, metric in results["metrics"].items()}

    full, half, tenth = map(evaluate_with_yaw_gain, (1, 0.5, 0.1))
    assert half["identity_distance"] < 0.75 * full["identity_distance"]
    assert half["turn_gain"] == pytest.approx(full["turn_gain"] / 2, rel=0.25)
    expected = full["identity_at_turn_distance"]
    assert half["identity_at_turn_distance"] == pytest.approx(expected, rel=0.1)
    assert tenth["turn_reached"] == 0
    assert "identity_at_turn" not in tenth


def test_evaluate_reads_gmpi_directory_as_model():
    results = rayshift.evaluate(CASES / "gmpi_tiny", metrics="fps")
    assert results["metrics"]["fps"]["value"] > 0


def test_evaluate_compares_models_with_directory_of_images(
    generated_faces, tiny_dino_options, thumbnail_embedder_path, run_cli
):
    rayshift.save(create_perturbed_model("stylegan2-tiny"), "flat.safetensors")
    output = run_cli(
        *("evaluate", "faces-64", "flat.safetensors", generated_faces, "--data", generated_faces),
        *("--metrics", "dino,pose,identity", "--samples", 8, "--out", "report.json"),
        *("--dino", tiny_dino_options["dino"], "--dino-size", 28),
        *("--identity", thumbnail_embedder_path),
    )
    header, _, flat_row, _ = (re.split(r"  +", line) for line in output.splitlines()[1:5])
    assert header == ["Model", "Size", "DINOv2 FD↓", "ID↑", "ID at 30°↑", "Pose↓"]
    assert flat_row[3:] == ["-", "-", "-"]

    results = json.loads(Path("report.json").read_text())["models"]
    model, flat, images = (each["metrics"] for each in results.values())
    assert abs(images["dino_fd"]["value"]) < 1e-6 < model["dino_fd"]["value"]
    assert flat["dino_fd"]["value"] > model["dino_fd"]["value"]
    assert images["identity"]["value"] > images["identity_between_seeds"]["value"]
    low, high = images["yaw_error"]["interval"]
    assert low < images["yaw_error"]["value"] < high < 10


def test_evaluate_withholds_or_marks_score_of_network_in_training_loss(
    generated_faces, tiny_dino_options, monkeypatch
):
    model = rayshift.load("faces-64")
    model.card = replace(model.card, trained_against="resnet18, dinov2")
    monkeypatch.setattr(suite, "METRIC_GROUPS", {"dino": METRIC_GROUPS["dino"]})
    options = {"data": generated_faces, "samples": 8, **tiny_dino_options}
    assert "trained against" in rayshift.evaluate(model, **options)["skipped"]["dino_fd"]
    results = rayshift.evaluate(model, metrics="dino", **options)
    assert results["metrics"]["dino_fd"]["protocol"]["trained_against"]
    assert any("trained against DINOv2" in note for note in results["notes"])


def test_context_applies_truncation_and_center_cropped_intrinsics():
    model = rayshift.load("faces-64")
    camera = model.rig.camera(10)
    camera.intrinsics[0, :2, :2] = torch.diag(torch.tensor([1.125, 2.0]))
    dataset = Dataset([(make_random_image(size=(64, 36)), camera)] * 2)
    config = EvaluationConfig(truncation=0)
    state = context.EvaluationContext(model, dataset, config, DistributedContext(model.device))
    assert_close(state.sample_cameras(1).intrinsics[0].diagonal(), torch.tensor([2.0, 2.0, 1.0]))
    assert_close(*state.get_latents([0, 1]))


def test_evaluate_does_not_report_bug_as_skipped_metric(monkeypatch):
    def raise_bug(*_):
        raise ValueError("bug")

    monkeypatch.setattr(faces, "detect_largest_faces", raise_bug)
    with pytest.raises(ValueError, match=r"^bug$"):
        rayshift.evaluate("faces-64", metrics=["pose"], samples=8, batch=1)


def test_train_logs_same_values_as_evaluate_and_reports_unavailable_network(
    toy_cars_dataset, tiny_dino_options, tmp_path
):
    evaluation_settings = {
        "num_samples": 16,
        "dino_model": tiny_dino_options["dino"],
        "dino_resolution": tiny_dino_options["dino_size"],
    }
    changes = {"metrics": ["inception", "dino"], "evaluation": evaluation_settings}
    run_path = tmp_path / "run"
    with pytest.raises(MetricError, match="the metric inception failed"):
        rayshift.train(toy_cars_dataset, run_path, "raycond2-tiny", kimg=0.016, changes=changes)
    model = run_path / "model.safetensors"
    values = evaluate_values(
        model, toy_cars_dataset, metrics=["dino"], samples=16, **tiny_dino_options
    )
    logged_value = RunDirectory(run_path).read_log()[-1]["dino_fd"]
    assert_close(torch.tensor(logged_value), values["dino_fd"])


def test_evaluate_with_two_processes_matches_one_process():
    command = [
        *(sys.executable, "-m", "rayshift", "evaluate", "faces-64", "--metrics", "pose", "--json"),
        *("--samples", "12", "--batch", "4", "--gpus", "2", "--device", "cpu"),
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    results = json.loads(subprocess.check_output(command, env=environment, timeout=300))
    expected = evaluate_values("faces-64", metrics=["pose"], samples=12)["yaw_error"]
    assert results["metrics"]["yaw_error"]["value"] == pytest.approx(expected, abs=0.02)


def test_evaluate_rejects_too_few_samples():
    with pytest.raises(InvalidInputError, match=r"samples must be .* 8, got 3"):
        rayshift.evaluate("faces-64", samples=3)
