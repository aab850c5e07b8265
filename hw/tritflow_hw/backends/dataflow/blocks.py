"""The parameters and area estimates of the RTL library's blocks.

codegen/block_modules.py maps each class to its module, whose header defines the parameters.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from tritflow_hw.integers import ceil_div
from tritflow_hw.target.cost_model import CarryChains, CostModel, MemoryCost
from tritflow_ir.types import Integers

_MULTIPLEXER_SELECT_WIDTH = 4  # The select bits of one level of tritflow_serializer.


class Block:
    def estimate_luts(self, costs: CostModel) -> float:
        """Return the LUTs of the logic, excluding the memory and with no DSPs."""
        raise NotImplementedError

    def estimate_weighted_luts(self, costs: CostModel, dsp_weight: float | None) -> float:
        """Return `estimate_luts` if DSPs are used where they help, at `dsp_weight` LUTs each."""
        return self.estimate_luts(costs)

    def estimate_flip_flops(self, costs: CostModel) -> float:
        """Return the flip-flops of the datapath."""
        return 0

    def estimate_memory(self, costs: CostModel) -> MemoryCost:
        return MemoryCost()

    def estimate_carry_chains(self, costs: CostModel) -> list[CarryChains]:
        """Return the adders and comparators of the datapath. Counters are excluded."""
        return []


def _estimate_rate_limiter_luts(costs: CostModel, *intervals: int) -> float:
    return costs.estimate_counter_luts(max(intervals)) * len(set(intervals))


@dataclass(frozen=True)
class HoldRegister(Block):
    element_count: int
    bit_width: int

    def estimate_luts(self, costs: CostModel) -> float:
        return costs.control_luts.hold_register

    def estimate_flip_flops(self, costs: CostModel) -> float:
        return self.element_count * self.bit_width


@dataclass(frozen=True)
class Fifo(Block):
    element_count: int
    bit_width: int
    depth: int
    interval: int
    line_length: int
    last_interval: int
    block_ram: bool = False

    def estimate_luts(self, costs: CostModel) -> float:
        pointer_luts = 2 * costs.estimate_counter_luts(self.depth)
        counter_luts = pointer_luts + costs.estimate_counter_luts(self.line_length)
        limiter_luts = _estimate_rate_limiter_luts(costs, self.interval, self.last_interval)
        return costs.control_luts.fifo + counter_luts + limiter_luts

    def estimate_flip_flops(self, costs: CostModel) -> float:
        return self.element_count * self.bit_width

    def estimate_memory(self, costs: CostModel) -> MemoryCost:
        return costs.estimate_ram(self.element_count * self.bit_width, self.depth)


@dataclass(frozen=True)
class JoinQueue(Block):
    """The last block of one operand of a `Join`. `write_cycles` omit the arithmetic's latency."""

    beat_shape: tuple[int, ...]
    bit_width: int
    depth: int
    write_cycles: Integers = field(compare=False, repr=False)
    block_ram: bool = False

    @property
    def word_width(self) -> int:
        return math.prod(self.beat_shape) * self.bit_width

    def estimate_luts(self, costs: CostModel) -> float:
        return costs.control_luts.fifo + 2 * costs.estimate_counter_luts(self.depth)

    def estimate_flip_flops(self, costs: CostModel) -> float:
        return self.word_width

    def estimate_memory(self, costs: CostModel) -> MemoryCost:
        return costs.estimate_ram(self.word_width, self.depth)


@dataclass(frozen=True, kw_only=True)
class Join(Block):
    """Reads the queues on a grid of beats, with `strides` cycles between rows, pixels and folds.

    With `fold_ends`, the operands supply each pixel's folds in turn, each up to its entry.
    """

    operand_count: int
    grid_shape: tuple[int, ...]
    strides: tuple[int, ...]
    frame_period: int
    fold_ends: tuple[int, ...]
    start_delay: int = 0

    @property
    def beat_offsets(self) -> Integers:
        """The cycle of each beat, relative to the frame's first."""
        return np.tensordot(self.strides, np.indices(self.grid_shape), axes=1)

    @property
    def intervals(self) -> list[int]:
        """The cycles from the last beat of a frame, a row, a pixel and a fold to the next beat."""
        spans = [
            (size - 1) * step for size, step in zip(self.grid_shape, self.strides, strict=True)
        ]
        return [
            max(1, stride - sum(spans[axis:]))
            for axis, stride in enumerate((self.frame_period, *self.strides))
        ]

    def get_read_offsets(self, operand_index: int) -> Integers:
        """Return the `beat_offsets` of the beats that read one operand."""
        if not self.fold_ends:
            return self.beat_offsets
        return np.split(self.beat_offsets, self.fold_ends, axis=2)[operand_index]

    def estimate_luts(self, costs: CostModel) -> float:
        counter_luts = sum(map(costs.estimate_counter_luts, self.grid_shape))
        timer_luts = 2 * max(*self.intervals, self.start_delay).bit_length()
        return counter_luts + timer_luts + self.operand_count + 2 * len(self.fold_ends)


