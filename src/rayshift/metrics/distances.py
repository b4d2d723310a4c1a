"""Distances between feature sets, images and point clouds."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.metrics.bootstrap import Estimate

KID_SUBSET_SIZE = 2000
DISTANCE_CHUNK_SIZE = 2048  # rows of a distance matrix that are in memory at once
MIN_MSE = 1e-12  # keeps the PSNR of identical images finite
SSIM_WINDOW_RADIUS = 5
SSIM_WINDOW_SIGMA = 1.5
SSIM_C1 = 0.01**2
SSIM_C2 = 0.03**2


def compute_frechet_distance(first: Tensor, second: Tensor) -> float:
    """Return the value of `estimate_frechet_distance`."""
    return estimate_frechet_distance(first, second).value


def estimate_frechet_distance(first: Tensor, second: Tensor) -> Estimate:
    """Compute the squared Fréchet distance between Gaussians fitted to two sets, as FID does.

    Args:
        first: Features [N, D]. The covariance may be singular.
        second: Features [M, D].
    """
    first, second = first.double(), second.double()
    mean_difference = first.mean(0) - second.mean(0)
    x, y = ((each - each.mean(0)) / (len(each) - 1) ** 0.5 for each in (first, second))
    # For covariances XᵀX and YᵀY, the trace of the square root of their product is the nuclear
    # norm of XYᵀ, so no matrix square root is needed. QR factors reduce XYᵀ to at most D x D.
    (q_x, r_x), (q_y, r_y) = torch.linalg.qr(x), torch.linalg.qr(y)
    u, singular_values, v_transposed = torch.linalg.svd(r_x @ r_y.T, full_matrices=False)
    # Each row's term of the covariance part is also its derivative by that row's weight.
    terms_x = x.square().sum(1) - (q_x @ u).square() @ singular_values
    terms_y = y.square().sum(1) - (q_y @ v_transposed.T).square() @ singular_values
    value = mean_difference.square().sum() + terms_x.sum() + terms_y.sum()
    influences = (
        len(x) * terms_x + 2 * first @ mean_difference,
        len(y) * terms_y - 2 * second @ mean_difference,
    )
    return Estimate(float(value), influences)


def estimate_kid(first: Tensor, second: Tensor, subset_size: int = KID_SUBSET_SIZE) -> Estimate:
    """Compute KID (Bińkowski et al. 2018): the unbiased squared MMD under a cubic kernel.

    Args:
        first: Features [N, D], N >= 2.
        second: Features [M, D], M >= 2.
        subset_size: Each set is partitioned at random into subsets of at most this size, and the
            estimates of pairs of subsets are averaged. The time is thus linear in N and M.
    """
    rng = torch.Generator().manual_seed(0)
    features = (first.double(), second.double())
    partitions = [
        torch.randperm(len(each), generator=rng).tensor_split(math.ceil(len(each) / subset_size))
        for each in features
    ]
    term_sums = [torch.zeros(len(each), dtype=torch.float64) for each in features]
    counts = [torch.zeros(len(each)) for each in features]
    for pair_index in range(max(map(len, partitions))):
        indices = [subsets[pair_index % len(subsets)] for subsets in partitions]
        x, y = features[0][indices[0]], features[1][indices[1]]
        cross_kernel = _compute_cubic_kernel(x, y)
        for side, (subset, cross_means) in enumerate(
            [(x, cross_kernel.mean(1)), (y, cross_kernel.mean(0))]
        ):
            self_means = _compute_cubic_kernel(subset, subset).fill_diagonal_(0).sum(1)
            term_sums[side][indices[side]] += (self_means / (len(subset) - 1) - cross_means).cpu()
            counts[side][indices[side]] += 1
    terms_x, terms_y = map(torch.div, term_sums, counts, strict=True)
    return Estimate(float(terms_x.mean() + terms_y.mean()), (2 * terms_x, 2 * terms_y))


def _compute_cubic_kernel(x: Tensor, y: Tensor) -> Tensor:
    return (x @ y.T / x.shape[1] + 1) ** 3


def estimate_knn_precision(queries: Tensor, support: Tensor, num_neighbors: int = 3) -> Estimate:
    """Compute the fraction of `queries` on the manifold of `support` (Kynkäänniemi et al. 2019).

    With fakes as queries and reals as support this is the precision; the reverse is the recall.
    The interval accounts for the sampling of the queries only.

    Args:
        queries: Features [N, D].
        support: Features [M, D], M > num_neighbors.
        num_neighbors: The manifold is the union of balls around the support points, each of
            which reaches this many other support points.
    """
    radii = torch.cat(
        [  # the nearest neighbor of a support point is itself
            torch.cdist(chunk, support).topk(num_neighbors + 1, largest=False).values[:, -1]
            for chunk in support.split(DISTANCE_CHUNK_SIZE)
        ]
    )
    is_inside = [
        (torch.cdist(chunk, support) <= radii).any(1)
        for chunk in queries.split(DISTANCE_CHUNK_SIZE)
    ]
    return Estimate.from_mean(torch.cat(is_inside))


def compute_chamfer_distance(first: Tensor, second: Tensor) -> float:
    """Compute the mean nearest-neighbor distance (not squared), averaged over both directions.

    Args:
        first: Points [N, 3].
        second: Points [M, 3].
    """
    distances = torch.cdist(first, second)
    return float(distances.amin(0).mean() + distances.amin(1).mean()) / 2


def psnr(first: Tensor, second: Tensor) -> float:
    """Compute the PSNR in dB over all values of two equally shaped tensors in [-1, 1]."""
    value_range = 2
    return float(10 * (value_range**2 / F.mse_loss(first, second).clamp(min=MIN_MSE)).log10())


def ssim(first: Tensor, second: Tensor) -> float:
    """Compute the mean SSIM, with the 11 x 11 Gaussian window of Wang et al. 2004.

    Args:
        first: Images [N, C, H, W] in [-1, 1], with H, W >= 11.
        second: Images of the same shape.
    """
    offsets = torch.arange(-SSIM_WINDOW_RADIUS, SSIM_WINDOW_RADIUS + 1).double()
    window = (-0.5 * (offsets / SSIM_WINDOW_SIGMA).square()).softmax(0)
    x, y = ((images.double().flatten(0, 1)[:, None] + 1) / 2 for images in (first, second))

    def compute_local_mean(images: Tensor) -> Tensor:
        return F.conv2d(images, torch.outer(window, window)[None, None])

    mean_x, mean_y = compute_local_mean(x), compute_local_mean(y)
    mean_product, squared_mean_sum = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance = compute_local_mean(x * y) - mean_product
    variance_sum = compute_local_mean(x * x + y * y) - squared_mean_sum
    luminance = (2 * mean_product + SSIM_C1) / (squared_mean_sum + SSIM_C1)
    contrast_structure = (2 * covariance + SSIM_C2) / (variance_sum + SSIM_C2)
    return float((luminance * contrast_structure).mean())
