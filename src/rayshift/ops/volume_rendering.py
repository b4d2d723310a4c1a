"""Volume rendering along rays (Mildenhall et al. 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor

OPACITY_EPSILON = 1e-10
# A CPU is fastest on chunks that fit its cache, and a GPU on large chunks.
CPU_ACTIVATIONS_PER_CHUNK = 2**20
GPU_POINTS_PER_CHUNK = 2**20
MIN_POINTS_PER_CHUNK = 256


def get_points_per_chunk(device: torch.device, hidden_width: int) -> int:
    """Return the number of samples at which to evaluate an MLP of `hidden_width` at once."""
    if device.type != "cpu":
        return GPU_POINTS_PER_CHUNK
    return max(CPU_ACTIVATIONS_PER_CHUNK // hidden_width, MIN_POINTS_PER_CHUNK)


def positional_encoding(x: Tensor, num_octaves: int) -> Tensor:
    """Encode vectors as (x, sin x, cos x, sin 2x, cos 2x, ...), in GRAF's order.

    Args:
        x: Vectors [..., D].
        num_octaves: Number of frequencies L, from 1 to 2**(L - 1).

    Returns:
        Features [..., D * (1 + 2L)].
    """
    dim = x.shape[-1]
    frequencies = 2.0 ** torch.arange(num_octaves, device=x.device)
    # One matrix product and one sine give all features, because cos(a) = sin(a + pi / 2).
    projection = torch.kron(frequencies.repeat_interleave(2), torch.eye(dim, device=x.device))
    phases = torch.arange(projection.shape[1], device=x.device) // dim % 2 * (torch.pi / 2)
    return torch.cat([x, F.linear(x, projection.T, phases).sin()], dim=-1)


def compute_ray_points(origins: Tensor, directions: Tensor, distances: Tensor) -> Tensor:
    """Return the points [N, R, S, 3] at `distances` [N, R, S] along rays.

    In memory, the three coordinates are separate blocks, on which operations vectorize.

    Args:
        origins: The origin [N, 3] that each image's rays share.
        directions: Ray directions [N, R, 3].
        distances: Multiples of `directions`.
    """
    offsets = directions.mT.contiguous()[..., None] * distances[:, None]
    return (offsets + origins[..., None, None]).movedim(1, -1)


def sample_stratified(depths: Tensor) -> Tensor:
    """Jitter sorted depths [..., S] uniformly between the midpoints to their neighbors."""
    midpoints = (depths[..., 1:] + depths[..., :-1]) / 2
    lower = torch.cat([depths[..., :1], midpoints], dim=-1)
    upper = torch.cat([midpoints, depths[..., -1:]], dim=-1)
    return lower.lerp(upper, torch.rand_like(lower))


def sample_inverse_cdf(edges: Tensor, masses: Tensor, count: int) -> Tensor:
    """Return the quantiles (k + 0.5) / `count` [..., count] of piecewise-uniform distributions.

    Args:
        edges: Bin edges [..., B + 1].
        masses: Positive, unnormalized masses [..., B] of the bins.
        count: Number of quantiles.
    """
    cdf = F.pad((masses / masses.sum(-1, keepdim=True)).cumsum(-1), (1, 0))
    levels = (torch.arange(count, device=cdf.device) + 0.5) / count
    levels = levels.expand(*cdf.shape[:-1], count).contiguous()
    upper = torch.searchsorted(cdf, levels, right=True).clamp(1, masses.shape[-1])
    lower_cdf, upper_cdf = cdf.gather(-1, upper - 1), cdf.gather(-1, upper)
    fractions = (levels - lower_cdf) / (upper_cdf - lower_cdf)
    return edges.gather(-1, upper - 1).lerp(edges.gather(-1, upper), fractions)


def compute_render_weights(density: Tensor, deltas: Tensor, dim: int = -1) -> Tensor:
    """Compute the compositing weights alpha * transmittance.

    Args:
        density: Non-negative density [..., S] per world unit, ordered from near to far.
        deltas: Interval lengths [..., S], in world units.
        dim: The dimension of the S samples, if it is not the last.

    Returns:
        Weights [..., S], whose sum along a ray is its opacity.
    """
    log_transparency = density * -deltas
    nearer = log_transparency.narrow(dim, 0, density.shape[dim] - 1).cumsum(dim)
    first = torch.zeros_like(log_transparency.narrow(dim, 0, 1))
    return -torch.expm1(log_transparency) * torch.cat([first, nearer], dim).exp()
