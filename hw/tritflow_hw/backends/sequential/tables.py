"""The memories that hold an engine's program."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tritflow_hw.engine_parameters import EngineParameters
from tritflow_hw.integers import ceil_div
from tritflow_hw.netlist.memory import BitMatrix

_MAX_NATIVE_WIDTH = 62


def list_field_widths(engine: EngineParameters) -> dict[str, dict[str, int]]:
    """Return the fields of each table, lowest bits first. An absent unit has no fields."""
    get_width, code_width = engine.get_address_width, engine.element_width
    rounding_width = engine.total_width * engine.has_rounding
    tables = {
        "task": {
            "instruction_address": get_width("instruction"),
            "patch_address": get_width("patch"),
            "channel_address": get_width("channel"),
            "write_address": get_width("memory"),
            "row": get_width("row"),
            "last_column": engine.column_width,
            "is_input": 1,
            "is_output": 1,
            "is_last": 1,
            "is_depthwise": 1,
            "is_maximum": int(engine.has_maximum),
            "has_thresholds": int(engine.threshold_levels > 0),
            "pad_code": code_width,
            "min_code": code_width,
            "max_code": code_width,
        },
        "instruction": {"flag": 1, "delta": engine.delta_width},
        "patch": {
            "row": get_width("row"),
            "column": get_width("column"),
            "channel": engine.channel_width,
        },
        "row": {"base": get_width("memory"), "is_valid": 1},
        "column": {
            "offset": get_width("memory"),
            "rotation": engine.rotation_width,
            "mask": engine.lane_count,
        },
        "channel": {
            "offset": engine.total_width,
            "multiplier": engine.multiplier_width,
            "shift": engine.shift_width,
            "increment": rounding_width,
            "special_increment": rounding_width,
            "rounds_to_even": int(engine.has_rounding),
            "threshold_address": get_width("threshold0") if engine.threshold_levels else 0,
            "is_last": 1,
        },
    }
    for level in range(engine.threshold_levels):
        tables[f"threshold{level}"] = {"value": engine.threshold_width}
    return {
        table: {field: width for field, width in fields.items() if width}
        for table, fields in tables.items()
    }


@dataclass(frozen=True, eq=False)
class Table:
    """`values` has a column for each field. A negative value is stored in two's complement.

    A writable table stores every bit of `depth` words. Another stores no bit that is constant or
    equal to another.
    """

    name: str
    field_widths: Mapping[str, int]
    values: Mapping[str, Sequence[int]]
    depth: int
    is_writable: bool

    @cached_property
    def _storage(self) -> tuple[BitMatrix, Sequence[int | bool]]:
        columns = []
        for field, width in self.field_widths.items():
            values = np.array(self.values[field], object if width > _MAX_NATIVE_WIDTH else int)
            columns += [(values >> bit & 1).astype(np.uint8) for bit in range(width)]
        matrix = BitMatrix(np.pad(columns, ((0, 0), (0, self.depth - len(columns[0])))).T)
        return (matrix, range(matrix.width)) if self.is_writable else matrix.merge_columns()

    @property
    def contents(self) -> BitMatrix:
        """The stored words."""
        return self._storage[0]

    @property
    def bit_sources(self) -> Sequence[int | bool]:
        """For each bit of the fields: its index in a stored word, or a bool if it is constant."""
        return self._storage[1]

    @property
    def width(self) -> int:
        return self.contents.width

    @property
    def bytes_per_word(self) -> int:
        return ceil_div(self.width, 8)

    def count_variable_bits(self, field: str) -> int:
        """Return the bits of `field` that are not constant."""
        fields = np.repeat(list(self.field_widths), list(self.field_widths.values()))
        return sum(type(self.bit_sources[bit]) is int for bit in np.flatnonzero(fields == field))


class SequencePool[Entry: Hashable]:
    """A list in which each added sequence is contiguous. Sequences overlap where they can."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._symbols: dict[Entry, str] = {}
        self._text = ""  # A character for each entry, so that `str.find` does the searching.

    def add_sequence(self, sequence: Sequence[Entry]) -> int:
        """Return the index of the sequence's first entry."""
        symbols = self._symbols
        text = "".join(symbols.setdefault(entry, chr(len(symbols))) for entry in sequence)
        if (start := self._text.find(text)) >= 0:
            return start
        start = self._text.find(text[0], max(0, len(self._text) - len(text)))
        while start >= 0 and not text.startswith(self._text[start:]):
            start = self._text.find(text[0], start + 1)
        overlap = 0 if start < 0 else len(self._text) - start
        self.entries += sequence[overlap:]
        self._text += text[overlap:]
        return len(self._text) - len(text)
