"""Common subexpression elimination for the product of a ternary matrix and a vector."""

from dataclasses import dataclass

import numpy as np

from tritflow_hw.arithmetic.adder_graph_search import AdderGraphOptimizer
from tritflow_hw.integers import ceil_div
from tritflow_ir.types import Integers

# Search time is cubic in the size of the matrix, so a large one is searched in tiles.
_MAX_TILE_ROWS, _MAX_TILE_COLUMNS = 96, 64
_SEARCH_STEPS_PER_SUBEXPRESSION, _MAX_SEARCH_STEPS = 300, 25_000

type SignedNodes = list[tuple[int, int]]


@dataclass(frozen=True)
class AdderGraph:
    """Sums of (node, factor) operands, where a factor is a signed power of two.

    The nodes are the inputs, followed by `subexpressions`.
    """

    subexpressions: list[SignedNodes]
    outputs: list[SignedNodes]


def eliminate_common_subexpressions(matrix: Integers) -> AdderGraph:
    """Return an adder graph that computes `matrix @ inputs`."""
    output_count, input_count = matrix.shape
    graph = AdderGraph([], [[] for _ in range(output_count)])
    for rows in split_range(output_count, _MAX_TILE_ROWS):
        for columns in split_range(input_count, _MAX_TILE_COLUMNS):
            tile = _extract_common_pairs(matrix[np.ix_(rows, columns)])
            step_count = _SEARCH_STEPS_PER_SUBEXPRESSION * (len(tile.sums) - len(rows))
            tile.run_search(min(step_count, _MAX_SEARCH_STEPS))

            # Sorting by leaf count is a topological order.
            keys = sorted((key for key in tile.sums if key > 0), key=lambda k: len(tile.leaves[k]))
            first_node = input_count + len(graph.subexpressions)
            nodes = dict(zip(tile.inputs, columns.tolist(), strict=True))
            nodes |= {key: node for node, key in enumerate(keys, first_node)}
            operands = {
                key: [(nodes[abs(term)], 1 if term > 0 else -1) for term in terms]
                for key, terms in tile.sums.items()
            }
            graph.subexpressions.extend(operands[key] for key in keys)
            for output, row in enumerate(rows):
                graph.outputs[row].extend(operands[~output])
    return graph


def split_range(count: int, max_size: int) -> list[Integers]:
    return np.array_split(np.arange(count), ceil_div(count, max_size))


def _extract_common_pairs(matrix: Integers) -> AdderGraphOptimizer:
    """Greedily extract the most frequent pair; a tie goes to the minimum conflict count."""
    output_count, node_count = matrix.shape
    max_node_count = node_count + np.count_nonzero(matrix) // 2
    coefficients = np.zeros((max_node_count, output_count), np.float32)
    coefficients[:node_count] = matrix.T
    savings = np.zeros((max_node_count, max_node_count), np.int8)  # Adders, for each pair of nodes.
    optimizer = AdderGraphOptimizer(node_count, output_count)
    values = list(optimizer.inputs)

    def update_savings(nodes: list[int]) -> None:
        cooccurrences = np.abs(coefficients[nodes]) @ np.abs(coefficients[:node_count]).T
        correlation = np.abs(coefficients[nodes] @ coefficients[:node_count].T)
        saved = np.maximum((cooccurrences + correlation) / 2 - 1, 0)
        saved[range(len(nodes)), nodes] = 0
        savings[nodes, :node_count], savings[:node_count, nodes] = saved, saved.T

    update_savings(list(range(node_count)))
    while (max_savings := savings[:node_count, :node_count].max(axis=1)).any():
        best_saving = max_savings.max()
        nodes = np.flatnonzero(max_savings == best_saving)
        rows = savings[nodes, :node_count]
        first, second = np.divmod(np.flatnonzero(rows[:, nodes] == best_saving), len(nodes))
        total_savings = rows.sum(axis=1, dtype=np.int32)
        choice = np.argmin(total_savings[first] + total_savings[second])
        a, b = int(nodes[first[choice]]), int(nodes[second[choice]])
        sign = 1 if coefficients[a] @ coefficients[b] >= 0 else -1
        has_pair = coefficients[a] * coefficients[b] == sign
        coefficients[node_count, has_pair] = coefficients[a, has_pair]
        coefficients[a, has_pair] = coefficients[b, has_pair] = 0
        values.append(optimizer.define_subexpression(values[a], sign * values[b]))
        node_count += 1
        update_savings([a, b, node_count - 1])
    for node, output in np.argwhere(coefficients).tolist():
        optimizer.add_term(~output, int(coefficients[node, output]) * values[node])
    return optimizer
