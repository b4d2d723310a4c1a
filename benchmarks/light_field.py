"""A small Light Field Network (Sitzmann et al. 2021), as a baseline for benchmarks/papers.py.

An MLP maps a ray's Plücker coordinates and a latent code to its color. It is trained as an
auto-decoder on several views of each toy car, and samples new cars from a Gaussian that is fitted
to the learned codes.
"""

import time
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import nn

from rayshift import Frame, Generator
from rayshift.core.rig import CARLA_RIG
from rayshift.data.toy_cars import make_toy_car
from rayshift.models.stylegan.ray_embedding import PluckerEmbedder

PLUCKER_DIM = 6
CODE_DIM = 16
HIDDEN_DIM = 128
NUM_LAYERS = 5
NUM_CARS = 250
VIEWS_PER_CAR = 16
CARS_PER_BATCH = 32
RAYS_PER_CAR = 128
LEARNING_RATE = 3e-3
CODE_INIT_STD = 0.01
CODE_PENALTY_WEIGHT = 1e-3


class LightField(Generator):
    """The network, with one learned code for each training car. Codes modulate it by FiLM."""

    latent_shape = (CODE_DIM,)
    latent_parts = ("code", "code")

    def __init__(self, size):
        super().__init__(SimpleNamespace(z_dim=CODE_DIM, size=size), CARLA_RIG)
        self.codes = nn.Parameter(CODE_INIT_STD * torch.randn(NUM_CARS, CODE_DIM))
        input_dims = [PLUCKER_DIM] + [HIDDEN_DIM] * (NUM_LAYERS - 1)
        self.layers = nn.ModuleList(nn.Linear(input_dim, HIDDEN_DIM) for input_dim in input_dims)
        self.film_layers = nn.ModuleList(nn.Linear(CODE_DIM, 2 * HIDDEN_DIM) for _ in input_dims)
        self.to_rgb = nn.Linear(HIDDEN_DIM, 3)

    def compute_colors(self, codes, rays):
        """Map codes [N, CODE_DIM] and Plücker coordinates [N, M, 6] to colors [N, M, 3]."""
        x = rays
        for layer, film_layer in zip(self.layers, self.film_layers, strict=True):
            scale, shift = film_layer(codes)[:, None].chunk(2, dim=-1)
            x = (F.layer_norm(layer(x), [HIDDEN_DIM]) * (1 + scale) + shift).relu()
        return self.to_rgb(x)

    def map_latent(self, z, truncation, truncation_cutoff=None):
        return self.codes.mean(0) + truncation * z @ torch.linalg.cholesky(self.codes.T.cov()).T

    def render(self, latent, camera, size, options):
        rays = PluckerEmbedder(camera, "rays")(size).flatten(2).mT
        return Frame(self.compute_colors(latent, rays).mT.unflatten(2, (size, size)))

    def mix(self, first, second):
        return first  # a code has no separate parts


def group_pixels_by_car(maps):
    """Reshape [NUM_CARS * VIEWS_PER_CAR, C, R, R] to [NUM_CARS, VIEWS_PER_CAR * R * R, C]."""
    return maps.flatten(2).mT.reshape(NUM_CARS, -1, maps.shape[1])


def fit_light_field(size, minutes):
    """Train for `minutes` of CPU time, on as many images as the other models but of fewer cars."""
    torch.manual_seed(0)
    model, cameras = LightField(size), CARLA_RIG.sample_cameras(NUM_CARS * VIEWS_PER_CAR)
    cars = [make_toy_car(index)[0] for index in range(NUM_CARS)]
    images = [
        cars[index // VIEWS_PER_CAR].render(cameras[index], size).rgb
        for index in range(len(cameras))
    ]
    colors = group_pixels_by_car(torch.cat(images))
    rays = group_pixels_by_car(PluckerEmbedder(cameras, "rays")(size))
    optimizer, start_time = torch.optim.Adam(model.parameters()), time.process_time()
    while (progress := (time.process_time() - start_time) / 60 / minutes) < 1:
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - progress)
        car_indices = torch.randint(NUM_CARS, [CARS_PER_BATCH, 1])
        ray_indices = torch.randint(rays.shape[1], [CARS_PER_BATCH, RAYS_PER_CAR])
        codes = model.codes[car_indices[:, 0]]
        predictions = model.compute_colors(codes, rays[car_indices, ray_indices])
        color_loss = (predictions - colors[car_indices, ray_indices]).square().mean()
        optimizer.zero_grad()
        (color_loss + CODE_PENALTY_WEIGHT * model.codes.square().mean()).backward()
        optimizer.step()
    return model.eval().requires_grad_(False)
