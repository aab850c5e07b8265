"""Labels by time interval: Audacity label tracks, and tables with a start, an end and a label."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tritflow.runtime.dataset import normalize_name
from tritflow.runtime.diagnostics import translate_parser_errors
from tritflow.runtime.label_tables import get_header_role, read_rows
from tritflow_common.errors import TritflowError

_HEAD_BYTES = 2**11
_HEAD_LINE_COUNT = 8
_SECONDS = r"-?\d[\d:]*(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
_TRACK_LINE = re.compile(rf"(?P<start>{_SECONDS})\t(?P<end>{_SECONDS})(?:\t(?P<label>.*))?")
_TIME_HEADER = re.compile(
    r"(?:t|time|sample)?[ _]?(?:(?P<start>start|begin|onset|from)|(?P<end>end|stop|offset|to)"
    r"|(?P<duration>duration|length|n(?:um)?[ _]?samples|sample[ _]?count))(?:[ _]?time)?"
    r"(?:[ _]*[(\[]?(?P<unit>s|secs?|seconds|ms|milliseconds|samples?)[)\]]?)?",
    re.IGNORECASE,
)
_FILE_HEADER = re.compile(r"(file|recording|path)([ _]?(name|path))?", re.IGNORECASE)
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:^-)?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")


class Interval(NamedTuple):
    """`start` and `end` are seconds into a recording. They are equal for a point label."""

    start: float
    end: float
    label: str


class IntervalRow(NamedTuple):
    interval: Interval
    file: str | None = None
    group: str | None = None
    is_in_samples: bool = False  # Then `interval` holds sample indices.


def is_interval_file(path: Path) -> bool:
    """An empty text file is a label track too, of a recording in which nothing happens."""
    if path.suffix.lower() not in (".txt", ".csv", ".tsv") or not path.is_file():
        return False
    with path.open("rb") as file:
        # Dropping NUL lets a UTF-16 file be recognised, and then rejected for its encoding.
        head = file.read(_HEAD_BYTES).replace(b"\0", b"").decode("utf-8-sig", "ignore")
    lines = [line.replace('"', "") for line in head.splitlines() if line.strip()][:_HEAD_LINE_COUNT]
    headers = [line for line in lines if re.search("[f-zF-Z]", line)]  # Not rows of numbers.
    if any(_find_time_columns(re.split(r"[,;\t|]", line)) for line in headers):
        return True
    matches = map(_match_track_line, lines)
    if path.suffix.lower() == ".txt":
        return not lines or bool(next(matches))
    # Without a header, only its words tell a table of labels from a table of samples.
    return bool(lines) and all(
        m and re.match(r"(?i)(?!nan|inf)[^\W\d]{2}", m["label"] or "") for m in matches
    )


def read_interval_file(path: Path) -> list[IntervalRow]:
    rows = read_rows(path)
    for index, cells in enumerate(rows[:_HEAD_LINE_COUNT]):
        if _find_time_columns(cells):
            return _parse_table(cells, rows[index + 1 :])
    with translate_parser_errors("a UTF-8 label track"):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    # Audacity puts a label's frequency range on a line that starts with a backslash.
    return [_parse_track_line(line) for line in lines if line.strip() and line[0] != "\\"]


def _match_track_line(line: str) -> re.Match[str] | None:
    """A comma is a decimal mark if the line has another separator."""
    separator = next((mark for mark in "\t;," if mark in line), " ")
    line = re.sub(r'(^|[\t;,])"|"(?=[\t;,]|$)', r"\1", line.strip())
    cells = [cell.strip() for cell in line.split(None if separator == " " else separator, 2)]
    return _TRACK_LINE.fullmatch("\t".join(cells))


def _parse_track_line(line: str) -> IntervalRow:
    if not (match := _match_track_line(line)):
        raise TritflowError(
            "expected a start, an end and a label between tabs, or a header with those names, "
            f"got {line[:60]!r}"
        )
    start, end = _parse_time(match["start"]), _parse_time(match["end"])
    return IntervalRow(_create_interval(start, end, match["label"]))


def _find_time_columns(header: Sequence[str]) -> dict[str, tuple[int, float]]:
    """Return the index and seconds per unit of the start, and of the end or the duration.

    A column of sample indices has a unit of 1.
    """
    columns = {}
    for index, cell in enumerate(header):
        if match := _TIME_HEADER.fullmatch(cell.strip()):
            role = next(role for role in ("start", "end", "duration") if match[role])
            columns[role] = index, 1e-3 if (match["unit"] or "").lower().startswith("m") else 1.0
    if "start" not in columns:
        return {}
    # A start alone could be a column of data, unless it is a sample index with a label.
    has_label = "label" in (get_header_role(cell.strip()) for cell in header)
    is_table = len(columns) > 1 or (has_label and _counts_samples(header[columns["start"][0]]))
    return columns if is_table else {}


def _counts_samples(column_name: str) -> bool:
    return "sample" in column_name.lower()


def _parse_table(header: list[str], body: list[list[str]]) -> list[IntervalRow]:
    times = _find_time_columns(header)
    names = [header[index] for index, _ in times.values()]
    if len(are_samples := set(map(_counts_samples, names))) > 1 or len(names) < 2:
        raise TritflowError(
            "expected a start and an end or a duration, both in samples (start_sample, end_sample) "
            f"or neither (start, end), got {', '.join(names)}"
        )
    columns: dict[str | None, list[int]] = {}
    for index, name in enumerate(header):
        if name and all(index != column for column, _ in times.values()):
            role = "file" if _FILE_HEADER.fullmatch(name) else get_header_role(name)
            columns.setdefault(role, []).append(index)
    if len(label_columns := columns.get("label") or columns.get(None, [])) != 1:
        raise TritflowError(f"expected one column with the header 'label', got {', '.join(header)}")
    result = []
    for cells in body:
        if len(cells) != len(header):
            raise TritflowError(f"expected {len(header)} cells in each row, got {cells}")
        seconds = {role: unit * _parse_time(cells[k]) for role, (k, unit) in times.items()}
        end = seconds["end"] if "end" in seconds else seconds["start"] + seconds["duration"]
        file, group = (cells[columns[k][0]] if k in columns else None for k in ("file", "group"))
        interval = _create_interval(seconds["start"], end, cells[label_columns[0]])
        result.append(IntervalRow(interval, file, group or None, all(are_samples)))
    return result


def _parse_time(text: str) -> float:
    if not (match := _TIME.fullmatch(text.replace(",", "."))):
        raise TritflowError(f"expected seconds or [h:]m:s into the recording, got {text[:30]!r}")
    return 3600 * int(match[1] or 0) + 60 * int(match[2] or 0) + float(match[3])


def _create_interval(start: float, end: float, label: str | None) -> Interval:
    start = max(start, 0)  # In Audacity a label may be dragged to before the recording's start.
    if not start <= end < math.inf:
        raise TritflowError(f"expected an end after the start, {start:g} s, got {end:g} s")
    if not label or not label.strip():
        raise TritflowError(f"the interval from {start:g} s to {end:g} s has no label")
    return Interval(start, end, normalize_name(label.strip()))
