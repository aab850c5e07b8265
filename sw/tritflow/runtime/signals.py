"""Detection of arrays of samples, and of their time, I and Q columns."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from tritflow.runtime.diagnostics import format_shape
from tritflow.runtime.preprocessing import MAX_SIDE, Preprocessing
from tritflow_common.errors import TritflowError

_MIN_SAMPLE_COUNT = 32
_MIN_IQ_STACK_SAMPLES = 1024
_MAX_COLUMN_COUNT = 4  # Index, time, I and Q.
_MAX_LOGGER_COLUMN_COUNT = 16
_TIME_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)
_RATE_TOLERANCE = 0.02

_SURVEY_BLOCK_COUNT = 16
_SURVEY_BLOCK_SAMPLES = 2**13
_MAX_DUPLICATE_POWER_RATIO = 1e-4  # Dither and a sound card's noise are below -40 dB.

_QUADRATURE_NAME = re.compile(r"(?<![a-z])(q|im|imag|imaginary|quadrature)(?![a-z])", re.IGNORECASE)
_TIME_NAME = re.compile(
    r"\W*(?:(?:t|time|time_?stamps?)(?:[\W_]+(?P<unit>[mµμun]?)s(?:ec)?)?|(?P<seconds>seconds))\W*",
    re.IGNORECASE,
)
_UNITS_PER_SECOND_BY_PREFIX = {"": 1, "m": 1e3, "µ": 1e6, "μ": 1e6, "u": 1e6, "n": 1e9}
_MAX_STEP_WITHOUT_UNIT = 0.01  # As milliseconds, this would be 100 kHz or more.
_POLAR_NAME = re.compile(r"(?<!in-)(?<!in_)(?<!in )(?<![a-z])(phase|angle)", re.IGNORECASE)


def is_signal_shape(shape: Sequence[int]) -> bool:
    """Return whether an array of `shape` is a vector of samples, or a few columns of them."""
    sides = sorted(side for side in shape if side != 1)
    if not 1 <= len(sides) <= 2 or sides[-1] < _MIN_SAMPLE_COUNT:
        return False
    max_column_count = _MAX_LOGGER_COLUMN_COUNT if sides[-1] > MAX_SIDE else _MAX_COLUMN_COUNT
    return len(sides) == 1 or sides[0] <= max_column_count


def check_not_signal(shape: tuple[int, ...], settings: Preprocessing) -> None:
    """Reject frames of `shape` that are samples, unless they can be used without stretching."""
    is_iq_stack = shape[3:] == (2,) and shape[2] >= max(_MIN_IQ_STACK_SAMPLES, 16 * shape[1])
    if is_iq_stack and shape[0] == 1 and settings.size and not settings.crop:
        raise TritflowError(
            f"the {format_shape(shape[1:])} values are rows of I/Q samples and not a frame; "
            "save each recording in its own file, or keep the frame with --crop :,:"
        )
    if not is_signal_shape(shape[1:]) or shape[0] > 1:
        return
    short_axis = int(shape[2] < shape[1])
    is_stretched = settings.size and settings.size[short_axis] > shape[1 + short_axis]
    is_too_long = max(shape) > MAX_SIDE and not (settings.size or settings.crop)
    if is_stretched or is_too_long or settings.seconds or settings.max_doppler:
        raise TritflowError(
            f"the {format_shape(shape[1:])} values are samples and not a frame; "
            "give their sample rate with --rate"
        )


def get_sample_columns(values: np.ndarray) -> np.ndarray:
    """Return a samples x columns view of `values`."""
    values = values.squeeze()
    if values.ndim < 2:
        return values.reshape(-1, 1)
    return values if len(values) >= values.shape[1] else values.T


def select_channels(columns: np.ndarray, rate: float, names: Sequence[str] = ()) -> list[int]:
    """Return the indices of the columns that are not time, with I before Q."""
    indices = list(range(columns.shape[1]))
    if len(indices) > 1:
        indices = [index for index in indices if not _is_time_column(columns[:, index], rate)]
    if not 1 <= len(indices) <= 2:
        raise TritflowError(
            f"expected one channel, or two for I and Q, got {len(indices)} channels"
        )
    if len(indices) == 2 and len(names) == columns.shape[1]:
        first_name, second_name = (names[index] for index in indices)
        if _POLAR_NAME.search(f"{first_name},{second_name}"):
            raise TritflowError(f"expected I and Q columns, got {first_name} and {second_name}")
        if _QUADRATURE_NAME.search(first_name) and not _QUADRATURE_NAME.search(second_name):
            indices.reverse()
    return indices


def select_receiver(receiver_count: int, settings: Preprocessing) -> int:
    """Return `settings.channel`, or the first. A model's does not apply to a single receiver."""
    is_stored = settings.model_size is not None and "channel" not in settings.explicit_options
    if settings.channel is None or (is_stored and receiver_count == 1):
        return 0
    if settings.channel >= receiver_count:
        raise TritflowError(
            f"--channel: expected 0 to {receiver_count - 1} for this file, got {settings.channel}"
        )
    return settings.channel


