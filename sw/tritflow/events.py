"""Event metrics of a detector on continuous recordings: recall, delay and false alarms."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tritflow.runtime.interval_files import Interval
from tritflow_common.tables import format_table


@dataclass(frozen=True, kw_only=True)
class EventScore:
    """One class's events. `recall` is in per cent, and the delays are in seconds.

    `recall` is None without an event, and the delays are None without a detected one.
    """

    label: str
    event_count: int
    detected_count: int
    recall: float | None
    median_delay: float | None
    max_delay: float | None
    false_alarm_count: int
    false_alarms_per_hour: float


def debounce_labels(labels: np.ndarray, initial: str) -> np.ndarray:
    """Return what the hardware shows: a label once two consecutive windows have it."""
    labels = np.concatenate([[initial], labels])
    is_confirmed = np.r_[True, labels[1:] == labels[:-1]]
    return labels[np.maximum.accumulate(np.arange(len(labels)) * is_confirmed)][1:]


class EventCounter:
    """Accumulates a detector's output over recordings."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._event_counts: Counter[str] = Counter()
        self._false_alarm_counts: Counter[str] = Counter()
        self._delays: defaultdict[str, list[float]] = defaultdict(list)

    def add_recording(
        self,
        times: np.ndarray,
        outputs: np.ndarray,
        events: Sequence[Interval],
        *,
        lead: float,
        lag: float,
    ) -> None:
        """`outputs` is the label that the detector shows from each of `times` on.

        An output belongs to an event of its class from `lead` seconds before the event's start to
        `lag` seconds after its end. Each run of outputs that belong to none is one false alarm.
        """
        self.seconds += float(times[-1])
        is_unexplained = np.ones(len(times), bool)
        for start, end, label in events:
            first = np.searchsorted(times, start - lead)
            last = np.searchsorted(times, end + lag, "right")
            matches = first + np.flatnonzero(outputs[first:last] == label)
            is_unexplained[matches] = False
            self._event_counts[label] += 1
            if len(matches := matches[times[matches] >= start]):
                self._delays[label].append(float(times[matches[0]]) - start)
        continues_run = np.r_[False, is_unexplained[:-1] & (outputs[1:] == outputs[:-1])]
        self._false_alarm_counts.update(outputs[is_unexplained & ~continues_run].tolist())

    def compute_score(self, label: str) -> EventScore:
        delays, event_count = self._delays[label], self._event_counts[label]
        return EventScore(
            label=label,
            event_count=event_count,
            detected_count=len(delays),
            recall=100 * len(delays) / event_count if event_count else None,
            median_delay=float(np.median(delays)) if delays else None,
            max_delay=max(delays, default=None),
            false_alarm_count=self._false_alarm_counts[label],
            false_alarms_per_hour=3600 * self._false_alarm_counts[label] / self.seconds,
        )


def format_event_scores(scores: Sequence[EventScore]) -> str:
    def format_delay(seconds: float | None) -> str:
        return "-" if seconds is None else f"{seconds:.2f} s"

    rows = [["class", "events", "recall", "median delay", "max delay", "false alarms", "per hour"]]
    rows += [
        [
            score.label,
            str(score.event_count),
            "-" if score.recall is None else f"{score.recall:.1f}%",
            format_delay(score.median_delay),
            format_delay(score.max_delay),
            str(score.false_alarm_count),
            f"{score.false_alarms_per_hour:.1f}",
        ]
        for score in scores
    ]
    return format_table(rows)
