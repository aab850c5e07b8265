"""A requantizer lane: multiply, add an offset, round, shift right and clamp."""

import numpy as np

from tritflow_hw.arithmetic.adder_tree import (
    Term,
    build_signed_sum,
    has_constant_signs,
    reduce_terms,
)
from tritflow_hw.arithmetic.requantizer_constants import RequantizerConstants
from tritflow_hw.integers import get_bit_width, get_signed_bit_width
from tritflow_hw.netlist.builder import PipelineBuilder
from tritflow_hw.netlist.cells import (
    Compare,
    Concat,
    Constant,
    Multiply,
    Mux,
    PhaseTable,
    ReduceOr,
    SelectAdd,
    ShiftLeft,
    Signal,
    SignedAdd,
    Slice,
    Value,
    ZeroExtend,
)
from tritflow_hw.target.cell_costs import CellCosts
from tritflow_ir.activations import Requantiser
from tritflow_ir.graph import TypedNode
from tritflow_ir.types import Integers


def build_requantizer(
    builder: PipelineBuilder,
    terms: list[Term],
    trace: TypedNode,
    *,
    channels: Integers,
    output_offset: int,
    max_code: int,
    dsp_count: int,
    cell_costs: CellCosts,
    deadline_level: int,
) -> Signal:
    """Return the requantized sum of `terms`, minus `output_offset`, in 0..`max_code`.

    The multiplier uses `dsp_count` DSP blocks, or shifts and adders if that is 0.
    """
    constants = RequantizerConstants.from_trace(trace, channels)
    activation, shift = trace.layer.activation, constants.shift
    ordinary, special = constants.rounding_increments
    encoding_offset = -output_offset << shift
    min_total = constants.min_scaled + encoding_offset
    max_total = constants.max_scaled + encoding_offset + max(*ordinary, *special)
    width = max(get_signed_bit_width(min_total, max_total), shift + get_bit_width(max_code) + 1)
    offset = constants.offset
    # Data-dependent rounding tests a bit of the scaled sum, so `encoding_offset` is added after it.
    has_rounding_stage = bool((ordinary != special).any())
    if has_rounding_stage:
        width = max(width, get_signed_bit_width(constants.min_scaled, constants.max_scaled))
    else:
        offset = offset + encoding_offset

    if dsp_count:
        pre_adder_inputs = 2 if has_constant_signs(terms) else 1
        terms = reduce_terms(builder, terms, deadline_level, pre_adder_inputs)
        # A term's range can be wider than that of the sum, for which the blocks were counted.
        signed_width = get_bit_width(sum(term.signal.max_value for term in terms)) + 1
        if cell_costs.count_dsps(signed_width, constants.multiplier_width) > dsp_count:
            min_sums = trace.accumulator_bounds.low[channels].astype(object)
            terms = [_narrow_sum(builder, terms, min_sums, constants.sum_width)]
        total = _build_dsp_multiply_add(
            builder, terms, constants.multiplier, offset, width, dsp_count
        )
    else:
        total = _build_shift_add_multiplier(
            builder, terms, constants, offset, width, deadline_level
        )

    if isinstance(activation, Requantiser) and has_rounding_stage:
        tested_bit = shift if activation.rounding == "ROUND" else total.width - 1
        if_clear, if_set = (
            PhaseTable.from_values("rounding", increment + encoding_offset, width=total.width)
            for increment in constants.rounding_increments
        )
        rounded = SelectAdd(total, Slice(total, tested_bit, 1), if_set, if_clear)
        total = builder.add_register("rounded", rounded)

    lower_limit = upper_limit = None
    if activation and min_total >> shift < activation.low - output_offset:
        lower_limit = activation.low - output_offset
    if activation and max_total >> shift > activation.high - output_offset:
        upper_limit = activation.high - output_offset
    return _build_shift_and_clamp(builder, total, shift, max_code, lower_limit, upper_limit)


def _narrow_sum(
    builder: PipelineBuilder, terms: list[Term], min_sums: Integers, width: int
) -> Term:
    """Return `sum(terms)`, which exceeds `min_sums[phase]` by less than `2**width`."""
    total = build_signed_sum(builder, terms, -min_sums, width)
    return Term(builder.add_wire("narrowed", Slice(total, 0, width)), offset=min_sums)


