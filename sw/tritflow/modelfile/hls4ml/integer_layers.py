"""Reads back the layers of a graph that `to_hls4ml` built, each as one integer operation.

Factoring their weights and refitting their activations would give an equivalent network, but one
that needs further layers, and whose bounds could exceed the graph's types.
"""

from dataclasses import replace

import numpy as np
from hls4ml.model.layers import Layer

from tritflow.modelfile.hls4ml.precision import get_weight_values, validate_accumulator
from tritflow.modelfile.symbolic.exact import Rounding, is_integer
from tritflow.modelfile.symbolic.layout import create_positions
from tritflow.modelfile.symbolic.tensor import SymbolicTensor
from tritflow.modelfile.symbolic.values import Values
from tritflow_common.errors import TritflowError
from tritflow_ir.ops import POINTWISE, Conv, Dense, Operation, Window
from tritflow_ir.types import Integers

_WEIGHTED_CLASSES = ("Dense", "Conv2D", "PointwiseConv2D", "DepthwiseConv2D")


def import_extension_layer(tensor: SymbolicTensor, layer: Layer, *others: SymbolicTensor) -> None:
    if operation := layer.get_attr("operation"):
        _add_operation([tensor, *others], layer, operation)
    elif layer.get_attr("function") == "slice":
        start, count = layer.get_attr("constants")["start"], layer.get_output_variable().shape[-1]
        weights = np.eye(count, tensor.channel_count, start, np.int64)[:, None, None]
        bias = np.zeros(count, np.int64)
        _add_operation([tensor], layer, Conv(name="", weights=weights, bias=bias, window=POINTWISE))
    elif layer.get_attr("function") == "transpose":
        tensor.layout = np.moveaxis(tensor.layout, -1, 1)


def has_integer_weights(layer: Layer) -> bool:
    """Return whether `to_hls4ml` built this convolution or dense layer, and it has no fractions."""
    is_generated = layer.model.graph[layer.model.inputs[0]].get_attr("on_host")
    if not is_generated or layer.class_name not in _WEIGHTED_CLASSES:
        return False
    return not any((get_weight_values(layer, name) % 1).any() for name in ("weight", "bias"))


def import_integer_weights(tensor: SymbolicTensor, layer: Layer) -> None:
    bias = get_weight_values(layer, "bias").astype(np.int64)
    weights = get_weight_values(layer, "weight").astype(np.int64).reshape(-1, len(bias)).T
    operation: Operation
    if layer.class_name == "Dense":
        operation = Dense(name=layer.name, weights=weights.reshape(-1, *tensor.shape), bias=bias)
    else:
        operation = _create_convolution(layer, weights, bias)
    _add_operation([tensor], layer, operation)
    validate_accumulator(tensor, layer)


def _create_convolution(layer: Layer, matrix: Integers, bias: Integers) -> Conv:
    get = layer.get_attr
    rows, columns, bottom = get("filt_height"), get("filt_width"), get("pad_bottom")
    weights = matrix.reshape(len(bias), rows, columns, -1)
    if rows == 2 and bottom and not weights[:, 1].any():  # The row that works around hls4ml.
        rows, bottom, weights = 1, bottom - 1, weights[:, :1]
    padding = get("pad_top"), get("pad_left"), bottom, get("pad_right")
    window = Window((rows, columns), (get("stride_height"), get("stride_width")), padding)
    depthwise = layer.class_name == "DepthwiseConv2D"
    return Conv(name=layer.name, weights=weights, bias=bias, window=window, depthwise=depthwise)


def _add_operation(tensors: list[SymbolicTensor], layer: Layer, operation: Operation) -> None:
    sources, result = [_materialise_integers(tensor) for tensor in tensors], tensors[0]
    result.replace_source(result.builder.add_node(replace(operation, name=layer.name), *sources))
    result.layout = create_positions(result.shape).reshape(1, *layer.get_output_variable().shape)
    result.has_input_geometry = False


def _materialise_integers(tensor: SymbolicTensor) -> int:
    """Return the graph's tensor that holds these very values. Only an edit needs a further node."""
    tensor.merge_addends()
    tensor.require_affine()
    scale, offset = tensor.values.scale, tensor.values.offset
    if not is_integer(np.concatenate([scale, offset])).all():
        raise TritflowError("input: expected integers, got fractions from an edited layer")
    if not np.array_equal(tensor.layout.ravel(), np.arange(tensor.shape.size)):
        raise TritflowError("input: expected the order that to_hls4ml gave it, got another")
    if (scale != 1).any() or offset.any():
        ends = tensor.values.real_ends
        limits = (np.full(tensor.channel_count, int(end)) for end in (ends.min(), ends.max()))
        stages = (*tensor.values.stages, Rounding(scale, offset, "FLOOR", *limits))
        tensor.values = Values.from_integers(tensor.values.source_bounds, stages)
    tensor.materialise_stages()
    return tensor.source
