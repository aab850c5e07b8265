"""Fits a spectrogram's duration, band, range gate and noise floor to a set of recordings."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tritflow.runtime.activity import convert_to_decibels, estimate_noise_floor
from tritflow.runtime.chirps import find_common_frequency
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.recordings import Recording
from tritflow.runtime.spectrogram import (
    DEFAULT_SECONDS,
    DEFAULT_SETTINGS,
    RATE_TOLERANCE,
    check_recording_kind,
    compute_windows,
)
from tritflow_common.errors import TritflowError, add_error_context

_SURVEY_SEGMENT_COUNT = 64
_SURVEY_SEGMENT_SAMPLES = 2**19
_SURVEY_BINS = 512
_MIN_RESOLVED_BINS = 8  # A narrower extent is measured again at a lower rate.
_MAX_DECIMATION_STEP = 16
_MIN_SURVEY_RATE = 4000
_MAX_DECIMATED_SEGMENT_SAMPLES = 2**22  # Before decimation.
_TRANSIENT_POWER_RATIO = 30  # Noise exceeds this multiple of its median once in 10**9 cells.
_MOVING_POWER_RATIO = 4  # Over the median range bin.
_MIN_GATED_POWER_FRACTION = 0.01  # Of a survey segment's strongest range bin.
_RANGE_SURVEY_CHIRPS = 64
_MAX_ALIGNED_SECONDS = 6.5  # 64 columns at 10 bursts a second.
_MIN_ALIGNED_ROWS, _MIN_ALIGNED_COLUMNS = 8, 4
_UNALIGNED_HINT = "give --seconds or --max-doppler to accept transforms that span the pauses"
_FLOOR_SURVEY_FRAMES = 40
_FLOOR_SURVEY_RANGE = 120.0  # In decibels, so that the noise shows beside any target.


def fit_spectrogram_axes(settings: Preprocessing, recordings: Sequence[Recording]) -> Preprocessing:
    """Return `settings` with each unset spectrogram setting fitted to `recordings`."""
    given = {name: value for name, value in vars(settings).items() if value is not None}
    durations = [recording.duration for recording in recordings]
    typical = min(DEFAULT_SECONDS, float(np.median(durations)))
    # A much shorter recording is padded, so that it does not shorten every frame.
    seconds = min(typical, *durations) if min(durations) >= typical / 2 else typical
    # The majority decides, so that the error for a mixture names the outlier.
    iq = sum(1 if r.iq else -1 for r in recordings if not r.is_constant) >= 0
    [((chirp_length, rates), _)] = Counter(
        (r.chirp_length, (r.rate, r.doppler_rate)) for r in recordings
    ).most_common(1)
    fitted = replace(DEFAULT_SETTINGS, seconds=seconds, iq=iq, source_rates=rates)
    if settings.streaming is None:  # Otherwise they are a model's, which names its radar.
        chirps = [recording.chirp for recording in recordings]
        fitted = replace(
            fitted,
            chirp_length=chirp_length,
            source_bandwidth=find_common_frequency([c.bandwidth if c else None for c in chirps]),
            source_carrier_frequency=find_common_frequency(
                [c.carrier_frequency if c else None for c in chirps]
            ),
        )
    settings = replace(fitted, **given)
    for recording in recordings if len(recordings) > 1 else ():
        with add_error_context(recording.path):
            check_recording_kind(recording, settings)
    if settings.chirp_length and not settings.range_gate:
        settings = replace(settings, range_gate=_fit_range_gate(settings, recordings))
    if settings.max_doppler:
        return settings
    settings = replace(settings, max_doppler=_fit_max_doppler(settings, recordings))
    if "seconds" in given or not any(recording.bursts for recording in recordings):
        return settings
    _require_common_timing(recordings)
    max_seconds = min(_MAX_ALIGNED_SECONDS, *(d for d in durations if d >= typical / 2))
    return _align_to_bursts(settings, recordings[0], max_seconds, is_size_fixed="size" in given)


def _require_common_timing(recordings: Sequence[Recording]) -> None:
    def get_timing(recording: Recording) -> tuple[int, float, float]:
        length = recording.bursts.length if recording.bursts else 1
        return length, recording.doppler_rate, length / recording.rate

    def describe_timing(recording: Recording) -> str:
        if not recording.bursts:
            return "no pauses"
        return "bursts of {} at {:g} Hz every {:g} s".format(*get_timing(recording))

    first = recordings[0]
    for other in recordings:
        if not np.allclose(get_timing(other), get_timing(first), rtol=RATE_TOLERANCE, atol=0):
            raise TritflowError(
                f"{other.path}: expected {describe_timing(first)}, as in {first.path}, got "
                f"{describe_timing(other)}; record with one timing, or {_UNALIGNED_HINT}"
            )


def _align_to_bursts(
    settings: Preprocessing, recording: Recording, max_seconds: float, *, is_size_fixed: bool
) -> Preprocessing:
    """Adjust the band, the duration and if need be the size, so that no transform spans a pause.

    A moving target's phase jumps at a pause, which would spread its power over the whole band.
    """
    bursts, min_doppler = recording.bursts, settings.max_doppler
    assert bursts and min_doppler and settings.size and settings.seconds
    (rows, columns), max_samples = settings.size, round(max_seconds * recording.rate)
    side_count = 2 if settings.iq or settings.chirp_length else 1

    def list_lengths(row_count: int) -> list[int]:
        """Return the transform lengths that divide a burst, and whose band holds the signal."""
        bin_count = row_count / side_count
        max_length = min(bursts.length, round(bursts.rate * bin_count / min_doppler))
        return [n for n in range(int(2 * bin_count), max_length + 1) if bursts.length % n == 0]

    length = max((n for n in list_lengths(rows) if columns * n <= max_samples), default=0)
    if not length:
        row_counts = filter(list_lengths, range(_MIN_ALIGNED_ROWS, 2 * rows + 1))
        fitted_rows = min(row_counts, key=lambda count: abs(math.log(count / rows)), default=0)
        if not fitted_rows:
            raise TritflowError(
                f"expected bursts that divide into transforms of {_MIN_ALIGNED_ROWS} to "
                f"{2 * rows} rows, got bursts of {bursts.length}; record with another burst "
                f"length, or {_UNALIGNED_HINT}"
            )
        length = list_lengths(fitted_rows)[-1]
        fitted_columns = min(columns, max_samples // length)
        if fitted_columns < min(columns, _MIN_ALIGNED_COLUMNS):
            raise TritflowError(
                f"expected at least {_MIN_ALIGNED_COLUMNS} transforms within bursts in "
                f"{max_seconds:.3g} s, got {fitted_columns}; record more bursts, or "
                f"{_UNALIGNED_HINT}"
            )
        if is_size_fixed:
            raise TritflowError(
                f"--size: expected {fitted_rows}x{fitted_columns} or another size whose transforms "
                f"stay within bursts of {bursts.length}, got {rows}x{columns}; omit it, or "
                f"{_UNALIGNED_HINT}"
            )
        rows, columns = fitted_rows, fitted_columns
    min_seconds = columns * length / recording.rate
    multiple = min(max(1, round(settings.seconds / min_seconds)), max_samples // (columns * length))
    return replace(
        settings,
        size=(rows, columns),
        seconds=multiple * min_seconds,
        max_doppler=bursts.rate * (rows / side_count / length),
    )


def measure_noise_floor(settings: Preprocessing, recordings: Sequence[Recording]) -> Preprocessing:
    """Return `settings` with the noise floor of evenly spread frames of `recordings`."""
    assert settings.seconds
    seconds = settings.seconds
    # A dropped frame does not change the noise floor, so no window is skipped for one.
    survey = replace(settings, dynamic_range=_FLOOR_SURVEY_RANGE, check_input=False)
    lengths = [max(1, round(seconds * recording.rate)) for recording in recordings]
    starts = [
        (recording, index * length, length)
        for recording, length in zip(recordings, lengths, strict=True)
        for index in range(max(1, recording.sample_count // length))
    ]
    frames = []
    for recording, start, length in starts[:: math.ceil(len(starts) / _FLOOR_SURVEY_FRAMES)]:
        with add_error_context(recording.path):
            excerpt = recording.crop(start, length)
            frames.append(next(compute_windows(excerpt, survey, seconds)).frame)
    if not len(decibels := convert_to_decibels(np.stack(frames), _FLOOR_SURVEY_RANGE)):
        return settings
    floor = estimate_noise_floor(decibels)
    return replace(settings, noise_floor=tuple(round(value, 1) for value in floor.tolist()))


def _survey_recordings(
    recordings: Sequence[Recording], decimation: int = 1
) -> Iterator[tuple[Recording, np.ndarray]]:
    """Yield evenly spread segments of samples, or of chirps, averaged `decimation` at a time."""
    length = min(_SURVEY_SEGMENT_SAMPLES, _MAX_DECIMATED_SEGMENT_SAMPLES // decimation)
    length = max(64, length // (recordings[0].chirp_length or 1))
    if decimation > 1:
        recordings = [recording.decimate(decimation) for recording in recordings]
    segments = [(r, start) for r in recordings for start in range(0, r.sample_count, length)]
    for recording, start in segments[:: math.ceil(len(segments) / _SURVEY_SEGMENT_COUNT)]:
        with add_error_context(recording.path):
            samples = recording.read_samples(
                max(0, min(start, recording.sample_count - length)), length
            )
        yield recording, samples


def _compute_range_profiles(chirps: np.ndarray) -> np.ndarray:
    """Return chirps x range bins, with phases that refer to the chirp's centre."""
    length = chirps.shape[1]
    window = np.sin(np.pi * np.arange(length) / length) ** 2
    return np.fft.fft(chirps * window) * (-1.0) ** np.arange(length)


