"""Arithmetic on a graph's constants with no rounding: arrays of fractions."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tritflow_common.errors import TritflowError
from tritflow_ir.quantiser import ROUNDERS
from tritflow_ir.types import Integers

type Exact = np.ndarray  # Of Fraction objects.

# An irrational number never lands on a rounding boundary, nor, with float32 constants of ordinary
# size, this close to one.
IRRATIONAL_PRECISION_BITS = 320
_MAX_FRACTION_BITS = 2**13


def to_exact(values: ArrayLike | Fraction) -> Exact:
    array = np.asarray(values)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise TritflowError("a constant is infinite or NaN")
    fractions = [Fraction(value) for value in array.ravel().tolist()]
    return np.array(fractions, object).reshape(array.shape)


def require_short_fractions(values: Exact) -> Exact:
    """Reject fractions so long that arithmetic on them would take minutes."""
    for numerator, denominator in map(Fraction.as_integer_ratio, values.flat):
        if numerator.bit_length() + denominator.bit_length() > _MAX_FRACTION_BITS:
            raise TritflowError("too many constants are combined here; fold them before exporting")
    return values


def compute_square_root(values: Exact) -> Exact:
    """The result is exact where the root is rational."""
    if np.any(values < 0):
        raise TritflowError(f"square root: expected no negative operand, got {float(values.min())}")
    bits = IRRATIONAL_PRECISION_BITS
    roots = [
        Fraction(math.isqrt(numerator * denominator << 2 * bits), denominator << bits)
        for numerator, denominator in map(Fraction.as_integer_ratio, values.flat)
    ]
    return require_short_fractions(np.array(roots, object).reshape(values.shape))


def get_denominators(values: Exact) -> np.ndarray:
    return np.array([value.denominator for value in values], object)


def is_integer(values: Exact) -> np.ndarray:
    return get_denominators(values) == 1


def divide_or_zero(dividend: Exact, divisor: Exact) -> Exact:
    """Return the quotient, or 0 for a channel that a zero scale has made constant."""
    nonzero_divisor = np.where(divisor == 0, 1, divisor)
    quotient = dividend / nonzero_divisor
    return np.where(divisor == 0, to_exact(0), quotient)


def find_common_step(values: Iterable[Fraction]) -> Fraction:
    """Return the largest fraction of which all `values` are multiples, or 1 if all are zero."""
    numerators, denominators = zip(*map(Fraction.as_integer_ratio, set(values)), strict=True)
    return Fraction(math.gcd(*numerators) or 1, math.lcm(*denominators))


@dataclass(frozen=True)
class Rounding:
    """`clamp(round(x * scale + offset), low, high)` on integers; one entry per channel."""

    scale: Exact
    offset: Exact
    mode: str
    low: Integers
    high: Integers

    def __call__(self, integers: Integers) -> Integers:
        scale, offset = self._floats
        product = integers * scale
        total = product + offset
        # float64 decides, except where its own error could reach a multiple of a half.
        max_error = 2.0**-48 * (np.abs(product) + np.abs(offset))
        near_tie = np.nonzero(np.abs(2 * total - np.rint(2 * total)) <= max_error)
        total[near_tie] = self._round_to_quarters(integers[near_tie], near_tie[-1])
        return np.clip(ROUNDERS[self.mode](total), self.low, self.high).astype(np.int64)

    @cached_property
    def _floats(self) -> tuple[np.ndarray, np.ndarray]:
        return self.scale.astype(np.float64), self.offset.astype(np.float64)

    @cached_property
    def _ratios(self) -> np.ndarray:
        """Rows of integers: scale and offset over their common denominator, and that."""
        common = get_denominators(self.scale) * get_denominators(self.offset)
        return np.stack([self.scale * common // 1, self.offset * common // 1, common])

    def _round_to_quarters(self, integers: Integers, channels: Integers) -> np.ndarray:
        """Return multiples of a quarter that every mode rounds as it does the exact totals."""
        scale, offset, common = self._ratios[:, channels]
        halves = 2 * (integers.astype(object) * scale + offset)
        quarters = 2 * (halves // common) + (halves % common != 0)
        return np.clip(quarters, -(2**50), 2**50).astype(np.float64) / 4
