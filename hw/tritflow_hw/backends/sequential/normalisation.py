"""Rewrites a kernel into the form that the engine's activation unit computes."""

from dataclasses import replace

import numpy as np

from tritflow_hw.backends.sequential.kernel import Kernel
from tritflow_hw.integers import next_power_of_two
from tritflow_ir.activations import Activation, Requantiser, Thresholds, map_bounds
from tritflow_ir.types import Bounds, Integers


def get_directions(kernel: Kernel) -> Integers:
    """Return -1 for each channel whose activation decreases, and +1 for the others."""
    if isinstance(kernel.activation, Thresholds):
        return kernel.activation.direction
    if isinstance(kernel.activation, Requantiser):
        return np.where(kernel.activation.multiplier < 0, -1, 1)
    return np.ones(len(kernel.weights), int)


def normalise_kernel(kernel: Kernel) -> Kernel:
    """Return an equal kernel with increasing activations, and no operand that has no effect."""
    if kernel.activation is not None:
        kernel = _remove_constant_channels(_negate_decreasing_channels(kernel))
    is_used = kernel.weights.any(axis=0)
    return replace(kernel, patch=kernel.patch[is_used], weights=kernel.weights[:, is_used])


def _negate_decreasing_channels(kernel: Kernel) -> Kernel:
    directions, activation = get_directions(kernel), kernel.activation
    if isinstance(activation, Requantiser):
        activation = replace(activation, multiplier=np.abs(activation.multiplier))
    elif isinstance(activation, Thresholds):
        activation = _simplify_thresholds(replace(activation, direction=np.abs(directions)))
    return replace(
        kernel,
        weights=kernel.weights * directions[:, None],
        bias=kernel.bias * directions,
        bounds=Bounds(*np.sort(np.stack(kernel.bounds) * directions, axis=0)),
        activation=activation,
    )


def _simplify_thresholds(activation: Thresholds) -> Activation:
    """A single step, as in a binary activation, is a saturating requantiser."""
    thresholds = activation.thresholds
    if (thresholds != thresholds[:, :1]).any():
        return activation
    gain = np.full(len(thresholds), next_power_of_two(thresholds.shape[1]))
    offset = (1 - thresholds[:, 0]) * gain + activation.low
    return Requantiser(gain, 0 * gain, offset, activation.low, activation.high, "FLOOR")


def _remove_constant_channels(kernel: Kernel) -> Kernel:
    """A constant channel needs no operands, and its constants must not widen the engine."""
    activation = kernel.activation
    if not isinstance(activation, Requantiser):
        return kernel
    low, high = map_bounds(activation, kernel.bounds)
    is_variable = low != high
    return replace(
        kernel,
        weights=kernel.weights * is_variable[:, None],
        bias=kernel.bias * is_variable,
        bounds=Bounds(*(np.stack(kernel.bounds) * is_variable)),
        activation=replace(
            activation,
            multiplier=np.where(is_variable, activation.multiplier, 1),
            shift=activation.shift * is_variable,
            offset=np.where(is_variable, activation.offset, low),
        ),
    )
