"""Compiles a detector: checks the sample rate, and fits a classifier behind the front end."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

from tritflow_common.errors import TritflowError
from tritflow_hw.backends.base import CompileRequest
from tritflow_hw.backends.registry import select_backend
from tritflow_hw.build import compute_fingerprint
from tritflow_hw.codegen.build_directory import write_sources
from tritflow_hw.front_end.codegen import (
    CLASSIFIER_MODULE,
    HOST_MODULE,
    generate_detector_files,
    generate_host_module,
)
from tritflow_hw.front_end.design import FrontEndDesign
from tritflow_hw.front_end.sample_input import SampleInput
from tritflow_hw.manifest import FrontEndDescription, Manifest
from tritflow_hw.platform.class_display import MAX_CLASS_COUNT, plan_class_display
from tritflow_hw.target.board import Board
from tritflow_ir.front_end import MAX_WINDOW_LENGTH

_MAX_LOAD = 0.9  # Of a window step. The rest is for the logits to leave.


def write_detector(request: CompileRequest, samples: SampleInput, directory: Path) -> Manifest:
    """Write the RTL of the classifier for `request`, behind a front end."""
    board, network = request.board, request.network
    if not (display := plan_class_display(network, MAX_CLASS_COUNT.bit_length())):
        raise TritflowError(
            f"outputs: expected at most {MAX_CLASS_COUNT} classes with input samples, "
            f"got {network.output_count}"
        )
    design = FrontEndDesign(samples.front_end, samples.step_columns, board.device)
    _check_sample_rate(design, samples, board)
    step_cycles = samples.step_seconds * board.clock_mhz * 1e6
    # Each logit also waits for its score.
    overhead_cycles = design.reader_cycles + network.output_count * 2 * (display.code_width + 2)
    max_latency = math.floor(_MAX_LOAD * step_cycles) - overhead_cycles
    manifest = _write_classifier(
        _reserve_resources(request, design), max_latency, samples, directory
    )

    classifier_top = directory / manifest.sources[-1]
    text = classifier_top.read_text(encoding="ascii")
    files = {f"{CLASSIFIER_MODULE}.v": text.replace(manifest.top, CLASSIFIER_MODULE)}
    classifier_top.unlink()
    files |= generate_detector_files(design, manifest, display)
    sources = [*manifest.sources[:-1], *write_sources(files, directory)]
    [host_source] = write_sources({f"{HOST_MODULE}.v": generate_host_module()}, directory)

    front_end, estimate = samples.front_end, manifest.estimate
    chirp_length = front_end.samples_per_chirp
    description = FrontEndDescription(
        rate=samples.rate,
        doppler_rate=samples.doppler_rate,
        iq=front_end.iq,
        samples_per_chirp=chirp_length,
        window_length=front_end.window_length,
        hop=front_end.hop,
        transforms_per_column=front_end.transforms_per_column,
        step_columns=samples.step_columns,
        frame_samples=front_end.span * chirp_length,
        step_samples=samples.step_columns * front_end.column_period * chirp_length,
        results_per_second=1 / samples.step_seconds,
        cycles_per_transform=design.transform_cycles,
        cycles_per_result=overhead_cycles + manifest.latency_cycles,
        max_idle_cycles=design.max_backlog_cycles + 2 * (overhead_cycles + manifest.latency_cycles),
        classifier_top=CLASSIFIER_MODULE,
        classifier_bytes_per_beat=manifest.bytes_per_beat,
        host_top=HOST_MODULE,
        host_source=host_source,
    )
    totals = {
        name: getattr(estimate, name) + getattr(design, name)
        for name in ("luts", "dsps", "bram18s", "single_port_rams")
    }
    return manifest.model_copy(
        update={
            "sources": sources,
            "fingerprint": compute_fingerprint(directory / name for name in sources),
            "bytes_per_beat": 4,
            "estimate": estimate.model_copy(update=totals | {"carry_cells": None, "slices": None}),
            "front_end": description,
        }
    )


def _check_sample_rate(design: FrontEndDesign, samples: SampleInput, board: Board) -> None:
    front_end = samples.front_end
    unit = "chirps" if front_end.gate else "samples"
    if front_end.window_length > MAX_WINDOW_LENGTH:
        raise TritflowError(
            f"rate: expected a transform of at most {MAX_WINDOW_LENGTH:,} {unit}, got "
            f"{front_end.window_length:,} at {samples.rate:g} Hz; decimate the {unit} first"
        )
    min_clock_mhz = design.transform_cycles * samples.doppler_rate / front_end.hop / 1e6
    if min_clock_mhz > board.clock_mhz:
        raise TritflowError(
            f"the front end cannot keep up with {samples.doppler_rate:g} {unit} per second: "
            f"expected a clock of at least {math.ceil(10 * min_clock_mhz) / 10:g} MHz, got "
            f"{board.clock_mhz:g} MHz; raise --clock, or lower --rate"
        )


def _reserve_resources(request: CompileRequest, design: FrontEndDesign) -> CompileRequest:
    """Return `request` with only the resources that the front end leaves."""
    board, overhead = request.board, request.board.platform_overhead
    max_dsp = (
        board.device.dsps if request.max_dsp is None else min(request.max_dsp, board.device.dsps)
    )
    available = {
        "luts": board.usable_luts,
        "dsps": max_dsp,
        "bram18s": board.usable_bram18s,
        "single_port_rams": board.device.single_port_rams,
    }
    for name, available_count in available.items():
        if (count := getattr(design, name)) > available_count:
            label = board.device.resource_labels.get(name, name)
            raise TritflowError(
                f"the front end does not fit the {board.name}: it needs {count:,} {label}, "
                f"and {available_count:,} are available"
            )
    overhead = overhead._replace(
        luts=overhead.luts + design.luts,
        flip_flops=overhead.flip_flops + design.flip_flops,
        bram18s=overhead.bram18s + design.bram18s,
    )
    single_port_rams = board.device.single_port_rams - design.single_port_rams
    device = replace(board.device, single_port_rams=single_port_rams)
    board = replace(board, device=device, platform_overhead=overhead)
    return replace(request, board=board, max_dsp=max_dsp - design.dsps)


def _write_classifier(
    request: CompileRequest, max_latency: int, samples: SampleInput, directory: Path
) -> Manifest:
    """Write the smallest classifier within the request's rate whose latency is short enough."""
    problem = f"the classifier cannot keep up with a result every {samples.step_seconds:.3g} s"
    remedy = "raise --step or --clock"
    if max_latency < 1:
        raise TritflowError(f"{problem}: reading a frame takes longer; {remedy}")
    is_rate_fixed = request.fastest or request.hls_directory is not None
    max_cycles = min(request.max_cycles_per_frame or max_latency, max_latency)
    while True:
        if not is_rate_fixed:
            is_step_bound = max_cycles != request.max_cycles_per_frame
            request = replace(request, max_cycles_per_frame=max_cycles)
        try:
            manifest = select_backend(request).write_rtl(request, directory)
        except TritflowError as error:
            if is_rate_fixed or not is_step_bound:
                raise
            raise TritflowError(f"{problem} ({remedy}): {error}") from error
        if manifest.latency_cycles <= max_latency:
            return manifest
        if is_rate_fixed or manifest.cycles_per_frame == 1:
            raise TritflowError(
                f"{problem}: expected a latency of at most {max_latency:,} cycles, "
                f"got {manifest.latency_cycles:,}; {remedy}"
            )
        max_cycles = max(1, manifest.cycles_per_frame * max_latency // manifest.latency_cycles)
        shutil.rmtree(directory / "rtl")
