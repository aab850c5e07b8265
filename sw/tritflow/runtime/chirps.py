"""The chirp settings of an FMCW recording, and the timing of a radar that pauses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tritflow_common.errors import TritflowError

_SPEED_OF_LIGHT = 299_792_458.0
_SWEEP_TOLERANCE = 0.1


@dataclass(frozen=True, kw_only=True)
class ChirpSettings:
    """What a file states of its chirps, in hertz. A setting that it does not state is None."""

    samples_per_chirp: int
    adc_rate: float | None = None
    bandwidth: float | None = None  # Swept while the ADC samples.
    carrier_frequency: float | None = None  # At the centre of the sweep.


def compute_range_resolution(bandwidth: float) -> float:
    """Return the metres per bin of a DFT over a chirp's samples."""
    return _SPEED_OF_LIGHT / (2 * bandwidth)


def find_common_frequency(frequencies: Sequence[float | None]) -> float | None:
    """Return the first of `frequencies` if all are stated and near it, and otherwise None."""
    first = frequencies[0]
    is_common = first and all(
        value and math.isclose(value, first, rel_tol=_SWEEP_TOLERANCE) for value in frequencies
    )
    return first if is_common else None


@dataclass(frozen=True)
class Bursts:
    """A radar takes `length` chirps, or CW samples, at `rate`, and then pauses.

    Its recording omits the pauses: index 0 starts a burst, and `Recording.rate` is the mean rate.
    """

    length: int
    rate: float


def compute_burst_timing(
    length: int, interval: float, period: float
) -> tuple[float, Bursts | None]:
    """Return the mean rate of `length` chirps `interval` seconds apart, every `period` seconds.

    The second result is None if the pause is shorter than half an interval.
    """
    if not (length > 0 and 0 < period < math.inf and (length == 1 or 0 < interval < math.inf)):
        raise TritflowError(
            "expected a chirp count, a chirp interval and a frame period above 0, "
            f"got {length}, {interval:g} s and {period:g} s"
        )
    if length == 1:
        return 1 / period, None
    if period < (length + 0.5) * interval:
        return 1 / interval, None
    return length / period, Bursts(length, 1 / interval)
