import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tritflow_hw.arithmetic.csd import count_csd_digits
from tritflow_hw.arithmetic.cse import eliminate_common_subexpressions
from tritflow_hw.arithmetic.shifted_cse import eliminate_shifted_subexpressions


def evaluate_graph(graph, input_count):
    nodes = list(np.eye(input_count, dtype=int))

    def sum_terms(terms):
        return sum((factor * nodes[node] for node, factor in terms), np.zeros(input_count, int))

    for terms in graph.subexpressions:
        nodes.append(sum_terms(terms))
    return np.array([sum_terms(terms) for terms in graph.outputs])


def count_adders(graph):
    return sum(max(0, len(terms) - 1) for terms in graph.subexpressions + graph.outputs)


def create_random_matrix(*shape):
    return np.random.default_rng(0).choice([-1, 0, 1], shape, p=[0.275, 0.45, 0.275])


@given(arrays(int, st.tuples(st.integers(1, 9), st.integers(1, 9)), elements=st.integers(-1, 1)))
def test_graph_computes_its_matrix_with_no_more_adders_than_plain_trees(matrix):
    graph = eliminate_common_subexpressions(matrix)
    assert np.array_equal(evaluate_graph(graph, matrix.shape[1]), matrix)
    assert count_adders(graph) <= np.maximum(np.count_nonzero(matrix, axis=1) - 1, 0).sum()


@pytest.mark.parametrize("shape", [(100, 6), (5, 70)])
def test_tiled_search_computes_the_whole_matrix(shape):
    matrix = create_random_matrix(*shape)
    assert np.array_equal(evaluate_graph(eliminate_common_subexpressions(matrix), shape[1]), matrix)


def test_elimination_halves_the_adder_count_and_is_deterministic():
    matrix = create_random_matrix(32, 32)
    graph = eliminate_common_subexpressions(matrix)
    assert count_adders(graph) <= 0.51 * (np.count_nonzero(matrix) - 32)
    assert graph == eliminate_common_subexpressions(matrix)


def test_equal_and_opposite_rows_share_all_adders():
    row = np.array([1, -1, 0, 1, 1, -1])
    assert count_adders(eliminate_common_subexpressions(np.array([row, -row, row]))) == 4


@given(
    arrays(
        int,
        st.tuples(st.integers(1, 6), st.integers(1, 6)),
        elements=st.integers(-255, 255) | st.sampled_from([0, 85, -0x555555, 2**24 - 1]),
    ),
    st.integers(1, 32),
)
def test_shifted_graph_computes_its_matrix_with_no_more_adders_than_digits(matrix, input_width):
    graph = eliminate_shifted_subexpressions(matrix, input_width)
    assert np.array_equal(evaluate_graph(graph, matrix.shape[1]), matrix)
    digit_counts = count_csd_digits(matrix).sum(axis=1, dtype=int)
    assert count_adders(graph) <= np.maximum(digit_counts - 1, 0).sum()


@pytest.mark.parametrize("shape", [(130, 4), (16, 40)])
def test_tiled_shifted_search_computes_the_matrix_and_saves_two_adders_in_five(shape):
    matrix = np.random.default_rng(0).integers(-128, 128, shape)
    graph = eliminate_shifted_subexpressions(matrix, 8)
    assert np.array_equal(evaluate_graph(graph, shape[1]), matrix)
    assert count_adders(graph) <= 0.6 * (count_csd_digits(matrix).sum() - shape[0])


def test_shifted_and_negated_rows_share_all_adders():
    row = np.array([1, -2, 0, 4, 1, -1])
    graph = eliminate_shifted_subexpressions(np.array([row, -4 * row, 32 * row]), 8)
    assert count_adders(graph) == 4
