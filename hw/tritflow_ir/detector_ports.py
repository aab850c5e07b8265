"""The words on the ports of a design that takes samples, and signals to test one with.

This module runs on boards too.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tritflow_ir.front_end import FrontEnd


class WindowStatus(NamedTuple):
    """The word after each window's logits. The debounced `class_index` is -1 for no activity."""

    active: np.ndarray
    overrun: np.ndarray
    class_index: np.ndarray

    @classmethod
    def from_words(cls, words: np.ndarray) -> WindowStatus:
        return cls(words & 1 == 0, words & 2 != 0, np.where(words & 4, words >> 8, -1))


def pack_samples(samples: np.ndarray) -> np.ndarray:
    """Return the four bytes of a beat for each of samples x channels: I, and then Q or zero."""
    beats = np.zeros((len(samples), 2), "<i2")
    beats[:, : samples.shape[1]] = samples
    return beats.view(np.uint8)


def count_windows(sample_count: int, frame_samples: int, step_samples: int) -> int:
    return max(0, (sample_count - frame_samples) // step_samples + 1)


def generate_trial_samples(front_end: FrontEnd, sample_count: int, seed: int = 0) -> np.ndarray:
    """Return three seeded signals, as signals x samples x channels.

    They are a weak sweep on strong clutter, a clipped full-scale sweep, and silence that ends in
    noise after one frame.
    """
    rng, chirp_length = np.random.default_rng(seed), front_end.samples_per_chirp
    chirps, offsets = np.divmod(np.arange(sample_count), chirp_length)
    bins = front_end.first_bin + front_end.rows * (0.1 + 0.4 * chirps / front_end.span)
    turns = bins * chirps / front_end.window_length
    if gate := front_end.gate:
        turns += (gate.first_bin + gate.last_bin) / 2 * offsets / chirp_length
    sweep = np.stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)], axis=1)
    noise = rng.normal(0, 2, sweep.shape)
    signals = [
        30 * sweep + noise + [30000, -20000],
        1e6 * sweep,
        5 * noise * (chirps >= front_end.span)[:, None],
    ]
    integers = np.rint(signals).clip(-(2**15), 2**15 - 1).astype(np.int16)
    return integers[..., : 1 + front_end.iq]
