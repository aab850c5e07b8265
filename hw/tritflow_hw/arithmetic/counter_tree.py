"""Dot products with ternary weights from a ROM, as truth tables and three-input adders.

A leaf is one truth table: it counts the products of up to three one-bit operands, or multiplies two
bits of a wider operand. A negative product is the operand's complement, so every leaf is unsigned.
One leaf in three leaves the sign of its first weight to the adder, whose LUTs have a spare input.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import batched, product

import numpy as np

from tritflow_hw.arithmetic.adder_tree import Term
from tritflow_hw.arithmetic.lut_multiplier import Product
from tritflow_hw.integers import ceil_div, get_bit_width
from tritflow_hw.netlist.builder import PipelineBuilder
from tritflow_hw.netlist.cells import Concat, PhaseTable, Signal, Slice, TernaryAdd, TruthTable
from tritflow_ir.types import Integers

_SLICE_WIDTH = 2  # The outputs of one LUT6_2.
# The one-bit operands whose weights also fit six inputs, at one and at two bits per weight.
_BINARY_LEAF_SIZE, _TERNARY_LEAF_SIZE = 3, 2

type _Leaf = Sequence[Product]


def build_counter_tree(builder: PipelineBuilder, products: Sequence[Product]) -> list[Term]:
    """Return terms of constant sign whose sum is that of `products`."""
    terms = [
        Term(operand, weights[:1].astype(int))
        for operand, weights in products
        if (weights == weights[0]).all()
    ]
    leaves = _group_into_leaves([p for p in products if (p.weights != p.weights[0]).any()])
    while len(leaves) >= 3 and _is_bipolar(leaves[-1]):
        c, b, a = leaves.pop(), leaves.pop(0), leaves.pop(0)
        terms.append(_add_leaves(builder, a, b, c))
    return terms + [_build_leaf(builder, leaf) for leaf in leaves]


def estimate_counter_tree_luts(max_value: int, tap_count: float, masked_fraction: float) -> float:
    """Return the LUTs of one lane. `masked_fraction` of its taps have a zero weight."""
    masked_count = masked_fraction * tap_count
    if max_value == 1:
        bipolar_count = (tap_count - masked_count) / _BINARY_LEAF_SIZE
        leaf_count = bipolar_count + masked_count / _TERNARY_LEAF_SIZE
        leaf_luts, saved_luts = 2, 1
        max_sum = tap_count / leaf_count
    else:
        bipolar_count, leaf_count, max_sum = tap_count - masked_count, tap_count, max_value
        leaf_luts = saved_luts = ceil_div(get_bit_width(max_value), _SLICE_WIDTH)
    luts = leaf_count * leaf_luts - min(bipolar_count, leaf_count // 3) * saved_luts
    while leaf_count > 1:  # A three-input adder takes one LUT per bit, and removes two terms.
        removed_count = min(leaf_count - 1, leaf_count * 2 / 3)
        adder_count = max(1, removed_count / 2)
        luts += adder_count * get_bit_width(math.ceil(max_sum))
        leaf_count, max_sum = leaf_count - removed_count, 3 * max_sum
    return luts


def _is_bipolar(leaf: _Leaf) -> bool:
    return all(weights.all() for _, weights in leaf)


def _group_into_leaves(products: Sequence[Product]) -> list[_Leaf]:
    """Return the leaves with no zero weight last."""
    leaves: list[_Leaf] = [[p] for p in products if p.operand.width > 1]
    for is_bipolar, size in (False, _TERNARY_LEAF_SIZE), (True, _BINARY_LEAF_SIZE):
        bits = [p for p in products if p.operand.width == 1 and p.weights.all() == is_bipolar]
        leaves += reversed(list(batched(bits, size, strict=False)))
    return sorted(leaves, key=_is_bipolar)


def _add_leaves(builder: PipelineBuilder, a: _Leaf, b: _Leaf, c: _Leaf) -> Term:
    """`c` is built relative to its first weight, and the adder complements it where that is -1."""
    sign = c[0].weights
    relative = [Product(operand, weights * sign) for operand, weights in c]
    x, y, z = (_build_leaf(builder, leaf) for leaf in (a, b, relative))
    invert = builder.add_table(PhaseTable.from_values("subtract", sign < 0))
    max_value = x.signal.max_value + y.signal.max_value + z.signal.all_ones
    adder = TernaryAdd(
        x.signal, y.signal, z.signal, (False, True), (0, 0, 0), get_bit_width(max_value), invert
    )
    offset = x.offset + y.offset + np.where(sign < 0, -z.offset - z.signal.all_ones, z.offset)
    return Term(builder.add_ternary_adder(adder, max_value), offset=offset)


def _build_leaf(builder: PipelineBuilder, leaf: _Leaf) -> Term:
    if len(leaf) == 1 and (leaf[0].weights == 1).all():
        return Term(leaf[0].operand)
    digits, code = _encode_weights(leaf)
    codes = [code] if code.width else []
    lsb_step = _SLICE_WIDTH if len(leaf) == 1 else 1
    parts, ranges = [], np.zeros(len(leaf), object)
    for lsb in range(0, leaf[0].operand.width, lsb_step):
        max_values = tuple(min(2**lsb_step - 1, operand.max_value >> lsb) for operand, _ in leaf)
        operands = [
            Slice(operand, lsb, get_bit_width(max_value))
            for (operand, _), max_value in zip(leaf, max_values, strict=True)
        ]
        address, columns = Concat((*codes, *operands[::-1])), _tabulate_leaf(digits, max_values)
        table = TruthTable(address, columns, addition_count=len(leaf) - 1)
        parts.append(builder.add_wire("lookup", table))
        ranges += np.array(max_values, object) << lsb
    total: Signal = builder.add_register("product", Concat(tuple(parts[::-1])), sum(ranges))
    is_negative = np.array([weights < 0 for _, weights in leaf])
    return Term(total, offset=-(ranges.astype(np.int64) @ is_negative).astype(object))


def _encode_weights(leaf: _Leaf) -> tuple[tuple[tuple[int, ...], ...], PhaseTable]:
    """Return each tap's distinct weights, and their indices concatenated, the first tap lowest."""
    digits_by_tap, width = [], 0
    codes: Integers = np.zeros(len(leaf[0].weights), np.uint8)
    for _, weights in leaf:
        digits = tuple(digit for digit in (-1, 0, 1) if digit in weights)
        codes |= np.searchsorted(digits, weights).astype(np.uint8) << width
        width += (len(digits) - 1).bit_length()
        digits_by_tap.append(digits)
    return tuple(digits_by_tap), PhaseTable("weights", width, tuple(codes.tolist()))


@lru_cache(maxsize=1024)
def _tabulate_leaf(
    digits_by_tap: tuple[tuple[int, ...], ...], max_values: tuple[int, ...]
) -> tuple[int, ...]:
    """Return the columns of a table addressed by the operands and then by the weights' code."""
    operand_ranges = [np.arange(2 ** get_bit_width(n)).clip(max=n).tolist() for n in max_values]
    padded_digits = [digits + digits[-1:] * (len(digits) == 3) for digits in digits_by_tap]
    sums = [
        sum(
            operand * digit + (digit < 0) * max_value
            for operand, digit, max_value in zip(operands, digits, max_values[::-1], strict=True)
        )
        for digits in product(*padded_digits[::-1])
        for operands in product(*operand_ranges[::-1])
    ]
    return tuple(
        sum((total >> bit & 1) << address for address, total in enumerate(sums))
        for bit in range(get_bit_width(sum(max_values)))
    )
