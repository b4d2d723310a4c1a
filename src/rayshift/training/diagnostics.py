"""Cheap statistics that detect a failing run without any pretrained network."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.core import Camera, Frame, Generator, seeded_z
from rayshift.ops.batching import get_batch_slices
from rayshift.ops.resample import resize_images

MAX_RESOLUTION = 64  # images are downscaled to this before they are compared
RENDER_BATCH_SIZE = 8
NUM_FRONTAL_SAMPLES = 8
MIN_REAL_STD = 1e-3
MAX_DISTANCE_RATIO = 2  # of a save's `distance` to the best one

SWD_NUM_PROJECTIONS = 48
SWD_PATCH_SIZE = 5
SWD_PATCHES_PER_SIDE = 6
SWD_NUM_QUANTILES = 200
SWD_NUM_SCALES = 3

PROBE_RESOLUTION = 16
PROBE_MIN_IMAGES = 200
PROBE_VALIDATION_STRIDE = 4  # every fourth real image is held out
PROBE_RIDGE = 0.1
PROBE_MIN_CORRELATION = 0.4  # below this on real images, the probe is not used


class WarningThreshold(NamedTuple):
    """A lower bound on a diagnostic."""

    min_value: float
    start_kimg: float  # lower values are normal before this point
    message: str


WARNING_THRESHOLDS = {  # by log key
    "variety": WarningThreshold(
        min_value=0.1, start_kimg=5, message="mode collapse: all seeds give nearly the same image"
    ),
    "opacity": WarningThreshold(
        min_value=0.01, start_kimg=1, message="the field is empty: it renders only background"
    ),
    "relief": WarningThreshold(
        min_value=0.005, start_kimg=20, message="the field is flat: its depth is nearly planar"
    ),
    "camera obedience": WarningThreshold(
        min_value=0.3, start_kimg=50, message="the generator ignores its camera"
    ),
}


def get_warnings(
    diagnostics: Mapping[str, float], kimg: float, best_distance: float | None = None
) -> list[str]:
    """Return a message for each of the `diagnostics` that is out of bounds.

    Args:
        diagnostics: The result of `Diagnostics.compute_diagnostics`.
        kimg: The run's progress, on which the thresholds depend.
        best_distance: The lowest `distance` of the run's saves.
    """
    warnings = [
        f"{threshold.message} ({key} {diagnostics[key]:.3f})"
        for key, threshold in WARNING_THRESHOLDS.items()
        if key in diagnostics
        and kimg >= threshold.start_kimg
        and diagnostics[key] < threshold.min_value
    ]
    if best_distance and diagnostics["distance"] > MAX_DISTANCE_RATIO * best_distance:
        warnings.append(
            f"the model is far worse than best.safetensors (distance "
            f"{diagnostics['distance']:.3f}, best {best_distance:.3f}); lower the learning rates, "
            "or use that file"
        )
    return warnings


class Diagnostics:
    """Compares the samples of a generator with real images.

    Args:
        reals: Real images [N, 3, R, R] in [-1, 1] on the CPU, with R <= MAX_RESOLUTION.
        camera: Their N cameras, on the CPU.
        num_samples: Number of images to generate for each comparison.
    """

    def __init__(self, reals: Tensor, camera: Camera, num_samples: int) -> None:
        self.reals = reals
        self.camera = camera
        self.num_samples = num_samples
        self.probe = CameraProbe(reals, camera) if len(reals) >= PROBE_MIN_IMAGES else None

    @torch.no_grad()
    def compute_diagnostics(self, model: Generator) -> dict[str, float]:
        """Compute the diagnostics that apply to `model`.

        Returns:
            Values by log key:

            - `distance`: sliced Wasserstein distance between generated and real patches.
            - `variety`: pixel standard deviation across seeds, relative to that of real images.
            - `opacity` (radiance fields): mean opacity.
            - `relief` (radiance fields): RMS residual of a plane fit to depth, in image widths.
            - `camera obedience` (conditional StyleGANs, if the probe works on real images): the
              probe's correlation on samples, relative to that on real images.
        """
        rig, num_samples = model.rig, self.num_samples
        latents = model.latent(seeded_z(range(num_samples), model.z_dim))
        if model.has_geometry:
            camera = rig.sample_cameras(num_samples, torch.Generator().manual_seed(0))
        else:
            camera = self.camera[torch.arange(num_samples) * len(self.camera) // num_samples]
        samples = self._render_samples(model, latents, camera)
        frontal = self._render_samples(
            model, latents[:NUM_FRONTAL_SAMPLES], rig.camera(0, rig.default_pitch)
        )
        real_std = self.reals.std(0, correction=0).mean().clamp(min=MIN_REAL_STD)
        diagnostics = {
            "distance": compute_sliced_wasserstein(samples.rgb, self.reals),
            "variety": frontal.rgb.std(0).mean() / real_std,
        }
        probe = self.probe
        if frontal.depth is not None and frontal.opacity is not None:
            image_width = rig.radius[1] / rig.focal  # in world units, at the rig's center
            diagnostics["opacity"] = frontal.opacity.mean()
            residual = compute_plane_residual(frontal.depth, frontal.opacity)
            diagnostics["relief"] = residual / image_width
        elif model.needs_camera and probe and probe.real_correlation > PROBE_MIN_CORRELATION:
            correlation = probe.compute_correlation(samples.rgb, camera)
            diagnostics["camera obedience"] = correlation / probe.real_correlation
        return {key: float(value) for key, value in diagnostics.items()}

    def _render_samples(self, model: Generator, latents: Tensor, camera: Camera) -> Frame:
        """Render at the resolution of `reals`. The RGB is clamped and moved to the CPU."""
        resolution = self.reals.shape[-1]
        render_resolution = resolution if model.has_geometry else None
        camera = camera.expand(len(latents))
        frames = []
        for batch_slice in get_batch_slices(len(latents), RENDER_BATCH_SIZE):
            frame = model(latents[batch_slice], camera[batch_slice], render_resolution)
            rgb = resize_images(frame.rgb, resolution).clamp(-1, 1).cpu()
            frames.append(frame._replace(rgb=rgb))
        return Frame.cat(frames)


def compute_sliced_wasserstein(images: Tensor, reference_images: Tensor) -> Tensor:
    """Compute the sliced Wasserstein distance between the patches of two image sets.

    Args:
        images: [N, 3, R, R] on the CPU.
        reference_images: [M, 3, R, R] on the CPU.

    Returns:
        A scalar: the mean over fixed random projections and over SWD_NUM_SCALES pyramid levels.
    """
    rng = torch.Generator().manual_seed(0)
    directions = torch.randn(SWD_NUM_PROJECTIONS, 3 * SWD_PATCH_SIZE**2, generator=rng)
    directions = F.normalize(directions - directions.mean(1, keepdim=True))
    filters = directions.view(-1, 3, SWD_PATCH_SIZE, SWD_PATCH_SIZE)
    quantile_levels = (torch.arange(SWD_NUM_QUANTILES) + 0.5) / SWD_NUM_QUANTILES

    def compute_quantiles(batch: Tensor, resolution: int) -> Tensor:
        stride = max(resolution // SWD_PATCHES_PER_SIDE, 1)
        projections = F.conv2d(resize_images(batch, resolution), filters, stride=stride)
        sorted_values = projections.transpose(0, 1).flatten(1).sort().values
        return sorted_values[:, (quantile_levels * sorted_values.shape[1]).long()]

    differences = []
    for level in range(SWD_NUM_SCALES):
        resolution = max(images.shape[-1] >> level, SWD_PATCH_SIZE)
        quantiles = compute_quantiles(images, resolution)
        differences.append((quantiles - compute_quantiles(reference_images, resolution)).abs())
    return torch.stack(differences).mean()


def compute_plane_residual(depth: Tensor, opacity: Tensor) -> Tensor:
    """Fit a plane to each depth map by opacity-weighted least squares.

    Args:
        depth: [N, 1, R, R].
        opacity: [N, 1, R, R] in [0, 1].

    Returns:
        The weighted RMS residual over all maps: a scalar, in the units of `depth`.
    """
    coords = torch.linspace(-1, 1, depth.shape[-1], device=depth.device)
    basis = F.pad(torch.cartesian_prod(coords, coords), (0, 1), value=1.0)
    depth = depth.flatten(1)[..., None]
    weights = opacity.flatten(1)[..., None] + 1e-8  # keeps the system solvable for an empty field
    coefficients = torch.linalg.solve((weights * basis).mT @ basis, (weights * basis).mT @ depth)
    squared_error: Tensor = (weights * (depth - basis @ coefficients).square()).sum()
    return (squared_error / weights.sum()).sqrt()


class CameraProbe:
    """Ridge regression from pixels to the first principal component of the view direction.

    Args:
        reals: Real images [N, 3, R, R], with N >= PROBE_MIN_IMAGES.
        camera: Their N cameras.
    """

    def __init__(self, reals: Tensor, camera: Camera) -> None:
        directions = camera.forward - camera.forward.mean(0)
        self.principal_axis = torch.linalg.eigh(directions.T @ directions).eigenvectors[:, -1]
        is_held_out = torch.arange(len(reals)) % PROBE_VALIDATION_STRIDE == 0
        features = self._extract_features(reals[~is_held_out])
        targets = directions[~is_held_out] @ self.principal_axis
        ridge = PROBE_RIDGE * len(features) * torch.eye(features.shape[1])
        self.weights = torch.linalg.solve(features.T @ features + ridge, features.T @ targets)
        self.real_correlation = float(
            self.compute_correlation(reals[is_held_out], camera[is_held_out])
        )

    def compute_correlation(self, images: Tensor, camera: Camera) -> Tensor:
        """Return the Pearson correlation of the predictions with the truth, or 0 if undefined."""
        predictions = self._extract_features(images) @ self.weights
        targets = camera.forward @ self.principal_axis
        return torch.corrcoef(torch.stack([predictions, targets]))[0, 1].nan_to_num()

    @staticmethod
    def _extract_features(images: Tensor) -> Tensor:
        pixels = resize_images(images, PROBE_RESOLUTION).flatten(1)
        return pixels - pixels.mean(0)
