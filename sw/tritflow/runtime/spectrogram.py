"""Runs the integer front end on a recording, in memory that is independent of its length."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from tritflow.runtime.activity import compute_thresholds
from tritflow.runtime.chirps import ChirpSettings, find_common_frequency
from tritflow.runtime.framewise import compute_framewise
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.recordings import Recording
from tritflow.runtime.sample_scaling import FULL_SCALE, SampleScaling, fit_scaling
from tritflow.runtime.value_check import SKIP_CHECK_HINT
from tritflow_common.errors import TritflowError
from tritflow_ir.front_end import (
    MAX_WINDOW_LENGTH,
    Detections,
    FrontEnd,
    FrontEndStream,
    RangeGate,
)

logger = logging.getLogger(__name__)

DEFAULT_SECONDS = 3.0
DEFAULT_SETTINGS = Preprocessing(
    size=(64, 64), seconds=DEFAULT_SECONDS, dynamic_range=45.0, streaming=True
)
MAX_FRAME_SAMPLES = 2**24
RATE_TOLERANCE = 1e-6  # A binary header stores its times as float32.

_MIN_DYNAMIC_RANGE, _MAX_DYNAMIC_RANGE = 2, 1000
_BLOCK_COLUMNS = 64
_MIN_BLOCK_SAMPLES, _MAX_BLOCK_SAMPLES = 2**14, 2**18


class Window(NamedTuple):
    """One frame of a recording, with its start and end in seconds."""

    frame: np.ndarray
    times: tuple[float, float]
    active: bool
    logits: np.ndarray | None = None  # The integers of a `Detector`.


class SampleStream(Protocol):
    def push(self, samples: np.ndarray) -> Detections: ...


class Detector(NamedTuple):
    """Hardware, real or simulated, that runs `front_end` at `rate` and then the network."""

    front_end: FrontEnd
    rate: float
    step_columns: int
    open_stream: Callable[[], SampleStream]

    def require_front_end(self, front_end: FrontEnd, rate: float) -> None:
        if front_end == self.front_end:
            return
        if not math.isclose(rate, self.rate):
            raise TritflowError(
                f"expected the build's sample rate, {self.rate:g} Hz, got {rate:g} Hz; "
                f"compile with --rate {rate:g}"
            )
        raise TritflowError("the build's front end is fixed, so its options cannot be changed")


def create_front_end(
    settings: Preprocessing, rate: float, doppler_rate: float | None = None
) -> FrontEnd:
    """Return the front end for `rate` samples, or chirps, per second.

    The window's length is set in seconds, so a frame does not depend on the sample rate.
    `doppler_rate` is the rate within a burst, for a radar that pauses.
    """
    assert settings.size and settings.seconds and settings.max_doppler and settings.dynamic_range
    rows, columns = settings.size
    doppler_rate, frame_samples = doppler_rate or rate, round(settings.seconds * rate)
    if doppler_rate * (1 + RATE_TOLERANCE) < 2 * settings.max_doppler:
        raise TritflowError(
            f"expected a sample rate of at least {2 * settings.max_doppler:g} Hz for "
            f"--max-doppler {settings.max_doppler:g}, got {doppler_rate:g} Hz"
        )
    if not 2 <= frame_samples <= MAX_FRAME_SAMPLES:
        raise TritflowError(
            f"--seconds: expected 2 to {MAX_FRAME_SAMPLES:,} samples per frame, "
            f"got {frame_samples:,}"
        )
    if not _MIN_DYNAMIC_RANGE <= settings.dynamic_range <= _MAX_DYNAMIC_RANGE:
        raise TritflowError(
            f"--dynamic-range: expected {_MIN_DYNAMIC_RANGE} to {_MAX_DYNAMIC_RANGE} dB, "
            f"got {settings.dynamic_range:g}"
        )
    gate = _create_range_gate(settings)
    band = settings.max_doppler * (2 if settings.iq or gate else 1)
    window_length = max(2, round(doppler_rate * rows / band))
    travel = frame_samples - window_length
    if travel < (columns - 1 if settings.streaming else 0):
        raise TritflowError(
            f"{frame_samples / rate:.3g} s cannot resolve {rows} rows and {columns} columns within "
            f"{settings.max_doppler:g} Hz; increase --seconds or --max-doppler"
        )
    # The minimum transform count for an overlap of half or more, so that every sample counts.
    transform_count = travel // (window_length // 2 + 1) + 2
    transforms_per_column = math.ceil(transform_count / columns)
    while transforms_per_column > 1 and columns * transforms_per_column - 1 > travel:
        transforms_per_column -= 1
    if doppler_rate != rate and frame_samples % (columns * window_length) == 0:
        # Transforms that follow each other end to end can stay within bursts.
        transforms_per_column = frame_samples // (columns * window_length)
    averaged_count = transforms_per_column if settings.streaming else transform_count // columns
    return FrontEnd(
        rows=rows,
        columns=columns,
        iq=bool(settings.iq),
        window_length=window_length,
        hop=min(window_length, max(1, travel // max(1, columns * transforms_per_column - 1))),
        transforms_per_column=transforms_per_column,
        dynamic_range=settings.dynamic_range,
        thresholds=compute_thresholds(settings, averaged_count),
        gate=gate,
    )


def create_model_front_end(
    metadata: Mapping[str, str], shape: Sequence[int], rate: float | None
) -> tuple[FrontEnd, float]:
    """Return a model's streaming front end and its rate, by default that of the training data."""
    settings = replace(Preprocessing.from_metadata(metadata), size=(shape[0], shape[1]))
    if settings.iq is None:
        raise TritflowError(
            "expected frames for this model, got samples; only a model that was trained on "
            "recordings stores a front end"
        )
    if not settings.streaming:
        raise TritflowError(
            "expected frames for this model, got samples; its frames have an earlier release's "
            "layout, which cannot stream. Train it again from the recordings"
        )
    rate = settings.apply_options(rate=rate).rate if rate is not None else None
    mean_rate, doppler_rate = settings.source_rates or (settings.rate or 0, settings.rate or 0)
    if not (rate := rate or mean_rate):
        raise TritflowError("rate: expected the ADC's sample rate, which the model does not store")
    if doppler_rate != mean_rate:
        return create_front_end(settings, rate, doppler_rate * (rate / mean_rate)), rate
    return create_front_end(settings, rate), rate


