"""Runs the cocotb testbench on Verilator, checks every stream, and records waveforms of faults."""

import json
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import find_libpython
import numpy as np
from cocotb_tools import config

from tritflow_common.errors import TritflowError
from tritflow_common.files import atomic_file
from tritflow_common.progress import Progress
from tritflow_hw.build import Build
from tritflow_hw.processes import run_tool
from tritflow_ir.network import Network
from tritflow_ir.types import Integers
from tritflow_sim import probe
from tritflow_sim.libraries import compile_probed_library
from tritflow_sim.stimulus import DROPPED_FRAME_MARKER, Stimulus, generate_stimulus
from tritflow_sim.traffic import SimulationError, Traffic
from tritflow_sim.verilator import compile_program

_LAUNCHER_SOURCE = Path(__file__).with_name("cocotb_launcher.cpp")
_CYCLES_AFTER_FAULT = 16
_PROGRESS_SECONDS = 0.5
_MIN_CYCLES_TO_OPTIMISE = 2**17


def prepare_cocotb() -> None:
    """Do the set-up of `check_streams` that depends on no design, so that it can overlap a wait."""
    compile_program(_LAUNCHER_SOURCE)
    _find_python_library()


def check_streams(
    build: Build,
    network: Network,
    quantised: Integers,
    traffic: Traffic,
    waveform: Path,
    first_frame_index: int = 0,
) -> None:
    """Compare every layer's stream and the logits with `network`, beat by beat.

    A fault raises `SimulationError`, after the same run has been recorded in `waveform` (VCD).
    Its message numbers the frames from `first_frame_index`. `traffic.reset` is not applied.
    """
    stimulus = generate_stimulus(build.typed_manifest, quantised, traffic)
    pause_cycles = int(stimulus.inputs["pause"].sum() + stimulus.outputs["pause"].sum())
    frame_cycles = 2 * (len(stimulus.is_complete) + 1) * stimulus.drain_cycles
    max_cycles = pause_cycles + frame_cycles + 4 * len(stimulus.outputs) + 100
    with tempfile.TemporaryDirectory(prefix="tritflow-") as temporary_directory:
        directory = Path(temporary_directory)
        _run_simulator(build, stimulus, directory, max_cycles, trace=False)
        try:
            result = probe.check_logs(
                directory, build, network, quantised, stimulus, first_frame_index
            )
            _check_packets(
                json.loads((directory / "packets.json").read_bytes()), result.logits, stimulus
            )
        except SimulationError as error:
            _run_simulator(
                build, stimulus, directory, error.cycle + _CYCLES_AFTER_FAULT, trace=True
            )
            with atomic_file(waveform) as target:
                shutil.move(directory / "dump.vcd", target)
            raise SimulationError(f"{error}; see {waveform}", error.cycle) from None


def _check_packets(packets: list[list[int]], logits: Integers, stimulus: Stimulus) -> None:
    """Check that cocotbext-axi's sink received the `logits` that the probe logged."""
    words = np.full(len(stimulus.outputs), DROPPED_FRAME_MARKER)
    words[stimulus.is_logit] = logits.ravel()
    expected = np.split(words % 2**32, np.flatnonzero(stimulus.outputs["last"])[:-1] + 1)
    if packets != [packet.tolist() for packet in expected]:
        raise SimulationError("cocotbext-axi received other packets than the probe logged", 0)


def _run_simulator(
    build: Build, stimulus: Stimulus, directory: Path, max_cycles: int, *, trace: bool
) -> None:
    # A run without a trace shares the C++ harness's library, which is always optimised.
    optimise = not trace or stimulus.drain_cycles > _MIN_CYCLES_TO_OPTIMISE
    library = compile_probed_library(build, optimise=optimise, trace=trace)
    _write_stimulus(directory / "stimulus.json", stimulus, max_cycles)
    (directory / "packets.json").unlink(missing_ok=True)
    seed_flags = "+verilator+rand+reset+2", f"+verilator+seed+{stimulus.seed + 1}"
    # The run continues after an overflow check's $error, but its exit status is then 1.
    flags = *seed_flags, f"+verilator+error+limit+{2**30}", *["--trace"] * trace
    command: list[str | Path] = [compile_program(_LAUNCHER_SOURCE), library, *flags]
    try:
        with _show_progress(directory, len(stimulus.inputs)):
            log = run_tool(
                command, directory, env=_create_environment(), name="the cocotb testbench"
            )
    except TritflowError as error:
        if not probe.OVERFLOW_REPORT.search(log := str(error)):
            raise
    (directory / probe.SIMULATOR_LOG).write_text(log, encoding="utf-8")
    if not (directory / "packets.json").exists():
        raise TritflowError(f"the cocotb testbench stopped early:\n{log[-2000:]}")


def _write_stimulus(path: Path, stimulus: Stimulus, max_cycles: int) -> None:
    """Write JSON, as the simulator's Python starts sooner without NumPy."""
    batches = np.split(stimulus.data, np.flatnonzero(stimulus.inputs["last"])[:-1] + 1)
    content = {
        "batches": [batch.tobytes().hex() for batch in batches],
        "input_pauses": stimulus.inputs["pause"].tolist(),
        "output_pauses": stimulus.outputs["pause"].tolist(),
        "tail_cycles": stimulus.tail_cycles,
        "max_cycles": max_cycles,
    }
    path.write_text(json.dumps(content), encoding="utf-8")


@contextmanager
def _show_progress(directory: Path, beat_count: int) -> Iterator[None]:
    is_finished = threading.Event()

    def poll_log() -> None:
        with Progress("cocotb", beat_count, "beats") as progress:
            while not is_finished.wait(_PROGRESS_SECONDS):
                progress.completed = probe.count_logged_inputs(directory)

    thread = threading.Thread(target=poll_log)
    thread.start()
    try:
        yield
    finally:
        is_finished.set()
        thread.join()


@cache
def _find_python_library() -> str:
    library: str | None = find_libpython.find_libpython()
    if not library:
        raise TritflowError("cocotb needs Python's shared library; install libpython3")
    return library


def _create_environment() -> dict[str, str]:
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith("COCOTB_")},
        "GPI_USERS": f"{_find_python_library()};{config.pygpi_entry_point()}",
        "TRITFLOW_COCOTB_LIBRARY": str(config.lib_name_path("vpi", "verilator")),
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(sys.path),
        "COCOTB_TOPLEVEL": probe.TOP_MODULE,
        "COCOTB_TEST_MODULES": "tritflow_sim.cocotb_test",
        "COCOTB_TRUST_INERTIAL_WRITES": "1",
        "COCOTB_LOG_LEVEL": "WARNING",
        "COCOTB_REWRITE_ASSERTION_FILES": "",
    }
