import subprocess
import sys

import rayshift


def test_load_imports_no_training_metrics_or_editing_module():
    script = "import sys, rayshift; rayshift.load('faces'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "rayshift.checkpoint.model_file" in modules
    packages = ("training", "pose_labeling", "metrics", "editing", "perception", "data")
    forbidden = {"av", "fastapi", *(f"rayshift.{package}" for package in packages)}
    assert forbidden.intersection(modules) == set()


def test_generate_command_imports_no_slow_optional_module(tmp_path):
    script = (
        "import sys; from rayshift.cli import run_cli; run_cli(sys.argv[1:]); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, "generate", "faces-64", "--out", tmp_path / "a.png"]
    output = subprocess.run(command, capture_output=True, text=True, check=True)
    assert output.stderr.startswith("device: ")
    assert (tmp_path / "a.png").exists()
    slow_modules = {"av", "cv2", "matplotlib", "scipy", "sympy", "torchvision", "huggingface_hub"}
    assert slow_modules.intersection(output.stdout.split()) == set()


def test_every_lazy_export_resolves():
    assert [getattr(rayshift, name).__name__ for name in rayshift.__all__] == rayshift.__all__
