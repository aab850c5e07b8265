"""Graphs with fan-out, `Add` and `Concat` equal the integer model, at any rate and traffic."""

import numpy as np
import pytest

from exactness import assert_bit_and_cycle_exact
from hardware.test_lint import assert_lint_clean
from random_graphs import (
    SIGNED_WORDS,
    GraphFactory,
    create_mobilenet,
    create_random_graph,
    create_resnet,
)
from random_networks import requantiser, thresholds
from seeds import list_seeds
from tritflow import compile_model
from tritflow.modelfile import load_model
from tritflow_hw.backends.dataflow.blocks import Join
from tritflow_hw.backends.dataflow.dse import DesignSpaceExplorer
from tritflow_hw.backends.dataflow.transforms import compute_fifo_depth
from tritflow_hw.frames import trial_frames
from tritflow_hw.target.board import load_board
from tritflow_hw.target.resources import Resources
from tritflow_ir import ops
from tritflow_ir.ops import POINTWISE, Window
from tritflow_sim.harness import run_frames
from tritflow_sim.icarus import check_frames
from tritflow_sim.traffic import Traffic

SAME_3X3 = Window((3, 3), (1, 1), (1, 1, 1, 1))


def create_residual_block(shape=(4, 4, 2), multiplier=1):
    factory = GraphFactory(0, shape)
    tensor = factory.add_conv(0, 0, SAME_3X3, requantiser(8))
    multipliers = np.repeat([[1], [multiplier]], shape[2], axis=1)
    factory.add_dense(factory.add_node(ops.Add, [tensor, 0], multipliers=multipliers), 2)
    return factory.build_network()


def create_repeated_operands():
    factory = GraphFactory(0, (2, 3, 2))
    doubled = factory.add_sum([0, 0, 0], max_multiplier=4)
    alone = factory.add_node(ops.Concat, [factory.add_sum([doubled], max_multiplier=3)])
    factory.add_node(ops.Concat, [alone, 0, alone])
    return factory.build_network()


def create_conflicting_padding():
    """The consumers of one tensor pad it with values on either side of its range."""
    factory = GraphFactory(0, (3, 3, 1))
    tensor = factory.add_conv(0, 2, POINTWISE, requantiser(3))
    branches = [factory.add_conv(tensor, 0, SAME_3X3, pad_value=value) for value in (-9, 20)]
    factory.add_sum([*branches, factory.add_node(ops.MaxPool, [tensor], window=SAME_3X3)])
    return factory.build_network()


def create_unrelated_scales():
    """31-bit operands, 25-bit multipliers and 1,023 thresholds."""
    factory = GraphFactory(0, (2, 2, 2), SIGNED_WORDS)
    operands = [factory.add_sum([0], max_multiplier=2**15) for _ in range(3)]
    factory.add_sum(operands, thresholds(1023, -512), max_multiplier=2**24)
    return factory.build_network()


def create_unequal_branches():
    """When the input stops, a deep pipeline drains while a window waits for its next pixels."""
    factory = GraphFactory(0, (1, 96, 1))
    deep = 0
    for _ in range(6):
        deep = factory.add_node(ops.MaxPool, [deep], thresholds(31), window=POINTWISE)
    window = Window((1, 25), (1, 1), (0, 0, 0, 24))
    ahead = factory.add_node(ops.MaxPool, [0], window=window)
    factory.add_dense(factory.add_sum([deep, ahead]), 2)
    return factory.build_network()


def create_folded_concatenation(bit_widths=(6, 3, 8)):
    factory = GraphFactory(0, (2, 2, 1))
    operands = [
        factory.add_conv(0, channel_count, POINTWISE, requantiser(bits, signed=bits > 4))
        for channel_count, bits in zip((8, 4, 12), bit_widths, strict=True)
    ]
    factory.add_dense(factory.add_node(ops.Concat, operands), 2)
    return factory.build_network()


def add_slice(factory, tensor, window, position):
    weights = np.zeros((factory.get_shape(tensor).channels, *window.kernel, 1), int)
    weights[:, *position] = 1
    return factory.add_conv(tensor, 0, window, weights=weights, bias=0 * weights[:, 0, 0, 0])


def get_join_layer(design):
    [layer] = (layer for layer in design.layers if layer.op.is_join)
    return layer


@pytest.mark.parametrize("seed", list_seeds(9, 500))
def test_random_graph(build_at_random_rate, seed):
    """Icarus is slow, so only every fifth of the slow cases has large feature maps."""
    is_large = seed >= 100 and seed % 5 == 0
    network = create_random_graph(seed, max_side=8 if is_large else 4, max_depth=1 + (seed >= 8))
    build = build_at_random_rate(network, seed, max_base_cycles=1000 if is_large else 100)
    assert_bit_and_cycle_exact(build, network, seed)


@pytest.mark.parametrize("seed", list_seeds(1, 8))
@pytest.mark.parametrize(
    "create_network",
    [create_repeated_operands, create_conflicting_padding, create_unrelated_scales],
)
def test_edge_case_graph(build_at_random_rate, create_network, seed):
    network = create_network()
    build = build_at_random_rate(network, seed)
    assert_lint_clean(build)
    assert_bit_and_cycle_exact(build, network, seed)


