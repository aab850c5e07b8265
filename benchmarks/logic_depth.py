"""The LUTs on the longest path between registers, in a 7-series netlist from Yosys."""

from functools import cache
from graphlib import TopologicalSorter

_WIRE_CELLS = "MUXF7", "MUXF8"  # They and the carry chain are inside a slice, and add no level.


def count_logic_levels(cells):
    """A read of distributed RAM is a level too. DSPs and block RAMs end a path."""
    sources_by_net, levels_by_net = {}, {}
    for cell in cells:
        for net, sources, level_count in _generate_arcs(cell):
            sources_by_net[net], levels_by_net[net] = sources, level_count
    depths = {}
    for net in TopologicalSorter(sources_by_net).static_order():
        depth = max((depths[source] for source in sources_by_net.get(net, ())), default=0)
        depths[net] = depth + levels_by_net.get(net, 0)
    return max(depths.values(), default=0)


def _generate_arcs(cell):
    """Yield each combinational output's net, the nets that it depends on, and its levels."""
    kind, nets = cell["type"], cell["connections"]
    if kind == "LUT6_2":  # Input I5 is tied high, so each output has its own half of the table.
        table = cell["parameters"]["INIT"].zfill(64)
        for port, half in ("O6", table[:32]), ("O5", table[32:]):
            for net in nets.get(port, ()):
                yield net, [nets[f"I{index}"][0] for index in _list_used_inputs(half)], 1
    elif kind.startswith("LUT") or kind in ("INV", *_WIRE_CELLS):
        sources = [bits[0] for port, bits in nets.items() if port != "O"]
        yield nets["O"][0], sources, int(kind not in _WIRE_CELLS)
    elif kind == "CARRY4":
        for port in "O", "CO":
            for index, net in enumerate(nets.get(port, ())):
                lower_bits = nets["S"][: index + 1] + nets["DI"][: index + (port == "CO")]
                yield net, lower_bits + nets["CI"] + nets["CYINIT"], 0
    elif kind in ("RAM32M", "RAM64M"):
        for letter in "ABCD":
            for net in nets.get(f"DO{letter}", ()):
                yield net, nets[f"ADDR{letter}"], 1


@cache
def _list_used_inputs(table):
    """`table` is a string of 32 bits."""
    return [i for i in range(5) if any(table[row] != table[row ^ 1 << i] for row in range(32))]
