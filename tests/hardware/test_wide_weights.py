"""Weights wider than ternary give the integer model's results on every datapath."""

from functools import partial

import numpy as np
import pytest

import exactness
from random_graphs import SIGNED_WORDS, GraphFactory, create_mixed_chain
from random_networks import BYTES, SIGNED_BYTES, requantiser, thresholds
from tritflow import compile_model, synthesise
from tritflow_common.errors import TritflowError
from tritflow_ir.ops import POINTWISE, Add
from tritflow_sim.icarus import check_frames

EXTREME_WEIGHTS = -255, -128, 127, 255

assert_bit_and_cycle_exact = partial(exactness.assert_bit_and_cycle_exact, stress_frame_count=6)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 8)) for seed in range(300)]
)
def test_random_chain_with_mixed_widths(build_at_random_rate, seed):
    network = create_mixed_chain(seed)
    assert_bit_and_cycle_exact(build_at_random_rate(network, seed), network, seed)


@pytest.mark.parametrize("max_dsp", [0, 220])
@pytest.mark.parametrize("cycles", [6, 12, 24, 400])
@pytest.mark.parametrize("quantiser", [BYTES, SIGNED_BYTES], ids=["unsigned", "signed"])
def test_extreme_inputs_on_extreme_weights(tmp_path, quantiser, cycles, max_dsp):
    factory = GraphFactory(0, (1, 1, 8), quantiser)
    rows = [[weight] * 8 for weight in EXTREME_WEIGHTS]
    rows += factory.rng.choice(EXTREME_WEIGHTS, (2, 8)).tolist()
    weights = np.reshape(rows, (6, 1, 1, 8))
    factory.add_dense(0, 6, weights=weights, bias=np.zeros(6, int))
    network, low, high = factory.build_network(), quantiser.low, quantiser.high
    # The inputs that maximise and minimise each output.
    frames = [
        [high if weight * sign > 0 else low for weight in row] for row in rows for sign in (1, -1)
    ]
    expected = [
        [sum(x * weight for x, weight in zip(frame, row, strict=True)) for row in rows]
        for frame in frames
    ]
    build = compile_model(
        network, tmp_path, cycles_per_frame=cycles, max_dsp=max_dsp, architecture="dataflow"
    )
    run = check_frames(build, network, np.reshape(frames, (-1, 1, 1, 8)))
    assert run.logits.tolist() == expected


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 3)) for seed in range(60)]
)
def test_32_bit_inputs_on_24_bit_multipliers_and_1023_thresholds(build_at_random_rate, seed):
    factory = GraphFactory(seed, (2, 3, 2), SIGNED_WORDS)
    sums = factory.add_conv(0, 3, POINTWISE, bits=8)
    operands = [factory.add_conv(sums, 0, POINTWISE, bits=8) for _ in range(2)]
    multipliers = factory.rng.integers(-(2**24), 2**24, (2, 3))
    factory.add_node(Add, operands, thresholds(1023), multipliers=multipliers)
    network = factory.build_network()
    assert network.traces[-1].accumulator_bounds.max_magnitudes.max() > 2**48
    assert_bit_and_cycle_exact(build_at_random_rate(network, seed), network, seed)


def create_perceptron(weight_bits, *, input_count=16, output_count=16):
    factory = GraphFactory(weight_bits, (1, 1, input_count))
    hidden = factory.add_dense(0, output_count, requantiser(multiplier_bits=17), bits=weight_bits)
    factory.add_dense(hidden, 2, bits=weight_bits)
    return factory.build_network()


@pytest.mark.parametrize("max_dsp", [0, 1, 5, 220])
def test_products_and_requantisers_share_the_dsp_budget(tmp_path, max_dsp):
    network = create_perceptron(8)
    build = compile_model(
        network, tmp_path, cycles_per_frame=32, max_dsp=max_dsp, architecture="dataflow"
    )
    assert min(max_dsp, 5) <= build.manifest["estimate"]["dsps"] <= max_dsp
    assert_bit_and_cycle_exact(build, network, max_dsp)


@pytest.mark.parametrize(
    ("weight_bits", "cycles", "max_dsp"),
    [
        (8, 32, 5),
        pytest.param(8, 32, 0, marks=pytest.mark.slow),
        pytest.param(8, 8, 0, marks=pytest.mark.slow),
        pytest.param(4, 32, 220, marks=pytest.mark.slow),
        pytest.param(3, 32, 0, marks=pytest.mark.slow),
    ],
)
def test_estimates_are_close_to_synthesis(tmp_path, weight_bits, cycles, max_dsp):
    network = create_perceptron(weight_bits)
    build = compile_model(
        network, tmp_path, cycles_per_frame=cycles, max_dsp=max_dsp, architecture="dataflow"
    )
    report, estimate = synthesise(build), build.manifest["estimate"]
    assert report.dsps == estimate["dsps"] <= max_dsp
    assert estimate["luts"] == pytest.approx(report.luts, rel=0.15)


def test_model_whose_weights_exceed_the_device_is_rejected(tmp_path):
    network = create_perceptron(8, input_count=1024, output_count=1024)
    with pytest.raises(TritflowError, match=r"does not fit .* 8,404,992 bits of weights"):
        compile_model(network, tmp_path)


@pytest.mark.parametrize("is_synthesised", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_accumulator_wider_than_its_sum_needs_no_extra_dsp(tmp_path, is_synthesised):
    """One large weight widens the product in every phase, and so the accumulator."""
    factory = GraphFactory(0, (1, 32, 1))
    weights = factory.rng.integers(-2, 3, (1, 1, 32, 1))
    weights[0, 0, 0] = 127
    factory.add_dense(0, 1, requantiser(multiplier_bits=23, general=True), weights=weights)
    network = factory.build_network()
    build = compile_model(
        network, tmp_path, cycles_per_frame=32, max_dsp=1, architecture="dataflow"
    )
    assert any("narrowed" in source.read_text() for source in build.sources)
    assert_bit_and_cycle_exact(build, network, 0)
    if is_synthesised:
        assert synthesise(build).dsps == 1
