"""Plane-sweep stereo between two views with known cameras."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.core import Camera, Rig
from rayshift.ops.resample import resize_images, sample_grid

SWEEP_RESOLUTION = 32
NUM_PLANES = 16
PLANE_RANGE = (-0.4, 0.6)  # depth behind the rig's pivot, in image widths at the pivot
WINDOW_SIZE = 5  # pixels over which the matching cost is averaged
INVERSE_TEMPERATURE = 100


@torch.no_grad()
def match_plane_sweep(
    reference_image: Tensor,
    source_image: Tensor,
    reference_camera: Camera,
    source_camera: Camera,
    rig: Rig,
    pool: bool = False,
) -> Tensor:
    """Find where each pixel of `reference_image` lies in `source_image`.

    Args:
        reference_image: Images [N, 3, R, R] in [-1, 1].
        source_image: The same subjects from other cameras, [N, 3, R, R].
        reference_camera: N cameras.
        source_camera: N cameras.
        rig: Its pivot and focal length set the range of depths.
        pool: Whether all N subjects share one depth map, which averages their matching costs.

    Returns:
        Normalized coordinates (x, y) [N, R, R, 2], in [0, 1] inside `source_image`.
    """
    resolution = reference_image.shape[-1]
    sweep_resolution = min(SWEEP_RESOLUTION, resolution)
    reference = resize_images(reference_image, sweep_resolution)
    source = resize_images(source_image, sweep_resolution)
    pivot_distance = (reference_camera.position - reference.new_tensor(rig.pivot)).norm(dim=1)
    offsets = torch.linspace(*PLANE_RANGE, NUM_PLANES, device=reference.device)
    plane_depths = pivot_distance[:, None, None, None] * (1 + offsets[:, None, None] / rig.focal)
    costs = []
    for plane_depth in plane_depths.split(1, dim=1):
        coords = source_camera.reproject_pixels(reference_camera, sweep_resolution, plane_depth)
        costs.append((sample_grid(source, coords) - reference).abs().mean(1))
    cost_volume = F.avg_pool2d(
        torch.stack(costs, dim=1), WINDOW_SIZE, 1, WINDOW_SIZE // 2, count_include_pad=False
    )
    if pool:
        cost_volume = cost_volume.mean(0, keepdim=True)
    depth = ((-INVERSE_TEMPERATURE * cost_volume).softmax(1) * plane_depths).sum(1, keepdim=True)
    depth = F.interpolate(depth, resolution, mode="bilinear")[:, 0, ..., None]
    return source_camera.reproject_pixels(reference_camera, resolution, depth)
