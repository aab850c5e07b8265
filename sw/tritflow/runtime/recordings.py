"""Recordings, read a window at a time, so that memory use is independent of their length."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path

import numpy as np

from tritflow.runtime.chirps import Bursts, ChirpSettings
from tritflow_common.errors import TritflowError


@dataclass(frozen=True)
class Recording:
    """One receiver's signal. `read` returns float32, or complex64 if `iq`, in the file's units.

    For CW it returns a vector. For FMCW, which has `chirp`, it returns a matrix of chirps x
    `chirp.samples_per_chirp`; `sample_count`, `rate` and the slice then count chirps.
    `full_scale` is the magnitude at which the ADC clips, or None if the file does not state it.
    `gaps` has the start and end, in seconds, of each run of dropped frames, in order. There `read`
    repeats earlier samples, so that later times stay right.
    """

    path: Path
    sample_count: int
    rate: float
    iq: bool
    read: Callable[[slice], np.ndarray]
    is_constant: bool = False  # Two constant channels are valid both as I/Q and as mono.
    full_scale: float | None = None
    chirp: ChirpSettings | None = None
    bursts: Bursts | None = None
    gaps: tuple[tuple[float, float], ...] = ()
    is_16_bit: bool = False  # The format says so, which saves a pass over the samples.

    @property
    def duration(self) -> float:
        return self.sample_count / self.rate

    @property
    def doppler_rate(self) -> float:
        """The rate that sets the Doppler axis: that within a burst, if the radar pauses."""
        return self.bursts.rate if self.bursts else self.rate

    @property
    def chirp_length(self) -> int | None:
        return self.chirp.samples_per_chirp if self.chirp else None

    def has_gap_between(self, start: float, end: float) -> bool:
        margin = 0.5 / self.rate  # Times are multiples of the sample period, with rounding errors.
        index = bisect_right(self.gaps, start + margin, key=itemgetter(1))
        return index < len(self.gaps) and self.gaps[index][0] < end - margin

    def read_samples(self, start: int, window_samples: int) -> np.ndarray:
        samples = self.read(slice(start, start + window_samples))
        if not np.isfinite(samples).all():
            raise TritflowError(
                f"expected finite samples, got NaN or infinity after {start / self.rate:.1f} s"
            )
        return samples

    def crop(self, start: int, length: int) -> Recording:
        """Return up to `length` samples from `start` on as a recording."""
        sample_count = min(length, self.sample_count - start)

        def read(span: slice) -> np.ndarray:
            first, stop, _ = span.indices(sample_count)
            return self.read(slice(start + first, start + stop))

        offset = start / self.rate
        gaps = tuple((first - offset, last - offset) for first, last in self.gaps)
        return replace(self, sample_count=sample_count, read=read, gaps=gaps)

    def decimate(self, factor: int) -> Recording:
        """Return the recording with each `factor` consecutive samples averaged."""
        sample_count = max(1, self.sample_count // factor)

        def read(span: slice) -> np.ndarray:
            start, stop, _ = span.indices(sample_count)
            block = self.read(slice(start * factor, stop * factor))
            return block.reshape(stop - start, -1, *block.shape[1:]).mean(axis=1)

        bursts = self.bursts and replace(self.bursts, rate=self.bursts.rate / factor)
        rate = self.rate / factor
        return replace(
            self, sample_count=sample_count, rate=rate, read=read, bursts=bursts, is_16_bit=False
        )
