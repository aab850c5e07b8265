"""Sums of tensors with different scales, as integer sums.

Where the scales have a small common step, the sum is an affine function of one integer sum. Where
they do not, a quantiser after the sum needs only the order of its values, and narrow multipliers
keep that order: no fraction with a denominator below q lies between a ratio r and its ancestor p/q
in the Stern-Brocot tree, so `q*a + p*b` and `a + r*b` sort alike while b spans at most q values.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tritflow.modelfile.symbolic.exact import Exact, find_common_step
from tritflow.modelfile.symbolic.monotonic import Affine, Boundaries
from tritflow.modelfile.symbolic.values import Values
from tritflow_ir.activations import Thresholds
from tritflow_ir.types import Integers

_MAX_THRESHOLD = 2**61


class Term(NamedTuple):
    """`values`, with no stages and no clip, of the graph's tensor `source`."""

    source: int
    values: Values


class LinearSum(NamedTuple):
    """The sum is `(multipliers . integers) * step + offset`, with integers of `bit_width` bits."""

    multipliers: np.ndarray
    step: Exact
    offset: Exact
    bit_width: int


def find_linear_sum(terms: Sequence[Term]) -> LinearSum:
    scales = np.stack([term.values.scale for term in terms])
    step = np.array([find_common_step(channel) for channel in scales.T])
    multipliers = scales / step // 1
    magnitudes = np.stack([term.values.source_bounds.max_magnitudes for term in terms])
    max_sum = (abs(multipliers) * np.maximum(1, magnitudes).astype(object)).sum(axis=0).max()
    offset = np.sum([term.values.offset for term in terms], axis=0)
    return LinearSum(multipliers, step, offset, max_sum.bit_length() + 1)


def fit_ordered_sum(
    terms: Sequence[Term], boundaries: Boundaries, low: int
) -> tuple[Integers, Thresholds]:
    """Return multipliers for two terms, and thresholds that count `boundaries` on their sum."""
    scales = np.stack([term.values.scale for term in terms]).T
    ranges = np.array([term.values.source_bounds for term in terms]).transpose(2, 0, 1).tolist()
    orders = [_choose_order(*channel) for channel in zip(scales, ranges, strict=True)]
    major_scales = np.array([row[order.major] for row, order in zip(scales, orders, strict=True)])
    offset = terms[0].values.offset + terms[1].values.offset
    positions, is_strict, direction = Affine(major_scales, offset).pull_back(boundaries)
    table = [
        [order.find_threshold(*boundary, sign) for boundary in zip(column, strict, strict=True)]
        for order, column, strict, sign in zip(
            orders, positions.T, is_strict.T, direction.tolist(), strict=True
        )
    ]
    multipliers = np.array([order.multipliers for order in orders]).T
    return multipliers, Thresholds(np.sort(table), direction, low)


class _Order:
    """One channel's `q*a + p*b`, where `a` is term `major` and `b` is the other."""

    def __init__(self, major: int, ratio: Fraction, minor_range: Sequence[int]) -> None:
        self.major, self._minor_low = major, minor_range[0]
        self._p, self._q = _find_ancestor(ratio, minor_range[1] - minor_range[0] + 1)
        self._inverse = pow(self._p, -1, self._q)
        self._error = ratio * self._q - self._p
        self.multipliers = (self._p, self._q) if major else (self._q, self._p)

    def find_threshold(self, position: Fraction | float, is_strict: bool, direction: int) -> int:
        """Return the least `direction * (q*a + p*b)` at which `direction * (a + r*b)` reaches."""
        if not -_MAX_THRESHOLD < position * self._q < _MAX_THRESHOLD:
            return _MAX_THRESHOLD if position > 0 else -_MAX_THRESHOLD
        q, low = self._q, self._minor_low
        error, denominator = direction * self._error.numerator, self._error.denominator
        scaled = position * (q * denominator)
        target = math.floor(scaled) + 1 if is_strict else math.ceil(scaled)

        def compute_scaled_value(total: int) -> int:
            minor = low + (direction * total * self._inverse - low) % q
            return total * denominator + error * minor

        first, last = sorted((target - error * minor) // denominator for minor in (low, low + q))
        return first + bisect_left(range(first, last + 2), target, key=compute_scaled_value)


def _choose_order(scales: Exact, ranges: list[list[int]]) -> _Order:
    """Either term can be the major one; choose the narrower sum."""
    if not scales.any():
        return _Order(0, Fraction(0), ranges[1])
    orders = [
        _Order(major, scales[1 - major] / scales[major], ranges[1 - major])
        for major in (0, 1)
        if scales[major]
    ]
    magnitudes = np.array([max(-low, high, 1) for low, high in ranges], object)
    return min(orders, key=lambda order: abs(np.array(order.multipliers, object)) @ magnitudes)


def _find_ancestor(ratio: Fraction, min_denominator: int) -> tuple[int, int]:
    """Return `ratio`'s first Stern-Brocot ancestor with at least that denominator, or `ratio`."""
    integer_part, remainder = divmod(ratio.numerator, divisor := ratio.denominator)
    (previous_p, previous_q), (p, q) = (1, 0), (integer_part, 1)
    while remainder and q < min_denominator:
        count, next_remainder = divmod(divisor, remainder)
        divisor, remainder = remainder, next_remainder
        count = min(count, -((previous_q - min_denominator) // q))
        (previous_p, previous_q), (p, q) = (p, q), (previous_p + count * p, previous_q + count * q)
    return p, q
