"""Rejects frames that are not in the units of a model's training data."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tritflow_common.errors import TritflowError
from tritflow_ir.quantiser import InputQuantiser

STATISTICS_KEY = "tritflow.input_statistics"
SKIP_CHECK_HINT = "pass --no-input-check (check_input=False) to run it anyway"

_MAX_SEPARATE_CHANNELS = 4  # More channels than this are checked together.
_SET_SIZE = 8  # From this many frames on, the amplitude limit for sets applies.
_MAX_OUTLIER_FRACTION = 0.01  # Of one frame's values; the quantiser saturates such spikes.
_MIN_CHECKED_STEPS = 127  # A narrower quantiser clips and flattens its input by design.
_NOISE_STEPS = 4  # An amplitude of this many quantiser steps holds no signal.


@dataclass(frozen=True)
class ValueStatistics:
    """One channel of the training frames. A frame's amplitude is its maximum minus its minimum."""

    minimum: float
    maximum: float
    max_frame_minimum: float
    min_frame_mean: float
    max_frame_mean: float
    min_amplitude: float
    min_set_amplitude: float  # Any `_SET_SIZE` non-constant frames include one this large.
    is_integer: bool


# The schema of one channel: each stored key, and its field of `ValueStatistics`.
_FIELDS_BY_KEY = {
    "minimum": "minimum",
    "maximum": "maximum",
    "max_frame_minimum": "max_frame_minimum",
    "min_frame_mean": "min_frame_mean",
    "max_frame_mean": "max_frame_mean",
    "min_amplitude": "min_amplitude",
    "min_set_amplitude": "min_set_amplitude",
    "is_integer": "is_integer",
}


@dataclass(frozen=True)
class _ChannelLimits:
    """What one channel of an input must satisfy. The defaults accept everything."""

    description: str
    value_range: tuple[float, float] = (-math.inf, math.inf)
    mean_range: tuple[float, float] = (-math.inf, math.inf)
    max_frame_minimum: float = math.inf
    min_amplitudes: tuple[float, float] = (0, 0)  # Of fewer than `_SET_SIZE` frames, and of more.
    min_fractional_amplitudes: tuple[float, float] = (0, 0)  # The same, for non-integer frames.
    min_noise_steps: float = _NOISE_STEPS  # Amplitude of white noise that is a test pattern.
    min_noise_overlap: float = 0.3  # Fraction of its values inside the quantiser's range.


def encode_statistics(frames: np.ndarray) -> str:
    """Return the `STATISTICS_KEY` metadata for N x H x W (x C) training `frames`."""
    frames = frames.reshape(*frames.shape[:3], -1)
    channels = [_measure_statistics(frames[..., index]) for index in _slice_channels(frames.shape)]
    entries = [
        {key: getattr(statistics, name) for key, name in _FIELDS_BY_KEY.items()}
        for statistics in channels
    ]
    return json.dumps({"channels": entries})


class ValueCheck:
    """Checks frames against the statistics in a model's `metadata`, or else its `quantiser`."""

    def __init__(
        self, metadata: Mapping[str, str], quantiser: InputQuantiser, input_shape: tuple[int, ...]
    ) -> None:
        slices = _slice_channels(input_shape)
        # Each has a channel axis, and a row or column axis only if one of them varies along it.
        scale, zero_point, _ = np.broadcast_arrays(
            np.asarray(quantiser.scale, np.float64),
            np.asarray(quantiser.zero_point, np.float64),
            np.empty(input_shape[-1]),
        )
        self._channels = []
        for index, statistics in zip(
            slices, _decode_statistics(metadata, len(slices)), strict=True
        ):
            grid = _QuantiserGrid(
                scale[..., index], zero_point[..., index], quantiser.low, quantiser.high
            )
            if statistics:
                limits = _derive_recorded_limits(statistics, grid)
            else:
                limits = _derive_quantiser_limits(grid, "tritflow.preprocessing" in metadata)
            self._channels.append((index, grid, limits))

    def check_frames(self, frames: np.ndarray, *, is_spectrogram: bool = False) -> None:
        """Raise `TritflowError` if N x H x W x C `frames` are in other units.

        `is_spectrogram` marks frames that Tritflow computed from a recording. Their background
        level depends on the signal-to-noise ratio and not on units, so it is not checked.
        """
        for index, grid, limits in self._channels:
            values = frames[..., index]
            if not _find_violation(values, limits, is_spectrogram):
                continue
            # Test patterns carry no evidence of their units, and are slower to detect.
            values = values[~_find_test_patterns(values, grid, limits)]
            if violation := _find_violation(values, limits, is_spectrogram):
                channel = f"channel {index.start}: " if len(self._channels) > 1 else ""
                raise TritflowError(
                    f"{channel}expected {limits.description}, got {violation}; convert the data "
                    f"to the model's units, or {SKIP_CHECK_HINT}"
                )


