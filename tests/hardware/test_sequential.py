"""The sequential engine equals the integer model in every layer, with any lanes and traffic."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from exactness import select_frame_checker
from random_graphs import GraphFactory, create_mixed_chain, create_random_graph
from random_networks import (
    SIGNED_BYTES,
    ChainFactory,
    create_edge_case_networks,
    create_random_network,
    create_reference_like_network,
    create_tiny_network,
    requantiser,
)
from seeds import list_seeds
from tritflow.api.compile import compile_model, explore
from tritflow_common.errors import TritflowError
from tritflow_hw.backends.dataflow.dse import DesignSpaceExplorer
from tritflow_hw.backends.selection import DesignSelector
from tritflow_hw.backends.sequential.dse import EngineExplorer
from tritflow_hw.build import Build
from tritflow_hw.codegen.build_directory import write_top
from tritflow_hw.codegen.sequential import write_engine
from tritflow_hw.frames import trial_frames
from tritflow_hw.target.board import load_board
from tritflow_hw.target.resources import Resources
from tritflow_ir.ops import Add, Concat, DepthToSpace, PixelMultiply, Upsample
from tritflow_ir.ops.window import Window
from tritflow_sim.icarus import check_frames
from tritflow_sim.traffic import SimulationError, Traffic

EDGE_CASES = create_edge_case_networks()


def assert_engine_is_exact(network, seed, directory):
    rng, board = np.random.default_rng(seed), load_board("zcu104")
    is_loadable = seed % 5 == 4 and network.input_shape.size > 8
    explorer = EngineExplorer(network, board, max_dsp=seed % 2 * 20, loadable=is_loadable)
    design = rng.choice(list(explorer.generate_designs()))
    core = write_engine(design, network, board.device.family.cost_model.cells, directory)
    build = Build(directory, write_top(core, network, board, directory))

    check = select_frame_checker(build, network)
    run = check(build, network, trial_frames(network, 2, seed))
    assert (run.cycles_per_frame, run.latency_cycles) == (
        core.cycles_per_frame,
        core.latency_cycles,
    )
    frames = trial_frames(network, 4, seed + 1)[1:]
    traffic = Traffic(**vars(Traffic.rough(seed)) | {"long_pauses": False})
    assert np.array_equal(check(build, network, frames, traffic).logits, network.run(frames))


@pytest.mark.parametrize("seed", list_seeds(6, 200))
def test_random_chain(tmp_path, seed):
    assert_engine_is_exact(create_random_network(seed), seed, tmp_path)


@pytest.mark.parametrize("seed", list_seeds(3, 60))
def test_chain_with_wide_weights(tmp_path, seed):
    assert_engine_is_exact(create_mixed_chain(seed), seed, tmp_path)


@pytest.mark.parametrize("seed", list_seeds(4, 200))
def test_random_graph(tmp_path, seed):
    network = create_random_graph(seed, max_side=6, max_channels=3)
    assert_engine_is_exact(network, seed, tmp_path)


@pytest.mark.parametrize("seed", list_seeds(1, 4))
@pytest.mark.parametrize("kind", [Upsample, DepthToSpace, PixelMultiply, Concat, Add])
def test_resampling_and_joins_of_signed_values(tmp_path, kind, seed):
    factory = GraphFactory(seed, (2, 3, 4), quantiser=SIGNED_BYTES)
    inputs, fields = {
        Upsample: ([0], {"block": (1, 2)}),
        DepthToSpace: ([0], {"block": (2, 2)}),
        PixelMultiply: ([0], {"factors": factory.rng.integers(1, 12, (2, 3)), "zero_point": 3}),
        Concat: ([0, 0], {}),
        Add: ([0, 0], {"multipliers": factory.rng.integers(-(2**30), 2**30, (2, 4))}),
    }[kind]
    activation = requantiser(signed=True) if kind is Add else None
    factory.add_node(kind, inputs, activation, **fields)
    network = replace(factory.build_network(), channels_first_output=bool(seed % 2))
    assert_engine_is_exact(network, seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", EDGE_CASES)
def test_edge_case_network(tmp_path, name):
    assert_engine_is_exact(EDGE_CASES[name], list(EDGE_CASES).index(name), tmp_path)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"accumulator \+ addend", "accumulator - addend", r"layer 'conv0', frame 0, pixel"),
        (
            r"row_is_valid \? column_mask",
            "1'b1 ? column_mask",
            r"layer 'conv0', frame 0, pixel \(0",
        ),
        (r"\(is_dropped \|\| is_frame_end\)", "is_frame_end", None),
    ],
)
def test_injected_fault_is_detected(tmp_path, pattern, replacement, message):
    network = create_tiny_network()
    compile_model(network, tmp_path, architecture="sequential", cycles_per_frame=10_000)
    source = tmp_path / "rtl" / "tritflow_core.sv"
    text, edit_count = re.subn(pattern, replacement, source.read_text())
    assert edit_count == 1
    source.write_text(text)
    with pytest.raises(SimulationError, match=message):
        check_frames(Build.open(tmp_path), network, trial_frames(network, 2), Traffic(cuts=1))


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 5, 7)])
def test_single_layer_that_reads_one_row(tmp_path, shape):
    assert_engine_is_exact(ChainFactory(0, shape).dense(1).network(), 0, tmp_path)


def test_zero_weights_take_no_cycles():
    def count_cycles(density):
        chain = ChainFactory(0, (8, 8, 8))
        weights = chain.rng.random((8, 3, 3, 8)) < density
        chain.conv(8, Window((3, 3)), requantiser(), weights=weights.astype(int))
        network = chain.global_pool(requantiser()).dense(2).network()
        design = next(EngineExplorer(network, load_board("pynq-z2")).generate_designs())
        return design.program.kernel_cycles[0], 36 * weights.sum()

    (dense_cycles, dense_count), (sparse_cycles, sparse_count) = count_cycles(1), count_cycles(0.3)
    assert dense_cycles - sparse_cycles == pytest.approx(dense_count - sparse_count, rel=0.01)


def test_memory_holds_only_live_rows():
    network = create_reference_like_network(side=32)
    design = next(EngineExplorer(network, load_board("pynq-z2")).generate_designs())
    largest_map = max(node.output_shape.size for node in network.traces)
    assert design.program.engine.depths["memory"] < largest_map / 2


def test_auto_selects_the_smaller_architecture_along_one_curve(tmp_path):
    network = create_reference_like_network(side=8, widths=(4, 4))
    points = explore(network)
    assert (points[0]["architecture"], points[-1]["architecture"]) == ("dataflow", "sequential")
    assert np.all(np.diff([point["luts"] for point in points]) < 0)
    assert np.all(np.diff([point["cycles_per_frame"] for point in points]) > 0)
    for point in points[0], points[-1]:
        build = compile_model(network, tmp_path, cycles_per_frame=point["cycles_per_frame"])
        assert build.manifest["architecture"] == point["architecture"]
        assert build.manifest["estimate"]["luts"] == point["luts"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "sequential", "cycles_per_frame": 40}, r"40 cycles.*nearest .* is \d+"),
        ({"architecture": "systolic"}, "architecture: expected one of"),
        ({"architecture": "dataflow", "loadable": True}, "expected sequential with loadable"),
    ],
)
def test_compile_rejects_impossible_options(tmp_path, options, message):
    with pytest.raises(TritflowError, match=message):
        compile_model(create_tiny_network(), tmp_path / "build", **options)


@pytest.mark.parametrize("method", ["find_fastest_design", "find_default_design"])
@pytest.mark.parametrize("cycle_difference", [-1, 1])
def test_auto_selects_the_faster_architecture(monkeypatch, method, cycle_difference):
    selector = DesignSelector(create_tiny_network(), load_board("generic"))
    *_, engine = selector.engines.generate_designs()
    cycles = engine.cycles_per_frame + cycle_difference
    dataflow = SimpleNamespace(cycles_per_frame=cycles, resources=Resources(1000, 0, 0))
    monkeypatch.setattr(DesignSpaceExplorer, method, lambda explorer: dataflow)
    assert getattr(selector, method)() is (dataflow if cycle_difference < 0 else engine)


@pytest.mark.parametrize("architecture", ["auto", "sequential"])
def test_engine_that_does_not_fit_is_rejected_with_its_size(architecture):
    board = load_board("generic")
    board = replace(board, device=replace(board.device, luts=60))
    network = ChainFactory(0, (1, 4, 1)).dense(2).network()
    with pytest.raises(TritflowError, match=r"sequential engine: .* needs about \d+ LUTs, of \d+"):
        DesignSelector(network, board, architecture=architecture).find_smallest_design(10**6)


def test_model_past_the_engine_limits_is_rejected_with_them():
    network = ChainFactory(0, (2**14, 1, 1), samples=2).conv(1, Window((1, 1))).network()
    with pytest.raises(TritflowError, match=r"at most .* 16,384 rows"):
        explore(network, architecture="sequential")
