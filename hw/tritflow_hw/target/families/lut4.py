"""The costs that families with four-input LUTs share. They are fitted to Yosys's counts."""

from dataclasses import dataclass

from tritflow_hw.integers import ceil_div, next_power_of_two
from tritflow_hw.netlist.cells import Add, DigitProduct, SignedAdd, Value
from tritflow_hw.target.cell_costs import CellCosts, SynthesisAttributes
from tritflow_hw.target.cost_model import CarryChains, ControlLuts, CostModel, MemoryCost
from tritflow_hw.target.families.xilinx import ZYNQ_7000

_LUT_DEPTH = 16
_ADDER_OVERHEAD_LUTS = 1
_INVERTERS_PER_BIT = 0.45
_LUT6_COSTS = ZYNQ_7000.cost_model

LUT4_ATTRIBUTES = SynthesisAttributes(
    logic_rom='rom_style = "logic"',
    block_rom='rom_style = "block"',
    distributed_ram='ram_style = "distributed"',
    block_ram='ram_style = "block"',
    single_port_ram='ram_style = "block"',
    multiplier='use_dsp = "yes"',
    preserved_register='shreg_extract = "no"',
    preserved_process="keep",
    reset_register='keep = "true"',
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Lut4CellCosts(CellCosts):
    """Every position of a carry chain occupies a LUT, which cannot also invert an operand."""

    has_dsp_adder: bool  # Whether Yosys maps the sum after a product to the DSP.

    def estimate_luts(self, value: Value) -> float:
        match value:
            case Add(b=b) if not isinstance(b, DigitProduct) and self.uses_carry_chain(value):
                return value.chain_width + _ADDER_OVERHEAD_LUTS + _INVERTERS_PER_BIT * b.width
            case SignedAdd(in_dsp=True) if not self.has_dsp_adder:
                return value.width + super().estimate_luts(value)
            case _:
                return super().estimate_luts(value)


LUT4_CELL_COSTS = Lut4CellCosts(
    lut_input_count=4,
    primitive_library=None,
    comparator_luts_per_bit=1,
    select_adder_luts_per_bit=1.5,
    shift_bits_per_lut=1,
    min_carry_chain_width=3,
    min_shift_register_length=2**30,  # No LUT can be a shift register.
    min_deep_rom_bits=128,
    dsp_port_widths=(18, 18),
    dsp_cascade_width=17,
    luts_per_cascaded_dsp=20,
    has_dsp_adder=False,
    max_array_bits=_LUT6_COSTS.cells.max_array_bits,
    ram_slice_granularities=_LUT6_COSTS.cells.ram_slice_granularities,
    attributes=LUT4_ATTRIBUTES,
)

LUT4_CONTROL_LUTS = ControlLuts(*(1.5 * luts for luts in _LUT6_COSTS.control_luts))


@dataclass(frozen=True, eq=False, kw_only=True)
class Lut4CostModel(CostModel):
    """`luts_per_ram_cell` is the size of a 16 x 4 distributed RAM, or None without one."""

    luts_per_ram_cell: int | None

    def estimate_ram(self, bit_width: int, depth: int) -> MemoryCost:
        if depth == 1:
            return MemoryCost()
        if self.luts_per_ram_cell is None:  # Each bit is a flip-flop, which occupies a logic cell.
            bank_count, luts = depth, depth * bit_width
        else:
            bank_count = ceil_div(depth, _LUT_DEPTH)
            luts = self.luts_per_ram_cell * bank_count * ceil_div(bit_width, 4)
        write_decoder_luts = bank_count if bank_count > 1 else 0
        select_luts = write_decoder_luts + self.estimate_multiplexer_luts(bank_count, bit_width)
        return MemoryCost(luts + select_luts, self.count_block_rams(bit_width, depth))

    def estimate_rom(self, bit_width: int, depth: int) -> MemoryCost:
        column_count = bit_width
        if depth <= 8:  # A shallow ROM has few distinct columns, and synthesis merges duplicates.
            column_count = min(bit_width, 2 ** next_power_of_two(depth) - 3)
        luts_per_column = 1 if depth <= _LUT_DEPTH else depth / 10
        return MemoryCost(column_count * luts_per_column, self.count_block_rams(bit_width, depth))

    def estimate_counter_luts(self, modulus: int) -> float:
        return 0 if modulus == 1 else 2 + (modulus - 1).bit_length() * 1.2

    def estimate_multiplexer_luts(self, input_count: int, bit_width: int) -> float:
        """A 4:1 multiplexer takes two LUTs at best."""
        return ceil_div(3 * (input_count - 1), 4) * bit_width

    def estimate_shifter_luts(self, bit_width: int, position_count: int) -> float:
        return bit_width * position_count.bit_length()

    def estimate_adder_luts(self, bit_width: int, *, has_constant_weights: bool) -> float:
        if not has_constant_weights:
            return 2 * bit_width + 1 + _ADDER_OVERHEAD_LUTS
        return (1 + _INVERTERS_PER_BIT) * (bit_width + 0.7) + 1 + _ADDER_OVERHEAD_LUTS

    def estimate_shift_add_luts(self, bit_width: int, *, has_variable_shift: bool) -> float:
        return (bit_width + 3) * 4 if has_variable_shift else 1.5 * bit_width + 3

    def estimate_comparator_chains(self, comparator_count: int, bit_width: int) -> CarryChains:
        return CarryChains(comparator_count, bit_width, luts=bit_width)
