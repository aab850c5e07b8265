"""Threshold-ternary weights (Li et al. 2016) as a Brevitas quantiser."""

import torch
from brevitas.inject import ExtendedInjector
from brevitas.proxy import WeightQuantProxyFromInjector
from torch import Tensor, nn


class TernaryQuantiser(nn.Module):
    """Zero the smallest `sparsity` of a layer's weights, and keep the sign of the others.

    The scale is twice the threshold. For Gaussian weights at 45% zeros that is within 2% of
    the least-squares scale, and it makes this plain 2-bit rounding: Brevitas's exporters, which
    round the float weights again, then write exactly the weights that were trained.
    """

    def __init__(self, sparsity: float, scaling_per_output_channel: bool) -> None:
        super().__init__()
        if not 0 <= sparsity < 1:
            raise ValueError(f"sparsity: expected at least 0 and under 1, got {sparsity}")
        self.sparsity = sparsity
        self.per_channel = scaling_per_output_channel

    def forward(self, weights: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        detached = weights.detach()
        scale = self.compute_scale(detached.abs())
        # Straight-through estimator: adds zero, and passes the gradient to zeroed weights too.
        ternary = (detached / scale).round_().clamp_(-1, 1).mul_(scale) + (weights - detached)
        return ternary, scale, detached.new_zeros(()), detached.new_full((), 2)

    def compute_scale(self, magnitudes: Tensor) -> Tensor:
        reduced_axes = tuple(range(self.per_channel, magnitudes.ndim))
        mean_magnitude = magnitudes.mean(reduced_axes, keepdim=self.per_channel) + 1e-12
        relative = (magnitudes / mean_magnitude).flatten()
        zero_count = round(self.sparsity * len(relative))
        threshold = relative.kthvalue(zero_count).values if zero_count else relative.min() / 2
        # Just above the largest pruned weight, unless that would zero a whole channel.
        max_magnitude = magnitudes.amax(reduced_axes, keepdim=self.per_channel)
        return 2 * torch.minimum(mean_magnitude * threshold * 1.00005, max_magnitude * 0.999).clamp(
            min=1e-12
        )


class TernaryWeights(ExtendedInjector):
    """Weights of -1, 0 or +1 times a scale, for the `weight_quant` of any Brevitas layer.

    Pass `weight_sparsity` to the layer for another fraction of zeros, and
    `weight_scaling_per_output_channel=False` for one scale per layer.
    """

    proxy_class = WeightQuantProxyFromInjector
    tensor_quant = TernaryQuantiser
    sparsity = 0.45
    scaling_per_output_channel = True
    signed = True
    narrow_range = True