def _build_dsp_multiply_add(
    builder: PipelineBuilder,
    terms: list[Term],
    multiplier: Integers,
    offset: Integers,
    min_width: int,
    dsp_count: int,
) -> Signal:
    """Return `sum(terms) * multiplier + offset` in two's complement, for one or two `terms`.

    The pre-adder, the multiplier and the post-adder are each registered, as in a DSP block.
    """
    signal = terms[0].signal
    min_value, max_value = 0, signal.max_value
    multiplicand: Value = Concat((Constant(0, 1), signal))
    if len(terms) == 2:
        second = terms[1].signal
        subtract = bool(terms[0].sign[0] != terms[1].sign[0])
        if subtract:
            min_value = -second.max_value
        else:
            max_value += second.max_value
        width = max(get_signed_bit_width(min_value, max_value), second.width + 1)
        pre_adder = SignedAdd(ZeroExtend(signal, width), ZeroExtend(second, width), width, subtract)
        multiplicand = signal = builder.add_register("pre_sum", pre_adder)

    signed_multiplier = multiplier * terms[0].sign
    factor_width = get_signed_bit_width(min(signed_multiplier), max(signed_multiplier))
    table = PhaseTable.from_values("multiplier", signed_multiplier, width=factor_width)
    factor: Value = table
    if not table.is_constant:
        # DSP blocks are far apart, so both operands get a register for routing delay. The
        # pre-adder's is its only one, or the block could not hold it.
        stage = signal.stage + (len(terms) == 1) + (signal.depth > 0)
        factor = builder.duplicate_register(table, stage)
    extremes = np.concatenate([signed_multiplier * min_value, signed_multiplier * max_value])
    width = get_signed_bit_width(min(extremes), max(extremes))
    # Yosys keeps an adder out of the DSP if its operand has a sign bit that is always zero.
    is_unsigned = min(extremes) >= 0
    product_width = max(width - is_unsigned, factor_width, multiplicand.width)
    product: Value = builder.add_register(
        "product", Multiply(multiplicand, factor, product_width, dsp_count)
    )

    width = max(min_width, width, product_width)
    if is_unsigned:
        product = ZeroExtend(product, width)
    offset = offset + multiplier * sum(term.offset for term in terms)
    addend = PhaseTable.from_values("offset", offset, width=width)
    return builder.add_register("total", SignedAdd(product, addend, width, in_dsp=dsp_count == 1))


def _build_shift_add_multiplier(
    builder: PipelineBuilder,
    terms: list[Term],
    constants: RequantizerConstants,
    offset: Integers,
    min_width: int,
    deadline_level: int,
) -> Signal:
    """Return `sum(terms) * multiplier + offset`, with a partial product for each CSD digit."""
    if set(np.abs(constants.multiplier)) == {1}:
        signed_terms = [term.apply_sign(constants.multiplier) for term in terms]
        return build_signed_sum(builder, signed_terms, offset, min_width, deadline_level)
    (term,) = reduce_terms(builder, terms, deadline_level)
    partial_products = []
    for index in range(constants.partial_product_count):
        # A phase with fewer digits is masked to zero, and copies another phase's digit.
        is_masked = [index >= len(digits) for digits in constants.csd_digits]
        default_digit = constants.csd_digits[is_masked.index(False)][index]
        shifts, signs = np.array(
            [
                default_digit if masked else digits[index]
                for digits, masked in zip(constants.csd_digits, is_masked, strict=True)
            ]
        ).T
        shifted = _build_masked_shift(builder, term.signal, shifts, is_masked)
        partial_products.append(Term(shifted, signs * term.sign))
    offset = offset + constants.multiplier * term.offset
    return build_signed_sum(builder, partial_products, offset, min_width)


def _build_masked_shift(
    builder: PipelineBuilder, signal: Signal, shifts: Integers, is_masked: list[bool]
) -> Signal:
    """Return `0 if is_masked[phase] else signal << shifts[phase]`."""
    min_shift, shift_range = int(shifts.min()), int(np.ptp(shifts))
    if shift_range or any(is_masked):
        shifted: Value = ShiftLeft(signal, PhaseTable.from_values("shift", shifts - min_shift))
        if any(is_masked):
            mask = PhaseTable.from_values("mask", is_masked)
            shifted = Mux(mask, Constant(0, shifted.width), shifted)
        signal = builder.add_register("shifted", shifted, signal.max_value << shift_range)
    if not min_shift:
        return signal
    return builder.add_wire("scaled", ShiftLeft(signal, min_shift), signal.max_value << min_shift)


def _build_shift_and_clamp(
    builder: PipelineBuilder,
    total: Signal,
    shift: int,
    max_code: int,
    lower_limit: int | None,
    upper_limit: int | None,
) -> Signal:
    """Return the signed `total >> shift`, clamped to each limit that is not None.

    Each limit is the synchronous set or reset of one register.
    """
    code_width, sign_bit = get_bit_width(max_code), total.width - 1
    quotient, truncated = Slice(total, shift, total.width - shift), Slice(total, shift, code_width)
    if upper_limit is None:
        code = builder.add_wire("code", truncated, max_code)
    else:
        overflow: Value = Compare(quotient, ">", Constant(upper_limit, quotient.width), signed=True)
        if upper_limit == 2**code_width - 1:
            # The sign is not tested, because the lower limit overrides a negative result.
            overflow = ReduceOr(Slice(total, shift + code_width, sign_bit - shift - code_width))
        saturated = Mux(overflow, Constant(upper_limit, code_width), truncated)
        code = builder.add_register("saturated", saturated, max_code)
    if lower_limit is None:
        return code
    is_below: Value = Slice(total, sign_bit, 1)
    if lower_limit:
        is_below = Compare(quotient, "<", Constant(lower_limit, quotient.width), signed=True)
    underflow = builder.add_wire("underflow", is_below)
    clamped = Mux(underflow, Constant(lower_limit, code_width), code)
    return builder.add_register("code", clamped, max_code)
