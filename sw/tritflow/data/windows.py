"""Cuts recordings into labelled windows."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tritflow.data.intervals import check_interval_times
from tritflow.data.labeling import LabeledFile
from tritflow.runtime.interval_files import Interval
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.recordings import Recording
from tritflow.runtime.resizing import check_allocation
from tritflow.runtime.spectrogram import compute_windows

BACKGROUND = "background"

_DEFAULT_STEP_FRACTION = 1 / 4  # Of a window.
_MIN_COVERED_FRACTION = 1 / 3
_MAX_BACKGROUND_RATIO = 2  # To the largest class.
_TIME_TOLERANCE = 1e-6


class LabeledFrames(NamedTuple):
    """One file's frames. `starts` is in seconds, for windows that may overlap."""

    frames: np.ndarray
    labels: np.ndarray
    starts: np.ndarray | None = None
    active: np.ndarray | None = None

    @property
    def nbytes(self) -> int:
        return self.frames.nbytes

    def select(self, mask: np.ndarray) -> LabeledFrames:
        starts, active = (None if v is None else v[mask] for v in (self.starts, self.active))
        return LabeledFrames(self.frames[mask], self.labels[mask], starts, active)


def cut_windows(
    recording: Recording, file: LabeledFile, settings: Preprocessing, *, is_overlapping: bool
) -> LabeledFrames:
    """Return the windows of `recording` that have a class, or that are background."""
    assert settings.seconds and settings.size
    step = settings.step or settings.seconds * (_DEFAULT_STEP_FRACTION if is_overlapping else 1)
    check_allocation(int(recording.duration / step) + 1, settings.size, 1)
    if file.intervals is not None:
        check_interval_times(file.intervals, recording.duration)
    if not (windows := list(compute_windows(recording, settings, step))):  # Each has a gap.
        starts = np.empty(0) if is_overlapping else None
        return LabeledFrames(np.empty((0, *settings.size), np.uint8), np.empty(0, str), starts)
    frames, times, active, _ = map(np.array, zip(*windows, strict=True))
    if file.intervals is None:
        labels = np.full(len(frames), file.label)
        return LabeledFrames(frames, labels, times[:, 0] if is_overlapping else None)
    labels = label_windows(times, file.intervals)
    return LabeledFrames(frames, labels, times[:, 0], active).select(labels != "")


def label_windows(times: np.ndarray, intervals: Sequence[Interval]) -> np.ndarray:
    """Return the class of each window of N x (start, end) `times`, or "" if it is unclear.

    A window has a class if that fills a third of it, or if it contains a whole interval, unless
    another class fills over half as much. A window that touches no interval is `BACKGROUND`.
    """
    starts, ends = times.T
    classes = sorted({interval.label for interval in intervals})
    overlaps = np.zeros((len(classes), len(times)))
    has_whole_interval = np.zeros(overlaps.shape, bool)
    for start, end, label in intervals:
        span = slice(np.searchsorted(ends, start, "right"), np.searchsorted(starts, end, "left"))
        overlap = np.minimum(ends[span], end) - np.maximum(starts[span], start)
        overlaps[classes.index(label), span] += np.maximum(overlap, _TIME_TOLERANCE)
        has_whole_interval[classes.index(label), span] |= overlap >= end - start - _TIME_TOLERANCE
    labels = np.full(len(times), BACKGROUND, object)
    for index, label in enumerate(classes):
        labels[(overlaps[index] > 0) & (labels == BACKGROUND)] = ""
        rival_overlap = np.delete(overlaps, index, axis=0).max(axis=0, initial=0)
        is_filled = overlaps[index] >= _MIN_COVERED_FRACTION * (ends - starts) - _TIME_TOLERANCE
        is_dominant = overlaps[index] >= 2 * rival_overlap
        labels[(is_filled | has_whole_interval[index]) & is_dominant] = label
    return labels.astype(str)


def limit_background(
    stacks: Sequence[LabeledFrames], *, is_for_training: bool
) -> list[LabeledFrames]:
    """Keep the background windows that a model must learn, and drop the others.

    The front end already reports the quiet ones as no activity. Those with motion are a class if
    there are enough of them, and so is any background if there is only one other class.
    """
    labels = np.concatenate([stack.labels for stack in stacks])
    is_background, is_active = np.zeros((2, len(labels)), bool)
    bounds = list(itertools.pairwise(np.cumsum([0, *(len(stack.labels) for stack in stacks)])))
    for stack, (start, stop) in zip(stacks, bounds, strict=True):
        if stack.active is not None:
            is_background[start:stop] = stack.labels == BACKGROUND
            is_active[start:stop] = stack.active
    counts = Counter(labels[~is_background].tolist()).values()
    candidates = np.flatnonzero(is_background & is_active)
    if len(candidates) < min(counts, default=0) / 2:
        candidates = np.flatnonzero(is_background) if len(counts) == 1 else candidates[:0]
    kept_count = min(len(candidates), _MAX_BACKGROUND_RATIO * max(counts, default=0))
    is_kept = ~is_background
    if is_for_training:
        is_kept[candidates[np.linspace(0, len(candidates) - 1, kept_count).astype(int)]] = True
    return [
        stack if is_kept[start:stop].all() else stack.select(is_kept[start:stop])
        for stack, (start, stop) in zip(stacks, bounds, strict=True)
    ]
