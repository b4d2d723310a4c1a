"""Batch-norm folding for frozen convolutional networks."""

from itertools import pairwise

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval


def fold_batch_norms(network: nn.Module) -> None:
    """Fold each `BatchNorm2d` into the `Conv2d` that is registered just before it, in place.

    Args:
        network: A module in eval mode. Wherever a batch norm directly follows a convolution among
            a submodule's children, it must also take that convolution's output as its input.
    """
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
