"""Finds the labelled time intervals of each recording."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tritflow.runtime import sigmf_files
from tritflow.runtime.dataset import normalize_name
from tritflow.runtime.directories import DirectoryListing, log_skipped_files
from tritflow.runtime.formats import open_recording
from tritflow.runtime.interval_files import (
    Interval,
    IntervalRow,
    is_interval_file,
    read_interval_file,
)
from tritflow.runtime.label_tables import find_files, index_files
from tritflow.runtime.preprocessing import Preprocessing
from tritflow_common.errors import TritflowError, add_error_context
from tritflow_common.files import require_path

_NO_ACTIVITY_NAME = re.compile(
    r"no[ _-]?activity|background|idle|silence|none|empty", re.IGNORECASE
)
_LABEL_AFFIX = re.compile(r"[._ -](labels?|annotations?|events)$", re.IGNORECASE)
_SHARED_TABLES = [f"{stem}.{kind}" for stem in ("labels", "annotations") for kind in ("csv", "tsv")]


@dataclass
class Timeline:
    """One recording's labels. Time outside `intervals` has no activity."""

    intervals: list[Interval] = field(default_factory=list)
    group: str | None = None


def means_no_activity(label: str) -> bool:
    return bool(_NO_ACTIVITY_NAME.fullmatch(label))


def find_directory_timelines(
    listing: DirectoryListing, settings: Preprocessing
) -> dict[Path, Timeline]:
    """Return the timeline of each data file that a label file or its own annotations describe."""
    timelines = _read_sigmf_timelines(listing.data_files, settings)
    names = {listing.get_relative_name(path): path for path in listing.data_files}
    unmatched = []
    for label_file in [_get_option_path(settings)] if settings.labels else listing.interval_files:
        directory = "" if settings.labels else listing.get_relative_name(label_file.parent)
        prefix = f"{directory}/" if directory else ""
        files = {name[len(prefix) :]: p for name, p in names.items() if name.startswith(prefix)}
        with add_error_context(label_file):
            owners = _find_named_recordings(label_file, files)
            is_required = settings.labels or label_file.suffix.lower() != ".txt"
            if not (owners or is_required or (len(files) == 1 and label_file.stat().st_size)):
                unmatched.append(label_file)
                continue
            rows = read_interval_file(label_file)
            if any(row.file for row in rows):
                index = index_files(files)
                rows_by_file: dict[Path, list[IntervalRow]] = {}
                for row in rows:
                    path = _require_one(find_files(row.file or "", index), row.file or "")
                    rows_by_file.setdefault(path, []).append(row)
                for path, file_rows in rows_by_file.items():
                    _add_rows(timelines, path, file_rows, settings)
            elif len(owners := owners or list(files.values())) == 1:
                _add_rows(timelines, owners[0], rows, settings)
            else:
                raise TritflowError(
                    f"expected the labels of one recording, got {len(owners)} possible ones; "
                    "name the file after its recording, or add a column 'file'"
                )
    log_skipped_files(unmatched, "of labels that are named after no recording")
    return timelines


def find_file_timeline(path: Path, settings: Preprocessing) -> Timeline | None:
    """Return the timeline of a single file, from `settings.labels` or else the files beside it."""
    files = {normalize_name(path.name): path}
    if settings.labels:
        timelines, label_files = {}, [_get_option_path(settings)]
    else:
        timelines = _read_sigmf_timelines([path], settings)
        siblings = sorted(path.parent.glob("*")) if path.is_file() else []
        label_files = [
            sibling
            for sibling in siblings
            if sibling.name.lower() in _SHARED_TABLES or _find_named_recordings(sibling, files)
            if is_interval_file(sibling)
        ]
    index = index_files(files)
    for label_file in label_files:
        with add_error_context(label_file):
            rows = read_interval_file(label_file)
            if any(row.file for row in rows):
                rows = [row for row in rows if find_files(row.file or "", index)]
                if not rows and settings.labels:
                    raise TritflowError(f"expected a row for {path.name}, got none")
                if not rows:
                    continue
            elif not (settings.labels or _find_named_recordings(label_file, files)):
                continue
            _add_rows(timelines, path, rows, settings)
    return timelines.get(path)


def check_interval_times(intervals: Sequence[Interval], duration: float) -> None:
    """Reject labels that must be in other units, or of another recording."""
    for start, end, label in intervals:
        if start > duration or end > 2 * duration:
            raise TritflowError(
                f"expected labels within the recording's {duration:.1f} s, "
                f"got '{label}' from {start:g} s to {end:g} s"
            )


def _get_option_path(settings: Preprocessing) -> Path:
    return require_path(settings.labels, "labels", "a file of labelled intervals")


def _read_sigmf_timelines(paths: Sequence[Path], settings: Preprocessing) -> dict[Path, Timeline]:
    timelines: dict[Path, Timeline] = {}
    for path in filter(sigmf_files.is_sigmf_file, () if settings.labels else paths):
        with add_error_context(path):
            if intervals := sigmf_files.read_annotations(path, settings):
                _add_rows(timelines, path, list(map(IntervalRow, intervals)), settings)
    return timelines


def _find_named_recordings(label_file: Path, files: Mapping[str, Path]) -> list[Path]:
    """Match `a.txt`, `a_labels.csv` or `a.wav.txt` with `a.wav`, and `a.txt` with `a.raw.bin`."""
    stem = normalize_name(label_file.stem)
    stems = {stem, _LABEL_AFFIX.sub("", stem)}
    return [
        path
        for name, path in files.items()
        if name in stems or re.sub(r"(\.raw|\.sigmf|_Raw_0)?\.[^.]*$", "", name) in stems
    ]


def _require_one(paths: list[Path], name: str) -> Path:
    if len(paths) != 1:
        raise TritflowError(f"expected one recording named '{name}', got {len(paths)}")
    return paths[0]


def _read_sample_rate(path: Path, settings: Preprocessing) -> float:
    with add_error_context(path):
        recording = open_recording(path, settings)
    if recording.chirp or recording.bursts:
        raise TritflowError(
            f"expected times in seconds for {path.name}, got sample indices, which are ambiguous "
            "in a recording of chirps or bursts; give seconds in columns 'start' and 'end'"
        )
    return recording.rate


def _add_rows(
    timelines: dict[Path, Timeline],
    path: Path,
    rows: Sequence[IntervalRow],
    settings: Preprocessing,
) -> None:
    timeline = timelines.setdefault(path, Timeline())
    rate = _read_sample_rate(path, settings) if rows and rows[0].is_in_samples else 1
    for (start, end, label), _, group, _ in rows:
        interval = Interval(start / rate, end / rate, label)
        if group and timeline.group not in (None, group):
            raise TritflowError(
                f"expected one group for {path.name}, got '{timeline.group}' and '{group}'"
            )
        timeline.group = timeline.group or group
        if not means_no_activity(interval.label) and interval not in timeline.intervals:
            timeline.intervals.append(interval)