def measure_stamped_rate(columns: np.ndarray, names: Sequence[str]) -> float | None:
    """Return the sample rate from a column whose header says that it is time, if there is one."""
    for name, column in zip(names if len(names) == columns.shape[1] > 1 else (), columns.T):  # noqa: B905
        if (match := _TIME_NAME.fullmatch(name)) and (step := _measure_time_step(column)):
            has_unit = match["unit"] is not None or match["seconds"]
            if has_unit or step <= _MAX_STEP_WITHOUT_UNIT * (1 + _RATE_TOLERANCE):
                unit = _UNITS_PER_SECOND_BY_PREFIX[(match["unit"] or "").lower()]
                return float(f"{unit / step:.5g}")
    return None


def has_time_stamps(columns: np.ndarray) -> bool:
    """Return whether a column is a time in some unit, and not just a sample index."""
    return columns.shape[1] > 1 and any(
        _measure_time_step(column) not in (None, 1) for column in columns.T
    )


def _is_time_column(column: np.ndarray, rate: float) -> bool:
    """Return whether `column` is a sample index or a time stamp; reject one that is not `rate`."""
    if (step := _measure_time_step(column)) is None:
        return False
    errors = [abs(step * rate / unit - 1) for unit in _TIME_UNITS_PER_SECOND]
    if step != 1 and min(errors) > _RATE_TOLERANCE:
        raise TritflowError(
            f"time column: expected a step of {1 / rate:.4g} s for --rate {rate:g}, got {step:.4g}"
        )
    return True


def _measure_time_step(column: np.ndarray) -> float | None:
    """Return the step of an evenly increasing `column`, or None if it is a signal."""
    survey = column[:: max(1, len(column) // 1024)]
    if not np.isfinite(survey).all():
        index = int(np.isfinite(column).argmin())
        raise TritflowError(f"sample {index}: expected a finite value, got {column[index]}")
    if not ((survey[1:] >= survey[:-1]).all() and len(np.unique(survey)) > 2):
        return None
    steps = np.diff(column.astype(np.float64))
    # Rounded time stamps repeat, so a gap is measured against the median nonzero step.
    if steps.max() > 2.5 * np.median(steps[steps > 0]) or steps.min() < 0:
        index = int(steps.argmin() if steps.min() < 0 else steps.argmax())
        raise TritflowError(
            "time column: expected evenly spaced samples, got a jump "
            f"from {column[index]:g} to {column[index + 1]:g}"
        )
    return float(steps.mean())


def find_independent_channels(read: Callable[[slice], np.ndarray], sample_count: int) -> list[int]:
    """Return which of two channels carry a signal of their own: both, one or neither.

    A mono source in a stereo file leaves one channel silent, or a multiple of the other.
    """
    starts = range(0, sample_count, _SURVEY_BLOCK_SAMPLES)
    covariance = np.zeros((2, 2))
    for survey in (starts[:: 1 + len(starts) // _SURVEY_BLOCK_COUNT], starts):
        for start in survey:
            block = read(slice(start, start + _SURVEY_BLOCK_SAMPLES)).T.astype(np.float64, "C")
            if not np.isfinite(block).all():
                return [0, 1]  # The error is raised, with its time, when the samples are used.
            block -= block.mean(axis=1, keepdims=True)
            covariance += block @ block.T
        if covariance.any():
            minor_power, major_power = np.linalg.eigvalsh(covariance)
            if minor_power > _MAX_DUPLICATE_POWER_RATIO * major_power:
                return [0, 1]
            return [int(covariance[1, 1] > 2 * covariance[0, 0])]
    return []
