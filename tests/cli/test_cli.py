"""What all commands share: help, argument parsing and error reporting."""

import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
import torch
from samples import ASTRONAUT, make_random_image

from rayshift.cli import command_group
from rayshift.cli.common import parse_seeds


def test_help_needs_no_torch_and_library_needs_no_front_end_packages():
    script = """
import sys
from rayshift.cli import run_cli
run_cli(["train", "--help"])
assert "torch" not in sys.modules
sys.modules.update(av=None, click=None, fastapi=None)
import rayshift
[getattr(rayshift, name) for name in rayshift.__all__]
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", command_group.commands)
def test_help_shows_example(name, run_cli):
    assert f"  rayshift {name} " in run_cli(name, "--help")


@pytest.mark.parametrize("name", command_group.commands)
def test_help_describes_every_option_in_a_sentence(name):
    for parameter in command_group.commands[name].params:
        if isinstance(parameter, click.Option):
            assert parameter.help, parameter.name
            assert parameter.help[0].isupper() and parameter.help.endswith("."), parameter.name


@pytest.mark.parametrize(
    ("command_line", "function", "expected_message"),
    [
        ("export cars --out a.glb", "export.export", "GPU memory; lower --resolution; or pass"),
        ("train . --out run", "train.train", "GPU memory; lower --set micro_batch"),
    ],
)
def test_cli_names_setting_to_lower_when_out_of_memory(
    command_line, function, expected_message, monkeypatch, run_failing_cli
):
    def exhaust_memory(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(f"rayshift.api.{function}", exhaust_memory)
    assert expected_message in run_failing_cli(*command_line.split())


def test_parse_seeds_expands_inclusive_ranges():
    assert parse_seeds("0-2, 7,9-9") == [0, 1, 2, 7, 9]


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("info nowhere.pkl", "no such model"),
        ("generate faces --out a.xyz", "must end in"),
        ("generate faces --out a.png --yaw nan", "finite"),
        ("generate faces --out a.png --seeds 9-1", "range like"),
        ("generate faces --out a.png --seeds 0-99999999999", "at most"),
        ("generate faces --out a.png --seeds 0-99999", "too many"),
        ("generate faces --out a.png --size 999", "own size"),
        ("generate faces --out a.png --layer depth", "no depth or mesh"),
        ("generate faces --out a.png --device tpu", "tpu"),
        ("generate faces --out a.png --motion orbit", "require out to end in .mp4"),
        ("generate faces --out a.mp4 --mix", "mix requires out to be an image"),
        ("generate faces --out a.mp4 --yaw 0,10", "one yaw and one pitch, got 2 and 1"),
        ("generate faces --out a.mp4 --frames 0", "frames must be between 1 and"),
        ("generate faces --out a.mp4 --vary shape", "vary must be coarse or fine"),
        ("generate faces --out wall.png/a.png", "cannot write"),
        ("export faces --out a.glb", "no depth or mesh"),
        ("edit wall.png --yaw 5 --out a.png", "no face"),
        ("edit photo.png --yaw 5 --out photo.png", "also an input"),
        ("edit photo.png --yaw 5 --face 3 --out a.png", "no face 3"),
        ("edit photo.png --yaw 70 --face 0 --out a.png", "--force"),
        ("edit photo.png --out a.png", "--yaw"),
        ("edit truncated.png --yaw 5 --out a.png", "is truncated"),
        ("faces nowhere.png", "no such file"),
        ("train . --preset raycond2-tinny --out run", "did you mean 'raycond2-tiny'"),
        ("train . --preset raycond2-tiny --out run --dry-run", "needs cameras"),
        ("train . --preset graf-tiny --out run --set bach=4", "did you mean 'batch'"),
        ("train wall.png --preset graf-tiny --out run", "neither a directory nor"),
        ("train . --preset stylegan2-tiny --out run --set batch=6", "must be a multiple"),
        ("prepare . --size 0 --out a.zip", "size must be between 8 and 4096, got 0"),
        ("prepare . --every 0 --out a.zip", "every must be positive, got 0"),
    ],
)
def test_cli_prints_single_line_error_for_invalid_input(
    command_line, expected_message, run_failing_cli, tmp_path
):
    shutil.copy(ASTRONAUT, "photo.png")
    Path("truncated.png").write_bytes(ASTRONAUT.read_bytes()[:5000])
    make_random_image(size=(64, 64)).save("wall.png")
    assert expected_message in run_failing_cli(*command_line.split())
    assert not list(tmp_path.glob("a.*"))
    assert Path("photo.png").read_bytes() == ASTRONAUT.read_bytes()
