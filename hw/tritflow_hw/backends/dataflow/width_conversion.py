"""Stream transforms that change the number of pixels or channels in a beat."""

import math

from tritflow_hw.backends.dataflow.schedule import CHANNELS, COLUMNS, Schedule
from tritflow_hw.backends.dataflow.sliding_window import insert_sliding_window
from tritflow_hw.backends.dataflow.transforms import crop_beats, split_beats
from tritflow_hw.integers import ceil_div


def insert_deserializer(
    stream: Schedule, axis: int, beat_count: int, pad_code: int = 0, *, feeds_fifo: bool = False
) -> Schedule:
    """Merge every `beat_count` adjacent beats along `axis` into one."""
    return insert_sliding_window(
        stream,
        axis,
        tap_count=beat_count,
        first_position=beat_count - 1,
        stride=beat_count,
        output_count=ceil_div(stream.beat_cycles.shape[axis], beat_count),
        pad_code=pad_code,
        feeds_fifo=feeds_fifo,
    )


def widen_to_multiple(
    stream: Schedule, axis: int, size: int, *, feeds_fifo: bool = False
) -> Schedule:
    """Widen the beats along `axis` to a multiple of `size`, or at most to the whole axis."""
    input_size = stream.beat_shape[axis]
    beat_count = math.lcm(input_size, size) // input_size
    max_beat_count = max(stream.beat_cycles.shape[axis], ceil_div(size, input_size))
    return insert_deserializer(stream, axis, min(beat_count, max_beat_count), feeds_fifo=feeds_fifo)


def resize_beats(stream: Schedule, axis: int, size: int) -> Schedule:
    """Return a stream whose beats have `size` elements along `axis`."""
    if stream.beat_shape[axis] == size:
        return stream
    stream = widen_to_multiple(stream, axis, size)
    used_size = min(stream.beat_shape[axis], ceil_div(stream.shape[axis], size) * size)
    stream = crop_beats(stream, axis, 0, used_size)
    return stream if used_size == size else split_beats(stream, axis, size)


def convert_width(stream: Schedule, lane_count: int, pixel_count: int | None = None) -> Schedule:
    """Return beats of `lane_count` channels and, if those are all, of `pixel_count` pixels."""
    if lane_count < stream.shape.channels:
        return resize_beats(resize_beats(stream, COLUMNS, 1), CHANNELS, lane_count)
    whole_pixels = resize_beats(stream, CHANNELS, lane_count)
    return resize_beats(whole_pixels, COLUMNS, pixel_count or stream.pixel_count)
