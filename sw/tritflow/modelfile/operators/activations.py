"""Monotonic activation functions, which the next quantiser turns into thresholds."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from tritflow.modelfile.onnx_graph import OnnxNode
from tritflow.modelfile.symbolic.exact import IRRATIONAL_PRECISION_BITS, to_exact
from tritflow.modelfile.symbolic.monotonic import Boundaries, Invertible, LeakyRelu
from tritflow.modelfile.symbolic.normalisation import broadcast_constants
from tritflow.modelfile.symbolic.tensor import SymbolicTensor
from tritflow_common.errors import TritflowError

_ONE = Fraction(1)
_SELU_ALPHA, _SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875


def _evaluate_precisely(function_name: str, value: Fraction) -> Fraction:
    import mpmath  # Slow to import, and seldom needed.

    with mpmath.workprec(IRRATIONAL_PRECISION_BITS):
        result = getattr(mpmath, function_name)(mpmath.mpf(value.numerator) / value.denominator)
    mantissa, exponent = result.man_exp
    return int(mpmath.sign(result)) * abs(int(mantissa)) * Fraction(2) ** int(exponent)


def _invert_softplus(value: Fraction) -> Fraction:
    if value > IRRATIONAL_PRECISION_BITS:
        return value - _ONE / 2**IRRATIONAL_PRECISION_BITS
    return _evaluate_precisely("log", _evaluate_precisely("expm1", value))


_INVERTIBLE = {
    "Sigmoid": Invertible(lambda y: _evaluate_precisely("log", y / (1 - y)), 0, 1),
    "Tanh": Invertible(lambda y: _evaluate_precisely("atanh", y), -1, 1),
    "Erf": Invertible(lambda y: _evaluate_precisely("erfinv", y), -1, 1),
    "Exp": Invertible(lambda y: _evaluate_precisely("log", y), 0),
    "Softplus": Invertible(_invert_softplus, 0),
    "Softsign": Invertible(lambda y: y / (1 - abs(y)), -1, 1),
}


def _get_parameter(node: OnnxNode, name: str, default: float) -> np.ndarray:
    return to_exact(np.float32(node.attributes.get(name, default)))


def _import_leaky_relu(tensor: SymbolicTensor, node: OnnxNode, slope: Any = None) -> None:
    tensor.require_integers()
    slope = _get_parameter(node, "alpha", 0.01) if slope is None else slope
    [slopes] = broadcast_constants(tensor, slope)
    if slopes.min() < 0:
        raise TritflowError(
            f"slope: expected zero or more, got {float(slopes.min()):g}, which is not monotonic"
        )
    tensor.apply_function(LeakyRelu(slopes))


def _import_elu(tensor: SymbolicTensor, node: OnnxNode) -> None:
    alpha = _get_parameter(node, "alpha", _SELU_ALPHA if node.op == "Selu" else 1).item()
    if alpha <= 0:
        raise TritflowError(f"alpha: expected a positive number, got {float(alpha):g}")
    stretch = alpha if node.op == "Celu" else 1

    def invert(y: Fraction) -> Fraction:
        return y if y >= 0 else stretch * _evaluate_precisely("log1p", y / alpha)

    tensor.apply_function(Invertible(invert, -alpha))
    if node.op == "Selu":
        tensor.apply_affine(_get_parameter(node, "gamma", _SELU_GAMMA))


def _import_hard_sigmoid(tensor: SymbolicTensor, node: OnnxNode) -> None:
    tensor.apply_affine(_get_parameter(node, "alpha", 0.2), _get_parameter(node, "beta", 0.5))
    tensor.clip(to_exact(0), to_exact(1))


def _import_sign(tensor: SymbolicTensor, node: OnnxNode) -> None:
    zeros = to_exact(np.zeros((2, tensor.channel_count)))
    tensor.count_boundaries(Boundaries.from_positions(zeros, np.array([False, True])), low=-1)


ACTIVATION_IMPORTERS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(_INVERTIBLE, lambda tensor, node: tensor.apply_function(_INVERTIBLE[node.op])),
    **dict.fromkeys(("LeakyRelu", "PRelu"), _import_leaky_relu),
    **dict.fromkeys(("Elu", "Selu", "Celu"), _import_elu),
    "HardSigmoid": _import_hard_sigmoid,
    "Sign": _import_sign,
}
