"""Counts the flip-flops that a netlist keeps after synthesis."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from tritflow_hw.netlist.cells import (
    Multiply,
    OperationBase,
    Register,
    Signal,
    SignedAdd,
    Slice,
    Value,
)
from tritflow_hw.netlist.pipeline import Netlist


def count_netlist_flip_flops(netlist: Netlist) -> int:
    """Unread bits are removed. A DSP holds its own registers, and one before each operand."""
    cells = list(netlist.iterate_assignments())
    read_masks: defaultdict[str, int] = defaultdict(int)
    read_counts: Counter[str] = Counter()
    for value in [*(cell.value for cell in cells), *netlist.outputs]:
        for name, mask in _iterate_reads(value):
            read_masks[name] |= mask
            read_counts[name] += 1
    names_in_dsps = set()
    for cell in cells:
        value = cell.value
        if isinstance(value, Multiply) or (isinstance(value, SignedAdd) and value.in_dsp):
            operand_names = {name for name, _ in _iterate_reads(value) if read_counts[name] == 1}
            names_in_dsps |= {cell.output.name, *operand_names}
    register_count = sum(
        read_masks[cell.output.name].bit_count()
        for cell in cells
        if isinstance(cell, Register)
        and (cell.is_duplicate or cell.output.name not in names_in_dsps)
    )
    roms = netlist.memories.values()
    rom_count = sum(len(rom.contents.distinct_columns) for rom in roms if not rom.block_ram)
    phase_stage_count = max((rom.stage + 1 for rom in roms), default=0)
    phase_count = phase_stage_count * (netlist.phase_count - 1).bit_length()
    return register_count + rom_count + phase_count + netlist.latency


def _iterate_reads(value: Value) -> Iterator[tuple[str, int]]:
    """Yield the name of each signal that `value` reads, and a mask of those bits."""
    match value:
        case Signal():
            yield value.name, value.all_ones
        case Slice(signal, lsb, width):
            yield signal.name, 2**width - 1 << lsb
        case OperationBase():
            for operand in value.operands:
                yield from _iterate_reads(operand)