@dataclass(frozen=True)
class Repeater(Block):
    repeat_count: int
    interval: int

    def estimate_luts(self, costs: CostModel) -> float:
        control_luts = costs.control_luts.repeater + costs.estimate_counter_luts(self.repeat_count)
        return control_luts + _estimate_rate_limiter_luts(costs, self.interval)


@dataclass(frozen=True)
class Serializer(Block):
    element_count: int
    bit_width: int
    slot_count: int
    interval: int
    line_length: int
    last_slot_count: int

    @property
    def latency_cycles(self) -> int:
        return ceil_div((self.slot_count - 1).bit_length(), _MULTIPLEXER_SELECT_WIDTH)

    def _list_multiplexer_sizes(self) -> list[int]:
        """Return the word count of each multiplexer, which has a register for one word."""
        sizes, word_count, max_size = [], self.slot_count, 2**_MULTIPLEXER_SELECT_WIDTH
        while word_count > 1:
            sizes += [min(max_size, rest) for rest in range(word_count, 0, -max_size)]
            word_count = ceil_div(word_count, max_size)
        return sizes

    def estimate_luts(self, costs: CostModel) -> float:
        repeater_luts = Repeater(self.slot_count, self.interval).estimate_luts(costs)
        control_luts = repeater_luts + costs.estimate_counter_luts(self.line_length)
        slot_width = self.element_count * self.bit_width
        return control_luts + sum(
            costs.estimate_multiplexer_luts(size, slot_width)
            for size in self._list_multiplexer_sizes()
        )

    def estimate_flip_flops(self, costs: CostModel) -> float:
        return len(self._list_multiplexer_sizes()) * self.element_count * self.bit_width


@dataclass(frozen=True, kw_only=True)
class SlidingWindow(Block):
    element_count: int
    bit_width: int
    beats_per_item: int
    line_length: int
    tap_count: int
    first_position: int
    stride: int
    output_count: int
    pad_code: int
    last_pad_mask: tuple[bool, ...]
    interval: int
    group_size: int
    group_interval: int
    is_registered: bool
    part_count: int = 1
    defers_padding: bool = (
        False  # Whether the next block, also a window, applies this one's padding.
    )
    block_ram: bool = False

    @property
    def flush_count(self) -> int:
        last_position = self.first_position + (self.output_count - 1) * self.stride
        return max(0, last_position - self.line_length + 1)

    @property
    def single_port_count(self) -> int:
        """The line buffers that are read and written at one address, even during a flush."""
        last_tap = self.tap_count - 1
        if not self.flush_count:
            return last_tap
        return max(0, min(last_tap, self.line_length) - self.flush_count)

    def estimate_luts(self, costs: CostModel) -> float:
        flush_count = self.flush_count
        beat_counter_luts = costs.estimate_counter_luts(self.beats_per_item)
        counter_luts = beat_counter_luts + costs.estimate_counter_luts(self.stride)
        luts = costs.control_luts.sliding_window + counter_luts
        luts += sum(self.last_pad_mask) * self.bit_width
        if flush_count or self.first_position >= self.stride or self.line_length % self.stride:
            position_counter_luts = costs.estimate_counter_luts(self.line_length)
            luts += position_counter_luts + max(1, self.tap_count - self.first_position)
        if flush_count:
            limiter_luts = _estimate_rate_limiter_luts(costs, self.interval, self.group_interval)
            address_count = self.tap_count - 1 - self.single_port_count
            address_luts = self.tap_count + address_count * (self.beats_per_item - 1).bit_length()
            luts += beat_counter_luts + limiter_luts
            luts += costs.control_luts.window_flush + 2 * flush_count + address_luts
        return luts

    def estimate_flip_flops(self, costs: CostModel) -> float:
        return self.estimate_used_flip_flops(1)

    def estimate_used_flip_flops(self, used_fraction: float) -> float:
        """Return the flip-flops if only `used_fraction` of the output elements are read."""
        register_count = self.is_registered * self.tap_count * used_fraction
        if self.beats_per_item == 1 and self.tap_count > 1:
            # One delay register can be an output register too. Each serves two taps or more.
            is_merged = self.is_registered and self.stride == 1
            is_merged &= self.output_count == self.line_length
            delay_fraction = 1 - (1 - used_fraction) ** 2
            register_count += (self.tap_count - 1) * delay_fraction - is_merged * used_fraction
        return self.element_count * self.bit_width * register_count

    def estimate_memory(self, costs: CostModel) -> MemoryCost:
        shape = self.element_count * self.bit_width, self.beats_per_item
        line_buffer_count, (luts, bram18s) = self.tap_count - 1, costs.estimate_ram(*shape)
        saved_luts = self.single_port_count * (luts - costs.estimate_single_port_ram_luts(*shape))
        return MemoryCost(line_buffer_count * luts - saved_luts, line_buffer_count * bram18s)


