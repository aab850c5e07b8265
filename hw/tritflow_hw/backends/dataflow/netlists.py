"""Builds the arithmetic netlists of a layer, which determines its exact widths and latency."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tritflow_hw.arithmetic.activation import build_activation, uses_thresholds
from tritflow_hw.arithmetic.adder_tree import (
    Term,
    compute_deadline_level,
    has_constant_signs,
    make_sign_constant,
    reduce_terms,
)
from tritflow_hw.arithmetic.dot_product import (
    DotProducts,
    build_dot_product_terms,
    build_max_terms,
)
from tritflow_hw.backends.dataflow.allocation import DspAllocation
from tritflow_hw.backends.dataflow.blocks import Accumulator
from tritflow_hw.backends.dataflow.folding import Folding, build_dot_products
from tritflow_hw.backends.dataflow.lowering import LoweredOp
from tritflow_hw.backends.dataflow.schedule import BlockInstance
from tritflow_hw.backends.dataflow.units import ActivationUnit, MatrixVectorUnit
from tritflow_hw.integers import get_bit_width
from tritflow_hw.netlist.builder import PipelineBuilder
from tritflow_hw.netlist.pipeline import Netlist
from tritflow_hw.target.cell_costs import CellCosts
from tritflow_ir.types import Integers


class _SumEncoding(NamedTuple):
    """A sum is `sign * code + offset`, with `code <= max_code`. Each array is phases x lanes."""

    max_code: Integers
    sign: Integers
    offset: Integers


def replace_units_with_netlists(
    instances: Sequence[BlockInstance], dsps: DspAllocation, cell_costs: CellCosts
) -> list[BlockInstance]:
    """Replace a layer's `MatrixVectorUnit` and `ActivationUnit`, with one netlist if adjacent."""
    start = next(i for i, (block, _) in enumerate(instances) if isinstance(block, MatrixVectorUnit))
    (sum_unit, sum_indices), *intermediate, (activation, activation_indices) = instances[start:]
    op: LoweredOp = activation.op
    folding, elaborated = sum_unit.folding, list(instances[:start])
    if not intermediate and len(activation_indices) == folding.pixel_count * folding.lane_count:
        builder = _create_activation_builder(activation, sum_unit.bit_width, cell_costs)
        # A DSP's pre-adder takes two terms, and without one the bias is a further operand.
        final_term_count = 1 if uses_thresholds(op.trace) else 2 * any(dsps.lanes)
        products = build_dot_products(folding)
        terms = _build_terms(builder, op, products, cell_costs, dsps.products, final_term_count)
        netlist = _build_activation_netlist(builder, activation, terms, dsps.lanes, cell_costs)
        return [*elaborated, BlockInstance(netlist, sum_indices)]

    is_accumulated = any(isinstance(block, Accumulator) for block, _ in intermediate)
    netlist, encoding = _build_sum_netlist(
        folding, sum_unit.bit_width, cell_costs, dsps.products, is_accumulated=is_accumulated
    )
    elaborated.append(BlockInstance(netlist, sum_indices))
    width = netlist.output_element_width
    for block, input_indices in intermediate:
        block = replace(block, bit_width=width)
        if isinstance(block, Accumulator):
            encoding = _get_accumulated_encoding(encoding, block)
            if initial_value := _select_initial_value(op, block, encoding):
                block = replace(block, initial_value=initial_value)
                max_code, sign, offset = encoding
                encoding = _SumEncoding(
                    max_code + initial_value, sign, offset - sign * initial_value
                )
            width = get_bit_width(encoding.max_code.max())
            block = replace(block, sum_width=width)
        elaborated.append(BlockInstance(block, input_indices))

    def index_by_channel(values: Integers) -> Integers:
        grid = op.get_channel_grid(folding.lane_count)
        return np.broadcast_to(values[:, : folding.lane_count], grid.shape).ravel()

    max_code, sign, offset = map(index_by_channel, encoding)
    builder = _create_activation_builder(activation, width, cell_costs, is_input_held=True)
    terms = [
        [Term(builder.get_input(lane, max_code[channels].max()), sign[channels], offset[channels])]
        for lane, channels in enumerate(_get_channels_by_lane(activation))
    ]
    netlist = _build_activation_netlist(builder, activation, terms, dsps.lanes, cell_costs)
    return [*elaborated, BlockInstance(netlist, activation_indices)]


def _build_terms(
    builder: PipelineBuilder,
    op: LoweredOp,
    products: DotProducts,
    cell_costs: CellCosts,
    max_dsps: int,
    final_term_count: int = 1,
) -> list[list[Term]]:
    if op.is_max_pool:
        return build_max_terms(builder, products)
    return build_dot_product_terms(builder, products, cell_costs, max_dsps, final_term_count)


