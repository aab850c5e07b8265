"""The level above the noise floor from which a frame counts as activity."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tritflow.runtime.preprocessing import METADATA_KEY, Preprocessing
from tritflow_common.errors import TritflowError

NO_ACTIVITY = "no activity"

_MAX_FITTED_MARGIN = 20.0
_TRAINING_HEADROOM = 6.0  # A target may be this many decibels weaker than in training.
_MAX_SURVEYED_FRAMES = 2048
_FLOOR_PERCENTILE = 5


def compute_thresholds(settings: Preprocessing, transforms_per_column: int) -> tuple[float, ...]:
    """Return, for each row, the decibels above a frame's median that count as activity."""
    assert settings.size
    margin = settings.activity_margin
    if margin is None or "activity_margin" not in settings.explicit_options:
        margin = max(margin or 0, _compute_white_noise_margin(transforms_per_column))
    floors = settings.noise_floor or (0,) * settings.size[0]
    if len(floors) != settings.size[0]:
        raise TritflowError(f"noise_floor: expected {settings.size[0]} rows, got {len(floors)}")
    return tuple(margin + floor for floor in floors)


def _compute_white_noise_margin(transforms_per_column: int) -> float:
    """Return 2 dB over what one pixel of white noise in 10**9 reaches above the median.

    A pixel's power has a gamma distribution, whose quantiles are approximated here.
    """
    count = max(1, 0.85 * transforms_per_column)  # Overlapping transforms are correlated.
    return 2 + 10 * math.log10((1 + 6.5 / math.sqrt(count) + 14 / count) / (1 - 0.31 / count))


def estimate_noise_floor(decibels: np.ndarray) -> np.ndarray:
    """Return what each row of N frames exceeds the quiet rows by in nearly all of them.

    That is a receiver's flicker noise and hum. It is relative, so it holds at any gain.
    """
    row_levels = np.median(decibels, axis=2)
    excess = row_levels - np.percentile(row_levels, 25, axis=1, keepdims=True)
    return np.maximum(np.percentile(excess, _FLOOR_PERCENTILE, axis=0), 0)


def convert_to_decibels(frames: np.ndarray, dynamic_range: float) -> np.ndarray:
    """Return the frames that are not digital silence, in decibels above their value 0."""
    return frames[frames.any(axis=(1, 2))] * np.float32(dynamic_range / 255)


def fit_activity_thresholds(settings: Preprocessing, frames: np.ndarray) -> Preprocessing:
    """Return `settings` with the noise floor and the margin of a model that learns `frames`.

    A floor that was measured on the recordings is kept, as frames show only the top of it.
    """
    if settings.iq is None or not settings.dynamic_range or frames.ndim != 3:
        return settings
    frames = frames[:: math.ceil(len(frames) / _MAX_SURVEYED_FRAMES)]
    if not len(decibels := convert_to_decibels(frames, settings.dynamic_range)):
        return settings
    floor = np.array(settings.noise_floor or estimate_noise_floor(decibels), float)
    row_contrasts = decibels.max(axis=2) - np.median(decibels, axis=(1, 2))[:, None]
    # What every frame shows may be the target itself, so the floor must leave the frames active.
    clear_contrasts = row_contrasts[row_contrasts.max(axis=1) >= _MAX_FITTED_MARGIN]
    while len(clear_contrasts) and floor.any():
        if np.percentile((clear_contrasts - floor).max(axis=1), 1) >= _MAX_FITTED_MARGIN:
            break
        floor = np.minimum(floor, max(0, floor.max() - 1))
    min_contrast = float(np.percentile((row_contrasts - floor).max(axis=1), 1))
    margin = min(_MAX_FITTED_MARGIN, min_contrast - _TRAINING_HEADROOM)
    return replace(
        settings,
        activity_margin=round(max(margin, 0), 1),
        noise_floor=tuple(round(value, 1) for value in floor.tolist()),
    )


def find_active_frames(frames: np.ndarray, metadata: Mapping[str, str]) -> np.ndarray:
    """Return whether each of N frames that come without samples shows anything.

    For a model that Tritflow trained, a frame of one value is empty. An imported model's frames
    may be anything, so all of them are active.
    """
    if METADATA_KEY not in metadata or not frames.size or frames[0].size == 1:
        return np.ones(len(frames), bool)
    values = frames.reshape(len(frames), -1)
    active = values[:, 0] != values[:, values.shape[1] // 2]
    undecided = np.flatnonzero(~active)
    active[undecided] = (values[undecided] != values[undecided, :1]).any(axis=1)
    return active
