"""Converts nextpnr's routed iCE40 netlist to Verilog that instantiates Yosys's cell models."""

import json
import re
from collections import defaultdict
from pathlib import Path

from tritflow_hw.toolchain.discovery import find_tool

# nextpnr's hard blocks have a port for each bit, where Yosys's models have vectors.
_HARD_BLOCK_MODELS = {
    "ICESTORM_RAM": "SB_RAM40_4K",
    "ICESTORM_SPRAM": "SB_SPRAM256KA",
    "ICESTORM_DSP": "SB_MAC16",
}
# An input that is not routed reads 0, except for these clock enables.
_PULLED_UP_PORTS = {"CEN", "CE", "RCLKE", "WCLKE"}
_PLAIN_INPUT, _PLAIN_OUTPUT = 0b000001, 0b011001  # SB_IO's PIN_TYPE, without registers.


def write_netlist_sources(netlist: Path, top: str, output_directory: Path) -> list[Path]:
    [module] = json.loads(netlist.read_bytes())["modules"].values()
    ports, cells = module["ports"], module["cells"].values()
    nets = {bit for cell in cells for bits in cell["connections"].values() for bit in bits}
    declarations = (
        f"{port['direction']} wire [{len(port['bits']) - 1}:0] {name}"
        for name, port in ports.items()
    )
    lines = [f"module {top}({', '.join(declarations)});"]
    lines += [f"wire n{net};" for net in sorted(nets)]
    for name, port in ports.items():
        pins = _concatenate([f"n{bit}" for bit in port["bits"]])
        target, source = (pins, name) if port["direction"] == "input" else (name, pins)
        lines.append(f"assign {target} = {source};")
    lines += [_format_cell(cell, f"cell{index}") for index, cell in enumerate(cells)]
    path = output_directory / "routed.v"
    path.write_text("\n".join([*lines, "endmodule", ""]))
    return [_write_cell_models(output_directory), path]


def _write_cell_models(output_directory: Path) -> Path:
    """Verilator rejects the models' tests for a floating input, and this netlist has none."""
    source = find_tool("yosys").resolve().parents[1] / "share/yosys/ice40/cells_sim.v"
    path = output_directory / source.name
    path.write_text(re.sub(r"\w+ === 1'bz", "1'b0", source.read_text()))
    return path


def _format_cell(cell: dict, instance_name: str) -> str:
    parameters, connections = dict(cell["parameters"]), cell["connections"]
    if cell["type"] == "SB_IO":
        target, source = {
            _PLAIN_INPUT: ("D_IN_0", "PACKAGE_PIN"),
            _PLAIN_OUTPUT: ("PACKAGE_PIN", "D_OUT_0"),
        }[int(parameters["PIN_TYPE"], 2)]
        return f"assign n{connections[target][0]} = n{connections[source][0]};"
    if cell["type"] == "ICESTORM_RAM":
        assert parameters.pop("NEG_CLK_R") == parameters.pop("NEG_CLK_W") == "0"

    lines, vectors = [], defaultdict(dict)
    for port, bits in connections.items():
        match = re.fullmatch(r"(.+)_(\d+)", port)
        name, index = (match[1], int(match[2])) if match else (port, 0)
        if bits:
            vectors[name][index] = f"n{bits[0]}"
        elif cell["port_directions"][port] == "input":
            vectors[name][index] = f"1'b{port in _PULLED_UP_PORTS:d}"
        else:
            vectors[name][index] = f"{instance_name}_{port}"
            lines.append(f"wire {instance_name}_{port};")
    model = _HARD_BLOCK_MODELS.get(cell["type"], cell["type"])
    overrides = ", ".join(f".{name}({len(bits)}'b{bits})" for name, bits in parameters.items())
    port_list = ", ".join(
        f".{name}({_concatenate([bits[index] for index in range(len(bits))])})"
        for name, bits in vectors.items()
    )
    return " ".join([*lines, f"{model} #({overrides}) {instance_name}({port_list});"])


def _concatenate(bits: list[str]) -> str:
    return f"{{{', '.join(reversed(bits))}}}" if len(bits) > 1 else bits[0]
