"""FMCW recordings in files of no radar's own format: a matrix of chirps, or chirps end to end."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from tritflow.runtime.chirps import ChirpSettings
from tritflow.runtime.diagnostics import format_shape
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.recordings import Recording
from tritflow.runtime.sample_files import get_explicit_rate, remap_on_use
from tritflow.runtime.signals import is_signal_shape
from tritflow.runtime.stated_settings import Scalars, resolve_setting, select_scalars
from tritflow_common.errors import TritflowError

_MAX_INFERRED_CHIRP_LENGTH = 2048
_MIN_FREQUENCY = 1e6  # A lower bandwidth or carrier is not in hertz.


def declares_chirps(settings: Preprocessing, scalars: Scalars) -> bool:
    return any(
        getattr(settings, setting) or select_scalars(scalars, setting)
        for setting in ("samples_per_chirp", "chirp_rate")
    )


def is_chirp_matrix(values: np.ndarray, settings: Preprocessing, scalars: Scalars) -> bool:
    """Return whether `values` have an axis of chirps, and are not columns such as I and Q."""
    if values.squeeze().ndim < 2 or values.dtype.kind not in "uifc":
        return False
    if is_signal_shape(values.shape):
        return _get_chirp_length(settings, scalars) in values.shape
    return values.dtype.kind == "c" or declares_chirps(settings, scalars)


def open_chirp_matrix(
    path: Path, values: np.ndarray, settings: Preprocessing, scalars: Scalars
) -> Recording:
    """Open chirps x samples or samples x chirps, with or without a last axis of I and Q."""
    shape = values.squeeze().shape
    has_iq_axis = shape[2:] == (2,) and values.dtype.kind != "c"
    if not declares_chirps(settings, scalars):
        raise TritflowError(
            f"expected one row of samples, got a complex array of {format_shape(values.shape)}; "
            "give --samples-per-chirp and --chirp-rate for FMCW chirps, but "
            "a spectrogram must be real, such as 20 log10 of the magnitude"
        )
    if len(shape) != 2 and not has_iq_axis:
        raise TritflowError(
            f"expected one receiver's chirps x samples, got {format_shape(values.shape)}"
        )
    sample_axis = _find_sample_axis(shape[:2], _get_chirp_length(settings, scalars))
    if not (chirp_rate := resolve_setting(scalars, "chirp_rate", settings.chirp_rate)):
        raise TritflowError(
            "--chirp-rate: expected the chirps per second, which the file does not state"
        )
    get_chirps = remap_on_use(path, values, lambda v: np.moveaxis(v.squeeze(), sample_axis, 1))
    dtype = np.complex64 if values.dtype.kind == "c" else np.float32

    def read(span: slice) -> np.ndarray:
        chirps = np.array(get_chirps()[span], dtype, order="C")
        return chirps.view(np.complex64)[..., 0] if has_iq_axis else chirps

    adc_rate = resolve_setting(scalars, "rate", get_explicit_rate(settings))
    chirp = _describe_chirp(shape[sample_axis], adc_rate, scalars)
    is_iq = has_iq_axis or values.dtype.kind == "c"
    return Recording(path, shape[1 - sample_axis], chirp_rate, is_iq, read, chirp=chirp)


def split_into_chirps(recording: Recording, settings: Preprocessing, scalars: Scalars) -> Recording:
    """Cut a stream of samples into chirps, if the options or the file give their length.

    Without a chirp rate, the chirps follow each other with no idle time.
    """
    if not (length := _get_chirp_length(settings, scalars)):
        if settings.chirp_rate:
            raise TritflowError("--chirp-rate needs --samples-per-chirp for a stream of samples")
        return recording
    chirp_count = recording.sample_count // length
    chirp_rate = resolve_setting(scalars, "chirp_rate", settings.chirp_rate)

    def read(span: slice) -> np.ndarray:
        start, stop, _ = span.indices(chirp_count)
        return recording.read(slice(start * length, stop * length)).reshape(-1, length)

    return replace(
        recording,
        sample_count=chirp_count,
        rate=chirp_rate or recording.rate / length,
        read=read,
        chirp=_describe_chirp(length, recording.rate, scalars),
    )


def _get_chirp_length(settings: Preprocessing, scalars: Scalars) -> int | None:
    length = resolve_setting(scalars, "samples_per_chirp", settings.samples_per_chirp)
    return round(length) if length else None


def _find_sample_axis(shape: tuple[int, ...], length: int | None) -> int:
    if length:
        axes = [axis for axis in (0, 1) if shape[axis] == length]
        if len(axes) != 1:
            raise TritflowError(
                f"--samples-per-chirp: expected exactly one axis of length {length}, "
                f"got {format_shape(shape)}"
            )
    elif len(axes := [axis for axis in (0, 1) if shape[axis] <= _MAX_INFERRED_CHIRP_LENGTH]) != 1:
        raise TritflowError(
            f"the chirps of a {format_shape(shape)} matrix could be its rows or its columns; "
            "give their length with --samples-per-chirp"
        )
    return axes[0]


def _describe_chirp(length: int, adc_rate: float | None, scalars: Scalars) -> ChirpSettings:
    def find_frequency(setting: str) -> float | None:
        values = select_scalars(scalars, setting).values()
        return next((value for value in values if _MIN_FREQUENCY <= value < np.inf), None)

    return ChirpSettings(
        samples_per_chirp=length,
        adc_rate=adc_rate,
        bandwidth=find_frequency("bandwidth"),
        carrier_frequency=find_frequency("carrier_frequency"),
    )
