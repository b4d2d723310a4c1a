"""Previews of a StyleGAN2 that skip its high-resolution blocks.

The running image of the earlier blocks has wrong colors and little contrast. For one latent,
however, a linear function of their features predicts the final image well, from every view.
"""

import torch
from torch import Tensor

from rayshift.ops.resample import resize_images

MIN_DRAFT_SIZE = 128  # a smaller model is fast enough
MAX_FEATURE_RESOLUTION = 64
RIDGE = 1e-3  # relative to the features' mean square


def get_draft_resolution(size: int) -> int:
    """Return the resolution of the last block that a draft of a `size` px model runs."""
    return min(size // 2, MAX_FEATURE_RESOLUTION)


def fit_draft_head(features: Tensor, rgb: Tensor, image: Tensor) -> Tensor:
    """Fit by ridge regression the weights [N, C + 4, 3] that `apply_draft_head` takes.

    Args:
        features: The output [N, C, R, R] of the draft's last block.
        rgb: That block's running image [N, 3, R, R].
        image: The final image [N, 3, size, size] of the same view.
    """
    inputs = _flatten_inputs(features, rgb)
    target = resize_images(image, features.shape[-1]).flatten(2).mT
    gram = inputs.mT @ inputs
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += RIDGE * diagonal.mean(1, keepdim=True)
    return torch.linalg.solve(gram, inputs.mT @ target)


def apply_draft_head(features: Tensor, rgb: Tensor, weight: Tensor, size: int) -> Tensor:
    """Predict the final image [N, 3, size, size] from the output of the draft's last block."""
    pixels = (_flatten_inputs(features, rgb) @ weight).mT.unflatten(2, features.shape[2:])
    return resize_images(pixels.contiguous(), size)


def _flatten_inputs(features: Tensor, rgb: Tensor) -> Tensor:
    parts = (features.float(), rgb, torch.ones_like(rgb[:, :1]))
    return torch.cat([part.flatten(2).mT for part in parts], dim=2)
