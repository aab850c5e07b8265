"""Converts an integer model that Tritflow trained to the starting point of another run."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tritflow.training.architecture import (
    PRESETS,
    TERNARY_BITS,
    Architecture,
    Precision,
    load_architecture,
)
from tritflow.training.record import read_training_record
from tritflow.training.source_builder import SourceBuilder, Value
from tritflow.training.starting_point import SourceLayer, StartingPoint
from tritflow_common.errors import TritflowError, add_error_context
from tritflow_ir.activations import Requantiser
from tritflow_ir.graph import TypedNode, list_consumers
from tritflow_ir.network import Network
from tritflow_ir.ops import Add, Conv, Dense, MaxPool, SumPool, WeightedOperation, Window
from tritflow_ir.types import Integers, Shape


def recover_architecture(network: Network) -> Architecture:
    """Return the training settings of `network`. Its layers come from `convert_network`."""
    if (record := read_training_record(network.metadata)) is None:
        raise TritflowError(
            "init: expected a model that Tritflow trained, got one with no training record; "
            "for a float PyTorch model, use tritflow.ternarise"
        )
    multipliers = np.concatenate(
        [[1]]
        + [
            layer.activation.multiplier
            for layer in network.layers
            if isinstance(layer.activation, Requantiser)
        ]
    )
    odd_parts = multipliers // np.maximum(multipliers & -multipliers, 1)
    settings = (
        load_architecture(record.arch)
        if record.arch in PRESETS
        else Architecture(name=record.arch, blocks=())
    )
    multiplier_bits = 1 if record.requant == "shift" else max(2, int(odd_parts.max()).bit_length())
    return replace(settings, blocks=(), distil=False, multiplier_bits=multiplier_bits)


def convert_network(network: Network, shape: Shape, classes: Sequence[str]) -> StartingPoint:
    """Return the layers of `network` for frames of `shape`, with a logit for each of `classes`."""
    if shape.channels != network.input_shape.channels:
        raise TritflowError(
            f"init: expected frames of {network.input_shape.channels} channels, like the "
            f"model's, got {shape.channels}"
        )
    builder, consumers = SourceBuilder(shape), list_consumers(network.nodes)
    values = [builder.input]
    for node, trace in zip(network.nodes, network.traces, strict=True):
        with add_error_context(f"init: layer '{node.layer.name}'"):
            value = _convert_node(builder, trace, [values[index] for index in node.inputs])
        values.append(value._replace(is_shared=len(consumers[len(values)]) > 1))
    layers, dense = builder.finish(values[-1].apply_affine(network.output_scale), "init")
    return StartingPoint(
        layers=layers,
        dense=_select_classes(dense, network.classes, classes),
        quantiser=network.quantiser,
        is_quantised=True,
        new_classes=tuple(i for i, name in enumerate(classes) if name not in network.classes),
    )


def _convert_node(builder: SourceBuilder, trace: TypedNode, inputs: list[Value]) -> Value:
    layer, value, activation = trace.layer, inputs[0], trace.layer.activation
    scale: Tensor | float = 1
    offset: Tensor | float = 0
    if isinstance(activation, Requantiser):
        scale = _to_tensor(activation.multiplier / 2.0**activation.shift)
        offset = _to_tensor(activation.offset / 2.0**activation.shift)
    elif activation is not None:
        raise TritflowError("expected a requantiser, got thresholds")

    if isinstance(layer, Conv | Dense):
        value = _convert_weighted_layer(builder, trace, layer, value).apply_affine(scale, offset)
    elif isinstance(layer, Add) and len(inputs) == 2:
        gains = _to_tensor(layer.multipliers) * scale
        first, second = map(Value.apply_affine, inputs, gains, strict=True)
        value = builder.add(layer.name, first, second).apply_affine(offset=offset)
    elif isinstance(layer, SumPool | MaxPool):
        window, is_max = layer.window, isinstance(layer, MaxPool)
        area = 1 if is_max else math.prod(window.kernel)
        if window.kernel == trace.input_shape[:2] and not any(window.padding):
            window = Window(builder.get_shape(value)[:2])
        pooled = builder.pool(layer.name, value, window, is_max=is_max)
        return pooled.apply_affine(scale * area, offset)
    else:
        raise TritflowError(f"expected a layer that Tritflow trains, got {layer.describe()}")
    return (
        builder.activate(layer.name, value, activation.high.bit_length()) if activation else value
    )


def _convert_weighted_layer(
    builder: SourceBuilder, trace: TypedNode, layer: WeightedOperation, value: Value
) -> Value:
    weights = _to_tensor(layer.weights).permute(0, 3, 1, 2).contiguous()
    window = layer.window if isinstance(layer, Conv) else Window(layer.weights.shape[1:3])
    weight_bits = max(TERNARY_BITS, layer.weight_type.max_magnitude.bit_length() + 1)
    precision = Precision(weight_bits, sparsity=float((layer.weights == 0).mean()))
    input_size = builder.get_shape(value)[:2]
    is_dense = isinstance(layer, Dense) or (
        window.kernel == trace.input_shape[:2] != (1, 1) and not any(window.padding)
    )
    if is_dense and window.get_output_size(Shape(*input_size, 1)) != (1, 1):
        raise TritflowError(
            f"expected a feature map of {window.kernel}, got {input_size}; "
            "resize the frames to the model's input with --size"
        )
    depthwise = isinstance(layer, Conv) and layer.depthwise
    bias = _to_tensor(layer.bias)
    return builder.convolve(
        layer.name, value, weights, bias, window, precision, depthwise=depthwise
    )


def _select_classes(
    dense: SourceLayer, known_classes: Sequence[str], classes: Sequence[str]
) -> SourceLayer:
    """Keep the weights of each class with a known name. A new class gets another's, for now."""
    rows = [
        known_classes.index(name) if name in known_classes else index % len(dense.weights)
        for index, name in enumerate(classes)
    ]
    weights = dense.weights[rows]
    precision = dense.spec.precision._replace(sparsity=float((weights == 0).float().mean()))
    spec = dense.spec._replace(output=Shape(1, 1, len(classes)), precision=precision)
    return SourceLayer(spec, weights, torch.zeros(len(classes)))


def _to_tensor(values: Integers) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
