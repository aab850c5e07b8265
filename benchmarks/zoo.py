"""Two pretrained networks of the FINN project, compiled for a ZCU104 at the rates of their FINN+
builds, and counted as above. Each gave the integer model's logits for 16 frames in Verilator, which
measured its cycles. The time is that of the processor, for the whole `tritflow synth` command.
"""

import json
import os
from typing import NamedTuple

import numpy as np

from benchmarks.measurement import Measurement, get_shared_path, measure_command
from tests.random_networks import create_perceptron
from tritflow.api.compile import compile_model
from tritflow.modelfile import load_model
from tritflow_hw.frames import trial_frames
from tritflow_sim.harness import run_frames

TITLE = "Binary and two-bit networks"

_FRAME_COUNT = 16


class Row(NamedTuple):
    name: str
    cycles: int
    luts: int | None = None
    bram18s: int | None = None


_ROWS = Row("TFC_2W2A", 64, 6_500, 27), Row("CNV_1W1A", 32_768, 6_000, 128)


def run_benchmark(directory, is_trial):
    if is_trial:
        yield from _measure_row(Row("Perceptron", 128), create_perceptron(), directory)
        return
    for row in _ROWS:
        network = load_model(get_shared_path(f"models/zoo/{row.name}.onnx"))
        yield from _measure_row(row, network, directory)


def _measure_row(row, network, directory):
    build = compile_model(
        network, directory / row.name, board="zcu104", cycles_per_frame=row.cycles
    )
    frames = trial_frames(network, _FRAME_COUNT)
    run = run_frames(build, frames)
    np.testing.assert_array_equal(run.logits, network.run(frames))

    report_path, start_seconds = directory / "synth.json", _get_child_seconds()
    usage = measure_command("synth", build.folder, "--json", report_path)
    seconds, report = _get_child_seconds() - start_seconds, json.loads(report_path.read_bytes())
    error = 100 * abs(build.typed_manifest.estimate.luts / report["luts"] - 1)
    for column, value, unit, limit in (
        ("Cycles per frame", run.cycles_per_frame, "", row.cycles),
        ("LUT", report["luts"], "", row.luts),
        ("FF", report["flip_flops"], "", row.luts and 2 * row.luts),
        ("DSP", report["dsps"], "", 0),
        ("BRAM18", report["bram18s"], "", row.bram18s),
        ("Error of the LUT estimate", round(error, 1), "%", 10),
        ("Synthesis time", seconds, "s", 300),
        ("Synthesis memory", usage.megabytes, "MB", 4_000),
    ):
        yield Measurement(row.name, value, unit, at_most=limit, column=column)


def _get_child_seconds():
    times = os.times()
    return times.children_user + times.children_system
