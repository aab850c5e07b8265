"""The datapaths that can compute one layer's accumulators from a given stream.

A constant-weight datapath is a shared adder graph, which takes whole values or one digit per
cycle. A time-multiplexed datapath has an adder tree per lane, controlled by weights from a ROM.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tritflow_hw.backends.dataflow.blocks import Accumulator
from tritflow_hw.backends.dataflow.folding import Folding, compute_folding_statistics
from tritflow_hw.backends.dataflow.lowering import LoweredOp
from tritflow_hw.backends.dataflow.schedule import (
    CHANNELS,
    COLUMNS,
    ROWS,
    ZERO_ELEMENT,
    InfeasibleScheduleError,
    Schedule,
    get_row_major_indices,
)
from tritflow_hw.backends.dataflow.sliding_window import insert_sliding_window
from tritflow_hw.backends.dataflow.transforms import (
    insert_hold_register,
    insert_repeater,
    insert_serializer,
)
from tritflow_hw.backends.dataflow.units import MatrixVectorUnit
from tritflow_hw.backends.dataflow.width_conversion import insert_deserializer
from tritflow_hw.integers import ceil_div, find_next_divisor, get_bit_width

_SIMD_FOLD_COUNTS = (2, 4, 16, 64)


def generate_datapaths(op: LoweredOp, stream: Schedule) -> Iterator[Schedule]:
    """Yield accumulator streams. `stream` holds patches, or pixels if `op` has no window."""
    grid_shape, pixel_count = stream.beat_cycles.shape, 1
    if op.window:
        grid_shape = 1, 1, stream.fold_count
        pixel_count += (stream.pixel_count - op.window.kernel[COLUMNS]) // op.window.stride[COLUMNS]
    folding = Folding(op, stream.beat_shape, grid_shape, pixel_count)
    with suppress(InfeasibleScheduleError):
        if op.window and op.is_channelwise:
            yield from _generate_channelwise_datapaths(stream, folding)
        elif op.window:
            yield from _generate_matrix_datapaths(stream, folding)
        elif op.is_channelwise:
            yield _insert_global_channelwise_datapath(stream, folding)
        else:
            yield from _generate_dense_datapaths(op, stream)


def _generate_dense_datapaths(op: LoweredOp, stream: Schedule) -> Iterator[Schedule]:
    """Weight each beat as it arrives. At about one output per cycle, also collect the whole feature
    map in registers first, which saves the accumulators and the taps of partly filled beats.
    """

    def generate_flattened(source: Schedule) -> Iterator[Schedule]:
        folding = Folding(op, source.beat_shape, source.beat_cycles.shape, pixel_count=1)
        flattened = source.replace_fields(beat_cycles=source.beat_cycles.reshape(1, 1, -1))
        return _generate_matrix_datapaths(flattened, folding)

    yield from generate_flattened(stream)
    row_count, beats_per_row, fold_count = stream.beat_cycles.shape
    is_fast = stream.frame_period < 2 * len(op.weights)
    if is_fast and fold_count == 1 and row_count * beats_per_row > 1:
        rows = insert_deserializer(stream, COLUMNS, beats_per_row)
        yield from generate_flattened(insert_deserializer(rows, ROWS, row_count))


def _generate_channelwise_datapaths(stream: Schedule, folding: Folding) -> Iterator[Schedule]:
    yield _insert_matrix_vector_unit(stream, folding)
    is_unfolded = compute_folding_statistics(folding).phase_count == stream.fold_count == 1
    if is_unfolded and not folding.op.is_max_pool:
        yield from _generate_digit_serial_datapaths(stream, folding)


def _insert_global_channelwise_datapath(stream: Schedule, folding: Folding) -> Schedule:
    _, beats_per_row, fold_count = stream.beat_cycles.shape
    if folding.op.has_unit_weights:
        stream = insert_sliding_window(
            stream,
            COLUMNS,
            tap_count=1,
            first_position=0,
            stride=1,
            output_count=beats_per_row,
            pad_code=0,
            pad_last_beat=True,
        )
    partial_sums = _insert_matrix_vector_unit(stream, folding)
    last_round = partial_sums.replace_fields(beat_cycles=stream.beat_cycles[-1:, -1:])
    round_count = stream.beat_cycles.size // fold_count
    return _insert_accumulator(last_round, round_count, is_maximum=folding.op.is_max_pool)


def _generate_matrix_datapaths(stream: Schedule, folding: Folding) -> Iterator[Schedule]:
    """Every output reads every tap, and an accumulator spans all of the stream's folds."""
    output_count, tap_count, fold_count = (
        folding.lane_count,
        stream.element_count,
        stream.fold_count,
    )
    if fold_count == 1:
        yield _insert_matrix_vector_unit(stream, folding)
        yield from _generate_digit_serial_datapaths(stream, folding)
    if folding.pixel_count > 1:
        return
    cycles_per_beat = stream.compute_split_interval(1)
    min_pe_count = ceil_div(output_count, cycles_per_beat)
    pe_counts = {min_pe_count, find_next_divisor(output_count, min_pe_count)}
    # With one fold, a PE for every output is the constant-weight datapath above.
    for pe_count in pe_counts - {output_count if fold_count == 1 else 0}:
        yield _insert_time_multiplexed_datapath(stream, folding._replace(pe_count=pe_count))
    # If even one PE would have idle cycles, it can read the taps in several parts.
    for max_part_count in _SIMD_FOLD_COUNTS:
        if max_part_count * output_count <= cycles_per_beat and max_part_count < tap_count:
            simd_width = ceil_div(tap_count, max_part_count)
            yield _insert_time_multiplexed_datapath(
                _serialize_taps(stream, simd_width),
                folding._replace(pe_count=1, simd_width=simd_width),
            )


