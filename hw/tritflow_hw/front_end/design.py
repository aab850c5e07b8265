"""Sizes the front end's RTL for a device: word widths, memories, tables and cycle counts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tritflow_hw.integers import get_bit_width, get_signed_bit_width
from tritflow_hw.target.device import Device, SinglePortMapping
from tritflow_ir.front_end import (
    GATE_FRACTION_WIDTH,
    SAMPLE_WIDTH,
    SINE_AMPLITUDE,
    THRESHOLD_SHIFT,
    FrontEnd,
    compute_quarter_sine,
)

_LEVEL_WIDTH = 16
_BIN_OVERHEAD_CYCLES = 10  # The multiplier's pipeline, and the handovers between its states.
_CYCLES_PER_WRITTEN_SAMPLE = 2
_MIN_CYCLES_PER_SAMPLE = 6  # From one sample's handshake until the next can be taken.
_READER_CYCLES_PER_PIXEL = 14  # Three passes, and the cycles that the column writer takes.
_MAX_LOGIC_ROM_BITS = 4096

# Without a range gate, and what one adds.
_SIX_INPUT_LUTS, _FOUR_INPUT_LUTS = (600, 300), (1300, 600)
_FLIP_FLOPS = 1000


class RamTile(NamedTuple):
    lsb: int
    width: int
    mapping: SinglePortMapping


class Ram(NamedTuple):
    module: str
    width: int
    address_width: int
    tiles: tuple[RamTile, ...]


class Rom(NamedTuple):
    module: str
    description: str
    width: int
    words: list[int]
    attribute: str
    bram18s: int

    @property
    def address_width(self) -> int:
        return get_bit_width(max(1, len(self.words) - 1))


@dataclass(frozen=True)
class FrontEndDesign:
    """`front_end` on `device`, with a frame every `step_columns` columns."""

    front_end: FrontEnd
    step_columns: int
    device: Device

    @property
    def sample_width(self) -> int:
        return SAMPLE_WIDTH + (GATE_FRACTION_WIDTH if self.front_end.gate else 0)

    @property
    def sum_width(self) -> int:
        """Holds a windowed bin: four times the sum over both channels."""
        term_count = 4 * (1 + self.front_end.is_two_sided) * (self.front_end.window_length - 1)
        return get_signed_bit_width(0, term_count * SINE_AMPLITUDE << self.sample_width)

    @property
    def gate_sum_width(self) -> int:
        gate = self.front_end.gate
        assert gate
        max_sum = int(np.abs(gate.coefficients).sum()) << (SAMPLE_WIDTH - 1)
        return max(get_signed_bit_width(0, max_sum), gate.shift + self.sample_width, 32)

    @property
    def pointer_width(self) -> int:
        """The ring holds a window, and the samples that arrive during its transform."""
        return get_bit_width(self.front_end.window_length + self.front_end.hop)

    @property
    def row_width(self) -> int:
        return get_bit_width(max(1, self.front_end.rows - 1))

    @property
    def slot_width(self) -> int:
        """The ring holds a frame, and the columns that arrive while it is classified."""
        return max(3, get_bit_width(self.front_end.columns + self.step_columns - 1))

    @property
    def transform_cycles(self) -> int:
        """An upper bound on the cycles of one transform, with the writes of its new samples."""
        front_end = self.front_end
        bin_cycles = 2 * (front_end.window_length + self.sum_width) + _BIN_OVERHEAD_CYCLES
        cycles = (front_end.rows + 2) * bin_cycles + _CYCLES_PER_WRITTEN_SAMPLE * front_end.hop
        return max(cycles, front_end.hop * max(_MIN_CYCLES_PER_SAMPLE, front_end.samples_per_chirp))

    @property
    def max_backlog_cycles(self) -> int:
        """The time to work off a full ring of samples, and a host link's block of them."""
        backlog_samples = 2**self.pointer_width - self.front_end.window_length + 64
        return (backlog_samples // self.front_end.hop + 2) * self.transform_cycles

    @property
    def reader_cycles(self) -> int:
        """An upper bound on what reading a frame adds to the classifier's latency."""
        return _READER_CYCLES_PER_PIXEL * self.front_end.rows * self.front_end.columns + 16

    @cached_property
    def rams(self) -> tuple[Ram, Ram]:
        sample_address_width = self.pointer_width + self.front_end.is_two_sided
        return (
            self._map_ram("tritflow_sample_ram", self.sample_width, sample_address_width),
            self._map_ram("tritflow_column_ram", _LEVEL_WIDTH, self.slot_width + self.row_width),
        )

    def _map_ram(self, module: str, width: int, address_width: int) -> Ram:
        """A gate's few extra bits go to block RAM, which saves a whole single-port block."""
        costs, depth = self.device.family.cost_model, 2**address_width
        tile_width = max(1, min(SAMPLE_WIDTH, costs.cells.max_array_bits // depth))
        tiles = []
        for lsb in range(0, width, tile_width):
            bit_count = min(tile_width, width - lsb)
            mapping = self.device.map_single_port_ram(bit_count, depth)
            if lsb >= SAMPLE_WIDTH:
                block_count = costs.count_block_rams(bit_count, depth)
                mapping = SinglePortMapping(costs.cells.attributes.block_ram, bram18s=block_count)
            tiles.append(RamTile(lsb, bit_count, mapping))
        return Ram(module, width, address_width, tuple(tiles))

    @cached_property
    def roms(self) -> list[Rom]:
        front_end, scale = self.front_end, self.front_end.log_scale
        thresholds = np.zeros((2, 2**self.row_width), int)
        thresholds[1, : front_end.rows] = front_end.threshold_levels >> THRESHOLD_SHIFT
        roms = [
            self._map_rom("sine", "A quarter of a sine wave.", 12, compute_quarter_sine()),
            self._map_rom("mantissa", "The level of each mantissa.", 10, scale.mantissa_table),
            self._map_rom(
                "log_add",
                "What the weaker of two powers adds to the stronger, by their distance in level.",
                9,
                scale.log_add_table,
            ),
            self._map_rom(
                "threshold",
                "Zeros, and then each row's activity threshold, in units of 64 levels.",
                _LEVEL_WIDTH - THRESHOLD_SHIFT,
                thresholds.ravel(),
            ),
        ]
        if front_end.gate:
            real, imaginary = front_end.gate.coefficients.T % 2**SAMPLE_WIDTH
            description = "The range gate's coefficients: the imaginary part above the real."
            roms.append(self._map_rom("gate", description, 32, imaginary << SAMPLE_WIDTH | real))
        return roms

    def _map_rom(self, name: str, description: str, width: int, words: np.ndarray) -> Rom:
        costs = self.device.family.cost_model
        attribute, block_count = costs.cells.attributes.logic_rom, 0
        if width * len(words) > _MAX_LOGIC_ROM_BITS:
            attribute = costs.cells.attributes.block_rom
            block_count = costs.count_block_rams(width, len(words))
        module = f"tritflow_{name}_rom"
        return Rom(module, description, width, words.tolist(), attribute, block_count)

    @property
    def bram18s(self) -> int:
        tile_counts = (tile.mapping.bram18s for ram in self.rams for tile in ram.tiles)
        return sum(tile_counts) + sum(rom.bram18s for rom in self.roms)

    @property
    def single_port_rams(self) -> int:
        return sum(tile.mapping.single_port_rams for ram in self.rams for tile in ram.tiles)

    @property
    def dsps(self) -> int:
        """A 21-bit operand takes two of the 16- or 18-bit multipliers outside AMD's families."""
        gate = self.front_end.gate
        if not gate:
            return 2
        return 2 * (1 + gate.iq) + (2 if self._has_six_input_luts else 4)

    @property
    def luts(self) -> int:
        """An estimate, from Yosys's counts for 64 x 64 frames."""
        base_luts, gate_luts = _SIX_INPUT_LUTS if self._has_six_input_luts else _FOUR_INPUT_LUTS
        return base_luts + (gate_luts if self.front_end.gate else 0)

    @property
    def flip_flops(self) -> int:
        return _FLIP_FLOPS

    @property
    def _has_six_input_luts(self) -> bool:
        return self.device.family.vendor in ("amd", None)
