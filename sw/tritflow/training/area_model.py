"""A differentiable LUT count, fitted to the compiler's estimates over a search space."""

import math

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor, nn

from tritflow.training.architecture import TERNARY_BITS, Architecture, ConvolutionSpec
from tritflow.training.area_budget import LutEstimator
from tritflow.training.export import LayerConstants, create_nodes
from tritflow.training.search_space import SearchSpace
from tritflow_ir.network import Network
from tritflow_ir.types import Shape

_PROBE_COUNT = 24
_PROBE_SPREAD = 0.35  # Around a probe's mean, as a fraction of each variable's log range.


def create_random_network(architecture: Architecture, shape: Shape, class_count: int) -> Network:
    """Return an untrained network with about the area that `architecture` has after training."""
    rng = np.random.default_rng(0)

    def create_constants(spec: ConvolutionSpec) -> LayerConstants:
        precision, channels = spec.precision, spec.output.channels
        size = channels, *spec.window.kernel, 1 if spec.depthwise else spec.input_channels
        weights = rng.choice([-1, 1], size) * rng.integers(1, precision.max_weight + 1, size)
        if precision.weight_bits == TERNARY_BITS:
            weights *= (
                rng.permutation(weights.size).reshape(size) >= precision.sparsity * weights.size
            )
        accumulator_range = math.ceil(spec.max_input * np.sqrt(np.square(weights).sum() / channels))
        bias = rng.integers(-accumulator_range // 4, accumulator_range // 4 + 1, channels)
        bits = architecture.multiplier_bits
        exponent = math.log2(precision.max_activation / max(1, accumulator_range)) + 1 - bits
        exponents = np.clip(round(exponent) + rng.integers(0, 3, channels), -16, 0)
        gain = np.ldexp(rng.integers(1 << bits - 1, 1 << bits, channels), exponents)
        return LayerConstants(weights, bias, gain, np.ones(channels), np.zeros(channels))

    specs = architecture.build_convolutions(shape)
    rows, columns, channels = specs[-1].output
    max_sum = rows * columns * specs[-1].precision.max_activation
    nodes = create_nodes(
        [(spec, create_constants(spec)) for spec in specs],
        pool_shift=max(0, max_sum.bit_length() - 9),
        pool_offset=np.zeros(channels),
        dense_parameters=create_constants(architecture.build_dense(class_count))[:2],
    )
    return Network(input_shape=shape, nodes=nodes)


class AreaModel(nn.Module):
    """Each layer's LUTs are a non-negative combination of products of its variables.

    The dense layer's term also covers the pool, the ports, and any hardware that layers share.
    """

    indices: Tensor
    is_depthwise: Tensor
    coefficients: Tensor

    def __init__(self, space: SearchSpace, estimate_luts: LutEstimator) -> None:
        super().__init__()
        is_depthwise = [spec.depthwise for spec in space.specs]
        self.register_buffer("indices", torch.tensor(space.layers).T)
        self.register_buffer("is_depthwise", torch.tensor([*is_depthwise, False]))
        rng, points, measurements = np.random.default_rng(0), [], []
        for mean in np.linspace(0, 1, _PROBE_COUNT):
            fractions = mean + rng.uniform(-_PROBE_SPREAD, _PROBE_SPREAD, len(space.low))
            values = space.round_values(
                space.low * (space.high / space.low) ** fractions.clip(0, 1)
            )
            architecture = space.create_architecture(values)
            total, by_layer = estimate_luts(
                create_random_network(architecture, space.shape, space.class_count)
            )
            luts = [
                by_layer.get(spec.name, 0) + by_layer.get(f"{spec.name}_add", 0)
                for spec in space.specs
            ]
            points.append(values)
            measurements.append([*luts, total - sum(luts)])

        # Each probe's error is relative to its total, so that small designs fit as well as large.
        totals = np.sum(measurements, axis=1, keepdims=True)
        features = self._compute_features(torch.tensor(np.array(points))).numpy()
        coefficients = [
            nnls(layer_features / totals, layer_luts)[0]
            for layer_features, layer_luts in zip(
                features.swapaxes(0, 1), (measurements / totals).T, strict=True
            )
        ]
        self.register_buffer("coefficients", torch.tensor(np.array(coefficients)).float())

    def forward(self, values: Tensor) -> Tensor:
        """Return the LUTs at each point in `values`, whose last axis is the variables."""
        return (self._compute_features(values) * self.coefficients).sum((-2, -1))

    def _compute_features(self, values: Tensor) -> Tensor:
        """Return ... x layers x terms: control, buffers, requantisers, multiplexers and adders."""
        input_channels, input_bits, channels, bits, density = values[..., self.indices].unbind(-2)
        products = torch.where(self.is_depthwise, channels, channels * input_channels)
        terms = (
            *(torch.ones_like(bits), input_bits, input_channels * input_bits, channels * bits),
            *(products * input_bits, products * density, products * density * input_bits),
            # Shared subexpressions and folding make area grow more slowly than the products do.
            *((products * input_bits).sqrt(), (products * density * input_bits).sqrt()),
            *(input_channels, channels),
        )
        return torch.stack(terms, dim=-1)