def _serialize_taps(stream: Schedule, simd_width: int) -> Schedule:
    part_count = ceil_div(stream.element_count, simd_width)
    stream = insert_hold_register(stream)
    slots = np.full((part_count, 1, 1, simd_width), ZERO_ELEMENT)
    slots.flat[: stream.element_count] = stream.element_indices
    interval = stream.compute_split_interval(part_count)
    return insert_serializer(stream, slots, interval, CHANNELS, stream.fold_count * part_count)


def _insert_time_multiplexed_datapath(stream: Schedule, folding: Folding) -> Schedule:
    """Each beat is held while the PEs iterate over the outputs."""
    output_fold_count = ceil_div(len(folding.op.weights), folding.pe_count)
    stream, interval = insert_repeater(stream, output_fold_count)
    last_round = _insert_matrix_vector_unit(stream, folding, output_fold_count).replace_fields(
        beat_cycles=stream.beat_cycles[:, :, -1:] + interval * np.arange(output_fold_count),
        cached_min_beat_interval=interval if output_fold_count > 1 else None,
    )
    return _insert_accumulator(last_round, stream.fold_count)


def _generate_digit_serial_datapaths(stream: Schedule, folding: Folding) -> Iterator[Schedule]:
    """The adder graph is one digit wide, and an accumulator combines the digits' sums."""
    bit_width, stream = stream.bit_width, insert_hold_register(stream)
    min_digit_width = ceil_div(bit_width, stream.min_beat_interval)
    for digit_width in {min_digit_width, max(2, min_digit_width)}:
        if digit_width >= bit_width:
            continue
        digits = _serialize_digits(stream, digit_width)
        partial_sums = _insert_matrix_vector_unit(digits, folding._replace(digit_width=digit_width))
        last_round = partial_sums.replace_fields(beat_cycles=digits.beat_cycles[:, :, -1:])
        yield _insert_accumulator(last_round, digits.fold_count, shift=digit_width)


def _serialize_digits(stream: Schedule, digit_width: int) -> Schedule:
    """Send each element as digits in consecutive cycles, most significant first."""
    bit_width, digit_count = stream.bit_width, ceil_div(stream.bit_width, digit_width)
    bit_offsets = np.arange(digit_count * digit_width).reshape(digit_count, 1, digit_width)[::-1]
    bit_indices = stream.element_indices.reshape(1, -1, 1) * bit_width + bit_offsets
    slots = np.where(bit_offsets < bit_width, bit_indices, ZERO_ELEMENT)[:, None]
    bits = insert_serializer(stream.replace_fields(bit_width=1), slots, 1, CHANNELS, digit_count)
    indices = get_row_major_indices(*stream.beat_shape)
    return bits.replace_fields(bit_width=digit_width, element_indices=indices)


def _insert_matrix_vector_unit(
    stream: Schedule, folding: Folding, cycles_per_beat: int = 1
) -> Schedule:
    unit = MatrixVectorUnit(folding, stream.bit_width, stream.beat_cycles.size * cycles_per_beat)
    return stream.append_block(
        unit,
        element_indices=get_row_major_indices(1, folding.pixel_count, folding.lane_count),
        shape=folding.op.trace.output_shape,
        bit_width=unit.sum_width,
    )


def _insert_accumulator(
    last_round: Schedule, round_count: int, *, is_maximum: bool = False, shift: int = 0
) -> Schedule:
    """Combine `round_count` partial sums. `last_round` has the beats of only the last of them."""
    if round_count == 1:
        return last_round
    if shift:
        growth_bits = shift * (round_count - 1)
    else:
        growth_bits = 0 if is_maximum else get_bit_width(round_count - 1)
    accumulator = Accumulator(
        lane_count=last_round.element_count,
        bit_width=last_round.bit_width,
        sum_width=last_round.bit_width + growth_bits,
        context_count=last_round.fold_count,
        round_count=round_count,
        shift=shift,
        is_maximum=is_maximum,
    )
    return last_round.delay_beats(1).append_block(accumulator, bit_width=accumulator.sum_width)
