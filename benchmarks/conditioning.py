"""Compare the identity of ray- and pose-conditioned faces, at an equal measured turn.

    python benchmarks/conditioning.py FACES.zip WORK --minutes 11 [--size 32] [--identity NET.onnx]

Both are fine-tuned for `--minutes` of one thread, from one unconditional model that trained for
half as long again. Runs that already exist in WORK are skipped.
"""

import torch
from train_baselines import create_parser, get_stylegan2_changes, train_for_minutes

import rayshift

PRESET_PREFIXES = {"rays": "raycond2", "pose": "posecond"}
NUM_SAMPLES = 128


def compare_conditionings(faces, work, minutes, size, device, identity):
    torch.set_num_threads(1)
    changes, source = get_stylegan2_changes(size), work / "unconditional"
    train_for_minutes(1.5 * minutes, faces, source, f"stylegan2-faces-{size}", changes, device)
    for name, prefix in PRESET_PREFIXES.items():
        preset = f"{prefix}-faces-{size}"
        train_for_minutes(minutes, faces, work / name, preset, changes, device, source)
    for name in PRESET_PREFIXES:
        results = rayshift.evaluate(
            work / name, faces, metrics=["identity", "pose"], samples=NUM_SAMPLES, identity=identity
        )
        for metric_name, metric in results["metrics"].items():
            print(name, metric_name, metric["value"], metric["interval"], flush=True)


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--identity", help="an ONNX face recognition network")
    compare_conditionings(**vars(parser.parse_args()))
