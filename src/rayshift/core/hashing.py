"""The identity of a network's weights."""

import hashlib

from torch import nn


def hash_weights(model: nn.Module) -> str:
    """Return the SHA-256 of the tensors in name order, which converting a checkpoint preserves."""
    digest = hashlib.sha256()
    for _, weight in sorted(model.state_dict().items()):
        digest.update(weight.cpu().numpy().tobytes())
    return digest.hexdigest()
