"""A randomised local search over graphs of three-input adders, by moves that never add an adder.

A move expands one term of a sum, and then shares a different pair or triple with other sums. Node
n of an `AdderGraph` has the key n + 1, so that a term is a key with a sign.
"""

import heapq
import random
from collections import defaultdict
from collections.abc import Sequence

from tritflow_hw.arithmetic.cse import AdderGraph, SignedNodes
from tritflow_hw.integers import ceil_div
from tritflow_hw.netlist.cells import LEVELS_PER_STAGE

_EXPANSION_PROBABILITY = 0.85
_ADDERS_PER_OUTPUT_STAGE = 0.15  # The worth of the delay register that a stage adds to an output.


class TripleGraphOptimizer:
    """A mask has two bits for each sum: the lower for a term's own sign, and the upper for negated.

    `final_term_counts` are the terms that each output may be left as.
    """

    def __init__(
        self, graph: AdderGraph, input_count: int, final_term_counts: Sequence[int]
    ) -> None:
        self._input_count, self._draw_uniform = input_count, random.Random(0).random
        self._final_term_counts = final_term_counts
        self._sums: dict[int, list[int]] = {}
        self._user_masks: defaultdict[int, int] = defaultdict(int)
        self._spare_mask = 0  # The sums with a two-input adder, whose third operand is spare.
        self._free_keys: list[int] = []
        counts = [1] * len(graph.subexpressions) + list(final_term_counts)
        sums = zip([*graph.subexpressions, *graph.outputs], counts, strict=True)
        for key, (operands, final_term_count) in enumerate(sums, input_count + 1):
            self._sums[key] = []
            self._spare_mask |= final_term_count % 2 * 3 << 2 * key
            for node, sign in operands:
                self._toggle_term(key, (node + 1) * sign)
        first_output_key = input_count + len(graph.subexpressions) + 1
        self._output_keys = range(first_output_key, first_output_key + len(graph.outputs))
        for key in range(input_count + 1, first_output_key):
            self._inline_unless_shared(key)

    def run_search(self, pass_count: int) -> AdderGraph:
        """Try about one move for each term in every pass, and return the best graph of any pass."""
        graphs = [self._create_graph()]
        for _ in range(pass_count):
            for key in list(self._sums):
                for _ in self._sums.get(key, ())[1:]:
                    if key in self._sums:
                        self._try_move(key)
            graphs.append(self._create_graph())
        return min(graphs, key=self._compute_cost)

    def _compute_cost(self, graph: AdderGraph) -> float:
        """Return the adders, plus the registers of the deepest output's stages in adders."""
        levels = [0] * self._input_count
        adder_count = max_level = 0
        for operands in graph.subexpressions:
            levels += _schedule_adders([levels[node] for node, _ in operands], 1)
            adder_count += len(operands) // 2
        for operands, count in zip(graph.outputs, self._final_term_counts, strict=True):
            final_levels = _schedule_adders([levels[n] for n, _ in operands], 2 - count % 2)
            max_level = max([max_level, *final_levels])
            adder_count += (len(operands) + 1 - count % 2) // 2
        stage_count = ceil_div(max_level, LEVELS_PER_STAGE)
        return adder_count + _ADDERS_PER_OUTPUT_STAGE * stage_count * len(graph.outputs)

    def _create_graph(self) -> AdderGraph:
        graph, nodes = AdderGraph([], []), {node + 1: node for node in range(self._input_count)}

        def list_operands(key: int) -> SignedNodes:
            for term in map(abs, self._sums[key]):
                if term not in nodes:
                    graph.subexpressions.append(list_operands(term))
                    nodes[term] = self._input_count + len(graph.subexpressions) - 1
            return [(nodes[abs(term)], 1 if term > 0 else -1) for term in self._sums[key]]

        graph.outputs.extend(map(list_operands, self._output_keys))
        return graph

    def _try_move(self, key: int) -> None:
        terms, others_mask = self._sums[key], ~(3 << 2 * key)
        term = terms[int(self._draw_uniform() * len(terms))]
        parts, added_count, has_spare = [term], 0, self._spare_mask >> 2 * key & 1
        if expands := abs(term) in self._sums and self._draw_uniform() < _EXPANSION_PROBABILITY:
            parts = self._list_parts(term)
            added_count = (len(parts) - has_spare) // 2
            if len(parts) % 2 == 0:
                # With one user left, a subexpression merges into that user's spare operand.
                user_mask = self._user_masks[term] & others_mask
                added_count -= user_mask.bit_count() == 1 and user_mask & self._spare_mask > 0
                has_spare ^= 1
        rest = [other for other in terms if other != term]
        if shared := self._find_shared_terms(parts, rest, others_mask, has_spare, added_count):
            if expands:
                self._expand_term(key, term)
            self._extract_terms(shared)
            self._inline_unless_shared(abs(term))

    def _find_shared_terms(
        self, parts: list[int], rest: list[int], sum_mask: int, has_spare: int, min_saving: float
    ) -> tuple[int, ...]:
        """Return the pair or triple with some of `parts`, but not just all, that saves the most."""
        terms, masks, draw_uniform = parts + rest, self._user_masks, self._draw_uniform
        best: tuple[int, ...] = ()
        for i, first in enumerate(parts):
            first_mask = masks[first] & sum_mask
            pairs = [(term, mask) for term in terms[i + 1 :] if (mask := first_mask & masks[term])]
            for j, (second, pair_mask) in enumerate(pairs):
                saving = (pair_mask & self._spare_mask).bit_count() + has_spare - 1 + draw_uniform()
                if saving > min_saving and [first, second] != parts:
                    best, min_saving = (first, second), saving
                for third, mask in pairs[j + 1 :]:
                    if mask & pair_mask and [first, second, third] != parts:
                        saving = (mask & pair_mask).bit_count() + draw_uniform()
                        if saving > min_saving:
                            best, min_saving = (first, second, third), saving
        return best

    def _extract_terms(self, terms: tuple[int, ...]) -> None:
        """Replace `terms` with one subexpression in every sum that has them all."""
        user_mask = -1
        for term in terms:
            user_mask &= self._user_masks[term]
        users = _decode_mask(user_mask)
        key = self._free_keys.pop() if self._free_keys else self._input_count + len(self._sums) + 1
        self._sums[key] = []
        self._spare_mask ^= 3 << 2 * key
        for term in terms:
            self._toggle_term(key, term)
        for user, sign in users:
            for term in (*terms, key):
                self._toggle_term(user, term * sign)
        for user, _ in users:
            if len(self._sums[user]) == 1 and user not in self._output_keys:
                self._inline_subexpression(user)
        for term in (*terms, key):
            self._inline_unless_shared(abs(term))

    def _inline_unless_shared(self, key: int) -> None:
        if key in self._sums and self._user_masks[key].bit_count() < 2:
            self._inline_subexpression(key)

    def _inline_subexpression(self, key: int) -> None:
        for user, sign in _decode_mask(self._user_masks[key]):
            self._expand_term(user, key * sign)
        for term in list(self._sums[key]):
            self._toggle_term(key, term)
        del self._sums[key]
        self._spare_mask ^= 3 << 2 * key
        self._free_keys.append(key)

    def _expand_term(self, key: int, term: int) -> None:
        for toggled in (term, *self._list_parts(term)):
            self._toggle_term(key, toggled)

    def _list_parts(self, term: int) -> list[int]:
        return [part if term > 0 else -part for part in self._sums[abs(term)]]

    def _toggle_term(self, key: int, term: int) -> None:
        """Add `term` to sum `key`, or remove it if it is there."""
        terms = self._sums[key]
        if term in terms:
            terms.remove(term)
        else:
            terms.append(term)
        self._user_masks[term] ^= 1 << 2 * key
        self._user_masks[-term] ^= 2 << 2 * key
        self._spare_mask ^= 3 << 2 * key


def _schedule_adders(levels: list[int], max_term_count: int) -> list[int]:
    """Return the logic levels of the terms that remain if the earliest are always added first."""
    heapq.heapify(levels)
    while len(levels) > max_term_count:
        operand_count = 3 - (len(levels) - max_term_count) % 2
        level = max(heapq.heappop(levels) for _ in range(operand_count))
        stage_end = (ceil_div(level, LEVELS_PER_STAGE) + 1) * LEVELS_PER_STAGE
        heapq.heappush(levels, level + 1 if operand_count == 2 else stage_end)
    return levels


def _decode_mask(mask: int) -> list[tuple[int, int]]:
    """Return the key of each sum in `mask`, and the sign of the term in it."""
    users = []
    while mask:
        bit = mask.bit_length() - 1
        users.append((bit // 2, -1 if bit % 2 else 1))
        mask ^= 1 << bit
    return users
