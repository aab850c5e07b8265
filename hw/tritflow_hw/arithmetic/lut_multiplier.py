"""Sums of products in LUTs, with weights of any width that depend on the phase.

A weight is recoded into digits from -2 to 2, and a ROM holds the code of each. A row adds one digit
times its operand to a partial sum. Selecting that multiple takes five inputs at most, so it fits
the adder's own LUTs. Rows therefore form chains, of which only the first row needs extra LUTs.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tritflow_hw.arithmetic.adder_tree import Term
from tritflow_hw.integers import ceil_div
from tritflow_hw.netlist.builder import PipelineBuilder
from tritflow_hw.netlist.cells import Constant, DigitProduct, Mux, PhaseTable, Signal
from tritflow_ir.types import Integers

MAX_CHAIN_ROWS = 9  # A longer chain saves under 10% of the LUTs, and needs more delay registers.
_MAX_DIGIT = 2
_NO_INVERSION = PhaseTable.from_values("subtract", [0])


class Product(NamedTuple):
    """`operand * weights[phase]`."""

    operand: Signal
    weights: Integers


class DigitRange(NamedTuple):
    """The digits from `low` to `high`, inclusive."""

    low: int
    high: int

    @property
    def code_width(self) -> int:
        return (self.high - self.low).bit_length()

    @property
    def growth_bits(self) -> int:
        """The bits that a row is wider than its operand."""
        return int(max(-self.low, self.high) > 1)


# The ranges of all digits but the most significant. Their sizes are their radices.
_RADIX_RANGES = DigitRange(0, 1), DigitRange(-1, 2), DigitRange(-2, 1)


class _Row(NamedTuple):
    """`operand * digits[phase] << shift`."""

    operand: Signal
    digits: Integers
    shift: int

    @property
    def is_mask(self) -> bool:
        """Whether a register's reset can apply the digits."""
        return bool(self.digits.min() == 0 and self.digits.max() == 1)


@lru_cache(maxsize=4096)
def select_digit_ranges(min_weight: int, max_weight: int) -> tuple[DigitRange, ...]:
    """Return a minimum set of digits that spans the weights, least significant first."""
    if min_weight >= -_MAX_DIGIT and max_weight <= _MAX_DIGIT:
        return (DigitRange(min_weight, max_weight),)
    candidates = []
    for digit in _RADIX_RANGES:
        quotients = (
            (weight - digit.low) >> digit.code_width for weight in (min_weight, max_weight)
        )
        candidates.append((digit, *select_digit_ranges(*quotients)))
    return min(
        candidates,
        key=lambda digits: (len(digits), sum(d.code_width + d.growth_bits for d in digits)),
    )


def build_lut_products(builder: PipelineBuilder, products: Sequence[Product]) -> list[Term]:
    """Return terms whose sum is that of `products`."""
    terms, rows = [], []
    for product in products:
        for row in _generate_rows(product):
            if np.ptp(row.digits):
                rows.append(row)
            elif digit := int(row.digits[0]):
                terms.append(Term(row.operand).apply_factor(digit << row.shift))
    return terms + [_build_chain(builder, chain) for chain in _group_into_chains(rows)]


def _generate_rows(product: Product) -> Iterator[_Row]:
    weights, shift = product.weights.astype(np.int64), 0
    for digit in select_digit_ranges(int(weights.min()), int(weights.max()))[:-1]:
        weights, codes = np.divmod(weights - digit.low, 2**digit.code_width)
        yield _Row(product.operand, (codes + digit.low).astype(np.int8), shift)
        shift += digit.code_width
    yield _Row(product.operand, weights.astype(np.int8), shift)


def _group_into_chains(rows: Sequence[_Row]) -> list[list[_Row]]:
    """A chain has rows of similar shifts, and starts with a mask if there is one left."""
    chain_count = ceil_div(len(rows), MAX_CHAIN_ROWS)
    chains: list[list[_Row]] = []
    others = []
    for row in sorted(rows, key=lambda row: row.shift):
        if len(chains) < chain_count and row.is_mask:
            chains.append([row])
        else:
            others.append(row)
    chains += [[] for _ in range(chain_count - len(chains))]
    for index, chain in enumerate(chains):
        while len(chain) < (len(rows) + index) // chain_count:
            chain.append(others.pop())
    return chains


def _build_chain(builder: PipelineBuilder, rows: Sequence[_Row]) -> Term:
    first, *others = rows
    if first.is_mask:
        mask = PhaseTable.from_values("mask", first.digits == 0)
        masked = Mux(mask, Constant(0, first.operand.width), first.operand)
        total = builder.add_register("row", masked, first.operand.max_value)
        offset = np.zeros(1, object)
    else:
        multiple, offset = _create_multiple(builder, first)
        total = builder.add_register("row", multiple, multiple.max_value)
    shift = first.shift
    for row in others:
        multiple, row_offset = _create_multiple(builder, row)
        min_shift = min(shift, row.shift)
        max_value = (total.max_value << shift) + (multiple.max_value << row.shift) >> min_shift
        total = builder.add_adder(total, multiple, _NO_INVERSION, max_value, row.shift - shift)
        shift, offset = min_shift, offset + row_offset
    return Term(total, offset=offset, shift=shift)


def _create_multiple(builder: PipelineBuilder, row: _Row) -> tuple[DigitProduct, Integers]:
    """Return the row's unshifted value, and the offset that cancels its complements."""
    digits, codes = np.unique(row.digits, return_inverse=True)
    code = builder.add_table(PhaseTable.from_values("digit", codes))
    multiple = DigitProduct(row.operand, code, tuple(digits.tolist()))
    offsets = np.array([0, (1 - 2**multiple.width) << row.shift], object)
    return multiple, offsets[(row.digits < 0).view(np.uint8)]
