"""The effect of hls4ml's fixed-point types on values, as in its C simulation."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from hls4ml.model.layers import Layer
from hls4ml.model.types import (
    FixedPrecisionType,
    IntegerPrecisionType,
    PrecisionType,
    UnspecifiedPrecisionType,
    XnorPrecisionType,
)

from tritflow.modelfile.hls4ml.ranges import compare_rounded_extremes, is_multiple_of
from tritflow.modelfile.symbolic.exact import to_exact
from tritflow.modelfile.symbolic.host import MAX_INPUT_BITS
from tritflow.modelfile.symbolic.tensor import SymbolicTensor
from tritflow_common.errors import TritflowError
from tritflow_ir.quantiser import ROUNDERS

# Each hls4ml rounding mode as a QONNX rounding mode and an offset that is added first.
_ROUNDING_MODES: dict[str, tuple[str, Fraction | int]] = {
    "TRN": ("FLOOR", 0),
    "TRN_ZERO": ("DOWN", 0),
    "RND": ("FLOOR", Fraction(1, 2)),
    "RND_MIN_INF": ("CEIL", Fraction(-1, 2)),
    "RND_INF": ("HALF_UP", 0),
    "RND_ZERO": ("HALF_DOWN", 0),
    "RND_CONV": ("ROUND", 0),
}


class FixedPointFormat(NamedTuple):
    """Represents `step` times each integer from `min_value` to `max_value`."""

    step: Fraction
    rounding_mode: str
    rounding_offset: Fraction | int
    min_value: int
    max_value: int
    saturates: bool

    def round_to_integers(self, values: np.ndarray) -> np.ndarray:
        """`values` in units of `step`, before overflow handling."""
        scaled = np.asarray(values, np.float64) / float(self.step) + float(self.rounding_offset)
        return ROUNDERS[self.rounding_mode](scaled)

    def has_overflow(self, integers: np.ndarray) -> bool:
        return bool(((integers < self.min_value) | (integers > self.max_value)).any())


def get_result_precision(layer: Layer) -> PrecisionType:
    return layer.get_output_variable().type.precision


def has_explicit_types(layer: Layer) -> bool:
    precisions = get_result_precision(layer), layer.get_attr("accum_t").precision
    return not all(isinstance(precision, UnspecifiedPrecisionType) for precision in precisions)


def parse_precision(precision: PrecisionType) -> FixedPointFormat:
    if not isinstance(precision, FixedPrecisionType | IntegerPrecisionType):
        raise TritflowError(f"precision: expected a fixed-point or integer type, got {precision}")
    is_integer = isinstance(precision, IntegerPrecisionType)
    rounding = _ROUNDING_MODES["TRN_ZERO" if is_integer else precision.rounding_mode.name]
    saturation_mode = precision.saturation_mode.name
    max_value = 2 ** (precision.width - precision.signed) - 1
    min_value = -max_value - (saturation_mode != "SAT_SYM") if precision.signed else 0
    saturates = saturation_mode in ("SAT", "SAT_SYM")
    step = Fraction(2) ** -precision.fractional
    return FixedPointFormat(step, *rounding, min_value, max_value, saturates)


def quantise_input(tensor: SymbolicTensor, precision: PrecisionType) -> None:
    if isinstance(precision, UnspecifiedPrecisionType) or precision.width > MAX_INPUT_BITS:
        actual = "auto" if isinstance(precision, UnspecifiedPrecisionType) else precision
        raise TritflowError(
            f"result precision: expected a type of {MAX_INPUT_BITS} bits or fewer, got {actual}"
        )
    _apply_rounding(tensor, parse_precision(precision))


def cast_result(tensor: SymbolicTensor, precision: PrecisionType) -> None:
    if isinstance(precision, UnspecifiedPrecisionType):
        return
    fixed_point = parse_precision(precision)
    overflows = _can_overflow(tensor, fixed_point)
    if overflows and not fixed_point.saturates:
        raise TritflowError(f"the result can overflow {precision}; widen that type, or use SAT")
    if overflows or not is_multiple_of(tensor, fixed_point.step):
        _apply_rounding(tensor, fixed_point)


def validate_accumulator(tensor: SymbolicTensor, layer: Layer, term_count: int = 1) -> None:
    """hls4ml casts every term to the accumulator type, so that type must be lossless.

    The accumulator holds a sum of up to `term_count` of the tensor's values.
    """
    precision = layer.get_attr("accum_t").precision
    if isinstance(precision, UnspecifiedPrecisionType):
        return
    fixed_point = parse_precision(precision)
    totals = tensor.fork()
    totals.apply_affine(term_count)
    if _can_overflow(totals, fixed_point) or not is_multiple_of(tensor, fixed_point.step):
        raise TritflowError(
            f"the accumulator does not fit {precision}; widen its accum type, or set it to auto"
        )


def truncate_quotient(tensor: SymbolicTensor, layer: Layer) -> None:
    """An average pool divides in its accumulator type, which truncates towards zero."""
    precision = layer.get_attr("accum_t").precision
    if isinstance(precision, UnspecifiedPrecisionType):
        return
    fixed_point = parse_precision(precision)
    if not is_multiple_of(tensor, fixed_point.step):
        _apply_rounding(tensor, fixed_point._replace(rounding_mode="DOWN", rounding_offset=0))


def get_weight_values(layer: Layer, name: str) -> np.ndarray:
    """The values that hls4ml's C++ would hold, with the output channel on the last axis."""
    weight = layer.weights[name]
    data, precision = np.asarray(weight.data, np.float64), weight.type.precision
    if name == "weight" and layer.get_attr("_weights_transposed"):  # By the Resource strategy.
        data = np.moveaxis(data, 0, -1)
    if isinstance(precision, XnorPrecisionType):
        return np.where(data > 0, 1.0, -1.0)
    is_quantised = weight.quantizer is not None and precision == weight.quantizer.hls_type
    if is_quantised or isinstance(precision, UnspecifiedPrecisionType):
        return data
    fixed_point = parse_precision(precision)
    # hls4ml writes each weight in decimal, with one digit for each fractional bit.
    integers = fixed_point.round_to_integers(np.round(data, max(precision.fractional, 0)))
    if fixed_point.has_overflow(integers):
        raise TritflowError(f"{name} does not fit {precision}; widen that type")
    return integers * float(fixed_point.step)


