import os
import subprocess
import sys

import pytest
import torch

from rayshift.training.run import RunDirectory

ENVIRONMENT = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
PRESET_NAMES = ("raycond2-tiny", "raycond3-tiny", "graf-tiny")
WORKER_SCRIPT = """
import sys, torch
from rayshift.data.dataset import Dataset
from rayshift.runtime.distributed import init_distributed
from rayshift.training.loop import Trainer
from rayshift.training.request import TrainingRequest

dataset_path, output_directory, *presets = sys.argv[1:]
dataset = Dataset(dataset_path)
with init_distributed("cpu") as distributed:
    for preset in presets:
        request = TrainingRequest(preset, {"micro_batch": 2})
        trainer = Trainer.from_request(request, dataset, distributed)
        steps = trainer.iterate_steps()
        for _ in range(5):
            next(steps)
        result = trainer.objective.get_checkpoint_state(), trainer.objective.stats
        torch.save(result, f"{output_directory}/{preset}-{distributed.rank}.pt")
"""


def test_trainer_processes_get_different_batches_and_keep_equal_state(toy_cars_dataset, tmp_path):
    script_path = tmp_path / "worker.py"
    script_path.write_text(WORKER_SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    subprocess.run(
        [*torchrun, *options, script_path, toy_cars_dataset, tmp_path, *PRESET_NAMES],
        env=ENVIRONMENT,
        check=True,
        timeout=300,
    )
    for preset in PRESET_NAMES:
        state, stats = torch.load(tmp_path / f"{preset}-0.pt")
        other_state, other_stats = torch.load(tmp_path / f"{preset}-1.pt")
        assert stats["discriminator loss"] != other_stats["discriminator loss"]
        assert [name for name in state if not torch.equal(state[name], other_state[name])] == []


def test_train_command_launches_processes_for_gpus_option(toy_cars_dataset, tmp_path):
    command = [sys.executable, "-m", "rayshift", "train", toy_cars_dataset, "--out", tmp_path]
    options = ["--preset=raycond2-tiny", "--kimg=0.024", "--gpus", "2", "--device", "cpu"]
    output = subprocess.check_output([*command, *options], env=ENVIRONMENT, text=True, timeout=300)
    assert output.splitlines() == [str(tmp_path / "model.safetensors")]
    state, _ = RunDirectory(tmp_path).read_checkpoint()
    assert state.step == 3


@pytest.mark.skipif(torch.cuda.device_count() > 63, reason="64 GPUs are available")
def test_train_command_reports_missing_gpus(toy_cars_dataset, run_failing_cli):
    options = ["--preset", "graf-tiny", "--out", "run", "--gpus", "64"]
    assert "not found" in run_failing_cli("train", toy_cars_dataset, *options)
