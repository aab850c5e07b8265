"""Sums of products in DSP blocks, with weights that depend on the phase.

The blocks of one sum form a chain through their post-adders. Two sums over the same operands share
a chain if the weight port holds both weights: `operand * ((high << shift) + low)`. A constant at
the head of the chain keeps each sum non-negative, so both are plain bit fields of the result.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tritflow_hw.arithmetic.adder_tree import Term
from tritflow_hw.integers import get_bit_width, get_signed_bit_width
from tritflow_hw.netlist.builder import PipelineBuilder
from tritflow_hw.netlist.cells import (
    Concat,
    Constant,
    Multiply,
    PhaseTable,
    Signal,
    SignedAdd,
    SignExtend,
    Slice,
    Value,
)
from tritflow_hw.target.cell_costs import CellCosts
from tritflow_ir.types import Integers

MAX_CHAIN_DSPS = 8  # Each block's operands need one more delay register than the last one's.


class DspProduct(NamedTuple):
    """`operand * weights[sum, phase]` for one sum, or for two: the low and the high field."""

    operand: Signal
    weights: Integers

    @property
    def top_weights(self) -> Integers:
        """The most significant field of the weight port, from which a negative low one borrows."""
        return self.weights[-1].astype(np.int64) - (self.weights[:-1] < 0).sum(axis=0)


def fits_one_dsp(product: DspProduct, cell_costs: CellCosts) -> bool:
    if len(product.weights) == 1:
        widths = product.operand.width + 1, _get_signed_width(product.weights)
        return cell_costs.count_dsps(*widths) == 1 and cell_costs.is_mapped_to_dsp(*widths)
    port_width = _get_signed_width(product.top_weights) + _get_low_field_width([product])
    is_wide_enough = cell_costs.is_mapped_to_dsp(product.operand.width + 1, port_width)
    return is_wide_enough and _fits_one_chain([product], cell_costs)


def build_dsp_products(
    builder: PipelineBuilder, products: Sequence[DspProduct], cell_costs: CellCosts
) -> list[list[Term]]:
    """Return the terms of each sum. Every product must satisfy `fits_one_dsp`."""
    chains = [_build_chain(builder, chain) for chain in _group_into_chains(products, cell_costs)]
    return [list(terms) for terms in zip(*chains, strict=True)]


def _get_signed_width(values: Integers) -> int:
    return get_signed_bit_width(int(values.min()), int(values.max()))


def _compute_sum_range(products: Sequence[DspProduct], index: int) -> tuple[int, int]:
    """Return the minimum and the maximum of sum `index`, over all operands and phases."""
    extremes = np.array([p.weights[index] * np.int64(p.operand.max_value) for p in products])
    return int(extremes.clip(max=0).sum(axis=0).min()), int(extremes.clip(0).sum(axis=0).max())


def _get_low_field_width(products: Sequence[DspProduct]) -> int:
    min_sum, max_sum = _compute_sum_range(products, 0)
    weight_widths = (_get_signed_width(product.weights[0]) for product in products)
    return max(get_bit_width(max_sum - min_sum), *weight_widths)


def _fits_one_chain(products: Sequence[DspProduct], cell_costs: CellCosts) -> bool:
    if len(products[0].weights) == 1:
        return True
    operand_port, weight_port = cell_costs.dsp_port_widths
    if max(product.operand.width for product in products) >= operand_port:
        return False
    high_width = max(_get_signed_width(product.top_weights) for product in products)
    return high_width + _get_low_field_width(products) <= weight_port


def _group_into_chains(
    products: Sequence[DspProduct], cell_costs: CellCosts
) -> Iterator[list[DspProduct]]:
    chain = [products[0]]
    for product in products[1:]:
        if len(chain) == MAX_CHAIN_DSPS or not _fits_one_chain([*chain, product], cell_costs):
            yield chain
            chain = []
        chain.append(product)
    yield chain


def _build_chain(builder: PipelineBuilder, products: Sequence[DspProduct]) -> list[Term]:
    """The ports, the multiplier and the post-adder are each registered, as in a DSP block."""
    ranges = [_compute_sum_range(products, index) for index in range(len(products[0].weights))]
    lsbs = [0, _get_low_field_width(products)] if len(ranges) == 2 else [0]
    port_values = [
        (
            Concat((Constant(0, 1), builder.delay_signal(product.operand, index + 1))),
            _pack_weights(builder, product, lsbs[-1], index + 1),
        )
        for index, product in enumerate(products)
    ]
    # The sum is modulo 2**width, but no operand may be wider than that.
    width = lsbs[-1] + get_bit_width(ranges[-1][1] - ranges[-1][0])
    width = max(width, *(a.width + b.width - 1 for a, b in port_values))
    offset = sum(-min_sum << lsb for (min_sum, _), lsb in zip(ranges, lsbs, strict=True))
    total: Signal | Constant = Constant(offset, width)
    for a, b in port_values:
        product_value = Multiply(a, b, a.width + b.width - 1, dsp_count=1)
        scaled = builder.add_register("product", product_value)
        total = builder.add_register("total", SignedAdd(scaled, total, width))
    assert isinstance(total, Signal)
    terms = []
    for (min_sum, max_sum), lsb in zip(ranges, lsbs, strict=True):
        field = Slice(total, lsb, get_bit_width(max_sum - min_sum))
        signal = builder.add_wire("field", field, max_sum - min_sum)
        terms.append(Term(signal, offset=np.array([min_sum], object)))
    return terms


def _pack_weights(
    builder: PipelineBuilder, product: DspProduct, low_field_width: int, stage: int
) -> Value:
    """Return the value of the weight port in `stage`. The ROM omits the sign extension."""

    def read_weights(weights: Integers) -> Signal:
        table = PhaseTable.from_values("weight", weights, width=_get_signed_width(weights))
        return builder.delay_signal(builder.add_table(table), stage)

    top = read_weights(product.top_weights)
    if len(product.weights) == 1:
        return top
    return Concat((top, SignExtend(read_weights(product.weights[0]), low_field_width)))
