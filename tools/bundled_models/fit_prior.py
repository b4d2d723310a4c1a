"""Give a generator from `fit_generator.py` a mapping network that takes normal samples.

    python tools/bundled_models/fit_prior.py faces-coded.safetensors \\
        faces-fit/generator.safetensors faces-128.safetensors --init faces-64

Codes are not normally distributed: a face has glasses or none. A flow (Lipman et al. 2023) carries
normal samples to the distribution of the codes, and a new mapping network is regressed on the w of
its outputs. The model card is taken from `--init`. If that has a pose estimator, a new one is
trained on the coded images.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from coded_images import CodedImages, mirror_codes
from soap import Soap, compute_rate_factor
from torch import Tensor, nn

import rayshift
from rayshift.checkpoint.model_file import save_network
from rayshift.core import Generator
from rayshift.media.images import normalize_uint8
from rayshift.models import build_generator
from rayshift.models.stylegan.layers import normalize_2nd_moment
from rayshift.ops.resample import resize_images
from rayshift.perception.pose_estimator import INPUT_RESOLUTION
from rayshift.pose_labeling.distillation import LabeledImages, train_estimator

BATCH_SIZE = 512
STEP_COUNT = 1200
FLOW_WIDTH = 256
FLOW_STEP_COUNT = 8
PAIR_COUNT = 100_000
MAPPING_RATE = 0.01


class Flow(nn.Module):
    """A velocity field: that between two standard normal distributions, plus an MLP."""

    def __init__(self, code_dim: int) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(code_dim + 1, FLOW_WIDTH),
            nn.SiLU(),
            nn.Linear(FLOW_WIDTH, FLOW_WIDTH),
            nn.SiLU(),
            nn.Linear(FLOW_WIDTH, code_dim),
        )

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        variance = time.square() + (1 - time).square()
        inputs = torch.cat([x * variance.rsqrt(), 6 * time - 3], dim=1)
        return (2 * time - 1) / variance * x + self.network(inputs)

    def compute_loss(self, codes: Tensor) -> Tensor:
        noise, time = normalize_2nd_moment(torch.randn_like(codes)), torch.rand(len(codes), 1)
        return F.mse_loss(self(noise.lerp(codes, time), time), codes - noise)

    def integrate(self, x: Tensor) -> Tensor:
        """Carry normalized normal samples [N, D] to codes [N, D], by Euler steps."""
        for step in range(FLOW_STEP_COUNT):
            time = torch.full((len(x), 1), (step + 0.5) / FLOW_STEP_COUNT)
            x = x + self(x, time) / FLOW_STEP_COUNT
        return x


def minimize_loss(
    network: nn.Module, compute_loss: Callable[[Tensor], Tensor], row_count: int, rate: float
) -> None:
    """Train `network` on `compute_loss` of random batches of row indices."""
    optimizer = Soap(network.parameters(), rate)
    for step in range(STEP_COUNT):
        loss = compute_loss(torch.randint(row_count, (BATCH_SIZE,)))
        loss.backward()
        optimizer.set_learning_rate(rate * compute_rate_factor(step, STEP_COUNT, decay_start=0.3))
        optimizer.step()
        optimizer.zero_grad()
    print(f"{type(network).__name__}: loss {loss.item():.4f}", flush=True)


def fit_prior(source: Generator, codes: Tensor) -> Generator:
    """Return `source` with a mapping network from normal samples to the w of `codes` [N, D]."""
    codes = normalize_2nd_moment(torch.cat([codes, mirror_codes(codes)]))
    flow = Flow(source.z_dim)
    minimize_loss(flow, lambda rows: flow.compute_loss(codes[rows]), len(codes), 0.002)
    with torch.no_grad():
        z = normalize_2nd_moment(torch.randn(PAIR_COUNT, source.z_dim))
        w = torch.cat([source.compute_w(flow.integrate(batch)) for batch in z.split(BATCH_SIZE)])
    config = source.config.replace(mapping_layers=3, mapping_width=384, mapping_rate=MAPPING_RATE)
    model = build_generator(config, source.rig)
    model.synthesis = source.synthesis

    def compute_mapping_loss(rows: Tensor) -> Tensor:
        return F.mse_loss(model.compute_w(z[rows]), w[rows]) / w[rows].var(0).mean()

    minimize_loss(model.mapping, compute_mapping_loss, PAIR_COUNT, 0.03 / MAPPING_RATE)
    model.update_w_avg(model.rig.sample_cameras(10_000))
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "generator", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--init", required=True, help="the --init of fit_generator.py")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    source, initial = rayshift.load(arguments.generator), rayshift.load(arguments.init)
    data = CodedImages.load(arguments.data)
    model = fit_prior(source, data.codes)
    if initial.pose_estimator_state:
        images = resize_images(normalize_uint8(data.pixels), INPUT_RESOLUTION)
        estimator, _ = train_estimator(model.rig, LabeledImages(images, *data.angles.T), STEP_COUNT)
        model.pose_estimator_state = estimator.state_dict()
    model.card = replace(
        initial.card,
        data=arguments.data.stem.removesuffix("-coded"),
        preset="raycond2-faces-128",
        kimg=round(source.card.kimg),
        source=arguments.init,
        trained_against="resnet18",
    )
    save_network(model, arguments.output, half=True)


if __name__ == "__main__":
    main()
