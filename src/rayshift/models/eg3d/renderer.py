"""EG3D's two-pass volume renderer, with every random number replaced by a fixed one."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.config.imported_models import EG3DConfig
from rayshift.core import Camera
from rayshift.ops.volume_rendering import (
    compute_ray_points,
    compute_render_weights,
    get_points_per_chunk,
    sample_inverse_cdf,
)

DENSITY_SHIFT = 1.0
SIGMOID_MARGIN = 0.001  # features span [-margin, 1 + margin], as in mip-NeRF
UNIFORM_MASS = 0.01001  # added to each bin of the importance distribution
LIMITS_WITHOUT_HITS = (-1.0, -2.0)  # the official values when no ray intersects the cube
MIN_OPACITY = 1e-30

# Maps world points [N, R, S, 3] to raw density [N, R, S] and sigmoid outputs [N, R, S, C].
Decoder = Callable[[Tensor], tuple[Tensor, Tensor]]


class FeatureImage(NamedTuple):
    """The output of the volume renderer, at the ray resolution S.

    Attributes:
        features: [N, C, S, S] in about [-1, 1]. The first three channels are a color image.
        distance: Expected distance along the ray [N, 1, S, S], 0 on an empty ray.
        opacity: Accumulated alpha [N, 1, S, S].
    """

    features: Tensor
    distance: Tensor
    opacity: Tensor


def activate_density(raw_density: Tensor) -> Tensor:
    return F.softplus(raw_density - DENSITY_SHIFT)


def trace_features(
    decode: Decoder, camera: Camera, resolution: int, config: EG3DConfig
) -> FeatureImage:
    """Render the rays through the pixel centers of N cameras, in chunks."""
    directions = F.normalize(camera.get_pixel_rays(resolution).flatten(1, 2), dim=-1)
    origins = camera.position[:, None]
    rays = torch.cat([directions, _compute_ray_limits(origins, directions, config)], dim=-1)
    chunks: tuple[Tensor, ...] = (rays,)
    if not torch.compiler.is_exporting():  # chunking would make the batch size a constant
        points_per_chunk = get_points_per_chunk(rays.device, config.decoder_width)
        rays_per_chunk = points_per_chunk // (len(camera) * config.samples)
        chunks = rays.split(max(rays_per_chunk, 1), dim=1)
    pixels = torch.cat([_render_rays(decode, origins, chunk, config) for chunk in chunks], dim=1)
    image = pixels.mT.unflatten(2, (resolution, resolution))
    return FeatureImage(*image.split([config.feature_channels, 1, 1], dim=1))


def _compute_ray_limits(origins: Tensor, directions: Tensor, config: EG3DConfig) -> Tensor:
    """Return the distances (start, end) [N, R, 2] of rays with unit `directions` [N, R, 3]."""
    if config.ray_limits is not None:
        limits = [torch.full_like(directions[..., 0], limit) for limit in config.ray_limits]
        return torch.stack(limits, dim=-1)
    origins, directions = origins.detach(), directions.detach()
    low, high = ((side * config.box_size / 2 - origins) / directions for side in (-1, 1))
    start, end = torch.minimum(low, high).amax(-1), torch.maximum(low, high).amin(-1)
    is_hit = end > start
    # As in the official code, a ray that misses spans the entry distances of the batch's hits.
    entry_range = (start.where(is_hit, torch.inf).amin(), start.where(is_hit, -torch.inf).amax())
    limits = [
        limit.where(is_hit, entry.where(is_hit.any(), default))
        for limit, entry, default in zip(
            (start, end), entry_range, LIMITS_WITHOUT_HITS, strict=True
        )
    ]
    return torch.stack(limits, dim=-1)


def _render_rays(decode: Decoder, origins: Tensor, rays: Tensor, config: EG3DConfig) -> Tensor:
    """Map rays (direction, start, end) [N, R, 5] to (features, distance, opacity) [N, R, C + 2]."""
    directions, start, end = rays.split([3, 1, 1], dim=-1)

    def decode_at(distances: Tensor) -> tuple[Tensor, Tensor]:
        return decode(compute_ray_points(origins[:, 0], directions, distances))

    fractions = (torch.arange(config.samples, device=rays.device) + 0.5) / (config.samples - 1)
    if config.disparity_sampling:
        distances = 1 / ((1 - fractions) / start + fractions / end)
    else:
        distances = start + fractions * (end - start)
    raw_density, coarse_features = decode_at(distances)
    features = [coarse_features]
    weights = _compute_interval_weights(raw_density, distances)
    sample_weights = _distribute_to_endpoints(weights)
    if config.importance_samples:
        fine_distances = _sample_importance(distances, weights, config.importance_samples)
        fine_density, fine_features = decode_at(fine_distances)
        features.append(fine_features)
        distances = torch.cat([distances, fine_distances], dim=-1)
        sorted_distances, order = distances.sort()
        raw_density = torch.cat([raw_density, fine_density], dim=-1).gather(-1, order)
        weights = _compute_interval_weights(raw_density, sorted_distances)
        # Moving the weights back to the unsorted order is cheaper than sorting the features.
        sample_weights = distances.scatter(-1, order, _distribute_to_endpoints(weights))

    opacity = weights.sum(-1, keepdim=True)
    distance = (sample_weights * distances).sum(-1, keepdim=True) / opacity.clamp(min=MIN_OPACITY)
    weights_by_pass = sample_weights[:, :, None].split([x.shape[2] for x in features], dim=-1)
    sums = [(weight @ x)[:, :, 0] for weight, x in zip(weights_by_pass, features, strict=True)]
    color = (1 + 2 * SIGMOID_MARGIN) * torch.stack(sums).sum(0) - SIGMOID_MARGIN * opacity
    if config.background == "white":
        color = color + 1 - opacity
    return torch.cat([2 * color - 1, distance, opacity], dim=-1)


def _compute_midpoints(values: Tensor) -> Tensor:
    return (values[..., :-1] + values[..., 1:]) / 2


def _compute_interval_weights(raw_density: Tensor, distances: Tensor) -> Tensor:
    """Return the compositing weights [..., S - 1] of the intervals between S sorted samples."""
    density = activate_density(_compute_midpoints(raw_density))
    return compute_render_weights(density, distances.diff())


def _distribute_to_endpoints(weights: Tensor) -> Tensor:
    """Give half of each interval's weight [..., S - 1] to each of its ends, [..., S]."""
    return _compute_midpoints(F.pad(weights, (1, 1)))


def _sample_importance(distances: Tensor, weights: Tensor, count: int) -> Tensor:
    """Place `count` samples on each ray, at the quantiles of the smoothed coarse weights."""
    weights = weights.detach()
    masses = _compute_midpoints(torch.maximum(weights[..., :-1], weights[..., 1:])) + UNIFORM_MASS
    # The official bins lie half a step nearer than the intervals that their masses come from.
    return sample_inverse_cdf(_compute_midpoints(distances.detach())[..., :-1], masses, count)
