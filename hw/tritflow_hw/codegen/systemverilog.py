"""The SystemVerilog emitter: the syntax of every netlist cell, and the RTL library."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import batched, islice
from pathlib import Path
from typing import Any, NamedTuple, assert_never

import jinja2

from tritflow_common.templates import create_template_environment
from tritflow_hw.integers import get_bit_width
from tritflow_hw.netlist.cells import (
    Add,
    Compare,
    Concat,
    Constant,
    DigitProduct,
    Instance,
    Invert,
    Multiply,
    Mux,
    Parameters,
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
    Wire,
    ZeroExtend,
)
from tritflow_hw.netlist.memory import Memory
from tritflow_hw.netlist.pipeline import Netlist
from tritflow_hw.target.cell_costs import CellCosts

MODULE_PREFIX = "tritflow"
# Yosys's run time grows faster than the length of an `initial` block, so each is kept short.
WORDS_PER_INITIAL_BLOCK = 16

_PACKAGE_DIRECTORY = Path(__file__).parent
_MAX_LITERAL_BITS = 4096  # Verilator and Icarus both limit the length of one literal.
_PARAMETERIZED_INSTANCE = re.compile(rf"^ +({MODULE_PREFIX}_\w+) #", re.MULTILINE)


def emit_pipeline(
    netlist: Netlist, *, module_name: str, input_width: int, title: str, cell_costs: CellCosts
) -> str:
    """Return the module of `netlist`, with an input port of `input_width` bits."""
    return render_template(
        "pipeline.sv",
        cell_costs,
        netlist=netlist,
        module_name=module_name,
        input_width=input_width,
        title=title,
    )


def collect_library_files(rtl: str, cell_costs: CellCosts) -> dict[str, str]:
    """Return the library modules that `rtl` instantiates, by file name, dependencies first."""
    files: dict[str, str] = {}
    for module in sorted(set(_PARAMETERIZED_INSTANCE.findall(rtl))):
        files |= _load_library_module(module, cell_costs)
    return files


@cache
def _load_library_module(module: str, cell_costs: CellCosts) -> Mapping[str, str]:
    """Return the files of `module` and its dependencies, preferring the family's primitive body.

    A module that has neither file is a template.
    """
    path = _PACKAGE_DIRECTORY / "library" / f"{module}.sv"
    if cell_costs.primitive_library:
        primitive = _PACKAGE_DIRECTORY / "primitives" / cell_costs.primitive_library / path.name
        path = primitive if primitive.exists() else path
    text = path.read_text("utf-8") if path.exists() else render_template(path.name, cell_costs)
    return collect_library_files(text, cell_costs) | {path.name: text}


def render_template(file_name: str, cell_costs: CellCosts, **context: Any) -> str:
    template = _create_environment().get_template(f"{file_name}.j2")
    return template.render(context, cell_costs=cell_costs, attributes=cell_costs.attributes)


def emit_value(value: Value, width: int | None = None) -> str:
    """Return an expression for `value`, zero-extended to `width` bits if that is given."""
    text = _emit_expression(value)
    if width is None or width == value.width:
        return text
    # A cast would widen an operator's operands too; in braces, the value keeps its own width.
    return f"{width}'({text})" if _is_primary(value) else f"{width}'({{{text}}})"


def _is_primary(value: Value) -> bool:
    return isinstance(value, Signal | PhaseTable | Constant | Slice | Concat)


def _emit_expression(value: Value) -> str:
    match value:
        case Signal():
            return value.name
        case PhaseTable():
            return _emit_literal(value.values[0], value.width) if value.is_constant else value.name
        case Constant():
            return _emit_literal(value.value, value.width)
        case Slice(operand, lsb, width):
            return f"{operand.name}[{lsb}+:{width}]"
        case Mux(select, if_true, if_false):
            arms = (_emit_operand(arm, value.width) for arm in (if_true, if_false))
            return f"{_emit_operand(select, 1)} ? {' : '.join(arms)}"
        case ZeroExtend(operand, width):
            return emit_value(operand, width)
        case SignExtend(operand, width):
            return "{" + _emit_signed(operand, width) + "}"
        case Concat(parts):
            return "{" + ", ".join(map(emit_value, parts)) + "}"
        case ShiftLeft(operand, amount):
            if isinstance(amount, int):
                return emit_value(Concat((operand, Constant(0, amount))) if amount else operand)
            return f"{_emit_operand(operand, value.width)} << {emit_value(amount)}"
        case Invert(operand, enable):
            text = _emit_operand(operand, operand.width)
            return f"{emit_value(enable)} ? ~{text} : {text}"
        case ReduceOr(operand):
            return f"|{_emit_operand(operand, operand.width)}"
        case Compare(a, operator, b, signed):
            emit = _emit_signed if signed else _emit_operand
            return f"{emit(a, value.operand_width)} {operator} {emit(b, value.operand_width)}"
        case DigitProduct():
            return _emit_digit_product(value, value.digits)
        case SelectAdd(operand, select, if_true, if_false):
            return f"{operand.name} + {_emit_operand(Mux(select, if_true, if_false), value.width)}"
        case SignedAdd(ZeroExtend() as a, b, width, False) if a.width == b.width == width:
            return f"{emit_value(a)} + {emit_value(b)}"
        case SignedAdd(a, b, width, subtract):
            return f"{_emit_signed(a, width)} {'-' if subtract else '+'} {_emit_signed(b, width)}"
        case Multiply(a, b, width):
            return f"{_emit_signed(a, width)} * {_emit_signed(b, width)}"
        case Add() | TernaryAdd() | ProductAdd() | TruthTable():
            raise TypeError(f"value: expected an expression, got {value}, which needs its own Wire")
        case _:
            assert_never(value)


def _emit_digit_product(product: DigitProduct, digits: Sequence[int]) -> str:
    """Return a multiplexer tree on the code's bits. With comparisons, a decoder costs more LUTs."""
    if len(digits) > 1:
        bit = get_bit_width(len(digits) - 1) - 1
        if_set = _emit_digit_product(product, digits[2**bit :])
        if_clear = _emit_digit_product(product, digits[: 2**bit])
        return f"({product.code.name}[{bit}] ? {if_set} : {if_clear})"
    if not (digit := digits[0]):
        return _emit_literal(0, product.width)
    multiple = _emit_operand(ShiftLeft(product.operand, abs(digit) - 1), product.width)
    return f"~({multiple})" if digit < 0 else multiple


