"""Compares a stream of predictions with recordings that are labelled by time."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tritflow.data.intervals import check_interval_times, means_no_activity
from tritflow.data.labeling import LabeledFile
from tritflow.data.windows import BACKGROUND, label_windows
from tritflow.events import EventCounter, EventScore, debounce_labels
from tritflow.runtime.activity import NO_ACTIVITY
from tritflow.runtime.dataset import normalize_name
from tritflow.runtime.interval_files import Interval
from tritflow_common.errors import TritflowError, add_error_context

if TYPE_CHECKING:
    from tritflow.api.predict import Prediction

_LABEL_TOLERANCE = 1 / 4  # Of a window, for labels that are placed a little off.


class RecordingScores(NamedTuple):
    """The class indices of the windows that have a label, and the event scores."""

    true_labels: np.ndarray
    predicted_labels: np.ndarray
    events: list[EventScore]
    seconds: float


def score_recordings(
    files: Sequence[LabeledFile],
    predictions: Iterable[Prediction],
    class_names: Sequence[str],
    read_duration: Callable[[Path], float],
) -> RecordingScores:
    """`predictions` are those of `files`, in order."""
    names = list(map(normalize_name, class_names))
    for file in files:
        labels = [file.label] if file.intervals is None else [i.label for i in file.intervals]
        if unknown := [label for label in labels if label not in names]:
            raise TritflowError(
                f"{file.path}: the model has no class '{unknown[0]}'; its {len(names)} classes "
                f"are {', '.join(names)}"
            )
    counter = EventCounter()
    true_labels: list[int] = []
    predicted_labels: list[int] = []
    groups = itertools.groupby(predictions, lambda prediction: prediction.file)
    for file, (_, group) in zip(files, groups, strict=True):
        rows = np.fromiter(((p.start, p.end, p.index, p.active) for p in group), (float, 4))
        times, indices, is_active = rows[:, :2], rows[:, 2].astype(int), rows[:, 3] > 0
        window, step = np.ptp(times[0]), min(np.diff(times[:, 0]), default=0)
        events = file.intervals
        if events is None:
            events = (Interval(0, times[-1, 1], file.label),)
        with add_error_context(file.path):
            if np.isnan(times).any():
                raise TritflowError("expected a recording, as others are labelled by time")
            # The last windows may have been skipped for a dropped frame.
            if max((event.end for event in events), default=0) > (end := times[-1, 1] + step):
                check_interval_times(events, max(end, read_duration(file.path)))
        window_labels = label_windows(times, events)
        is_labelled = ~np.isin(window_labels, ["", BACKGROUND])
        true_labels += map(names.index, window_labels[is_labelled])
        predicted_labels += indices[is_labelled].tolist()
        outputs = debounce_labels(
            np.where(is_active, np.array(names)[indices], NO_ACTIVITY), NO_ACTIVITY
        )
        # An event stays in the window for its length, and debouncing holds it for another step.
        lead = _LABEL_TOLERANCE * window
        counter.add_recording(times[:, 1], outputs, events, lead=lead, lag=window + step + lead)
    scores = [counter.compute_score(name) for name in names if not means_no_activity(name)]
    return RecordingScores(
        np.array(true_labels, int), np.array(predicted_labels, int), scores, counter.seconds
    )
