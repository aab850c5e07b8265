"""Divides long recordings into segments that share no sample, so that folds may separate them."""

from dataclasses import replace

import numpy as np

from tritflow.runtime.dataset import Dataset

_SEGMENTS_PER_CLASS = 10
_MIN_SEGMENT_WINDOWS = 3  # In window lengths. Each cut loses about one.
_TIME_TOLERANCE = 1e-6


def assign_segment_groups(dataset: Dataset) -> Dataset:
    """Make each segment a group, and drop the windows that lie in two.

    Recordings are cut between events, and within an event that is much of its class's data.
    """
    starts, seconds = dataset.window_start, dataset.preprocessing.seconds
    assert starts is not None and dataset.source is not None and seconds
    max_window_counts = np.bincount(dataset.y) / _SEGMENTS_PER_CLASS
    groups, is_kept = np.empty(len(dataset), object), np.zeros(len(dataset), bool)
    for source in np.unique(dataset.source):
        indices = np.flatnonzero(dataset.source == source)
        indices = indices[np.argsort(starts[indices], kind="stable")]
        cuts, is_kept[indices] = _choose_cuts(
            starts[indices], dataset.y[indices], seconds, max_window_counts
        )
        segments = np.searchsorted(cuts, starts[indices] + _TIME_TOLERANCE)
        groups[indices] = [f"{source}, segment {number + 1}" for number in segments]
    return replace(dataset, groups=groups.astype(str)).subset(is_kept)


def _choose_cuts(
    starts: np.ndarray, labels: np.ndarray, seconds: float, max_window_counts: np.ndarray
) -> tuple[list[float], np.ndarray]:
    """Return the times of the cuts, and which windows no cut crosses. Each event keeps a window."""
    is_event_start = np.r_[True, (np.diff(labels) != 0) | (np.diff(starts) > seconds)]
    events = np.cumsum(is_event_start) - 1
    kept_counts, is_kept = np.bincount(events), np.ones(len(starts), bool)
    cuts, first_index = [], 0
    for index in range(1, len(starts)):
        if is_event_start[index]:
            cut = (starts[index - 1] + seconds + starts[index]) / 2
        elif (
            index - first_index >= max_window_counts[labels[index]]
            and starts[index] - starts[first_index] >= _MIN_SEGMENT_WINDOWS * seconds
        ):
            cut = starts[index]
        else:
            continue
        bounds = np.searchsorted(starts, [cut - seconds + _TIME_TOLERANCE, cut - _TIME_TOLERANCE])
        crossing = np.arange(*bounds)[is_kept[slice(*bounds)]]
        remaining_counts = kept_counts - np.bincount(events[crossing], minlength=len(kept_counts))
        if remaining_counts.all():
            kept_counts, is_kept[crossing], first_index = remaining_counts, False, index
            cuts.append(cut)
    return sorted(cuts), is_kept
