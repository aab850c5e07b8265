"""Common subexpression elimination for the product of an integer matrix and a vector.

Each weight becomes its canonical signed digits, so a row is a sum of shifted inputs. A pair of
terms is common if it recurs at any shift and with either sign. The search is greedy, and ranks
pairs by the adder bits that sharing them saves.
"""

import heapq
from typing import NamedTuple

import numpy as np

from tritflow_hw.arithmetic.csd import encode_csd
from tritflow_hw.arithmetic.cse import AdderGraph, SignedNodes, split_range
from tritflow_hw.integers import get_bit_width
from tritflow_ir.types import Integers

# With tiles of a bounded size, the search time is linear in the size of the matrix.
MAX_TILE_ROWS, _MAX_TILE_COLUMNS = 128, 32
_NO_TERM = -1


class _Pair(NamedTuple):
    """The sum of a node and of the term `pattern`, whose shift and sign are relative to it."""

    saved_bits: int
    pattern: int


def eliminate_shifted_subexpressions(matrix: Integers, input_width: int) -> AdderGraph:
    """Return an adder graph that computes `matrix @ inputs`, for inputs of `input_width` bits."""
    output_count, input_count = matrix.shape
    graph = AdderGraph([], [[] for _ in range(output_count)])
    for rows in split_range(output_count, MAX_TILE_ROWS):
        for columns in split_range(input_count, _MAX_TILE_COLUMNS):
            tile = _Tile(matrix[np.ix_(rows, columns)], input_width)
            tile.extract_common_pairs()
            first_node = input_count + len(graph.subexpressions)
            nodes = [*columns.tolist(), *range(first_node, first_node + len(tile.subexpressions))]
            for operands in tile.subexpressions:
                graph.subexpressions.append([(nodes[node], factor) for node, factor in operands])
            for row, operands in zip(rows, tile.list_outputs(), strict=True):
                graph.outputs[row].extend((nodes[node], factor) for node, factor in operands)
    return graph


class _Tile:
    """The terms of each row, in a padded array of codes.

    A code is `(node * shift_count + max_shift + shift) * 2 + is_negative`. Subtracting one term's
    shift from the codes of its row, and toggling its sign in them, gives that term's patterns.
    """

    def __init__(self, matrix: Integers, input_width: int) -> None:
        self.subexpressions: list[SignedNodes] = []
        self._max_shift = int(np.abs(matrix).max()).bit_length()
        self._shift_count = 2 * self._max_shift + 1
        rows = [
            [
                self._encode_term(node, shift, sign < 0)
                for node, weight in enumerate(row)
                for shift, sign in encode_csd(weight)
            ]
            for row in matrix.tolist()
        ]
        self._codes = np.full((len(rows), max(map(len, rows))), _NO_TERM)
        for codes, row in zip(self._codes, rows, strict=True):
            codes[: len(row)] = row
        input_count = matrix.shape[1]
        self._max_values = [2**input_width - 1] * input_count
        self._widths = np.full(input_count + self._codes.size, input_width)
        nodes = self._codes // (2 * self._shift_count)
        # The flat indices into `_codes` at which each node is or was a term.
        self._occurrences = [np.flatnonzero(nodes == node) for node in range(input_count)]

    def extract_common_pairs(self) -> None:
        """A pair's saving never grows, so a node's last best saving bounds its present one."""
        heap = [(-np.inf, node) for node in range(len(self._occurrences))]
        while heap:
            _, node = heapq.heappop(heap)
            if (pair := self._find_best_pair(node)) is None:
                continue
            if not heap or pair.saved_bits >= -heap[0][0]:
                heapq.heappush(heap, (-np.inf, self._extract_pair(node, pair.pattern)))
            heapq.heappush(heap, (-pair.saved_bits, node))

    def list_outputs(self) -> list[SignedNodes]:
        return [
            [
                (node, (-1 if is_negative else 1) << shift)
                for node, shift, is_negative in map(self._decode_term, row[row >= 0].tolist())
            ]
            for row in self._codes
        ]

    def _encode_term(self, node: int, shift: int, is_negative: bool) -> int:
        return (node * self._shift_count + self._max_shift + shift) * 2 + is_negative

    def _decode_term[Codes: (int, Integers)](self, code: Codes) -> tuple[Codes, Codes, Codes]:
        """Return the node, the shift, and 1 if the term is negative."""
        position = code >> 1
        return (
            position // self._shift_count,
            position % self._shift_count - self._max_shift,
            code & 1,
        )

    def _compute_patterns(self, node: int) -> tuple[Integers, Integers]:
        """Return the occurrences of `node`, and for each a row of patterns; negative if no term."""
        indices = self._occurrences[node]
        nodes, shifts, signs = self._decode_term(self._codes.ravel()[indices])
        is_present = nodes == node
        indices = self._occurrences[node] = indices[is_present]
        rows = self._codes[indices // self._codes.shape[1]]
        return indices, (rows - 2 * shifts[is_present, None]) ^ signs[is_present, None]

    def _find_best_pair(self, node: int) -> _Pair | None:
        indices, patterns = self._compute_patterns(node)
        if len(indices) < 2:
            return None
        counts = np.bincount(patterns[patterns >= 0])
        counts[self._encode_term(node, 0, False)] = 0  # Each term, paired with itself.
        common = np.flatnonzero(counts > 1)
        others, shifts, _ = self._decode_term(common)
        overlaps = np.minimum(self._widths[node], self._widths[others] + shifts) - shifts.clip(0)
        saved_bits = (counts[common] - 1) * overlaps
        if saved_bits.max(initial=0) <= 0:
            return None
        best = saved_bits.argmax()
        return _Pair(int(saved_bits[best]), int(common[best]))

    def _extract_pair(self, node: int, pattern: int) -> int:
        """Replace each occurrence of the pair with a new node, and return that node."""
        other, relative_shift, is_difference = self._decode_term(pattern)
        node_shift, other_shift = max(0, -relative_shift), max(0, relative_shift)
        new_node, codes, new_indices = len(self._occurrences), self._codes.ravel(), []
        indices, patterns = self._compute_patterns(node)
        row_length = self._codes.shape[1]
        for occurrence, column in np.argwhere(patterns == pattern).tolist():
            index = int(indices[occurrence])
            other_index = index - index % row_length + column
            first, shift, is_negative = self._decode_term(int(codes[index]))
            # The pairs of a node with itself can overlap.
            if first == node and self._decode_term(int(codes[other_index]))[0] == other:
                codes[index] = self._encode_term(new_node, shift - node_shift, bool(is_negative))
                codes[other_index] = _NO_TERM
                new_indices.append(index)
        other_factor = (-1 if is_difference else 1) << other_shift
        self.subexpressions.append([(node, 1 << node_shift), (other, other_factor)])
        self._occurrences.append(np.array(new_indices))
        max_value = (self._max_values[node] << node_shift) + (
            self._max_values[other] << other_shift
        )
        self._max_values.append(max_value)
        self._widths[new_node] = get_bit_width(max_value)
        return new_node
