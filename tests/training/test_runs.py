import errno
import json
import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file
from samples import CASES, FAMILIES, make_random_image

import rayshift
from rayshift.config.presets import PRESETS
from rayshift.errors import InvalidInputError, RayshiftError, ResourceUnavailableError
from rayshift.perception import resnet
from rayshift.training import diagnostics, loop, monitor
from rayshift.training.run import RunDirectory

# Schedules that are short enough for a few steps to exercise all of them.
SHORT_SCHEDULES = {
    "stylegan": {
        "r1_interval": 3,
        "augment_start": 0.5,
        "ada_kimg": 1,
        "decay_kimg": [0, 0.1],
        "blur_fade_kimg": 0.05,
        "critic_size": 32,
        "dino_size": 28,
        "feature_discriminator_start": 0.2,
    },
    "radiance": {
        "halve_at": [4],
        "density_noise_steps": 5,
        "flip_patches": True,
        "decay_start": 0.2,
        "color_weight": 1,
    },
}


def read_run_state(run_path):
    state, _ = RunDirectory(run_path).read_checkpoint()
    return state


def assert_equal_tensor_files(first_path, second_path):
    first, second = load_file(first_path), load_file(second_path)
    assert first.keys() == second.keys()
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


@pytest.mark.parametrize("preset", FAMILIES)
def test_train_resumes_bit_exactly(preset, toy_cars_dataset, tmp_path):
    changes = {"recipe": SHORT_SCHEDULES[PRESETS[preset].recipe.family], "diagnostic_samples": 8}
    uninterrupted, resumed = tmp_path / "uninterrupted", tmp_path / "resumed"
    rayshift.train(toy_cars_dataset, uninterrupted, preset, kimg=0.064, seed=3, changes=changes)
    stop_early = [lambda progress: progress.step == 3]
    intermediate_weights = load_file(
        rayshift.train(
            toy_cars_dataset,
            resumed,
            preset,
            kimg=0.064,
            seed=3,
            changes=changes,
            callbacks=stop_early,
        )
    )
    torch.manual_seed(99)
    weights = load_file(rayshift.train(toy_cars_dataset, resumed, kimg=0.064))
    for name in ("checkpoint.safetensors", "model.safetensors"):
        assert_equal_tensor_files(uninterrupted / name, resumed / name)
    assert any(not torch.equal(intermediate_weights[name], weights[name]) for name in weights)


def test_train_writes_reports_and_prunes_snapshots(toy_cars_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "MIN_CURVES_SECONDS", 0)
    changes = {"save_kimg": 0.016, "keep_snapshots": 2, "micro_batch": 4}
    rng_state = torch.get_rng_state()
    model = rayshift.load(
        rayshift.train(toy_cars_dataset, tmp_path, "raycond2-tiny", kimg=0.064, changes=changes)
    )
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert (model.card.kimg, model.card.licence, model.rig.up) == (0.064, "Apache-2.0", (0, 0, 1))
    snapshot_kimg = sorted(path.stem[-5:] for path in (tmp_path / "snapshots").iterdir())
    assert snapshot_kimg == ["0.048", "0.064"]
    assert len(list((tmp_path / "samples").iterdir())) == 4
    assert (tmp_path / "curves.png").exists()
    status = RunDirectory(tmp_path).read_status()
    assert (status.state, status.kimg, status.target_kimg) == ("finished", 0.064, 0.064)
    records = [record for record in RunDirectory(tmp_path).read_log() if "distance" in record]
    best_record = min(records, key=lambda record: record["distance"])
    assert rayshift.load(tmp_path / "best.safetensors").card.kimg == best_record["kimg"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": CASES / "eg3d_faces.zip"}, "other data"),
        ({"preset": "graf-tiny"}, "generator.family is stylegan2, not graf"),
        ({"changes": {"generator.w_dim": 8}}, "w_dim is 32, not 8"),
        ({"seed": 5}, "seed 0, not 5"),
        ({"init": CASES / "stylegan2_ada.pkl"}, "did not start from"),
    ],
)
def test_train_rejects_resuming_a_different_run(arguments, message, toy_cars_dataset, tmp_path):
    rayshift.train(toy_cars_dataset, tmp_path, "raycond2-tiny", kimg=0)
    with pytest.raises(InvalidInputError, match=message):
        rayshift.train(**{"data": toy_cars_dataset, "out": tmp_path, **arguments})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"micro_batch": 3}, r"micro_batch must divide the batch size per process \(8\), got 3"),
        ({"batch": 6}, r"multiple of discriminator.group_size \(4\), got 6"),
    ],
)
def test_train_rejects_indivisible_batch_size(changes, message, toy_cars_dataset, tmp_path):
    with pytest.raises(InvalidInputError, match=message):
        rayshift.train(toy_cars_dataset, tmp_path, "raycond2-tiny", changes=changes)


