"""Checks that a build's RTL equals the integer model in every layer, on the faster simulator."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from tritflow_hw.frames import trial_frames
from tritflow_hw.processes import run_tool
from tritflow_sim import icarus
from tritflow_sim.probe import SIMULATOR_LOG, check_logs, write_probe
from tritflow_sim.stimulus import generate_stimulus
from tritflow_sim.traffic import DEFAULT_TRAFFIC, Traffic
from tritflow_sim.verilator import CompileOptions, compile_simulator

_MAIN_SOURCE = f"""
#include "Vtop.h"
#include "Vtop___024root.h"
extern "C" [[gnu::visibility("default")]] void run_testbench(int argc, char** argv) {{
    VerilatedContext context;
    context.threads(1);
    context.fatalOnError(false);
    context.commandArgs(argc, argv);
    Vtop top{{&context}};
    for (top.eval(); !context.gotFinish(); top.eval())
        top.rootp->{icarus.TOP_MODULE}__DOT__aclk ^= 1;
}}
"""
# The probe writes its logs to the working directory, so the library runs in its own process.
_LAUNCHER_SCRIPT = """
import ctypes, sys
arguments = (ctypes.c_char_p * len(sys.argv))(*map(str.encode, sys.argv))
ctypes.CDLL(sys.argv[1]).run_testbench(len(arguments), arguments)
"""


def check_frames_on_verilator(build, network, quantised, traffic=DEFAULT_TRAFFIC):
    """As `icarus.check_frames`, with the same testbench, but with random values in place of X."""
    stimulus = generate_stimulus(build.typed_manifest, quantised, traffic)
    options = CompileOptions(
        main_source=_MAIN_SOURCE,
        optimise=False,
        verilator_flags=(f"-GDATA_WIDTH={8 * stimulus.data.shape[1]}",),
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        sources = *build.sources, write_probe(build, directory), icarus.TESTBENCH
        library = compile_simulator(sources, icarus.TOP_MODULE, options)
        seed_flags = "+verilator+rand+reset+2", f"+verilator+seed+{stimulus.seed + 1}"
        plusargs = *seed_flags, *icarus.write_stimulus(stimulus, directory)
        command = sys.executable, "-IS", "-c", _LAUNCHER_SCRIPT, library, *plusargs
        (directory / SIMULATOR_LOG).write_text(run_tool(command, directory))
        return check_logs(directory, build, network, quantised, stimulus)


def select_frame_checker(build, network):
    """Return Icarus's check, which also detects X, unless Verilator's would finish sooner."""
    manifest = build.typed_manifest
    stimulus = generate_stimulus(manifest, trial_frames(network, 1), DEFAULT_TRAFFIC)
    datapath_count = len(manifest.layers) if manifest.architecture == "dataflow" else 1
    # Fitted to both runs of the seeded networks. Verilator's time is nearly all compilation.
    icarus_seconds = 6e-4 * datapath_count * stimulus.drain_cycles
    verilator_seconds = 1.2 + 0.22 * datapath_count
    return check_frames_on_verilator if verilator_seconds < icarus_seconds else icarus.check_frames


def assert_bit_and_cycle_exact(build, network, seed, *, stress_frame_count=8):
    check_frames = select_frame_checker(build, network)
    run = check_frames(build, network, trial_frames(network, 4, seed))
    assert run.cycles_per_frame == build.manifest["cycles_per_frame"]
    assert run.latency_cycles == build.manifest["latency_cycles"]
    frames = trial_frames(network, stress_frame_count, seed + 1)
    run = check_frames(build, network, frames, Traffic.rough(seed))
    assert np.array_equal(run.logits, network.run(frames))
