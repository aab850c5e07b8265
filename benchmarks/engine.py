"""The design that `tritflow compile` selects at a radar's rates, counted as in the first section.
"Glasgow" is the pretrained model of commit acdf816, with 6,010 non-zero weights. Every row gave the
integer model's logits for two frames in Verilator, which measured its cycles. The last column is
the processor time of the whole `tritflow sim`, which runs its two testbenches on separate cores.
"""

import os

import numpy as np

from benchmarks.measurement import Measurement, extract_release, get_shared_path
from tests.random_networks import create_reference_like_network, create_tiny_network
from tritflow import compile_model, load_model, simulate, synthesise
from tritflow_hw.frames import trial_frames
from tritflow_sim.harness import run_frames

TITLE = "The sequential engine"

_SIM_COLUMN = "`sim`, s"


def run_benchmark(directory, is_trial):
    rows = [("Tiny", create_tiny_network(), 2_000, {})] if is_trial else _list_rows(directory)
    for index, (name, network, cycles, limits) in enumerate(rows):
        build = compile_model(network, directory / str(index), cycles_per_frame=cycles)
        sim_seconds = _time_simulation(build) if _SIM_COLUMN in limits else None
        frames = trial_frames(network, 2)
        run, report = run_frames(build, frames), synthesise(build)
        np.testing.assert_array_equal(run.logits, network.run(frames))
        values = {
            "Cycles per frame": run.cycles_per_frame,
            "LUT": report.luts,
            "Estimated LUT": build.typed_manifest.estimate.luts,
            "FF": report.flip_flops,
            "DSP": report.dsps,
            "BRAM18": report.bram18s,
            _SIM_COLUMN: sim_seconds,
        }
        for column, value in values.items():
            if value is not None:
                limit = cycles if column == "Cycles per frame" else limits.get(column)
                yield Measurement(f"{name} at {cycles:,}", value, column=column, at_most=limit)


def _time_simulation(build):
    start = sum(os.times()[:4])
    simulate(build)
    return round(sum(os.times()[:4]) - start)


def _list_rows(directory):
    def get_limits(luts, dsps):
        return {"LUT": luts, "DSP": dsps, "BRAM18": 16}

    glasgow = load_model(extract_release(directory) / "sw/tritflow/pretrained/glasgow.onnx")
    reference = load_model(get_shared_path("models/reference.onnx"))
    return [
        ("Glasgow", glasgow, 2**20, get_limits(450, 0) | {_SIM_COLUMN: 60}),
        ("Glasgow", glasgow, 2**17, get_limits(1_000, 0)),
        ("Reference", reference, 2**21, get_limits(450, 1)),
        ("Reference, other weights", create_reference_like_network(1), 2**21, get_limits(450, 1)),
    ]
