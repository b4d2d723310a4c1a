"""Train the models that benchmarks/papers.py compares, under equal time budgets.

    python benchmarks/train_baselines.py FACES.zip WORK [--minutes 2.5] [--size 32]

The budget is this process's CPU time on one thread, so other load on the machine does not bias
the comparison. Runs that already exist in WORK are skipped.
"""

import argparse
import math
import time
from pathlib import Path

import torch

import rayshift
from rayshift.data.dataset import Dataset
from rayshift.runtime.distributed import init_distributed
from rayshift.training.loop import Trainer
from rayshift.training.request import TrainingRequest
from rayshift.training.run import RunDirectory

NARROW_BACKBONE = {"channel_base": 1024, "channel_max": 64, "widths": []}
# The papers use path length regularization, but no vision-aided discriminator and no reframing.
PAPER_OVERRIDES = {
    "generator.reframe_at": None,
    "generator_warmup_kimg": 0,
    "recipe": {"critic_size": 0, "decay_start": None, "pl_weight": 2, "pl_interval": 8},
}
NUM_SNAPSHOTS = 4
NUM_TOY_CARS = 4000


def get_stylegan2_changes(size):
    """Return the overrides of a StyleGAN2 preset of `size` pixels."""
    if size > 32:
        return PAPER_OVERRIDES
    return PAPER_OVERRIDES | {"generator": NARROW_BACKBONE, "discriminator": NARROW_BACKBONE}


def train_for_minutes(minutes, data, output_directory, preset, changes, device, init=None):
    """Train for `minutes` of CPU time, which excludes the evenly spaced snapshots."""
    if output_directory.exists():
        return
    dataset, run_directory = Dataset(data), RunDirectory(output_directory)
    request = TrainingRequest(preset, {**changes, "keep_snapshots": NUM_SNAPSHOTS}, init=init)
    with init_distributed(device) as distributed, run_directory.acquire_lock():
        trainer = Trainer.from_request(request, dataset, distributed)
        seconds = 0.0
        steps = trainer.iterate_steps(lambda: seconds / (60 * minutes))
        for snapshot_number in range(1, NUM_SNAPSHOTS + 1):
            while seconds < 60 * minutes * snapshot_number / NUM_SNAPSHOTS:
                start_time = time.process_time()
                next(steps)
                seconds += time.process_time() - start_time
            # The kimg limit is already reached, so this only saves.
            trainer.train(run_directory, trainer.state.kimg, minutes=math.inf)
    print(f"{output_directory.name}: {trainer.state.kimg:g} kimg", flush=True)


def train_baselines(faces, work, minutes, size, device):
    """Train every face and toy car model into a subdirectory of `work`."""
    torch.set_num_threads(1)
    stylegan2_changes = get_stylegan2_changes(size)

    def train_model(name, data, preset, changes, budget_multiplier=1, init=None):
        budget = budget_multiplier * minutes
        train_for_minutes(budget, data, work / name, preset, changes, device, init)

    unconditional_preset = f"stylegan2-faces-{size}"
    ray_preset = f"raycond2-faces-{size}"

    # As in the paper, the face models are fine-tuned from one unconditional StyleGAN2.
    train_model("faces-2d", faces, unconditional_preset, stylegan2_changes, budget_multiplier=4)
    pretrained = work / "faces-2d"
    train_model("faces-rays", faces, ray_preset, stylegan2_changes, init=pretrained)
    released_changes = stylegan2_changes | {"generator.conditioning": "released-rays"}
    train_model("faces-released", faces, ray_preset, released_changes, init=pretrained)

    cars = work / "cars.zip"
    if not cars.exists():
        rayshift.prepare("toy-cars", cars, size=size, count=NUM_TOY_CARS)
    train_model("cars-rays", cars, ray_preset, stylegan2_changes)
    train_model("cars-2d", cars, unconditional_preset, stylegan2_changes)
    stylegan3_changes = {
        "generator": {"size": size, "layers": 6, "channel_base": 256, "channel_max": 24},
        "discriminator": NARROW_BACKBONE,
    }
    train_model("cars-rays3", cars, "raycond3-t-tiny", stylegan3_changes)
    train_model("cars-triplane", cars, f"triplane-objects-{size}", {})
    train_model("cars-graf", cars, "graf-objects-32", {"generator.size": size}, budget_multiplier=4)


def create_parser(description):
    """Return a parser for the arguments of `train_baselines`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("faces", type=Path, help="a data set of aligned faces with cameras")
    parser.add_argument("work", type=Path, help="the output directory for runs and results")
    parser.add_argument("--minutes", type=float, default=2.5)
    parser.add_argument("--size", type=int, default=32, choices=[32, 64, 128])
    parser.add_argument("--device", default="cpu")
    return parser


if __name__ == "__main__":
    train_baselines(**vars(create_parser(__doc__).parse_args()))
