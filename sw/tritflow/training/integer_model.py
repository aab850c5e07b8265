"""The last training stage: batch norm is folded, and every value is the hardware's integer.

Integers are stored in float32, so the limits here keep every partial sum under 2**24.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tritflow.training.architecture import ConvolutionSpec
from tritflow.training.export import LayerConstants, create_nodes
from tritflow.training.float_model import (
    LOGIT_GAIN,
    FloatModel,
    get_activation_step,
    global_sum_pool,
)
from tritflow.training.layers import FloorAndClamp, QuantisedConv2d, compute_pool
from tritflow_ir.graph import Node

MAX_SHIFT = 16  # An output under 2**8 then has (sum + bias) * multiplier under 2**24.
MAX_BIAS = 2**22 - 1  # 23 bits with the sign.

# Only small counts need a larger gain; in a dead channel it would widen the layer's hardware.
_DEFAULT_MAX_GAIN = 8
_MAX_SHORTCUT_GAIN = 128

_CLIP_CANDIDATES = 2 ** -torch.linspace(0, 5, 21)
_CLIP_SAMPLE_COUNT = 2**12
_MAX_POOL_HEADROOM = 2**0.5  # The most by which rounding a gain raises it.


def round_to_dyadic(values: Tensor, bits: int, max_shift: int = MAX_SHIFT) -> Tensor:
    """Return the nearest `a / 2**b` with `a` under `2**bits` and `b` at most `max_shift`."""
    exponent = (torch.frexp(values).exponent - bits).clamp(min=-max_shift)
    step = torch.ldexp(torch.ones_like(values), exponent)
    return (values / step).round().clamp(min=1) * step


class FoldedLayer(nn.Module):
    """A layer whose real output is `(accumulator + bias) * gain + shortcut * shortcut_gain`.

    The gains are dyadic. A projection has a gain of one, and no activation.

    Only the bias is trained, as `normalised_bias` in units of `accumulator_std`. Without batch
    norm, the remaining epochs are too few to recover from a flipped weight or a changed gain.
    """

    gain: Tensor
    accumulator_std: Tensor
    offset_unit: Tensor
    shortcut_gain: Tensor
    pool_shift: Tensor

    def __init__(
        self,
        convolution: QuantisedConv2d,
        bias: Tensor,
        accumulator_std: Tensor,
        gain: Tensor,
        multiplier_bits: int,
    ) -> None:
        super().__init__()
        convolution.freeze_weights()
        self.convolution, self.spec = convolution, convolution.spec
        self.max_bias = min(2 * self.spec.max_accumulator, MAX_BIAS)
        self.normalised_bias = nn.Parameter(bias / accumulator_std)
        self.register_buffer("accumulator_std", accumulator_std)
        self.register_buffer("gain", _quantise_gain(convolution, gain, multiplier_bits))
        self.register_buffer("offset_unit", torch.ones_like(gain), persistent=False)
        self.register_buffer("shortcut_gain", torch.zeros_like(gain))
        self.register_buffer("pool_shift", gain.new_zeros(()))

    def get_bias(self) -> Tensor:
        unrounded = self.normalised_bias * self.accumulator_std
        rounded = unrounded.detach().round().clamp(-self.max_bias, self.max_bias)
        return rounded + (unrounded - unrounded.detach())

    @torch.no_grad()
    def get_offset(self) -> Tensor:
        """Return the bias's fractional part in output units, which small accumulators need."""
        fraction = (self.normalised_bias * self.accumulator_std - self.get_bias()).clamp(-0.5, 0.5)
        units = fraction * self.gain / self.offset_unit
        # The shift floors a finer offset anyway, so flooring it here changes no output.
        return torch.where(self.offset_unit < 1, units.floor(), units.round()) * self.offset_unit

    def forward(self, feature_maps: Tensor, offset: Tensor | float) -> Tensor:
        # Scaling the weights instead of the accumulators is equally exact, and saves a pass.
        weights = self.convolution.get_integer_weights() * self.gain.view(-1, 1, 1, 1)
        return self.convolution.convolve(
            feature_maps, weights, self.get_bias() * self.gain + offset
        )

    def activate(self, tensors: list[Tensor]) -> Tensor:
        """Return this layer's integer outputs, given the tensors that precede it."""
        spec = self.spec
        if spec.is_projection:
            return self(tensors[spec.source], offset=0)
        outputs = self(tensors[spec.source], self.get_offset() + 0.5)
        if spec.shortcut is not None:
            # Both terms are exact, so their sum is too wherever it does not saturate.
            outputs = outputs + tensors[spec.shortcut] * self.shortcut_gain.view(-1, 1, 1)
        return FloorAndClamp.apply(outputs, spec.precision.max_activation)

    def pool(self, feature_maps: Tensor) -> Tensor:
        """Apply this layer's pool, if any, to the result of `activate`."""
        if (pool := self.spec.pool) is None:
            return feature_maps
        pooled = compute_pool(feature_maps, pool)
        if pool.is_max:
            return pooled
        return FloorAndClamp.apply(pooled / self.pool_shift.exp2() + 0.5, 255)

    def calibrate_pool(self, feature_maps: Tensor) -> Tensor | float:
        """Fit the pool's sums into a byte, and return the factor by which the step grows."""
        if (pool := self.spec.pool) is None or pool.is_max:
            return 1
        max_sum = compute_pool(feature_maps, pool).max()
        self.pool_shift.copy_((max_sum / 255).clamp(1, 2**MAX_SHIFT).log2().ceil())
        return (self.pool_shift - pool.shift).exp2()

    def export_parameters(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the integer weights and bias in a `Network`'s layout."""
        weights = self.convolution.get_integer_weights().permute(0, 2, 3, 1)
        return weights.long().numpy(), self.get_bias().long().numpy()

    def export_constants(self) -> LayerConstants:
        gains = self.gain.numpy(), self.shortcut_gain.numpy()
        offset, pool_shift = self.get_offset().numpy(), int(self.pool_shift)
        return LayerConstants(*self.export_parameters(), *gains, offset, pool_shift)


class IntegerModel(nn.Module):
    """Reuses the convolutions of `model`, and calibrates every scale on `sample`.

    Each layer is calibrated on the outputs of the folded layers before it, so it compensates for
    their gain rounding errors, which would otherwise accumulate.
    """

    pool_shift: Tensor
    pool_offset: Tensor
    output_scale: Tensor

    @torch.no_grad()
    def __init__(self, model: FloatModel, sample: Tensor, multiplier_bits: int) -> None:
        super().__init__()
        self.folded: Any = nn.ModuleList()
        tensors, steps = [sample], [sample.new_ones(())]  # A step is an integer's real value.
        for convolution, norm, feeds_depthwise in model.iterate_layers():
            spec = convolution.spec
            affine = _fold_batch_norm(convolution, norm, tensors[spec.source])
            shortcut = (
                None
                if spec.shortcut is None
                else _Shortcut(tensors[spec.shortcut], steps[spec.shortcut])
            )
            if spec.is_projection:
                step, unity = affine.gain, torch.ones_like(affine.gain)
                layer = FoldedLayer(convolution, affine.bias, affine.accumulator_std, unity, 1)
            elif (trained_step := get_activation_step(spec)) is None:
                layer, step = _fold_high_precision(
                    convolution, affine, shortcut, multiplier_bits, feeds_depthwise
                )
            else:
                step = sample.new_tensor(trained_step)
                layer = _fold_low_precision(convolution, affine, multiplier_bits, step)
            if shortcut is not None:
                ratio = (shortcut.step / step).clamp(max=_MAX_SHORTCUT_GAIN)
                bits = _get_shortcut_bits(model.specs, spec, multiplier_bits)
                layer.shortcut_gain.copy_(round_to_dyadic(ratio, bits))
            self.folded.append(layer)
            outputs = layer.activate(tensors)
            steps.append(step * layer.calibrate_pool(outputs))
            tensors.append(layer.pool(outputs))

        feature_maps, feature_step = tensors[-1], steps[-1]
        self.has_global_pool = model.dense.spec.has_global_pool
        shift, pool_offset = _choose_pool_scaling(global_sum_pool(feature_maps))
        self.register_buffer("pool_shift", shift)
        self.register_buffer("pool_offset", pool_offset)
        if self.has_global_pool:
            feature_step = feature_step * shift.exp2() / feature_maps[0, 0].numel()
        gain = LOGIT_GAIN * model.dense.quantise_weights()[1] * feature_step
        accumulators = model.dense.convolve(
            self._pool(feature_maps), model.dense.get_integer_weights()
        )
        centre = accumulators.mean((0, 2, 3))
        bias, unity = model.bias / gain - centre, torch.ones_like(gain)
        self.dense = FoldedLayer(model.dense, bias, 1 / gain, unity, multiplier_bits=1)
        # The host applies this scale, so neither its width nor its shift costs hardware.
        self.register_buffer("output_scale", round_to_dyadic(gain, 6, max_shift=126))

    def forward(self, feature_maps: Tensor) -> Tensor:
        tensors = [feature_maps]
        for layer in self.folded:
            tensors.append(layer.pool(layer.activate(tensors)))
        return self.dense(self._pool(tensors[-1]), offset=0).flatten(1) * self.output_scale

    def _pool(self, feature_maps: Tensor) -> Tensor:
        if not self.has_global_pool:
            return feature_maps
        scaled = global_sum_pool(feature_maps) / self.pool_shift.exp2() - self.pool_offset + 0.5
        return FloorAndClamp.apply(scaled, 255)[..., None, None]

    def export_nodes(self) -> tuple[tuple[Node, ...], float]:
        """Return the equivalent `Network` nodes, and the scale of the logits."""
        nodes = create_nodes(
            [(layer.spec, layer.export_constants()) for layer in self.folded],
            pool_shift=int(self.pool_shift),
            pool_offset=self.pool_offset.numpy() if self.has_global_pool else None,
            dense_name=self.dense.spec.name,
            dense_parameters=self.dense.export_parameters(),
        )
        return nodes, float(self.output_scale)


class _Shortcut(NamedTuple):
    integers: Tensor
    step: Tensor


def _get_shortcut_bits(
    specs: Sequence[ConvolutionSpec], spec: ConvolutionSpec, multiplier_bits: int
) -> int:
    """Return the multiplier width at which the product with `spec`'s shortcut is exact."""
    if spec.shortcut and (producer := specs[spec.shortcut - 1]).is_projection:
        return min(multiplier_bits, producer.max_multiplier_bits)
    return multiplier_bits


def _get_max_gain(spec: ConvolutionSpec) -> int:
    return 1 << (spec.max_multiplier_bits - 1)


def _quantise_gain(convolution: QuantisedConv2d, gain: Tensor, multiplier_bits: int) -> Tensor:
    return round_to_dyadic(
        gain.clamp(max=_get_max_gain(convolution.spec)),
        min(multiplier_bits, convolution.spec.max_multiplier_bits),
    )


class _AffineLayer(NamedTuple):
    """`(accumulator + bias) * gain` in real numbers, with per-channel accumulator statistics."""

    bias: Tensor
    gain: Tensor
    accumulator_std: Tensor
    max_accumulator: Tensor
    sampled_accumulators: Tensor


def _fold_batch_norm(convolution: QuantisedConv2d, norm: Any, feature_maps: Tensor) -> _AffineLayer:
    """Return the affine transform that equals `norm` on `feature_maps`."""
    convolution.weight.mul_(torch.where(norm.weight < 0, -1, 1).view(-1, 1, 1, 1))
    convolution.freeze_weights()
    outputs = convolution.convolve(feature_maps, convolution.get_integer_weights())
    accumulators = _flatten_pixels(outputs)
    mean = accumulators.mean(0)
    accumulator_std = (accumulators - mean).square_().mean(0).sqrt().clamp(min=0.1)
    gain = norm.weight.abs().clamp(min=1e-4) / accumulator_std
    bias = norm.bias / gain - mean
    sampled = _sample_pixels(accumulators)
    return _AffineLayer(bias, gain, accumulator_std, accumulators.amax(0), sampled)


def _flatten_pixels(feature_maps: Tensor) -> Tensor:
    return feature_maps.permute(0, 2, 3, 1).flatten(0, 2)


def _sample_pixels(pixels: Tensor) -> Tensor:
    return pixels[:: len(pixels) // _CLIP_SAMPLE_COUNT | 1]  # An odd stride covers every column.


def _fold_high_precision(
    convolution: QuantisedConv2d,
    affine: _AffineLayer,
    shortcut: _Shortcut | None,
    multiplier_bits: int,
    feeds_depthwise: bool,
) -> tuple[FoldedLayer, Tensor]:
    """Fold a layer trained with float activations, and return its quantisation step too."""
    bias, gain, accumulator_std, max_accumulator, sampled_accumulators = affine
    outputs, peaks = (sampled_accumulators + bias) * gain, (max_accumulator + bias) * gain
    if shortcut is not None:
        addends = _flatten_pixels(shortcut.integers) * shortcut.step
        outputs, peaks = outputs + _sample_pixels(addends), peaks + addends.amax(0)
    outputs, max_value = outputs.relu_(), convolution.spec.precision.max_activation
    if (pool := convolution.spec.pool) and pool.is_max:  # It keeps the values that would saturate.
        peaks = peaks.relu() * _MAX_POOL_HEADROOM
        outputs = peaks[None]
    step = _choose_step(outputs, peaks, max_value, per_channel=feeds_depthwise)
    if feeds_depthwise:
        # A depthwise layer accepts a per-channel step, so a shift suffices before one.
        step, multiplier_bits = gain / (gain / step).log2().floor().exp2(), 1
    elif shortcut is not None and shortcut.step.ndim == 0:
        step = shortcut.step * (step / shortcut.step).log2().ceil().exp2()  # An exact shift.
    elif min(multiplier_bits, convolution.spec.max_multiplier_bits) == 1:
        step = step * _compute_alignment_factor(gain / step)
    max_gain, step_factor = _compute_gain_limit(
        convolution, gain / step, accumulator_std, feeds_depthwise
    )
    step = step * step_factor
    gain = (gain / step).clamp(max=max_gain)
    return FoldedLayer(convolution, bias, accumulator_std, gain, multiplier_bits), step


def _fold_low_precision(
    convolution: QuantisedConv2d, affine: _AffineLayer, multiplier_bits: int, step: Tensor
) -> FoldedLayer:
    """Fold a layer whose activations were trained with the quantisation step `step`.

    A background offset of one coarse step would mask sparse events, so the output for each
    channel's median accumulator is preserved.
    """
    ideal_gain, median = affine.gain / step, affine.sampled_accumulators.median(0).values
    gain = _quantise_gain(convolution, ideal_gain, multiplier_bits)
    bias = (median + affine.bias) * ideal_gain / gain - median
    layer = FoldedLayer(convolution, bias, affine.accumulator_std, gain, multiplier_bits)
    layer.offset_unit = gain.new_tensor([1 / g.as_integer_ratio()[1] for g in gain.tolist()])
    return layer


def _compute_alignment_factor(gains: Tensor) -> Tensor:
    """Return the common divisor that brings `gains` closest to powers of two."""
    angles = gains.log2() * math.tau
    return (torch.atan2(angles.sin().sum(), angles.cos().sum()) / math.tau).exp2()


def _compute_gain_limit(
    convolution: QuantisedConv2d, gains: Tensor, accumulator_std: Tensor, per_channel: bool
) -> tuple[float, Tensor]:
    """Return a layer's maximum gain, and the power of two by which to multiply its step.

    The limit rises when `accumulator_std` is under one, as with sparse events. A nearly constant
    channel requires an arbitrarily large gain, so it is excluded when the step is shared.
    """
    is_varying = accumulator_std >= accumulator_std.median() / 2
    required_gain = gains if per_channel else gains[is_varying].max()
    scaled_limit = (_DEFAULT_MAX_GAIN / accumulator_std.median().clamp(max=1)).log2().ceil().exp2()
    max_gain = min(float(scaled_limit), _get_max_gain(convolution.spec))
    return max_gain, (required_gain / max_gain).log2().ceil().clamp(min=0).exp2()


def _choose_step(outputs: Tensor, peaks: Tensor, max_value: int, *, per_channel: bool) -> Tensor:
    """Return the step with the least squared error, trading saturation against resolution."""
    peaks = (peaks if per_channel else peaks.max()).clamp(min=1e-3)
    steps = torch.stack([peaks * (fraction / max_value) for fraction in _CLIP_CANDIDATES.tolist()])
    errors = [((outputs / s).round_().clamp_(max=max_value) * s - outputs).square_() for s in steps]
    totals = torch.stack([error.sum(0) if per_channel else error.sum() for error in errors])
    return steps.take_along_dim(totals.argmin(0, keepdim=True), 0)[0]


def _choose_pool_scaling(accumulators: Tensor) -> tuple[Tensor, Tensor]:
    """Return the shift that fits pooled accumulators into a byte, and each channel's offset.

    A feature may have a large mean and a small range, and only the range separates classes. It is
    scaled to half of the byte, which leaves headroom for unseen frames.
    """
    min_values, max_values = accumulators.aminmax(dim=0)
    step = min((max_values - min_values).max() / 128, max_values.max() / 224)
    shift = step.clamp(1, 2**MAX_SHIFT).log2().ceil()
    return shift, ((min_values + max_values) / 2 / shift.exp2() - 128).round().clamp(min=0)
