"""Converts a lane's sum to its output code, with thresholds or with a requantizer."""

import numpy as np

from tritflow_hw.arithmetic.adder_tree import Term, reduce_terms
from tritflow_hw.arithmetic.requantizer import build_requantizer
from tritflow_hw.arithmetic.thresholds import build_threshold_search
from tritflow_hw.netlist.builder import PipelineBuilder
from tritflow_hw.netlist.cells import PhaseTable, Signal
from tritflow_hw.target.cell_costs import CellCosts
from tritflow_ir.activations import Thresholds
from tritflow_ir.graph import TypedNode
from tritflow_ir.types import Integers

# Up to two output bits, a comparator for each is smaller than a multiplier.
_MAX_STEPS_AS_THRESHOLDS = 3


def uses_thresholds(trace: TypedNode) -> bool:
    activation = trace.layer.activation
    return isinstance(activation, Thresholds) or (
        activation is not None and activation.high - activation.low <= _MAX_STEPS_AS_THRESHOLDS
    )


def build_activation(
    builder: PipelineBuilder,
    terms: list[Term],
    trace: TypedNode,
    *,
    channels: Integers,
    output_offset: int,
    dsp_count: int,
    cell_costs: CellCosts,
    deadline_level: int,
) -> Signal | PhaseTable:
    """Return the code `activation(sum(terms)) - output_offset`, for `channels[phase]`."""
    min_output, max_output = (bound[channels] for bound in trace.output_bounds)
    if np.array_equal(min_output, max_output):
        return PhaseTable.from_values("constant", min_output - output_offset)
    max_code = int(max_output.max()) - output_offset
    if uses_thresholds(trace):
        (term,) = reduce_terms(builder, terms, deadline_level)
        return build_threshold_search(
            builder, term, trace, channels=channels, output_offset=output_offset, max_code=max_code
        )
    return build_requantizer(
        builder,
        terms,
        trace,
        channels=channels,
        output_offset=output_offset,
        max_code=max_code,
        dsp_count=dsp_count,
        cell_costs=cell_costs,
        deadline_level=deadline_level,
    )
