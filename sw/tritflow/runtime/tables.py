"""Reads a matrix from a CSV file, as spreadsheets, pandas, NumPy and MATLAB write one."""

from __future__ import annotations

import csv
import io
import re
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from tritflow.runtime.axes import is_axis
from tritflow.runtime.diagnostics import check_byte_count, translate_parser_errors
from tritflow.runtime.stated_settings import Scalars, extract_title_scalars
from tritflow_common.errors import TritflowError

MAX_TABLE_BYTES = 256 * 2**20

_HEAD_CHARACTERS = 2**14
_NUMBER = re.compile(r"[-+]?([.,]?\d[\d.,\xa0\u202f]*([eE][-+]?\d+)?|nan|inf)", re.IGNORECASE)
_DECIMAL_COMMA_NUMBER = re.compile(r"\s*[-+]?\d+(,\d+)?([eE][-+]?\d+)?\s*")
_IMAGINARY_CELL = re.compile(r"\d[ij][)\" ]*([,;\t| ]|$)", re.IGNORECASE)
_NO_SEPARATOR = "\x1f"  # For a single column: the ASCII unit separator, which no line contains.

Rows = dict[int, list[str]]  # By line number.


class Table(NamedTuple):
    values: np.ndarray
    column_names: tuple[str, ...]  # Empty if there is no header.
    scalars: Scalars = MappingProxyType({})  # The radar settings in its title lines.


def read_table(path: Path, decimal: str | None = None) -> Table:
    """Skip title lines, header lines, and a column of labels under a corner cell."""
    check_byte_count(path.stat().st_size, MAX_TABLE_BYTES)
    try:
        text = path.read_text(encoding="utf-8-sig").replace("\N{MINUS SIGN}", "-")
    except UnicodeDecodeError as error:
        raise TritflowError("the file is not UTF-8 text; save it as CSV UTF-8") from error
    text, scalars = extract_title_scalars(text)
    table = _parse_complex_table(text) or _parse_long_table(text, decimal)
    return (table or _parse_table(text, decimal)[0])._replace(scalars=scalars)


def _parse_complex_table(text: str) -> Table | None:
    """Parse cells such as `1+2i` from MATLAB or `(1+2j)` from Python, if the last line has one."""
    last_line = text[-_HEAD_CHARACTERS:].rstrip(' \t\n,;|"').rpartition("\n")[2]
    if not _IMAGINARY_CELL.search(last_line):
        return None
    separator = next((mark for mark in ";\t|," if mark in last_line), None)
    lines = [line.rstrip(" \t,;|") for line in text.replace('"', "").split("\n")]
    lines = list(filter(None, lines))
    start = next(k for k, line in enumerate(lines) if _is_complex_row(line, separator))
    names = tuple(name.strip() for name in lines[start - 1].split(separator)) if start else ()
    body = "\n".join(lines[start:]).lower().replace("i", "j")
    body = body.replace(" + ", "+").replace(" - ", "-")
    body = body if separator == "," else body.replace(",", ".")
    with translate_parser_errors("a table of complex numbers"):
        values = np.loadtxt(body.split("\n"), np.complex128, delimiter=separator, ndmin=2)
    if len(names) == values.shape[1] and not names[0]:  # The index that pandas writes.
        return Table(values[:, 1:], names[1:])
    return Table(values, names)


def _is_complex_row(line: str, separator: str | None) -> bool:
    """A row may be all real, but pandas's header of column indices is not a row."""
    cells = [cell.strip() for cell in line.split(separator)]
    indices = [str(index) for index in range(len(cells))]
    is_header = len(cells) > 1 and cells in (indices, ["", *indices[:-1]])
    return bool(_IMAGINARY_CELL.search(line)) or (
        all(map(_NUMBER.fullmatch, cells)) and not is_header
    )


def _parse_long_table(text: str, decimal: str | None) -> Table | None:
    """Infer the dialect from the head of `text`, and parse the rest with NumPy if it is plain.

    `_parse_table` takes several hundred bytes per line, which is too much for a recording.
    """
    head_length = text.find("\n", _HEAD_CHARACTERS) + 1
    if not head_length or not text[head_length:].strip():
        return None
    with suppress(TritflowError, ValueError):
        head, separator, mark = _parse_table(text[:head_length], decimal)
        # With integers alone in the head, the meaning of a later point would be unknown.
        if mark == "." and (separator == "," or (head.values != head.values.round()).any()):
            tail_file = io.BytesIO(text[head_length:].encode("ascii"))
            delimiter = None if separator == " " else separator
            tail = np.loadtxt(tail_file, comments=None, delimiter=delimiter, ndmin=2)
            return head._replace(values=np.vstack([head.values, tail]))
    return None


def _parse_table(text: str, decimal: str | None) -> tuple[Table, str, str]:
    """Return the table, its separator and its decimal mark."""
    lines = {
        number: line
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(' \t,;|"') and not line.startswith("# ")
    }
    if not lines:
        raise TritflowError("the file contains no numbers")
    separator = _detect_separator(list(lines.values()), decimal)
    with translate_parser_errors("a CSV file"):
        rows = {number: _split_cells(line, separator) for number, line in lines.items()}
        body, column_names = _split_header(rows)
    first_line = min(body)
    if lines[first_line].rstrip(" ").endswith(separator):
        _check_last_column(rows, first_line, lines[first_line].count(separator) + 1)
    decimal = decimal or _detect_decimal_mark(body, separator)
    return Table(_parse_numbers(body, decimal), tuple(column_names)), separator, decimal


