"""Dot products and max reductions over the elements of a beat."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tritflow_hw.arithmetic.adder_tree import Term, reduce_terms
from tritflow_hw.arithmetic.counter_tree import build_counter_tree
from tritflow_hw.arithmetic.cse import AdderGraph, eliminate_common_subexpressions
from tritflow_hw.arithmetic.lut_multiplier import Product
from tritflow_hw.arithmetic.multipliers import build_multipliers
from tritflow_hw.arithmetic.product_pairs import add_product_pairs
from tritflow_hw.arithmetic.shifted_cse import eliminate_shifted_subexpressions
from tritflow_hw.arithmetic.triple_cse import eliminate_common_triples
from tritflow_hw.integers import get_bit_width
from tritflow_hw.netlist.builder import PipelineBuilder
from tritflow_hw.netlist.cells import Compare, Constant, Mux, PhaseTable
from tritflow_hw.target.cell_costs import CellCosts
from tritflow_ir.types import Integers, get_max_magnitude


@dataclass(frozen=True)
class DotProducts:
    """Lane l sums `weights[phase, l, t] * element[taps[l, t]]`; element e <= `max_values[e]`."""

    weights: Integers
    taps: Integers
    max_values: Integers

    @property
    def phase_count(self) -> int:
        return len(self.weights)

    @property
    def lane_count(self) -> int:
        return len(self.taps)

    @property
    def is_ternary(self) -> bool:
        return get_max_magnitude(self.weights) <= 1

    def group_lanes_by_taps(self) -> list[list[int]]:
        """Return the groups of lanes that read the same elements, and so can share partial sums."""
        groups: dict[bytes, list[int]] = {}
        for lane, taps in enumerate(self.taps):
            groups.setdefault(taps.tobytes(), []).append(lane)
        return list(groups.values())


def build_dot_product_terms(
    builder: PipelineBuilder,
    products: DotProducts,
    cell_costs: CellCosts,
    max_dsps: int = 0,
    final_term_count: int = 1,
) -> list[list[Term]]:
    """Build the partial sums that lanes share, and return each lane's remaining terms.

    The caller will reduce those to `final_term_count`.
    """
    if products.phase_count == 1:
        terms_by_lane = _build_constant_weight_terms(builder, products, final_term_count)
    elif products.is_ternary and cell_costs.has_ternary_adders:
        terms_by_lane = [
            _build_table_terms(builder, list(lane.values()), final_term_count)
            for lane in _list_products_by_lane(builder, products)
        ]
    elif products.is_ternary:
        terms_by_lane = _build_ternary_terms(builder, products)
    else:
        terms_by_lane = _build_wide_terms(builder, products, cell_costs, max_dsps)
    return [terms or [Term(builder.add_wire("zero", Constant(0, 1), 0))] for terms in terms_by_lane]


def build_max_terms(builder: PipelineBuilder, products: DotProducts) -> list[list[Term]]:
    """Return one term for each lane: the maximum of its taps."""
    terms_by_lane = []
    for taps in products.taps:
        queue = [builder.get_input(tap, products.max_values[tap]) for tap in taps]
        max_value = max(signal.max_value for signal in queue)
        while len(queue) > 1:
            a, b, *queue = queue
            queue.append(builder.add_register("max", Mux(Compare(a, ">", b), a, b), max_value))
        terms_by_lane.append([Term(queue[0])])
    return terms_by_lane


def _build_constant_weight_terms(
    builder: PipelineBuilder, products: DotProducts, final_term_count: int
) -> list[list[Term]]:
    """An adder graph, in which zero weights cost nothing and lanes share subexpressions."""
    terms_by_lane: list[list[Term]] = [[] for _ in range(products.lane_count)]
    for lanes in products.group_lanes_by_taps():
        taps = products.taps[lanes[0]]
        max_values = products.max_values[taps]
        matrix = products.weights[0, lanes] * (max_values > 0)
        key = matrix.astype(np.int64).tobytes(), len(lanes)
        if not products.is_ternary:
            graph = _find_shifted_graph(*key, get_bit_width(max_values.max()))
        elif builder.has_ternary_adders:
            graph = _find_three_operand_graph(*key, final_term_count)
        else:
            graph = _find_two_operand_graph(*key)
        nodes = {
            int(column): Term(builder.get_input(taps[column], max_values[column]))
            for column in matrix.any(axis=0).nonzero()[0]
        }
        for new_node, operands in enumerate(graph.subexpressions, start=len(taps)):
            terms = [nodes[node].apply_factor(factor) for node, factor in operands]
            (nodes[new_node],) = reduce_terms(builder, terms)
        for lane, operands in zip(lanes, graph.outputs, strict=True):
            terms_by_lane[lane] = [nodes[node].apply_factor(factor) for node, factor in operands]
    return terms_by_lane


def _cache_by_matrix(search: Callable[..., AdderGraph]) -> Callable[..., AdderGraph]:
    """Designs at different rates, and the pixels of one beat, have the same matrices."""

    @lru_cache(maxsize=256)
    def find_graph(int64_matrix: bytes, row_count: int, *arguments: int) -> AdderGraph:
        return search(np.frombuffer(int64_matrix, np.int64).reshape(row_count, -1), *arguments)

    return find_graph


_find_shifted_graph = _cache_by_matrix(eliminate_shifted_subexpressions)
_find_two_operand_graph = _cache_by_matrix(eliminate_common_subexpressions)
_find_three_operand_graph = _cache_by_matrix(eliminate_common_triples)


def _list_products_by_lane(
    builder: PipelineBuilder, products: DotProducts
) -> list[dict[int, Product]]:
    """Return each lane's products that are not always zero, keyed by tap."""
    products_by_lane: list[dict[int, Product]] = [{} for _ in range(products.lane_count)]
    for lane, tap in np.argwhere(products.weights.any(axis=0)).tolist():
        element = products.taps[lane, tap]
        if max_value := products.max_values[element]:
            operand = builder.get_input(element, max_value)
            products_by_lane[lane][tap] = Product(operand, products.weights[:, lane, tap])
    return products_by_lane


