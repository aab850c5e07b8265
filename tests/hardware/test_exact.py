"""Every layer's stream and every logit equal the integer model's, at any rate and traffic."""

from dataclasses import replace

import numpy as np
import pytest

from exactness import assert_bit_and_cycle_exact
from random_networks import (
    create_edge_case_networks,
    create_perceptron,
    create_random_network,
    create_reference_like_network,
)
from seeds import list_seeds
from tritflow.api.compile import compile_model
from tritflow.modelfile import load_model
from tritflow_hw.frames import trial_frames
from tritflow_ir.graph import chain_layers
from tritflow_sim.harness import run_frames
from tritflow_sim.traffic import Traffic

EDGE_CASES = create_edge_case_networks()


@pytest.mark.parametrize("seed", list_seeds(20, 600))
def test_random_network(build_at_random_rate, seed):
    network = create_random_network(seed)
    assert_bit_and_cycle_exact(build_at_random_rate(network, seed), network, seed)


@pytest.mark.parametrize("seed", list_seeds(2, 60))
def test_larger_random_network(build_at_random_rate, seed):
    network = create_random_network(1000 + seed, max_side=18, max_channels=13)
    assert_bit_and_cycle_exact(build_at_random_rate(network, seed), network, seed)


@pytest.mark.parametrize("seed", list_seeds(1, 6))
@pytest.mark.parametrize("name", EDGE_CASES)
def test_edge_case_network(build_at_random_rate, name, seed):
    assert_bit_and_cycle_exact(build_at_random_rate(EDGE_CASES[name], seed), EDGE_CASES[name], seed)


@pytest.mark.parametrize("seed", list_seeds(5, 60))
def test_every_memory_in_block_ram(build_at_random_rate, patch_cost_model, seed):
    patch_cost_model("allocation", min_luts_saved_per_bram18=0)
    network = create_random_network(2000 + seed)
    assert_bit_and_cycle_exact(build_at_random_rate(network, seed), network, seed)


@pytest.mark.parametrize(
    ("cycles", "multiplier_bits"),
    [
        pytest.param(cycles, bits, marks=[pytest.mark.slow] * (bits == 1 and index % 2 == 1))
        for index, cycles in enumerate([24, 36, 72, 144, 288, 1200])
        for bits in (1, 6)
    ],
)
def test_reference_topology_on_every_datapath(tmp_path, cycles, multiplier_bits):
    network = create_reference_like_network(
        cycles, side=12, widths=(6, 8, 9), multiplier_bits=multiplier_bits
    )
    build = compile_model(network, tmp_path, cycles_per_frame=cycles, architecture="dataflow")
    assert_bit_and_cycle_exact(build, network, cycles)


@pytest.mark.parametrize("inputs", [32, 35])  # Whether the phase count is a power of two.
def test_deep_rom_with_dedicated_address_register(tmp_path, inputs):
    network = create_perceptron(inputs=inputs, widths=(16,))
    build = compile_model(
        network, tmp_path, cycles_per_frame=16 * inputs, board="generic", architecture="dataflow"
    )
    assert any("next_phase" in source.read_text() for source in build.sources)
    assert_bit_and_cycle_exact(build, network, inputs)


def test_layer_names_are_escaped_in_rtl(tmp_path):
    name_with_syntax = '*/ `define x 1\n endmodule "$é\\'
    network = EDGE_CASES["thresholds"]
    layers = tuple(replace(layer, name=name_with_syntax) for layer in network.layers)
    network = replace(network, nodes=chain_layers(layers))
    assert_bit_and_cycle_exact(compile_model(network, tmp_path), network, 0)


@pytest.mark.parametrize(
    ("model", "cycles"),
    [
        ("reference", 1024),
        pytest.param("reference", 512, marks=pytest.mark.slow),
        pytest.param("reference", 4096, marks=pytest.mark.slow),
        pytest.param("reference", 32768, marks=pytest.mark.slow),
        pytest.param("strided", 512, marks=pytest.mark.slow),
    ],
)
def test_full_size_model_on_verilator(shared, tmp_path, model, cycles):
    network = load_model(shared / "models" / f"{model}.onnx")
    build = compile_model(network, tmp_path, cycles_per_frame=cycles, architecture="dataflow")
    frames = trial_frames(network, 12, 0)
    run = run_frames(build, frames, quick=True)
    assert np.array_equal(run.logits, network.run(frames))
    assert (run.cycles_per_frame, run.latency_cycles) == (cycles, build.manifest["latency_cycles"])


@pytest.mark.slow
def test_shared_case_models_on_verilator(shared, tmp_path):
    paths = sorted(shared.glob("cases/models/*/model.onnx"))
    for path in paths:
        network = load_model(path)
        build = compile_model(network, tmp_path / path.parent.name)
        frames = trial_frames(network, 12, 0)
        logits = run_frames(build, frames, Traffic.rough(), quick=True).logits
        assert np.array_equal(logits, network.run(frames)), path.parent.name
    assert paths
