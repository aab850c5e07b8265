"""Stream transforms. Each appends data-movement blocks and computes the resulting schedule."""

import numpy as np

from tritflow_hw.backends.dataflow.blocks import Fifo, HoldRegister, Repeater, Serializer
from tritflow_hw.backends.dataflow.schedule import (
    CHANNELS,
    InfeasibleScheduleError,
    Schedule,
    get_row_major_indices,
)
from tritflow_hw.integers import ceil_div
from tritflow_ir.types import Integers

FIFO_LATENCY_CYCLES = 2
_ROUNDED_FIFO_DEPTHS = (1, 2, 4, 8, 16, 32, 64)  # Their pointers wrap freely.


def insert_hold_register(stream: Schedule) -> Schedule:
    """Return `stream` with its data stable until the next beat, unless it already is."""
    if stream.is_held:
        return stream
    return stream.delay_beats(1).append_block(HoldRegister(stream.element_count, stream.bit_width))


def insert_fifo(
    stream: Schedule, read_interval: int, *, line_length: int = 1, pause_cycles: int = 0
) -> Schedule:
    """Space beats by at least `read_interval`, and by `pause_cycles` more after each line."""
    write_cycles = stream.beat_cycles.ravel()
    beat_indices = np.arange(len(write_cycles))
    offsets = beat_indices * read_interval
    if pause_cycles:
        offsets += beat_indices // line_length * pause_cycles
    read_cycles = np.maximum.accumulate(write_cycles + FIFO_LATENCY_CYCLES - offsets) + offsets
    last_interval = read_interval + pause_cycles
    busy_cycles = read_cycles[-1] - read_cycles[0] + last_interval
    if busy_cycles > stream.frame_period:
        raise InfeasibleScheduleError(
            f"{read_interval=} needs {busy_cycles} cycles, but frame_period={stream.frame_period}"
        )
    depth = compute_fifo_depth(write_cycles, read_cycles, stream.frame_period)
    fifo = Fifo(
        stream.element_count, stream.bit_width, depth, read_interval, line_length, last_interval
    )
    return stream.append_block(fifo, beat_cycles=read_cycles.reshape(stream.beat_cycles.shape))


def unroll_frames(cycles: Integers, frame_period: int, end_cycle: int) -> Integers:
    """Repeat one frame's sorted `cycles` until the last is at least `end_cycle`."""
    frame_count = 1 + max(0, ceil_div(end_cycle - cycles.item(-1), frame_period))
    return (cycles + frame_period * np.arange(frame_count)[:, None]).ravel()


def compute_fifo_depth(write_cycles: Integers, read_cycles: Integers, frame_period: int) -> int:
    """Return the maximum occupancy plus one word, which distinguishes full from empty."""
    unrolled_cycles = unroll_frames(write_cycles, frame_period, int(read_cycles.max()))
    for depth in _ROUNDED_FIFO_DEPTHS:  # These linear passes are faster than a binary search.
        filling_cycles = unrolled_cycles[depth - 1 :][: len(read_cycles)]
        if (filling_cycles >= read_cycles[: len(filling_cycles)]).all():
            return depth
    write_counts = np.searchsorted(unrolled_cycles, read_cycles)
    return int((write_counts - np.arange(len(write_cycles))).max()) + 1


def smooth_bursts(stream: Schedule) -> Schedule:
    """Spread the beats uniformly with a FIFO. Return `stream` itself if it has no bursts."""
    interval = stream.compute_uniform_interval()
    return insert_fifo(stream, interval) if interval > stream.min_beat_interval else stream


def insert_repeater(stream: Schedule, repeat_count: int) -> tuple[Schedule, int]:
    """Return the repeated stream, whose `beat_cycles` are of first copies, and their interval."""
    if repeat_count == 1:
        return stream, 1
    stream = insert_hold_register(stream)
    interval = stream.compute_split_interval(repeat_count)
    # The data bypasses the block, so the elements keep their indices.
    repeater = Repeater(repeat_count, interval)
    return stream.append_block(repeater, element_indices=stream.element_indices), interval


def split_beats(stream: Schedule, axis: int, size: int) -> Schedule:
    """Narrow the beats to `size` along `axis`. Parts outside the feature map are not sent."""
    input_size, line_length = stream.beat_shape[axis], stream.beat_cycles.shape[axis]
    slot_count, output_count = ceil_div(input_size, size), ceil_div(stream.shape[axis], size)
    last_slot_count = output_count - slot_count * (line_length - 1)

    def compute_max_interval(source: Schedule) -> int:
        if last_slot_count == slot_count or line_length == 1:
            return source.min_beat_interval // last_slot_count
        intervals = source.compute_beat_intervals().swapaxes(0, axis)
        return int(min(intervals[:-1].min() // slot_count, intervals[-1].min() // last_slot_count))

    if (max_interval := compute_max_interval(stream)) < 1:
        stream = smooth_bursts(stream)
        max_interval = compute_max_interval(stream)
    interval = stream.clamp_to_latency_budget(max_interval, min(slot_count, output_count))
    stream = insert_hold_register(stream)

    positions = np.minimum(np.arange(slot_count * size), input_size - 1).reshape(slot_count, size)
    slots = np.moveaxis(stream.element_indices.take(positions, axis), axis, 0)
    return insert_serializer(stream, slots, interval, axis, output_count)


def insert_serializer(
    stream: Schedule, slots: Integers, interval: int, axis: int, output_count: int
) -> Schedule:
    """Send the `slots` of each held beat in turn, `output_count` of them along `axis`."""
    slot_count, line_length = len(slots), stream.beat_cycles.shape[axis]
    last_slot_count = output_count - slot_count * (line_length - 1)
    if last_slot_count >= slot_count:
        line_length = 1
    serializer = Serializer(
        slots[0].size, stream.bit_width, slot_count, interval, line_length, last_slot_count
    )
    input_beats, slot_indices = np.divmod(np.arange(output_count), slot_count)
    delays = slot_indices * interval + serializer.latency_cycles
    beat_cycles = stream.beat_cycles.take(input_beats, axis)
    beat_cycles += delays.reshape(-1, *[1] * (CHANNELS - axis))
    has_adjacent_slots = axis == CHANNELS and min(output_count, slot_count) > 1
    return stream.append_block(
        serializer,
        input_indices=slots,
        element_indices=get_row_major_indices(*slots[0].shape),
        beat_cycles=beat_cycles,
        cached_min_beat_interval=interval if has_adjacent_slots else None,
    )


def crop_beats(stream: Schedule, axis: int, start: int, size: int) -> Schedule:
    """Keep `size` elements from `start` along `axis`, and leave the others unconnected."""
    indices = stream.element_indices.take(np.arange(start, start + size), axis)
    return stream.replace_fields(element_indices=indices)