def _emit_operand(value: Value, width: int) -> str:
    """Return `value` at `width` bits, in parentheses if an operator could bind to part of it."""
    text = emit_value(value, width)
    return text if _is_primary(value) or width != value.width else f"({text})"


def _emit_signed(value: Value, width: int) -> str:
    """Return `value` as a two's complement number, sign-extended to `width` bits."""
    text = f"$signed({emit_value(value)})"
    return text if width == value.width else f"{width}'({text})"


def _emit_literal(value: int, width: int) -> str:
    return f"{width}'d{value}" if width <= 64 else f"{width}'h{value:x}"


def emit_declaration(keyword: str, signal: Signal) -> str:
    return f"{keyword} [{signal.width - 1}:0] {signal.name}"


def emit_wire(wire: Wire) -> str:
    """Return the declaration and the driver of `wire.output`."""
    output, value = wire
    if isinstance(value, TruthTable):
        instance = _instantiate_truth_table(value, output)
    elif isinstance(value, ProductAdd):
        instance = _instantiate_product_adder(value, output)
    elif isinstance(value, Add | TernaryAdd):
        instance = _instantiate_adder(value, output)
    else:
        return f"{emit_declaration('wire', output)} = {emit_value(value, output.width)};"
    return (
        f"{emit_declaration('wire', output)};\n"
        f"  {instance.module} #({emit_parameters(instance.parameters)}) {instance.name}"
        f" ({emit_ports(instance)});"
    )


def _instantiate_truth_table(table: TruthTable, output: Signal) -> Instance:
    depth = 2**table.address.width
    contents = sum(column << index * depth for index, column in enumerate(table.columns))
    parameters: Parameters = {
        "INPUT_WIDTH": table.address.width,
        "OUTPUT_WIDTH": table.width,
        "TABLE": Constant(contents, table.width * depth),
    }
    module, name = f"{MODULE_PREFIX}_truth_table", f"{output.name}_table"
    return Instance(module, name, parameters, {"address": table.address}, {"data": output})


