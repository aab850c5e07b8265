"""Two-byte inputs and channels-first outputs, at several rates and under any traffic."""

import numpy as np
import pytest

from exactness import assert_bit_and_cycle_exact
from hardware.test_lint import assert_lint_clean
from random_graphs import SIGNED_WORDS, TWELVE_BITS, GraphFactory
from random_networks import BYTES, requantiser
from seeds import list_seeds
from tritflow.api.compile import compile_model
from tritflow.api.predict import evaluate
from tritflow_common.errors import TritflowError
from tritflow_hw.backends.dataflow.dse import DesignSpaceExplorer
from tritflow_ir import ops
from tritflow_ir.ops import POINTWISE, Window
from tritflow_ir.quantiser import InputQuantiser

WINDOWS = POINTWISE, Window((3, 3), (1, 1), (1, 1, 1, 1)), Window((1, 1), (1, 2), (0, 0, 0, 0))


def create_convolution(seed, quantiser, **fields):
    rng = np.random.default_rng(seed)
    factory = GraphFactory(seed, rng.integers([2, 1, 1], [6, 7, 6]).tolist(), quantiser)
    window = WINDOWS[rng.integers(len(WINDOWS))]
    factory.add_conv(0, int(rng.integers(2, 5)), window, requantiser() if seed % 2 else None)
    return factory.build_network(**fields)


def create_identity(shape, quantiser=BYTES, **fields):
    factory = GraphFactory(0, shape, quantiser)
    factory.add_node(ops.MaxPool, [0], window=POINTWISE)
    return factory.build_network(**fields)


@pytest.mark.parametrize("seed", list_seeds(4, 60))
def test_channels_first_output(build_at_random_rate, seed):
    network = create_convolution(seed, BYTES, channels_first_output=True)
    assert_bit_and_cycle_exact(build_at_random_rate(network, seed), network, seed)


@pytest.mark.parametrize("seed", list_seeds(6, 60))
def test_two_byte_input(build_at_random_rate, seed):
    quantiser = (TWELVE_BITS, SIGNED_WORDS, InputQuantiser(low=-256, high=255))[seed % 3]
    network = create_convolution(100 + seed, quantiser)
    build = build_at_random_rate(network, seed)
    assert build.typed_manifest.input_bytes_per_value == 2
    assert_bit_and_cycle_exact(build, network, seed)


@pytest.mark.parametrize("shape", [(3, 5, 1), (3, 2, 3), (2, 3, 7)])
def test_two_byte_input_at_the_rate_of_the_memory_port(tmp_path, board, shape):
    factory = GraphFactory(0, shape, SIGNED_WORDS)
    factory.add_dense(0, 2)
    network = factory.build_network()
    build = compile_model(network, tmp_path, fastest=True)
    assert build.typed_manifest.bytes_per_beat == board.port_bytes
    assert_bit_and_cycle_exact(build, network, 0)
    assert_lint_clean(build)


@pytest.mark.parametrize("shape", [(1, 2, 2), (2, 2, 4), (3, 1, 5), (1, 1, 3), (2, 3, 1)])
def test_transposed_output_sends_one_logit_per_cycle(tmp_path, shape):
    network = create_identity(shape, channels_first_output=True)
    build = compile_model(network, tmp_path, cycles_per_frame=network.output_count)
    assert_bit_and_cycle_exact(build, network, 0)
    assert_lint_clean(build)


@pytest.mark.parametrize("channels_first", [False, True])
def test_large_output_fifo_is_not_rounded_to_a_power_of_two(tmp_path, board, channels_first):
    network = create_identity((14, 17, 3), SIGNED_WORDS, channels_first_output=channels_first)
    port = DesignSpaceExplorer(network, board).find_default_design().output_port
    assert 0 <= port.depth - port.max_frames * network.output_count <= 1
    assert_bit_and_cycle_exact(compile_model(network, tmp_path), network, 0)


def test_default_design_may_exceed_half_of_the_block_ram_for_its_output_fifo(board):
    factory = GraphFactory(0, (32, 32, 1))
    factory.add_node(ops.Upsample, [0], block=(13, 13))
    network = factory.build_network()
    design = DesignSpaceExplorer(network, board).find_default_design()
    assert design.resources.bram18s > board.device.bram18s // 2
    assert design.cycles_per_frame < 2 * network.output_count


def test_build_of_a_large_feature_map_is_small(tmp_path):
    network = create_identity((128, 128, 3), channels_first_output=True)
    build = compile_model(network, tmp_path / "build")
    assert (build.folder / "manifest.json").stat().st_size < 2**12
    assert (build.folder / "selftest.npz").stat().st_size < 2**19
    with pytest.raises(TritflowError, match="at most 16,384 classes"):
        evaluate(network, tmp_path / "unread.npz")