def test_train_preserves_model_file_in_non_run_directory(toy_cars_dataset, tmp_path):
    (tmp_path / "model.safetensors").write_text("original")
    with pytest.raises(InvalidInputError, match="is not a run directory"):
        rayshift.train(toy_cars_dataset, tmp_path, "graf-tiny")
    assert (tmp_path / "model.safetensors").read_text() == "original"


def test_train_preserves_last_model_on_divergence(toy_cars_dataset, tmp_path):
    expected = rayshift.train(toy_cars_dataset, tmp_path, "raycond2-tiny", kimg=0.008).read_bytes()
    changes = {"recipe.generator_rate": 1e30}
    with pytest.raises(loop.DivergenceError, match="diverged"):
        rayshift.train(toy_cars_dataset, tmp_path, kimg=0.2, changes=changes)
    assert (tmp_path / "model.safetensors").read_bytes() == expected
    assert read_run_state(tmp_path).step == 1
    status = RunDirectory(tmp_path).read_status()
    assert status.state == "diverged"
    assert "learning rates" in status.message
    assert str(tmp_path) not in status.message


def test_train_preserves_last_checkpoint_on_full_disk(toy_cars_dataset, tmp_path, monkeypatch):
    rayshift.train(toy_cars_dataset, tmp_path, "graf-tiny", kimg=0.008)
    run_training_step = loop.run_training_step

    def raise_no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def run_step_and_break_fsync(*arguments):
        run_training_step(*arguments)
        monkeypatch.setattr(os, "fsync", raise_no_space)

    monkeypatch.setattr(loop, "run_training_step", run_step_and_break_fsync)
    with pytest.raises(RayshiftError, match="No space"):
        rayshift.train(toy_cars_dataset, tmp_path, kimg=0.024)
    assert read_run_state(tmp_path).step == 1


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_train_locks_directory_and_resumes_after_signal(stop_signal, toy_cars_dataset, tmp_path):
    command = [sys.executable, "-m", "rayshift", "train", toy_cars_dataset, "--out", tmp_path]
    options = ["--preset=graf-tiny", "--minutes=3", "--set", "save_kimg=0.04"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, env=environment) as process:
        while not any(tmp_path.glob("samples/kimg-*")):
            assert process.poll() is None
            time.sleep(0.05)
        with pytest.raises(ResourceUnavailableError, match="another trainer"):
            rayshift.train(toy_cars_dataset, tmp_path)
        assert RunDirectory(tmp_path).read_status().state == "running"
        process.send_signal(stop_signal)
        stderr = process.communicate()[1].decode()
    assert process.returncode != 0
    assert "Traceback" not in stderr
    kimg = read_run_state(tmp_path).kimg
    if stop_signal == signal.SIGKILL:
        os.utime(tmp_path / "status.json", (0, time.time() - 60))
    assert RunDirectory(tmp_path).read_status().state == "stopped"
    assert stop_signal == signal.SIGKILL or f"stopped at {kimg:g} kimg" in stderr
    model_path = rayshift.train(toy_cars_dataset, tmp_path, kimg=kimg + 0.001)
    assert rayshift.load(model_path).card.kimg > kimg


def test_train_resumes_run_inside_data_directory(tmp_path):
    make_random_image().save(tmp_path / "only.png")
    for kimg in (0.008, 0.016):
        rayshift.train(tmp_path, tmp_path / "run", "graf-tiny", kimg=kimg)
    assert read_run_state(tmp_path / "run").step == 2


