"""Writes the Vitis HLS project, runs its C simulation, and finds the synthesis command."""

import ctypes
import io
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from queue import SimpleQueue

import numpy as np
from hls4ml.model import ModelGraph
from hls4ml.model.optimizer.passes.stamp import MakeStamp
from hls4ml.writer import VitisWriter

from tritflow_common.progress import Progress
from tritflow_hw.frames import trial_frames
from tritflow_hw.hls.extension import HEADER
from tritflow_hw.hls.graph import PROJECT_NAME, create_model_graph
from tritflow_hw.processes import create_tool_pool, get_core_count, run_tool
from tritflow_hw.target.board import Board
from tritflow_ir.network import Network
from tritflow_ir.types import Integers

_TESTBENCH_FRAME_COUNT = 4
# Without -fno-gnu-unique, copies of the library would share the layers' static variables.
_COMPILER = (
    "g++",
    "-std=c++14",
    "-O1",
    "-fPIC",
    "-fno-gnu-unique",
    "-shared",
    "-Ifirmware/ap_types",
)
_VITIS_COMMANDS = {
    "vitis-run": ("--mode", "hls", "--tcl", "build_prj.tcl"),
    "vitis_hls": ("-f", "build_prj.tcl"),
}
# hls4ml's layers count pixels in static variables, which Vitis does not reset by default.
_RESET_STATE = "config_rtl -reset state\n"
_BUILD_OPTIONS = "reset 1 csim 0 synth 1 cosim 0 validation 0 export 0 vsynth 0 fifo_opt 0"


class _ProjectWriter(VitisWriter):
    def write_yml(self, model: ModelGraph) -> None:
        """Write a relocatable configuration. The base method spends seconds importing Keras."""
        config = json.dumps(model.config.config | {"OutputDir": "."}, indent=2, default=int)
        Path(model.config.get_output_dir(), "hls4ml_config.yml").write_text(config + "\n")


def write_project(network: Network, directory: Path, board: Board) -> None:
    """Write a relocatable project into the empty `directory`."""
    period_ns = round(1000 / board.clock_mhz, 3)
    model = create_model_graph(
        network, output_dir=str(directory), part=board.device.part, clock_period=period_ns
    )
    with redirect_stdout(io.StringIO()):
        MakeStamp().transform(model)
        _ProjectWriter().write_hls(model)
    shutil.copy(HEADER, directory / "firmware/nnet_utils")
    (directory / "build_opt.tcl").write_text(f"array set opt {{{_BUILD_OPTIONS}}}\n")
    script = directory / "build_prj.tcl"
    before, anchor, after = script.read_text().partition("create_clock")
    script.write_text(before + _RESET_STATE + anchor + after)

    frames = trial_frames(network, _TESTBENCH_FRAME_COUNT)
    np.savetxt(directory / "tb_data/tb_input_features.dat", frames.reshape(len(frames), -1), "%d")
    np.savetxt(directory / "tb_data/tb_output_predictions.dat", network.run(frames), "%d")


@contextmanager
def open_c_simulation(
    directory: Path, network: Network
) -> Iterator[Callable[[Integers], Iterator[Integers]]]:
    """Compile a project's C++. Yield a function from frames to their logits.

    The frames are quantised, and are distributed across the cores.
    """
    with tempfile.TemporaryDirectory(prefix="tritflow-hls-") as temporary_directory:
        # The library embeds the path of the weights, so it is compiled from a copy.
        project_copy = shutil.copytree(directory, Path(temporary_directory, PROJECT_NAME))
        library_path = _compile_library(project_copy)
        idle_libraries: SimpleQueue[ctypes.CDLL] = SimpleQueue()
        # Layers keep state in static variables, so each worker needs its own copy of the library.
        for index in range(get_core_count()):
            library_copy = shutil.copy(library_path, Path(temporary_directory, f"worker{index}.so"))
            idle_libraries.put(ctypes.CDLL(str(library_copy)))

        def run_frame(frame: Integers) -> Integers:
            pixels, logits = np.ascontiguousarray(frame, np.float64), np.empty(network.output_count)
            library = idle_libraries.get()
            library[f"{PROJECT_NAME}_double"](pixels.ctypes, logits.ctypes)
            idle_libraries.put(library)
            return logits.astype(np.int64)

        with create_tool_pool() as pool:
            yield lambda quantised: pool.map(run_frame, quantised)


def _compile_library(directory: Path) -> Path:
    """Build what the project's `build_lib.sh` does, in half of the time and with equal speed.

    That script parses the headers once per source file, as C++23, and optimises with -O3.
    """
    weights_literal = json.dumps(str(directory / "firmware/weights"), ensure_ascii=False)
    sources = "-include", f"firmware/{PROJECT_NAME}.cpp", f"{PROJECT_NAME}_bridge.cpp"
    library_path = directory / "simulation.so"
    command = *_COMPILER, f"-DWEIGHTS_DIR={weights_literal}", *sources, "-o", library_path
    with Progress("Compiling the C simulation"):
        run_tool(command, directory)
    return library_path


def find_vitis_command() -> list[str] | None:
    """Return the command that synthesises the current directory, if Vitis HLS is on `PATH`."""
    commands = (
        [name, *arguments] for name, arguments in _VITIS_COMMANDS.items() if shutil.which(name)
    )
    return next(commands, None)
