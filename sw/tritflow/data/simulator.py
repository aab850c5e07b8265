"""The built-in example: continuous recordings of simulated people, with idle periods."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tritflow.data.echoes import EVENT_SECONDS, RATE, simulate_echo
from tritflow.data.motions import ACTIVITIES, Person
from tritflow.runtime.dataset import Dataset
from tritflow.runtime.interval_files import Interval
from tritflow.runtime.spectrogram import DEFAULT_SETTINGS, compute_spectrogram
from tritflow_common.allocator import retain_freed_memory
from tritflow_common.progress import Progress

SETTINGS = replace(DEFAULT_SETTINGS, rate=RATE, max_doppler=200.0, iq=True)

_PERSON_COUNT = 20
_REPETITION_COUNT = 8
_IDLE_SECONDS = (5, 8)
_FADE_SECONDS = 0.2
_MAX_WINDOW_SHIFT_SECONDS = 2.0
_SIGNAL_TO_NOISE_DECIBELS = (14, 32)
# In counts of a 16-bit ADC.
_NOISE_AMPLITUDE = 40
_STATIC_CLUTTER = 900 - 600j


class Session(NamedTuple):
    """One person's I/Q `samples` at `RATE`, in ADC counts, and what happens in them."""

    samples: np.ndarray
    events: list[Interval]

    def save(self, path: Path) -> None:
        """Write a WAV file with I on the left, and an Audacity label track beside it."""
        import soundfile

        channels = self.samples.view(np.float32).reshape(-1, 2).astype(np.int16)
        soundfile.write(path, channels, int(RATE))
        lines = (f"{start:f}\t{end:f}\t{label}\n" for start, end, label in self.events)
        path.with_suffix(".txt").write_text("".join(lines), encoding="utf-8")


def simulated_dataset(seed: int = 0) -> Dataset:
    """Return 800 simulated 64 x 64 spectrograms: 20 people x 5 activities x 8 repetitions.

    Each is a window of a continuous recording, which holds all or part of one event.
    """
    assert SETTINGS.seconds
    retain_freed_memory()
    rng, names = np.random.default_rng([seed, 1]), tuple(ACTIVITIES)
    frames, labels = [], []
    sessions = simulate_sessions(_PERSON_COUNT, _REPETITION_COUNT, seed)
    with Progress("Simulating", _PERSON_COUNT, "people") as progress:
        for samples, events in progress.track(sessions):
            for event in sorted(events, key=lambda event: names.index(event.label)):
                shift = rng.triangular(-_MAX_WINDOW_SHIFT_SECONDS, 0, _MAX_WINDOW_SHIFT_SECONDS)
                start = round((event.start + shift) * RATE)
                window = samples[start : start + int(SETTINGS.seconds * RATE)]
                frames.append(compute_spectrogram(window, RATE, SETTINGS))
                labels.append(names.index(event.label))
    return Dataset(
        x=np.stack(frames),
        y=np.array(labels),
        classes=names,
        groups=np.repeat(np.arange(_PERSON_COUNT), len(frames) // _PERSON_COUNT),
        simulated=True,
        preprocessing=replace(SETTINGS, source_rates=(RATE, RATE)),
    )


def simulate_sessions(person_count: int, repetition_count: int, seed: int) -> Iterator[Session]:
    """Yield a session for each person, who does every activity `repetition_count` times."""
    for rng in np.random.default_rng(seed).spawn(person_count):
        person = Person(rng.uniform(1.55, 1.95), rng.uniform(0.8, 1.2), rng.uniform(0.75, 1.2))
        activities = rng.permutation(list(ACTIVITIES) * repetition_count).tolist()
        yield _simulate_session(activities, person, rng)


def _simulate_session(activities: list[str], person: Person, rng: np.random.Generator) -> Session:
    event_length = round(EVENT_SECONDS * RATE)
    idle_lengths = np.rint(rng.uniform(*_IDLE_SECONDS, len(activities) + 1) * RATE).astype(int)
    *starts, sample_count = (np.cumsum(idle_lengths + event_length) - event_length).tolist()
    samples = rng.standard_normal(2 * sample_count, np.float32).view(np.complex64) / 2**0.5
    # An echo fades in and out, because a step would be a click across the whole band.
    edge_seconds = np.minimum(np.arange(event_length), np.arange(event_length)[::-1]) / RATE
    envelope = np.sin(np.pi / 2 * np.minimum(edge_seconds / _FADE_SECONDS, 1)) ** 2
    events = []
    for activity, start in zip(activities, starts, strict=True):
        echo = simulate_echo(activity, person, rng)
        gain = 10 ** (rng.uniform(*_SIGNAL_TO_NOISE_DECIBELS) / 20) / echo.std()
        samples[start : start + event_length] += gain * envelope * (echo - echo.mean())
        events.append(Interval(start / RATE, (start + event_length) / RATE, activity))
    return Session(np.rint(_NOISE_AMPLITUDE * samples + _STATIC_CLUTTER), events)
