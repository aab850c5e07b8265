"""Joins: align each operand's stream to one beat layout, queue it, and read the queues in step.

The joined stream has one row of elements per operand, so a channelwise datapath with one kernel
row per operand computes the layer.

The arithmetic latency of each branch is unknown during the search, so the joined schedule must not
depend on which operand is later. It is a regular grid, which tritflow_join enforces, and
elaboration only moves its first cycle (see join_timing.py).
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from tritflow_hw.backends.dataflow.blocks import Join, JoinQueue
from tritflow_hw.backends.dataflow.lowering import LoweredOp
from tritflow_hw.backends.dataflow.schedule import (
    CHANNELS,
    ZERO_ELEMENT,
    BlockInstance,
    InfeasibleScheduleError,
    Schedule,
)
from tritflow_hw.backends.dataflow.transforms import FIFO_LATENCY_CYCLES, compute_fifo_depth
from tritflow_hw.backends.dataflow.width_conversion import convert_width
from tritflow_hw.integers import ceil_div, find_next_divisor
from tritflow_ir.ops import Concat
from tritflow_ir.types import Integers

_ESTIMATED_BRANCH_PIPELINE_CYCLES = 16


def generate_joined_streams(
    op: LoweredOp, sources: Sequence[Schedule], origin_cycles: Sequence[int]
) -> Iterator[Schedule]:
    """Yield joins of `sources`, whose `beat_cycles` are relative to `origin_cycles`.

    The results' cycles are absolute. Their `instances` are each operand's blocks, ending in its
    `JoinQueue`, and then the `Join`.
    """
    is_concat = isinstance(op.trace.layer, Concat)
    for pixel_count, lane_count in _list_beat_shapes(op, sources, is_concat=is_concat):
        with suppress(InfeasibleScheduleError):
            operands = [
                convert_width(source, min(lane_count, source.shape.channels), pixel_count)
                for source in sources
            ]
            yield from _generate_joins(op, operands, origin_cycles, lane_count)


def compute_join_start(join: Join, write_cycles: Sequence[Integers]) -> int:
    """Return the earliest cycle of the first beat at which no beat precedes its operands."""
    return FIFO_LATENCY_CYCLES + max(
        int((cycles - join.get_read_offsets(index)).max())
        for index, cycles in enumerate(write_cycles)
    )


def _list_beat_shapes(
    op: LoweredOp, sources: Sequence[Schedule], *, is_concat: bool
) -> list[tuple[int, int]]:
    """Return (pixel count, lane count): the operands' own, whole pixels, and the narrowest."""
    row_count, column_count, channel_count = op.trace.output_shape
    cycles_per_pixel = sources[0].frame_period // (row_count * column_count)
    min_lane_count = ceil_div(channel_count, max(1, cycles_per_pixel))
    beat_shapes = {(source.pixel_count, channel_count) for source in sources}
    if cycles_per_pixel:
        beat_shapes.add((1, channel_count))
        # Each beat of a folded concatenation comes from one operand.
        common_count = math.gcd(*(source.shape.channels for source in sources))
        lane_counts = {source.lane_count for source in sources}
        if min_lane_count <= common_count:
            lane_counts.add(find_next_divisor(common_count, min_lane_count))
        beat_shapes |= {
            (1, lane_count)
            for lane_count in lane_counts
            if lane_count >= min_lane_count and not (is_concat and common_count % lane_count)
        }
    return sorted(beat_shapes)


