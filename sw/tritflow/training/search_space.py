"""The architectures that an area search chooses from, as points in a box of real variables."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tritflow.training.architecture import TERNARY_BITS, Architecture, LayerOverrides
from tritflow_ir.types import Shape

_MIN_CHANNELS, _MIN_CHANNEL_FRACTION = 2, 1 / 8
_MIN_ACTIVATION_BITS = 2
_MIN_DENSITY = 0.1


class LayerVariables(NamedTuple):
    """The indices of the variables that a layer depends on. Density is one minus sparsity."""

    input_channels: int
    input_bits: int
    channels: int
    bits: int
    density: int


class SearchSpace:
    """Each variable runs from `low` up to `high`, its value in `architecture`.

    `layers` has an entry for each convolution, and then one for the dense layer. Layers whose
    channels must match share a variable, and a constant is a variable with equal bounds.
    """

    def __init__(self, architecture: Architecture, shape: Shape, class_count: int) -> None:
        self.architecture, self.shape, self.class_count = architecture, shape, class_count
        self.specs = architecture.build_convolutions(shape)
        self._bounds: list[tuple[float, float]] = []
        self._block_layers: list[list[LayerVariables]] = []
        byte_bits = self._add_variable(8)
        tensors = [(self._add_variable(shape.channels), byte_bits)]  # Channels and bits.
        self.layers: list[LayerVariables] = []
        for block in architecture.blocks:
            start = len(self.layers)
            stop = (
                start + block.layer_count + self.specs[start + block.layer_count - 1].is_projection
            )
            min_channels = max(_MIN_CHANNELS, block.channels * _MIN_CHANNEL_FRACTION)
            has_identity = self.specs[stop - 1].shortcut == start
            channels = (
                tensors[start][0]
                if has_identity
                else self._add_variable(block.channels, min_channels)
            )
            own_variables: list[int] = []
            for index, spec in enumerate(self.specs[start:stop]):
                if index < block.layer_count:  # A projection shares those of the last convolution.
                    weight_bits, activation_bits, sparsity = spec.precision
                    min_density = _MIN_DENSITY if weight_bits == TERNARY_BITS else 1
                    own_variables = [
                        self._add_variable(activation_bits, _MIN_ACTIVATION_BITS),
                        self._add_variable(1 - sparsity, min_density),
                    ]
                inputs = tensors[spec.source]
                layer = LayerVariables(
                    *inputs, inputs[0] if spec.depthwise else channels, *own_variables
                )
                self.layers.append(layer)
                tensors.append((layer.channels, layer.bits))
            self._block_layers.append(self.layers[start : start + block.layer_count])
        classes, density = self._add_variable(class_count), self._add_variable(1)
        self.layers.append(LayerVariables(*tensors[-1], classes, byte_bits, density))
        self.low, self.high = np.array(self._bounds).T
        self.smallest = self.create_architecture(self.round_values(self.low))

    def round_values(self, values: np.ndarray) -> np.ndarray:
        """Return the nearest point that is an architecture. Even channel counts fold better."""
        steps = np.ones_like(values)
        for layer in self.layers:
            steps[layer.channels] = 2 if values[layer.channels] < 16 else 4
            steps[layer.density] = 0.01
        return np.where(values < self.high, np.round(values / steps) * steps, np.inf).clip(
            max=self.high
        )

    def create_architecture(self, values: np.ndarray) -> Architecture:
        """Return the architecture at `values`, which come from `round_values`."""
        blocks = []
        for block, layers in zip(self.architecture.blocks, self._block_layers, strict=True):
            overrides = tuple(
                original._replace(
                    activation_bits=int(values[layer.bits]),
                    sparsity=round(1 - float(values[layer.density]), 4),
                )
                for layer, original in zip(
                    layers, block.overrides or [LayerOverrides()] * len(layers), strict=True
                )
            )
            channels = int(values[layers[-1].channels])
            blocks.append(replace(block, channels=channels, overrides=overrides))
        return replace(self.architecture, blocks=tuple(blocks))

    def _add_variable(self, high: float, low: float | None = None) -> int:
        self._bounds.append((min(high, low or high), high))
        return len(self._bounds) - 1
