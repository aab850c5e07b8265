"""A randomised local search over adder graphs, by moves that keep or reduce the adder count.

A value is a signed subset of the inputs, encoded as a balanced ternary number in which input n is
3**n. The terms of a sum are disjoint, so adding or negating the numbers adds or negates the values.
"""

import random

_MAX_REPARTITION_LEAVES = 7  # The number of partitions doubles with each leaf.
_EXPANSION_PROBABILITY = 0.01


class AdderGraphOptimizer:
    """`sums` holds lists of terms, keyed `~n` for output n and `abs(value)` for subexpressions."""

    def __init__(self, input_count: int, output_count: int) -> None:
        self.inputs = [3**index for index in range(input_count)]
        self.sums: dict[int, list[int]] = {~output: [] for output in range(output_count)}
        # The signed inputs of each input and subexpression. Both signs are keys, here and below.
        self.leaves: dict[int, list[int]] = {v: [v] for x in self.inputs for v in (x, -x)}
        # The values that need no extra adder: those above, and each pair of terms of one sum,
        # which that sum can add first. Maps a value to the pairs that form it, by sum key.
        self._available: dict[int, dict[int, tuple[int, int]]] = {v: {} for v in self.leaves}
        sorted_leaves = sorted(self.leaves, key=lambda leaf: leaf < 0)
        self._get_leaf_rank = {leaf: rank for rank, leaf in enumerate(sorted_leaves)}.__getitem__
        self._users: dict[int, list[int]] = {}
        self._draw_uniform = random.Random(0).random

    def define_subexpression(self, a: int, b: int) -> int:
        """Make `a + b` a subexpression, and return its value."""
        total = a + b
        if total not in self.leaves:
            self.leaves[total] = self.leaves[a] + self.leaves[b]
            self.leaves[-total] = self.leaves[-a] + self.leaves[-b]
            self._available[-total] = self._available.setdefault(total, {})
            self.sums[abs(total)], self._users[abs(total)] = [], []
            for term in _copy_sign([a, b], total):
                self.add_term(abs(total), term)
        return total

    def add_term(self, key: int, term: int) -> None:
        terms, available = self.sums[key], self._available
        for other in terms:
            pair = other + term
            pairs_by_key = available[-pair] = available.setdefault(pair, {})
            pairs_by_key[key] = (other, term)
        terms.append(term)
        if abs(term) in self._users:
            self._users[abs(term)].append(key)

    def run_search(self, min_step_count: int) -> None:
        for key in list(self._users):
            self._inline_unless_shared(key)
        step_count = 0
        while step_count < min_step_count:
            # Early in the search, a rare move that costs an adder escapes local minima.
            expansion_probability = _EXPANSION_PROBABILITY * (1 - 1.3 * step_count / min_step_count)
            for key in list(self.sums):
                for _ in range(max(1, 2 * len(self.sums.get(key, ())) - 3)):
                    self._rewrite_random_pair(key, expansion_probability)
                    step_count += 1

    def _rewrite_random_pair(self, key: int, expansion_probability: float) -> None:
        """Replace two terms of sum `key` with other terms that have the same total."""
        terms = self.sums.get(key, [])
        if len(terms) < 2:
            return
        first = int(self._draw_uniform() * len(terms))
        a, b = terms[first], terms[first - 1 - int(self._draw_uniform() * (len(terms) - 1))]
        total = a + b
        if abs(total) != key and (total in self.leaves or len(self._available[total]) > 1):
            replacement = [total]
        elif parts := self._find_repartitions(a, b):
            part = parts[int(self._draw_uniform() * len(parts))]
            replacement = [part, total - part]
        elif abs(a) in self.sums and self._draw_uniform() < expansion_probability:
            replacement = [b, *_copy_sign(self.sums[abs(a)], a)]
        else:
            return

        self._remove_term(key, a)
        self._remove_term(key, b)
        for term in replacement:
            self._extract_subexpression(term)
        # Extracting one pair can make another unavailable; the original terms are then restored.
        for term in replacement if all(term in self.leaves for term in replacement) else (a, b):
            self.add_term(key, term)
        for term in (a, b, *replacement):
            self._inline_unless_shared(abs(term))

    def _find_repartitions(self, a: int, b: int) -> list[int]:
        """Return each other `part` for which `part` and `a + b - part` are both available."""
        leaves = self.leaves[a] + self.leaves[b]
        if not 2 < len(leaves) <= _MAX_REPARTITION_LEAVES:
            return []
        leaves.sort(key=self._get_leaf_rank)
        parts, total, available = [0], a + b, self._available
        for leaf in leaves[1:]:  # Omitting one leaf lists each partition once.
            for part in parts[:]:
                parts.append(part + leaf)
        return [
            part
            for part in parts[::-1]
            if part in available and total - part in available and part != a and part != b
        ]

    def _extract_subexpression(self, value: int) -> None:
        """If `value` is only a pair of terms in some sum, make that pair a subexpression."""
        if value not in self.leaves and value in self._available:
            key, (a, b) = next(iter(self._available[value].items()))
            self._remove_term(key, a)
            self._remove_term(key, b)
            self.add_term(key, self.define_subexpression(a, b))

    def _remove_term(self, key: int, term: int) -> None:
        terms, available = self.sums[key], self._available
        terms.remove(term)
        for other in terms:
            pair = other + term
            pairs_by_key = available[pair]
            del pairs_by_key[key]
            if not pairs_by_key and pair not in self.leaves:
                del available[pair], available[-pair]
        if abs(term) in self._users:
            self._users[abs(term)].remove(key)

    def _inline_unless_shared(self, key: int) -> None:
        """If subexpression `key` has at most one user, move its terms into that user."""
        if key not in self._users or len(self._users[key]) > 1:
            return
        terms = list(self.sums[key])
        for term in terms:
            self._remove_term(key, term)
        for user in list(self._users[key]):
            signed_key = key if key in self.sums[user] else -key
            self._remove_term(user, signed_key)
            for term in _copy_sign(terms, signed_key):
                self.add_term(user, term)
        del self.sums[key], self._users[key], self.leaves[key], self.leaves[-key]
        if not self._available[key]:
            del self._available[key], self._available[-key]
        for term in terms:
            self._inline_unless_shared(abs(term))


def _copy_sign(terms: list[int], value: int) -> list[int]:
    """Return `terms`, negated if `value` is negative."""
    return terms if value > 0 else [-term for term in terms]
