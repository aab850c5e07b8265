"""Time-multiplexed layers with binary or ternary weights, and their ROMs."""

import numpy as np
import pytest

from random_networks import BIPOLAR, SAME_3X3, ChainFactory, requantiser, thresholds
from tritflow import compile_model
from tritflow_hw.arithmetic.adder_tree import reduce_terms
from tritflow_hw.arithmetic.counter_tree import build_counter_tree, estimate_counter_tree_luts
from tritflow_hw.arithmetic.lut_multiplier import Product
from tritflow_hw.backends.dataflow.dse import DesignSpaceExplorer
from tritflow_hw.backends.dataflow.folding import Folding, compute_folding_statistics
from tritflow_hw.backends.dataflow.lowering import lower_graph
from tritflow_hw.frames import trial_frames
from tritflow_hw.netlist.builder import PipelineBuilder
from tritflow_hw.netlist.pipeline import Netlist
from tritflow_ir.ops import Window
from tritflow_ir.quantiser import InputQuantiser
from tritflow_sim.icarus import check_frames
from tritflow_sim.traffic import Traffic

BINARY, TERNARY = (-1, 1), (-1, 0, 1)


def create_few_bit_network(seed):
    """Each tap of the dense layer has its own set of weights. One channel of each layer is dead."""
    rng = np.random.default_rng(seed)
    quantiser = [BIPOLAR, InputQuantiser(high=2), InputQuantiser(high=5), InputQuantiser()][
        seed % 4
    ]
    chain = ChainFactory(seed, (3, 4, 2), quantiser)
    weights = rng.choice(BINARY, (7, 3, 3, 2))
    weights[2] = 0
    activation = thresholds(steps=[1, 2, 1, 3, 7][seed % 5])
    chain.conv(7, SAME_3X3 if seed % 2 else Window((3, 3)), activation, weights=weights)
    digit_sets = [BINARY, BINARY, BINARY, TERNARY, TERNARY, (0, 1), (-1, 0), (1,), (-1,), (0,)]
    columns = [rng.choice(digit_sets[i], 9) for i in rng.integers(10, size=chain.shape.size)]
    weights = np.transpose(columns).reshape(9, *chain.shape)
    return chain.dense(9, thresholds(), weights=weights).dense(3).network()


@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=[pytest.mark.slow] * (s >= 4)) for s in range(60)]
)
def test_folded_few_bit_network_is_exact(seed, tmp_path):
    network, cycles = create_few_bit_network(seed), [48, 96, 200][seed % 3]
    build = compile_model(network, tmp_path, cycles_per_frame=cycles, architecture="dataflow")
    assert any("tritflow_truth_table" in source.name for source in build.sources)
    check_frames(build, network, trial_frames(network, 6), Traffic.rough())


@pytest.mark.parametrize(
    ("max_value", "digits", "max_luts_per_product"),
    [(1, BINARY, 1.1), (1, TERNARY, 1.75), (2, TERNARY, 2.3), (3, BINARY, 2.2), (255, BINARY, 7.5)],
)
def test_luts_per_product_are_bounded_and_estimated(board, max_value, digits, max_luts_per_product):
    rng, tap_count = np.random.default_rng(0), 72
    builder = PipelineBuilder(phase_count=40, input_element_width=8, has_ternary_adders=True)
    products = [
        Product(builder.get_input(tap, max_value), rng.choice(digits, 40))
        for tap in range(tap_count)
    ]
    reduce_terms(builder, build_counter_tree(builder, products))
    luts = board.device.family.cost_model.cells.estimate_netlist_luts(builder.netlist)

    assert luts <= max_luts_per_product * tap_count
    estimate = estimate_counter_tree_luts(max_value, tap_count, masked_fraction=0 in digits)
    assert estimate == pytest.approx(luts, rel=0.08)
    assert len(builder.netlist.memories) == 1


def test_constant_output_leaves_binary_weights_one_bit_wide():
    op = lower_graph(create_few_bit_network(0))[0]
    statistics = compute_folding_statistics(Folding(op, (3, 3, 2), (1, 1, 1), 1, pe_count=1))
    assert not op.weights[2].any()
    assert (statistics.active_tap_count, statistics.masked_tap_count) == (18, 0)


@pytest.mark.parametrize(
    ("pad_value", "bit_width", "cycles", "max_dsp"),
    [(-1, 1, 16, 9), (1, 1, 100, 0), (0, 2, 100, 9), (1, 1, 300, 9)],
)
def test_bipolar_input_is_one_bit_unless_padded_with_zero(
    pad_value, bit_width, cycles, max_dsp, tmp_path
):
    chain = ChainFactory(cycles, (4, 4, 2), BIPOLAR)
    chain.conv(6, SAME_3X3, requantiser(general=True), pad_value=pad_value)
    network = chain.global_pool().network()
    assert lower_graph(network)[0].input_encoding.bit_width == bit_width

    build = compile_model(
        network, tmp_path, cycles_per_frame=cycles, max_dsp=max_dsp, architecture="dataflow"
    )
    check_frames(build, network, trial_frames(network, 4), Traffic.rough())


def test_fast_dense_layer_collects_its_feature_map_and_is_exact(board, tmp_path):
    chain = ChainFactory(0, (5, 6, 1), InputQuantiser(high=2))
    network = chain.dense(16, thresholds()).dense(3).network()
    layer = DesignSpaceExplorer(network, board).find_smallest_design(16).layers[0]
    assert isinstance(layer.instances[-1].block, Netlist)
    assert layer.instances[-1].input_indices.size >= 30

    build = compile_model(network, tmp_path, cycles_per_frame=16, architecture="dataflow")
    check_frames(build, network, trial_frames(network, 6), Traffic.rough())