def test_train_warns_when_far_worse_than_best_save(toy_cars_dataset, tmp_path, monkeypatch, caplog):
    distances = iter([0.077, 0.53])
    monkeypatch.setattr(diagnostics, "compute_sliced_wasserstein", lambda *_: next(distances))
    changes = {"save_kimg": 0.008, "diagnostic_samples": 8}
    rayshift.train(toy_cars_dataset, tmp_path, "graf-tiny", kimg=0.016, changes=changes)
    (warning,) = RunDirectory(tmp_path).read_status().warnings
    assert "far worse than best.safetensors (distance 0.530, best 0.077)" in warning
    assert warning in caplog.text
    assert rayshift.load(tmp_path / "best.safetensors").card.kimg == 0.008


def test_train_stops_at_minutes_limit(toy_cars_dataset, tmp_path):
    rayshift.train(toy_cars_dataset, tmp_path, "graf-tiny", minutes=1e-9)
    assert read_run_state(tmp_path).step == 1


def test_dry_run_prints_estimate_and_writes_nothing(toy_cars_dataset, run_cli, tmp_path):
    output = run_cli("train", toy_cars_dataset, "--preset=graf-tiny", "--out=run", "--dry-run")
    field_names = [line[:19].strip() for line in output.splitlines()]
    assert field_names == ["seconds per kimg", "peak memory", "finish"]
    assert not list(tmp_path.iterdir())


def test_train_stops_offline_and_resumes_with_or_without_feature_discriminator(
    toy_cars_dataset, tmp_path, monkeypatch
):
    def train_until(kimg, critic_size):
        changes = {"recipe.critic_size": critic_size, "diagnostic_samples": 8}
        rayshift.train(toy_cars_dataset, tmp_path, "raycond2-tiny", kimg=kimg, changes=changes)
        tensors = load_file(tmp_path / "checkpoint.safetensors")
        return any(name.startswith("feature_discriminator") for name in tensors)

    def fail_download():
        raise ResourceUnavailableError("cannot download")

    with monkeypatch.context() as patch:
        patch.setattr(resnet, "download_weights", fail_download)
        with pytest.raises(
            ResourceUnavailableError, match=r"recipe\.critic_size=0.*cannot download"
        ):
            train_until(0, critic_size=32)
        assert not train_until(0, critic_size=0)
    assert train_until(0.016, critic_size=32)
    assert not train_until(0.016, critic_size=0)
    assert rayshift.load(tmp_path).card.trained_against == "resnet18"


def test_read_time_series_ignores_incomplete_last_line(tmp_path):
    (tmp_path / "log.jsonl").write_text('{"step": 1, "kimg": 0.5, "r1": 2}\n{"step": 2, "ki')
    assert RunDirectory(tmp_path).read_time_series() == {"r1": [(0.5, 2)]}


@pytest.mark.parametrize(
    "line", [b"{", b"\xff", b"[]", b'{"r1": 1}', b'{"step": 1, "kimg": 1, "r1": "text"}']
)
def test_read_log_reports_line_of_invalid_record(line, tmp_path):
    (tmp_path / "log.jsonl").write_bytes(b'{"step": 0, "kimg": 0}\n' + line + b"\n")
    with pytest.raises(InvalidInputError, match=r"log\.jsonl, line 2"):
        RunDirectory(tmp_path).read_log()


@pytest.mark.parametrize(("distance", "warning_count"), [(0.12, 0), (0.19, 1), (0.53, 1)])
def test_read_status_without_status_file_warns_if_far_worse_than_best(
    distance, warning_count, tmp_path
):
    records = [
        {"step": 1, "kimg": 1, "distance": 0.077},
        {"step": 2, "kimg": 2, "distance": distance},
    ]
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    status = RunDirectory(tmp_path).read_status()
    assert (status.state, status.kimg) == ("stopped", 2)
    assert ["best.safetensors" in warning for warning in status.warnings] == [True] * warning_count
