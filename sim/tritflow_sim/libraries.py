"""The shared libraries that Verilator builds from a design and its C++ drivers."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from cocotb_tools import config

from tritflow_hw.build import Build
from tritflow_sim import probe
from tritflow_sim.verilator import CompileOptions, compile_simulator

# The probe, the top, the core and the layers. Deeper levels would take hundreds of megabytes.
_TRACE_FLAGS = ("--trace-vcd", "--trace-depth", "4")
_HARNESS_SOURCE = Path(__file__).with_name("harness.cpp")
_COCOTB_SOURCES = (
    Path(__file__).with_name("cocotb_entry.cpp"),
    config.share_dir / "lib/verilator/verilator.cpp",
)


def compile_probed_library(build: Build, *, optimise: bool = True, trace: bool = False) -> Path:
    """Return `build` inside the probe, with the entry points of the C++ harness and of cocotb.

    Both testbenches run this library, so a design is compiled once. `trace` adds VCD output.
    """
    drivers = (source.read_text("utf-8") for source in (_HARNESS_SOURCE, *_COCOTB_SOURCES))
    options = CompileOptions(
        main_source="\n".join([f"#define VM_TRACE {trace:d}", *drivers]),
        optimise=optimise,
        verilator_flags=("--vpi", *_TRACE_FLAGS * trace),
        runtime_modules=("verilated_vpi", *("verilated_vcd_c",) * trace),
    )
    with tempfile.TemporaryDirectory(prefix="tritflow-") as directory:
        sources = [*build.sources, probe.write_probe(build, Path(directory))]
        return compile_simulator(sources, probe.TOP_MODULE, options)


def compile_bare_library(
    sources: Sequence[Path], top: str, *, optimise: bool = True, records_activity: bool = False
) -> Path:
    """Return the module `top` with only the C++ harness. `records_activity` adds SAIF output."""
    definitions = "#define RECORDS_ACTIVITY\n" * records_activity
    options = CompileOptions(
        main_source=definitions + _HARNESS_SOURCE.read_text("utf-8"),
        optimise=optimise,
        verilator_flags=("--trace-saif", "--no-trace-params") * records_activity,
        runtime_modules=("verilated_saif_c",) * records_activity,
    )
    return compile_simulator(sources, top, options)
