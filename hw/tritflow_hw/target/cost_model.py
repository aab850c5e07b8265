"""The interface through which a back end estimates area on a device family."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tritflow_hw.integers import ceil_div
from tritflow_hw.netlist.pipeline import Netlist
from tritflow_hw.target.cell_costs import CellCosts

type MemoryShapes = tuple[tuple[int, int], ...]  # The (width, depth) configurations of one block.


def count_memory_blocks(bit_width: int, depth: int, shapes: MemoryShapes) -> int:
    return min(
        ceil_div(bit_width, block_width) * ceil_div(depth, block_depth)
        for block_width, block_depth in shapes
    )


class MemoryCost(NamedTuple):
    """The size of a memory in LUTs, or alternatively in block RAM."""

    luts: float = 0
    bram18s: int = 0


class CarryChains(NamedTuple):
    """`chain_count` chains of `bit_width` bits, each fed by `luts` LUTs in the same slices."""

    chain_count: float
    bit_width: int
    luts: float


class SliceUsage(NamedTuple):
    carry_cells: int
    slices: int


class CostWeights(NamedTuple):
    """The LUT equivalent of one unit of each other resource. `dsp=None` disables DSPs."""

    dsp: float | None
    bram18: float
    flip_flop: float


class AllocationPolicy(NamedTuple):
    """The LUTs that a hard block must save to be used.

    Any device that holds a design has one spare block RAM for every `luts_per_spare_bram18` of
    the design's LUTs, up to `max_spare_bram18s`. Those have a lower threshold.
    """

    min_luts_saved_per_dsp: float
    min_luts_saved_per_bram18: float
    min_luts_saved_per_spare_bram18: float
    luts_per_spare_bram18: int
    max_spare_bram18s: int
    # For a weight's product, whose operands need delay registers too.
    min_luts_saved_per_product_dsp: float = 20


class ControlLuts(NamedTuple):
    """The fixed control logic of each kind of block, without its counters."""

    hold_register: float
    fifo: float
    repeater: float
    sliding_window: float
    window_flush: float
    accumulator: float
    input_port: float
    input_unpacker: float
    output_port: float
    requantizer_clamp: float


@dataclass(frozen=True, eq=False, kw_only=True)
class CostModel(ABC):
    """Area estimates for primitives and, through `cells`, for the cells of a netlist.

    A slice holds one carry cell of `luts_per_slice` bits.
    """

    cells: CellCosts
    luts_per_slice: int
    flip_flops_per_slice: int
    weights: CostWeights
    allocation: AllocationPolicy
    control_luts: ControlLuts
    block_ram_shapes: MemoryShapes
    single_port_ram_shapes: MemoryShapes = ()

    def count_block_rams(self, bit_width: int, depth: int) -> int:
        return count_memory_blocks(bit_width, depth, self.block_ram_shapes)

    @abstractmethod
    def estimate_ram(self, bit_width: int, depth: int) -> MemoryCost:
        """A RAM with one write port and one read port."""

    def estimate_single_port_ram_luts(self, bit_width: int, depth: int) -> float:
        """A distributed RAM that is read and written at one address."""
        return self.estimate_ram(bit_width, depth).luts

    @abstractmethod
    def estimate_rom(self, bit_width: int, depth: int) -> MemoryCost: ...

    @abstractmethod
    def estimate_counter_luts(self, modulus: int) -> float: ...

    @abstractmethod
    def estimate_multiplexer_luts(self, input_count: int, bit_width: int) -> float: ...

    @abstractmethod
    def estimate_shifter_luts(self, bit_width: int, position_count: int) -> float: ...

    @abstractmethod
    def estimate_adder_luts(self, bit_width: int, *, has_constant_weights: bool) -> float:
        """The mean adder of a tree whose leaves are `bit_width` bits wide."""

    @abstractmethod
    def estimate_shift_add_luts(self, bit_width: int, *, has_variable_shift: bool) -> float:
        """One shifted term of a multiplier that is built without a DSP."""

    @abstractmethod
    def estimate_comparator_chains(self, comparator_count: int, bit_width: int) -> CarryChains: ...

    def estimate_netlist_rom(self, bit_width: int, depth: int) -> MemoryCost:
        """A netlist's ROM, which is built from truth tables where the family has them."""
        cost = self.estimate_rom(bit_width, depth)
        if not self.cells.is_truth_table(depth):
            return cost
        column_count = min(bit_width, 2**depth - 2)
        luts = self.cells.count_truth_table_luts(depth, column_count)
        return cost._replace(luts=luts)

    def estimate_comparator_luts(self, bit_width: int) -> float:
        return self.cells.comparator_luts_per_bit * bit_width

    def estimate_maximum_luts(self, bit_width: int) -> float:
        """A comparator, and the multiplexer that selects the greater operand."""
        return (self.cells.comparator_luts_per_bit + 1) * bit_width

    def estimate_netlist_luts(self, netlist: Netlist) -> float:
        """The operations and the phase counter, without the memories."""
        counter_luts = self.estimate_counter_luts(netlist.phase_count) if netlist.memories else 0
        return self.cells.estimate_netlist_luts(netlist) + counter_luts

    def estimate_slices(
        self, chains: Iterable[CarryChains], luts: float, flip_flops: float
    ) -> SliceUsage:
        """A carry chain occupies whole slices; the other LUTs and the flip-flops pack perfectly."""
        carry_cells = chain_luts = 0.0
        for chain_count, bit_width, luts_per_chain in chains:
            carry_cells += chain_count * ceil_div(bit_width, self.luts_per_slice)
            chain_luts += chain_count * luts_per_chain
        logic_slices = carry_cells + max(0, luts - chain_luts) / self.luts_per_slice
        register_slices = flip_flops / self.flip_flops_per_slice
        return SliceUsage(round(carry_cells), round(max(logic_slices, register_slices)))
