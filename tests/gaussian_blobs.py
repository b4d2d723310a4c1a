"""Synthetic images whose content is a known function of the camera."""

import torch


def render_gaussian_blob(camera, point, resolution=64):
    """Render images [N, 3, R, R] of a Gaussian at the projection of the world `point` [1, 3]."""
    coords = (torch.arange(resolution) + 0.5) / resolution
    x, y = camera.project_points(point)[:, 0].T[..., None, None]
    squared_distance = (coords - x) ** 2 + (coords[:, None] - y) ** 2
    return (-squared_distance / 0.002).exp()[:, None].expand(-1, 3, -1, -1)
