"""Products of wide operands and ternary weights from a ROM, added in pairs by one row of LUTs.

A LUT has three inputs beside the two operands, so they can select eight of the nine pairs of
weights. If all nine occur, the pair of zeros resets the sum's register instead. With at most four
phases an input is spare, so each phase can take its pair from three operands.
"""

from collections.abc import Sequence
from itertools import combinations
from itertools import product as cartesian_product

import numpy as np

from tritflow_hw.arithmetic.adder_tree import Term
from tritflow_hw.arithmetic.lut_multiplier import Product
from tritflow_hw.netlist.builder import PipelineBuilder
from tritflow_hw.netlist.cells import Constant, Mux, PhaseTable, ProductAdd
from tritflow_ir.types import Integers

MIN_OPERAND_WIDTH = 3  # A narrower product is a single truth table, which needs no carry cell.
MAX_UNENCODED_PHASES = 8  # Up to this, the phase itself selects the weights, and needs no ROM.
_MAX_TRIPLE_PHASES = 4
_MAX_PARTNER_CANDIDATES = 16
_WEIGHT_PAIRS = tuple(cartesian_product((-1, 0, 1), repeat=2))
_ZERO_PAIR_INDEX = _WEIGHT_PAIRS.index((0, 0))


def add_product_pairs(
    builder: PipelineBuilder, products: Sequence[Product], final_term_count: int
) -> tuple[list[Term], list[Product]]:
    """Return the pairs' sums, which have constant signs, and the products that are in no pair.

    The caller will reduce both to `final_term_count` terms, with three-input adders.
    """
    unpaired: list[Product] = []
    remaining: list[Product] = []
    terms: list[Term] = []
    for product in products:
        is_variable = (product.weights != product.weights[0]).any()
        is_wide = product.operand.width >= MIN_OPERAND_WIDTH
        (unpaired if is_variable and is_wide else remaining).append(product)
    if unpaired and len(unpaired[0].weights) <= _MAX_TRIPLE_PHASES:
        triples, unpaired = _group_into_triples(unpaired)
        terms = [_add_by_phase(builder, *triple) for triple in triples]
    while len(unpaired) > 1:
        first = unpaired.pop()
        candidates = range(len(unpaired))[::-1][:_MAX_PARTNER_CANDIDATES]
        partners = (i for i in candidates if not _index_weight_pairs(first, unpaired[i])[1].all())
        terms.append(_add_pair(builder, first, unpaired.pop(next(partners, -1))))
    # An odd product joins a sum directly if it would otherwise need a two-input adder.
    if unpaired and terms and (len(terms) + len(remaining) - final_term_count) % 2 == 0:
        head = terms.pop(min(range(len(terms)), key=lambda i: terms[i].signal.level))
        ones = np.ones_like(unpaired[0].weights)
        total = _add_pair(builder, Product(head.signal, ones), unpaired.pop())
        terms.append(total._replace(offset=total.offset + head.offset))
    return terms, remaining + unpaired


def estimate_paired_luts(
    bit_width: int, tap_count: float, phase_count: int, masked_fraction: float
) -> float:
    """Return the LUTs of one lane: its pairs, and the three-input adders that sum them."""
    sum_count = tap_count / (2 + (phase_count <= _MAX_TRIPLE_PHASES) * masked_fraction * 2 / 3)
    return sum_count * bit_width + max(0, sum_count - 1) / 2 * (bit_width + 2)


def _group_into_triples(products: list[Product]) -> tuple[list[list[Product]], list[Product]]:
    """Return triples that have a zero weight in every phase, the densest first, and the rest."""
    phase_masks = [np.packbits(product.weights != 0).item() for product in products]
    queue = sorted(range(len(products)), key=lambda index: -phase_masks[index].bit_count())
    triples, rest = [], []
    while queue:
        first, half = queue.pop(0), _MAX_PARTNER_CANDIDATES // 2
        candidates = [
            index
            for index in dict.fromkeys(queue[:half] + queue[-half:])
            if products[index].operand.width == products[first].operand.width
        ]
        partners = max(
            (
                (b, c)
                for b, c in combinations(candidates, 2)
                if not phase_masks[first] & phase_masks[b] & phase_masks[c]
            ),
            key=lambda pair: sum(phase_masks[index].bit_count() for index in pair),
            default=None,
        )
        if partners:
            triples.append([products[index] for index in (first, *partners)])
            queue = [index for index in queue if index not in partners]
        else:
            rest.append(products[first])
    return triples, rest


def _index_weight_pairs(a: Product, b: Product) -> tuple[np.ndarray, np.ndarray]:
    """Return each phase's index in `_WEIGHT_PAIRS`, and whether each of those pairs occurs."""
    indices = 3 * a.weights + b.weights + _ZERO_PAIR_INDEX
    return indices, np.bincount(indices, minlength=len(_WEIGHT_PAIRS)) > 0


def _add_by_phase(
    builder: PipelineBuilder, a: Product, b: Product, c: Product | None = None
) -> Term:
    products = [a, b, c] if c else [a, b]
    weights = tuple(zip(*(product.weights.tolist() for product in products), strict=True))
    code = PhaseTable.from_values("weights", np.arange(len(weights)))
    adder = ProductAdd(a.operand, b.operand, c.operand if c else None, code, weights)
    return Term(builder.add_logic("sum", adder, adder.max_value), offset=_compute_offset(products))


def _add_pair(builder: PipelineBuilder, a: Product, b: Product) -> Term:
    if len(a.weights) <= MAX_UNENCODED_PHASES:
        return _add_by_phase(builder, a, b)
    indices, occurs = _index_weight_pairs(a, b)
    if needs_reset := occurs.all():
        occurs[_ZERO_PAIR_INDEX] = False
    weights = tuple(_WEIGHT_PAIRS[index] for index in np.flatnonzero(occurs))
    code = PhaseTable.from_values("weights", (occurs.cumsum() - 1)[indices])
    adder = ProductAdd(a.operand, b.operand, None, code, weights)
    total = builder.add_logic("sum", adder, adder.max_value)
    if needs_reset:
        mask = PhaseTable.from_values("mask", indices == _ZERO_PAIR_INDEX)
        masked = Mux(mask, Constant(0, total.width), total)
        total = builder.add_register("sum", masked, total.max_value)
    return Term(total, offset=_compute_offset([a, b]))


def _compute_offset(products: Sequence[Product]) -> Integers:
    """A complement exceeds the negation by all ones."""
    offsets = [(weights < 0).astype(object) * operand.all_ones for operand, weights in products]
    return -np.sum(offsets, axis=0)
