"""Distill the bundled cars into GRAF's network, to benchmark it on a scene with empty space.

python benchmarks/fit_graf.py graf-cars.safetensors
"""

import argparse

import torch
import torch.nn.functional as F

import rayshift
from rayshift.runtime.device import get_compute_dtype

NUM_SEEDS = 2
POINTS_PER_SEED = 2048
LEARNING_RATE = 0.002
WARMUP_STEPS = 50
MIN_POINT_STD = 0.8  # each point is Gaussian, with a uniformly sampled standard deviation
POINT_STD_SPAN = 1.5
OCCUPANCY_THRESHOLD = 2  # on the teacher's density
DENSITY_GAIN = 4  # converts the fitted occupancy logits to densities that render as opaque


def main(out, steps):
    torch.manual_seed(0)
    teacher, student = (
        rayshift.accelerate(rayshift.load("cars-64")),
        rayshift.create("graf-carla-64"),
    )
    seeds = range(NUM_SEEDS)
    teacher_field = teacher.get_field(teacher.latent(rayshift.seeded_z(seeds, teacher.z_dim)))
    latents = student.latent(rayshift.seeded_z(seeds, student.z_dim))
    shape_code, appearance_code = latents.chunk(2, dim=1)
    compute_dtype = get_compute_dtype(student.device)
    optimizer = torch.optim.Adam(student.parameters(), fused=True)
    for step in range(steps):
        lr_scale = min((step + 1) / WARMUP_STEPS, 1, 2 * (1 - step / steps))
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * lr_scale
        points = torch.randn(NUM_SEEDS, POINTS_PER_SEED, 1, 3)
        points *= MIN_POINT_STD + POINT_STD_SPAN * torch.rand(NUM_SEEDS, POINTS_PER_SEED, 1, 1)
        directions = F.normalize(torch.randn(NUM_SEEDS, POINTS_PER_SEED, 3), dim=-1)
        density, color = teacher_field.evaluate(points, directions)
        is_in_bounds = points.norm(dim=-1) < teacher_field.bounding_radius
        occupancy = ((density > OCCUPANCY_THRESHOLD) & is_in_bounds).float()
        student_field = student.build_raw_field(shape_code, appearance_code, compute_dtype)
        raw_density, color_logits = student_field(points, directions)
        color_loss = (occupancy[..., None] * (color_logits.sigmoid() - color).abs()).mean()
        optimizer.zero_grad()
        (F.binary_cross_entropy_with_logits(raw_density, occupancy) + color_loss).backward()
        optimizer.step()
    with torch.no_grad():
        student.density.weight *= DENSITY_GAIN
        student.density.bias *= DENSITY_GAIN
    rayshift.save(student, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the model file to write")
    parser.add_argument("--steps", type=int, default=1000)
    main(**vars(parser.parse_args()))
