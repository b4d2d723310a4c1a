"""Fit a 128 px ray-conditioned StyleGAN2 to reconstruct images from their codes and cameras.

    python tools/bundled_models/fit_generator.py faces-coded.safetensors faces-fit --init faces-64

It writes `generator.safetensors`, `samples.jpg` and its state into the output directory, and
resumes from that state. Its z is a code; `fit_prior.py` makes it a normal sample.
"""

import argparse
import copy
import time
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from coded_images import RESOLUTION, CodedImages
from image_losses import DetailLoss, compute_pixel_loss
from soap import Soap, compute_rate_factor
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

import rayshift
from rayshift.checkpoint.model_file import save_network
from rayshift.core import Generator, RenderOptions
from rayshift.files import atomic_write
from rayshift.media.images import normalize_uint8
from rayshift.models import build_generator
from rayshift.models.stylegan.layers import LRELU_GAIN, LRELU_SLOPE
from rayshift.ops.pixels import tensor_to_pil

WIDTHS = (128, 128, 128, 64, 32, 16)
BATCH_SIZE = 8
EMA_DECAY = 0.99
SAVE_INTERVAL = 250  # steps
PREVIEW_YAWS = (-25.0, 0.0, 25.0)


def create_generator(source: Generator, data: CodedImages) -> Generator:
    """Return a generator for `data`, with the synthesis weights of `source` where it has them."""
    config = source.config.replace(
        size=RESOLUTION, widths=WIDTHS, z_dim=data.codes.shape[1], mapping_rate=0.5, reframe_at=64
    )
    angles = torch.cat([data.angles, data.angles * torch.tensor([-1, 1])])  # with mirror images
    model = build_generator(config, source.rig.fit_ranges(source.rig.camera(*angles.T)))
    torch.nn.init.zeros_(model.synthesis.blocks[-1].torgb.weight)
    model.synthesis.load_state_dict(source.synthesis.state_dict(), strict=False)
    with torch.no_grad():  # start near the mean image of `source`
        last_layer = model.mapping.layers[-1]
        last_layer.weight *= 0.3
        preactivation = F.leaky_relu(source.w_avg, 1 / LRELU_SLOPE) / LRELU_GAIN
        last_layer.bias.copy_(preactivation / config.mapping_rate)
    return model


def synthesize_batch(model: Generator, batch: CodedImages, resolution: int) -> Tensor:
    """Return the images [N, 3, resolution, resolution] of the blocks up to `resolution`."""
    ws, camera = model.latent(batch.codes), model.rig.camera(*batch.angles.T)
    return model.synthesis.run_blocks(ws, camera, RenderOptions(), last_resolution=resolution)[1]


@torch.no_grad()
def save_preview(model: Generator, data: CodedImages, path: Path) -> None:
    """Write columns of a real image, its reconstruction, and its code at `PREVIEW_YAWS`."""
    batch = data.select_batch(torch.arange(12) * (len(data.codes) // 12))
    rows = [normalize_uint8(batch.pixels), synthesize_batch(model, batch, RESOLUTION)]
    for yaw in PREVIEW_YAWS:
        turned = replace(batch, angles=torch.tensor([yaw, 3.0]).expand_as(batch.angles))
        rows.append(synthesize_batch(model, turned, RESOLUTION))
    sheet = torch.cat([torch.cat(row.unbind(), dim=2) for row in rows], dim=1)
    tensor_to_pil(sheet).save(path, quality=92)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--init", required=True, help="a 64 or 128 px model of the same widths")
    parser.add_argument("--kimg", type=float, default=44)
    parser.add_argument("--coarse-kimg", type=float, default=16, help="at 64 px, pixel loss only")
    parser.add_argument("--learning-rate", type=float, default=0.012)
    parser.add_argument("--ratios", type=float, nargs=3, default=(6, 2, 1), help="of DetailLoss")
    parser.add_argument("--stages", type=int, default=2, help="of ResNet-18 in DetailLoss")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    directory = arguments.output_directory
    directory.mkdir(exist_ok=True)
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    data = CodedImages.load(arguments.data)
    model = create_generator(rayshift.load(arguments.init), data).train()
    average = copy.deepcopy(model).eval()
    optimizer = Soap(model.parameters(), arguments.learning_rate)
    detail_loss = DetailLoss(*arguments.ratios, arguments.stages)
    stateful = [model, average, optimizer, detail_loss, detail_loss.optimizer]
    first_step = 0
    if (directory / "state.pt").exists():
        first_step, states = torch.load(directory / "state.pt")
        for target, state in zip(stateful, states, strict=True):
            target.load_state_dict(state)

    step_count = round(arguments.kimg * 1000 / BATCH_SIZE)
    epoch_size = 2 * len(data.codes)
    epochs = [torch.randperm(epoch_size) for _ in range(step_count * BATCH_SIZE // epoch_size + 1)]
    batches = torch.cat(epochs).split(BATCH_SIZE)
    update_average = get_ema_multi_avg_fn(EMA_DECAY)
    start_time = time.monotonic()
    for step in range(first_step, step_count):
        batch = data.select_batch(batches[step])
        reals, kimg = normalize_uint8(batch.pixels), (step + 1) * BATCH_SIZE / 1000
        if kimg <= arguments.coarse_kimg:
            fakes = synthesize_batch(model, batch, RESOLUTION // 2)
            loss = compute_pixel_loss(fakes, F.avg_pool2d(reals, 2), batch.weights)
            loss.backward()
            detail_loss.statistics["pixel"] = loss.item()
        else:
            fakes = synthesize_batch(model, batch, RESOLUTION)
            fakes.backward(detail_loss.compute_gradient(fakes, reals, batch.weights))
        optimizer.set_learning_rate(arguments.learning_rate * compute_rate_factor(step, step_count))
        optimizer.step()
        optimizer.zero_grad()
        update_average(list(average.parameters()), list(model.parameters()), step)
        if (step + 1) % SAVE_INTERVAL == 0 or step + 1 == step_count:
            with atomic_write(directory / "state.pt") as path:
                torch.save((step + 1, [source.state_dict() for source in stateful]), path)
            average.card = replace(average.card, kimg=kimg)
            save_network(average, directory / "generator.safetensors")
            save_preview(average, data, directory / "samples.jpg")
            statistics = {name: round(value, 3) for name, value in detail_loss.statistics.items()}
            print(f"{kimg:.0f} kimg, {time.monotonic() - start_time:.0f} s", statistics, flush=True)


if __name__ == "__main__":
    main()