@lru_cache(maxsize=16)  # Designs at similar rates have most of their layers in common.
def _build_sum_netlist(
    folding: Folding,
    element_width: int,
    cell_costs: CellCosts,
    max_dsps: int,
    *,
    is_accumulated: bool,
) -> tuple[Netlist, _SumEncoding]:
    products = build_dot_products(folding)
    phase_count, lane_count = products.phase_count, products.lane_count
    builder = PipelineBuilder(
        phase_count=phase_count,
        input_element_width=element_width,
        holds_output=not is_accumulated,
        has_ternary_adders=cell_costs.has_ternary_adders,
    )
    encoding = _SumEncoding(
        np.zeros((1, lane_count), object),
        np.ones((phase_count, lane_count), int),
        np.zeros((phase_count, lane_count), object),
    )
    outputs = []
    terms_by_lane = _build_terms(builder, folding.op, products, cell_costs, max_dsps)
    deadline_level = compute_deadline_level(terms_by_lane, [1] * lane_count)
    for lane, terms in enumerate(terms_by_lane):
        (term,) = reduce_terms(builder, terms, deadline_level)
        term = make_sign_constant(builder, term) if is_accumulated else term
        outputs.append(term.signal)
        encoding.max_code[0, lane] = term.signal.max_value
        encoding.sign[:, lane], encoding.offset[:, lane] = term.sign, term.offset
    builder.set_outputs(outputs, max(output.width for output in outputs))
    return builder.netlist, encoding


def _get_accumulated_encoding(encoding: _SumEncoding, block: Accumulator) -> _SumEncoding:
    if block.is_maximum:
        return encoding
    gain = (
        sum(2 ** (block.shift * i) for i in range(block.round_count))
        if block.shift
        else block.round_count
    )
    if len(encoding.offset) == 1:
        offset = encoding.offset * gain
    else:
        offset = encoding.offset.reshape(block.round_count, block.context_count, -1).sum(axis=0)
    return _SumEncoding(encoding.max_code * gain, encoding.sign[:1], offset)


def _select_initial_value(op: LoweredOp, block: Accumulator, encoding: _SumEncoding) -> int:
    """Return the rounding offset of an average that is only a shift, which then needs no adder."""
    if block.shift or block.is_maximum or not op.has_unit_weights or uses_thresholds(op.trace):
        return 0
    [constants] = op.get_requantizer_constants(1)
    offsets = constants.offset + op.bias - (op.output_encoding.offset << constants.shift)
    offset, *others = set(offsets + encoding.offset.flat[0])
    is_shift = set(constants.multiplier) == {1}
    return int(offset) if is_shift and not others and 0 < offset < 2**31 else 0


def _get_channels_by_lane(unit: ActivationUnit) -> Integers:
    return np.tile(unit.op.get_channel_grid(unit.lane_count).T, (unit.pixel_count, 1))


def _create_activation_builder(
    unit: ActivationUnit, element_width: int, cell_costs: CellCosts, *, is_input_held: bool = False
) -> PipelineBuilder:
    return PipelineBuilder(
        phase_count=unit.fold_count,
        input_element_width=element_width,
        holds_output=unit.holds_output,
        is_input_held=is_input_held,
        has_ternary_adders=cell_costs.has_ternary_adders,
    )


def _build_activation_netlist(
    builder: PipelineBuilder,
    unit: ActivationUnit,
    terms_by_lane: list[list[Term]],
    dsp_counts: Sequence[int],
    cell_costs: CellCosts,
) -> Netlist:
    op, outputs = unit.op, []
    if op.reads_sign_bits:
        terms_by_lane = [[term.apply_factor(2) for term in terms] for terms in terms_by_lane]
    lanes = list(zip(terms_by_lane, _get_channels_by_lane(unit), dsp_counts, strict=True))
    # A DSP's pre-adder performs the last addition.
    max_term_counts = [2 if count and has_constant_signs(terms) else 1 for terms, _, count in lanes]
    deadline_level = compute_deadline_level(terms_by_lane, max_term_counts)
    for (first, *rest), channels, dsp_count in lanes:
        biased = first._replace(offset=first.offset + op.bias[channels].astype(object))
        output = build_activation(
            builder,
            [biased, *rest],
            op.trace,
            channels=channels,
            output_offset=op.output_encoding.offset,
            dsp_count=dsp_count,
            cell_costs=cell_costs,
            deadline_level=deadline_level,
        )
        outputs.append(output)
    builder.set_outputs(outputs, op.output_encoding.bit_width)
    return builder.netlist
