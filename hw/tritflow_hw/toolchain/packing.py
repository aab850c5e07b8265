"""Bounds how tightly a synthesised netlist packs into slices."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from tritflow_hw.integers import ceil_div
from tritflow_hw.target.device import SliceLayout, SynthesisFlow

_FLIP_FLOP_DATA_PORTS = frozenset({"D", "DI", "Q"})

type Cells = Collection[Mapping[str, Any]]  # As in Yosys's JSON netlist.


class Packing(NamedTuple):
    """`slices` is None for a family whose flow has no `slice_layout`."""

    control_sets: int
    slices: int | None


def compute_packing(cells: Cells, flow: SynthesisFlow) -> Packing:
    """A control set is one combination of a clock, an enable and a synchronous set or reset."""
    flip_flops_by_control_set = Counter(
        frozenset(
            ("SR" if port in ("S", "R") else port, *nets)
            for port, nets in cell["connections"].items()
            if port not in _FLIP_FLOP_DATA_PORTS
        )
        for cell in cells
        if cell["type"] in flow.flip_flops_per_cell
    )
    if (layout := flow.slice_layout) is None:
        return Packing(len(flip_flops_by_control_set), None)
    register_slices = sum(
        ceil_div(count, layout.flip_flop_count) for count in flip_flops_by_control_set.values()
    )
    logic_slices = _count_logic_slices(cells, flow, layout)
    return Packing(len(flip_flops_by_control_set), max(logic_slices, register_slices))


def _count_logic_slices(cells: Cells, flow: SynthesisFlow, layout: SliceLayout) -> int:
    """A carry cell takes a slice, with the LUTs that drive it. The other LUTs pack perfectly."""
    carry_cells = [cell for cell in cells if cell["type"] == layout.carry_cell]
    propagate_nets = {net for cell in carry_cells for net in cell["connections"]["S"]}
    other_luts = sum(
        flow.luts_per_cell.get(cell["type"], 0)
        for cell in cells
        if propagate_nets.isdisjoint(
            net for port in ("O", "O6") for net in cell["connections"].get(port, ())
        )
    )
    return len(carry_cells) + ceil_div(other_luts, layout.lut_count)
