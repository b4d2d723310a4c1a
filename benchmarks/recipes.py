"""Training recipes, compared by DINOv2 distance and recall against CPU time.

    python benchmarks/recipes.py DATA.zip WORK NAME... [--minutes 3]

Each but `paper` is an ablation of one setting of `raycond2-faces-32`. No recipe trains with DINOv2.
"""

import argparse
from pathlib import Path

import torch
from train_baselines import train_for_minutes

import rayshift

RECIPES = {
    "default": {},
    "float32": {"precision": "float32"},
    "no-critic": {"recipe.critic_size": 0},
    "no-pose-head": {"discriminator.pose_head": False},
    "path-length": {"recipe.pl_weight": 2},
    "rare-r1": {"recipe.r1_interval": 64},
    "narrow": {"generator.widths": [64, 64, 64, 32], "discriminator.widths": [64, 64, 32, 16]},
    "no-decay": {"recipe.decay_start": None},
    "strong-critic": {
        "recipe.feature_discriminator_weight": 4,
        "recipe.feature_discriminator_start": 0,
    },
    "paper": {
        "batch": 32,
        "yaw_balance": 0,
        "generator": {"mapping_layers": 8, "reframe_at": None},
        "discriminator": {"mapping_layers": 8, "pose_head": False},
        "recipe": {
            "generator_rate": 0.002,
            "discriminator_rate": 0.002,
            "critic_size": 0,
            "decay_start": None,
            "pl_weight": 2,
            "pl_interval": 4,
            "style_mixing_prob": 0.9,
            "ema_kimg": 10,
            "reuse_fakes": False,
        },
    },
}


def main(data, work, names, minutes):
    torch.set_num_threads(1)
    for name in names:
        train_for_minutes(minutes, data, work / name, "raycond2-faces-32", RECIPES[name], "cpu")
        for path in sorted((work / name / "snapshots").iterdir()):
            result = rayshift.evaluate(path, data=data, metrics=["dino"], samples=400, dino_size=56)
            distance, recall = (
                result["metrics"][key]["value"] for key in ("dino_fd", "dino_recall")
            )
            print(f"{name} {path.stem} distance {distance:.0f} recall {recall:.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="the output directory for runs")
    parser.add_argument("names", nargs="+", choices=RECIPES)
    parser.add_argument("--minutes", type=float, default=3)
    main(**vars(parser.parse_args()))
