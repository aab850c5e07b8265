"""Counts the additions and memory accesses of one frame, by following its beats through blocks."""

import math
from collections.abc import Iterator
from typing import Any

from tritflow_hw.backends.dataflow.blocks import (
    Accumulator,
    Fifo,
    Join,
    JoinQueue,
    Repeater,
    Serializer,
    SlidingWindow,
)
from tritflow_hw.backends.dataflow.design import Design, LayerDesign
from tritflow_hw.backends.dataflow.upsampling import Upsampler
from tritflow_hw.integers import ceil_div
from tritflow_hw.manifest import OperationCounts
from tritflow_hw.netlist.cells import (
    Add,
    OperationBase,
    ProductAdd,
    SelectAdd,
    SignedAdd,
    TernaryAdd,
    TruthTable,
    Value,
)
from tritflow_hw.netlist.pipeline import Netlist

_ADDITIONS_PER_CELL = {Add: 1, ProductAdd: 1, SelectAdd: 1, SignedAdd: 1, TernaryAdd: 2}


def count_operations(design: Design) -> OperationCounts:
    counts = [
        _count_block_operations(*entry)
        for layer in design.layers
        for entry in trace_beat_counts(design, layer)
    ]
    additions, reads, writes = map(sum, zip(*counts, strict=True))
    logit_count = design.output_port.logit_count  # Each passes through the port's FIFO.
    return OperationCounts(
        additions=additions, memory_reads=reads + logit_count, memory_writes=writes + logit_count
    )


def trace_beat_counts(design: Design, layer: LayerDesign) -> Iterator[tuple[Any, int, int]]:
    """Yield each block of `layer`, with its input beats and its output beats in a frame."""
    port = design.input_port
    source_counts = (
        design.layers[tensor - 1].output_stream.beat_cycles.size
        if tensor
        else port.line_count * ceil_div(port.line_length, port.element_count)
        for tensor in layer.op.trace.inputs
    )
    input_count = next(source_counts)
    for block, _ in layer.instances:
        output_count = _count_output_beats(block, input_count)
        yield block, input_count, output_count
        # A queue ends one operand's blocks, and the next operand's follow.
        input_count = next(source_counts, 0) if isinstance(block, JoinQueue) else output_count


def _count_output_beats(block: Any, input_count: int) -> int:
    match block:
        case SlidingWindow():
            return input_count * block.output_count // block.line_length
        case Serializer():
            missing_count = block.slot_count - block.last_slot_count
            return input_count * block.slot_count - input_count // block.line_length * missing_count
        case Repeater():
            return input_count * block.repeat_count
        case Accumulator():
            return input_count // block.round_count
        case Upsampler():
            run_count = input_count // block.group_length * block.pass_count * block.repeat_count
            return run_count * block.run_length
        case Join():
            return math.prod(block.grid_shape)
    return input_count


def _count_block_operations(
    block: Any, input_count: int, output_count: int
) -> tuple[int, int, int]:
    """Return the additions, reads and writes. A buffer of one word is a register."""
    match block:
        case Netlist():
            adder_count = sum(
                _count_additions(value) for _, value, *_ in block.iterate_assignments()
            )
            return input_count * adder_count, input_count * len(block.memories), 0
        case Accumulator():
            access_count = input_count if block.context_count > 1 else 0
            addition_count = 0 if block.is_maximum else input_count * block.lane_count
            return addition_count, access_count, access_count
        case SlidingWindow() if block.beats_per_item > 1:
            access_count = input_count * (block.tap_count - 1)
            return 0, access_count, access_count
        case Fifo() | JoinQueue() | Upsampler():
            return 0, output_count, input_count
    return 0, 0, 0


def _count_additions(value: Value) -> int:
    if not isinstance(value, OperationBase):
        return 0
    if isinstance(value, TruthTable):
        return value.addition_count
    return _ADDITIONS_PER_CELL.get(type(value), 0) + sum(map(_count_additions, value.operands))
