"""Wall time and peak memory of whole commands, start-up included, with the tools already fetched.
API calls are timed in a running process: the best of three, or once if that takes half a second. A
function that is all of a command, such as `simulate`, is timed as that command.

"By model size" compares the reference topology, with random weights, to one with ten times its
weights. "By design size" compares one with a tenth of its weights to the reference. "By frames"
compares 200 simulated frames to 2,000, and "by recordings" 2 simulated recordings to 20.

`flash` needs a board, and `bitstream` for an AMD part needs Vivado, so they are not timed. Other
sections time `synth --route`, the ECP5 and Gowin bitstreams, images and long recordings.
"""

import uuid
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from brevitas.nn import QuantConv2d, QuantIdentity, QuantReLU

import tritflow
from benchmarks.measurement import Measurement, measure_command, measure_seconds
from benchmarks.transfer import train_float_model
from tests.random_networks import create_reference_like_network
from tritflow.training import TernaryWeights
from tritflow_hw.build import Build
from tritflow_hw.toolchain.discovery import find_tool
from tritflow_ir.ops import Conv
from tritflow_sim.emulator.environment import DEFAULT_RELEASE, get_pynq_python

TITLE = "Commands and API calls"


class Size(NamedTuple):
    """The layer widths of the two models, and the amounts of data."""

    model_widths: tuple[int, ...]
    design_widths: tuple[int, ...]
    frame_count: int
    recording_count: int


_SIZES = {
    "Small": Size((16, 32, 32), (2, 6, 8), 200, 2),
    "Ten times": Size((56, 128, 128), (16, 32, 32), 2_000, 20),
}
_TRIAL_SIZES = {"Small": Size((1, 1), (1, 1), 50, 1)}

# Each row's arguments, in the directory of its size. Later commands read earlier outputs.
UNSCALED_COMMANDS = {
    "`--help`": "--help",
    "`tools`": "tools",
    "`dataset` of the built-in example": "dataset",
}
COMMANDS = {
    "`example`, by recordings": "example -o recordings --people {recording_count}",
    "`dataset`, by recordings": "dataset recordings -o windows.npz",
    "`dataset`, by frames": "dataset data.npz -o copy.npz",
    "`train` for 3 epochs, by frames": "train data.npz -o trained.onnx --arch reference --epochs 3",
    "`train --init` for 3 epochs, by frames": (
        "train data.npz -o tuned.onnx --init trained.onnx --epochs 3"
    ),
    "`crossval` of 2 folds for 3 epochs, by frames": (
        "crossval data.npz --arch reference --epochs 3 --folds 2"
    ),
    "`compile`, by model size": "compile model.onnx -o build",
    "`compile` of an engine, by model size": (
        "compile model.onnx -o engine --architecture sequential"
    ),
    "`compile --loadable`, by model size": "compile model.onnx -o loadable --loadable",
    "`compile --input samples`, by model size": "compile radar.onnx -o detector --input samples",
    "`compile`, by design size": "compile design.onnx -o design",
    "`compile` for an iCE40, by design size": "compile design.onnx -o ice40 --board icebreaker",
    "`explore`, by model size": "explore model.onnx",
    "`hls`, by model size": "hls model.onnx -o hls --no-synth",
    "`sim` of a new design, by model size": "sim build",
    "`sim` again, by model size": "sim build",
    "`sim` on data, by frames": "sim ../Small/build data.npz",
    "`synth`, by design size": "synth design",
    "`bitstream` for an iCE40, by design size": "bitstream ice40",
    "`emulate` after `sim`, by model size": "emulate build",
    "`predict` one frame, by model size": "predict model.onnx frame.npy",
    "`predict` one frame on RTL, by model size": "predict build frame.npy",
    "`predict`, by frames": "predict ../Small/model.onnx data.npz",
    "`predict`, by recordings": "predict ../Small/radar.onnx recordings",
    "`evaluate`, by frames": "evaluate ../Small/model.onnx data.npz",
    "`evaluate` on RTL, by frames": "evaluate ../Small/build data.npz",
    "`evaluate` of events, by recordings": "evaluate ../Small/radar.onnx recordings",
    "`report`, by model size": "report build -o report.html",
    "`report` with data, by frames": "report ../Small/build data.npz -o report.html",
    "`make report`, by design size": "make report MODEL=design.onnx",
    "`make report` again, by design size": "make report",
}

# (row, size): seconds, megabytes.
_LIMITS = {
    ("`--help`", "Small"): (0.2, None),
    ("`predict` one frame, by model size", "Small"): (1, None),
    ("`compile`, by model size", "Small"): (2, None),
    ("`compile`, by model size", "Ten times"): (20, 1_000),
}
_MAX_REPEATED_SECONDS = 0.5
_FLOAT_SAMPLE_COUNT = 4_000  # Enough for `ternarise` to accept the module as trained.