def _create_range_gate(settings: Preprocessing) -> RangeGate | None:
    if not (settings.chirp_length and settings.range_gate):
        return None
    (first_bin, last_bin), length = settings.range_gate, settings.chirp_length
    min_bin, max_bin = (-(length // 2), length - 1) if settings.iq else (0, length // 2)
    if not (min_bin <= first_bin and last_bin <= max_bin and last_bin - first_bin < length):
        raise TritflowError(
            f"--range-gate: expected at most {length} bins from {min_bin} to {max_bin} for "
            f"chirps of {length} samples, got {first_bin}:{last_bin}"
        )
    return RangeGate(
        samples_per_chirp=length, first_bin=first_bin, last_bin=last_bin, iq=bool(settings.iq)
    )


def get_step_columns(front_end: FrontEnd, rate: float, step: float | None) -> int:
    """Return the most whole columns within `step` seconds. The default is half a frame."""
    if step is None:
        return max(1, front_end.columns // 2)
    column_count = math.floor(step * rate / front_end.column_period + 1e-3)
    return min(max(1, column_count), front_end.columns)


def compute_spectrogram(samples: np.ndarray, rate: float, settings: Preprocessing) -> np.ndarray:
    """Return the frame of all of a CW signal, with the highest frequency in row 0."""
    is_iq = np.iscomplexobj(samples)
    recording = Recording(Path(), len(samples), rate, is_iq, samples.__getitem__)
    settings = replace(settings, iq=is_iq, seconds=recording.duration)
    return next(compute_windows(recording, settings, settings.seconds)).frame


def compute_windows(
    recording: Recording, settings: Preprocessing, step: float | None = None
) -> Iterator[Window]:
    """Yield a frame every `step` seconds; the default is half a frame.

    Overlapping frames share their columns, so their step is rounded down to whole columns. A
    recording shorter than a frame is padded with its mean, and its end time is its duration.
    A window that overlaps one of the recording's `gaps` is skipped, unless `check_input` is off.
    """
    assert settings.seconds
    check_recording_kind(recording, settings)
    front_end = create_front_end(settings, recording.rate, recording.doppler_rate)
    if front_end.window_length > MAX_WINDOW_LENGTH:
        recording = recording.decimate(math.ceil(front_end.window_length / MAX_WINDOW_LENGTH))
        front_end = create_front_end(settings, recording.rate, recording.doppler_rate)
    rate, frame_samples = recording.rate, round(settings.seconds * recording.rate)
    hop = max(1, round((step or settings.seconds / 2) * rate))
    step_columns, stride = get_step_columns(front_end, rate, step), 1
    if detector := settings.detector:
        detector.require_front_end(front_end, rate)
    if is_overlapping := settings.streaming and hop < frame_samples:
        hop = step_columns * front_end.column_period

    if not settings.streaming:
        results = _compute_framewise(recording, front_end, frame_samples, hop)
    elif not is_overlapping or (detector and step_columns % detector.step_columns):
        results = _compute_separately(recording, front_end, hop, detector)
    else:
        stream = open_stream(front_end, step_columns, detector)
        stride = step_columns // detector.step_columns if detector else 1
        results = map(stream.push, read_integer_samples(recording, front_end))
    skipped_count = 0
    for index, (frame, active, logits) in enumerate(
        islice(split_detections(results), 0, None, stride)
    ):
        end = min(index * hop + frame_samples, recording.sample_count)
        times = index * hop / rate, end / rate
        if settings.check_input and recording.has_gap_between(*times):
            skipped_count += 1
        else:
            yield Window(frame, times, active, logits)
    if skipped_count:
        logger.warning(
            "%s: skipped %d of %d window(s), as the radar dropped a frame in them",
            *(recording.path, skipped_count, index + 1),
        )


def split_detections(
    results: Iterable[Detections],
) -> Iterator[tuple[np.ndarray, bool, np.ndarray | None]]:
    """Yield each window's frame, activity and logits."""
    for frames, active, logits in results:
        rows = [None] * len(frames) if logits is None else logits
        yield from zip(frames, active.tolist(), rows, strict=True)


def open_stream(front_end: FrontEnd, step_columns: int, detector: Detector | None) -> SampleStream:
    return detector.open_stream() if detector else FrontEndStream(front_end, step_columns)


def check_recording_kind(recording: Recording, settings: Preprocessing) -> None:
    """Reject a recording from another kind of radar than `settings` describe."""

    def describe_chirps(length: int | None) -> str:
        return f"chirps of {length} samples" if length else "a continuous wave"

    if recording.chirp_length != settings.chirp_length:
        raise TritflowError(
            f"expected {describe_chirps(settings.chirp_length)}, as in the other recordings, "
            f"got {describe_chirps(recording.chirp_length)}"
        )
    if recording.iq != settings.iq and not recording.is_constant:
        actual, expected = ("I and Q", "one channel with a signal")[:: 1 if recording.iq else -1]
        raise TritflowError(f"expected {expected}, as in the other recordings, got {actual}")
    if recording.chirp and settings.check_input:
        _check_sweep(recording.chirp, settings)


def _check_sweep(chirp: ChirpSettings, settings: Preprocessing) -> None:
    """The bandwidth sets the range gate's distances, and the carrier a speed's Doppler shift."""
    for name, expected, actual in (
        ("bandwidth", settings.source_bandwidth, chirp.bandwidth),
        ("carrier frequency", settings.source_carrier_frequency, chirp.carrier_frequency),
    ):
        if expected and actual and not find_common_frequency([expected, actual]):
            raise TritflowError(
                f"expected the training data's {name}, {expected / 1e9:.3g} GHz, got "
                f"{actual / 1e9:.3g} GHz; record with the same chirps, or {SKIP_CHECK_HINT}"
            )


def read_integer_samples(recording: Recording, front_end: FrontEnd) -> Iterator[np.ndarray]:
    """Yield what the front end takes, in blocks, padded to at least one frame."""
    scaling = _fit_recording_scaling(recording, front_end)
    if recording.sample_count < front_end.span:
        yield _read_window(recording, front_end, scaling, 0, front_end.span)
        return
    for block in _read_blocks(recording, front_end):
        yield scaling.quantise(block)[:, : 1 + front_end.iq]


def _read_blocks(recording: Recording, front_end: FrontEnd) -> Iterator[np.ndarray]:
    # Each block repeats fixed work, such as reading the transform's matrix.
    length = max(_BLOCK_COLUMNS * front_end.column_period, _MIN_BLOCK_SAMPLES)
    length = max(1, min(length, _MAX_BLOCK_SAMPLES // front_end.samples_per_chirp))
    for start in range(0, recording.sample_count, length):
        yield recording.read_samples(start, length)


def _fit_recording_scaling(recording: Recording, front_end: FrontEnd) -> SampleScaling:
    return _fit_scaling(recording, _read_blocks(recording, front_end))


def _fit_scaling(recording: Recording, blocks: Iterable[np.ndarray]) -> SampleScaling:
    if recording.is_16_bit and recording.full_scale:
        return SampleScaling(FULL_SCALE / recording.full_scale)
    return fit_scaling(blocks, recording.full_scale)


def _read_window(
    recording: Recording,
    front_end: FrontEnd,
    scaling: SampleScaling | None,
    start: int,
    length: int,
) -> np.ndarray:
    """Without a `scaling`, the window's own is fitted."""
    samples = recording.read_samples(start, length)
    scaling = scaling or _fit_scaling(recording, [samples])
    channel_count = 1 + front_end.iq
    integers = scaling.quantise(samples)[:, :channel_count].reshape(len(samples), -1)
    if len(integers) < length:
        integers = np.pad(integers, [(0, length - len(integers)), (0, 0)], "mean")
    return integers.reshape(-1, channel_count)


def _compute_separately(
    recording: Recording, front_end: FrontEnd, hop: int, detector: Detector | None
) -> Iterator[Detections]:
    scaling = _fit_recording_scaling(recording, front_end)
    for start in range(0, max(1, recording.sample_count - front_end.span + 1), hop):
        samples = _read_window(recording, front_end, scaling, start, front_end.span)
        yield open_stream(front_end, front_end.columns, detector).push(samples)


def _compute_framewise(
    recording: Recording, front_end: FrontEnd, frame_samples: int, hop: int
) -> Iterator[Detections]:
    for start in range(0, max(1, recording.sample_count - frame_samples + 1), hop):
        yield compute_framewise(
            front_end, _read_window(recording, front_end, None, start, frame_samples)
        )
