"""The integer radar front end: ADC samples to frames. The RTL computes exactly this.

docs/front-end.md states each step. This module runs on boards too. Sums of products are computed
in float64, where they are exact: the word widths below keep every partial sum under 2**53.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SAMPLE_WIDTH = 16
GATE_FRACTION_WIDTH = 4  # A range gate lowers the noise, so its output has more bits.
MAX_WINDOW_LENGTH = 2**15

SINE_INDEX_WIDTH = 12  # Of a whole period.
SINE_AMPLITUDE = 8191
MANTISSA_WIDTH = 6
LOG_ADD_SHIFT = 5
LOG_ADD_ENTRY_COUNT = 256
MIN_NONZERO_LEVEL = 8192  # A sum of any number of zero powers stays below it.
THRESHOLD_SHIFT = 6  # Activity thresholds are multiples of 2**6 level units, about 1 dB.
SILENT_COLUMN_STRIDE = 8

_DECIBELS_PER_BIT = 20 * math.log10(2)
_MIN_PIECE_LENGTH = 256
_MIN_NOISE_AMPLITUDE = 0.5  # RMS, in least significant bits.


class Detections(NamedTuple):
    """N x rows x columns `frames` of bytes, and whether each shows activity.

    Hardware adds its integer `logits`. A board does not output its frames, so they are empty.
    """

    frames: np.ndarray
    active: np.ndarray
    logits: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True)
class RangeGate:
    """Sums the range bins `first_bin` to `last_bin` of each chirp, as one dot product."""

    samples_per_chirp: int
    first_bin: int
    last_bin: int
    iq: bool

    @cached_property
    def _weights(self) -> np.ndarray:
        """A Hann-windowed DFT, with phases that refer to the chirp's centre so that bins add."""
        time = np.arange(self.samples_per_chirp) / self.samples_per_chirp - 0.5
        bins = np.arange(self.first_bin, self.last_bin + 1)
        kernel = np.exp(-2j * np.pi * np.outer(time, bins)).sum(axis=1)
        return np.cos(np.pi * time) ** 2 * kernel / self.samples_per_chirp

    @cached_property
    def _coefficient_fraction_width(self) -> int:
        return math.floor(math.log2(32767 / np.abs(self._weights).max()))

    @property
    def shift(self) -> int:
        """The right shift from a dot product to the output."""
        return self._coefficient_fraction_width - GATE_FRACTION_WIDTH

    @cached_property
    def coefficients(self) -> np.ndarray:
        """The 16-bit real and imaginary parts, as `samples_per_chirp` x 2."""
        parts = np.stack([self._weights.real, self._weights.imag], axis=1)
        return np.rint(parts * 2.0**self._coefficient_fraction_width).astype(np.int64)

    def evaluate(self, samples: np.ndarray) -> np.ndarray:
        """Return chirps x 2 saturated outputs for whole chirps of samples x channels."""
        real, imaginary = self.coefficients.T
        by_channel = np.array([[real, imaginary], [-imaginary, real]], np.float64)[: 1 + self.iq]
        matrix = by_channel.transpose(2, 0, 1).reshape(-1, 2)
        sums = (samples.reshape(-1, len(matrix)) @ matrix).astype(np.int64)
        limit = 2 ** (SAMPLE_WIDTH + GATE_FRACTION_WIDTH - 1)
        return np.clip(sums >> self.shift, -limit, limit - 1)


