"""Converts a stream of pixels to a stream of the patches that a kernel reads."""

from tritflow_hw.backends.dataflow.schedule import CHANNELS, COLUMNS, ROWS, Schedule
from tritflow_hw.backends.dataflow.sliding_window import defer_row_padding, insert_sliding_window
from tritflow_hw.backends.dataflow.transforms import crop_beats, smooth_bursts
from tritflow_hw.backends.dataflow.width_conversion import (
    insert_deserializer,
    resize_beats,
    widen_to_multiple,
)
from tritflow_hw.integers import ceil_div, find_next_divisor
from tritflow_ir.ops import Window
from tritflow_ir.types import Shape


def extract_patches(
    stream: Schedule,
    window: Window,
    pixel_count: int,
    pad_code: int,
    *,
    smooth: bool,
    fold_channels: bool = False,
) -> Schedule:
    """Return beats that hold the rows and columns that `pixel_count` adjacent outputs read.

    A stride makes the outputs bursty. With `smooth`, the pixels of each stride are packed into one
    beat and queued before the window widens the data. With `fold_channels` too, the idle cycles
    that this creates are used to send fewer channels per beat.
    """
    column_count = pixel_count * window.stride[COLUMNS]
    packs_columns = smooth or pixel_count > 1 or stream.pixel_count > 1
    if smooth:
        stream = insert_deserializer(stream, ROWS, window.stride[ROWS], pad_code, feeds_fifo=True)
        stream = smooth_bursts(widen_to_multiple(stream, COLUMNS, column_count, feeds_fifo=True))
    if packs_columns and stream.pixel_count > column_count:
        stream = resize_beats(stream, COLUMNS, column_count)
    if fold_channels:
        min_lane_count = ceil_div(stream.lane_count, stream.compute_split_interval(1))
        stream = resize_beats(
            stream, CHANNELS, find_next_divisor(stream.lane_count, min_lane_count)
        )
    rows = _slide_kernel(stream, ROWS, window, 1, pad_code)
    has_row_window, stream = rows.instances is not stream.instances, rows
    if packs_columns:
        stream = resize_beats(stream, COLUMNS, column_count)
    stream = _slide_kernel(stream, COLUMNS, window, pixel_count, pad_code)
    if has_row_window:
        stream = defer_row_padding(rows, stream)
    output_shape = Shape(*window.get_output_size(stream.shape), stream.shape.channels)
    return stream.replace_fields(shape=output_shape)


def _slide_kernel(
    stream: Schedule, axis: int, window: Window, pixel_count: int, pad_code: int
) -> Schedule:
    """Along `axis`, an input beat has one position, or one stride for each of `pixel_count`."""
    kernel, stride, leading_pad = window.kernel[axis], window.stride[axis], window.padding[axis]
    output_size, beat_size = window.get_output_size(stream.shape)[axis], stream.beat_shape[axis]
    patch_size = (pixel_count - 1) * stride + kernel
    oldest_beat = -leading_pad // beat_size
    newest_beat = max(0, (patch_size - 1 - leading_pad) // beat_size)
    read_extent = (output_size - 1) * stride + kernel - leading_pad
    stream = insert_sliding_window(
        stream,
        axis,
        tap_count=newest_beat - oldest_beat + 1,
        first_position=newest_beat,
        stride=pixel_count * stride // beat_size,
        output_count=ceil_div(output_size, pixel_count),
        pad_code=pad_code,
        pad_last_beat=axis == COLUMNS and read_extent > stream.shape[axis],
    )
    return crop_beats(stream, axis, -leading_pad - oldest_beat * beat_size, patch_size)
