"""Sums signed terms with unsigned adders, in the order that minimises the adders' active bits.

An adder's size is the width of its narrower operand, so the smallest tree is a chain that starts
from the widest term. Other terms are first added in pairs, until the chain meets its deadline.
A deadline is in logic levels from the pipeline's input, like `Signal.level`.
"""

import heapq
from collections.abc import Sequence
from itertools import batched, combinations
from typing import NamedTuple

import numpy as np

from tritflow_hw.integers import ceil_div, get_bit_width
from tritflow_hw.netlist.builder import PipelineBuilder
from tritflow_hw.netlist.cells import (
    LEVELS_PER_STAGE,
    Add,
    Invert,
    PhaseTable,
    ShiftLeft,
    Signal,
    TernaryAdd,
    ZeroExtend,
)
from tritflow_ir.types import Integers

_MAX_PAIRING_CANDIDATES = 6
_MAX_PAIRED_SHIFTED_TERMS = 16  # `_pair_terms` takes quadratic time.


class Term(NamedTuple):
    """`sign * (signal << shift) + offset`. `sign` and `offset` have one entry, or one per phase."""

    signal: Signal
    sign: Integers = np.ones(1, int)
    offset: Integers = np.zeros(1, object)
    shift: int = 0

    @property
    def max_magnitude(self) -> int:
        """The largest value of the shifted signal."""
        return self.signal.max_value << self.shift

    def apply_sign(self, sign: int | Integers) -> Term:
        return Term(self.signal, self.sign * sign, self.offset * sign, self.shift)

    def apply_factor(self, factor: int) -> Term:
        """Multiply by a signed power of two."""
        sign, shift = self.sign if factor > 0 else -self.sign, factor.bit_length() - 1
        return Term(self.signal, sign, self.offset * factor, self.shift + shift)


def reduce_terms(
    builder: PipelineBuilder, terms: list[Term], deadline_level: int = 0, max_term_count: int = 1
) -> list[Term]:
    """Add `terms` down to `max_term_count`, by `deadline_level` or else as early as possible.

    The results have no `shift`.
    """
    if builder.has_ternary_adders and has_constant_signs(terms):
        return [
            _apply_shift(builder, term) for term in _add_triples(builder, terms, max_term_count)
        ]
    chains, remaining = _pair_terms(builder, terms, deadline_level, max_term_count)
    for term in remaining:
        shortest = min(range(max_term_count), key=lambda index: chains[index].signal.level)
        chains[shortest] = _add_terms(builder, chains[shortest], term)
    return [_apply_shift(builder, chain) for chain in chains]


def build_signed_sum(
    builder: PipelineBuilder,
    terms: list[Term],
    constant: Integers,
    min_width: int,
    deadline_level: int = 0,
) -> Signal:
    """Return `sum(terms) + constant` in two's complement, with at least `min_width` bits.

    A constant operand activates only the bits of the other operand that it inverts, so the chain
    starts with the constant and the term for which that saves the most.
    """
    # The constant delays every term by one level. Unshared terms would need their own delay
    # registers, so their deadline is one level earlier; shared terms keep the longer chain.
    is_unshared = all(term.signal.level == 0 for term in terms)
    uses_triples = builder.has_ternary_adders and has_constant_signs(terms)
    if uses_triples:  # The constant takes the operand that an even number of terms leaves spare.
        widest, *remaining = _add_triples(builder, terms, 2 - len(terms) % 2)
    else:
        (widest,), remaining = _pair_terms(builder, terms, deadline_level - is_unshared, 1)
    terms = [widest, *remaining]
    width = max(min_width, *(term.signal.width + term.shift + 1 for term in terms))
    constant = constant + sum(
        term.offset - (term.sign < 0).astype(object) * (term.signal.all_ones << term.shift)
        for term in terms
    )
    offset, max_value = PhaseTable.from_values("offset", constant, width=width), 2**width - 1

    if uses_triples and remaining:
        b, c = terms
        inverts = bool(b.sign[0] < 0), bool(c.sign[0] < 0)
        adder = TernaryAdd(offset, b.signal, c.signal, inverts, (0, b.shift, c.shift), width)
        return builder.add_ternary_adder(adder, max_value)

    def create_invert_table(term: Term) -> PhaseTable:
        return PhaseTable.from_values("subtract", term.sign < 0)

    def count_saved_bits(index: int) -> int:
        term = terms[index]
        adder = Add(offset, term.signal, create_invert_table(term), width, term.shift)
        return adder.b.width - adder.active_bit_count

    candidates = [i for i, term in enumerate(terms) if term.signal.level <= widest.signal.level]
    head = terms.pop(max(candidates, key=count_saved_bits))
    if any(offset.values) or (head.sign < 0).any():
        total = builder.add_adder(
            offset, head.signal, create_invert_table(head), max_value, head.shift
        )
    else:
        total = builder.add_wire("total", ZeroExtend(_apply_shift(builder, head).signal, width))
    for term in sorted(terms, key=lambda term: term.signal.level):
        total = builder.add_adder(
            total, term.signal, create_invert_table(term), max_value, term.shift
        )
    return total