@pytest.mark.parametrize("seed", list_seeds(6, 100))
def test_sum_of_two_slices(build_at_random_rate, seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 10, 2)
    factory = GraphFactory(seed, (*size.tolist(), int(rng.integers(1, 4))))
    window = Window(
        tuple(rng.integers(1, size + 1).tolist()), tuple(rng.choice([1, 1, 2, 3], 2).tolist())
    )
    slices = [add_slice(factory, 0, window, rng.integers(window.kernel)) for _ in range(2)]
    factory.add_dense(factory.add_sum(slices), 1)
    network = factory.build_network()
    assert_bit_and_cycle_exact(build_at_random_rate(network, seed), network, seed)


def test_slice_needs_no_line_buffers(board):
    factory = GraphFactory(0, (32, 32, 8))
    factory.add_dense(add_slice(factory, 0, Window((25, 25)), (12, 20)), 1)
    design = DesignSpaceExplorer(factory.build_network(), board).find_default_design()
    assert design.layers[0].resources.is_within(Resources(luts=50, dsps=0, bram18s=0))


def test_queues_in_block_ram(tmp_path, patch_cost_model):
    patch_cost_model("allocation", min_luts_saved_per_bram18=0)
    network = create_residual_block()
    build = compile_model(network, tmp_path)
    assert build.manifest["layers"][1]["bram18s"] >= 2
    assert_bit_and_cycle_exact(build, network, 0)


def test_queue_holds_a_branch_that_drains_while_the_input_is_idle(tmp_path):
    network = create_unequal_branches()
    build = compile_model(network, tmp_path, cycles_per_frame=96, architecture="dataflow")
    frames = trial_frames(network, 3)
    for seed in range(3):
        run = check_frames(build, network, frames, Traffic(idle=0.1, long_pauses=True, seed=seed))
        assert np.array_equal(run.logits, network.run(frames))


def test_slow_concatenation_reads_its_operands_in_turn(tmp_path, board):
    network = create_folded_concatenation()
    layer = get_join_layer(DesignSpaceExplorer(network, board).find_smallest_design(192))
    assert any(isinstance(block, Join) and block.fold_ends for block, _ in layer.instances)
    build = compile_model(network, tmp_path, cycles_per_frame=192, architecture="dataflow")
    assert_lint_clean(build)
    assert_bit_and_cycle_exact(build, network, 0)


@pytest.mark.parametrize("bit_widths", [(4, 2, 2), (1, 2, 1), (2, 8, 1)])
def test_zero_weight_masks_an_operand_that_is_still_unknown(tmp_path, bit_widths):
    """The first beats of a slow concatenation precede any read of its later operands' queues."""
    network = create_folded_concatenation(bit_widths)
    build = compile_model(network, tmp_path, cycles_per_frame=192, architecture="dataflow")
    check_frames(build, network, trial_frames(network, 1))


def test_power_of_two_multiplier_costs_no_adder(board):
    unit, shifted = (
        get_join_layer(
            DesignSpaceExplorer(create_residual_block(multiplier=m), board).find_default_design()
        ).resources
        for m in (1, 8)
    )
    assert shifted.dsps == 0
    assert shifted.luts <= 1.1 * unit.luts


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("max_delay", [12, 400])
def test_fifo_depth_covers_a_backlog_of_several_frames(seed, max_delay):
    rng, frame_period = np.random.default_rng(seed), 12
    write_cycles = np.sort(rng.choice(frame_period, 5, replace=False)) + rng.integers(30)
    read_cycles = write_cycles + rng.integers(2, max_delay)
    all_writes = (write_cycles + frame_period * np.arange(40)[:, None]).ravel()
    occupancy = max((all_writes < cycle).sum() - index for index, cycle in enumerate(read_cycles))
    depth = compute_fifo_depth(write_cycles, read_cycles, frame_period)
    assert occupancy < depth <= (2 * occupancy if occupancy < 64 else occupancy + 1)


@pytest.mark.slow
@pytest.mark.parametrize("create_network", [create_resnet, create_mobilenet])
def test_deep_graph_fits_a_kv260(create_network):
    network = create_network()
    design = DesignSpaceExplorer(network, load_board("kv260")).find_default_design()
    assert len(design.layers) == len(network.layers) > 30


@pytest.mark.parametrize(
    ("path", "input_type", "cycles"),
    [
        ("cases/models/residual/model.onnx", None, 64),
        pytest.param("models/zoo/resnet8_a4w4b32.onnx", None, 4096, marks=pytest.mark.slow),
        pytest.param("models/zoo/3W3A_rn8_fp.onnx", "FIXED<8,3>", 2**18, marks=pytest.mark.slow),
    ],
)
def test_residual_model_on_verilator(shared, tmp_path, path, input_type, cycles):
    network = load_model(shared / path, input_type=input_type)
    build = compile_model(
        network, tmp_path, cycles_per_frame=cycles, board="kv260", architecture="dataflow"
    )
    frames = trial_frames(network, 3, 0)
    run = run_frames(build, frames, quick=True)
    assert np.array_equal(run.logits, network.run(frames))
    assert run.cycles_per_frame == build.manifest["cycles_per_frame"] <= cycles
    assert run.latency_cycles == build.manifest["latency_cycles"]
