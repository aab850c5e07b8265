"""Upsampling, depth to space and multiplication by position, at any rate and traffic."""

import numpy as np
import pytest

from exactness import assert_bit_and_cycle_exact
from hardware.test_lint import assert_lint_clean
from random_graphs import TWELVE_BITS, GraphFactory
from random_networks import BYTES, SIGNED_BYTES, requantiser, thresholds
from seeds import list_seeds
from tritflow.api.compile import compile_model
from tritflow_ir import ops
from tritflow_ir.ops import POINTWISE, Window

BLOCKS = (2, 2), (2, 2), (1, 2), (3, 1), (2, 3), (1, 1)
PADDED_WINDOW = Window((3, 3), (1, 1), (1, 1, 1, 1))
KINDS = ops.Upsample, ops.DepthToSpace, ops.PixelMultiply


def create_network(kind, seed):
    """One layer of `kind`, perhaps after a convolution, and perhaps before another layer."""
    rng = np.random.default_rng(seed)

    def choose(*choices):
        return choices[rng.integers(len(choices))]

    block, channel_count = choose(*BLOCKS), choose(1, 2, 3, 4)
    if kind is ops.DepthToSpace:
        channel_count *= block[0] * block[1]
    window = choose(None, POINTWISE, PADDED_WINDOW, Window((2, 2), (2, 2), (0, 0, 1, 1)))
    shape = *rng.integers(1, 6, 2).tolist(), choose(1, 2) if window else channel_count
    factory = GraphFactory(seed, shape, choose(BYTES, SIGNED_BYTES, TWELVE_BITS))
    tensor = factory.add_conv(0, channel_count, window, requantiser(6)) if window else 0

    fields = {"block": block}
    if kind is ops.PixelMultiply:
        factors = rng.integers(1, choose(3, 10, 400), factory.get_shape(tensor)[:2])
        fields = {"factors": factors, "zero_point": choose(0, 5, -3)}
    activation = choose(None, requantiser(5, signed=True), thresholds(3))
    tensor = factory.add_node(kind, [tensor], activation, **fields)

    match choose("output", "dense", "convolution", "pool"):
        case "dense":
            factory.add_dense(tensor, 2)
        case "convolution":
            factory.add_dense(factory.add_conv(tensor, 1, PADDED_WINDOW, requantiser(4)), 2)
        case "pool":
            factory.add_node(ops.MaxPool, [tensor], window=Window(factory.get_shape(tensor)[:2]))
    return factory.build_network(channels_first_output=choose(False, True))


@pytest.mark.parametrize("seed", list_seeds(4, 80))
@pytest.mark.parametrize("kind", KINDS)
def test_random_network(build_at_random_rate, kind, seed):
    network = create_network(kind, seed)
    build = build_at_random_rate(network, seed)
    assert_bit_and_cycle_exact(build, network, seed)
    assert_lint_clean(build)


@pytest.mark.parametrize("seed", list_seeds(1, 10))
@pytest.mark.parametrize("kind", [ops.Upsample, ops.DepthToSpace])
def test_row_buffer_in_block_ram(build_at_random_rate, patch_cost_model, kind, seed):
    patch_cost_model("allocation", min_luts_saved_per_bram18=0)
    network = create_network(kind, 100 + seed)
    assert_bit_and_cycle_exact(build_at_random_rate(network, seed), network, seed)


@pytest.mark.parametrize("cycles", [16, 32, 128])
@pytest.mark.parametrize("kind", [ops.Upsample, ops.DepthToSpace])
def test_upsampling_sustains_several_output_pixels_per_cycle(tmp_path, kind, cycles):
    factory = GraphFactory(0, (4, 8, 1))
    tensor = factory.add_conv(0, 4, POINTWISE, requantiser(4))
    factory.add_dense(factory.add_node(kind, [tensor], block=(2, 2)), 2)
    network = factory.build_network()
    build = compile_model(network, tmp_path, cycles_per_frame=cycles, architecture="dataflow")
    assert_bit_and_cycle_exact(build, network, cycles)


def test_factor_table_does_not_grow_with_uniform_rows_and_columns(tmp_path):
    def count_rtl_bytes(side):
        factory = GraphFactory(0, (side, side, 1))
        factors = np.pad(np.full((side - 2, side - 2), 4), 1, constant_values=6)
        factory.add_node(ops.PixelMultiply, [0], factors=factors)
        build = compile_model(factory.build_network(), tmp_path)
        return sum(source.stat().st_size for source in build.sources)

    assert count_rtl_bytes(64) < count_rtl_bytes(8) + 100


def test_factor_table_wider_than_a_literal(tmp_path):
    factory = GraphFactory(0, (9, 60, 1))
    factory.add_node(ops.PixelMultiply, [0], factors=factory.rng.integers(1, 2**16, (9, 60)))
    network = factory.build_network()
    assert_bit_and_cycle_exact(compile_model(network, tmp_path), network, 0)


@pytest.mark.parametrize("cycles", [None, pytest.param(5_000, marks=pytest.mark.slow)])
def test_padding_may_lengthen_an_upsampled_and_joined_frame(tmp_path, cycles):
    factory = GraphFactory(0, (6, 4, 4))
    pooled = factory.add_node(ops.MaxPool, [0], window=Window((2, 2), (2, 2)))
    upsampled = factory.add_node(ops.Upsample, [pooled], block=(2, 2))
    joined = factory.add_node(ops.Concat, [upsampled, 0])
    factory.add_conv(joined, 2, Window((3, 3), (1, 1), (2, 2, 2, 2)), requantiser(4))
    network = factory.build_network()
    build = compile_model(network, tmp_path, cycles_per_frame=cycles, architecture="dataflow")
    assert_bit_and_cycle_exact(build, network, 0)
