"""The optimizer of inversion: Adam, with optional Shampoo for convolution kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from rayshift.editing.shampoo import ShampooPreconditioner

SHAMPOO_LR_GAIN = 1.4
CONV_KERNEL_NDIM = 4
ADAM_EPSILON = 1e-8


class InversionOptimizer:
    """Separates computing gradients, which a CUDA graph can capture, from applying them.

    Args:
        parameters: Leaf tensors to optimize in place. They are set to require gradients.
        betas: Adam's decay rates.
        lr_scales: A multiplier of the learning rate for each parameter. None uses 1 for all.
        shampoo: Whether convolution kernels use Shampoo in place of Adam.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        betas: tuple[float, float] = (0.9, 0.999),
        lr_scales: Sequence[float] | None = None,
        shampoo: bool = False,
    ) -> None:
        self.parameters = [parameter.requires_grad_() for parameter in parameters]
        self.lr_scales = lr_scales or [1.0] * len(parameters)
        self.preconditioners = {
            index: ShampooPreconditioner(parameter)
            for index, parameter in enumerate(parameters)
            if shampoo and parameter.ndim == CONV_KERNEL_NDIM
        }
        self.betas = betas
        self.adam_states = {
            index: (torch.zeros_like(p), torch.zeros_like(p), p.new_zeros(()))  # moments and step
            for index, p in enumerate(parameters)
            if index not in self.preconditioners
        }

    def step(self, loss: Tensor, lr: float) -> None:
        """Take one step that decreases the scalar `loss`."""
        self.apply_gradients(self.compute_gradients(loss), lr)

    def compute_gradients(self, loss: Tensor) -> list[Tensor | None]:
        """Return each parameter's gradient, or None if `loss` does not depend on it."""
        loss.backward(inputs=self.parameters)
        gradients = [parameter.grad for parameter in self.parameters]
        for parameter in self.parameters:
            parameter.grad = None
        return gradients

    @torch.no_grad()
    def apply_gradients(self, gradients: Sequence[Tensor | None], lr: float) -> None:
        """Update the parameters with the result of `compute_gradients`."""
        entries = zip(self.parameters, gradients, self.lr_scales, strict=True)
        for index, (parameter, gradient, lr_scale) in enumerate(entries):
            if gradient is None:
                continue
            if index in self.preconditioners:
                direction = self.preconditioners[index].precondition_gradient(gradient)
                parameter.sub_(direction, alpha=SHAMPOO_LR_GAIN * lr * lr_scale)
            else:
                self._apply_adam(index, gradient, lr * lr_scale)

    def _apply_adam(self, index: int, gradient: Tensor, lr: float) -> None:
        # The class `torch.optim.Adam` imports TorchDynamo, which takes a second.
        first_moment, second_moment, step = self.adam_states[index]
        adam(
            params=[self.parameters[index]],
            grads=[gradient],
            exp_avgs=[first_moment],
            exp_avg_sqs=[second_moment],
            max_exp_avg_sqs=[],
            state_steps=[step],
            fused=True,
            amsgrad=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=lr,
            weight_decay=0.0,
            eps=ADAM_EPSILON,
            maximize=False,
        )
