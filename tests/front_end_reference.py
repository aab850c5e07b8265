"""The front end's steps in float64 with SciPy, and radar signals to compare the two on."""

from dataclasses import replace

import numpy as np
import soundfile
from scipy import signal

from tritflow.runtime.spectrogram import DEFAULT_SETTINGS


def compute_reference_frame(front_end, samples):
    """Return the first frame of real or complex `samples`, as unrounded bytes."""
    samples = samples[: front_end.span].astype(np.result_type(samples, np.float64))
    if gate := front_end.gate:
        profiles = np.fft.fft(samples * signal.get_window("hann", gate.samples_per_chirp))
        bins = np.arange(gate.first_bin, gate.last_bin + 1)
        samples = profiles.take(bins, axis=1, mode="wrap") @ (-1.0) ** bins
    *_, power = signal.spectrogram(
        samples,
        window="hann",
        nperseg=front_end.window_length,
        noverlap=front_end.window_length - front_end.hop,
        detrend="constant",
        return_onesided=False,
    )
    rows = power[front_end.first_bin + np.arange(front_end.rows)[::-1]]
    power = rows.reshape(front_end.rows, front_end.columns, -1).sum(axis=2)
    decibels = 10 * np.log10(np.maximum(power / power.max(), 1e-30))
    return 255 * np.clip(1 + decibels / front_end.dynamic_range, 0, 1)


def generate_echo(rate, seconds, max_doppler, *, seed=0):
    """Return the unit I/Q echo of a torso and two limbs, all within `max_doppler`."""
    rng, time = np.random.default_rng(seed), np.arange(round(rate * seconds)) / rate
    echo = np.zeros(len(time), complex)
    for amplitude, swing in (0.8, 0.05), (0.15, 0.3), (0.05, 0.5):
        angle = 2 * np.pi * rng.uniform(0.6, 1.2) * time + rng.uniform(0, 2 * np.pi)
        frequency = max_doppler * (0.35 + swing * np.sin(angle))
        echo += amplitude * np.exp(2j * np.pi * np.cumsum(frequency) / rate)
    return echo


def generate_noise(shape, *, seed=0):
    """Return complex white noise whose parts have a variance of 1."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def modulate_chirps(echo, range_bin, samples_per_chirp):
    """Return the chirps of a target at `range_bin` whose slow-time signal is `echo`."""
    phases = 2 * np.pi * range_bin * np.arange(samples_per_chirp) / samples_per_chirp
    return np.outer(echo, np.exp(1j * phases))


def create_settings(rate, *, size=(64, 64), **settings):
    """Return what a data set of I/Q recordings at `rate` stores, with `settings` changed."""
    return replace(
        DEFAULT_SETTINGS, size=size, source_rates=(rate, rate), **{"iq": True} | settings
    )


def write_wav(path, samples, rate, subtype="PCM_16"):
    """Write real or complex `samples`, whose full scale is 32,768."""
    channels = np.stack([samples.real, samples.imag], 1) if np.iscomplexobj(samples) else samples
    soundfile.write(path, channels / 32768, rate, subtype)
    return path
