"""What netlist cells cost on a device family, and the limits and attributes of its tools."""

from dataclasses import dataclass
from typing import assert_never

from tritflow_hw.integers import ceil_div
from tritflow_hw.netlist.cells import (
    Add,
    Compare,
    Concat,
    Constant,
    DigitProduct,
    Invert,
    Multiply,
    Mux,
    PhaseTable,
    ProductAdd,
    ReduceOr,
    Register,
    SelectAdd,
    ShiftLeft,
    Signal,
    SignedAdd,
    SignExtend,
    Slice,
    TernaryAdd,
    TruthTable,
    Value,
    ZeroExtend,
)
from tritflow_hw.netlist.memory import Memory
from tritflow_hw.netlist.pipeline import Netlist

# The columns of a shallower ROM are mostly address bits, and a deeper one is rarely in LUTs.
_TRUTH_TABLE_DEPTHS = range(5, 1025)


@dataclass(frozen=True, kw_only=True)
class SynthesisAttributes:
    """The text between `(*` and `*)` for each kind of cell."""

    logic_rom: str
    block_rom: str
    distributed_ram: str
    block_ram: str
    single_port_ram: str
    multiplier: str
    preserved_register: str
    preserved_process: str
    reset_register: str


@dataclass(frozen=True, kw_only=True, eq=False)
class CellCosts:
    """A family's parameters, fitted to Yosys's results."""

    lut_input_count: int
    # The directory of `codegen/primitives/` with the family's three-input adder and truth table.
    primitive_library: str | None
    comparator_luts_per_bit: float
    select_adder_luts_per_bit: float
    digit_decoder_luts: float = 1.5  # For each `DigitProduct`, beside the LUTs of its bits.
    shift_bits_per_lut: int  # The bits of a shift amount that one level of LUTs decodes.
    min_carry_chain_width: int  # A narrower adder is mapped to LUTs alone.
    min_shift_register_length: int  # A chain of this many flip-flops would be mapped to LUTs.
    min_deep_rom_bits: int

    dsp_port_widths: tuple[int, int]  # Signed, narrower first.
    min_dsp_product_width: int = 9  # A narrower product is mapped to LUTs.
    dsp_cascade_width: int  # The operand bits that each further block adds.
    luts_per_cascaded_dsp: int

    max_array_bits: int
    ram_slice_granularities: tuple[int, ...]  # Widths that fill a RAM's ports, descending to 1.
    attributes: SynthesisAttributes

    @property
    def has_ternary_adders(self) -> bool:
        return self.primitive_library is not None

    def is_truth_table(self, depth: int) -> bool:
        """Whether a ROM in LUTs is built from the family's primitives, instead of inferred."""
        return self.primitive_library is not None and depth in _TRUTH_TABLE_DEPTHS

    def count_truth_table_luts(self, depth: int, output_width: int) -> int:
        """A LUT has two outputs if one of its inputs is spare, and a slice joins four LUTs."""
        lut_depth = 2**self.lut_input_count
        if depth <= lut_depth // 2:
            return ceil_div(output_width, 2)
        return output_width * (ceil_div(depth, lut_depth) + (depth > 4 * lut_depth))

    def estimate_netlist_luts(self, netlist: Netlist) -> float:
        """Return the LUTs of all operations, excluding memories and the phase counter."""
        return sum(self.estimate_luts(cell.value) for cell in netlist.iterate_assignments())

    def estimate_luts(self, value: Value) -> float:
        """Return the LUTs of `value`, including the operations nested in it."""
        luts: float
        match value:
            case Signal() | PhaseTable() | Constant() | Slice():
                return 0
            case Add():
                luts = value.active_bit_count if self.uses_carry_chain(value) else value.chain_width
                return luts + isinstance(value.b, DigitProduct) * self.digit_decoder_luts
            case TernaryAdd() | ProductAdd():
                return value.active_bit_count
            case TruthTable(address):
                return self.count_truth_table_luts(2**address.width, value.width)
            case DigitProduct():
                return value.width + self.digit_decoder_luts
            case Mux():
                luts = self._estimate_mux_luts(value)
            case Concat() | ZeroExtend() | SignExtend():
                luts = 0
            case ShiftLeft(amount=amount):
                amount_width = 0 if isinstance(amount, int) else value.max_amount.bit_length()
                luts = value.width * ceil_div(amount_width, self.shift_bits_per_lut)
            case Invert(enable=enable):
                luts = 0 if enable.is_constant else value.width
            case ReduceOr(operand):
                luts = int(operand.width > 1)
            case Compare(b=b):  # A comparison with a constant is counted with its multiplexer.
                is_variable = not isinstance(b, Constant)
                luts = is_variable * self.comparator_luts_per_bit * value.operand_width
            case SelectAdd():
                luts = self.select_adder_luts_per_bit * value.width
            case SignedAdd():
                luts = 0 if value.in_dsp else value.width
            case Multiply():
                luts = self.luts_per_cascaded_dsp * (value.dsp_count - 1)
            case _:
                assert_never(value)
        return luts + sum(map(self.estimate_luts, value.operands))

    @staticmethod
    def _estimate_mux_luts(mux: Mux) -> float:
        if not isinstance(mux.if_true, Constant):
            return mux.width
        if mux.if_true.value in (0, 2**mux.width - 1):  # A synchronous reset or set.
            return 0
        return mux.width if isinstance(mux.select, Compare) else mux.width / 2

    def list_carry_chain_adders(self, netlist: Netlist) -> list[Add | TernaryAdd | ProductAdd]:
        values = (cell.value for cell in netlist.iterate_assignments())
        return [
            value
            for value in values
            if isinstance(value, TernaryAdd | ProductAdd)
            or (isinstance(value, Add) and self.uses_carry_chain(value))
        ]

    def uses_carry_chain(self, adder: Add) -> bool:
        return adder.chain_width >= self.min_carry_chain_width

    def count_dsps(self, a_width: int, b_width: int) -> int:
        """Return the DSP blocks of a signed `a_width` x `b_width` multiplier."""
        narrow, wide = (a_width, b_width) if a_width < b_width else (b_width, a_width)
        narrow_port, wide_port = self.dsp_port_widths
        if narrow <= narrow_port and wide <= wide_port:
            return 1
        rows = 1 + ceil_div(max(0, narrow - narrow_port), self.dsp_cascade_width)
        return rows * (1 + ceil_div(max(0, wide - wide_port), self.dsp_cascade_width))

    def is_mapped_to_dsp(self, a_width: int, b_width: int) -> bool:
        """Whether synthesis uses a DSP for a signed product whose operand a is never negative."""
        return a_width + b_width - 1 >= self.min_dsp_product_width

    def must_preserve(self, register: Register) -> bool:
        """Whether synthesis would merge `register` or map it to a LUT shift register."""
        return register.is_duplicate or register.chain_length % self.min_shift_register_length == 0

    def is_deep_logic_rom(self, memory: Memory) -> bool:
        """Whether `memory` is mapped to LUTs, and needs several of them for each output bit."""
        return (
            not memory.block_ram
            and not self.is_truth_table(memory.depth)
            and memory.depth > 2**self.lut_input_count
            and memory.depth * memory.width >= self.min_deep_rom_bits
        )

    @property
    def max_bank_depth(self) -> int:
        """The depth of each bank of a memory that is too deep for even a one-bit slice."""
        return 1 << (self.max_array_bits.bit_length() - 1)

    def get_array_shape(self, width: int, depth: int) -> tuple[int, int]:
        """Return the width and depth of the arrays that tile a `width` x `depth` memory."""
        bank_depth = depth if depth <= self.max_array_bits else self.max_bank_depth
        max_width = self.max_array_bits // bank_depth
        if width <= max_width:
            return width, bank_depth
        granularity = max(bits for bits in self.ram_slice_granularities if bits <= max_width)
        return max_width - max_width % granularity, bank_depth
