"""Empty-space skipping and early ray termination, guided by a low-resolution pass of the view."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.core import Camera
from rayshift.core.generator import FieldFunction
from rayshift.ops.volume_rendering import compute_render_weights

MIN_SKIPPING_RESOLUTION = 48  # below this, the coarse pass costs about as much as it saves
COARSE_DOWNSAMPLING = 3
MIN_COARSE_RESOLUTION = 20
MAX_COARSE_RESOLUTION = 128
MAX_DEPTH_STRIDE = 2
MIN_OPTICAL_DEPTH = 4e-3
MIN_TRANSMITTANCE = 4e-3
SAMPLES_PER_STEP = 4


class RayMarcher(NamedTuple):
    """Renders one view, evaluating only samples that are near matter and not occluded.

    Attributes:
        evaluate: The field of one latent.
        camera: One camera.
        depths: The evenly spaced z-depths [S] of each ray's samples.
        points_per_chunk: Number of samples that are evaluated at once.
    """

    evaluate: FieldFunction
    camera: Camera
    depths: Tensor
    points_per_chunk: int

    def march_rays(self, resolution: int) -> Tensor:
        """Return the weighted sums of RGB, z-depth and 1 (the opacity) [5, resolution**2]."""
        sample_count = len(self.depths)
        next_occupied = self._find_next_occupied(resolution)
        cell_count = next_occupied.shape[-1]
        pixel_centers = (torch.arange(resolution) + 0.5) / resolution
        pixel_cells = (pixel_centers * (cell_count - 1) + 0.5).long()
        cells = (pixel_cells[:, None] * cell_count + pixel_cells).flatten()
        next_occupied = next_occupied.flatten(1)
        directions = self.camera.get_pixel_rays(resolution).flatten(0, 2).T.contiguous()
        sums = directions.new_zeros(5, resolution**2)
        visible_rays = (next_occupied[0, cells] < sample_count).nonzero()[:, 0]
        step_offsets = torch.arange(SAMPLES_PER_STEP)[:, None]
        for rays in visible_rays.split(self.points_per_chunk // SAMPLES_PER_STEP):
            starts = next_occupied[0, cells[rays]]
            while len(rays) > 0:
                step_sums = self._integrate(directions[:, rays], starts + step_offsets)
                ray_sums = sums[:, rays]
                sums[:, rays] = ray_sums.addcmul_(step_sums, 1 - ray_sums[4])
                starts = next_occupied[starts + SAMPLES_PER_STEP, cells[rays]]
                is_active = (starts < sample_count) & (ray_sums[4] < 1 - MIN_TRANSMITTANCE)
                rays, starts = rays[is_active], starts[is_active]
        return sums

    def sample_field(self, directions: Tensor, depths: Tensor) -> tuple[Tensor, Tensor]:
        """Evaluate the field along rays [3, R], at z-depths that broadcast to [K, R].

        Returns:
            Optical depth per unit of z-depth [K, R], and color [3, K, R].
        """
        points = (directions[:, None] * depths).add_(self.camera.position.T[..., None])
        norms = directions.square().sum(0).sqrt()
        unit_directions = (directions / norms).repeat(1, points.shape[1])
        density, color = self.evaluate(points.flatten(1).T[None, :, None], unit_directions.T[None])
        return density.reshape(points.shape[1:]) * norms, color[0, :, 0].T.reshape(points.shape)

    def _integrate(self, directions: Tensor, sample_indices: Tensor) -> Tensor:
        """Composite the samples [K, R] of rays [3, R] into sums [5, R], as `march_rays` does."""
        step = self._get_depth_step()
        depths = self.depths[0] + step * sample_indices
        density, color = self.sample_field(directions, depths)
        deltas = step * (sample_indices < len(self.depths))
        weights = compute_render_weights(density, deltas, dim=0)
        return torch.cat([color * weights, (depths * weights)[None], weights[None]]).sum(1)

    def _get_depth_step(self) -> float:
        return float(self.depths[-1] - self.depths[0]) / max(len(self.depths) - 1, 1)

    def _find_next_occupied(self, resolution: int) -> Tensor:
        """For each cell between four coarse rays, find the next sample that is near matter.

        Returns:
            Indices [S + SAMPLES_PER_STEP, R_coarse + 1, R_coarse + 1], or S where there is none.
        """
        sample_count, step = len(self.depths), self._get_depth_step()
        size = min(
            max(resolution // COARSE_DOWNSAMPLING, MIN_COARSE_RESOLUTION), MAX_COARSE_RESOLUTION
        )
        # Samples need not be closer along the rays than the rays are to each other.
        ray_spacing = float(self.depths.mean() / self.camera.intrinsics[0, 0, 0]) / size
        stride = MAX_DEPTH_STRIDE if ray_spacing >= MAX_DEPTH_STRIDE * step else 1
        depths = self.depths[::stride, None]
        directions = self.camera.get_pixel_rays(size).flatten(0, 2).T.contiguous()
        chunks = directions.split(max(self.points_per_chunk // len(depths), 1), dim=1)
        density = torch.cat([self.sample_field(chunk, depths)[0] for chunk in chunks], dim=1)
        is_occupied = torch.zeros(sample_count, size, size, dtype=torch.bool)
        is_occupied[::stride] = (density * step > MIN_OPTICAL_DEPTH).view(-1, size, size)
        mask = F.pad(is_occupied, (1, 1, 1, 1, 1, 1))
        mask = mask[:-2] | mask[1:-1] | mask[2:]
        mask = mask[:, :-1] | mask[:, 1:]
        mask = mask[..., :-1] | mask[..., 1:]
        indices = sample_count + mask * (torch.arange(sample_count) - sample_count)[:, None, None]
        indices = F.pad(indices, (0, 0, 0, 0, 0, SAMPLES_PER_STEP), value=sample_count)
        return indices.flip(0).cummin(0).values.flip(0)