def has_constant_signs(terms: list[Term]) -> bool:
    """Whether no sign depends on the phase, as a DSP's pre-adder requires."""
    return all(len(term.sign) == 1 for term in terms)


def make_sign_constant(builder: PipelineBuilder, term: Term) -> Term:
    """Return an equal term with the same sign in every phase, as an accumulator requires."""
    invert = term.sign != term.sign[0]
    if not invert.any():
        return term
    enable = PhaseTable.from_values("invert", invert)
    inverted = builder.add_register("inverted", Invert(term.signal, enable))
    offset = term.offset + term.sign * invert.astype(object) * term.signal.all_ones
    return Term(inverted, np.full_like(term.sign, term.sign[0]), offset)


def compute_deadline_level(
    terms_by_lane: Sequence[list[Term]], max_term_counts: Sequence[int]
) -> int:
    """Return the end of the first stage by which every lane can reach its `max_term_counts`."""
    level = max(map(_compute_earliest_level, terms_by_lane, max_term_counts, strict=True))
    return ceil_div(level, LEVELS_PER_STAGE) * LEVELS_PER_STAGE


def _compute_earliest_level(terms: Sequence[Term], max_term_count: int) -> int:
    """Return the first level at which `max_term_count` terms can remain, by Kraft's inequality."""
    balanced_level = max(0, ceil_div(_compute_kraft_sum(terms), max_term_count) - 1).bit_length()
    return max([balanced_level, *(term.signal.level for term in terms)])


def _compute_kraft_sum(terms: Sequence[Term]) -> int:
    return sum(2**term.signal.level for term in terms)


def _apply_shift(builder: PipelineBuilder, term: Term) -> Term:
    if not term.shift:
        return term
    scaled = builder.add_wire("scaled", ShiftLeft(term.signal, term.shift), term.max_magnitude)
    return Term(scaled, term.sign, term.offset)


def _add_terms(builder: PipelineBuilder, first: Term, second: Term) -> Term:
    """The result has the wider term's sign; the narrower is complemented where the signs differ."""
    a, b = (first, second) if first.signal.max_value >= second.signal.max_value else (second, first)
    invert = a.sign != b.sign
    invert_table, offset = PhaseTable.from_values("subtract", invert), a.offset + b.offset
    max_addend, shift = b.max_magnitude, min(a.shift, b.shift)
    if any(invert_table.values):
        max_addend = b.signal.all_ones << b.shift
        offset = offset - (a.sign * invert).astype(object) * max_addend
    max_value = (a.max_magnitude + max_addend) >> shift
    total = builder.add_adder(a.signal, b.signal, invert_table, max_value, b.shift - a.shift)
    return Term(total, a.sign, offset, shift)


def _add_triples(builder: PipelineBuilder, terms: list[Term], max_term_count: int) -> list[Term]:
    """Add the three earliest terms repeatedly; of equally early ones, those of similar size."""

    def rank_term(term: Term, index: int) -> tuple[int, int, int, Term]:
        stage = ceil_div(term.signal.level, LEVELS_PER_STAGE)
        return stage, 2 * term.shift + term.signal.width, index, term

    queue = sorted(map(rank_term, terms, range(len(terms)), strict=True))
    while len(queue) > max_term_count:
        operand_count = 3 - (len(queue) - max_term_count) % 2
        operands = [heapq.heappop(queue)[-1] for _ in range(operand_count)]
        total = (_add_three_terms if operand_count == 3 else _add_terms)(builder, *operands)
        heapq.heappush(queue, rank_term(total, -1 - len(queue)))
    return [entry[-1] for entry in sorted(queue, reverse=True)]


