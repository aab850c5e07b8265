"""Stream transforms that expand each pixel to a block of pixels: upsampling and depth to space."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tritflow_hw.backends.dataflow.blocks import Block
from tritflow_hw.backends.dataflow.schedule import (
    CHANNELS,
    COLUMNS,
    InfeasibleScheduleError,
    Schedule,
)
from tritflow_hw.backends.dataflow.transforms import (
    FIFO_LATENCY_CYCLES,
    insert_hold_register,
    insert_serializer,
    smooth_bursts,
)
from tritflow_hw.backends.dataflow.width_conversion import convert_width
from tritflow_hw.integers import ceil_div, find_next_divisor, next_power_of_two
from tritflow_hw.target.cost_model import CostModel, MemoryCost
from tritflow_ir.types import Integers, Shape


@dataclass(frozen=True, kw_only=True)
class Upsampler(Block):
    element_count: int
    bit_width: int
    group_count: int
    group_length: int
    run_length: int
    repeat_count: int
    pass_count: int
    row_count: int
    interval: int
    block_ram: bool = False

    @property
    def depth(self) -> int:
        return self.row_count * self.group_count * self.group_length

    def estimate_luts(self, costs: CostModel) -> float:
        write_moduli = self.depth, self.depth // self.row_count, self.row_count + 1
        read_moduli = self.run_length, self.repeat_count, self.group_count, self.pass_count
        moduli = *write_moduli, *read_moduli, self.row_count, self.interval
        pointer_luts = costs.estimate_adder_luts(
            self.depth.bit_length(), has_constant_weights=False
        )
        counter_luts = sum(map(costs.estimate_counter_luts, moduli))
        return costs.control_luts.fifo + counter_luts + pointer_luts

    def estimate_flip_flops(self, costs: CostModel) -> float:
        return self.element_count * self.bit_width

    def estimate_memory(self, costs: CostModel) -> MemoryCost:
        return costs.estimate_ram(self.element_count * self.bit_width, self.depth)


def generate_upsampled_streams(stream: Schedule, shape: Shape) -> Iterator[Schedule]:
    """Yield streams of `shape`. If that has fewer channels than `stream`, they move into space."""
    cycles_per_pixel = stream.frame_period // (shape.rows * shape.columns)
    if cycles_per_pixel:
        min_lane_count = ceil_div(shape.channels, cycles_per_pixel)
        lane_counts = {min_lane_count, min(stream.lane_count, shape.channels), shape.channels}
        if shape.channels < stream.shape.channels:  # A beat must not span two output pixels.
            lane_counts = {find_next_divisor(shape.channels, count) for count in lane_counts}
        else:
            lane_counts.add(find_next_divisor(shape.channels, min_lane_count))
        for lane_count in sorted(lane_counts):
            with suppress(InfeasibleScheduleError):
                yield _upsample_folded_pixels(convert_width(stream, lane_count, 1), shape)
    min_pixel_count = ceil_div(shape.rows * stream.shape.columns, stream.frame_period)
    for pixel_count in sorted({next_power_of_two(min_pixel_count), stream.pixel_count}):
        with suppress(InfeasibleScheduleError):
            source = convert_width(stream, stream.shape.channels, pixel_count)
            yield _upsample_whole_pixels(source, shape)


def _upsample_folded_pixels(stream: Schedule, shape: Shape) -> Schedule:
    """Every output beat is one of the input beats, and holds channels of one pixel."""
    block_columns = shape.columns // stream.shape.columns
    fold_count = ceil_div(shape.channels, stream.lane_count)
    repeat_count = block_columns if shape.channels == stream.shape.channels else 1
    run_length = fold_count * block_columns // repeat_count
    grid_shape = shape.rows, shape.columns, fold_count
    return _insert_upsampler(stream, grid_shape, run_length, repeat_count).replace_fields(
        shape=shape
    )


def _upsample_whole_pixels(stream: Schedule, shape: Shape) -> Schedule:
    """Every output beat holds one row of the blocks of an input beat's pixels."""
    block_rows = shape.rows // stream.shape.rows
    block_columns = shape.columns // stream.shape.columns
    is_copied = shape.channels == stream.shape.channels
    if not is_copied and block_rows > 1:
        stream = _serialize_block_rows(stream, block_rows)
    stream = _insert_upsampler(stream, (shape.rows, stream.beat_cycles.shape[COLUMNS], 1), 1, 1)
    indices = stream.element_indices.repeat(block_columns if is_copied else 1, COLUMNS)
    return stream.replace_fields(
        shape=shape, element_indices=indices.reshape(1, -1, shape.channels)
    )


def _serialize_block_rows(stream: Schedule, block_rows: int) -> Schedule:
    if stream.min_beat_interval < block_rows:
        stream = smooth_bursts(stream)
    interval = stream.compute_split_interval(block_rows)
    stream = insert_hold_register(stream)
    slots = np.stack(np.split(stream.element_indices, block_rows, CHANNELS))
    return insert_serializer(stream, slots, interval, CHANNELS, block_rows)


def _insert_upsampler(
    stream: Schedule, grid_shape: tuple[int, int, int], run_length: int, repeat_count: int
) -> Schedule:
    """Output `grid_shape` beats, at the longest interval that the frame period allows."""
    input_row_count, group_count, group_length = stream.beat_cycles.shape
    pass_count = grid_shape[0] // input_row_count
    if pass_count == repeat_count == 1:
        return stream.replace_fields(beat_cycles=stream.beat_cycles.reshape(grid_shape))

    beats_per_row = math.prod(grid_shape) // input_row_count
    ready_cycles = stream.beat_cycles[:, -1, -1] + FIFO_LATENCY_CYCLES
    remaining_beats = beats_per_row * np.arange(input_row_count, 0, -1)
    frame_deadline = ready_cycles[0] + stream.frame_period
    if ((frame_deadline - ready_cycles) < remaining_beats).any():
        raise InfeasibleScheduleError(
            f"{grid_shape=} does not fit frame_period={stream.frame_period}"
        )
    deadline = min(frame_deadline, ready_cycles[-1] + stream.latency_budget_cycles)
    interval = max(1, int(((deadline - ready_cycles) // remaining_beats).min()))
    offsets = interval * beats_per_row * np.arange(input_row_count)
    start_cycles = np.maximum.accumulate(ready_cycles - offsets) + offsets
    read_cycles = start_cycles[:, None] + interval * np.arange(beats_per_row)

    upsampler = Upsampler(
        element_count=stream.element_count,
        bit_width=stream.bit_width,
        group_count=group_count,
        group_length=group_length,
        run_length=run_length,
        repeat_count=repeat_count,
        pass_count=pass_count,
        row_count=_count_buffered_rows(stream, read_cycles[:, -1]),
        interval=interval,
    )
    return stream.append_block(upsampler, beat_cycles=read_cycles.reshape(grid_shape))


def _count_buffered_rows(stream: Schedule, last_read_cycles: Integers) -> int:
    """A row is buffered from its first write until its last read, at most two frames later."""
    first_write_cycles = stream.beat_cycles[:, 0, 0] + stream.frame_period * np.arange(3)[:, None]
    started_row_counts = np.searchsorted(first_write_cycles.ravel(), last_read_cycles)
    return int((started_row_counts - np.arange(len(last_read_cycles))).max())
