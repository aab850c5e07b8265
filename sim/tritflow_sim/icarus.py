"""The four-state testbench. With no C++ to compile, it is also the fastest for tiny designs."""

import tempfile
from functools import lru_cache
from pathlib import Path

import numpy as np

from tritflow_hw.build import Build
from tritflow_hw.processes import run_tool
from tritflow_hw.toolchain.discovery import find_tool
from tritflow_ir.network import Network
from tritflow_ir.types import Integers
from tritflow_sim.probe import SIMULATOR_LOG, check_logs, write_probe
from tritflow_sim.stimulus import Stimulus, generate_stimulus
from tritflow_sim.traffic import DEFAULT_TRAFFIC, RunResult, Traffic

TESTBENCH = Path(__file__).with_name("icarus_testbench.sv")
TOP_MODULE = "tritflow_icarus_testbench"
_PROGRAM = "testbench.vvp"


def check_frames(
    build: Build, network: Network, quantised: Integers, traffic: Traffic = DEFAULT_TRAFFIC
) -> RunResult:
    """Run frames on Icarus, and compare every layer's stream and the logits with `network`.

    Raises `SimulationError` for a wrong value, an X output, a protocol violation or a deadlock.
    """
    stimulus = generate_stimulus(build.typed_manifest, quantised, traffic)
    with tempfile.TemporaryDirectory(prefix="tritflow-") as temporary_directory:
        directory = Path(temporary_directory)
        sources = *build.sources, write_probe(build, directory), TESTBENCH
        contents = tuple((source.name, source.read_bytes()) for source in sources)
        program = _compile_testbench(contents, data_width=8 * stimulus.data.shape[1])
        (directory / _PROGRAM).write_bytes(program)
        vvp = find_tool("iverilog").with_name("vvp")
        log = run_tool([vvp, "-n", _PROGRAM, *write_stimulus(stimulus, directory)], directory)
        (directory / SIMULATOR_LOG).write_text(log, encoding="utf-8")
        return check_logs(directory, build, network, quantised, stimulus)


def write_stimulus(stimulus: Stimulus, directory: Path) -> list[str]:
    """Write the files that `TESTBENCH` reads, and return its plusargs."""
    last = stimulus.inputs["last"].astype(np.uint8)[:, None]
    input_columns = _encode_pauses(stimulus.inputs), last, stimulus.data[:, ::-1]
    _write_hex(directory / "inputs.hex", *input_columns)
    _write_hex(directory / "outputs.hex", _encode_pauses(stimulus.outputs))
    return [
        f"+output_count={len(stimulus.outputs)}",
        f"+reset_cycle={stimulus.reset_cycle}",
        f"+drain_cycles={stimulus.drain_cycles}",
        f"+timeout_cycles={stimulus.timeout_cycles}",
    ]


@lru_cache(maxsize=1)
def _compile_testbench(sources: tuple[tuple[str, bytes], ...], *, data_width: int) -> bytes:
    """Return the vvp program for `sources`, which are file names and their contents."""
    flags = "-g2012", "-s", TOP_MODULE, f"-P{TOP_MODULE}.DATA_WIDTH={data_width}", "-o", _PROGRAM
    with tempfile.TemporaryDirectory(prefix="tritflow-") as temporary_directory:
        directory = Path(temporary_directory)
        for name, content in sources:
            (directory / name).write_bytes(content)
        run_tool([find_tool("iverilog"), *flags, *dict(sources)], directory)
        return (directory / _PROGRAM).read_bytes()


def _encode_pauses(beats: np.ndarray) -> Integers:
    return beats["pause"].astype(">u4")[:, None].view(np.uint8)


def _write_hex(path: Path, *columns: Integers) -> None:
    table = np.hstack(columns)
    path.write_text(table.tobytes().hex("\n", table.shape[1]) + "\n", encoding="ascii")
