"""Binary samples that lie in several byte ranges, of one file or of several."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tritflow_common.errors import TritflowError


class Extent(NamedTuple):
    path: Path
    offset: int
    size: int


def read_extents(extents: Sequence[Extent], start: int, stop: int) -> bytes:
    """Return bytes `start` to `stop` of the concatenated `extents`. No file stays open."""
    parts = []
    for path, offset, size in extents:
        first, last = max(start, 0), min(stop, size)
        if first < last:
            with path.open("rb") as file:
                file.seek(offset + first)
                parts.append(file.read(last - first))
            if len(parts[-1]) < last - first:
                raise TritflowError(f"{path.name} is truncated: expected {offset + size:,} bytes")
        start, stop = start - size, stop - size
    return b"".join(parts)
