"""A table, such as `labels.csv`, that gives the class of each data file."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection, Mapping
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from tritflow.runtime.dataset import normalize_name
from tritflow.runtime.diagnostics import translate_parser_errors
from tritflow_common.errors import TritflowError

_TABLE_NAME = re.compile(
    r"((train|val|dev|test)\w*[_-])?(labels?|annotations?)|metadata", re.IGNORECASE
)
_SAMPLE_BYTES = 1024
_DELIMITERS = "\t;,|"  # In order of preference, where equally many lines contain several.
PERSON_WORDS = "person|subject|subj|participant|volunteer|patient|user"
_HEADERS = {
    "label": "labels?|class|activity|action|gesture|category|target|y",
    "group": f"groups?|{PERSON_WORDS}",
    "split": "split|set|subset|partition",
    "fold": "fold",
}

Row = dict[str, str]  # By the keys of `_HEADERS`.


def is_label_table(path: Path, file_names: Collection[str]) -> bool:
    """Return whether `path` is named like a label table, or its rows begin to list `file_names`."""
    if path.suffix.lower() not in (".csv", ".tsv") or not path.is_file():
        return False
    if _TABLE_NAME.fullmatch(path.stem):
        return True
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES).decode("utf-8-sig", "replace")
    # A frame's title line may name a file too, so the rows after the first decide.
    rows = sample.splitlines()[1:3]
    cells = (re.split(r'[,;\t|"/\\]', normalize_name(row)) for row in rows)
    return bool(rows) and all(any(cell.strip() in file_names for cell in row) for row in cells)


def read_label_table(path: Path, files: Mapping[str, Path]) -> dict[Path, Row]:
    """Return the row of each listed file, or nothing if the table lists none.

    `files` maps the path of each data file, relative to the table's directory, to the file.
    """
    index = index_files(files)
    rows = _skip_title_rows(read_rows(path), index)
    match_counts = [
        sum(bool(find_files(cell, index)) for cell in column)
        for column in zip_longest(*rows, fillvalue="")
    ]
    if not any(match_counts):
        return {}
    for cells in rows:
        if len(cells) != len(rows[0]):
            raise TritflowError(f"expected {len(rows[0])} cells in each row, got {cells}")
    file_column = _choose_file_column(rows[0], match_counts)
    first_name = rows[0][file_column]
    has_header = not (
        find_files(first_name, index)
        or first_name.endswith(tuple({file.suffix for file in files.values()}))
    )
    columns = _assign_columns(rows[0], file_column, has_header, "label" in path.stem.lower())
    body = rows[has_header:]
    for column in columns.values():
        # pandas writes 1 as 1.0 in a column that ever had a missing value.
        if all(re.fullmatch(r"-?\d+(\.0+)?", cells[column]) for cells in body):
            for cells in body:
                cells[column] = cells[column].partition(".")[0]
    result: dict[Path, Row] = {}
    for cells in body:
        name, row = cells[file_column], {role: cells[column] for role, column in columns.items()}
        matches = find_files(name, index)
        if len(matches) != 1:
            raise TritflowError(f"expected one data file named '{name}', got {len(matches)}")
        if missing := [role for role, cell in row.items() if not cell]:
            raise TritflowError(f"the row of '{name}' has no {missing[0]}")
        if result.setdefault(matches[0], row) != row:
            raise TritflowError(f"'{name}' has two rows that differ")
    return result


def read_rows(path: Path) -> list[list[str]]:
    with translate_parser_errors("a UTF-8 table of labels"):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        delimiter = max(_DELIMITERS, key=lambda mark: sum(mark in line for line in lines))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return [[normalize_name(cell.strip()) for cell in row] for row in reader if any(row)]


def _skip_title_rows(rows: list[list[str]], index: Mapping[str, list[Path]]) -> list[list[str]]:
    """Start at the header, which is the last row with a known role before any that lists a file."""
    start = 0
    for row_index, cells in enumerate(rows):
        if any(find_files(cell, index) for cell in cells):
            break
        if any(map(get_header_role, cells)):
            start = row_index
    return rows[start:]


def index_files(files: Mapping[str, Path]) -> dict[str, list[Path]]:
    """Index each file by every trailing part of its path, with and without the suffix."""
    index: dict[str, list[Path]] = {}
    for name, path in files.items():
        parts = name.split("/")
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            for key in tail, tail.rpartition(".")[0]:
                index.setdefault(key, []).append(path)
    return index | {name: [path] for name, path in files.items()}


def find_files(cell: str, index: Mapping[str, list[Path]]) -> list[Path]:
    """Match the longest trailing part of `cell`, which may be a path on another machine."""
    parts = PurePosixPath(cell.replace("\\", "/")).parts
    tails = ("/".join(parts[start:]) for start in range(len(parts)))
    return next((index[tail] for tail in tails if tail in index), [])


def get_header_role(header: str) -> str | None:
    for role, pattern in _HEADERS.items():
        if re.fullmatch(f"({pattern})([ _-]?(id|name|label))?", header, re.IGNORECASE):
            return role
    return None


def _choose_file_column(first_row: list[str], match_counts: list[int]) -> int:
    """Files named 0.png, 1.png and so on also match a column of numeric labels, or an index."""
    return max(
        range(len(first_row)),
        key=lambda column: (
            match_counts[column] > 0,
            not get_header_role(first_row[column]),
            bool(re.search(r"file|path|image|\.", first_row[column], re.IGNORECASE)),
            match_counts[column],
        ),
    )


def _assign_columns(
    first_row: list[str], file_column: int, has_header: bool, requires_label: bool
) -> dict[str, int]:
    """Return the column of each role. A required label may be the only unrecognized column."""
    # An empty header is the index column that pandas writes.
    others = [column for column, cell in enumerate(first_row) if cell and column != file_column]
    candidates: dict[str, list[int]] = {}
    for column in others:
        role = get_header_role(first_row[column]) if has_header else None
        candidates.setdefault(role or "", []).append(column)
    unassigned = candidates.pop("", [])
    if requires_label or (unassigned and not has_header):
        candidates.setdefault("label", unassigned)
    for role, columns in candidates.items():
        headers = [first_row[column].lower() for column in columns]
        if headers.count(role) == 1:
            columns[:] = [columns[headers.index(role)]]
        elif len({re.sub("[ _-]?(id|name)$", "", header) for header in headers}) == 1:
            # class_id and class_name are the same column in two encodings.
            columns[:] = [k for k in columns if first_row[k].lower().endswith("name")] or columns
        if len(columns) != 1:
            raise TritflowError(
                f"expected one column with the header '{role}', got {', '.join(first_row)}"
            )
    return {role: columns[0] for role, columns in candidates.items() if role}
