"""Pose estimation for roughly frontal objects, by rank-1 factorization of dense correspondences.

Each part of a template is located in every image by feature matching. After a similarity
alignment, the horizontal displacement of a part is its depth times the yaw of the image, so the
matrix of displacements has rank 1.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.ops.resample import make_pixel_grid

INVERSE_TEMPERATURE = 10.0  # of the softmax over cosine similarities
DISPLACEMENT_STD = 0.25  # of the Gaussian prior on a part's displacement, in image widths
TEMPLATE_REFINEMENTS = 1
REWEIGHTING_ITERATIONS = 5
REWEIGHTING_EXPONENT = -1.3  # applied to the variance of a part's residual
REWEIGHTING_EPSILON = 1e-4
# The factorization determines angles only up to scale, so they are normalized to the standard
# deviations of portrait photos, in degrees.
YAW_STD = 15.0
PITCH_STD = 7.0


class FactorizationResult(NamedTuple):
    """Poses of N images."""

    yaw: Tensor  # [N], in degrees
    pitch: Tensor  # [N], in degrees
    reliability: float  # in [0, 1]: strength of the evidence for a convex, rigid object


class FeatureTemplate:
    """The mean features of an object category, one part for each of the P cells of a square grid.

    Args:
        features: Patch features [N, P, C] of some images and of their horizontal flips.
    """

    def __init__(self, features: Tensor) -> None:
        self.feature_mean = features.mean((0, 1))
        grid_size = round(features.shape[1] ** 0.5)
        self.coords = make_pixel_grid(grid_size, features.device).flatten(0, 1) - 0.5
        features = self._normalize_features(features)
        self.part_features = F.normalize(features.mean(0), dim=1)
        for _ in range(TEMPLATE_REFINEMENTS):
            match_weights, _ = self._match_parts(features)
            self.part_features = F.normalize((match_weights @ features).mean(0), dim=1)

    def locate_parts(self, features: Tensor) -> Tensor:
        """Locate each part in each image by soft argmax.

        Args:
            features: Patch features [N, P, C].

        Returns:
            Matches (x, y, cosine similarity) [N, P, 3]. Coordinates are in image widths from the
            image center.
        """
        weights, similarity = self._match_parts(self._normalize_features(features))
        mean_similarity = (weights * similarity).sum(-1, keepdim=True)
        return torch.cat([weights @ self.coords, mean_similarity], dim=-1)

    def _normalize_features(self, features: Tensor) -> Tensor:
        return F.normalize(features - self.feature_mean, dim=-1)

    def _match_parts(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the softmax weights and cosine similarities, both [N, P parts, P cells]."""
        similarity = self.part_features @ features.mT
        squared_distance = torch.cdist(self.coords, self.coords).square()
        distance_penalty = squared_distance / (2 * DISPLACEMENT_STD**2)
        return (INVERSE_TEMPERATURE * similarity - distance_penalty).softmax(-1), similarity


def estimate_poses_by_factorization(
    extract_features: Callable[[Tensor], Tensor], template_images: Tensor, batches: Iterable[Tensor]
) -> FactorizationResult:
    """Estimate the pose of every image in `batches`.

    Args:
        extract_features: Maps uint8 images [N, 3, R, R] to patch features [N, P, C].
        template_images: A few hundred of the images, from which the template is built.
        batches: All the images, in batches [N, 3, R, R] of uint8.
    """
    template_features = extract_features(torch.cat([template_images, template_images.flip(3)]))
    template = FeatureTemplate(template_features)
    matches = torch.cat([template.locate_parts(extract_features(batch)) for batch in batches])
    return factorize_matches(matches.cpu())


def factorize_matches(matches: Tensor) -> FactorizationResult:
    """Factorize the `matches` [N, P, 3] of `FeatureTemplate.locate_parts` into depth and pose."""
    image_count, grid_size = len(matches), round(matches.shape[1] ** 0.5)

    def flip_parts(values: Tensor) -> Tensor:
        return values.unflatten(1, (grid_size, grid_size)).flip(2).flatten(1, 2)

    flipped_matches = flip_parts(matches) * torch.tensor([-1, 1, 1])
    x, y, similarity = torch.cat([matches, flipped_matches]).unbind(-1)
    residuals, mean_shape, weights = _align_procrustes(torch.complex(x, y))
    symmetric_dx = (residuals.real + flip_parts(residuals.real)) * weights.sqrt()
    depth = torch.linalg.eigh(symmetric_dx.T @ symmetric_dx).eigenvectors[:, -1] * weights.sqrt()
    yaw, pitch = -residuals.real @ depth, residuals.imag @ depth

    # Negating both depth and angles gives the same displacements. Two cues resolve the sign: the
    # center of a convex object is nearest to the camera, and the far side matches less well.
    convex_depth = weights.sqrt() * (weights @ mean_shape.abs() - mean_shape.abs())
    similarity_asymmetry = similarity @ (weights * mean_shape.real)
    depth_agreement = torch.cosine_similarity(depth / weights.sqrt(), convex_depth, dim=0)
    occlusion_agreement = torch.cosine_similarity(yaw, similarity_asymmetry, dim=0)
    convexity_score = float(depth_agreement) + float(occlusion_agreement)
    sign = 1 if convexity_score >= 0 else -1

    yaw, pitch = (
        F.normalize(angle[:image_count], dim=0) * sign * image_count**0.5 for angle in (yaw, pitch)
    )
    return FactorizationResult(YAW_STD * yaw, PITCH_STD * pitch, min(abs(convexity_score), 1.0))


def _align_procrustes(points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Align shapes by iteratively reweighted Procrustes analysis.

    Args:
        points: Part positions x + iy, complex [N, P].

    Returns:
        Residuals from the mean shape, complex [N, P]; the mean shape, complex [P]; and the part
        weights [P], which sum to 1 and fall with the variance of the residual.
    """
    mean_points = points.mean(0)
    weights = torch.ones(len(mean_points)) / len(mean_points)
    for _ in range(REWEIGHTING_ITERATIONS):
        mean_shape = mean_points - (weights * mean_points).sum()
        centered = points - (weights * points).sum(1, keepdim=True)
        projection = (weights * centered * mean_shape.conj()).sum(1, keepdim=True)
        residuals = centered * (weights @ mean_shape.abs().square()) / projection - mean_shape
        variance = residuals.abs().square().mean(0) + REWEIGHTING_EPSILON
        weights = F.normalize(variance**REWEIGHTING_EXPONENT, p=1, dim=0)
    return residuals - residuals.mean(0), mean_shape, weights
