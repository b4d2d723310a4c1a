"""Fit a 128 px tri-plane field to the geometry and colors of the procedural toy cars.

    python tools/bundled_models/fit_cars.py cars-128.safetensors

The leading dimensions of z give a car's dimensions and color, and the field is regressed on that
car's occupancy and shaded color at points near its surface. No images are involved.
"""

import sys
import time
from dataclasses import replace

import torch
import torch.nn.functional as F
from soap import Soap, compute_rate_factor
from torch import Tensor

from rayshift.checkpoint.model_file import save_network
from rayshift.config.models import TriplaneConfig
from rayshift.core.rig import CARLA_RIG
from rayshift.data.toy_car_dataset import TOY_CARS_CARD
from rayshift.data.toy_cars import SHAPE_PARAMETER_COUNT, ToyCar, build_toy_car
from rayshift.models.radiance.triplane import Triplane
from rayshift.models.stylegan.layers import normalize_2nd_moment

CONFIG = TriplaneConfig(
    size=128,
    shape_dim=64,
    appearance_dim=32,
    samples=96,
    extent=2.3,
    plane_size=128,
    symmetric=True,
    plane_channels=8,
    channel_base=2048,
    channel_max=48,
    w_dim=64,
    backbone_gain=0.5,
)
STEP_COUNT = 2000
BATCH_SIZE = 4
LEARNING_RATE = 0.03
SURFACE_POINT_COUNT = 4500
VOLUME_POINT_COUNT = 500
EXTRUDED_POINT_COUNT = 500  # for each axis
SURFACE_WIDTH = 0.01  # world units over which the occupancy falls
SURFACE_RAW_DENSITY, RAW_DENSITY_PER_LOGIT = 6.0, 4.0
COLOR_WEIGHT = 3.0
# Maps three normal samples to RGB logits: two axes of hue and saturation, and one of lightness.
COLOR_BASIS = ((2.4, -1.2, -1.2), (0.0, 2.1, -2.1), (0.5, 0.5, 0.5))


def build_car(z: Tensor) -> ToyCar:
    """Return the car that `z` [z_dim] stands for."""
    shape_z, color_z = normalize_2nd_moment(z[: CONFIG.shape_dim]), z[CONFIG.shape_dim :][:3]
    quantiles = torch.special.ndtr(shape_z[:SHAPE_PARAMETER_COUNT])
    color = (color_z @ torch.tensor(COLOR_BASIS) - 0.2).sigmoid()
    return build_toy_car(quantiles.tolist(), tuple(color.tolist()))


def sample_targets(car: ToyCar) -> tuple[Tensor, Tensor, Tensor]:
    """Return points [P, 3], their signed distances [P], and the nearest faces' colors [P, 3]."""
    vertices, triangles, _ = car.build_mesh()
    corners = vertices[triangles]
    areas = torch.linalg.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    # The exponent and the barycentric weights favor small faces and edges.
    indices = areas.norm(dim=1).pow(0.7).multinomial(SURFACE_POINT_COUNT, replacement=True)
    barycentric = F.normalize(torch.rand(SURFACE_POINT_COUNT, 1, 3).square(), p=1, dim=2)
    spread = 0.02 + 0.15 * torch.rand(SURFACE_POINT_COUNT, 1) ** 4
    surface = (barycentric @ corners[indices])[:, 0] + spread * torch.randn(SURFACE_POINT_COUNT, 3)
    extents = 2.5 + 2 * torch.rand(VOLUME_POINT_COUNT, 1) ** 4
    volume = extents * (2 * torch.rand(VOLUME_POINT_COUNT, 3) - 1)
    # Each plane repeats the car's outline along its normal, also beyond the other two planes.
    extruded = surface[:EXTRUDED_POINT_COUNT].repeat(3, 1, 1)
    for axis, (low, high) in enumerate(((2.2, 3.0), (1.0, 3.0), (1.0, 3.0))):
        extruded[axis, :, axis].sign_().mul_(torch.empty(EXTRUDED_POINT_COUNT).uniform_(low, high))
    points = torch.cat([surface, volume, *extruded])
    normals, offsets, colors = car.compute_faces()
    prism_distances, face_indices = (normals @ points.T - offsets[..., None]).max(1)
    distances, prism_indices = prism_distances.min(0)
    return points, distances, colors[prism_indices, face_indices.gather(0, prism_indices[None])[0]]


def compute_loss(model: Triplane, z: Tensor) -> Tensor:
    targets = [sample_targets(build_car(row)) for row in z]
    points, distances, colors = (torch.stack(values) for values in zip(*targets, strict=True))
    codes = model.latent(z).split([CONFIG.w_dim, CONFIG.appearance_dim], dim=1)
    raw_density, color_logits = model.build_raw_field(*codes, torch.float32)(
        points[:, :, None], points
    )
    occupancy_loss = F.binary_cross_entropy_with_logits(
        (raw_density[..., 0] - SURFACE_RAW_DENSITY) / RAW_DENSITY_PER_LOGIT,
        (-distances / SURFACE_WIDTH).sigmoid(),
    )
    is_visible = (distances > -0.07) & (distances < 0.03)
    color_errors = (color_logits[:, :, 0].sigmoid() - colors).abs().mean(2)
    return occupancy_loss + COLOR_WEIGHT * color_errors[is_visible].mean()


def main() -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    model = Triplane(CONFIG, CARLA_RIG)
    unused_inputs = [(model.mapping.layers[0], SHAPE_PARAMETER_COUNT), (model.palette, 3)]
    with torch.no_grad():
        model.density.weight *= 4
        model.mapping.layers[0].weight *= 2.5
    others = [parameter for parameter in model.parameters() if parameter is not model.template]
    optimizer = Soap([{"params": others}, {"params": [model.template], "rotate": False}], 0)
    start_time = time.monotonic()
    for step in range(STEP_COUNT):
        for layer, used_count in unused_inputs:
            layer.weight.data[:, used_count:] = 0
        loss = compute_loss(model, torch.randn(BATCH_SIZE, CONFIG.z_dim))
        loss.backward()
        optimizer.set_learning_rate(LEARNING_RATE * compute_rate_factor(step, STEP_COUNT, 0.3))
        optimizer.param_groups[1]["lr"] *= 0.1
        optimizer.step()
        optimizer.zero_grad()
        if step % 100 == 0:
            print(f"step {step}, {time.monotonic() - start_time:.0f} s, loss {loss.item():.3f}")
    model.update_w_avg(CARLA_RIG.sample_cameras(4096))
    kimg = STEP_COUNT * BATCH_SIZE / 1000
    model.card = replace(TOY_CARS_CARD, preset="triplane-objects-128", kimg=kimg)
    save_network(model, sys.argv[1], half=True)


if __name__ == "__main__":
    main()
