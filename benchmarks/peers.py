"""The reference network on the Glasgow frames, in one run, by wall time with every core allowed.
Compiling and loading are excluded on both sides, and every logit is checked against the integer
model. The RTL takes 1,024 cycles per frame. hls4ml's C simulation is that of `tritflow hls`.
qonnx is timed at batch sizes from 1 to 512. `tritflow sim` is the whole command with no data set,
on RTL that is not in the simulator cache. It is the faster of two runs, as the first may compile
Verilator's runtime and Python's bytecode. Commit acdf816 simulates its own build of the model.
"""

import os
import sys
import tracemalloc
import uuid

import numpy as np
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.change_batchsize import ChangeBatchSize
from qonnx.transformation.infer_shapes import InferShapes

from benchmarks.measurement import (
    ROOT,
    Measurement,
    extract_release,
    get_shared_path,
    measure_process,
    measure_seconds,
)
from tests.random_networks import create_tiny_network
from tritflow.api.compile import compile_model
from tritflow.data import load_dataset
from tritflow.modelfile import load_model, save_model
from tritflow_hw.frames import trial_frames
from tritflow_hw.hls.project import open_c_simulation, write_project
from tritflow_hw.target.board import DEFAULT_BOARD, load_board
from tritflow_sim.harness import run_frames

TITLE = "Simulation speed, beside the peers"

_RATE_UNIT = "frames/s"
_COMMAND = sys.executable, "-c", "import sys, tritflow.cli; sys.exit(tritflow.cli.main())"


def run_benchmark(directory, is_trial):
    if is_trial:
        model, network = directory / "tiny.onnx", create_tiny_network()
        save_model(network, model)
        frames = trial_frames(network, 16)
    else:
        model = get_shared_path("models/reference.onnx")
        network = load_model(model)
        frames = network.quantise(load_dataset(get_shared_path("data/glasgow.npz")).x)
    expected_logits = network.run(frames)

    def measure_frame_rate(run, count):
        """Return frames per second, after checking the logits of a first call."""
        if not np.array_equal(run(frames[:count]), expected_logits[:count]):
            raise AssertionError("the logits differ from the integer model's")
        return len(frames[:count]) / measure_seconds(lambda: run(frames[:count]))

    build = compile_model(network, directory / "build", cycles_per_frame=1_024)
    rtl_rate = measure_frame_rate(lambda batch: run_frames(build, batch).logits, len(frames))
    write_project(network, directory / "hls", load_board(DEFAULT_BOARD))
    with open_c_simulation(directory / "hls", network) as run:
        hls = measure_frame_rate(lambda batch: list(run(batch)), 96)
    yield Measurement("RTL in Verilator", rtl_rate, _RATE_UNIT, note=f"{len(frames):,} frames")
    yield Measurement("hls4ml's C simulation", hls, _RATE_UNIT)
    yield Measurement("RTL over C simulation", rtl_rate / hls, "x", at_least=30)
    yield from _compare_sim_with_release(model, directory, is_trial)

    sizes = [size for size in (1, 8, 32, 64, 128, 256, 512) if size <= len(frames)]
    qonnx = {
        size: measure_frame_rate(_create_qonnx_runner(model, network, size), size) for size in sizes
    }
    best_size, integer_rate = (
        max(qonnx, key=qonnx.get),
        measure_frame_rate(network.run, len(frames)),
    )
    yield Measurement("The integer model", integer_rate, _RATE_UNIT)
    yield Measurement("qonnx's executor, one frame at a time", qonnx[1], _RATE_UNIT)
    yield Measurement(
        "qonnx's executor at its best", qonnx[best_size], _RATE_UNIT, note=f"batches of {best_size}"
    )
    yield Measurement(
        "The integer model over qonnx's best", integer_rate / qonnx[best_size], "x", at_least=2
    )
    for batch in frames, np.tile(frames, (10, 1, 1, 1)):
        name = f"The integer model's working memory for {len(batch):,} frames"
        yield Measurement(name, _measure_peak_megabytes(network.run, batch), "MB")


def _compare_sim_with_release(model, directory, is_trial):
    def measure_sim(root):
        packages = (str(root / name) for name in ("sw", "hw", "sim", "constraints"))
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(packages),
            "PYTHONPYCACHEPREFIX": str(directory / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        build = directory / f"sim-{root.name}"
        options = "-o", build, "--cycles-per-frame", 1_024
        measure_process(*_COMMAND, "compile", model, *options, env=environment)
        source = min(build.glob("rtl/*.sv"))
        times = []
        for _ in range(1 if is_trial else 2):
            with source.open("a", encoding="utf-8") as file:
                print(f"// {uuid.uuid4()}", file=file)  # The cache's key is the RTL's content.
            times.append(measure_process(*_COMMAND, "sim", build, env=environment).seconds)
        return min(times)

    # A trial's model is in today's format, which the release cannot read.
    current, released = map(measure_sim, (ROOT, ROOT if is_trial else extract_release(directory)))
    yield Measurement("`tritflow sim` of a new design", current, "s")
    yield Measurement("The release's `tritflow sim`", released, "s")
    yield Measurement("`sim` speed over the release's", released / current, "x", at_least=2)


def _create_qonnx_runner(model, network, batch_size):
    graph = ModelWrapper(str(model)).transform(ChangeBatchSize(batch_size)).transform(InferShapes())

    def run(frames):
        inputs = {graph.graph.input[0].name: np.moveaxis(frames, 3, 1).astype(np.float32)}
        (logits,) = execute_onnx(graph, inputs).values()
        return np.rint((logits - network.output_offset) / network.output_scale)

    return run


def _measure_peak_megabytes(function, argument):
    tracemalloc.start()
    function(argument)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 2**20
