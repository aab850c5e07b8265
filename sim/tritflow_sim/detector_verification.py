"""The checks that `tritflow sim` adds for a build that takes samples."""

from collections.abc import Iterable

import numpy as np

from tritflow_hw.build import Build
from tritflow_ir.detector_ports import generate_trial_samples
from tritflow_ir.front_end import FrontEnd, FrontEndStream
from tritflow_ir.network import Network
from tritflow_sim.detector import DetectorStream
from tritflow_sim.traffic import SimulationError

_STALL_PROBABILITY = 0.3
_LONG_PAUSE_PROBABILITY = 0.001


def verify_detector(
    build: Build,
    network: Network,
    front_end: FrontEnd,
    recordings: Iterable[Iterable[np.ndarray]] | None = None,
    *,
    seed: int = 0,
) -> int:
    """Compare every spectrogram byte, logit and activity flag, and return the window count.

    Each of `recordings` is blocks of integer samples; the default is generated signals. Each runs
    with random stalls, after a reset that interrupts other samples.
    """
    description = build.typed_manifest.front_end
    assert description
    trial_count = description.frame_samples + description.step_samples
    if recordings is None:
        recordings = ([samples] for samples in generate_trial_samples(front_end, trial_count, seed))
    rng, rtl, window_count = np.random.default_rng(seed), DetectorStream(build, seed), 0
    for blocks in recordings:
        # The first reset comes with a result pending; the others follow a recording's remainder.
        junk_count = trial_count if not window_count else description.step_samples // 2 + 1
        rtl.interrupt(rng.integers(-(2**15), 2**15, (junk_count, 1 + front_end.iq), np.int16))
        model = FrontEndStream(front_end, description.step_columns)
        for samples in blocks:
            expected = model.push(samples)
            beat_shape = len(expected.frames), network.output_count + 1
            output_pauses = _draw_pauses(rng, beat_shape, description.cycles_per_result)
            output_pauses[:1, 0] += description.cycles_per_transform
            actual = rtl.run_samples(
                samples,
                input_pauses=_draw_pauses(rng, len(samples), 64),
                output_pauses=output_pauses,
            )
            for name, actual_values, expected_values in (
                ("spectrogram byte", actual.frames, expected.frames),
                ("activity flag", actual.status.active, expected.active),
                ("logit", actual.logits, network.run(expected.frames)),
            ):
                _require_equal(name, actual_values, expected_values, window_count)
            window_count += len(expected.frames)
    return window_count


def _draw_pauses(
    rng: np.random.Generator, shape: int | tuple[int, ...], long_pause_cycles: int
) -> np.ndarray:
    is_long = rng.random(shape) < _LONG_PAUSE_PROBABILITY
    return rng.geometric(1 - _STALL_PROBABILITY, shape) - 1 + is_long * long_pause_cycles


def _require_equal(name: str, actual: np.ndarray, expected: np.ndarray, first_window: int) -> None:
    for window, *position in np.argwhere(actual != expected)[:1].tolist():
        index = (window, *position)
        location = f" {position}" if position else ""
        raise SimulationError(
            f"window {first_window + window}, {name}{location}: "
            f"expected {expected[index]}, got {actual[index]}"
        )
