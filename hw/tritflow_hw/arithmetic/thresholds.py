"""A monotonic activation as a pipelined binary search over thresholds."""

from functools import lru_cache

import numpy as np

from tritflow_hw.arithmetic.adder_tree import Term
from tritflow_hw.integers import get_bit_width
from tritflow_hw.netlist.builder import PipelineBuilder
from tritflow_hw.netlist.cells import Compare, Concat, Invert, PhaseTable, Signal
from tritflow_ir.activations import Activation, Thresholds, find_thresholds
from tritflow_ir.graph import TypedNode
from tritflow_ir.types import Bounds, Integers

_INFINITE_THRESHOLD = 2**128  # Beyond any signal plus its offset.


def build_threshold_search(
    builder: PipelineBuilder,
    term: Term,
    trace: TypedNode,
    *,
    channels: Integers,
    output_offset: int,
    max_code: int,
) -> Signal:
    """Return `activation(term) - output_offset`. Each comparison gives one bit, the MSB first."""
    code_width = get_bit_width(max_code)
    thresholds, is_descending = _compute_thresholds(
        trace, channels, output_offset, 2**code_width - 1
    )
    signal, all_ones = term.signal, term.signal.all_ones
    direction = np.where(is_descending, -1, 1)
    invert = direction * term.sign < 0
    offset = direction * term.offset - invert.astype(object) * all_ones
    thresholds = thresholds - offset[:, None]
    thresholds = np.clip(thresholds, 0, all_ones + 1)
    # `~signal >= t` is the negation of `signal >= all_ones + 1 - t`, so the code is inverted.
    thresholds = np.where(invert[:, None], all_ones + 1 - thresholds[:, ::-1], thresholds)

    def select_thresholds(bit: int) -> Integers:
        """Return the threshold that decides `bit`, for each phase and value of the higher bits."""
        return thresholds[:, 2**bit - 1 :: 2 ** (bit + 1)]

    median = PhaseTable.from_values("threshold", select_thresholds(code_width - 1)[:, 0])
    code = builder.add_register("code", Compare(signal, ">=", median))
    for bit in reversed(range(code_width - 1)):
        threshold = builder.add_lookup("threshold", select_thresholds(bit), code)
        code = builder.add_register("code", Concat((code, Compare(signal, ">=", threshold))))
    if invert.any():
        code = builder.add_register("code", Invert(code, PhaseTable.from_values("invert", invert)))
    return code


def _compute_thresholds(
    trace: TypedNode, channels: Integers, output_offset: int, threshold_count: int
) -> tuple[Integers, Integers]:
    """Return `channels` x `threshold_count` thresholds, and whether each channel is descending.

    Threshold n is the minimum `sum * direction` whose output exceeds `output_offset + n`.
    """
    activation = trace.layer.activation
    assert activation
    bounds = np.array(trace.accumulator_bounds, np.int64)
    steps = _find_layer_thresholds(activation, bounds.tobytes())
    direction = steps.direction[channels]
    min_sum, max_sum = np.sort(bounds[:, channels] * direction, axis=0)
    table = np.vstack([min_sum, steps.thresholds[channels].T, max_sum + 1])
    rows = np.clip(output_offset + 1 + np.arange(threshold_count) - steps.low, 0, len(table) - 1)
    # A level that is always or never reached must be so for every value of the lane's signal.
    thresholds = table[rows].astype(object)
    thresholds[table[rows] == min_sum] = -_INFINITE_THRESHOLD
    thresholds[table[rows] > max_sum] = _INFINITE_THRESHOLD
    return thresholds.T, direction < 0


@lru_cache(maxsize=8)  # Every lane of a layer needs them.
def _find_layer_thresholds(activation: Activation, int64_bounds: bytes) -> Thresholds:
    return find_thresholds(
        activation, Bounds(*np.frombuffer(int64_bounds, np.int64).reshape(2, -1))
    )