@dataclass(frozen=True)
class LogScale:
    """Powers as 16-bit levels. `2**fraction_width` units are one step of a frame's bytes."""

    dynamic_range: float

    @cached_property
    def fraction_width(self) -> int:
        return 9 - math.floor(math.log2(_DECIBELS_PER_BIT * 255 / self.dynamic_range))

    @cached_property
    def units_per_bit(self) -> int:
        """The increase in level when the amplitude doubles, from 512 to 1,024."""
        return round(_DECIBELS_PER_BIT * 255 * 2**self.fraction_width / self.dynamic_range)

    @cached_property
    def mantissa_table(self) -> np.ndarray:
        mantissas = 1 + (np.arange(2**MANTISSA_WIDTH) + 0.5) / 2**MANTISSA_WIDTH
        return np.floor(self.units_per_bit * np.log2(mantissas)).astype(np.int32)

    @cached_property
    def log_add_table(self) -> np.ndarray:
        """What the weaker of two powers adds to the stronger, by their difference in level."""
        differences = (np.arange(LOG_ADD_ENTRY_COUNT) + 0.5) * 2**LOG_ADD_SHIFT
        gains = np.log2(1 + 4.0 ** (-differences / self.units_per_bit)) / 2
        return np.rint(self.units_per_bit * gains).astype(np.int32)

    @cached_property
    def _gains_by_difference(self) -> np.ndarray:
        """A negative difference reads the entry of its ones' complement."""
        return np.concatenate([self.log_add_table[::-1], self.log_add_table])

    @cached_property
    def _levels_by_prefix(self) -> np.ndarray:
        """The level for each exponent and leading mantissa bits of a float64."""
        exponents = np.arange(2048)[:, None] - 1023 - MANTISSA_WIDTH
        levels = MIN_NONZERO_LEVEL + exponents * self.units_per_bit + self.mantissa_table
        return np.where(exponents < 0, 0, levels).astype(np.int32).ravel()

    def to_units(self, decibels: float | np.ndarray) -> np.ndarray:
        return np.rint(decibels * self.units_per_bit / _DECIBELS_PER_BIT).astype(np.int32)

    def compute_levels(self, amplitudes: np.ndarray) -> np.ndarray:
        """Return the levels of integer `amplitudes`, whose magnitude is the ones' complement."""
        magnitudes = np.add(amplitudes, 0.5, dtype=np.float64, order="C")
        prefixes = np.abs(magnitudes, out=magnitudes).view(np.int64)
        prefixes >>= 52 - MANTISSA_WIDTH
        return self._levels_by_prefix.take(prefixes)

    def add_levels(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the level of the sum of two powers. The table's last entry is 0."""
        indices = first - second
        indices >>= LOG_ADD_SHIFT
        indices += LOG_ADD_ENTRY_COUNT
        return np.maximum(first, second) + self._gains_by_difference.take(indices, mode="clip")

    def normalise(self, levels: np.ndarray) -> np.ndarray:
        """Return N frames of levels as bytes, with each frame's peak at 255."""
        depths = levels.max(axis=(1, 2), keepdims=True) - levels
        steps = (depths + (1 << self.fraction_width >> 1)) >> self.fraction_width
        return ((255 - np.minimum(steps, 255)) * (levels >= MIN_NONZERO_LEVEL)).astype(np.uint8)


@dataclass(frozen=True, kw_only=True)
class FrontEnd:
    """Samples are 16-bit integers, as samples x channels: I, and Q if `iq`.

    With a `gate`, lengths count chirps. A transform reads `window_length` samples, one starts
    every `hop`, and `transforms_per_column` of them add up to a column. A frame depends only on
    its own `span` samples. `thresholds` holds, for each row, how many decibels above the frame's
    median a pixel of that row must be to count as activity.
    """

    rows: int
    columns: int
    iq: bool
    window_length: int
    hop: int
    transforms_per_column: int
    dynamic_range: float
    thresholds: tuple[float, ...]
    gate: RangeGate | None = None

    @property
    def is_two_sided(self) -> bool:
        return self.iq or self.gate is not None

    @property
    def first_bin(self) -> int:
        """The frequency bin of the last row. Row 0 has the highest."""
        return -(self.rows // 2) if self.is_two_sided else 0

    @property
    def column_period(self) -> int:
        return self.hop * self.transforms_per_column

    @property
    def span(self) -> int:
        return self.columns * self.column_period - self.hop + self.window_length

    @property
    def samples_per_chirp(self) -> int:
        return self.gate.samples_per_chirp if self.gate else 1

    @property
    def phase_width(self) -> int:
        return _get_phase_width(self.window_length)

    @property
    def phase_increment(self) -> int:
        """The phase that bin 1 advances by in each sample."""
        return _get_phase_increment(self.window_length)

    @property
    def log_scale(self) -> LogScale:
        return _get_log_scale(self.dynamic_range)

    @cached_property
    def threshold_levels(self) -> np.ndarray:
        units = self.log_scale.to_units(np.array(self.thresholds)).clip(max=2**15)
        return (units + 2**THRESHOLD_SHIFT // 2) >> THRESHOLD_SHIFT << THRESHOLD_SHIFT

    @cached_property
    def min_noise_level(self) -> int:
        """The level of rounding noise, below which a noise floor is not taken to lie."""
        amplitude = SINE_AMPLITUDE * _MIN_NOISE_AMPLITUDE * math.sqrt(6 * self.window_length)
        exponent = math.log2(amplitude * math.sqrt(self.transforms_per_column)) - MANTISSA_WIDTH
        level = MIN_NONZERO_LEVEL + round(exponent * self.log_scale.units_per_bit)
        return level >> THRESHOLD_SHIFT << THRESHOLD_SHIFT

    def run(self, samples: np.ndarray, step_columns: int) -> Detections:
        """Return every complete frame of `samples`, one each `step_columns` columns."""
        return FrontEndStream(self, step_columns).push(samples)

    def apply_gate(self, samples: np.ndarray) -> np.ndarray:
        """Return the transforms' input, as float64 channels x samples."""
        gated = self.gate.evaluate(samples) if self.gate else samples
        return np.array(gated.T, np.float64, order="C")

    def transform(self, signal: np.ndarray) -> np.ndarray:
        """Return the real and imaginary parts for `apply_gate`'s `signal`, 2 x rows x transforms.

        Each segment's mean is removed, and a periodic Hann window is applied.
        """
        first_bin, last_bin = self.first_bin, self.first_bin + self.rows - 1
        bin_count = max(-first_bin, last_bin) + 1
        basis = _compute_basis(self.window_length, bin_count)
        segments = sliding_window_view(signal, self.window_length, axis=1)[:, :: self.hop]
        # Pieces of one hop do not overlap, so BLAS reads them where they are.
        piece_length = max(self.hop, _MIN_PIECE_LENGTH)

        def multiply_piece(start: int) -> np.ndarray:
            piece = segments[..., start : start + piece_length]
            piece = piece if piece_length == self.hop else np.ascontiguousarray(piece)
            return basis[:, start : start + piece_length] @ piece.swapaxes(1, 2)

        sums = multiply_piece(0)
        for start in range(piece_length, self.window_length, piece_length):
            sums += multiply_piece(start)
        cosines, sines = sums[:, :bin_count], sums[:, bin_count:]
        if not self.is_two_sided:
            return np.stack([cosines[0, ::-1], -sines[0, ::-1]])
        parts = np.empty((2, self.rows, sums.shape[2]))
        # A negative frequency has the cosine sums of the positive one, and opposite sine sums.
        for rows, bins, combine_real, combine_imaginary in (
            (slice(last_bin + 1), slice(last_bin, None, -1), np.add, np.subtract),
            (slice(last_bin + 1, None), slice(1, 1 - first_bin), np.subtract, np.add),
        ):
            combine_real(cosines[0, bins], sines[1, bins], out=parts[0, rows])
            combine_imaginary(cosines[1, bins], sines[0, bins], out=parts[1, rows])
        return parts

    def compute_columns(self, signal: np.ndarray) -> np.ndarray:
        """Return rows x columns levels, for a `signal` that ends with a column's last sample."""
        parts = self.transform(signal).reshape(2, self.rows, -1, self.transforms_per_column)
        terms = self.log_scale.compute_levels(np.moveaxis(parts, 3, 0))
        return reduce(self.log_scale.add_levels, terms.reshape(-1, *terms.shape[2:]))

    def detect(self, levels: np.ndarray) -> Detections:
        """Return the frames and the activity of N x rows x columns `levels`.

        A frame is active if most of its pixels lie below the reference, which is the largest
        level less its row's threshold. Digital silence says nothing of the noise floor, so only
        every eighth column of it counts.
        """
        references = (levels.max(axis=2) - self.threshold_levels).max(axis=1)
        is_below = levels < references[:, None, None]
        is_counted = levels >= MIN_NONZERO_LEVEL
        is_counted[..., ::SILENT_COLUMN_STRIDE] = True
        has_majority = [
            2 * np.count_nonzero(below & counted) >= np.count_nonzero(counted)
            for below, counted in zip(is_below, is_counted, strict=True)
        ]
        active = np.array(has_majority, bool) & (references >= self.min_noise_level)
        return Detections(self.log_scale.normalise(levels), active)


class FrontEndStream:
    """Runs a front end on samples that arrive in pieces, and keeps at most a frame of them."""

    def __init__(self, front_end: FrontEnd, step_columns: int) -> None:
        assert 1 <= step_columns <= front_end.columns
        self._front_end, self._step_columns = front_end, step_columns
        self._partial_chirp = np.empty((0, 1 + front_end.iq), np.int16)
        self._signal = np.empty((1 + front_end.is_two_sided, 0))
        self._columns = np.empty((front_end.rows, 0), np.int32)

    def push(self, samples: np.ndarray) -> Detections:
        """Return the frames that `samples` complete."""
        front_end = self._front_end
        samples = np.concatenate([self._partial_chirp, samples])
        whole_count = len(samples) - len(samples) % front_end.samples_per_chirp
        self._partial_chirp = samples[whole_count:].copy()
        signal = np.concatenate([self._signal, front_end.apply_gate(samples[:whole_count])], axis=1)

        overlap = front_end.window_length - front_end.hop
        column_count = max(0, (signal.shape[1] - overlap) // front_end.column_period)
        consumed_count = column_count * front_end.column_period
        self._signal = signal[:, consumed_count:]
        columns = self._columns
        if column_count:
            new_columns = front_end.compute_columns(signal[:, : consumed_count + overlap])
            columns = np.concatenate([columns, new_columns], axis=1)

        if columns.shape[1] < front_end.columns:
            levels = np.empty((0, front_end.rows, front_end.columns), np.int32)
        else:
            windows = sliding_window_view(columns, front_end.columns, axis=1)
            levels = np.ascontiguousarray(windows[:, :: self._step_columns].swapaxes(0, 1))
        self._columns = columns[:, len(levels) * self._step_columns :]
        return front_end.detect(levels)


def compute_quarter_sine() -> np.ndarray:
    """Return the stored quarter of the sine table. An entry `m` stands for the odd `2 m + 1`."""
    phases = (np.arange(2 ** (SINE_INDEX_WIDTH - 2)) + 0.5) / 2**SINE_INDEX_WIDTH
    return np.floor(SINE_AMPLITUDE * np.sin(2 * np.pi * phases) / 2).astype(np.int64)


def _get_phase_width(window_length: int) -> int:
    return window_length.bit_length() + 13


def _get_phase_increment(window_length: int) -> int:
    return round(2 ** _get_phase_width(window_length) / window_length)


@lru_cache(maxsize=4)
def _get_log_scale(dynamic_range: float) -> LogScale:
    return LogScale(dynamic_range)


@lru_cache(maxsize=2)
def _compute_basis(window_length: int, bin_count: int) -> np.ndarray:
    """Return what multiplies a segment: a row for each bin's cosine sum, and then its sine sum.

    Every step before the logarithm is linear and exact, so the RTL's steps fold into one matrix.
    """
    quarter = 2 * compute_quarter_sine() + 1
    sine = np.concatenate([quarter, quarter[::-1], -quarter, -quarter[::-1]]).astype(np.int32)
    phases = np.arange(window_length, dtype=np.int64) * _get_phase_increment(window_length)
    shift = _get_phase_width(window_length) - SINE_INDEX_WIDTH
    basis = np.empty((2, bin_count, window_length))
    for part, (offset, parity) in zip(basis, [(len(quarter), 1), (0, -1)], strict=True):
        # Bin 0 stays zero, which removes the mean.
        waves = np.zeros((bin_count + 2, window_length), np.int32)
        for index in range(1, bin_count + 1):
            waves[index + 1] = sine[((index * phases >> shift) + offset) % len(sine)]
        waves[0] = parity * waves[2]
        part[:] = 2 * waves[1:-1] - waves[:-2] - waves[2:]  # The Hann window.
    # Subtracting the first sample keeps a large offset from leaking through the table's errors.
    basis[..., 0] -= basis.sum(axis=2)
    return basis.reshape(-1, window_length)
