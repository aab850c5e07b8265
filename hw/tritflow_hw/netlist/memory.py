"""A netlist's ROM, and the packing of any memory's contents."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tritflow_hw.netlist.cells import PhaseTable, Signal


class BitMatrix:
    """A memory's contents as words x bits, the least significant bit first."""

    def __init__(self, bits: np.ndarray) -> None:
        self._bits = bits
        self.depth, self.width = bits.shape

    @cached_property
    def columns(self) -> list[int]:
        """For each bit of a word, its values at all addresses, address 0 least significant."""
        return BitMatrix(self._bits.T).pack_words()

    @property
    def distinct_columns(self) -> list[int]:
        """The `columns` that are not constant, without duplicates."""
        constants = 0, 2**self.depth - 1
        return [column for column in dict.fromkeys(self.columns) if column not in constants]

    def merge_columns(self) -> tuple[BitMatrix, list[int | bool]]:
        """Return the distinct columns, and each bit's index in them, or its constant as a bool."""
        indices = {column: index for index, column in enumerate(self.distinct_columns)}
        bits = [self.columns.index(column) for column in indices]
        sources = [indices.get(column, bool(column)) for column in self.columns]
        return BitMatrix(self._bits[:, bits]), sources

    def pack_bytes(self) -> np.ndarray:
        """Return words x bytes, little-endian."""
        return np.packbits(self._bits, axis=1, bitorder="little")

    def pack_words(self) -> list[int]:
        packed = self.pack_bytes()
        data, size = packed.tobytes(), packed.shape[1]
        words = (data[index * size : (index + 1) * size] for index in range(self.depth))
        return [int.from_bytes(word, "little") for word in words]


@dataclass
class Memory:
    """A ROM with a registered output, addressed by the phase in `stage` and then by `index`.

    A word is the concatenation of `fields`, the first in the least significant bits.
    """

    name: str
    stage: int
    index: Signal | None = None
    fields: list[PhaseTable] = field(default_factory=list)
    block_ram: bool = False

    @property
    def width(self) -> int:
        return sum(table.width for table in self.fields)

    @property
    def depth(self) -> int:
        return len(self.fields[0].values)

    @cached_property
    def contents(self) -> BitMatrix:
        """Read this only once `fields` is complete."""
        return BitMatrix(np.hstack([table.to_bit_matrix() for table in self.fields]))