def get_activation_parameter(layer: Layer) -> float:
    """The slope or alpha that hls4ml's C++ would hold."""
    value, precision = layer.get_attr("activ_param"), layer.get_attr("param_t").precision
    if isinstance(precision, UnspecifiedPrecisionType):
        return float(value)
    fixed_point = parse_precision(precision)
    integer = fixed_point.round_to_integers(value)
    if fixed_point.has_overflow(integer):
        raise TritflowError(f"param {value:g} does not fit {precision}; widen that type")
    return float(integer) * float(fixed_point.step)


def _apply_rounding(tensor: SymbolicTensor, fixed_point: FixedPointFormat) -> None:
    tensor.apply_affine(to_exact(1 / fixed_point.step), to_exact(fixed_point.rounding_offset))
    tensor.round(fixed_point.rounding_mode, fixed_point.min_value, fixed_point.max_value)
    tensor.apply_affine(to_exact(fixed_point.step))


def _can_overflow(tensor: SymbolicTensor, fixed_point: FixedPointFormat) -> bool:
    scaled, mode = tensor.fork(), fixed_point.rounding_mode
    scaled.apply_affine(to_exact(1 / fixed_point.step), to_exact(fixed_point.rounding_offset))
    return bool(
        compare_rounded_extremes(scaled, mode, fixed_point.max_value + 1).any()
        or not compare_rounded_extremes(scaled, mode, fixed_point.min_value).all()
    )