def _build_table_terms(
    builder: PipelineBuilder, products: list[Product], final_term_count: int
) -> list[Term]:
    terms, unpaired = add_product_pairs(builder, products, final_term_count)
    return terms + build_counter_tree(builder, unpaired)


def _build_wide_terms(
    builder: PipelineBuilder, products: DotProducts, cell_costs: CellCosts, max_dsps: int
) -> list[list[Term]]:
    """Weights of any width from a ROM, with a multiplier for each tap."""
    products_by_lane = _list_products_by_lane(builder, products)
    lane_pairs = [
        pair
        for lanes in products.group_lanes_by_taps()
        for pair in zip(lanes[::2], lanes[1::2], strict=False)
    ]
    return build_multipliers(
        builder, products_by_lane, lane_pairs, max_dsps=max_dsps, cell_costs=cell_costs
    )


def _build_ternary_terms(builder: PipelineBuilder, products: DotProducts) -> list[list[Term]]:
    """Weights from a ROM: a zero resets the tap's register, and the sign controls an adder."""
    return [
        [_build_masked_term(builder, product) for product in lane.values()]
        for lane in _list_products_by_lane(builder, products)
    ]


def _build_masked_term(builder: PipelineBuilder, product: Product) -> Term:
    signal, weights = product
    if not weights.all():
        mask = PhaseTable.from_values("mask", weights == 0)
        masked = Mux(mask, Constant(0, signal.width), signal)
        signal = builder.add_register("tap", masked, signal.max_value)
    masked_sign = 1 if weights.max() > 0 else -1
    return Term(signal, np.where(weights == 0, masked_sign, weights))
