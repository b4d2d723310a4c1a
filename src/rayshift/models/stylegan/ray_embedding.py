"""The Plücker embedding with which ray conditioning feeds cameras to a synthesis network."""

import torch
from torch import Tensor

from rayshift.config.models import Conditioning
from rayshift.core import Camera
from rayshift.ops.constants import get_constant


class PluckerEmbedder:
    """Computes the Plücker coordinates of the rays through the pixels of any feature map.

    Args:
        camera: N cameras, or None without ray conditioning.
        conditioning: "rays" gives (origin x direction, direction), with unit directions in world
            coordinates. "released-rays" reproduces the official Ray Conditioning code.
    """

    def __init__(self, camera: Camera | None, conditioning: Conditioning) -> None:
        self.is_released = conditioning == "released-rays"
        self.coefficients: tuple[Tensor, ...] | None = None
        if camera is None or conditioning in ("pose", "none"):
            return
        # Before normalization, the coordinates are affine in the image point, so three rays
        # determine all of them.
        x, y = get_constant(((0, 1, 0), (0, 0, 1)), camera.pose)[:, None]
        directions = camera.get_ray_directions(x, y)[:, 0]
        moments = torch.linalg.cross(camera.position[:, None], directions)
        channels = [directions, moments] if self.is_released else [moments, directions]
        corner, right, below = torch.cat(channels, dim=-1)[..., None, None].unbind(1)
        self.coefficients = corner, right - corner, below - corner

    def __call__(self, resolution: int, margin: int = 0) -> Tensor | None:
        """Return the embedding [N, 6, R + 2M, R + 2M], or None without ray conditioning.

        Args:
            resolution: Height and width R of the feature map, without the margin.
            margin: Number of additional pixels M beyond each edge.
        """
        if self.coefficients is None:
            return None
        corner, x_slope, y_slope = self.coefficients
        centers = torch.arange(0.5, resolution + 2 * margin, device=corner.device)
        if self.is_released:
            # The released code transposes the grid, and applies normalized intrinsics to pixel
            # coordinates.
            x, y = centers[:, None], centers
        else:
            x = (centers - margin) / resolution
            y = x[:, None]
        embedding = torch.addcmul(corner, x_slope, x) + y_slope * y
        directions = embedding[:, :3] if self.is_released else embedding[:, 3:]
        embedding = embedding * directions.square().sum(1, keepdim=True).rsqrt()
        return embedding.contiguous(memory_format=torch.channels_last)
