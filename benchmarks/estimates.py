"""The compiler's LUT estimate beside Yosys's count, on ten small dataflow designs with random
weights. The cost model was fitted to none of them, though partly to networks of the same kinds with
other shapes, weights and rates.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from benchmarks.measurement import Measurement
from tests.random_networks import (
    BIPOLAR,
    POINT,
    SAME_3X3,
    ChainFactory,
    create_perceptron,
    create_reference_like_network,
    requantiser,
    thresholds,
)
from tritflow.api.compile import compile_model
from tritflow.api.synth import synthesise
from tritflow_hw.processes import get_core_count
from tritflow_ir.graph import Node, chain_layers
from tritflow_ir.ops import Add, SumPool, Window
from tritflow_ir.quantiser import InputQuantiser

TITLE = "The LUT estimate on other networks"


def run_benchmark(directory, is_trial):
    rows = _list_rows(seed=11)[: 1 if is_trial else None]
    with ThreadPoolExecutor(get_core_count()) as pool:
        directories = [directory / str(index) for index in range(len(rows))]
        for measurements in pool.map(_measure_row, rows, directories):
            yield from measurements


def _list_rows(seed):
    """Return the name, the network and the cycles per frame of each design."""
    separable = {"side": 12, "widths": (6, 10), "classes": 4}
    return [
        ("Two-bit perceptron", create_perceptron(seed, inputs=100, widths=(40, 20, 6)), 50),
        (
            "Two-bit perceptron in block RAM",
            create_perceptron(seed, inputs=150, widths=(72, 8)),
            4_000,
        ),
        ("Binary CNN", _create_plain_cnn(seed, BIPOLAR, (-1, 1), thresholds(1)), 400),
        (
            "Ternary CNN, four-bit activations",
            _create_plain_cnn(seed, InputQuantiser(high=15), (-1, 0, 1), requantiser(4)),
            1_600,
        ),
        (
            "Four-bit CNN",
            _create_plain_cnn(seed, InputQuantiser(high=15), range(-8, 8), requantiser(4)),
            2_000,
        ),
        ("Eight-bit autoencoder", _create_autoencoder(seed), 120),
        ("Separable CNN", create_reference_like_network(seed, **separable), 72),
        (
            "Separable CNN, power-of-two scales",
            create_reference_like_network(seed, multiplier_bits=1, **separable),
            1_200,
        ),
        ("One-dimensional CNN", _create_one_dimensional_cnn(seed), 400),
        ("Residual block", _create_residual_block(seed), 250),
    ]


def _create_plain_cnn(seed, quantiser, weight_values, activation):
    rng, chain = np.random.default_rng(seed), ChainFactory(seed, (12, 12, 2), quantiser)
    chain.conv(12, Window((3, 3)), activation, weights=rng.choice(weight_values, (12, 3, 3, 2)))
    chain.max_pool(Window((2, 2), (2, 2)))
    chain.conv(20, Window((3, 3)), activation, weights=rng.choice(weight_values, (20, 3, 3, 12)))
    return chain.dense(5, weights=rng.choice(weight_values, (5, *chain.shape))).network()


def _create_autoencoder(seed):
    rng, chain = np.random.default_rng(seed), ChainFactory(seed, (1, 24, 1))
    for width in 16, 8, 24:
        weights = rng.integers(-127, 128, (width, *chain.shape))
        chain.dense(width, requantiser(general=True), weights=weights)
    return chain.network()


def _create_one_dimensional_cnn(seed):
    relu = requantiser(6, general=True)
    chain = ChainFactory(seed, (1, 96, 3)).conv(10, Window((1, 5), (1, 2)), relu)
    chain.max_pool(Window((1, 2), (1, 2))).depthwise(SAME_3X3, relu).conv(16, POINT, relu)
    return chain.global_pool(relu).dense(4).network()


def _create_residual_block(seed):
    relu, chain = requantiser(4), ChainFactory(seed, (9, 12, 1))
    chain.conv(5, SAME_3X3, relu).conv(5, SAME_3X3, relu)
    join = Node(Add(name="add", multipliers=np.ones((2, 5), int)), (1, 2))
    pool = Node(SumPool(name="pool", window=Window((9, 12))), (3,))
    return replace(chain.network(), nodes=(*chain_layers(chain.layers), join, pool))


def _measure_row(row, directory):
    name, network, cycles = row
    build = compile_model(network, directory, cycles_per_frame=cycles, architecture="dataflow")
    manifest, luts = build.typed_manifest, synthesise(build).luts
    error = round(100 * (manifest.estimate.luts / luts - 1), 1)
    return [
        Measurement(name, manifest.cycles_per_frame, column="Cycles per frame"),
        Measurement(name, manifest.estimate.luts, column="Estimate"),
        Measurement(name, luts, column="Yosys"),
        Measurement(name, error, "%", column="Error", at_least=-10, at_most=10),
    ]
