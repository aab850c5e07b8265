"""The checks of `tritflow sim`: every stream of a few frames first, then all frames' logits."""

import time
from concurrent.futures import wait
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tritflow_common.logs import get_logger
from tritflow_common.progress import Progress
from tritflow_hw.build import Build
from tritflow_hw.frames import trial_frames
from tritflow_hw.processes import create_tool_pool
from tritflow_ir.network import Network
from tritflow_ir.types import Integers
from tritflow_sim.cocotb_runner import check_streams, prepare_cocotb
from tritflow_sim.harness import compile_harness, run_frames, run_stimulus
from tritflow_sim.probe import format_logit_mismatch
from tritflow_sim.stimulus import generate_stimulus
from tritflow_sim.traffic import DEFAULT_TRAFFIC, SimulationError, Traffic

logger = get_logger(__name__)

# Frame counts follow from cycle budgets, so that run time depends little on the design's rate.
_COCOTB_BUDGET_CYCLES = 2**13
_STRESS_BUDGET_CYCLES = 2**18
_LONG_FRAME_CYCLES = 2**17  # Above this, even the usual minimum of frames takes many minutes.
_TIMING_FRAME_COUNT = 8


@dataclass(frozen=True, kw_only=True)
class VerificationResult:
    """The checks that passed. `frames_per_second` is the simulator's speed, not the design's."""

    frames: int
    stream_frames: int
    stress_frames: int
    layers_compared: int
    cycles_per_frame: int
    latency_cycles: int
    frames_per_second: float


def verify_build(
    build: Build, network: Network, quantised: Integers | None, *, waveform: Path, seed: int = 0
) -> tuple[VerificationResult, Integers]:
    """Compare `build` with `network` on `quantised`, or on generated frames if that is None.

    Also returns the RTL's logits.
    """
    cycles_per_frame = build.typed_manifest.cycles_per_frame
    min_stream_frames, min_stress_frames = (
        (1, 3) if cycles_per_frame > _LONG_FRAME_CYCLES else (2, 8)
    )
    stress_frame_count = min(max(_STRESS_BUDGET_CYCLES // cycles_per_frame, min_stress_frames), 256)
    stress_frames = trial_frames(network, stress_frame_count, seed)
    frames = stress_frames if quantised is None else quantised
    stream_frames = frames[
        : np.clip(_COCOTB_BUDGET_CYCLES // cycles_per_frame, min_stream_frames, 8)
    ]
    # A slow design is tested with long backpressure and a truncated frame only in the harness.
    is_fast = cycles_per_frame < _COCOTB_BUDGET_CYCLES
    stream_traffic = Traffic(
        idle=0.3, stall=0.3, long_pauses=is_fast, batch=2, cuts=int(is_fast), seed=seed
    )

    def check_logits(
        frames: Integers, logits: Integers, expected: Integers, traffic: Traffic
    ) -> None:
        """On a wrong logit, run its frame again in cocotb, which identifies the layer."""
        for frame_index, logit_index in np.argwhere(logits != expected)[:1].tolist():
            start = max(0, frame_index - 1)  # State left by the previous frame may be the cause.
            check_streams(build, network, frames[start : frame_index + 2], traffic, waveform, start)
            values = logits[frame_index, logit_index], expected[frame_index, logit_index]
            raise SimulationError(format_logit_mismatch(frame_index, logit_index, *values))

    logger.info("Compiling the simulator, unless the design is unchanged")
    with create_tool_pool() as pool:
        library_future = pool.submit(compile_harness, build)
        # Verilator uses one core, so what needs no simulator runs on another meanwhile.
        prepare_cocotb()
        expected_stress_logits = network.run(stress_frames)
        expected_logits = expected_stress_logits if quantised is None else network.run(frames)
        stress_traffic = Traffic.rough(seed)
        stress_stimulus = generate_stimulus(build.typed_manifest, stress_frames, stress_traffic)
        library = library_future.result()
        logger.info(f"cocotb: every stream of {len(stream_frames)} frames, with random stalls")
        stream_future = pool.submit(
            check_streams, build, network, stream_frames, stream_traffic, waveform
        )
        stress_future = pool.submit(run_stimulus, library, stress_stimulus)
        stream_future.result()
        with Progress("Recovery"):
            wait([stress_future])
    try:
        stress_logits = stress_future.result().logits
        check_logits(stress_frames, stress_logits, expected_stress_logits, stream_traffic)
    except SimulationError as error:
        raise SimulationError(
            f"on generated frames with a reset and a truncated frame: {error}"
        ) from None

    start_time = time.perf_counter()
    with Progress("C++ harness", len(frames), "frames") as progress:
        result = run_frames(build, frames, progress=progress.advance)
    elapsed_seconds = time.perf_counter() - start_time
    check_logits(frames, result.logits, expected_logits, DEFAULT_TRAFFIC)
    # A data set may have too few frames to measure the rate.
    timing = result if quantised is None else run_frames(build, stress_frames[:_TIMING_FRAME_COUNT])
    _check_timing(build, timing.cycles_per_frame, timing.latency_cycles)
    _check_timing(build, max(result.cycles_per_frame or 0, cycles_per_frame), result.latency_cycles)

    verification = VerificationResult(
        frames=len(frames),
        stream_frames=len(stream_frames),
        stress_frames=len(stress_frames),
        layers_compared=len(build.typed_manifest.layers),
        cycles_per_frame=timing.cycles_per_frame or 0,
        latency_cycles=timing.latency_cycles,
        frames_per_second=round(len(frames) / elapsed_seconds, 1),
    )
    return verification, result.logits


def _check_timing(build: Build, cycles_per_frame: int | None, latency_cycles: int) -> None:
    for key, measured in ("cycles_per_frame", cycles_per_frame), ("latency_cycles", latency_cycles):
        if measured != (expected := getattr(build.typed_manifest, key)):
            raise SimulationError(
                f"the manifest's {key} is {expected}, but simulation measures {measured}"
            )
