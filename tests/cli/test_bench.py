"""The `bench` command."""

import json
from pathlib import Path

import pytest

from rayshift.config.inversion import InversionConfig, use_default_inversion_config


def test_bench_reports_speedup_over_peer(run_cli):
    Path("peer.json").write_text(json.dumps({"render graf-tiny, batch 1": 100}))
    output = run_cli(
        "bench", "--preset", "graf-tiny", "--seconds", "0", "--peer", "peer.json", "--json"
    )
    (timing,) = json.loads(output)["timings"]
    assert timing["speedup"] * timing["milliseconds"] == pytest.approx(100)


def test_bench_training_total_is_sum_of_phases(run_cli):
    output = run_cli(
        "bench", "--preset", "raycond2-tiny", "--work", "train", "--seconds", "0", "--json"
    )
    total, *phases = json.loads(output)["timings"]
    phase_names = [phase["work"].partition(": ")[2] for phase in phases]
    assert phase_names == [
        "generator loss",
        "path loss",
        "discriminator loss",
        "r1 loss",
        "average",
    ]
    assert total["milliseconds"] == pytest.approx(sum(phase["milliseconds"] for phase in phases))
    assert total["ceiling_share"] > 0


@pytest.mark.parametrize("workload", ["invert", "load", "evaluate", "start"])
def test_bench_prints_row_for_workload(workload, run_cli):
    with use_default_inversion_config(InversionConfig(pivot_steps=1, tuning_steps=1)):
        output = run_cli("bench", "--preset", "faces", "--work", workload, "--seconds", "0")
    _, _, first_row, *_ = output.splitlines()
    assert first_row.startswith(workload)
