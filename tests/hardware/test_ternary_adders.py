"""Adders with three operands, and the portable RTL that has none."""

import numpy as np
import pytest

from exactness import select_frame_checker
from random_networks import create_random_network, create_tiny_network
from tritflow import build_bitstream, compile_model
from tritflow_common.errors import TritflowError
from tritflow_hw.arithmetic import triple_cse
from tritflow_hw.arithmetic.cse import eliminate_common_subexpressions
from tritflow_hw.arithmetic.triple_cse import eliminate_common_triples
from tritflow_hw.frames import trial_frames
from tritflow_sim.traffic import Traffic


def draw_matrix(shape, density, seed=0):
    rng = np.random.default_rng(seed)
    return rng.choice([-1, 0, 1], shape, p=[density / 2, 1 - density, density / 2])


def count_adders(graph):
    return sum(len(operands) // 2 for operands in [*graph.subexpressions, *graph.outputs])


@pytest.mark.parametrize("density", [0, 0.1, 0.55, 1])
@pytest.mark.parametrize("shape", [(1, 9), (9, 1), (12, 14), (70, 7), (6, 100)])
def test_shared_triples_compute_the_matrix(shape, density):
    matrix = draw_matrix(shape, density)
    graph, rows = eliminate_common_triples(matrix, 2), list(np.eye(shape[1], dtype=int))
    for operands in [*graph.subexpressions, *graph.outputs]:
        rows.append(sum((rows[node] * sign for node, sign in operands), np.zeros(shape[1], int)))
    np.testing.assert_array_equal(rows[-len(matrix) :], matrix)


def test_shared_triples_need_fewer_adders_than_shared_pairs():
    matrix = draw_matrix((24, 16), 0.55)
    pair_count = count_adders(eliminate_common_subexpressions(matrix))
    assert count_adders(eliminate_common_triples(matrix, 1)) < 0.9 * pair_count


def test_local_search_removes_adders_from_the_greedy_graph(monkeypatch):
    matrix = draw_matrix((32, 32), 0.55)
    searched_count = count_adders(eliminate_common_triples(matrix, 1))
    monkeypatch.setattr(triple_cse, "_MAX_SEARCH_PASSES", 0)
    assert searched_count < count_adders(eliminate_common_triples(matrix, 1))


@pytest.mark.parametrize("board", ["pynq-z2", "generic"])
def test_only_amd_builds_instantiate_primitives(board, tmp_path):
    build = compile_model(create_tiny_network(), tmp_path, board=board, cycles_per_frame=12)
    text = "".join(source.read_text() for source in build.sources)
    assert ("LUT6_2" in text, "CARRY4" in text) == (board != "generic",) * 2


@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 60), marks=pytest.mark.slow)])
def test_generic_rtl_is_exact(seeds, tmp_path):
    for network in map(create_random_network, seeds):
        build, frames = compile_model(network, tmp_path, board="generic"), trial_frames(network, 8)
        check_frames = select_frame_checker(build, network)
        logits = check_frames(build, network, frames, Traffic.rough()).logits
        np.testing.assert_array_equal(logits, network.run(frames))


def test_generic_build_has_no_bitstream(tmp_path):
    with pytest.raises(TritflowError, match="only portable RTL"):
        build_bitstream(compile_model(create_tiny_network(), tmp_path, board="generic"))
