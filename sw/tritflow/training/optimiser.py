"""Muon for the convolution weights, and AdamW for the other parameters."""

from typing import Any

import torch
from torch import Tensor, nn

from tritflow.training.config import Hyperparameters
from tritflow.training.layers import QuantisedConv2d

_MOMENTUM = 0.9


class Optimiser:
    """Keeps each channel's weights at unit norm, so that the learning rate is an angle per step.

    torch's own Muon accepts only matrices and computes in bfloat16, which most processors emulate.
    """

    def __init__(self, model: nn.Module, hyperparameters: Hyperparameters) -> None:
        self.hyperparameters = hyperparameters
        self.convolutions = [
            module
            for module in model.modules()
            if isinstance(module, QuantisedConv2d) and module.weight.requires_grad
        ]
        self.muon_weights = [each.weight for each in self.convolutions if each.per_channel]
        dense_weights = [each.weight for each in self.convolutions if not each.per_channel]
        self.momenta = [torch.zeros_like(weights) for weights in self.muon_weights]
        self.parameters, excluded = list(model.parameters()), {*self.muon_weights, *dense_weights}
        others = [parameter for parameter in self.parameters if parameter not in excluded]
        self.adam = torch.optim.AdamW(
            [{"params": others}, {"params": dense_weights}],
            betas=(0.9, 0.99),
            weight_decay=hyperparameters.weight_decay,
            fused=True,
        )

    def clear_gradients(self) -> None:
        """Faster than the model's `zero_grad`, which traverses Brevitas's many submodules."""
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, rate_factor: Tensor, dense_rate_factor: Tensor) -> None:
        """Update at these multiples of the peak learning rates."""
        hyperparameters = self.hyperparameters
        learning_rate = (
            hyperparameters.adam_learning_rate
            if self.convolutions
            else hyperparameters.integer_learning_rate
        )
        factors = rate_factor, dense_rate_factor
        for group, factor in zip(self.adam.param_groups, factors, strict=True):
            group["lr"] = learning_rate * float(factor)
        self.adam.step()
        # Moving weights away from the threshold damps their oscillation.
        damping, dense_damping = (hyperparameters.damping * (1 - each) * each for each in factors)
        for convolution in self.convolutions:
            if convolution.quantised_weights is not None:
                fraction = damping if convolution.per_channel else dense_damping
                convolution.weight.lerp_(convolution.quantised_weights, fraction)
        for weights, momentum in zip(self.muon_weights, self.momenta, strict=True):
            assert weights.grad is not None
            momentum.mul_(_MOMENTUM).add_(weights.grad)
            direction = _orthogonalise(weights.grad.add(momentum, alpha=_MOMENTUM).flatten(1))
            rows = weights.view(len(weights), -1)
            step_size = hyperparameters.muon_learning_rate * len(rows) ** 0.5
            rows.addcmul_(direction, rate_factor, value=-step_size)
            rows.div_(rows.norm(dim=1, keepdim=True).clamp_(min=1e-12))

    def state_dict(self) -> dict[str, Any]:
        return {"momenta": self.momenta, "adam": self.adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.momenta = state["momenta"]
        self.adam.load_state_dict(state["adam"])


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Return `matrix` at unit norm, after Muon's Newton-Schulz orthogonalisation."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-20)
    for _ in range(4):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix / (matrix.norm() + 1e-20)
