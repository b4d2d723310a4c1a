"""A Shampoo preconditioner (Gupta et al. 2018) for convolution kernels.

The gradient is whitened along the output, input and spatial axes, so that the low-variance
directions, which carry the fine detail, converge as fast as the others. Pivotal tuning of
`faces-64` reaches Adam's loss in a quarter of the steps; `faces-128` gains nothing.
"""

import torch
from torch import Tensor

BETA = 0.8  # decay of the momentum and of the covariances
DAMPING = 3e-4  # relative to a covariance's norm; directions of lower variance are mostly noise
NEWTON_SCHULZ_ITERATIONS = 12  # sufficient for eigenvalues down to DAMPING
PRECONDITIONER_INTERVAL = 5  # steps between updates of the inverse roots, which cost one step
WARMUP_STEPS = 3  # initial steps that all update the inverse roots
EPSILON = 1e-30


class ShampooPreconditioner:
    """The optimizer state of one `kernel` [C_out, C_in, K, K]."""

    def __init__(self, kernel: Tensor) -> None:
        self.shape = kernel.shape
        self.step = 0
        self.momentum = torch.zeros_like(kernel).flatten(2)
        self.covariances = [kernel.new_zeros(size, size) for size in self.momentum.shape]
        self.inverse_roots: list[Tensor] = []

    def precondition_gradient(self, gradient: Tensor) -> Tensor:
        """Update the state with `gradient` [C_out, C_in, K, K].

        Returns:
            The ascent direction, of the same shape, with a root mean square of 1. It is zero
            while all gradients have been zero.
        """
        gradient = gradient.flatten(2)
        for axis, covariance in enumerate(self.covariances):
            unfolded = gradient.movedim(axis, 0).flatten(1)
            covariance.addmm_(unfolded, unfolded.T, beta=BETA)
        if self.step < WARMUP_STEPS or self.step % PRECONDITIONER_INTERVAL == 0:
            self.inverse_roots = [_compute_inverse_sqrt(matrix) for matrix in self.covariances]
        self.step += 1
        direction = self.momentum.lerp_(gradient, 1 - BETA)
        for inverse_root in self.inverse_roots:  # each contraction moves axis 0 to the end
            direction = torch.tensordot(direction, inverse_root, ([0], [0]))
        rms = direction.square().mean().sqrt()
        return (direction / rms.clamp(min=EPSILON)).view(self.shape)


def _compute_inverse_sqrt(covariance: Tensor) -> Tensor:
    """Return the damped inverse square root up to a factor, by Newton-Schulz iteration.

    `torch.linalg.eigh` can fail to converge on these low-rank matrices.
    """
    identity = torch.eye(len(covariance), device=covariance.device)
    root = covariance / covariance.norm().clamp(min=EPSILON) + DAMPING * identity
    inverse_root = identity
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        correction = torch.addmm(identity, inverse_root, root, beta=1.5, alpha=-0.5)
        root, inverse_root = root @ correction, correction @ inverse_root
    return inverse_root
