"""Four-state gate-level simulation of the netlist that Yosys synthesises from the RTL."""

import pytest

from random_networks import create_perceptron, create_tiny_network
from tritflow.api.compile import compile_model
from tritflow_hw.build import Build
from tritflow_hw.frames import trial_frames
from tritflow_hw.target.families.xilinx import ZYNQ_7000
from tritflow_hw.toolchain.discovery import find_tool
from tritflow_hw.toolchain.yosys import run_yosys
from tritflow_sim.icarus import check_frames
from tritflow_sim.traffic import Traffic


@pytest.mark.parametrize(
    ("network", "expected_names"),
    [
        (create_tiny_network(), ("CARRY4", "DSP48E1", "LUT6_2")),
        (create_perceptron(inputs=9, widths=(12, 3)), ("lookup", "stage0_rom_part0_table")),
    ],
    ids=["adder graphs", "truth tables"],
)
def test_synthesised_netlist_equals_the_integer_model(tmp_path, network, expected_names):
    build = compile_model(network, tmp_path / "build", cycles_per_frame=12)
    for source in build.sources:  # Yosys has no model of the block RAM.
        source.write_text(source.read_text().replace(".BLOCK_RAM(1'b1)", ".BLOCK_RAM(1'b0)"))
    synthesis = ZYNQ_7000.synthesis_flow.yosys_command
    script = f"{synthesis} -top {build.top}; splitnets; write_verilog -noattr netlist.v"
    run_yosys(build.sources, script, tmp_path)
    text = (tmp_path / "netlist.v").read_text()
    assert all(name in text for name in expected_names)

    cells = find_tool("yosys").resolve().parents[1] / "share/yosys/xilinx/cells_sim.v"
    changes = {"sources": [str(cells), "netlist.v"], "layers": []}
    netlist = Build(tmp_path, build.typed_manifest.model_copy(update=changes))
    frames = trial_frames(network, 8)
    run = check_frames(netlist, network, frames)
    assert run.cycles_per_frame == build.manifest["cycles_per_frame"]
    assert run.latency_cycles == build.manifest["latency_cycles"]
    check_frames(netlist, network, frames, Traffic.rough())