def _generate_joins(
    op: LoweredOp, operands: Sequence[Schedule], origin_cycles: Sequence[int], lane_count: int
) -> Iterator[Schedule]:
    shape, frame_period = op.trace.output_shape, operands[0].frame_period
    grid_shape = *operands[0].beat_cycles.shape[:CHANNELS], ceil_div(shape.channels, lane_count)
    fold_counts = [operand.fold_count for operand in operands]
    is_sequential = fold_counts[0] < grid_shape[CHANNELS]
    budget_cycles = min(operand.latency_budget_cycles for operand in operands)
    write_cycles = [
        operand.beat_cycles + origin_cycle
        for operand, origin_cycle in zip(operands, origin_cycles, strict=True)
    ]
    for strides in _list_grid_strides(grid_shape, write_cycles, frame_period, budget_cycles):
        join = Join(
            operand_count=len(operands),
            grid_shape=grid_shape,
            strides=strides,
            frame_period=frame_period,
            fold_ends=tuple(np.cumsum(fold_counts).tolist()) if is_sequential else (),
        )
        start_cycle = compute_join_start(join, write_cycles)
        instances: list[BlockInstance] = []
        for index, (operand, cycles) in enumerate(zip(operands, write_cycles, strict=True)):
            read_cycles = start_cycle + join.get_read_offsets(index).ravel()
            depth = compute_fifo_depth(
                cycles.ravel(), read_cycles + _ESTIMATED_BRANCH_PIPELINE_CYCLES, frame_period
            )
            queue = JoinQueue(operand.beat_shape, operand.bit_width, depth, cycles)
            instances += operand.append_block(queue).instances
        yield Schedule(
            shape=shape,
            element_indices=_arrange_elements(operands, lane_count),
            beat_cycles=start_cycle + join.beat_offsets,
            frame_period=frame_period,
            latency_budget_cycles=budget_cycles,
            bit_width=op.input_encoding.bit_width,
            instances=(*instances, BlockInstance(join, np.arange(0))),
        )


def _list_grid_strides(
    grid_shape: tuple[int, ...],
    write_cycles: Sequence[Integers],
    frame_period: int,
    budget_cycles: int,
) -> list[tuple[int, ...]]:
    """Return the cycles between rows, pixels and folds, for grids that follow the operands' rate.

    The outermost axis with several beats takes the slowest operand's mean or median stride, so
    that the queues stay short. The inner axes spread their beats uniformly within it.
    """
    outer_axis = next((axis for axis, size in enumerate(grid_shape) if size > 1), CHANNELS)
    item_count, beats_per_item = grid_shape[outer_axis], math.prod(grid_shape[outer_axis + 1 :])
    max_stride = frame_period // item_count
    if max_stride < beats_per_item:
        raise InfeasibleScheduleError(f"{grid_shape=} has more beats than {frame_period=}")
    item_intervals = [
        np.diff(cycles.reshape(cycles.shape[outer_axis], -1)[:, -1])
        for cycles in write_cycles
        if cycles.shape[outer_axis] > 1
    ]
    outer_strides = {
        max((math.ceil(average(intervals)) for intervals in item_intervals), default=1)
        for average in (np.mean, np.median)
    }
    if outer_axis == CHANNELS:
        outer_strides.add(budget_cycles // item_count)
    grids = set()
    for outer_stride in outer_strides:
        strides = [1] * outer_axis + [min(max(outer_stride, beats_per_item), max_stride)]
        for size in grid_shape[outer_axis + 1 :]:
            strides.append(strides[-1] // size)
        grids.add(tuple(strides))
    return sorted(grids)


def _arrange_elements(operands: Sequence[Schedule], lane_count: int) -> Integers:
    """Return operands x pixels x lanes indices into the queues' consecutive outputs.

    Operands with fewer than `lane_count` lanes are being concatenated, and take lanes in turn.
    """
    indices = np.full((len(operands), operands[0].pixel_count, lane_count), ZERO_ELEMENT)
    first_element = first_lane = 0
    for row, operand in zip(indices, operands, strict=True):
        elements = first_element + np.arange(operand.element_count)
        row[:, first_lane : first_lane + operand.lane_count] = elements.reshape(len(row), -1)
        first_element += operand.element_count
        first_lane = (first_lane + operand.lane_count) % lane_count
    return indices