def _fit_range_gate(settings: Preprocessing, recordings: Sequence[Recording]) -> tuple[int, int]:
    """Return the narrowest gate that holds the range bins in which something moves."""
    assert settings.chirp_length
    length = settings.chirp_length
    bin_count = length if settings.iq else length // 2 + 1
    is_used = np.zeros(bin_count, bool)
    for _, chirps in _survey_recordings(recordings):
        profiles = _compute_range_profiles(chirps)[:, :bin_count]
        blocks = np.array_split(profiles, max(1, len(profiles) // _RANGE_SURVEY_CHIRPS))
        moving_power = np.max([block.var(axis=0) for block in blocks], axis=0)
        is_used |= moving_power > max(
            _MOVING_POWER_RATIO * np.median(moving_power),
            _MIN_GATED_POWER_FRACTION * moving_power.max(),
        )
    bins = np.flatnonzero(is_used)
    if not len(bins):
        return min(1, bin_count - 1), bin_count - 1
    first_bin, last_bin = int(bins[0]), int(bins[-1])
    if settings.iq:  # Bins wrap around, so the gate starts after the widest unused interval.
        index = int(np.diff(bins, append=bins[0] + length).argmax())
        if index < len(bins) - 1 and bins[index + 1] >= length - length // 2:
            first_bin, last_bin = int(bins[index + 1]) - length, int(bins[index])
    # A target may come somewhat nearer, or go further, than in the survey.
    padding = max(1, (last_bin - first_bin) // 4)
    min_bin = min(first_bin, 1) if first_bin >= 0 else -(length // 2)
    first_bin = max(min_bin, first_bin - padding, last_bin - length + 1)
    return first_bin, min(last_bin + padding, bin_count - 1, first_bin + length - 1)


def _fit_max_doppler(settings: Preprocessing, recordings: Sequence[Recording]) -> float:
    assert settings.size and settings.seconds
    extent = _survey_doppler_extent(settings, recordings)
    nyquist_frequency = min(recording.doppler_rate for recording in recordings) / 2
    # A narrower band would need a window longer than an eighth of the frame.
    duty_cycle = min(recording.rate / recording.doppler_rate for recording in recordings)
    side_count = 2 if settings.iq or settings.chirp_length else 1
    min_frequency = 8 * settings.size[0] / (settings.seconds * duty_cycle) / side_count
    return (
        min(nyquist_frequency, float(f"{max(1.4 * extent, min_frequency):.2g}"))
        if extent
        else nyquist_frequency
    )


def _survey_doppler_extent(settings: Preprocessing, recordings: Sequence[Recording]) -> float:
    """Return the widest extent of the transient power in `recordings`, or 0 if there is none.

    At a sound card's or an SDR's rate, a slow target stays within a few bins, where it looks
    stationary. So a CW survey is repeated at lower rates until it resolves the extent.
    """
    rate = min(recording.doppler_rate for recording in recordings)
    extent, decimation = 0.0, 1
    while True:
        extents = []
        for recording, samples in _survey_recordings(recordings, decimation):
            if settings.chirp_length and settings.range_gate:
                bins = np.arange(settings.range_gate[0], settings.range_gate[1] + 1)
                profiles = _compute_range_profiles(samples)
                samples = profiles.take(bins, axis=1, mode="wrap").sum(axis=1)
            if len(samples) > 1:
                extents.append(_measure_doppler_extent(samples, recording.doppler_rate))
        extent = max(extents, default=0) or extent
        step = min(_MAX_DECIMATION_STEP, int(rate / decimation / _MIN_SURVEY_RATE))
        is_resolved = extent >= _MIN_RESOLVED_BINS * rate / decimation / _SURVEY_BINS
        if is_resolved or step < 2 or settings.chirp_length:
            return extent
        decimation *= step


def _measure_doppler_extent(samples: np.ndarray, rate: float) -> float:
    """Return the frequency below which 99% of the transient power lies, or 0 if there is none.

    A sound card's band is far wider than a target's, and often has stationary tones that are
    stronger than the target. So only power well above the median of its frequency bin counts.
    """
    window_length = max(2, min(_SURVEY_BINS, len(samples) // 32))
    frequencies, power = _compute_stft_power(samples, rate, window_length)
    median_power = np.maximum(np.median(power, axis=1, keepdims=True), power.max() * 1e-6)
    transient_power = np.where(power > _TRANSIENT_POWER_RATIO * median_power, power, 0).sum(axis=1)
    if not transient_power.any():
        return 0.0
    order = np.argsort(np.abs(frequencies))
    percentile_index = np.searchsorted(
        np.cumsum(transient_power[order]), 0.99 * transient_power.sum()
    )
    return float(abs(frequencies[order[percentile_index]]) + rate / window_length)


def _compute_stft_power(
    samples: np.ndarray, rate: float, window_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the frequencies, and the power in each as bins x segments that overlap by half."""
    # Importing scipy.signal takes longer than surveying a small data set.
    centred = samples - samples.mean()  # Removes static clutter.
    segments = sliding_window_view(centred, window_length)[:: window_length // 2]
    window = np.hanning(window_length + 1)[:-1]
    segments = segments * (window / window.sum()).astype(centred.real.dtype)
    if np.iscomplexobj(samples):
        frequencies, spectrum = np.fft.fftfreq(window_length, 1 / rate), np.fft.fft(segments)
    else:
        frequencies, spectrum = np.fft.rfftfreq(window_length, 1 / rate), np.fft.rfft(segments)
    return frequencies, (spectrum.real**2 + spectrum.imag**2).T
