"""SOAP (Vyas et al. 2024): Adam in the eigenbases of Shampoo's gradient covariances."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
VARIANCE_DECAY = 0.99
COVARIANCE_DECAY = 0.97
COVARIANCE_INTERVAL = 2  # steps
BASIS_INTERVAL = 20  # steps
EPSILON = 1e-12


class Soap(torch.optim.Optimizer):
    """Rotates each axis of a matrix, and the output, input and spatial axes of a kernel.

    Vectors, and groups with `rotate=False`, are updated by plain Adam.
    """

    def __init__(self, parameters: Iterable[Any], learning_rate: float) -> None:
        super().__init__(parameters, {"lr": learning_rate, "rotate": True})

    def set_learning_rate(self, learning_rate: float) -> None:
        for group in self.param_groups:
            group["lr"] = learning_rate

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    gradient = parameter.grad.flatten(2) if parameter.ndim > 2 else parameter.grad
                    rotate = group["rotate"] and gradient.ndim > 1
                    direction = _compute_direction(self.state[parameter], gradient, rotate)
                    parameter.sub_(direction.reshape(parameter.shape), alpha=group["lr"])


def compute_rate_factor(step: int, step_count: int, decay_start: float = 0.6) -> float:
    """Return a learning rate's factor: a warm-up, a plateau, and a linear decay to 5%."""
    decay = (1 - step / step_count) / (1 - decay_start)
    return min((step + 1) / 50, 1.0, max(decay, 0.05))


def _compute_direction(state: dict[str, Any], gradient: Tensor, rotate: bool) -> Tensor:
    if not state:
        sizes = gradient.shape if rotate else ()
        state["count"] = 0
        state["momentum"] = torch.zeros_like(gradient)
        state["variance"] = torch.zeros_like(gradient)
        state["covariances"] = [gradient.new_zeros(size, size) for size in sizes]
        state["bases"] = [torch.eye(size, device=gradient.device) for size in sizes]
    if state["count"] % COVARIANCE_INTERVAL == 0:
        for axis, covariance in enumerate(state["covariances"]):
            unfolded = gradient.movedim(axis, 0).flatten(1)
            covariance.addmm_(unfolded, unfolded.T, beta=COVARIANCE_DECAY)
    if rotate and state["count"] % BASIS_INTERVAL == 0:
        _update_bases(state)
    state["count"] += 1
    rotated = _contract_axes(gradient, state["bases"], 0)
    momentum = state["momentum"].lerp_(rotated, 1 - MOMENTUM)
    variance = state["variance"].lerp_(rotated.square(), 1 - VARIANCE_DECAY)
    correction = (1 - VARIANCE_DECAY ** state["count"]) ** 0.5 / (1 - MOMENTUM ** state["count"])
    return _contract_axes(correction * momentum / (variance.sqrt() + EPSILON), state["bases"], 1)


def _update_bases(state: dict[str, Any]) -> None:
    """Refine the eigenbases by one power iteration, and carry the moments over to them."""
    changes = []
    for axis, covariance in enumerate(state["covariances"]):
        previous = state["bases"][axis]
        product = covariance @ previous / covariance.trace().clamp(min=1e-30) + 1e-7 * previous
        order = (previous * product).sum(0).argsort(descending=True)
        state["bases"][axis] = torch.linalg.qr(product[:, order]).Q
        changes.append(previous.T @ state["bases"][axis])
    state["momentum"] = _contract_axes(state["momentum"], changes, 0)
    state["variance"] = _contract_axes(state["variance"], [x.square() for x in changes], 0)


def _contract_axes(tensor: Tensor, matrices: list[Tensor], matrix_axis: int) -> Tensor:
    for matrix in matrices:  # each contraction moves axis 0 to the end
        tensor = torch.tensordot(tensor, matrix, ([0], [matrix_axis]))
    return tensor