def _add_three_terms(builder: PipelineBuilder, *terms: Term) -> Term:
    """The result has the widest term's sign; the others are complemented where theirs differs."""
    a, b, c = sorted(terms, key=lambda term: -term.signal.max_value)
    shift, max_value, offset = min(a.shift, b.shift, c.shift), a.max_magnitude, a.offset
    inverts = bool(a.sign[0] != b.sign[0]), bool(a.sign[0] != c.sign[0])
    for term, invert in zip((b, c), inverts, strict=True):
        max_addend = term.signal.all_ones << term.shift if invert else term.max_magnitude
        offset = offset + term.offset - int(a.sign[0]) * invert * max_addend
        max_value += max_addend
    shifts, width = (
        (a.shift - shift, b.shift - shift, c.shift - shift),
        get_bit_width(max_value >> shift),
    )
    adder = TernaryAdd(a.signal, b.signal, c.signal, inverts, shifts, width)
    return Term(builder.add_ternary_adder(adder, max_value >> shift), a.sign, offset, shift)


def _add_neighbours(builder: PipelineBuilder, terms: list[Term]) -> list[Term]:
    """Shorten a long list of shifted terms, level by level, by adding those of similar shifts.

    It takes linear time, and an odd term waits a level, which keeps the earliest final level.
    """
    level = 0
    while len(terms) > _MAX_PAIRED_SHIFTED_TERMS:
        ready = [term for term in terms if term.signal.level <= level]
        terms = [term for term in terms if term.signal.level > level]
        ready.sort(key=lambda term: (2 * term.shift + term.signal.width, term.shift))
        for pair in batched(ready, 2, strict=False):
            terms.append(_add_terms(builder, *pair) if len(pair) == 2 else pair[0])
        level += 1
    return terms


def _pair_terms(
    builder: PipelineBuilder, terms: list[Term], deadline_level: int, chain_count: int
) -> tuple[list[Term], list[Term]]:
    """Add pairs until `chain_count` chains meet the deadline. Return their heads and the rest."""
    terms = _add_neighbours(builder, terms) if any(term.shift for term in terms) else terms
    deadline_level = max(deadline_level, _compute_earliest_level(terms, chain_count))
    terms = list(terms)
    while True:
        terms.sort(key=lambda term: (term.signal.level, term.max_magnitude))
        heads = sorted(range(len(terms)), key=lambda i: -terms[i].signal.width)[:chain_count]
        remaining = [term for index, term in enumerate(terms) if index not in heads]
        levels = [terms[head].signal.level for head in heads]
        for term in remaining:
            levels[levels.index(min(levels))] = max(min(levels), term.signal.level) + 1
        if not remaining or max(levels) <= deadline_level:
            return [terms[head] for head in heads], remaining
        kraft_slack = chain_count * 2**deadline_level - _compute_kraft_sum(terms)
        first, second = _select_pair(terms, kraft_slack, deadline_level)
        terms.append(_add_terms(builder, terms.pop(second), terms.pop(first)))


def _select_pair(terms: list[Term], kraft_slack: int, deadline_level: int) -> tuple[int, int]:
    """Return the indices of two early terms that meet the deadline with the least width growth."""

    def rank_pair(pair: tuple[int, int]) -> tuple[bool, int]:
        first, second = terms[pair[0]], terms[pair[1]]
        a, b = first.signal, second.signal
        if 2**b.level - 2**a.level > kraft_slack or b.level >= deadline_level:
            return True, 0
        max_value = (first.max_magnitude + second.max_magnitude) >> min(first.shift, second.shift)
        return False, get_bit_width(max_value) - max(a.width, b.width)

    return min(combinations(range(min(len(terms), _MAX_PAIRING_CANDIDATES)), 2), key=rank_pair)
