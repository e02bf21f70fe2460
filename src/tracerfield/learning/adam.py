"""torch's fused Adam step without its optimiser class, which takes two seconds to import the compiler."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

MOMENTS = ("exp_avg", "exp_avg_sq")
MOMENTUM = 0.9


class Adam:
    """With torch's default constants. `state` holds each weight's moments and step count."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self.weights = list(weights)
        # The fused step pairs values by their place in memory; zeros_like keeps the layout of the weights.
        self.state = [
            {"step": weight.new_zeros(()), **{name: torch.zeros_like(weight) for name in MOMENTS}}
            for weight in self.weights
        ]

    def zero_grad(self) -> None:
        """Forget the gradients."""
        for weight in self.weights:
            weight.grad = None

    @torch.no_grad()
    def step(self, learning_rate: float, weight_decay: float = 0, muon: float = 0) -> None:
        """Update the weights that have a gradient. The decay is AdamW's, and spares the biases.

        With `muon`, the kernels of 3-D convolutions take Muon's step instead, at that multiple of the rate.
        """
        rows = []
        for weight, state in zip(self.weights, self.state, strict=True):
            if weight.grad is None:
                continue
            if weight_decay and weight.ndim > 1:
                weight.mul_(1 - learning_rate * weight_decay)
            if muon and weight.ndim == 5:
                momentum = state["exp_avg"].lerp_(weight.grad, 1 - MOMENTUM)
                weight.sub_(_orthogonalised(weight.grad.lerp(momentum, MOMENTUM)), alpha=muon * learning_rate)
            else:
                rows.append((weight, weight.grad, *(state[name] for name in (*MOMENTS, "step"))))
        weights, gradients, means, squares, steps = map(list, zip(*rows, strict=True))
        adam(
            weights, gradients, means, squares, [], steps, fused=True, lr=learning_rate,
            beta1=MOMENTUM, beta2=0.999, eps=1e-8, weight_decay=0, amsgrad=False, maximize=False,
        )  # fmt: skip


def _orthogonalised(kernel: Tensor) -> Tensor:
    """With its singular values near 1 (Jordan et al. 2024). torch's Muon takes only matrices, and only in bfloat16."""
    matrix = kernel.flatten(1) / (kernel.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix.view(kernel.shape)
