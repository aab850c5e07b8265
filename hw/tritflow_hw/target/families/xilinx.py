"""AMD (Xilinx) 7-series and UltraScale+ devices. Costs are fitted to Yosys's 7-series counts."""

from dataclasses import replace

from tritflow_hw.integers import ceil_div, next_power_of_two
from tritflow_hw.target.cell_costs import CellCosts, SynthesisAttributes
from tritflow_hw.target.cost_model import (
    AllocationPolicy,
    CarryChains,
    ControlLuts,
    CostModel,
    CostWeights,
    MemoryCost,
)
from tritflow_hw.target.device import DeviceFamily, PartFormat, SliceLayout, SynthesisFlow

# The (width, depth) configurations of a RAMB18.
_BRAM18_SHAPES = ((36, 512), (18, 1024), (9, 2048), (4, 4096), (2, 8192), (1, 16384))
_TERNARY_ADDER_LUT_RATIO = 0.66  # An adder graph's LUTs with three-input adders, over two-input.


class XilinxCostModel(CostModel):
    def estimate_ram(self, bit_width: int, depth: int) -> MemoryCost:
        """Distributed RAM is built from RAM32M (6 bits wide) or RAM64M (3), of 4 LUTs each."""
        if depth == 1:
            return MemoryCost()
        bank_count = ceil_div(depth, 64)
        cell_count = ceil_div(bit_width, 6) if depth <= 32 else bank_count * ceil_div(bit_width, 3)
        luts = 4 * cell_count + _estimate_bank_select_luts(bank_count, bit_width)
        return MemoryCost(luts, self.count_block_rams(bit_width, depth))

    def estimate_single_port_ram_luts(self, bit_width: int, depth: int) -> float:
        """With one address, a RAM32M is 8 bits wide, and a slice holds a column of 256 words."""
        if depth <= 32:
            return 4 * ceil_div(bit_width, 8) * (depth > 1)
        bank_count = ceil_div(depth, 256)
        column_luts = min(4 * bank_count, next_power_of_two(ceil_div(depth, 64)))
        return bit_width * column_luts + _estimate_bank_select_luts(bank_count, bit_width)

    def estimate_rom(self, bit_width: int, depth: int) -> MemoryCost:
        column_count = bit_width
        if depth <= 8:  # A shallow ROM has few distinct columns, and synthesis merges duplicates.
            column_count = min(bit_width, 2 ** next_power_of_two(depth) - 3)
        luts_per_column = 1 if depth <= 64 else depth / 45
        if depth <= 4:  # Most functions of two bits are a register's data and its set or reset.
            luts_per_column = 0.4
        return MemoryCost(column_count * luts_per_column, self.count_block_rams(bit_width, depth))

    def estimate_counter_luts(self, modulus: int) -> float:
        return 0 if modulus == 1 else 0.6 + (modulus - 1).bit_length() * 0.4

    def estimate_multiplexer_luts(self, input_count: int, bit_width: int) -> float:
        """A tree of 4:1 multiplexers, of one LUT6 each, or the family's primitive body."""
        if self.cells.primitive_library and input_count > 1:
            return ceil_div(next_power_of_two(input_count) * bit_width, 4)
        luts_per_bit = 0
        while input_count > 1:
            luts_per_bit += (input_count + 2) // 4
            input_count = ceil_div(input_count, 4)
        return luts_per_bit * bit_width

    def estimate_shifter_luts(self, bit_width: int, position_count: int) -> float:
        return bit_width * position_count.bit_length() / self.cells.shift_bits_per_lut

    def estimate_adder_luts(self, bit_width: int, *, has_constant_weights: bool) -> float:
        if not has_constant_weights:
            return bit_width + 0.8
        ratio = _TERNARY_ADDER_LUT_RATIO if self.cells.has_ternary_adders else 1
        return ratio * (bit_width + 0.7 + 0.7 / bit_width)

    def estimate_shift_add_luts(self, bit_width: int, *, has_variable_shift: bool) -> float:
        return (bit_width + 3) * 2.5 if has_variable_shift else bit_width + 2

    def estimate_comparator_chains(self, comparator_count: int, bit_width: int) -> CarryChains:
        """One LUT6 compares three bits of each operand, and drives one position of the chain."""
        chain_width = ceil_div(bit_width, 3)
        return CarryChains(comparator_count, chain_width, luts=chain_width)


def _estimate_bank_select_luts(bank_count: int, bit_width: int) -> int:
    return bank_count + bit_width * ceil_div(bank_count - 1, 3) if bank_count > 1 else 0


