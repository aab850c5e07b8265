"""The stream transform that slides a window along one axis, and the schedule of its flush."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tritflow_hw.backends.dataflow.blocks import SlidingWindow
from tritflow_hw.backends.dataflow.schedule import (
    CHANNELS,
    ROWS,
    BlockInstance,
    InfeasibleScheduleError,
    Schedule,
)
from tritflow_hw.backends.dataflow.transforms import insert_fifo
from tritflow_hw.integers import ceil_div
from tritflow_ir.types import Integers


class _FlushTiming(NamedTuple):
    """Flush beats are `interval` apart, or `group_interval` after every `group_size` of them."""

    interval: int = 1
    group_size: int = 1
    group_interval: int = 1


def insert_sliding_window(
    stream: Schedule,
    axis: int,
    *,
    tap_count: int,
    first_position: int,
    stride: int,
    output_count: int,
    pad_code: int,
    pad_last_beat: bool = False,
    feeds_fifo: bool = False,
) -> Schedule:
    """Slide a window of `tap_count` beats along `axis`; see tritflow_sliding_window.sv.

    With `pad_last_beat`, the last beat's elements outside the feature map become `pad_code` too.
    A window that `feeds_fifo` has no output register, unless it flushes.
    """
    line_length, beat_size = stream.beat_cycles.shape[axis], stream.beat_shape[axis]
    last_size = stream.shape[axis] - (line_length - 1) * beat_size if pad_last_beat else beat_size
    is_identity = (tap_count, first_position, stride, output_count) == (1, 0, 1, line_length)
    if is_identity and last_size >= beat_size:
        return stream
    beats_per_item = math.prod(stream.beat_cycles.shape[axis + 1 :])
    beats_per_line = line_length * beats_per_item
    flush_count = max(0, first_position + (output_count - 1) * stride - line_length + 1)
    is_registered = not feeds_fifo or flush_count > 0

    def append_window(source: Schedule) -> Schedule:
        line_cycles, flush = source.beat_cycles.reshape(-1, beats_per_line), _FlushTiming()
        if flush_count:
            flush = _compute_flush_timing(source, axis, flush_count)
            line_cycles = _append_flush_cycles(line_cycles, flush, flush_count * beats_per_item)
            _check_flush_deadline(
                line_cycles,
                source.frame_period,
                first_output_beat=first_position * beats_per_item,
                last_input_beat=beats_per_line - 1,
            )
        item_cycles = line_cycles.reshape(len(line_cycles), -1, beats_per_item)
        output_cycles = item_cycles[:, first_position::stride][:, :output_count]
        window = SlidingWindow(
            element_count=source.element_count,
            bit_width=source.bit_width,
            beats_per_item=beats_per_item,
            line_length=line_length,
            tap_count=tap_count,
            first_position=first_position,
            stride=stride,
            output_count=output_count,
            pad_code=pad_code,
            last_pad_mask=_get_pad_mask(source.beat_shape, axis, last_size),
            interval=flush.interval,
            group_size=flush.group_size if flush.interval != flush.group_interval else 1,
            group_interval=flush.group_interval,
            is_registered=is_registered,
        )
        grid_shape = list(source.beat_cycles.shape)
        grid_shape[axis] = output_count
        return source.append_block(
            window,
            element_indices=_get_window_indices(source.beat_shape, axis, tap_count),
            beat_cycles=output_cycles.reshape(grid_shape) + is_registered,
            is_held=is_registered,
        )

    try:
        return append_window(stream)
    except InfeasibleScheduleError:
        # Padding wider than the kernel gives more outputs than inputs, so the input must pause.
        idle_beats = (flush_count - min(first_position, line_length)) * beats_per_item
        line_count = stream.beat_cycles.size // beats_per_line
        max_interval = max(1, stream.frame_period // (line_count * (beats_per_line + idle_beats)))
        for interval in sorted({max_interval, ceil_div(max_interval, 2), 1}, reverse=True):
            try:
                paused = insert_fifo(
                    stream, interval, line_length=beats_per_line, pause_cycles=idle_beats * interval
                )
                return append_window(paused)
            except InfeasibleScheduleError:
                continue
        raise


def defer_row_padding(rows: Schedule, patches: Schedule) -> Schedule:
    """Return `patches` without the output register of the row window that ends `rows`.

    That needs one more window directly after it, whose taps are registers and so can pad.
    """
    if len(patches.instances) != len(rows.instances) + 1:
        return patches
    *earlier, (first, first_indices), (second, second_indices) = patches.instances
    if not isinstance(second, SlidingWindow) or second.beats_per_item > 1:
        return patches
    return patches.delay_beats(-1).replace_fields(
        instances=(
            *earlier,
            BlockInstance(replace(first, is_registered=False, defers_padding=True), first_indices),
            BlockInstance(replace(second, part_count=rows.beat_shape[ROWS]), second_indices),
        )
    )


def _compute_flush_timing(stream: Schedule, axis: int, flush_count: int) -> _FlushTiming:
    """The flush runs at the input's highest rate, so that the next line never overtakes it."""
    group_size = stream.fold_count if axis < CHANNELS else 1
    intervals = stream.compute_beat_intervals().reshape(-1, group_size)
    group_interval = int(intervals[:, -1].min())
    interval = int(intervals[:, :-1].min(initial=group_interval))
    if stream.beat_cycles.shape[axis] == 1:  # The whole flush must fit between two items.
        interval = max(1, interval // (flush_count + 1))
        group_interval = max(1, group_interval // (flush_count + 1))
    return _FlushTiming(interval, group_size, group_interval)


def _append_flush_cycles(line_cycles: Integers, flush: _FlushTiming, beat_count: int) -> Integers:
    is_within_group = np.arange(beat_count) % flush.group_size
    intervals = np.where(is_within_group, flush.interval, flush.group_interval)
    return np.hstack([line_cycles, line_cycles[:, -1:] + intervals.cumsum()])


def _check_flush_deadline(
    line_cycles: Integers, frame_period: int, *, first_output_beat: int, last_input_beat: int
) -> None:
    """Raise unless each flush ends before the next line's first output and its last input."""
    next_line_cycles = np.vstack([line_cycles[1:], line_cycles[:1] + frame_period])
    end_cycles = line_cycles[:, -1]
    if (end_cycles >= next_line_cycles[:, first_output_beat]).any():
        raise InfeasibleScheduleError(f"a flush overlaps {first_output_beat=} of the next line")
    if (end_cycles > next_line_cycles[:, last_input_beat]).any():
        raise InfeasibleScheduleError(f"a flush overlaps {last_input_beat=} of the next line")


@lru_cache(maxsize=256)
def _get_pad_mask(beat_shape: tuple[int, ...], axis: int, valid_size: int) -> tuple[bool, ...]:
    return tuple((np.indices(beat_shape)[axis] >= valid_size).ravel().tolist())


@lru_cache(maxsize=256)
def _get_window_indices(beat_shape: tuple[int, ...], axis: int, tap_count: int) -> Integers:
    """The taps are consecutive in `data`, and adjacent along `axis` in the feature map."""
    indices = np.arange(tap_count * math.prod(beat_shape)).reshape(tap_count, *beat_shape)
    return np.concatenate(indices, axis)
