"""Runs every script in examples/, without arguments, in an empty directory.

The scripts run in this process, so downloads are stubbed and inversions are short, as in other
tests. A script must finish within seconds by default, and write a file or print something.
"""

import runpy
import sys
from pathlib import Path

import pytest
from samples import CASES

SCRIPTS = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
# Command-line arguments that shorten a script's job, by the script's name.
ARGUMENTS = {
    "compare_with_eg3d.py": [str(CASES / "eg3d_ffhq.pkl"), "--model=faces-64", "--metrics=fps"],
}


@pytest.mark.usefixtures("short_inversion")
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_example_runs_and_produces_output(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script), *ARGUMENTS.get(script.name, [])])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out or any(tmp_path.iterdir())
