"""Builds a pipeline, scheduling each operation as soon as possible and delaying its operands."""

from collections.abc import Iterable, Sequence

import numpy as np

from tritflow_hw.integers import get_bit_width
from tritflow_hw.netlist.cells import (
    LEVELS_PER_STAGE,
    Add,
    Constant,
    DigitProduct,
    Operation,
    PhaseTable,
    Register,
    Signal,
    Slice,
    TernaryAdd,
    Value,
    Wire,
)
from tritflow_hw.netlist.lut_packing import pack_overflow_flags
from tritflow_hw.netlist.memory import Memory
from tritflow_hw.netlist.pipeline import Netlist, Stage

# Only sliced. Its width is not known until the module is emitted.
_INPUT_PORT = Signal("in_data", max_value=0)


class PipelineBuilder:
    """Operands may come from any stage. A `name` argument is a prefix that is made unique, and
    `max_value` defaults to the largest value of the operation's width.
    """

    def __init__(
        self,
        *,
        phase_count: int,
        input_element_width: int,
        holds_output: bool = False,
        is_input_held: bool = False,
        has_ternary_adders: bool = False,
    ) -> None:
        self._is_input_held = is_input_held
        self.has_ternary_adders = has_ternary_adders
        self.netlist = Netlist(
            phase_count=phase_count,
            input_element_width=input_element_width,
            holds_output=holds_output,
        )
        self._name_count = 0
        self._inputs: dict[int, Signal] = {}
        self._delayed_by_name: dict[str, Signal] = {}
        self._rom_fields: dict[tuple[int, int, tuple[int, ...]], PhaseTable] = {}

    def get_input(self, element_index: int, max_value: int) -> Signal:
        """Return the signal of one element of the input port."""
        if element_index not in self._inputs:
            signal = self._inputs[element_index] = Signal(f"x{element_index}", max_value)
            lsb = int(element_index) * self.netlist.input_element_width
            self._get_stage(0).wires.append(Wire(signal, Slice(_INPUT_PORT, lsb, signal.width)))
        return self._inputs[element_index]

    def add_wire(self, name: str, value: Value, max_value: int | None = None) -> Signal:
        """Assign a `value` whose delay is negligible, such as a slice or a constant shift."""
        signals = _list_signals(value)
        stage = max((signal.stage for signal in signals), default=0)
        value = self._align(value, stage)
        depth = max((signal.depth for signal in _list_signals(value)), default=0)
        output = Signal(
            self._make_unique_name(name), _get_max_value(value, max_value), stage, depth
        )
        self._get_stage(stage).wires.append(Wire(output, value))
        return output

    def add_adder(
        self,
        a: Signal | PhaseTable,
        b: Signal | DigitProduct,
        invert: PhaseTable,
        max_value: int,
        shift: int = 0,
    ) -> Signal:
        """Assign an `Add`, truncated to the width of `max_value`."""
        signals = _list_signals(a) + _list_signals(b)
        stage = _find_earliest_stage(signals, logic_levels=1)
        depth = max((signal.depth for signal in signals if signal.stage == stage), default=0)
        a = self.delay_signal(a, stage) if isinstance(a, Signal) else self._read_table(a, stage)
        if isinstance(b, Signal):
            b = self.delay_signal(b, stage)
        else:
            b = b.map_operands(lambda operand: self._align(operand, stage))
        invert = self._read_table(invert, stage)
        output = Signal(self._make_unique_name("sum"), max_value, stage, depth + 1)
        adder = Add(a, b, invert, get_bit_width(max_value), shift)
        self._get_stage(stage).wires.append(Wire(output, adder))
        return output

    def add_ternary_adder(self, adder: TernaryAdd, max_value: int) -> Signal:
        """Return the registered result of `adder`, which takes all the logic levels of a stage."""
        return self.add_register("sum", self.add_logic("sum", adder, max_value), max_value)

    def add_logic(self, name: str, value: Operation, max_value: int) -> Signal:
        """Assign `value` in the first stage with enough slack for it."""
        signals = _list_signals(value)
        stage = _find_earliest_stage(signals, value.logic_levels)
        depth = max((signal.depth for signal in signals if signal.stage == stage), default=0)
        output = Signal(self._make_unique_name(name), max_value, stage, depth + value.logic_levels)
        self._get_stage(stage).wires.append(Wire(output, self._align(value, stage)))
        return output

    def add_register(self, name: str, value: Value, max_value: int | None = None) -> Signal:
        """Compute `value` in the first stage with enough slack for it, and register it."""
        stage = _find_earliest_stage(_list_signals(value), _count_logic_levels(value))
        value = self._align(value, stage)
        name = f"{self._make_unique_name(name)}_q"
        output = Signal(name, _get_max_value(value, max_value), stage + 1)
        self._get_stage(stage).registers.append(Register(output, value))
        return output

    def duplicate_register(self, table: PhaseTable, stage: int) -> Signal:
        """Return `table` in `stage`, in a dedicated register that can be placed near its load."""
        value = self._read_table(table, stage - 1)
        output = Signal(f"{self._make_unique_name(table.name)}_q", 2**table.width - 1, stage)
        self._get_stage(stage - 1).registers.append(Register(output, value, is_duplicate=True))
        return output

    def add_table(self, table: PhaseTable) -> Signal:
        """Return `table` from the first stage's ROM. One wide ROM fills block RAM best."""
        value = self._read_table(table, 0)
        # The suffix counts the ROM's output register in a delay chain.
        output = Signal(f"{self._make_unique_name(table.name)}_q", 2**table.width - 1)
        self._get_stage(0).wires.append(Wire(output, value))
        return output

    def add_lookup(self, name: str, values: np.ndarray, index: Signal) -> Signal:
        """Read `values[phase, index]` from a ROM. `values` has `2**index.width` columns."""
        index = self.delay_signal(index, _find_earliest_stage([index], LEVELS_PER_STAGE))
        table = PhaseTable.from_values(self._make_unique_name(name), values.ravel())
        memory = Memory(f"{table.name}_rom", index.stage + 1, index, [table])
        self.netlist.memories[table.name] = memory
        return Signal(table.name, 2**table.width - 1, memory.stage)

    def delay_signal(self, signal: Signal, stage: int) -> Signal:
        """Return `signal` in `stage`. All users share one chain of registers."""
        stem = signal.name.removesuffix("_q")
        chain_length = int(stem != signal.name)
        while signal.stage < stage:
            chain_length += 1
            if signal.name not in self._delayed_by_name:
                delayed = Signal(f"{stem}_q{chain_length}", signal.max_value, signal.stage + 1)
                register = Register(delayed, signal, chain_length)
                self._get_stage(signal.stage).registers.append(register)
                self._delayed_by_name[signal.name] = delayed
            signal = self._delayed_by_name[signal.name]
        return signal

    def set_outputs(self, outputs: Sequence[Signal | PhaseTable], element_width: int) -> None:
        """Complete the netlist, with all `outputs` registered in its last stage.

        A netlist that is only wiring has none, unless it must hold an input that is not held.
        """
        netlist = self.netlist
        signals = [output for output in outputs if isinstance(output, Signal)]
        netlist.is_wiring = (
            (self._is_input_held or not netlist.holds_output)
            and len(signals) == len(outputs)
            and not netlist.memories
            and not any(cell.output.level for cell in netlist.iterate_assignments())
        )
        stage = 0
        if not netlist.is_wiring:
            stage = max(1, _find_earliest_stage(signals, LEVELS_PER_STAGE), netlist.latency)
            self._get_stage(stage - 1)
        netlist.outputs = [self._align(output, stage) for output in outputs]
        if self.has_ternary_adders:
            for pipeline_stage in netlist.stages:
                pack_overflow_flags(pipeline_stage)
        netlist.input_count, netlist.output_element_width = len(self._inputs), element_width

    def _align(self, value: Value, stage: int) -> Value:
        """Return `value` with each signal delayed to `stage` and each table read in `stage`."""
        match value:
            case Signal():
                return self.delay_signal(value, stage)
            case PhaseTable():
                return self._read_table(value, stage)
            case Constant():
                return value
        return value.map_operands(lambda operand: self._align(operand, stage))

    def _read_table(self, table: PhaseTable, stage: int) -> PhaseTable:
        """Return `table` as a field of the ROM of `stage`. A constant table needs no field."""
        if table.is_constant:
            return table
        key = stage, table.width, table.values
        if key not in self._rom_fields:
            self._rom_fields[key] = table._replace(name=self._make_unique_name(table.name))
            memories = self.netlist.memories
            memory = memories.setdefault(f"stage{stage}", Memory(f"stage{stage}_rom", stage))
            memory.fields.append(self._rom_fields[key])
        return self._rom_fields[key]

    def _get_stage(self, index: int) -> Stage:
        stages = self.netlist.stages
        while len(stages) <= index:
            stages.append(Stage())
        return stages[index]

    def _make_unique_name(self, prefix: str) -> str:
        self._name_count += 1
        return f"{prefix}{self._name_count}"


def _get_max_value(value: Value, max_value: int | None) -> int:
    return 2**value.width - 1 if max_value is None else max_value


def _list_signals(value: Value) -> list[Signal]:
    match value:
        case Signal():
            return [value]
        case PhaseTable() | Constant():
            return []
    return [signal for operand in value.operands for signal in _list_signals(operand)]


def _count_logic_levels(value: Value) -> int:
    if isinstance(value, Signal | PhaseTable | Constant):
        return 0
    return max(value.logic_levels, *map(_count_logic_levels, value.operands))


def _find_earliest_stage(signals: Iterable[Signal], logic_levels: int) -> int:
    """Return the first stage in which `logic_levels` of logic fit after all `signals`."""
    return max(
        (signal.stage + (signal.depth + logic_levels > LEVELS_PER_STAGE) for signal in signals),
        default=0,
    )
