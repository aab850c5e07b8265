"""The integer model is the oracle of every testbench, so it is held to plain Python loops."""

import math
from fractions import Fraction

import numpy as np
import pytest

from random_graphs import SIGNED_WORDS, GraphFactory, create_random_graph
from random_networks import (
    BYTES,
    POINT,
    SIGNED_BYTES,
    ChainFactory,
    create_edge_case_networks,
    create_random_network,
    requantiser,
)
from tritflow_hw.frames import trial_frames
from tritflow_ir import ops
from tritflow_ir.activations import Requantiser, Thresholds
from tritflow_ir.ops import Dense, MaxPool, SumPool, Window

HALF = Fraction(1, 2)
ROUND_POSITIVE = {
    "DOWN": math.floor,
    "UP": math.ceil,
    "HALF_UP": lambda x: math.floor(x + HALF),
    "HALF_DOWN": lambda x: math.ceil(x - HALF),
}


def round_fraction(value, mode):
    if mode in ROUND_POSITIVE:
        return ROUND_POSITIVE[mode](abs(value)) * (-1 if value < 0 else 1)
    return {"ROUND": round, "FLOOR": math.floor, "CEIL": math.ceil}[mode](value)


def apply_activation(activation, total, channel):
    if isinstance(activation, Thresholds):
        directed = total * int(activation.direction[channel])
        return activation.low + sum(directed >= x for x in activation.thresholds[channel].tolist())
    if isinstance(activation, Requantiser):
        scaled = total * int(activation.multiplier[channel]) + int(activation.offset[channel])
        quotient = Fraction(scaled, 2 ** int(activation.shift[channel]))
        return min(
            max(round_fraction(quotient, activation.rounding), activation.low), activation.high
        )
    return total


def compute_accumulator(layer, inputs, row, column, channel):
    values = inputs[0]
    match layer:
        case ops.Add():
            factors = layer.multipliers[:, channel].tolist()
            return sum(x[row, column, channel] * n for x, n in zip(inputs, factors, strict=True))
        case ops.Concat():
            return [value for operand in inputs for value in operand[row, column]][channel]
        case ops.PixelMultiply():
            return (values[row, column, channel] - layer.zero_point) * int(
                layer.factors[row, column]
            )
        case ops.Upsample(block=(rows, columns)):
            return values[row // rows, column // columns, channel]
        case ops.DepthToSpace(block=(rows, columns)):
            position = row % rows * columns + column % columns
            channel_count = values.shape[2] // (rows * columns)
            return values[row // rows, column // columns, position * channel_count + channel]
    window = Window(values.shape[:2]) if isinstance(layer, Dense) else layer.window
    pad = -math.inf if isinstance(layer, MaxPool) else getattr(layer, "pad_value", 0)
    patch = np.full((*window.kernel, values.shape[2]), pad, object)
    for i, j in np.ndindex(window.kernel):
        y = row * window.stride[0] + i - window.padding[0]
        x = column * window.stride[1] + j - window.padding[1]
        if 0 <= y < values.shape[0] and 0 <= x < values.shape[1]:
            patch[i, j] = values[y, x]
    if isinstance(layer, MaxPool | SumPool):
        return (max if isinstance(layer, MaxPool) else sum)(patch[..., channel].flat)
    if getattr(layer, "depthwise", False):
        patch = patch[..., channel, None]
    return (patch * layer.weights[channel].astype(object)).sum() + int(layer.bias[channel])


def assert_matches_plain_python(network, frame_count=4):
    frames = trial_frames(network, frame_count)
    maps, logits = list(network.maps(frames)), network.run(frames)
    for frame_index, frame in enumerate(frames):
        tensors = [frame.astype(object)]
        for node, actual in zip(network.traces, maps, strict=True):
            inputs, expected = (
                [tensors[i] for i in node.inputs],
                np.empty(node.output_shape, object),
            )
            for index in np.ndindex(expected.shape):
                total = compute_accumulator(node.layer, inputs, *index)
                expected[index] = apply_activation(node.layer.activation, total, index[2])
            assert expected.tolist() == actual[frame_index].tolist(), node.layer.name
            assert (np.clip(expected, *node.output_bounds) == expected).all(), node.layer.name
            tensors.append(expected)
        output = tensors[-1].transpose(2, 0, 1) if network.channels_first_output else tensors[-1]
        assert output.ravel().tolist() == logits[frame_index].tolist()


def test_edge_case_networks():
    for network in create_edge_case_networks().values():
        assert_matches_plain_python(network)


def test_random_networks():
    for seed in range(150):
        assert_matches_plain_python(create_random_network(seed))


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 500), marks=pytest.mark.slow)])
def test_random_graphs(seeds):
    for seed in seeds:
        assert_matches_plain_python(create_random_graph(seed), frame_count=2)


@pytest.mark.parametrize("weight", [-255, -128, 127, 255])
@pytest.mark.parametrize(
    ("quantiser", "side"), [(BYTES, 31), (SIGNED_BYTES, 45), (SIGNED_WORDS, 5)]
)
def test_extreme_inputs_on_extreme_weights(weight, quantiser, side):
    """The sums pass 2^24, where float32 starts to round."""
    factory = GraphFactory(0, (side, side, 1), quantiser)
    weights = weight - np.sign(weight) * factory.rng.integers(2, size=(4, side, side, 1))
    factory.add_dense(0, 4, weights=weights)
    assert_matches_plain_python(factory.build_network())


@pytest.mark.parametrize("bits", range(20, 31))
def test_values_around_the_limits_of_float32_and_int32(bits):
    chain = ChainFactory(bits, (2, 2, 1)).conv(3, POINT, weights=1, bias=2**bits - 129)
    chain.dense(2, weights=1, bias=-12 * 2**bits + 2 ** (bits - 1) + 1)
    assert_matches_plain_python(chain.network())
    assert_matches_plain_python(
        chain.max_pool(POINT, requantiser(signed=True, general=True)).network()
    )