_XC7_CELL_COSTS = CellCosts(
    lut_input_count=6,
    primitive_library="xilinx",
    comparator_luts_per_bit=0.8,
    select_adder_luts_per_bit=0.8,
    shift_bits_per_lut=2,
    min_carry_chain_width=3,
    min_shift_register_length=3,
    min_deep_rom_bits=512,
    dsp_port_widths=(18, 25),
    dsp_cascade_width=17,
    luts_per_cascaded_dsp=20,
    max_array_bits=1_000_000,  # Vivado rejects a larger variable (Synth 8-4556).
    ram_slice_granularities=(36, 9, 1),
    attributes=SynthesisAttributes(
        # Yosys reads rom_block before rom_style, whose value "logic" Vivado does not define.
        logic_rom='rom_block = "logic", rom_style = "distributed"',
        block_rom='rom_style = "block"',
        distributed_ram='ram_style = "distributed"',
        block_ram='ram_style = "block"',
        single_port_ram='ram_style = "block"',
        multiplier='use_dsp = "yes"',
        preserved_register='shreg_extract = "no"',
        preserved_process="keep",
        reset_register='keep = "true"',
    ),
)

_XC7_COST_MODEL = XilinxCostModel(
    cells=_XC7_CELL_COSTS,
    block_ram_shapes=_BRAM18_SHAPES,
    luts_per_slice=4,
    flip_flops_per_slice=8,
    weights=CostWeights(dsp=60, bram18=40, flip_flop=0.12),
    allocation=AllocationPolicy(
        min_luts_saved_per_dsp=12,
        min_luts_saved_per_bram18=100,
        min_luts_saved_per_spare_bram18=16,
        luts_per_spare_bram18=300,
        max_spare_bram18s=8,
    ),
    control_luts=ControlLuts(
        hold_register=1,
        fifo=2,
        repeater=3,
        sliding_window=2,
        window_flush=4,
        accumulator=3,
        input_port=14,
        input_unpacker=22,
        output_port=23,
        requantizer_clamp=1,
    ),
)

_XC7_SYNTHESIS_FLOW = SynthesisFlow(
    architecture="7-series",
    yosys_command="synth_xilinx -family xc7 -flatten -abc9 -noiopad -noclkbuf",
    # Shift registers and distributed RAM occupy LUT sites.
    luts_per_cell={
        **{f"LUT{input_count}": 1 for input_count in range(1, 7)},
        **dict.fromkeys(
            ["INV", "LUT6_2", "SRL16E", "SRLC16E", "SRLC32E", "RAM32X1S", "RAM64X1S"], 1
        ),
        **dict.fromkeys(["RAM32X1D", "RAM64X1D", "RAM128X1S"], 2),
        **dict.fromkeys(["RAM32M", "RAM64M", "RAM128X1D", "RAM256X1S"], 4),
    },
    flip_flops_per_cell={f"FD{kind}E{edge}": 1 for kind in "RSCP" for edge in ("", "_1")},
    dsps_per_cell={"DSP48E1": 1},
    bram18s_per_cell={"RAMB18E1": 1, "RAMB36E1": 2},
    slice_layout=SliceLayout("CARRY4", lut_count=4, flip_flop_count=8),
)

ZYNQ_7000 = DeviceFamily(
    name="zynq-7000",
    vendor="amd",
    platform="pynq",
    part_format=PartFormat(r"x[caq]7z[\w-]+", "xc7z020clg400-1"),
    block_ram_name="BRAM18",
    cost_model=_XC7_COST_MODEL,
    synthesis_flow=_XC7_SYNTHESIS_FLOW,
    max_lut_utilisation=0.8,
    max_slice_utilisation=0.9,
)

# The LUTs, DSPs and block RAM are counted as 7-series ones. A slice is twice as large.
ZYNQ_ULTRASCALE = replace(
    ZYNQ_7000,
    name="zynq-ultrascale",
    part_format=PartFormat(r"x[caq](zu|k2)[\w-]+", "xczu7ev-ffvc1156-2-e"),
    cost_model=replace(_XC7_COST_MODEL, luts_per_slice=8, flip_flops_per_slice=16),
)

# Spartan-7 and Kintex-7 have the same logic.
ARTIX_7 = replace(
    ZYNQ_7000,
    name="artix-7",
    platform="standalone",
    part_format=PartFormat(r"x[caq]7[ask][\w-]+", "xc7a35ticsg324-1L"),
)
