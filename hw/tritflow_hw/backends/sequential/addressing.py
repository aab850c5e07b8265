"""The tables through which the engine finds an operand.

An operand's address is `rows[patch.row + task.row].base + columns[patch.column + pass].offset +
patch.channel`. So strides, padding and the allocation of rows are only contents of these tables.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tritflow_hw.backends.sequential.kernel import PADDING, Access
from tritflow_hw.backends.sequential.lanes import ColumnRead, LaneMapping
from tritflow_hw.backends.sequential.scheduling import MemoryAllocation
from tritflow_hw.backends.sequential.tables import SequencePool


class RowRead(NamedTuple):
    base: int
    is_valid: bool


class PatchEntry(NamedTuple):
    row: int
    column: int
    channel: int


class AddressTables(NamedTuple):
    """`patch_addresses` has, for each kernel, the index of the entry before its first one."""

    rows: list[RowRead]
    columns: list[ColumnRead]
    patches: list[PatchEntry]
    patch_addresses: list[int]


def build_address_tables(mapping: LaneMapping, allocation: MemoryAllocation) -> AddressTables:
    rows, columns = SequencePool[RowRead](), SequencePool[ColumnRead]()
    patches, patch_addresses = [PatchEntry(0, 0, 0)], []

    def list_row_reads(access: Access) -> list[RowRead]:
        is_valid = access.indices != PADDING
        bases = allocation.row_addresses[access.tensor][access.indices] + access.channel_offsets
        return list(map(RowRead, (bases * is_valid).tolist(), is_valid.tolist(), strict=True))

    for kernel, _, column_reads in mapping.kernels:
        row_reads = list(map(list_row_reads, kernel.row_accesses))
        row_starts = _add_by_phase(rows.add_sequence, kernel.row_accesses, row_reads)
        column_starts = _add_by_phase(columns.add_sequence, kernel.column_accesses, column_reads)
        patch_addresses.append(len(patches) - 1)
        patches += [
            PatchEntry(row_starts[row], column_starts[column], channel)
            for row, column, channel in kernel.patch.tolist()
        ]
    return AddressTables(rows.entries, columns.entries, patches, patch_addresses)


def _add_by_phase[Entry: Hashable](
    add_sequence: Callable[[Sequence[Entry]], int],
    accesses: Sequence[Access],
    sequences: Sequence[Sequence[Entry]],
) -> dict[int, int]:
    order = np.argsort([access.phase for access in accesses], kind="stable").tolist()
    return {index: add_sequence(sequences[index]) for index in order}
