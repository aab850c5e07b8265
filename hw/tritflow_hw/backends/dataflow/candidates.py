"""The alternatives that the search compares, for the input port and for each stage of a layer."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tritflow_hw.backends.dataflow.blocks import InputPort
from tritflow_hw.backends.dataflow.datapaths import generate_datapaths
from tritflow_hw.backends.dataflow.lowering import LoweredOp, OffsetEncoding
from tritflow_hw.backends.dataflow.patches import extract_patches
from tritflow_hw.backends.dataflow.pixel_multiplication import insert_pixel_multiplier
from tritflow_hw.backends.dataflow.schedule import (
    COLUMNS,
    BlockInstance,
    InfeasibleScheduleError,
    Schedule,
    get_row_major_indices,
)
from tritflow_hw.backends.dataflow.transforms import smooth_bursts
from tritflow_hw.backends.dataflow.units import ActivationUnit
from tritflow_hw.backends.dataflow.upsampling import generate_upsampled_streams
from tritflow_hw.backends.dataflow.width_conversion import convert_width
from tritflow_hw.integers import ceil_div, find_next_divisor, next_power_of_two
from tritflow_ir.network import Network
from tritflow_ir.ops import DepthToSpace, PixelMultiply, Upsample


def generate_input_streams(
    network: Network,
    encoding: OffsetEncoding,
    max_cycles: int,
    busy_cycles: int,
    port_bytes: tuple[int, int],
) -> Iterator[Schedule]:
    """Yield the narrowest inputs that send a frame within `busy_cycles` of every `max_cycles`.

    `port_bytes` is the minimum and the maximum width of a beat.
    """
    shape, quantiser = network.input_shape, network.quantiser
    value_bytes = quantiser.integer_dtype.itemsize
    min_bytes, max_values = port_bytes[0], port_bytes[1] // value_bytes
    for pixel_count, lane_count in _list_input_beat_shapes(network, busy_cycles, max_values):
        grid_shape = _get_input_grid_shape(network, pixel_count, lane_count)
        beat_count, element_count = math.prod(grid_shape), pixel_count * lane_count
        line_length = shape.channels * (1 if lane_count < shape.channels else shape.columns)
        interval = busy_cycles // beat_count
        indices = get_row_major_indices(1, pixel_count, lane_count)
        # A shorter period costs nothing here, but idle cycles may let a layer fold further.
        for frame_period in sorted({beat_count * interval, max_cycles}):
            port = InputPort(
                bytes_per_beat=max(min_bytes, next_power_of_two(element_count) * value_bytes),
                bytes_per_value=value_bytes,
                element_count=element_count,
                line_length=line_length,
                line_count=shape.size // line_length,
                bit_width=encoding.bit_width,
                offset=encoding.offset,
                min_value=quantiser.low,
                max_value=quantiser.high,
                is_bipolar=quantiser.bipolar,
                interval=interval,
                last_interval=frame_period - (beat_count - 1) * interval,
            )
            yield Schedule(
                shape=shape,
                element_indices=indices,
                beat_cycles=1 + interval * np.arange(beat_count).reshape(grid_shape),
                frame_period=frame_period,
                latency_budget_cycles=frame_period,
                bit_width=port.bit_width,
                instances=(BlockInstance(port, indices.ravel()),),
            )


def _list_input_beat_shapes(
    network: Network, busy_cycles: int, max_values: int
) -> list[tuple[int, int]]:
    """Return (pixel count, lane count) of the two narrowest feasible beats, and of one pixel."""
    _, column_count, channel_count = network.input_shape
    sizes = [2**exponent for exponent in range(max_values.bit_length())]
    beat_shapes = [(1, size) for size in sizes if size < channel_count] + [
        (size, channel_count)
        for size in sizes
        if size * channel_count <= max_values and size < 2 * column_count
    ]
    feasible = [
        beat_shape
        for beat_shape in beat_shapes
        if math.prod(_get_input_grid_shape(network, *beat_shape)) <= busy_cycles
    ]
    return feasible[:2] + [shape for shape in feasible[2:] if shape == (1, channel_count)]


def _get_input_grid_shape(network: Network, pixel_count: int, lane_count: int) -> tuple[int, ...]:
    row_count, column_count, channel_count = network.input_shape
    return row_count, ceil_div(column_count, pixel_count), ceil_div(channel_count, lane_count)


def generate_operand_streams(op: LoweredOp, stream: Schedule) -> Iterator[Schedule]:
    """Yield streams of the patches that `op` reads, or of its feature map if it has no window."""
    layer = op.trace.layer
    if isinstance(layer, DepthToSpace | Upsample):
        yield from generate_upsampled_streams(stream, op.trace.output_shape)
        return
    if op.reads_sign_bits:
        stream = stream.replace_fields(bit_width=1, element_indices=2 * stream.element_indices + 1)
    for lane_count in _list_operand_lane_counts(op, stream):
        try:
            source = convert_width(stream, lane_count)
        except InfeasibleScheduleError:
            continue
        if isinstance(layer, PixelMultiply):
            yield insert_pixel_multiplier(source, op, layer)
            continue
        if op.window is None:
            yield source
            continue
        row_count, column_count, _ = op.trace.output_shape
        min_pixel_count = ceil_div(row_count * column_count, stream.frame_period)
        pixel_counts = {
            next_power_of_two(min_pixel_count),
            ceil_div(source.pixel_count, op.window.stride[COLUMNS]),
        }
        if source.fold_count == 1 and stream.min_beat_interval == 1:
            doubled_pixel_count = 2 * min(pixel_counts) if min_pixel_count > 1 else 0
            pixel_counts.add(max(source.pixel_count, doubled_pixel_count))
        for pixel_count in sorted(pixel_counts if source.fold_count == 1 else {1}):
            is_bursty = max(op.window.stride) > 1 or pixel_count < source.pixel_count
            can_fold = is_bursty and pixel_count == 1 and lane_count > 1
            for smooth, fold in sorted({(False, False), (is_bursty, False), (is_bursty, can_fold)}):
                with suppress(InfeasibleScheduleError):
                    yield extract_patches(
                        source,
                        op.window,
                        pixel_count,
                        op.pad_code,
                        smooth=smooth,
                        fold_channels=fold,
                    )


def _list_operand_lane_counts(op: LoweredOp, stream: Schedule) -> list[int]:
    row_count, column_count, channel_count = stream.shape
    is_vector = row_count * column_count == 1
    cycles_per_pixel = stream.frame_period // (row_count * column_count)
    if is_vector:
        cycles_per_pixel = stream.latency_budget_cycles
    min_lane_count = ceil_div(channel_count, max(1, cycles_per_pixel))
    lane_counts = {stream.lane_count, channel_count}
    lane_counts |= {min_lane_count, find_next_divisor(channel_count, min_lane_count)}
    if not op.is_channelwise and stream.lane_count * 4 < channel_count:
        lane_counts.add(stream.lane_count * 4)
    if is_vector and not op.is_channelwise:
        weight_count = channel_count * op.trace.output_shape.channels
        single_pe_lane_count = ceil_div(weight_count, stream.latency_budget_cycles)
        lane_counts.add(find_next_divisor(channel_count, min(channel_count, single_pe_lane_count)))
    return sorted(lane_counts)


def generate_accumulator_streams(op: LoweredOp, operands: Schedule) -> Iterator[Schedule]:
    """Yield every datapath for `operands`, without and then with a smoothing FIFO."""
    yield from generate_datapaths(op, operands)
    with suppress(InfeasibleScheduleError):
        if (smoothed := smooth_bursts(operands)) is not operands:
            yield from generate_datapaths(op, smoothed)


def generate_activation_streams(
    op: LoweredOp, accumulators: Schedule, *, is_last_layer: bool, follows_adder_graph: bool
) -> Iterator[Schedule]:
    """Yield an activation unit of full width and the narrowest ones. Logits take one lane."""
    lane_count, fold_count = accumulators.lane_count, accumulators.fold_count
    beat_shapes = {(accumulators.pixel_count, lane_count)}
    if is_last_layer:
        beat_shapes = {(1, 1)}
    elif accumulators.pixel_count == 1:
        with suppress(InfeasibleScheduleError):
            split_interval = accumulators.compute_split_interval(1)
            for cycles_per_beat in {split_interval, accumulators.compute_uniform_interval()}:
                min_lane_count = ceil_div(lane_count, cycles_per_beat)
                divisor = find_next_divisor(lane_count, min_lane_count)
                beat_shapes |= {(1, divisor), (1, min_lane_count if fold_count == 1 else divisor)}
    for pixel_count, lane_count in sorted(beat_shapes):
        with suppress(InfeasibleScheduleError):
            source = convert_width(accumulators, lane_count, pixel_count)
            unit = ActivationUnit(
                op=op,
                pixel_count=pixel_count,
                lane_count=lane_count,
                bit_width=source.bit_width,
                can_use_pre_adder=follows_adder_graph
                and source.instances is accumulators.instances,
                # The next layer will serialize whole pixels that have idle cycles between them.
                holds_output=source.fold_count == 1 and source.min_beat_interval > 1,
            )
            yield source.append_block(
                unit, bit_width=op.output_encoding.bit_width, is_held=unit.holds_output
            )
