"""Quantised convolutions and activations, with straight-through gradients."""

from typing import Any

import torch
from brevitas.nn import QuantConv2d
from brevitas.quant import Int8WeightPerTensorFloat
from torch import Generator, Tensor, nn
from torch.nn import functional

from tritflow.training.architecture import TERNARY_BITS, ConvolutionSpec, PoolSpec
from tritflow.training.ternary import TernaryWeights
from tritflow_ir.ops import POINTWISE

_MIN_RAMP_WIDTH = 1e-12  # Narrower than float32 resolves, so the ramp is a step.


class FloorAndClamp(torch.autograd.Function):
    """A requantiser's floor and clamp, with a straight-through gradient where unsaturated."""

    @staticmethod
    def forward(context: Any, values: Tensor, max_value: int) -> Tensor:
        context.save_for_backward(values)
        context.max_value = max_value
        return values.clamp(0, max_value).floor_()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (values,) = context.saved_tensors
        upper_bound = context.max_value + 0.5
        return torch.ops.aten.hardtanh_backward(gradient, values, 0.5, upper_bound), None


class QuantisedReLU(torch.autograd.Function):
    """Rounds to a multiple of `step`, from 0 to `max_value` steps, with one backward pass."""

    @staticmethod
    def forward(context: Any, values: Tensor, step: float, max_value: int) -> Tensor:
        context.save_for_backward(values)
        context.upper_bound = step * max_value
        return values.clamp(0, context.upper_bound).mul_(1 / step).round_().mul_(step)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (values,) = context.saved_tensors
        masked = torch.ops.aten.hardtanh_backward(gradient, values, 0, context.upper_bound)
        return masked, None, None


class QuantisedConv2d(QuantConv2d):
    """A Brevitas convolution whose quantised weights the caller may blend or scale before use."""

    frozen_weights: Tensor | None
    frozen_scale: Tensor | None

    def __init__(self, spec: ConvolutionSpec, generator: Generator, *, per_channel: bool) -> None:
        weight_bits, _, sparsity = spec.precision
        top, left, bottom, right = spec.window.padding
        super().__init__(
            spec.input_channels,
            spec.output.channels,
            spec.window.kernel,
            spec.window.stride,
            (min(top, bottom), min(left, right)),
            groups=spec.input_channels if spec.depthwise else 1,
            bias=False,
            weight_scaling_per_output_channel=per_channel,
            **(
                {"weight_quant": TernaryWeights, "weight_sparsity": sparsity}
                if weight_bits == TERNARY_BITS
                else {"weight_quant": Int8WeightPerTensorFloat, "weight_bit_width": weight_bits}
            ),
        )
        self.spec, self.per_channel = spec, per_channel
        nn.init.normal_(self.weight, std=spec.fan_in**-0.5, generator=generator)
        self.quantised_weights: Tensor | None = None
        self.register_buffer("frozen_weights", None)
        self.register_buffer("frozen_scale", None)

    @torch.no_grad()
    def quantise_weights(self) -> tuple[Tensor, Tensor]:
        """Return the quantised weights and their scale, and cache the weights for the optimiser."""
        if self.frozen_weights is not None and self.frozen_scale is not None:
            return self.frozen_weights, self.frozen_scale
        weights, scale, *_ = self.weight_quant.tensor_quant(self.weight)
        self.quantised_weights = weights
        return weights, scale

    def freeze_weights(self) -> None:
        """Stop training the weights, and quantise their current values once for all later use."""
        self.requires_grad_(False)
        self.frozen_weights = None
        self.frozen_weights, self.frozen_scale = self.quantise_weights()

    def get_integer_weights(self) -> Tensor:
        return torch.div(*self.quantise_weights()).round_()

    def blend_weights(self, blend: Tensor) -> Tensor:
        """Interpolate from float weights at `blend` 0 to quantised at 1, by steepening ramps.

        Weights outside a ramp are already quantised, and those on one compensate for their
        rounding error (PARQ, Jin et al. 2025).
        """
        quantised, scale = self.quantise_weights()
        if self.frozen_weights is not None:
            return quantised
        detached, max_weight = self.weight.detach(), self.spec.precision.max_weight
        magnitudes, width = detached.abs() / scale, (1 - blend).clamp_(min=_MIN_RAMP_WIDTH)
        floor = magnitudes.floor().clamp_(max=max_weight - 1) if max_weight > 1 else 0
        ramp = ((magnitudes - (floor + 0.5)) / width + 0.5).clamp_(0, 1)
        levels = (ramp + floor).addcmul_((magnitudes - max_weight).relu_(), width)
        return (levels * scale).copysign_(detached) + (self.weight - detached)

    def convolve(self, feature_maps: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.spec.window == POINTWISE and not self.spec.depthwise:  # A product is twice as fast.
            pixels = feature_maps.permute(0, 2, 3, 1)
            return functional.linear(pixels, weights.flatten(1), bias).permute(0, 3, 1, 2)
        weights = weights.contiguous(memory_format=torch.channels_last)
        top, left, bottom, right = self.spec.window.padding
        if (top, left) != (bottom, right):  # `self.padding` is the symmetric part.
            excess = left - right, right - left, top - bottom, bottom - top
            feature_maps = functional.pad(feature_maps, [max(0, width) for width in excess])
        return functional.conv2d(
            feature_maps, weights, bias, self.stride, self.padding, 1, self.groups
        )


def compute_pool(feature_maps: Tensor, pool: PoolSpec) -> Tensor:
    """Return the maximum or the sum over each window of non-negative `feature_maps`."""
    top, left, bottom, right = pool.window.padding
    if any(pool.window.padding):
        feature_maps = functional.pad(feature_maps, (left, right, top, bottom))
    if pool.is_max:
        return functional.max_pool2d(feature_maps, pool.window.kernel, pool.window.stride)
    return functional.avg_pool2d(
        feature_maps, pool.window.kernel, pool.window.stride, divisor_override=1
    )


def apply_pool(feature_maps: Tensor, spec: ConvolutionSpec) -> Tensor:
    """Apply any pool of `spec` to float `feature_maps`."""
    if spec.pool is None:
        return feature_maps
    return compute_pool(feature_maps, spec.pool) / 2**spec.pool.shift
