"""The host's side of a ModelGraph: the axis order of its input and output, and a last function."""

from collections.abc import Sequence
from math import prod

import numpy as np
from hls4ml.model import ModelGraph
from hls4ml.model.layers import Layer

from tritflow.modelfile.hls4ml.config import get_explicit_precisions, is_from_pytorch
from tritflow.modelfile.hls4ml.precision import get_result_precision, parse_precision
from tritflow_common.errors import TritflowError


def has_transposed_input(model: ModelGraph) -> bool:
    """Whether the caller passes channels-last input to a channels-first PyTorch module."""
    return _get_channels_last_conversion(model) == "internal"


def has_transposed_output(model: ModelGraph) -> bool:
    """Whether the caller receives channels-last output from a channels-first PyTorch module."""
    is_converted = _get_channels_last_conversion(model) != "off"
    return is_converted and not model.config.config["HLSConfig"]["Model"].get("TransposeOutputs")


def get_input_shape(model: ModelGraph) -> tuple[int, ...]:
    """The shape of one frame as `predict` takes it."""
    shape = tuple(model.get_input_variables()[0].shape)
    return (*shape[1:], shape[0]) if has_transposed_input(model) else shape


def validate_input_range(model: ModelGraph, inputs: np.ndarray) -> None:
    """Tritflow's input quantiser saturates, so reject values on which hls4ml's would wrap."""
    layer = model.graph[model.inputs[0]]
    if layer.get_attr("on_host") or "OnnxModel" in model.config.config:
        return
    precision = get_result_precision(layer)
    fixed_point = parse_precision(precision)
    if not fixed_point.saturates and fixed_point.has_overflow(
        fixed_point.round_to_integers(inputs)
    ):
        raise TritflowError(
            f"x has values from {np.min(inputs):g} to {np.max(inputs):g}, which overflow the "
            f"precision {precision} of layer '{layer.name}'; widen its range, or use SAT"
        )


def get_host_layer(model: ModelGraph) -> Layer | None:
    """The output layer if it is a softmax or a sigmoid, which the host computes."""
    layer = next(layer for layer in model.get_layers() if model.outputs[0] in layer.outputs)
    is_sigmoid = layer.class_name == "Activation" and layer.get_attr("activation") == "sigmoid"
    return layer if is_sigmoid or layer.class_name == "Softmax" else None


def validate_host_layer(layer: Layer, shape: Sequence[int]) -> None:
    """`shape` is that of the layer's input, including the batch axis."""
    for variable, precision in get_explicit_precisions(layer).items():
        raise TritflowError(
            f"{variable} precision: expected 'auto', got {precision!r}; "
            "the host computes this layer in floating point"
        )
    axis = layer.get_attr("axis", -1)
    if layer.class_name == "Softmax" and (axis % len(shape) == 0 or shape[axis] != prod(shape)):
        raise TritflowError(
            f"axis: expected an axis that holds all outputs, got {axis} for shape {tuple(shape)}"
        )


def apply_host_layer(model: ModelGraph, logits: np.ndarray) -> np.ndarray:
    layer = get_host_layer(model)
    if layer is None:
        return logits
    from scipy.special import expit, softmax

    return softmax(logits, axis=1) if layer.class_name == "Softmax" else expit(logits)


def _get_channels_last_conversion(model: ModelGraph) -> str:
    settings = model.config.config["HLSConfig"].get("Model", {})
    return settings.get("ChannelsLastConversion", "off") if is_from_pytorch(model) else "off"
