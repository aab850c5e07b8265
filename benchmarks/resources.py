"""Yosys's `synth_xilinx -family xc7 -flatten -abc9 -noiopad -noclkbuf` on the whole top. LUT counts
LUT1 to LUT6, LUT6_2, INV, and the LUT sites of shift registers and distributed RAM. Every row also
passed `tritflow sim`, which measured its cycles and latency. The weights are random, with 45% zeros
and 6-bit multipliers. "Strided" is a 3 x 3 convolution and two depthwise blocks, each of stride 2.
Slices are a lower bound from the netlist, in which each carry cell takes a whole slice.

The last column is frames per second per LUT, over FINN's. FINN's fastest folding of the reference
takes 4,754 cycles, about 25,000 LUT and 256 DSP; for the strided network it takes 4,358 cycles and
7,000 to 9,000 LUT, and the lower count is used. Those are estimates from FINN's formulas and from
Yosys runs on parts of its design, not from a Vivado build. hls4ml's `io_stream` templates need at
least 4,752 cycles for the reference.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.measurement import Measurement, get_shared_path
from tests.random_networks import create_reference_like_network, create_tiny_network
from tritflow.api.compile import compile_model
from tritflow.api.sim import simulate
from tritflow.api.synth import synthesise
from tritflow.modelfile import load_model
from tritflow_hw.processes import get_core_count
from tritflow_ir.activations import Requantiser
from tritflow_ir.graph import chain_layers
from tritflow_ir.network import Network

TITLE = "Rate and resources"

_FINN_CYCLES_TIMES_LUTS = {"Reference": 4_754 * 25_000, "Strided": 4_358 * 7_000}


class Row(NamedTuple):
    name: str
    network: Network
    cycles: int
    luts: int | None = None
    dsps: int | None = None
    over_finn: float | None = None


def run_benchmark(directory, is_trial):
    rows = [Row("Tiny", create_tiny_network(), 36)] if is_trial else _list_rows()
    with ThreadPoolExecutor(get_core_count()) as pool:
        for measurements in pool.map(
            _measure_row, rows, [directory / str(i) for i in range(len(rows))]
        ):
            yield from measurements


def _list_rows():
    reference = load_model(get_shared_path("models/reference.onnx"))
    return [
        Row("Reference", reference, 512, 11_000, 220),
        Row("Reference", reference, 1_024, 5_400, 128, over_finn=25),
        Row("Reference", reference, 4_096, 3_400, 32),
        Row("Reference", reference, 32_768, 1_500, 5),
        Row("Reference, other weights", create_reference_like_network(seed=1), 1_024, 5_400, 128),
        Row("Reference, power-of-two scales", _round_scales_to_shifts(reference), 1_024, 6_000, 0),
        Row("Strided", load_model(get_shared_path("models/strided.onnx")), 512, 4_500, 72),
    ]


def _measure_row(row, directory):
    build = compile_model(row.network, directory, cycles_per_frame=row.cycles)
    timing, report = simulate(build), synthesise(build)
    latency_limit = 1.25 * row.cycles + 64 if row.name.startswith("Reference") else None
    error = 100 * abs(build.typed_manifest.estimate.luts / report.luts - 1)
    name = f"{row.name} at {row.cycles:,}"
    measurements = [
        Measurement(name, timing.cycles_per_frame, column="Cycles per frame", at_most=row.cycles),
        Measurement(name, timing.latency_cycles, column="Latency", at_most=latency_limit),
        Measurement(name, report.luts, column="LUT", at_most=row.luts),
        Measurement(name, report.flip_flops, column="FF", at_most=row.luts and 2 * row.luts),
        Measurement(name, report.slices, column="Slices"),
        Measurement(name, report.control_sets, column="Control sets"),
        Measurement(name, report.dsps, column="DSP", at_most=row.dsps),
        Measurement(name, report.bram18s, column="BRAM18", at_most=8),
        Measurement(name, round(error, 1), "%", column="Error of the LUT estimate", at_most=10),
    ]
    if finn := _FINN_CYCLES_TIMES_LUTS.get(row.name):
        ratio = finn / (timing.cycles_per_frame * report.luts)
        measurements.append(
            Measurement(name, ratio, "x", column="Over FINN", at_least=row.over_finn)
        )
    return measurements


def _round_scales_to_shifts(network):
    """The same weights, with each scale moved to the nearest power of two."""

    def round_scale(layer):
        activation = layer.activation
        if not isinstance(activation, Requantiser):
            return layer
        exponents = np.log2(np.abs(activation.multiplier).clip(1))
        bits = exponents.round().astype(int).clip(0, activation.shift)
        changes = {"shift": activation.shift - bits, "offset": activation.offset >> bits}
        return replace(
            layer,
            activation=replace(activation, multiplier=np.sign(activation.multiplier), **changes),
        )

    return replace(network, nodes=chain_layers(map(round_scale, network.layers)))
