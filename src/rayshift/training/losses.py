"""GAN losses and regularizers."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.ops.conv2d_gradfix import compute_input_gradient

COLOR_NUM_PROJECTIONS = 32
MIN_COLOR_WEIGHT = 1e-6  # gives a gray image its plain mean color


def compute_generator_loss(fake_logits: Tensor) -> Tensor:
    """Return the non-saturating logistic loss, averaged over `fake_logits` of any shape."""
    return F.softplus(-fake_logits).mean()


def compute_discriminator_loss(
    fake_logits: Tensor, real_logits: Tensor, label_smoothing: float = 0.0
) -> Tensor:
    """Return the logistic loss: its mean over `fake_logits` plus its mean over `real_logits`.

    With `label_smoothing`, the target of real images is 1 - `label_smoothing`, which bounds their
    logits (Salimans et al. 2016).
    """
    loss = F.softplus(fake_logits).mean() + F.softplus(-real_logits).mean()
    # softplus(x) - softplus(-x) = x
    return loss + label_smoothing * real_logits.mean() if label_smoothing else loss


def compute_r1_penalty(discriminator_fn: Callable[[Tensor], Tensor], reals: Tensor) -> Tensor:
    """Compute the R1 gradient penalty (Mescheder et al. 2018), without the factor gamma / 2.

    Args:
        discriminator_fn: Maps images [N, 3, H, W] to logits [N].
        reals: Real images [N, 3, H, W].

    Returns:
        The squared L2 norm of each logit's gradient with respect to its image, [N].
    """
    gradient = compute_input_gradient(discriminator_fn, reals.detach().requires_grad_())
    return gradient.square().sum((1, 2, 3))


def compute_path_lengths(synthesis_fn: Callable[[Tensor], Tensor], ws: Tensor) -> Tensor:
    """Compute the lengths for path length regularization (Karras et al. 2020).

    Args:
        synthesis_fn: Maps `ws` to images [N, 3, H, W].
        ws: Intermediate latents [N, num_ws, w_dim] that require gradients.

    Returns:
        The norm of the vector-Jacobian product with a random image, as an RMS over layers, [N].
    """

    def project_on_noise(ws: Tensor) -> Tensor:
        images = synthesis_fn(ws)
        return images * torch.randn_like(images) / math.sqrt(images[0, 0].numel())

    return compute_input_gradient(project_on_noise, ws).square().sum(2).mean(1).sqrt()


def compute_color_loss(fakes: Tensor, reals: Tensor) -> Tensor:
    """Compare the distribution of dominant colors in two batches, which counters color collapse.

    An image's dominant color is the mean of its pixels, weighted by their squared chroma.

    Args:
        fakes: Generated images or patches [N, 3, H, W] in [-1, 1].
        reals: As many real images, of any size.

    Returns:
        The squared sliced Wasserstein distance between the two sets of N colors, a scalar.
    """
    directions = F.normalize(torch.randn(3, COLOR_NUM_PROJECTIONS, device=fakes.device), dim=0)

    def compute_quantiles(images: Tensor) -> Tensor:
        darkest, brightest = images.detach().aminmax(dim=1, keepdim=True)
        weights = (brightest - darkest).square() + MIN_COLOR_WEIGHT
        colors = (images * weights).sum((2, 3)) / weights.sum((2, 3))
        return (colors @ directions).sort(0).values

    return F.mse_loss(compute_quantiles(fakes), compute_quantiles(reals))