def _check_last_column(rows: Rows, first_line: int, cell_count: int) -> None:
    """Reject a trailing separator that is a missing value, because the header names its column."""
    header = rows.get(first_line - 1, [])
    if len(header) == cell_count > len(rows[first_line]):
        raise TritflowError(f"line {first_line} has an empty cell in column {header[-1][:20]!r}")


def _detect_separator(lines: list[str], decimal: str | None) -> str:
    line = lines[-1]
    for separator in ";\t|":
        if separator in line:
            return separator
    if re.search(r"[\d\"] +[-+.\d\"]", line) and not re.search(r", |\",\"| ,", line):
        return " "
    if decimal == "," and '"' not in line:
        return " "
    return _NO_SEPARATOR if decimal is None and _is_single_column(lines) else ","


def _is_single_column(lines: list[str]) -> bool:
    """Return whether `lines` have no comma, or decimal commas: 0,05 is not two integers."""
    numeric_lines = [line for line in lines if not re.match(r"\W*[^\W\d]", line)]
    if not any("," in line for line in numeric_lines):
        return "," not in lines[-1]
    return all(map(_DECIMAL_COMMA_NUMBER.fullmatch, numeric_lines)) and any(
        re.search(r",0\d|^-0,", line) for line in numeric_lines
    )


def _split_cells(line: str, separator: str) -> list[str]:
    line = line.rstrip().rstrip(separator)
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return list(map(str.strip, cells))


def _split_header(rows: Rows) -> tuple[Rows, list[str]]:
    """Return the rows without their header and label column, and the names of the columns."""
    while all(len(cells) > 1 and not cells[0] for cells in rows.values()):
        rows = {number: cells[1:] for number, cells in rows.items()}
    numbers = [number for number, cells in rows.items() if any(map(_NUMBER.fullmatch, cells))]
    if not numbers:
        last = max(rows)
        raise TritflowError(
            f"the file contains no numbers; line {last} starts with {rows[last][0][:20]!r}"
        )
    start = numbers[0]
    width = len(rows[start])
    header = [cells for number, cells in rows.items() if number < start and len(cells) == width]
    body = {number: cells for number, cells in rows.items() if number >= start}
    has_numeric_header = len(body) > 1 and _is_numeric_header(rows[start], bool(header))
    if has_numeric_header:
        header.append(body.pop(start))
    column_names = header[-1] if header else []
    if has_numeric_header or (column_names and not column_names[0]):
        return {number: cells[1:] for number, cells in body.items()}, column_names[1:]
    return body, column_names


def _is_numeric_header(cells: list[str], follows_header: bool) -> bool:
    """Return whether `cells` are a corner and an axis, and not a row with a missing value."""
    corner, *coordinates = cells
    if _NUMBER.fullmatch(corner) or not all(map(_NUMBER.fullmatch, coordinates)):
        return False
    if coordinates == [str(index) for index in range(len(coordinates))] and not corner:
        return not follows_header
    return is_axis(np.array([cell.replace(",", ".") for cell in coordinates], np.float64))


def _detect_decimal_mark(rows: Rows, separator: str) -> str:
    """Return the mark in use, unless every occurrence could also be a thousands separator."""
    text = "\n".join(map("\n".join, rows.values()))
    mark = "," if "," in text else "."
    if mark == "," and "." in text:
        raise TritflowError(
            "the numbers contain both '.' and ','; give the decimal mark with --decimal"
        )
    # Each of these two separators implies its mark; the others occur with either mark.
    if mark in text and (separator, mark) not in ((",", "."), (";", ",")):
        marked = [cell for cell in text.split("\n") if mark in cell]
        if all(re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+", cell) for cell in marked):
            raise TritflowError(
                f"{marked[0]} could be a fraction or thousands; "
                "give the decimal mark with --decimal . or --decimal ,"
            )
    return mark


def _parse_numbers(rows: Rows, decimal: str) -> np.ndarray:
    grouping = "," if decimal == "." else "."
    translation = str.maketrans({decimal: ".", grouping: "", "\xa0": "", "\u202f": ""})
    misplaced = re.compile(rf"[{grouping}](?!\d{{3}}(?!\d))")
    (first, width), matrix = next((n, len(cells)) for n, cells in rows.items()), []
    for number, cells in rows.items():
        if len(cells) != width:
            raise TritflowError(
                f"line {first} has {width} values, but line {number} has {len(cells)}"
            )
        if "" in cells:
            raise TritflowError(f"line {number} has an empty cell")
        line = "\n".join(cells)
        if misplaced.search(line) and all(map(_NUMBER.fullmatch, cells)):
            raise TritflowError(f"line {number} has a decimal mark other than {decimal}")
        try:
            matrix.append(np.array(line.translate(translation).split("\n"), np.float64))
        except ValueError as error:
            raise TritflowError(f"line {number}: {error}") from error
    return np.array(matrix)
