"""Assigns time-multiplexed products with wide weights to DSP blocks or to LUTs."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from tritflow_hw.arithmetic.adder_tree import Term
from tritflow_hw.arithmetic.dsp_multiplier import DspProduct, build_dsp_products, fits_one_dsp
from tritflow_hw.arithmetic.lut_multiplier import Product, build_lut_products, select_digit_ranges
from tritflow_hw.netlist.builder import PipelineBuilder
from tritflow_hw.target.cell_costs import CellCosts


def build_multipliers(
    builder: PipelineBuilder,
    products_by_lane: Sequence[dict[int, Product]],
    lane_pairs: Sequence[tuple[int, ...]],
    *,
    max_dsps: int,
    cell_costs: CellCosts,
) -> list[list[Term]]:
    """Return the terms of each lane's products, which are keyed by tap.

    The lanes of a pair have the same operand at each tap. Blocks that hold two products are
    assigned first, and what `max_dsps` leaves is built from LUTs.
    """
    remaining = [dict(products) for products in products_by_lane]
    terms_by_lane: list[list[Term]] = [[] for _ in remaining]
    for lanes in [*lane_pairs, *((lane,) for lane in range(len(remaining)))]:
        candidates = _generate_dsp_products([remaining[lane] for lane in lanes], cell_costs)
        if assigned := dict(islice(candidates, max_dsps)):
            max_dsps -= len(assigned)
            sums = build_dsp_products(builder, list(assigned.values()), cell_costs)
            for lane, terms in zip(lanes, sums, strict=True):
                terms_by_lane[lane] += terms
                remaining[lane] = {t: p for t, p in remaining[lane].items() if t not in assigned}
    for terms, products in zip(terms_by_lane, remaining, strict=True):
        terms += build_lut_products(builder, list(products.values()))
    return terms_by_lane


def _generate_dsp_products(
    lanes: Sequence[dict[int, Product]], cell_costs: CellCosts
) -> Iterator[tuple[int, DspProduct]]:
    """Yield the taps for which one block can hold the products of all `lanes`."""
    for tap, (operand, _) in lanes[0].items():
        if all(tap in lane and _needs_multiplier(lane[tap]) for lane in lanes):
            product = DspProduct(operand, np.array([lane[tap].weights for lane in lanes]))
            if fits_one_dsp(product, cell_costs):
                yield tap, product


def _needs_multiplier(product: Product) -> bool:
    """A constant weight is wiring, and one of magnitude 2 or less is a single row of LUTs."""
    min_weight, max_weight = int(product.weights.min()), int(product.weights.max())
    return min_weight < max_weight and len(select_digit_ranges(min_weight, max_weight)) > 1
