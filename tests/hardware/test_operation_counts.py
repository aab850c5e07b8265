"""The additions and memory accesses that a manifest states for a frame."""

import numpy as np
import pytest

from random_graphs import create_random_graph
from random_networks import SAME_3X3, ChainFactory, create_random_network, requantiser
from tritflow.api.compile import compile_model
from tritflow_hw.backends.dataflow.dse import DesignSpaceExplorer
from tritflow_hw.backends.dataflow.operation_counts import trace_beat_counts


@pytest.mark.parametrize("create_network", [create_random_network, create_random_graph])
@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=[pytest.mark.slow] * (s >= 3)) for s in range(40)]
)
def test_beat_counts_agree_with_the_schedule(board, create_network, seed):
    explorer = DesignSpaceExplorer(create_network(seed), board)
    fastest = explorer.find_fastest_design()
    for design in fastest, explorer.find_smallest_design(fastest.cycles_per_frame * 12):
        for layer in design.layers:
            *_, (_, _, output_count) = trace_beat_counts(design, layer)
            assert output_count == layer.output_stream.beat_cycles.size


def test_adder_graph_counts_each_addition_and_line_buffer_access(tmp_path):
    weights = np.ones((1, 3, 3, 1), int)
    chain = ChainFactory(0, (16, 16, 1)).conv(1, SAME_3X3, weights=weights, bias=np.array([5]))
    build = compile_model(chain.network(), tmp_path, architecture="dataflow", cycles_per_frame=256)
    # For each pixel: nine taps and the bias, two line buffers, and the output port's FIFO.
    expected = {"additions": 9 * 256, "memory_reads": 3 * 256, "memory_writes": 3 * 256}
    assert build.manifest["operations"] == expected


def test_engine_counts_only_non_zero_weights(tmp_path):
    network = ChainFactory(0, (6, 6, 2)).conv(4, SAME_3X3, requantiser()).dense(3).network()
    build = compile_model(network, tmp_path, architecture="sequential", cycles_per_frame=10**5)
    conv_digits, dense_digits = (np.count_nonzero(layer.weights) for layer in network.layers)
    operand_count, operations = 36 * conv_digits + dense_digits, build.manifest["operations"]
    assert operations["additions"] == operand_count + 36 * 4 + 3
    assert operations["memory_writes"] == 36 * 2 + 36 * 4
    instruction_count = operations["memory_reads"] - operand_count
    assert operand_count < instruction_count < build.manifest["cycles_per_frame"]