class _QuantiserGrid:
    """The values, in the data's units, that a quantiser represents exactly."""

    def __init__(self, scale: np.ndarray, zero_point: np.ndarray, low: int, high: int) -> None:
        self.scale, self.zero_point = scale, zero_point
        self.step_count = high - low
        self.step = float(np.abs(scale).min())
        bounds = np.subtract.outer((low, high), zero_point) * scale
        self.minimum, self.maximum = float(bounds.min()), float(bounds.max())
        self.span = self.maximum - self.minimum

    def contains(self, values: np.ndarray) -> np.ndarray:
        return (values >= self.minimum - self.step / 2) & (values <= self.maximum + self.step / 2)

    def represents(self, values: np.ndarray) -> np.ndarray:
        codes = values / self.scale + self.zero_point
        return self.contains(values) & (np.abs(codes - np.rint(codes)) < 1e-3)


def _slice_channels(shape: tuple[int, ...]) -> list[slice]:
    if shape[-1] > _MAX_SEPARATE_CHANNELS:
        return [slice(None)]
    return [slice(channel, channel + 1) for channel in range(shape[-1])]


def _measure_frames(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the minimum, maximum and mean of each frame."""
    axes = (1, 2, 3)
    minima, maxima = frames.min(axes).astype(np.float64), frames.max(axes).astype(np.float64)
    return minima, maxima, frames.mean(axes, dtype=np.float64)


def _find_fractional_frames(frames: np.ndarray) -> np.ndarray:
    if frames.dtype.kind != "f":
        return np.zeros(len(frames), bool)
    return np.array([(frame != np.rint(frame)).any() for frame in frames], bool)


def _measure_statistics(frames: np.ndarray) -> ValueStatistics:
    minima, maxima, means = _measure_frames(frames)
    amplitudes = np.sort((maxima - minima)[maxima > minima]).tolist() or [0.0]
    return ValueStatistics(
        minimum=float(minima.min()),
        maximum=float(maxima.max()),
        max_frame_minimum=float(minima.max()),
        min_frame_mean=float(means.min()),
        max_frame_mean=float(means.max()),
        min_amplitude=amplitudes[0],
        min_set_amplitude=amplitudes[_SET_SIZE - 1 if len(amplitudes) >= _SET_SIZE else 0],
        is_integer=not _find_fractional_frames(frames).any(),
    )


def _decode_statistics(metadata: Mapping[str, str], count: int) -> list[Any]:
    """Return `count` instances of `ValueStatistics`, or of None for a model without them."""
    if STATISTICS_KEY not in metadata:
        return [None] * count
    try:
        stored = json.loads(metadata[STATISTICS_KEY])["channels"]
        channels: list[Any] = [
            {name: float(entry[key]) for key, name in _FIELDS_BY_KEY.items()} for entry in stored
        ]
        if len(channels) != count:
            raise ValueError(f"expected {count} channels, got {len(channels)}")
        return [ValueStatistics(**channel) for channel in channels]
    except (ValueError, KeyError, TypeError) as error:
        raise TritflowError(f"the model's {STATISTICS_KEY} is corrupt ({error!r})") from error


def _derive_recorded_limits(statistics: ValueStatistics, grid: _QuantiserGrid) -> _ChannelLimits:
    """Widen the training data's statistics by margins that cover other people and rooms."""
    minimum, maximum, is_integer = statistics.minimum, statistics.maximum, statistics.is_integer
    span = maximum - minimum
    kind = "integers" if is_integer else "values"
    description = f"{kind} from {minimum:g} to {maximum:g} like the training data"
    if not span:
        return _ChannelLimits(description)
    single, several = statistics.min_amplitude, statistics.min_set_amplitude
    # Linear magnitudes vary severalfold with range to the target; image levels do not.
    is_bytes = is_integer and minimum >= 0 and 127 < maximum <= 255
    min_amplitudes = (0.35 * single, 0.5 * several) if is_bytes else (0.25 * single, 0.3 * several)
    lower_margin, upper_margin = (span / 4, span / 2) if is_bytes else (span / 2, 1.5 * span)
    return _ChannelLimits(
        description,
        value_range=(minimum - lower_margin, maximum + upper_margin),
        mean_range=(statistics.min_frame_mean - span / 2, statistics.max_frame_mean + span / 2),
        max_frame_minimum=2 * statistics.max_frame_minimum - minimum + span / 4,
        min_amplitudes=min_amplitudes,
        min_fractional_amplitudes=(0.6 * single, 0.7 * several) if is_bytes else min_amplitudes,
        min_noise_steps=grid.step_count / 2 if is_bytes else 4 * _NOISE_STEPS,
    )


def _derive_quantiser_limits(grid: _QuantiserGrid, is_trained_here: bool) -> _ChannelLimits:
    """Tritflow fits a quantiser to the training data; an imported one may clip much of it."""
    description = f"values from {grid.minimum:g} to {grid.maximum:g}, the model's input range"
    if grid.step_count < _MIN_CHECKED_STEPS:
        return _ChannelLimits(description)
    margin = grid.span * (0.5 if is_trained_here else 8)
    # A quantiser that passes bytes unchanged was made for integers.
    is_bytes = (grid.minimum, grid.maximum) == (0, 255)
    min_amplitude = 2 * grid.step
    min_fractional_amplitude = grid.span / 4 if is_bytes else min_amplitude
    return _ChannelLimits(
        description,
        value_range=(grid.minimum - 2 * margin, grid.maximum + 2 * margin),
        mean_range=(grid.minimum - margin / 5, grid.maximum + margin / 5),
        min_amplitudes=(min_amplitude, min_amplitude),
        min_fractional_amplitudes=(min_fractional_amplitude, min_fractional_amplitude),
        min_noise_overlap=0.3 if is_trained_here else 1e-4,
    )


def _find_violation(frames: np.ndarray, limits: _ChannelLimits, is_spectrogram: bool) -> str | None:
    """Describe the actual values and the limit that they violate, if there is one."""
    if not len(frames):
        return None
    minima, maxima, means = _measure_frames(frames)

    def describe(selected: np.ndarray, reason: str) -> str:
        return f"values from {minima[selected].min():g} to {maxima[selected].max():g} ({reason})"

    low, high = limits.value_range
    is_outside = (minima < low) | (maxima > high)
    for index in np.flatnonzero(is_outside):
        values = frames[index].astype(np.float64)
        is_outside[index] = np.mean((values < low) | (values > high)) > _MAX_OUTLIER_FRACTION
    if is_outside.any():
        return describe(is_outside, f"the accepted range is {low:g} to {high:g}")

    amplitudes, is_fractional = maxima - minima, _find_fractional_frames(frames)
    for selected, min_amplitudes in (
        (is_fractional & (amplitudes > 0), limits.min_fractional_amplitudes),
        (amplitudes > 0, limits.min_amplitudes),
    ):
        limit = min_amplitudes[int(selected.sum() >= _SET_SIZE)]
        if selected.any() and amplitudes[selected].max() < limit:
            return describe(selected, f"a frame's values must span at least {limit:.4g}")

    if is_spectrogram:
        return None
    low, high = limits.mean_range
    if (selected := (means < low) | (means > high)).any():
        mean = means[selected][0]
        return describe(selected, f"a frame's mean is {mean:.4g}, outside {low:.4g} to {high:.4g}")
    if (selected := minima > limits.max_frame_minimum).any():
        return describe(selected, f"a frame's minimum must not exceed {limits.max_frame_minimum:g}")
    return None


def _find_test_patterns(
    frames: np.ndarray, grid: _QuantiserGrid, limits: _ChannelLimits
) -> np.ndarray:
    """Mask the empty, extreme and random frames, with which users compare implementations."""
    is_pattern = np.zeros(len(frames), bool)
    noise_indices, noise_overlaps, noise_amplitude = [], [], 0.0
    for index, frame in enumerate(frames):
        values = frame.astype(np.float64)
        minimum, maximum = values.min(), values.max()
        is_extreme = (
            minimum < grid.minimum + grid.step
            and maximum > grid.maximum - grid.step
            and ((values == minimum) | (values == maximum)).all()
        )
        if minimum == maximum or is_extreme:
            is_pattern[index] = True
        elif _is_white_noise(values):
            is_pattern[index] = grid.represents(values).all()
            noise_indices.append(index)
            noise_overlaps.append(grid.contains(values).mean())
            noise_amplitude = max(noise_amplitude, maximum - minimum)
    # Random frames may each have their own brightness and contrast, so they are judged together.
    if (
        noise_indices
        and np.mean(noise_overlaps) >= limits.min_noise_overlap
        and noise_amplitude >= limits.min_noise_steps * grid.step
    ):
        is_pattern[noise_indices] = True
    return is_pattern


def _is_white_noise(frame: np.ndarray) -> bool:
    """Return whether adjacent values of an H x W x C `frame` are uncorrelated."""
    centered = frame - frame.mean(axis=(0, 1))
    covariance = max(
        np.sum(centered[1:] * centered[:-1]), np.sum(centered[:, 1:] * centered[:, :-1])
    )
    # The second term is four standard errors of a correlation coefficient.
    return bool(covariance <= (0.1 + 4 / math.sqrt(frame.size)) * np.sum(centered**2))
