"""Real weights on real inputs, as integer weights with a scale and an offset per output."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tritflow.modelfile.symbolic.exact import Exact, find_common_step, to_exact
from tritflow_common.errors import TritflowError
from tritflow_ir.ops import MAX_WEIGHT_MAGNITUDE
from tritflow_ir.types import Integers, get_max_magnitude

_MAX_INPUT_SCALES = 4  # Each unrelated scale costs a copy of the layer.
_MAX_WEIGHT_PARTS = 8
_FIXED_POINT_BITS = 62


class ScaledWeights(NamedTuple):
    """The real sum is `(weights . integers) * scale + offset`."""

    weights: Integers
    scale: Exact
    offset: Exact


def factor_weights(weights: np.ndarray) -> ScaledWeights:
    """Factor outputs x rows x columns x inputs into the narrowest integers and their scales."""
    rows = weights.reshape(len(weights), -1)
    magnitudes = np.abs(rows)
    max_magnitudes = magnitudes.max(axis=1)
    scale = to_exact(max_magnitudes)
    if ((magnitudes == 0) | (magnitudes == max_magnitudes[:, None])).all():
        return ScaledWeights(np.sign(weights).astype(np.int16), scale, 0 * scale)

    ratios = _find_steps_per_maximum(rows, max_magnitudes)
    if (is_wide := ratios > MAX_WEIGHT_MAGNITUDE).any():
        output = is_wide.argmax()
        raise TritflowError(
            f"weights: expected multiples of one step per output, within {MAX_WEIGHT_MAGNITUDE} "
            f"steps of zero, got {len(np.unique(rows[output]))} values on no such grid in output "
            f"{output}; train with a weight quantiser of 8 bits or fewer, and export that too "
            "(in hls4ml, set a weight precision such as fixed<8,1>)"
        )
    scale = scale / ratios
    # One scale for the layer lets later layers add its outputs with no quantiser between.
    common_step = find_common_step(scale)
    if (ratios * scale).max() < common_step * 2 ** int(ratios.max()).bit_length():
        scale = 0 * scale + common_step
    steps = np.where(scale == 0, 1, scale).astype(np.float64)
    integers = np.rint(rows.astype(np.float64) / steps[:, None]).astype(np.int16)
    return ScaledWeights(integers.reshape(weights.shape), scale, 0 * scale)


def split_wide_weights(layer: ScaledWeights) -> list[ScaledWeights]:
    """Return layers that add up to `layer`, each within the limit on a weight's magnitude."""
    part_count = max(1, -(-get_max_magnitude(layer.weights) // MAX_WEIGHT_MAGNITUDE))
    if part_count > _MAX_WEIGHT_PARTS:
        raise TritflowError(
            f"the weights of a repeated element add up to {get_max_magnitude(layer.weights):,} "
            f"steps, over the limit of {_MAX_WEIGHT_PARTS * MAX_WEIGHT_MAGNITUDE:,}; upsample less"
        )
    return [
        layer._replace(weights=((layer.weights + index) // part_count).astype(np.int16))
        for index in range(part_count)
    ]


def fold_input_scales(
    layer: ScaledWeights, scale: Exact, offset: Exact, *, depthwise: bool = False
) -> list[ScaledWeights]:
    """Return layers that add up to `layer` where input `i` is `integer * scale[i] + offset[i]`.

    There are several only if an output adds inputs whose scales have no small common step.
    """
    directions = np.sign(scale).astype(np.int16)
    totals = layer.weights.sum(axis=(1, 2), dtype=np.int64)
    if depthwise:
        weights = layer.weights * directions[:, None, None, None]
        shifts = totals[:, 0].astype(object) * offset
        scale = _replace_zero_scales(layer.scale * abs(scale))
        return [ScaledWeights(weights, scale, layer.scale * shifts)]

    offsets, offset_indices = np.unique(offset, return_inverse=True)
    shifts = layer.scale * sum(
        totals[:, offset_indices == index].sum(axis=1).astype(object) * value
        for index, value in enumerate(offsets)
    )
    return [
        ScaledWeights(weights, _replace_zero_scales(layer.scale * steps), shifts * (index == 0))
        for index, (weights, steps) in enumerate(
            _group_by_input_step(layer.weights * directions, abs(scale))
        )
    ]


def _find_steps_per_maximum(rows: np.ndarray, max_magnitudes: np.ndarray) -> Integers:
    """Return each row's largest magnitude over the greatest common divisor of the row."""
    if rows.dtype == object:
        ratios = max_magnitudes / np.array([find_common_step(row) for row in rows])
        return np.clip(ratios, 1, MAX_WEIGHT_MAGNITUDE + 1).astype(np.int64)
    exponents = np.frexp(max_magnitudes.astype(np.float64))[1]
    fixed_point = np.ldexp(rows.astype(np.float64), _FIXED_POINT_BITS - exponents[:, None])
    # A value with bits below the fixed point is far smaller than any valid step.
    integers = np.where(fixed_point % 1, 1, np.abs(fixed_point)).astype(np.int64)
    return np.maximum(1, integers.max(axis=1) // np.maximum(1, np.gcd.reduce(integers, axis=1)))


def _group_by_input_step(
    weights: Integers, input_steps: Exact
) -> list[tuple[Integers, Exact | Fraction]]:
    steps, step_indices = np.unique(input_steps, return_inverse=True)
    is_used = weights.any(axis=(1, 2))
    output_indices = (is_used * step_indices).max(axis=1)
    if not (is_used & (step_indices != output_indices[:, None])).any():
        return [(weights, steps[output_indices])]

    common_step = find_common_step(steps)
    if steps.max() <= MAX_WEIGHT_MAGNITUDE * common_step:
        widened = weights * (input_steps / common_step).astype(np.int64)
        if get_max_magnitude(widened) <= MAX_WEIGHT_MAGNITUDE:
            return [(widened, common_step)]
    used_indices = np.unique(step_indices[is_used.any(axis=0)])
    if len(used_indices) > _MAX_INPUT_SCALES:
        raise TritflowError(
            f"input channels: expected at most {_MAX_INPUT_SCALES} different scales, got "
            f"{len(used_indices)}; put a quantiser with one scale directly before this layer"
        )
    return [(weights * (step_indices == index), steps[index]) for index in used_indices]


def _replace_zero_scales(scale: Exact) -> Exact:
    """An output with no weights takes the largest scale, so that it can be added to the others."""
    return np.where(scale == 0, scale.max() or scale.max() + 1, scale)
