"""Measures how much of each layer's signal its activation's quantiser loses."""

from typing import NamedTuple

import numpy as np

from tritflow_ir.activations import Activation, Requantiser
from tritflow_ir.network import Network
from tritflow_ir.types import Integers

_MAX_FRAME_COUNT = 256
_BUDGET_VALUES = 2**23  # Over all layers and frames.


class LayerStatistics(NamedTuple):
    """Fractions, or None where they are undefined.

    `saturation` counts the outputs at a limit of their range, except an unsigned output's zero,
    which is a ReLU. `error` is the RMS of rounding and saturation, over the unquantised RMS.
    """

    saturation: float | None
    error: float | None


def select_frames(network: Network, quantised: Integers) -> Integers:
    """Return evenly spaced frames, few enough to measure quickly."""
    value_count = sum(node.output_shape.size for node in network.traces)
    count = min(len(quantised), _MAX_FRAME_COUNT, max(1, _BUDGET_VALUES // value_count))
    return quantised[np.arange(count) * len(quantised) // count]


def measure_layers(network: Network, quantised: Integers) -> list[LayerStatistics]:
    tensors, statistics = [network.quantiser.saturate(quantised.astype(np.int64))], []
    for layer, inputs in network.nodes:
        sums = layer.accumulate([tensors[tensor] for tensor in inputs])
        tensors.append(layer.activation(sums) if layer.activation else sums)
        statistics.append(_measure_activation(layer.activation, sums, tensors[-1]))
    return statistics


def _measure_activation(
    activation: Activation | None, sums: Integers, outputs: Integers
) -> LayerStatistics:
    if activation is None:
        return LayerStatistics(None, None)
    is_signed = activation.low < 0
    is_saturated = (outputs == activation.high) | ((outputs == activation.low) & is_signed)
    saturation = float(is_saturated.mean())
    if not isinstance(activation, Requantiser):  # Thresholds have no unquantised form.
        return LayerStatistics(saturation, None)
    exact = (sums * activation.multiplier.astype(float) + activation.offset) / 2.0**activation.shift
    exact = exact if is_signed else np.maximum(exact, activation.low)
    norm = np.linalg.norm(exact)
    return LayerStatistics(
        saturation, float(np.linalg.norm(outputs - exact) / norm) if norm else None
    )