def run_benchmark(root_directory, is_trial):
    for name in "verilator", "yosys", "iverilog", "nextpnr-ice40":
        find_tool(name)
    get_pynq_python(DEFAULT_RELEASE)
    example = tritflow.simulated_dataset()
    for column, size in (_TRIAL_SIZES if is_trial else _SIZES).items():
        directory = root_directory / column
        write_inputs(directory, size, example)
        for name, line in ((UNSCALED_COMMANDS if column == "Small" else {}) | COMMANDS).items():
            usage = _measure_row(name, line.format(**size._asdict()), directory)
            max_seconds, max_megabytes = _LIMITS.get((name, column), (None, None))
            yield Measurement(name, usage.seconds, "s", max_seconds, column=column)
            yield Measurement(
                name, usage.megabytes, "MB", max_megabytes, column=f"{column}: memory"
            )
        for name, call in generate_api_calls(directory):
            seconds = measure_seconds(call, 1)
            if seconds < _MAX_REPEATED_SECONDS:
                seconds = min(seconds, measure_seconds(call, 2))
            yield Measurement(name, seconds, "s", column=column)


def write_inputs(directory, size, example):
    network = create_reference_like_network(widths=size.model_widths)
    network = replace(network, classes=example.classes)
    networks = {
        "model": network,
        "radar": replace(network, metadata=example.create_metadata()),
        "design": create_reference_like_network(widths=size.design_widths),
    }
    for name, network in networks.items():
        tritflow.save_model(network, directory / f"{name}.onnx")
    _create_distinct_frames(example, size.frame_count).save(directory / "data.npz")
    np.save(directory / "frame.npy", example.x[0])


def _measure_row(name, command_line, directory):
    if name.startswith("`sim` of a new design"):
        with Build.open(directory / "build").sources[-1].open("a") as top:
            print(f"// Not in the cache: {uuid.uuid4()}", file=top)
    return measure_command(*command_line.split(), cwd=directory)


def _create_distinct_frames(example, count):
    """Repeated frames are shifted in time, so that none is a duplicate."""
    order = np.random.default_rng(0).permutation(len(example))
    dataset = example.subset(np.resize(order, count))
    shifted = [
        np.roll(frame, index // len(example), axis=1) for index, frame in enumerate(dataset.x)
    ]
    return replace(dataset, x=np.stack(shifted))


def generate_api_calls(directory):
    model, data = directory / "model.onnx", directory / "data.npz"
    network, dataset = tritflow.load_model(model), tritflow.load_dataset(data)
    small_network = tritflow.load_model(directory.with_name("Small") / "model.onnx")
    radar_network = tritflow.load_model(directory.with_name("Small") / "radar.onnx")
    module, example = _create_brevitas_module(network)
    output_directory = directory / "again"
    calls_by_model_size = {
        "load_model": partial(tritflow.load_model, model),
        "save_model": partial(tritflow.save_model, network, directory / "saved.onnx"),
        "compare_with_qonnx": partial(tritflow.compare_with_qonnx, model),
        "to_hls4ml": partial(tritflow.to_hls4ml, network),
        "from_hls4ml": partial(tritflow.from_hls4ml, tritflow.to_hls4ml(network)),
        "from_brevitas": partial(tritflow.from_brevitas, module, example),
        "compile_brevitas": partial(tritflow.compile_brevitas, module, example, output_directory),
        "compile_model": partial(tritflow.compile_model, network, output_directory),
        "Network.summary": network.summary,
        "Build.summary": lambda: Build.open(output_directory).summary(),
    }
    for name, call in calls_by_model_size.items():
        yield f"`{name}()`, by model size", call
    calls_by_frames = {
        "load_dataset": partial(tritflow.load_dataset, data),
        "Network.run": lambda: small_network.run(small_network.quantise(dataset.x)),
        "predict": lambda: list(tritflow.predict(small_network, dataset.x)),
        "evaluate": partial(tritflow.evaluate, small_network, dataset),
    }
    for name, call in calls_by_frames.items():
        yield f"`{name}()`, by frames", call
    float_module = train_float_model(dataset, _FLOAT_SAMPLE_COUNT // len(dataset))
    options = {"input_scale": 1 / 255, "epochs": 3, "progress": False}
    ternarise = partial(tritflow.ternarise, float_module, dataset, **options)
    yield "`ternarise()` for 3 epochs, by frames", ternarise
    predictions = list(tritflow.predict(radar_network, directory / "recordings"))
    yield "`timeline()`, by recordings", lambda: list(tritflow.timeline(predictions))


def _create_brevitas_module(network):
    """Return an untrained module with the network's convolutions, and an example input."""
    modules = [QuantIdentity()]
    for node in network.traces:
        layer, inputs, outputs = node.layer, node.input_shape, node.output_shape
        if isinstance(layer, Conv):
            window, groups = layer.window, inputs.channels if layer.depthwise else 1
            sizes = inputs.channels, outputs.channels, window.kernel, window.stride
            options = {"padding": window.padding[:2], "groups": groups, "bias": False}
            modules += [QuantConv2d(*sizes, weight_quant=TernaryWeights, **options), QuantReLU()]
    modules.append(torch.nn.MaxPool2d(network.traces[0].output_shape[:2]))
    module, example = torch.nn.Sequential(*modules), torch.randn(2, 1, *network.input_shape[:2])
    module(example)  # Gives the quantisers their scales.
    return module, example
