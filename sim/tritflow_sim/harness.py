"""The C++ harness: a build's RTL in Verilator, loaded as a library and driven through its ports."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from tritflow_hw.build import Build
from tritflow_hw.integers import ceil_div
from tritflow_hw.processes import create_tool_pool, get_core_count
from tritflow_ir.types import Integers
from tritflow_sim.libraries import compile_bare_library, compile_probed_library
from tritflow_sim.stimulus import UNSTABLE_BEAT_MESSAGE, Stimulus, generate_stimulus, parse_response
from tritflow_sim.testbench import BEAT_DTYPE, FifoOverflowError, Testbench, UnstableBeatError
from tritflow_sim.traffic import DEFAULT_TRAFFIC, RunResult, SimulationError, Traffic

_CYCLES_PER_SHARD = 2**18  # About a second, which bounds memory and the progress interval.
_MIN_FRAMES_PER_SHARD = 32  # Amortises filling and draining the pipeline.
_MIN_SLOW_FRAMES_PER_SHARD = 8  # If 32 would take longer than `_MAX_CYCLES_PER_SHARD`.
_MAX_CYCLES_PER_SHARD = 2**22


def compile_harness(build: Build, *, quick: bool = False, records_activity: bool = False) -> Path:
    """Return the shared library for `build`. `quick` disables the C++ compiler's optimisation."""
    # The probe's hierarchical names do not apply to a design with a front end.
    if quick or records_activity or build.typed_manifest.front_end:
        return compile_bare_library(
            build.sources, build.top, optimise=not quick, records_activity=records_activity
        )
    return compile_probed_library(build)


def run_stimulus(library: Path, stimulus: Stimulus) -> RunResult:
    """Run `stimulus` on a new instance of the design in `library`."""
    data, beats = stimulus.data, (stimulus.inputs, stimulus.outputs)
    timeout_cycles = stimulus.timeout_cycles
    testbench = Testbench(library, data.shape[1], stimulus.seed)
    try:
        if stimulus.reset_cycle:
            testbench.transfer_beats(
                ~data, *beats, timeout_cycles=timeout_cycles, max_cycles=stimulus.reset_cycle
            )
            testbench.reset_design()
        sent, received = testbench.transfer_beats(data, *beats, timeout_cycles=timeout_cycles)
        no_inputs, one_output = stimulus.inputs[:0], np.zeros(1, BEAT_DTYPE)
        _, unexpected = testbench.transfer_beats(
            data[:0], no_inputs, one_output, timeout_cycles=stimulus.drain_cycles
        )
    except UnstableBeatError as error:
        raise SimulationError.from_cycle(error.args[0], UNSTABLE_BEAT_MESSAGE) from None
    except FifoOverflowError as error:
        raise SimulationError.from_cycle(error.args[0], "FIFO overflow") from None
    return parse_response(stimulus, sent, np.concatenate([received, unexpected]))


def run_frames(
    build: Build,
    quantised: Integers,
    traffic: Traffic = DEFAULT_TRAFFIC,
    *,
    quick: bool = False,
    progress: Callable[[int], object] = lambda frame_count: None,
) -> RunResult:
    """Run N x H x W x C `quantised` frames through the RTL. Raises `SimulationError` on a fault.

    The frames are sharded across the cores. `progress` receives each finished shard's frame count.
    """
    if not len(quantised):
        return RunResult(np.empty((0, build.typed_manifest.outputs), np.int64), None, 0)

    library = compile_harness(build, quick=quick)

    def run_shard(frames: Integers) -> RunResult:
        stimulus = generate_stimulus(build.typed_manifest, frames, traffic)
        result = run_stimulus(library, stimulus)
        progress(len(frames))
        return result

    worker_count = get_core_count()
    total_cycles = len(quantised) * build.typed_manifest.cycles_per_frame
    shards_per_worker = ceil_div(total_cycles, _CYCLES_PER_SHARD * worker_count)
    is_slow = total_cycles * _MIN_FRAMES_PER_SHARD > _MAX_CYCLES_PER_SHARD * len(quantised)
    max_shards = len(quantised) // (
        _MIN_SLOW_FRAMES_PER_SHARD if is_slow else _MIN_FRAMES_PER_SHARD
    )
    shard_count = max(1, min(shards_per_worker * worker_count, max_shards))
    with create_tool_pool() as pool:
        results = list(pool.map(run_shard, np.array_split(quantised, shard_count)))
    logits = np.concatenate([result.logits for result in results])
    cycles_per_frame = max(result.cycles_per_frame or 0 for result in results) or None
    return RunResult(logits, cycles_per_frame, results[0].latency_cycles)
