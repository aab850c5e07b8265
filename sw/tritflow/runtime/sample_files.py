"""Opens WAV files, arrays and tables as CW recordings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tritflow.runtime.archives import read_npy
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.recordings import Recording
from tritflow.runtime.signals import (
    find_independent_channels,
    get_sample_columns,
    has_time_stamps,
    measure_stamped_rate,
    select_channels,
)
from tritflow.runtime.stated_settings import Scalars, resolve_setting, select_scalars
from tritflow.runtime.wav import read_wav_header
from tritflow_common.errors import TritflowError


def open_wav(path: Path) -> Recording:
    wav = read_wav_header(path)
    if wav.channel_count > 2:
        raise TritflowError(
            f"expected one channel, or two for I and Q, got {wav.channel_count} channels"
        )
    recording = open_channels(path, wav.sample_count, wav.rate, wav.channel_count, wav.read_samples)
    return replace(recording, full_scale=1.0, is_16_bit=wav.is_16_bit)


def open_samples(
    path: Path,
    values: np.ndarray,
    settings: Preprocessing,
    scalars: Scalars,
    column_names: Sequence[str],
) -> Recording:
    """Open a real or complex vector, or real columns of I and Q, with or without a time column.

    The rate of a model's training data applies only if the file's time stamps confirm it.
    """
    is_complex, columns = values.dtype.kind == "c", get_sample_columns(values)
    rate = None
    if get_explicit_rate(settings) is None and not select_scalars(scalars, "rate"):
        rate = measure_stamped_rate(columns.real, column_names)
        if rate is None and has_time_stamps(columns.real):
            rate = settings.rate  # `select_channels` checks it against the time stamps.
    rate = rate or resolve_rate(settings, scalars)
    channels = select_channels(columns.real, rate, column_names)
    if is_complex and len(channels) > 1:
        raise TritflowError(f"expected one row of samples, got {len(channels)} complex ones")
    get_columns = remap_on_use(path, values, get_sample_columns)

    def read_channels(span: slice) -> np.ndarray:
        dtype = np.complex64 if is_complex else np.float32
        return np.array(get_columns()[span][:, channels], dtype, order="C")

    recording = open_channels(path, len(columns), rate, len(channels), read_channels)
    return replace(recording, iq=True) if is_complex else recording


def remap_on_use(
    path: Path, values: np.ndarray, get_view: Callable[[np.ndarray], np.ndarray]
) -> Callable[[], np.ndarray]:
    """Return a function that gives a view of `values`, mapping a mapped file again each time.

    Pages stay in memory for as long as their mapping lives.
    """
    if isinstance(values, np.memmap):
        return lambda: get_view(read_npy(path))
    view = get_view(values)
    return lambda: view


def get_explicit_rate(settings: Preprocessing) -> float | None:
    """Return `settings.rate`, unless it is only that of a model's training data."""
    is_stored = settings.model_size is not None and "rate" not in settings.explicit_options
    return None if is_stored else settings.rate


def resolve_rate(settings: Preprocessing, scalars: Scalars) -> float:
    if rate := resolve_setting(scalars, "rate", get_explicit_rate(settings)):
        return rate
    hint = f"; the model's training data had --rate {settings.rate:g}" if settings.rate else ""
    raise TritflowError(
        f"--rate: expected the recording's sample rate, which the file does not state{hint}"
    )


def open_channels(
    path: Path,
    sample_count: int,
    rate: float,
    channel_count: int,
    read_channels: Callable[[slice], np.ndarray],
) -> Recording:
    """`read_channels` returns samples x channels. Two independent float32 channels are I and Q."""
    channels = [0]
    if channel_count == 2:
        channels = find_independent_channels(read_channels, sample_count)
    is_iq = len(channels) != 1

    def read(span: slice) -> np.ndarray:
        block = read_channels(span)
        return block.view(np.complex64)[:, 0] if is_iq else block[:, channels[0]]

    return Recording(path, sample_count, rate, is_iq, read, is_constant=not channels)