def _instantiate_product_adder(adder: ProductAdd, output: Signal) -> Instance:
    """An unused code repeats the last row of weights."""
    parameters: dict[str, int | Constant] = {
        "A_WIDTH": adder.a.width,
        "B_WIDTH": adder.b.width,
        "SUM_WIDTH": adder.width,
    }
    rows = (adder.weights + adder.weights[-1:] * 8)[:8]
    for operand, weights in zip("ABC", zip(*rows, strict=True), strict=False):
        for sign_name, sign in ("POSITIVE", 1), ("NEGATIVE", -1):
            mask = sum((weight == sign) << code for code, weight in enumerate(weights))
            parameters[f"{operand}_{sign_name}"] = Constant(mask, 8)
    c = adder.c or Constant(0, adder.b.width)
    inputs: dict[str, Value] = {"a": adder.a, "b": adder.b, "c": c}
    inputs["code"] = ZeroExtend(adder.code, 3)
    module, name = f"{MODULE_PREFIX}_product_adder", f"{output.name}_adder"
    return Instance(module, name, parameters, inputs, {"sum": output})


def _instantiate_adder(adder: Add | TernaryAdd, output: Signal) -> Instance:
    inputs: dict[str, Value] = {"a": adder.a, "b": adder.b}
    parameters = {"A_WIDTH": adder.a.width, "B_WIDTH": adder.b.width, "SUM_WIDTH": adder.width}
    if isinstance(adder, Add):
        module, inputs["invert"] = "adder", adder.invert
        options = {"A_SHIFT": max(0, -adder.shift), "B_SHIFT": max(0, adder.shift)}
    else:
        module, inputs["c"], parameters["C_WIDTH"] = "ternary_adder", adder.c, adder.c.width
        inputs["invert_c"] = adder.invert_enable or Constant(int(adder.inverts[1]), 1)
        names = "A_SHIFT", "B_SHIFT", "C_SHIFT", "INVERT_B"
        options = dict(zip(names, (*adder.shifts, adder.inverts[0]), strict=True))
    parameters |= {name: value for name, value in options.items() if value}
    name = f"{output.name}_adder"
    return Instance(f"{MODULE_PREFIX}_{module}", name, parameters, inputs, {"sum": output})


def emit_parameters(parameters: Parameters) -> str:
    return ", ".join(f".{name}({_emit_parameter(value)})" for name, value in parameters.items())


def _emit_parameter(value: int | bool | Constant) -> str:
    if isinstance(value, bool):
        return f"1'b{value:d}"
    if not isinstance(value, Constant):
        return str(value)
    literals = []
    for lsb in reversed(range(0, value.width, _MAX_LITERAL_BITS)):
        width = min(_MAX_LITERAL_BITS, value.width - lsb)
        literals.append(emit_value(Constant((value.value >> lsb) % 2**width, width)))
    return literals[0] if len(literals) == 1 else f"{{{', '.join(literals)}}}"


def emit_ports(instance: Instance) -> str:
    ports = {**instance.inputs, **instance.outputs}
    return ", ".join([f".{name}({_emit_expression(value)})" for name, value in ports.items()])


def group_by_preservation(
    registers: Sequence[Register], cell_costs: CellCosts
) -> list[tuple[bool, list[Register]]]:
    """Return the non-empty groups of registers that synthesis may optimise, and must preserve."""
    groups: dict[bool, list[Register]] = {False: [], True: []}
    for register in registers:
        groups[cell_costs.must_preserve(register)].append(register)
    return [(preserved, group) for preserved, group in groups.items() if group]


class RomArray(NamedTuple):
    """Bits `lsb` to `lsb + width - 1` of each word in a bank."""

    name: str
    lsb: int
    width: int
    initializer: str


class RomBank(NamedTuple):
    """A range of `depth` consecutive addresses."""

    name: str
    depth: int
    address_width: int
    arrays: list[RomArray]


