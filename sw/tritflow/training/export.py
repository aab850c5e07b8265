"""Converts an architecture's layers and their constants to the nodes of a `Network`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tritflow.training.architecture import ConvolutionSpec
from tritflow_ir.activations import Requantiser
from tritflow_ir.graph import INPUT_TENSOR, Node
from tritflow_ir.ops import Add, Conv, Dense, MaxPool, Operation, SumPool, Window
from tritflow_ir.types import Integers


class LayerConstants(NamedTuple):
    """The output is `(accumulator + bias) * gain + shortcut * shortcut_gain + offset`, rounded.

    The gains and `offset` are dyadic fractions, one for each channel. `pool_shift` scales the sums
    of an average pool.
    """

    weights: Integers
    bias: Integers
    gain: np.ndarray
    shortcut_gain: np.ndarray
    offset: np.ndarray
    pool_shift: int = 0


def create_nodes(
    layers: Sequence[tuple[ConvolutionSpec, LayerConstants]],
    *,
    pool_shift: int,
    pool_offset: np.ndarray | None,
    dense_name: str = "dense",
    dense_parameters: tuple[Integers, Integers],
) -> tuple[Node, ...]:
    """Return the nodes of `layers`, a global pool if it has `pool_offset`, and a dense layer."""
    nodes: list[Node] = []

    def add_node(layer: Operation, *inputs: int) -> int:
        nodes.append(Node(layer, inputs))
        return len(nodes)

    tensors = [INPUT_TENSOR]  # The graph's index of each tensor that a spec refers to.
    for spec, (weights, bias, gain, shortcut_gain, offset, shift) in layers:
        max_value = spec.precision.max_activation
        multipliers, shifts, offsets = _convert_to_fixed_point([gain, shortcut_gain], offset)
        is_activated = spec.shortcut is None and not spec.is_projection
        requantiser = Requantiser(multipliers[0], shifts, offsets, high=max_value)
        convolution = Conv(
            name=spec.name,
            window=spec.window,
            weights=weights,
            bias=bias,
            activation=requantiser if is_activated else None,
            depthwise=spec.depthwise,
        )
        output = add_node(convolution, tensors[spec.source])
        if spec.shortcut is not None:
            requantiser = Requantiser(np.ones_like(shifts), shifts, offsets, high=max_value)
            add = Add(name=f"{spec.name}_add", multipliers=multipliers, activation=requantiser)
            output = add_node(add, output, tensors[spec.shortcut])
        if spec.pool and spec.pool.is_max:
            output = add_node(MaxPool(name=f"{spec.name}_pool", window=spec.pool.window), output)
        elif spec.pool:
            pool = _create_sum_pool(f"{spec.name}_pool", spec.pool.window, shift, 0 * gain)
            output = add_node(pool, output)
        tensors.append(output)

    output = tensors[-1]
    if pool_offset is not None:
        window = Window(layers[-1][0].pooled_output[:2])
        output = add_node(_create_sum_pool("pool", window, pool_shift, -pool_offset), output)
    weights, bias = dense_parameters
    add_node(Dense(name=dense_name, weights=weights, bias=bias), output)
    return tuple(nodes)


def _create_sum_pool(name: str, window: Window, shift: int, offset: np.ndarray) -> SumPool:
    gain = np.full(len(offset), 2.0**-shift)
    [multiplier], shifts, offsets = _convert_to_fixed_point([gain], offset)
    return SumPool(name=name, window=window, activation=Requantiser(multiplier, shifts, offsets))


def _convert_to_fixed_point(
    gains: Sequence[np.ndarray], offsets: np.ndarray
) -> tuple[Integers, Integers, Integers]:
    """Return each row of `gains` as multipliers, each channel's shift, and integer `offsets`."""
    divisors = np.max([[gain.as_integer_ratio()[1] for gain in row.tolist()] for row in gains], 0)
    multipliers, shifts, scaled_offsets = gains * divisors, np.log2(divisors), offsets * divisors
    return multipliers.astype(np.int64), shifts.astype(np.int64), scaled_offsets.astype(np.int64)
