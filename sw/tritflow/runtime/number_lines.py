"""Text with one number on each line, parsed a block at a time as it is needed."""

from __future__ import annotations

import re
import warnings
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from tritflow.runtime.extents import Extent, read_extents
from tritflow_common.errors import TritflowError

_BLOCK_BYTES = 2**19
_CACHED_BLOCK_COUNT = 96  # Shared by all files; about 40 MB.
_TO_NEWLINES = bytes.maketrans(b"\r", b"\n")
_TO_PYTHON_COMPLEX = bytes.maketrans(b"\riIJ", b"\njjj")


class NumberLines:
    """The numbers of `path` from byte `offset` on. Blank lines and `#` comments are skipped.

    `comments` holds each comment, with the count of the numbers before it.
    """

    def __init__(self, path: Path, offset: int, *, is_complex: bool = False) -> None:
        self._dtype = np.dtype(np.complex64 if is_complex else np.float32)
        self._blocks: list[Extent] = []
        self._first_indices = [0]
        self.comments: list[tuple[int, bytes]] = []
        for block in _read_whole_lines(path, offset):
            self._blocks.append(Extent(path, offset, len(block)))
            self._index_block(b"\n" + block.translate(_TO_NEWLINES, b" \t") + b"\n")
            offset += len(block)

    def __len__(self) -> int:
        return self._first_indices[-1]

    def read_values(self, start: int, stop: int) -> np.ndarray:
        parts = [np.empty(0, self._dtype)]
        index = bisect_right(self._first_indices, start) - 1
        while index < len(self._blocks) and (first := self._first_indices[index]) < stop:
            if self._first_indices[index + 1] > first:
                parts.append(_parse_block(self, index)[max(0, start - first) : stop - first])
            index += 1
        return np.concatenate(parts)

    def _index_block(self, text: bytes) -> None:
        characters = np.frombuffer(text, np.uint8)
        is_newline = characters == ord("\n")
        line_starts = np.flatnonzero(is_newline[:-1] & ~is_newline[1:]) + 1
        comment_lines = np.flatnonzero(characters[line_starts] == ord("#")).tolist()
        count = len(self)
        for earlier_comment_count, line in enumerate(comment_lines):
            start = line_starts[line]
            comment = text[start : text.index(b"\n", start)]
            self.comments.append((count + line - earlier_comment_count, comment))
        self._first_indices.append(count + len(line_starts) - len(comment_lines))


def _read_whole_lines(path: Path, offset: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        remainder = b""
        while data := file.read(_BLOCK_BYTES):
            data = remainder + data
            end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            if len(data) - end > _BLOCK_BYTES // 2:
                raise TritflowError(f"expected one number on each line, got {data[end:][:20]!r}")
            yield data[:end]
            remainder = data[end:]
        yield remainder


@lru_cache(maxsize=_CACHED_BLOCK_COUNT)
def _parse_block(numbers: NumberLines, index: int) -> np.ndarray:
    extent, dtype = numbers._blocks[index], numbers._dtype
    data = read_extents([extent], 0, extent.size)
    if dtype.kind == "c":
        text = data.translate(_TO_PYTHON_COMPLEX).replace(b" + ", b"+").replace(b" - ", b"-")
    else:
        text = data.translate(_TO_NEWLINES)
    lines = text.decode("latin-1").split("\n")
    values = _parse_lines(lines, dtype)
    if values is not None:
        return values
    originals = re.split("[\r\n]", data.decode("latin-1"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About the lines that have no data.
        invalid = next(k for k, line in enumerate(lines) if _parse_lines([line], dtype) is None)
    raise TritflowError(f"expected one number on each line, got {originals[invalid][:40]!r}")


def _parse_lines(lines: list[str], dtype: np.dtype) -> np.ndarray | None:
    try:
        values = np.loadtxt(lines, dtype, ndmin=2)
    except ValueError:
        return None
    return values.ravel() if values.shape[1] <= 1 else None