def slice_rom_bank(
    bank_name: str, words: Sequence[int], word_width: int, slice_width: int
) -> list[RomArray]:
    arrays = []
    for slice_index, lsb in enumerate(range(0, word_width, slice_width)):
        name = bank_name if slice_width == word_width else f"{bank_name}_slice{slice_index}"
        width = min(slice_width, word_width - lsb)
        mask = 2**width - 1
        initializer = _emit_initializer(name, width, [word >> lsb & mask for word in words])
        arrays.append(RomArray(name, lsb, width, initializer))
    return arrays


def split_rom(rom: Memory, cell_costs: CellCosts) -> list[RomBank]:
    """Return the banks of `rom`, whose arrays are each within `cell_costs.max_array_bits`."""
    slice_width, bank_depth = cell_costs.get_array_shape(rom.width, rom.depth)
    banks = []
    for bank_index, words in enumerate(
        batched(rom.contents.pack_words(), bank_depth, strict=False)
    ):
        bank_name = rom.name if bank_depth == rom.depth else f"{rom.name}_bank{bank_index}"
        arrays = slice_rom_bank(bank_name, words, rom.width, slice_width)
        banks.append(RomBank(bank_name, len(words), get_bit_width(len(words) - 1), arrays))
    return banks


class RomTables(NamedTuple):
    """Truth tables of a ROM's distinct columns, their registers, and each field's bits in those."""

    wires: list[Wire]
    registers: list[Register]
    fields: list[Wire]


def tabulate_rom(rom: Memory) -> RomTables:
    """Return `rom` as truth tables that each fit one literal."""
    address = Signal(f"{rom.name}_address", rom.depth - 1)
    wires, registers = [], []
    bits: dict[int, Value] = {0: Constant(0, 1), 2**rom.depth - 1: Constant(1, 1)}
    groups = batched(
        rom.contents.distinct_columns, _MAX_LITERAL_BITS >> max(6, address.width), strict=False
    )
    for index, columns in enumerate(groups):
        data = Signal.from_width(f"{rom.name}_part{index}", len(columns))
        wires.append(Wire(data, TruthTable(address, columns)))
        registers.append(Register(Signal(f"{data.name}_q", data.max_value), data))
        bits |= {column: Slice(registers[-1].output, i, 1) for i, column in enumerate(columns)}
    word = (bits[column] for column in rom.contents.columns)
    fields = [
        Wire(Signal.from_width(name, width), concatenate_bits(islice(word, width)))
        for name, width, _ in rom.fields
    ]
    return RomTables(wires, registers, fields)


def concatenate_bits(bits: Iterable[Value]) -> Value:
    """`bits` start with the least significant. Adjacent bits of a signal become one slice."""
    parts: list[Value] = []
    for bit in bits:
        match parts[-1:], bit:
            case [Slice(signal, lsb, width)], Slice() if bit == Slice(signal, lsb + width, 1):
                parts[-1] = Slice(signal, lsb, width + 1)
            case _:
                parts.append(bit)
    return parts[0] if len(parts) == 1 else Concat(tuple(reversed(parts)))


def _emit_initializer(array_name: str, width: int, words: Sequence[int]) -> str:
    statements = [f"{array_name}[{row}] = {width}'h{word:x};" for row, word in enumerate(words)]
    statements_per_line = 4 if width <= 16 else 1
    lines = []
    for block in batched(statements, WORDS_PER_INITIAL_BLOCK, strict=False):
        rows = batched(block, statements_per_line, strict=False)
        lines += ["  initial begin", *("    " + " ".join(row) for row in rows), "  end"]
    return "\n".join(lines)


@cache
def _create_environment() -> jinja2.Environment:
    environment = create_template_environment(
        _PACKAGE_DIRECTORY / "templates", _PACKAGE_DIRECTORY / "library"
    )
    environment.globals |= {
        "emit_declaration": emit_declaration,
        "emit_parameters": emit_parameters,
        "emit_ports": emit_ports,
        "emit_value": emit_value,
        "emit_wire": emit_wire,
        "group_by_preservation": group_by_preservation,
        "split_rom": split_rom,
        "tabulate_rom": tabulate_rom,
    }
    environment.tests["multiplication"] = lambda value: isinstance(value, Multiply)
    return environment
