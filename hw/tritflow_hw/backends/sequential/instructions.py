"""Encodes a kernel's weights as instructions, one for each non-zero digit.

An instruction is `delta << 1 | flag`. It advances the patch index by `delta`, and adds that
operand, complemented if `flag` is set. The lowest and the highest `delta` are control codes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tritflow_ir.types import Integers

NO_OPERATION = 0
END_CHANNEL = 1
MEMORY_STAGE = 5  # The pipeline stage in which an instruction reads its operand.

_DELTA_WIDTHS = range(2, 13)
_MAX_SKIP_FRACTION = 0.005


@dataclass(frozen=True, eq=False)
class DigitMatrix:
    """A weight matrix as canonical signed digits."""

    weights: Integers

    @cached_property
    def _masks(self) -> tuple[Integers, Integers]:
        """The positive and the negative digits of each weight, as bits."""
        magnitudes = np.abs(self.weights, dtype=np.int64)
        tripled = 3 * magnitudes
        masks = (tripled & ~magnitudes) >> 1, (magnitudes & ~tripled) >> 1
        return np.where(self.weights < 0, masks[::-1], masks)

    @cached_property
    def negative_sums(self) -> Integers:
        """For each channel, the total magnitude of its negative digits."""
        return self._masks[1].sum(axis=1, dtype=object)

    @cached_property
    def planes(self) -> list[list[tuple[Integers, Integers]]]:
        """For each channel and digit position, highest first: the deltas, and which subtract."""
        channels = []
        for positive, negative in zip(*self._masks, strict=True):
            digits, planes = positive | negative, []
            for position in reversed(range(int(digits.max(initial=0)).bit_length())):
                indices = np.flatnonzero(digits >> position & 1)
                planes.append((np.diff(indices, prepend=-1), negative[indices] >> position & 1))
            channels.append(planes)
        return channels

    @property
    def needs_doubling(self) -> bool:
        return any(len(planes) > 1 for planes in self.planes)


def choose_delta_width(matrices: Sequence[DigitMatrix], pass_counts: Sequence[int]) -> int:
    """Return the narrowest delta for which skipping long runs of zeros takes negligible time."""
    deltas = [
        np.concatenate([[1], *(deltas for planes in matrix.planes for deltas, _ in planes)])
        for matrix in matrices
    ]
    addition_cycles = np.dot(list(map(len, deltas)), pass_counts)
    for width in _DELTA_WIDTHS:
        skip_counts = [((values - 1) // (2**width - 2)).sum() for values in deltas]
        if np.dot(skip_counts, pass_counts) <= _MAX_SKIP_FRACTION * addition_cycles:
            break
    return width


def encode_channels(matrix: DigitMatrix, delta_width: int) -> list[list[int]]:
    """Return each channel's instructions. Horner's rule doubles the sum between digit positions."""
    max_delta = 2**delta_width - 2
    skip = (max_delta + 1) << 1  # Advances by `max_delta`, and adds nothing.
    double = skip | 1
    channels = []
    for planes in matrix.planes:
        words: list[int] = []
        for plane_index, (deltas, flags) in enumerate(planes):
            skip_counts, remainders = np.divmod(deltas - 1, max_delta)
            plane_words = np.full(len(deltas) + skip_counts.sum(), skip)
            plane_words[(skip_counts + 1).cumsum() - 1] = (remainders + 1) << 1 | flags
            words += [double] * (plane_index > 0) + plane_words.tolist()
        channels.append(words)
    return channels


def assemble_pass(channels: Sequence[list[int]], lane_count: int, write_stage: int) -> list[int]:
    """Return the instructions of one pass, and those that are fetched until its last write.

    The lanes share one activation unit, so channels end at least `lane_count` cycles apart. The
    memory has one port, so no instruction may read in the cycle in which a result is written.
    """
    stream: list[int] = []
    write_slots: list[int] = []
    min_end = 0
    for words in channels:
        start = len(stream)
        stream += words
        write_slots = [slot for slot in write_slots if slot >= start]
        for slot in write_slots:
            if slot < len(stream):
                stream.insert(slot, NO_OPERATION)
        stream += [NO_OPERATION] * (min_end - len(stream))
        write_slots.append(len(stream) + write_stage - MEMORY_STAGE)
        min_end = len(stream) + lane_count
        stream.append(END_CHANNEL)
    return stream + [NO_OPERATION] * write_stage