@dataclass(frozen=True, kw_only=True)
class Accumulator(Block):
    lane_count: int
    bit_width: int
    sum_width: int
    context_count: int
    round_count: int
    shift: int
    is_maximum: bool
    initial_value: int = 0
    block_ram: bool = False

    @property
    def _adder_width(self) -> int:
        return max(1, self.bit_width - self.shift)

    def estimate_luts(self, costs: CostModel) -> float:
        lane_luts: float = self._adder_width
        if self.is_maximum:
            lane_luts = costs.estimate_maximum_luts(self.bit_width)
        return (
            costs.control_luts.accumulator
            + costs.estimate_counter_luts(self.context_count)
            + costs.estimate_counter_luts(self.round_count)
            + self.lane_count * lane_luts
        )

    def estimate_flip_flops(self, costs: CostModel) -> float:
        return 2 * self.lane_count * self.sum_width

    def estimate_memory(self, costs: CostModel) -> MemoryCost:
        return costs.estimate_ram(self.lane_count * self.sum_width, self.context_count)

    def estimate_carry_chains(self, costs: CostModel) -> list[CarryChains]:
        if self.is_maximum:
            return [costs.estimate_comparator_chains(self.lane_count, self.bit_width)]
        return [CarryChains(self.lane_count, self.sum_width, luts=self._adder_width)]


@dataclass(frozen=True, kw_only=True)
class InputPort(Block):
    bytes_per_beat: int
    bytes_per_value: int
    element_count: int
    line_length: int
    line_count: int
    bit_width: int
    offset: int
    min_value: int
    max_value: int
    is_bipolar: bool
    interval: int
    last_interval: int
    max_frames: int = 2

    @property
    def values_per_beat(self) -> int:
        return self.bytes_per_beat // self.bytes_per_value

    @property
    def last_transfer_cycle(self) -> int:
        """When a frame's last AXI beat is accepted: for the first output that needs its data."""
        frame_length = self.line_count * self.line_length
        first_value = (frame_length - 1) // self.values_per_beat * self.values_per_beat
        line_index, value_index = divmod(first_value, self.line_length)
        outputs_per_line = ceil_div(self.line_length, self.element_count)
        return (line_index * outputs_per_line + value_index // self.element_count) * self.interval

    def estimate_flip_flops(self, costs: CostModel) -> float:
        return 8 * self.bytes_per_beat + self.element_count * self.bit_width

    def estimate_luts(self, costs: CostModel) -> float:
        beat_count = ceil_div(self.line_count * self.line_length, self.values_per_beat)
        luts = costs.control_luts.input_port + costs.estimate_counter_luts(beat_count)
        luts += _estimate_rate_limiter_luts(costs, self.interval, self.last_interval)
        if not self.is_bipolar and self.max_value - self.min_value < 256**self.bytes_per_value - 1:
            luts += self.values_per_beat * (self.bytes_per_value + self.bit_width)  # Saturators.
        has_unaligned_lines = self.line_count > 1 and self.line_length % self.values_per_beat
        if self.element_count < self.values_per_beat or has_unaligned_lines:
            output_width = self.element_count * self.bit_width
            shifter_luts = costs.estimate_shifter_luts(output_width, self.values_per_beat)
            luts += costs.control_luts.input_unpacker + shifter_luts
        return luts


@dataclass(frozen=True, kw_only=True)
class OutputPort(Block):
    bit_width: int
    offset: int
    logit_count: int
    plane_count: int
    max_frames: int
    depth: int
    block_ram: bool = False

    def estimate_luts(self, costs: CostModel) -> float:
        counter_luts = costs.estimate_counter_luts(self.logit_count)
        luts = costs.control_luts.output_port + counter_luts
        if self.plane_count > 1:
            luts += 2 * counter_luts + costs.estimate_adder_luts(
                self.depth.bit_length(), has_constant_weights=False
            )
        return luts

    def estimate_flip_flops(self, costs: CostModel) -> float:
        return 2 * self.bit_width

    def estimate_memory(self, costs: CostModel) -> MemoryCost:
        return costs.estimate_ram(self.bit_width, self.depth)
