"""Converts an hls4ml ModelGraph to a `Network`."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
from hls4ml.model import ModelGraph
from hls4ml.model.layers import Layer

from tritflow.modelfile.hls4ml import boundary
from tritflow.modelfile.hls4ml.config import (
    KERAS_SOURCE_KEYS,
    is_from_pytorch,
    uses_tritflow_backend,
    validate_attributes,
    validate_config,
)
from tritflow.modelfile.hls4ml.keras_source import import_keras_source
from tritflow.modelfile.hls4ml.layers import import_layer
from tritflow.modelfile.hls4ml.onnx_source import read_onnx_source
from tritflow.modelfile.hls4ml.precision import get_result_precision, quantise_input
from tritflow.modelfile.reader import add_error_context
from tritflow.modelfile.symbolic.builder import GraphBuilder, import_with_axis_orders
from tritflow.modelfile.symbolic.normalisation import finish_network
from tritflow.modelfile.symbolic.tensor import SymbolicTensor
from tritflow_common.errors import TritflowError
from tritflow_ir.network import Network
from tritflow_ir.quantiser import to_constant

# Candidate axis orders for an input of each rank, in order of preference.
_CHANNELS_LAST_ORDERS = {1: ("C", "W"), 2: ("WC", "HW", "CW"), 3: ("HWC", "CHW")}
_CHANNELS_FIRST_ORDERS = {1: ("C", "W"), 2: ("CW", "HW", "WC"), 3: ("CHW", "HWC")}


def import_source_model(model: ModelGraph) -> None:
    """Validate the Keras or PyTorch source of a new graph, and restore what hls4ml dropped."""
    _validate_input_output_count(model)
    input_layer = model.graph[model.inputs[0]]
    if input_layer.get_attr("source_imported"):
        return
    if "PytorchModel" in model.config.config:
        from tritflow.modelfile.hls4ml.pytorch_source import import_pytorch_source  # Needs torch.

        import_pytorch_source(model)
    elif model.config.config.keys() & KERAS_SOURCE_KEYS:
        import_keras_source(model)
    input_layer.set_attr("source_imported", True)


def read_model_graph(model: ModelGraph) -> Network:
    _validate_input_output_count(model)
    config = model.config.config
    if uses_tritflow_backend(model):
        validate_config(model)
        if is_from_pytorch(model) and not model.graph[model.inputs[0]].get_attr("source_imported"):
            raise TritflowError(
                "the graph was saved by an older Tritflow; convert the module again"
            )
    elif "OnnxModel" in config or is_from_pytorch(model):
        raise TritflowError(
            "backend: expected 'Tritflow' for a graph converted from ONNX or PyTorch, "
            f"got {model.config.backend.name!r}, whose optimisers have rewritten the graph"
        )
    elif config.keys() & KERAS_SOURCE_KEYS:
        import_keras_source(model)

    if "OnnxModel" in config:
        if layer := boundary.get_host_layer(model):
            with add_error_context(f"layer '{layer.name}' ({layer.class_name})"):
                boundary.validate_host_layer(layer, (1, *layer.get_output_variable().shape))
        return read_onnx_source(model)
    shape = boundary.get_input_shape(model)
    is_channels_first = is_from_pytorch(model) and not boundary.has_transposed_input(model)
    axis_orders = _CHANNELS_FIRST_ORDERS if is_channels_first else _CHANNELS_LAST_ORDERS
    if len(shape) not in axis_orders:
        raise TritflowError(f"input shape: expected one to three axes, got {shape}")
    return import_with_axis_orders(partial(_import_graph, model), shape, axis_orders[len(shape)])


def _validate_input_output_count(model: ModelGraph) -> None:
    if len(model.inputs) != 1 or len(model.outputs) != 1:
        raise TritflowError(
            f"expected one input and one output, got {model.inputs} and {model.outputs}"
        )


def _import_graph(model: ModelGraph, builder: GraphBuilder) -> Network:
    layers = list(model.get_layers())
    if list(layers[-1].outputs) != list(model.outputs):
        raise TritflowError(f"outputs: expected {layers[-1].outputs}, got {model.outputs}")
    on_host = layers[0].get_attr("on_host", {})
    with add_error_context(f"layer '{layers[0].name}' (Input)"):
        tensor = SymbolicTensor(builder)
        if on_host:
            tensor.use_input_quantiser(on_host["quantiser"])
        else:
            quantise_input(tensor, get_result_precision(layers[0]))
    if boundary.has_transposed_input(model):
        tensor.layout = np.moveaxis(tensor.layout, -1, 1)

    host_layer = boundary.get_host_layer(model)
    use_counts = Counter(name for layer in layers for name in layer.inputs)
    tensors: dict[str, SymbolicTensor] = {}
    for layer in layers:
        with add_error_context(f"layer '{layer.name}' ({layer.class_name})"):
            if layer is not layers[0]:
                tensor = _apply_layer(layer, tensors, is_on_host=layer is host_layer)
            if sum(use_counts[name] for name in layer.outputs) > 1:
                tensor.prepare_fan_out()
        tensors |= dict.fromkeys(layer.outputs, tensor)

    if boundary.has_transposed_output(model):
        tensor.layout = np.moveaxis(tensor.layout, 1, -1)
    with add_error_context("the output"):
        network = finish_network(tensor)
    scale = np.asarray(on_host.get("output_scale", 1))
    offset = np.asarray(on_host.get("output_offset", 0))
    return replace(
        network,
        output_scale=to_constant(scale * network.output_scale),
        output_offset=to_constant(scale * network.output_offset + offset),
        classes=on_host.get("classes", ()),
        metadata=on_host.get("metadata", {}),
    )


def _apply_layer(
    layer: Layer, tensors: dict[str, SymbolicTensor], *, is_on_host: bool
) -> SymbolicTensor:
    """Return the layer's output, given the outputs of the layers before it."""
    for name in set(layer.inputs) - tensors.keys():
        raise TritflowError(f"no earlier layer produces input '{name}'")
    inputs = [tensors[name].fork() for name in layer.inputs]
    for tensor in inputs:
        tensor.name = layer.name
    if is_on_host:
        boundary.validate_host_layer(layer, inputs[0].layout.shape)
    else:
        import_layer(inputs, layer)
    if uses_tritflow_backend(layer.model):
        validate_attributes(layer)
    return inputs[0]
