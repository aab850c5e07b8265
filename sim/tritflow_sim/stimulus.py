"""Generates the beats that every testbench sends, and checks the framing of the response."""

from dataclasses import dataclass

import numpy as np

from tritflow_common.errors import TritflowError
from tritflow_hw.manifest import Manifest
from tritflow_ir.types import Integers
from tritflow_sim.testbench import BEAT_DTYPE
from tritflow_sim.traffic import RunResult, SimulationError, Traffic

DROPPED_FRAME_MARKER = -(2**31)
UNSTABLE_BEAT_MESSAGE = "a stalled output beat changed"


@dataclass(frozen=True, kw_only=True)
class Stimulus:
    """`Traffic` expanded to one record per beat. `outputs` holds pauses and expected TLASTs."""

    data: Integers  # Input beats x bytes.
    inputs: np.ndarray
    outputs: np.ndarray
    is_complete: np.ndarray  # Per frame sent: false if truncated.
    frame_ends: Integers  # Per frame sent: the number of input beats up to its end.
    logits_per_frame: int
    reset_cycle: int  # Zero for no reset.
    drain_cycles: int  # After this many cycles without input, the pipeline is empty.
    tail_cycles: int  # After the last logit, a layer may still be working for this long.
    seed: int

    @property
    def timeout_cycles(self) -> int:
        """The number of cycles without a handshake or a pause that indicates a deadlock."""
        return 4 * self.drain_cycles + 2000

    @property
    def is_logit(self) -> np.ndarray:
        """Per output beat: false for a `DROPPED_FRAME_MARKER`."""
        return np.repeat(self.is_complete, np.where(self.is_complete, self.logits_per_frame, 1))


def generate_stimulus(manifest: Manifest, quantised: Integers, traffic: Traffic) -> Stimulus:
    rng = np.random.default_rng(traffic.seed)
    frames = pack_frames(
        quantised, manifest.input_shape, manifest.bytes_per_beat, manifest.input_bytes_per_value
    )
    frame_count, beats_per_frame, bytes_per_beat = frames.shape
    cycles_per_frame, logits_per_frame = manifest.cycles_per_frame, manifest.outputs
    has_overlap = manifest.architecture == "dataflow"  # An engine holds one frame at a time.
    drain_cycles = cycles_per_frame + has_overlap * manifest.latency_cycles

    truncated_indices = rng.integers(0, frame_count, traffic.cuts if beats_per_frame > 1 else 0)
    is_complete = np.insert(np.ones(frame_count, bool), truncated_indices, False)
    ends_batch = np.arange(1, frame_count + 1) % (traffic.batch or frame_count) == 0
    ends_batch[-1] = True
    ends_batch = np.insert(ends_batch, truncated_indices, True)
    truncated_lengths = rng.integers(1, max(beats_per_frame, 2), len(is_complete))
    input_lengths = np.where(is_complete, beats_per_frame, truncated_lengths)
    if len(truncated_indices):
        frames = np.insert(frames, truncated_indices, ~frames[truncated_indices], axis=0)
        frames = frames[np.arange(beats_per_frame) < input_lengths[:, None]]

    def generate_beats(lengths: Integers, probability: float, long_pause_cycles: int) -> np.ndarray:
        beats = np.zeros(lengths.sum(), BEAT_DTYPE)
        beats["last"][lengths.cumsum() - 1] = ends_batch
        if probability:
            # The design's buffers would absorb pauses shorter than its own beat interval.
            beat_interval = max(1, cycles_per_frame // int(lengths.max()))
            is_delayed = rng.random(len(beats)) < probability
            beats["pause"] = is_delayed * rng.geometric(1 / (beat_interval + 1), len(beats))
        if probability and traffic.long_pauses:
            beats["pause"][rng.integers(lengths[:2].sum())] = long_pause_cycles
        return beats

    inputs = generate_beats(input_lengths, traffic.idle, drain_cycles)
    total_cycles = drain_cycles + len(is_complete) * cycles_per_frame + inputs["pause"].sum()
    backpressure_cycles = min(total_cycles, 24 * drain_cycles)
    output_lengths = np.where(is_complete, logits_per_frame, 1)
    return Stimulus(
        data=frames.reshape(-1, bytes_per_beat),
        inputs=inputs,
        outputs=generate_beats(output_lengths, traffic.stall, backpressure_cycles),
        is_complete=is_complete,
        frame_ends=input_lengths.cumsum(),
        logits_per_frame=logits_per_frame,
        reset_cycle=int(rng.integers(2, 2 * drain_cycles + 3)) if traffic.reset else 0,
        drain_cycles=drain_cycles,
        tail_cycles=has_overlap * drain_cycles,
        seed=traffic.seed,
    )


def pack_frames(
    quantised: Integers, shape: tuple[int, ...], bytes_per_beat: int, bytes_per_value: int = 1
) -> Integers:
    """Return `quantised` in the input port's layout: frames x beats x bytes."""
    if quantised.shape[1:] != shape or quantised.dtype.kind not in "iu":
        raise TritflowError(
            f"quantised: expected integer frames of shape {shape}, "
            f"got {quantised.dtype} frames of shape {quantised.shape[1:]}"
        )
    words = np.ascontiguousarray(quantised, f"<u{bytes_per_value}")
    frame_bytes = words.reshape(len(quantised), -1).view(np.uint8)
    padded = np.pad(frame_bytes, ((0, 0), (0, -frame_bytes.shape[1] % bytes_per_beat)))
    return padded.reshape(len(padded), -1, bytes_per_beat)


def parse_response(stimulus: Stimulus, sent: np.ndarray, received: np.ndarray) -> RunResult:
    """Check the framing of the `sent` and `received` beats, and return the logits and timing."""
    expected, is_logit = stimulus.outputs, stimulus.is_logit
    beats = received[: len(expected)]
    wrong_last = beats["last"] != expected["last"][: len(beats)]
    wrong_marker = ~is_logit[: len(beats)] & (beats["word"] != DROPPED_FRAME_MARKER)
    for index in np.flatnonzero(wrong_last | wrong_marker)[:1]:
        fault = "has the wrong TLAST" if wrong_last[index] else "should mark a dropped frame"
        raise SimulationError.from_cycle(beats["cycle"][index], f"output beat {index} {fault}")
    if len(received) > len(expected):
        message = f"expected {len(expected)} output beats, got more"
        raise SimulationError.from_cycle(received["cycle"][len(expected)], message)
    if len(received) < len(expected) or len(sent) < len(stimulus.inputs):
        cycle = max(sent["cycle"].max(initial=0), received["cycle"].max(initial=0))
        raise SimulationError(
            f"deadlock after cycle {cycle}: sent {len(sent)} of {len(stimulus.inputs)} input "
            f"beats, and received {len(received)} of {len(expected)} output beats",
            cycle + stimulus.drain_cycles,
        )
    logits = beats[is_logit].reshape(-1, stimulus.logits_per_frame)
    end_cycles = logits["cycle"][:, -1]
    cycles_per_frame = int(np.diff(end_cycles).max()) if len(end_cycles) > 1 else None
    return RunResult(logits["word"].copy(), cycles_per_frame, int(end_cycles[0] - sent["cycle"][0]))
