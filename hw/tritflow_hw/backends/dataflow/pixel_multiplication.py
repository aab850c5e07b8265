"""The stream transform that multiplies each pixel by the factor of its position."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tritflow_hw.backends.dataflow.blocks import Block
from tritflow_hw.backends.dataflow.lowering import LoweredOp
from tritflow_hw.backends.dataflow.schedule import Schedule
from tritflow_hw.integers import get_bit_width
from tritflow_hw.target.cost_model import CarryChains, CostModel
from tritflow_ir.ops import PixelMultiply
from tritflow_ir.types import Integers


class Segments(NamedTuple):
    """An axis, divided into runs of equal entries. `ends` has the last position of each run."""

    ends: tuple[int, ...]

    @classmethod
    def from_entries(cls, entries: Integers) -> Segments:
        differs_from_next = (entries[1:] != entries[:-1]).any(axis=(1, 2))
        return cls((*np.flatnonzero(differs_from_next).tolist(), len(entries) - 1))

    @property
    def position_count(self) -> int:
        return self.ends[-1] + 1


@dataclass(frozen=True, kw_only=True)
class PixelMultiplier(Block):
    pixel_count: int
    lane_count: int
    fold_count: int
    bit_width: int
    product_width: int
    input_offset: int
    output_offset: int
    rows: Segments
    columns: Segments
    factors: tuple[int, ...]

    @property
    def factor_width(self) -> int:
        return get_bit_width(max(self.factors))

    @property
    def _adder_count(self) -> int:
        return self.pixel_count * self.lane_count * self.factor_width

    def estimate_luts(self, costs: CostModel) -> float:
        adder_luts = costs.estimate_adder_luts(self.product_width, has_constant_weights=False)
        word_count = len(self.factors) // self.pixel_count
        rom_luts = costs.estimate_rom(self.pixel_count * self.factor_width, word_count).luts
        moduli = [self.fold_count]
        for segments in self.rows, self.columns:
            moduli += [segments.position_count, len(segments.ends)]
        counter_luts = sum(map(costs.estimate_counter_luts, moduli))
        return self._adder_count * adder_luts + rom_luts + counter_luts

    def estimate_flip_flops(self, costs: CostModel) -> float:
        return self._adder_count * (self.bit_width + self.product_width)

    def estimate_carry_chains(self, costs: CostModel) -> list[CarryChains]:
        return [CarryChains(self._adder_count, self.product_width, luts=self.product_width)]


def insert_pixel_multiplier(stream: Schedule, op: LoweredOp, layer: PixelMultiply) -> Schedule:
    """Convert codes in `op.source_encoding` to their products, in `op.input_encoding`."""
    padding = (0, 0), (0, -stream.shape.columns % stream.pixel_count)
    by_beat = np.pad(layer.factors, padding, "edge").reshape(*stream.beat_cycles.shape[:2], -1)
    rows, columns = Segments.from_entries(by_beat), Segments.from_entries(by_beat.swapaxes(0, 1))
    multiplier = PixelMultiplier(
        pixel_count=stream.pixel_count,
        lane_count=stream.lane_count,
        fold_count=stream.fold_count,
        bit_width=stream.bit_width,
        product_width=op.input_encoding.bit_width,
        input_offset=op.source_encoding.offset - layer.zero_point,
        output_offset=op.input_encoding.offset,
        rows=rows,
        columns=columns,
        factors=tuple(by_beat[np.ix_(rows.ends, columns.ends)].ravel().tolist()),
    )
    return stream.delay_beats(multiplier.factor_width).append_block(
        multiplier, bit_width=multiplier.product_width, is_held=False
    )
