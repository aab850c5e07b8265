"""Common subexpression elimination for adders with three operands.

Such an adder removes two terms from a sum, so a shared triple saves one adder for each further
use, and a shared pair saves half as much. The search extracts the best of either greedily,
and a local search then refines the graph.
"""

from typing import NamedTuple

import numpy as np

from tritflow_hw.arithmetic.cse import AdderGraph, SignedNodes, split_range
from tritflow_hw.arithmetic.triple_search import TripleGraphOptimizer
from tritflow_ir.types import Integers

# Search time grows with the fourth power of the size, so a large matrix is searched in tiles.
_MAX_TILE_ROWS, _MAX_TILE_COLUMNS = 64, 48
_MAX_RANKED_PAIRS = 600
_MAX_SEARCH_PASSES = 20
_MAX_SEARCH_WEIGHTS = 16_000  # Weights times passes, which bounds the local search's time.
_PAIR_SAVING = 0.35  # Adders per use. It is under a half, as a pair can break up later triples.


class _Subexpression(NamedTuple):
    operands: SignedNodes
    is_used: np.ndarray  # By each output.


def eliminate_common_triples(matrix: Integers, final_term_count: int) -> AdderGraph:
    """Return an adder graph for the ternary `matrix @ inputs`.

    Each output may be left as `final_term_count` terms, which a later stage adds at no cost.
    """
    output_count, input_count = matrix.shape
    graph = AdderGraph([], [[] for _ in range(output_count)])
    for rows in split_range(output_count, _MAX_TILE_ROWS):
        for columns in split_range(input_count, _MAX_TILE_COLUMNS):
            earlier_counts = np.array([len(graph.outputs[row]) for row in rows])
            tile = _search_tile(matrix[np.ix_(rows, columns)], final_term_count - earlier_counts)
            first_node = input_count + len(graph.subexpressions)
            nodes = [*columns.tolist(), *range(first_node, first_node + len(tile.subexpressions))]
            for operands in tile.subexpressions:
                graph.subexpressions.append([(nodes[node], sign) for node, sign in operands])
            for row, operands in zip(rows, tile.outputs, strict=True):
                graph.outputs[row].extend((nodes[node], sign) for node, sign in operands)
    return graph


def _search_tile(matrix: Integers, final_term_counts: Integers) -> AdderGraph:
    output_count, node_count = matrix.shape
    coefficients = np.zeros((node_count + np.count_nonzero(matrix) // 2, output_count), np.float32)
    coefficients[:node_count] = matrix.T
    subexpressions = []
    while best := _find_best_subexpression(coefficients[:node_count], final_term_counts):
        operands, is_used = best
        coefficients[node_count, is_used] = coefficients[operands[0][0], is_used]
        for node, _ in operands:
            coefficients[node, is_used] = 0
        subexpressions.append(operands)
        node_count += 1
    outputs = [
        [(int(node), int(column[node])) for node in np.flatnonzero(column)]
        for column in coefficients.T
    ]
    graph = AdderGraph(subexpressions, outputs)
    if not subexpressions:
        return graph
    optimizer = TripleGraphOptimizer(graph, matrix.shape[1], final_term_counts.tolist())
    return optimizer.run_search(min(_MAX_SEARCH_PASSES, _MAX_SEARCH_WEIGHTS // matrix.size))


def _find_true_indices(mask: np.ndarray) -> Integers:
    """A faster `np.argwhere`: only its one-dimensional search is vectorised."""
    return np.column_stack(np.unravel_index(np.flatnonzero(mask), mask.shape))


def _find_best_subexpression(
    coefficients: np.ndarray, final_term_counts: Integers
) -> _Subexpression | None:
    """`coefficients` is nodes x outputs. A tie goes to the nodes in a minimum of other pairs."""
    nodes = np.flatnonzero(np.count_nonzero(coefficients, axis=1) > 1)
    signs = coefficients[nodes]
    uses = np.abs(signs)
    cooccurrences, correlation = uses @ uses.T, signs @ signs.T
    pair_counts = (
        np.triu(np.stack([cooccurrences + correlation, cooccurrences - correlation]), 1) / 2
    )
    pairs = _find_true_indices(pair_counts > 1)
    if not len(pairs):
        return None
    conflicts = np.maximum(pair_counts - 1, 0).sum(axis=0)
    conflicts = conflicts.sum(axis=0) + conflicts.sum(axis=1)
    if len(pairs) > _MAX_RANKED_PAIRS:  # A frequent triple holds three frequent pairs.
        ranks = conflicts[pairs[:, 1:]].sum(axis=1) / (4 * conflicts.max())
        ranks -= pair_counts[tuple(pairs.T)]
        pairs = pairs[np.argsort(ranks, kind="stable")[:_MAX_RANKED_PAIRS]]
    is_opposite, first, second = pairs.T
    second_signs = 1 - 2 * is_opposite
    pair_signs = signs[first] * (signs[first] * signs[second] == second_signs[:, None])
    pair_uses, pair_conflicts = np.abs(pair_signs), conflicts[first] + conflicts[second]
    triple_counts = (pair_uses @ uses.T + np.abs(pair_signs @ signs.T)) / 2
    triple_counts[np.arange(len(pairs))[:, None], pairs[:, 1:]] = 0
    max_triple_count = triple_counts.max()

    def list_pair_operands(pair: np.integer) -> SignedNodes:
        return [(int(nodes[first[pair]]), 1), (int(nodes[second[pair]]), int(second_signs[pair]))]

    savings = _PAIR_SAVING * pair_uses.sum(axis=1)
    if max_triple_count > 1 and max_triple_count >= savings.max():
        candidates = _find_true_indices(triple_counts == max_triple_count)
        pair, third = candidates[
            np.argmin(pair_conflicts[candidates[:, 0]] + conflicts[candidates[:, 1]])
        ]
        sign = 1 if pair_signs[pair] @ signs[third] >= 0 else -1
        operands = [*list_pair_operands(pair), (int(nodes[third]), sign)]
        return _Subexpression(operands, pair_signs[pair] * signs[third] == sign)
    if max_triple_count < 2:  # A pair now saves only where an output has an odd term to add.
        odd_counts = (np.count_nonzero(coefficients, axis=0) - final_term_counts) % 2
        savings = pair_uses @ odd_counts.astype(np.float32)
    if savings.max() <= 1:
        return None
    pair = np.argmin(np.where(savings == savings.max(), pair_conflicts, np.inf))
    return _Subexpression(list_pair_operands(pair), pair_uses[pair] > 0)
