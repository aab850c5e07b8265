"""Four-state simulation of the front end, and of the netlist that Yosys synthesises from it."""

from pathlib import Path

import pytest

from front_end_reference import create_settings
from tritflow.runtime.spectrogram import create_front_end
from tritflow_hw.codegen.build_directory import write_sources
from tritflow_hw.front_end.codegen import FRONT_END_MODULE, generate_front_end_files
from tritflow_hw.front_end.design import FrontEndDesign
from tritflow_hw.processes import run_tool
from tritflow_hw.target.board import load_board
from tritflow_hw.toolchain.discovery import find_tool
from tritflow_hw.toolchain.yosys import run_yosys
from tritflow_ir.detector_ports import generate_trial_samples, pack_samples

RADARS = {"cw": {}, "fmcw": {"chirp_length": 6, "range_gate": (1, 2)}}


@pytest.mark.parametrize("radar", RADARS)
@pytest.mark.parametrize("board", [None, pytest.param("pynq-z2", marks=pytest.mark.slow)])
def test_front_end_equals_model_with_unknown_initial_state(tmp_path, radar, board):
    settings = create_settings(60, size=(10, 3), seconds=0.7, max_doppler=25, **RADARS[radar])
    front_end, device = create_front_end(settings, 60), load_board(board or "generic").device
    files = generate_front_end_files(FrontEndDesign(front_end, 1, device))
    # Yosys has no model of the block RAM.
    files = {name: text.replace('_style = "block"', "") for name, text in files.items()}
    sources = [tmp_path / name for name in write_sources(files, tmp_path)]
    if board:
        synthesis = f"{device.family.synthesis_flow.yosys_command} -nobram -top {FRONT_END_MODULE}"
        run_yosys(sources, f"{synthesis}; splitnets; write_verilog -noattr netlist.v", tmp_path)
        cells = find_tool("yosys").resolve().parents[1] / "share/yosys/xilinx/cells_sim.v"
        sources = [cells, tmp_path / "netlist.v"]

    signals = generate_trial_samples(front_end, front_end.span * front_end.samples_per_chirp)
    iverilog, top = find_tool("iverilog"), "front_end_testbench"
    options = "-g2012", "-s", top, f"-P{top}.SAMPLE_COUNT={signals.shape[1]}", "-o", "testbench"
    run_tool([iverilog, *options, *sources, Path(__file__).with_name(f"{top}.sv")], tmp_path)
    for samples in signals:
        (tmp_path / "samples.hex").write_text(pack_samples(samples)[:, ::-1].tobytes().hex("\n", 4))
        output = run_tool([iverilog.with_name("vvp"), "-n", "testbench"], tmp_path)
        expected = front_end.run(samples, 1)
        assert output.split() == [*map(str, expected.frames.ravel()), str(int(expected.active[0]))]
