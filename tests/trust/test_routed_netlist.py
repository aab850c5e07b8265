"""The routed iCE40 netlist of a bitstream, driven through its pins by the shipped driver."""

import numpy as np
import pytest

from ice40_netlist import write_netlist_sources
from random_networks import create_tiny_network
from simulated_port import SimulatedPort, connect_accelerator
from tritflow import load_model, pretrained
from tritflow.api.compile import compile_model
from tritflow.api.emulate import get_driver_variables
from tritflow.runtime.confidence import classify_logits
from tritflow_hw.deploy.open_bitstream import pack_bitstream, route_board
from tritflow_hw.frames import trial_frames
from tritflow_sim.emulator.standalone.launch import run_on_host
from tritflow_sim.emulator.standalone.pins import BoardSimulator, compile_board
from tritflow_sim.emulator.standalone.terminal import serve_on_terminal

SCRIPT = """
import sys, numpy as np
from tritflow_driver import Accelerator
with Accelerator(timeout=30, check_input=False) as accelerator:  # This runs the self-test.
    np.save(sys.argv[2], accelerator.integer_logits(np.load(sys.argv[1])))
"""


def check_routed_netlist(build, network, directory, frame_count):
    """Check the logits and the LEDs, and return the number of logic cells."""
    design = route_board(build, directory)
    assert pack_bitstream(build, design).stat().st_size > 100_000
    sources = write_netlist_sources(design.netlist, "tritflow_board", directory)
    board = BoardSimulator(build, compile_board(build, sources))
    frames = trial_frames(network, 8 + frame_count, seed=7)[8:]
    paths = [directory / name for name in ("app.py", "frames.npy", "logits.npy")]
    paths[0].write_text(SCRIPT)
    np.save(paths[1], frames)
    with serve_on_terminal(board) as port:
        assert run_on_host(build, list(map(str, paths)), get_driver_variables(port)) == 0
    expected = network.run(network.quantise(frames))
    np.testing.assert_array_equal(np.load(paths[2]), expected)
    class_index = classify_logits(network.real_logits(expected), {})[0][-1]
    assert board.lit_leds == (1 << class_index if network.output_count <= 5 else class_index + 1)
    return design.timing.cells["ICESTORM_LC"]


def test_tiny_network(tmp_path):
    network = create_tiny_network()
    options = {"board": "icebreaker", "architecture": "sequential", "fps": 1000}
    check_routed_netlist(compile_model(network, tmp_path / "b", **options), network, tmp_path, 20)


@pytest.mark.slow
def test_tiny_dataflow_design_with_dsps(tmp_path):
    network = create_tiny_network()
    build = compile_model(network, tmp_path / "b", board="icebreaker", cycles_per_frame=64)
    assert build.manifest["architecture"] == "dataflow" and build.manifest["estimate"]["dsps"]
    check_routed_netlist(build, network, tmp_path, 20)


@pytest.mark.slow
def test_pretrained_model_runs_at_30_frames_per_second_in_1200_cells(tmp_path):
    network = load_model(pretrained.GLASGOW)
    build = compile_model(network, tmp_path / "build", board="icebreaker", fps=30)
    assert check_routed_netlist(build, network, tmp_path, 2) <= 1200

    port = SimulatedPort(BoardSimulator(build, compile_board(build)))
    accelerator, start_cycle = connect_accelerator(build, port), port.board.cycle
    accelerator.integer_logits(trial_frames(network, 20))
    assert 20 * port.board.clock_hz / (port.board.cycle - start_cycle) >= 30
