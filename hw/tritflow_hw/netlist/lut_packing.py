"""Packs small independent functions in pairs, for a family whose LUTs have two outputs."""

from dataclasses import replace

from tritflow_hw.netlist.cells import Concat, Mux, ReduceOr, Signal, Slice, TruthTable, Wire
from tritflow_hw.netlist.pipeline import Stage

_MAX_SHARED_INPUTS = 5


def pack_overflow_flags(stage: Stage) -> None:
    """Compute two registers' set conditions in one truth table, where their inputs fit."""
    flags = [
        (value.select.operand, index, value)
        for index, (_, value, *_) in enumerate(stage.registers)
        if isinstance(value, Mux) and isinstance(value.select, ReduceOr)
        if value.select.operand.width > 1
    ]
    flags.sort(key=lambda flag: flag[0].width)
    while len(flags) > 1:
        high, low = flags.pop(), flags[0]
        low_width, input_width = low[0].width, low[0].width + high[0].width
        if input_width > _MAX_SHARED_INPUTS:
            continue
        del flags[0]
        columns = tuple(
            sum(bool(address & mask) << address for address in range(2**input_width))
            for mask in (2**low_width - 1, -(2**low_width))
        )
        output = Signal.from_width(f"{stage.registers[low[1]].output.name}_flags", 2)
        stage.wires.append(Wire(output, TruthTable(Concat((high[0], low[0])), columns)))
        for bit, (_, index, mux) in enumerate((low, high)):
            packed = replace(mux, select=Slice(output, bit, 1))
            stage.registers[index] = stage.registers[index]._replace(value=packed)
