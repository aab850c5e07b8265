"""Imports hls4ml's activation layers. A curved function is applied by the result type after it."""

from typing import Any

import numpy as np
from hls4ml.model.layers import Layer

from tritflow.modelfile.hls4ml.config import (
    get_explicit_precisions,
    is_from_pytorch,
    uses_tritflow_backend,
)
from tritflow.modelfile.hls4ml.precision import get_activation_parameter, get_weight_values
from tritflow.modelfile.onnx_graph import OnnxNode
from tritflow.modelfile.operators.activations import ACTIVATION_IMPORTERS
from tritflow.modelfile.symbolic.exact import to_exact
from tritflow.modelfile.symbolic.tensor import MAX_FLOAT32, SymbolicTensor
from tritflow_common.errors import TritflowError

_RELU_CEILINGS = {"relu": MAX_FLOAT32, "relu6": 6}
_LEAKY_FUNCTIONS = ("leakyrelu", "leaky_relu", "prelu")
# The functions that hls4ml's own back ends approximate by lookup tables, with their ONNX names.
_CURVED_OPERATORS = {
    "elu": "Elu",
    "selu": "Selu",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "softplus": "Softplus",
    "softsign": "Softsign",
}
# Arguments of QKeras's activation quantisers that hls4ml drops, with their defaults.
_QUANTISER_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "use_sigmoid": (False,),
    "relu_upper_bound": (None,),
    "symmetric": (False,),
    "keep_negative": (True,),
    "alpha": (None, 1),
    "qnoise_factor": (1,),
}


def import_activation(tensor: SymbolicTensor, layer: Layer) -> None:
    function = layer.get_attr("activation").lower()
    if function == "thresholdedrelu" and not layer.get_attr("activ_param"):
        function = "relu"  # hls4ml parses Keras 3's ReLU layer this way.
    if quantiser := layer.get_attr("activation_quantizer"):
        _validate_qkeras_quantiser(layer, function, quantiser["config"])
    if function in _RELU_CEILINGS:
        tensor.clip(to_exact(0), to_exact(_RELU_CEILINGS[function]))
    elif function in _LEAKY_FUNCTIONS:
        node = OnnxNode("PRelu", layer.name, (), (), {})
        ACTIVATION_IMPORTERS[node.op](tensor, node, _get_slopes(layer, tensor.layout.ndim))
    elif function in _CURVED_OPERATORS:
        _import_curved_function(tensor, layer, function)
    elif function != "linear":
        expected = "linear", *_RELU_CEILINGS, *_LEAKY_FUNCTIONS[1:], *_CURVED_OPERATORS
        raise TritflowError(f"activation: expected one of {', '.join(expected)}, got {function}")


def _get_slopes(layer: Layer, rank: int) -> np.ndarray:
    """Return slopes that broadcast against a tensor of `rank` axes."""
    if layer.class_name == "PReLU":
        slopes = get_weight_values(layer, "param")
        return slopes.reshape(-1, *[1] * (rank - 2)) if is_from_pytorch(layer.model) else slopes
    if layer.class_name != "ParametrizedActivation":
        raise TritflowError("hls4ml's parser dropped the slope; use a LeakyReLU layer")
    return np.array(get_activation_parameter(layer))


def _import_curved_function(tensor: SymbolicTensor, layer: Layer, function: str) -> None:
    if not uses_tritflow_backend(layer.model):
        raise TritflowError(
            f"{function} requires backend='Tritflow'; other back ends approximate it by a table"
        )
    if precision := get_explicit_precisions(layer).get("table"):
        raise TritflowError(
            f"table precision: expected 'auto', got {precision!r}; {function} is computed exactly"
        )
    is_parametrised = layer.class_name == "ParametrizedActivation"
    attributes = {"alpha": get_activation_parameter(layer)} if is_parametrised else {}
    node = OnnxNode(_CURVED_OPERATORS[function], layer.name, (), (), attributes)
    ACTIVATION_IMPORTERS[node.op](tensor, node)


def _validate_qkeras_quantiser(layer: Layer, function: str, arguments: dict[str, Any]) -> None:
    """hls4ml represents the quantiser only by the result precision in `hls_config`."""
    if function not in ("relu", "linear"):
        raise TritflowError(f"quantised activation: expected relu or linear, got {function}")
    for name, allowed in _QUANTISER_DEFAULTS.items():
        if arguments.get(name, allowed[0]) not in allowed:
            raise TritflowError(
                f"quantiser argument {name}: expected {allowed[0]}, got {arguments[name]}"
            )
    if not get_explicit_precisions(layer).keys() & {"result", "default"}:
        raise TritflowError(
            "hls_config has no result precision for its quantiser; use granularity='name'"
        )
