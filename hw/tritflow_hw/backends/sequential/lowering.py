"""Lowers each operation of a network to a `Kernel`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from tritflow_hw.backends.sequential.kernel import (
    PADDING,
    Access,
    Kernel,
    KernelGraph,
    StoredTensor,
)
from tritflow_hw.backends.sequential.normalisation import get_directions, normalise_kernel
from tritflow_ir import ops
from tritflow_ir.graph import TypedNode
from tritflow_ir.network import Network
from tritflow_ir.ops.window import POINTWISE, Window
from tritflow_ir.types import Bounds, Integers, Shape, TensorType

_MIN_ROWS_TO_SPLIT = 3

_Fields = dict[str, Any]


def lower_network(network: Network, *, split_pools: bool) -> KernelGraph:
    """With `split_pools`, a pool over all rows first reduces each row, which can then be freed."""
    types = [network.input_type, *(node.output_type for node in network.traces)]
    kernels: list[Kernel] = []

    def add_tensor(shape: Shape, bounds: Bounds) -> int:
        types.append(TensorType(shape, bounds))
        return len(types) - 1

    for index, node in enumerate(network.traces):
        if split_pools and can_split_pool(node):
            row_node, node = _split_pool(node, len(types))
            row_tensor = add_tensor(*row_node.output_type)
            kernels.append(_lower_node(row_node, index, row_tensor))
        kernel = _lower_node(node, index, index + 1)
        if kernel.is_maximum and (get_directions(kernel) < 0).any():
            maxima = add_tensor(kernel.shape, kernel.bounds)
            kernels.append(replace(kernel, output=maxima, activation=None))
            copy = _lower_window(maxima, kernel.shape, POINTWISE)
            kernel = replace(kernel, **copy, is_maximum=False)
        kernels.append(kernel)

    last = kernels[-1]
    if last.activation is None and last.shape[:2] == (1, 1) and not last.is_depthwise:
        kernels[-1] = replace(last, output=None)
    else:
        kernels.append(_create_output_kernel(network))
    kernels = list(map(normalise_kernel, kernels))
    tensors = [_encode_tensor(index, types[index], kernels) for index in range(len(types))]
    return KernelGraph(tuple(kernels), tuple(tensors))


def can_split_pool(node: TypedNode) -> bool:
    return (
        isinstance(node.layer, ops.SumPool | ops.MaxPool)
        and not any(node.layer.window.padding)
        and node.layer.window.kernel[0] == node.input_shape.rows >= _MIN_ROWS_TO_SPLIT
        and node.layer.window.kernel[1] > 1
    )


def _split_pool(node: TypedNode, row_tensor: int) -> tuple[TypedNode, TypedNode]:
    layer = node.layer
    assert isinstance(layer, ops.SumPool | ops.MaxPool)
    row_count, column_count = layer.window.kernel
    row_window = Window((1, column_count), (1, layer.window.stride[1]))
    row_layer = replace(layer, window=row_window, activation=None)
    row_type = row_layer.infer_accumulator_type(node.input_types)
    row_node = TypedNode(row_layer, node.inputs, node.input_types, row_type.bounds, row_type)
    column_layer = replace(layer, window=Window((row_count, 1)))
    return row_node, node._replace(
        layer=column_layer, inputs=(row_tensor,), input_types=(row_type,)
    )


def _encode_tensor(index: int, tensor_type: TensorType, kernels: Sequence[Kernel]) -> StoredTensor:
    """The codes cover the padding values of every reader."""
    values = [0, int(tensor_type.bounds.low.min()), int(tensor_type.bounds.high.max())]
    values += [kernel.pad_value or 0 for kernel in kernels if kernel.source == index]
    return StoredTensor(Shape(*map(int, tensor_type.shape)), min(values), max(values) - min(values))


def _lower_node(node: TypedNode, node_index: int, output: int) -> Kernel:
    fields = _LOWERINGS[type(node.layer)](node)
    fields.setdefault("bias", np.zeros(node.output_shape.channels, int))
    return Kernel(
        node_index=node_index,
        output=output,
        bounds=node.accumulator_bounds,
        activation=node.layer.activation,
        **fields,
    )


def _lower_window(tensor: int, shape: Shape, window: Window, channel_count: int = 0) -> _Fields:
    """Return a sum over `window`: of `channel_count` channels, or depthwise if that is 0."""
    accesses = []
    for axis, output_size in enumerate(window.get_output_size(shape)):
        stride = window.stride[axis]
        starts = np.arange(output_size) * stride - window.padding[axis]
        taps = np.add.outer(np.arange(window.kernel[axis]), starts)
        taps[(taps < 0) | (taps >= shape[axis])] = PADDING
        accesses.append(
            tuple(Access(tensor, indices, phase=tap % stride) for tap, indices in enumerate(taps))
        )
    patch = np.indices((*window.kernel, channel_count or 1)).reshape(3, -1).T
    return {
        "row_accesses": accesses[0],
        "column_accesses": accesses[1],
        "patch": patch,
        "weights": np.ones((shape.channels, math.prod(window.kernel)), int),
        "is_depthwise": not channel_count,
        "column_stride": Fraction(window.stride[1]),
    }


def _lower_weighted(node: TypedNode) -> _Fields:
    layer, shape = node.layer, node.input_shape
    assert isinstance(layer, ops.Conv | ops.Dense)
    fields: _Fields = {"weights": layer.weights.reshape(len(layer.bias), -1), "bias": layer.bias}
    if isinstance(layer, ops.Dense):
        return _lower_window(node.inputs[0], shape, Window(shape[:2]), shape.channels) | fields
    if any(layer.window.padding):
        fields["pad_value"] = layer.pad_value
    channel_count = 0 if layer.depthwise else shape.channels
    return _lower_window(node.inputs[0], shape, layer.window, channel_count) | fields


def _lower_pool(node: TypedNode) -> _Fields:
    layer = node.layer
    assert isinstance(layer, ops.SumPool | ops.MaxPool)
    fields = _lower_window(node.inputs[0], node.input_shape, layer.window)
    if isinstance(layer, ops.MaxPool):
        return fields | {"is_maximum": layer.window.kernel != (1, 1)}
    return fields | {"pad_value": layer.pad_value if any(layer.window.padding) else None}


def _lower_join(node: TypedNode) -> _Fields:
    rows, columns, channel_count = node.output_shape
    operands = np.arange(len(node.inputs))
    if isinstance(node.layer, ops.Add):
        first_channels, weights = 0 * operands, node.layer.multipliers.T
    else:
        counts = np.array([operand.shape.channels for operand in node.input_types])
        first_channels = counts.cumsum() - counts
        weights = np.equal.outer(operands.repeat(counts), operands).astype(int)
    return {
        "row_accesses": tuple(Access(tensor, np.arange(rows)) for tensor in node.inputs),
        "column_accesses": tuple(Access(tensor, np.arange(columns)) for tensor in node.inputs),
        "patch": np.stack([operands, operands, -first_channels], axis=1),
        "weights": weights.reshape(channel_count, -1),
        "is_depthwise": True,
    }


def _lower_pixel_multiply(node: TypedNode) -> _Fields:
    """Each binary digit of each distinct row of factors is an operand, padded where it is 0."""
    layer, [tensor] = node.layer, node.inputs
    assert isinstance(layer, ops.PixelMultiply)
    patterns, row_patterns = np.unique(layer.factors, axis=0, return_inverse=True)

    def create_access(is_read: Integers) -> Access:
        return Access(tensor, np.where(is_read, np.arange(len(is_read)), PADDING))

    terms = [
        (pattern_index, 1 << bit)
        for pattern_index, pattern in enumerate(patterns)
        for bit in range(int(pattern.max()).bit_length())
        if (pattern >> bit & 1).any()
    ]
    weights = np.tile([weight for _, weight in terms], (node.output_shape.channels, 1))
    return {
        "row_accesses": tuple(create_access(row_patterns == i) for i in range(len(patterns))),
        "column_accesses": tuple(create_access(patterns[i] & weight) for i, weight in terms),
        "patch": np.array([(pattern, term, 0) for term, (pattern, _) in enumerate(terms)]),
        "weights": weights,
        "bias": -layer.zero_point * weights.sum(axis=1),
        "is_depthwise": True,
        "pad_value": layer.zero_point,
    }


def _lower_expansion(node: TypedNode) -> _Fields:
    layer, [tensor] = node.layer, node.inputs
    assert isinstance(layer, ops.Upsample | ops.DepthToSpace)
    rows, columns, channel_count = node.output_shape
    step = channel_count if isinstance(layer, ops.DepthToSpace) else 0
    source_rows, block_rows = np.divmod(np.arange(rows), layer.block[0])
    source_columns, block_columns = np.divmod(np.arange(columns), layer.block[1])
    return {
        "row_accesses": (Access(tensor, source_rows, block_rows * layer.block[1] * step),),
        "column_accesses": (Access(tensor, source_columns, block_columns * step),),
        "patch": np.zeros((1, 3), int),
        "weights": np.ones((channel_count, 1), int),
        "is_depthwise": True,
        "column_stride": Fraction(1, layer.block[1]),
    }


def _create_output_kernel(network: Network) -> Kernel:
    """Return a one-channel copy of the last tensor, whose pixels are in the logits' order."""
    tensor, ((rows, columns, channels), bounds) = len(network.nodes), network.traces[-1].output_type
    if network.channels_first_output:
        channel_offsets, indices = np.divmod(np.arange(channels * rows), rows)
        accesses = Access(tensor, indices, channel_offsets), Access(tensor, np.arange(columns))
    else:
        indices, channel_offsets = np.divmod(np.arange(columns * channels), channels)
        accesses = Access(tensor, np.arange(rows)), Access(tensor, indices, channel_offsets)
    return Kernel(
        node_index=tensor - 1,
        output=None,
        row_accesses=accesses[:1],
        column_accesses=accesses[1:],
        patch=np.zeros((1, 3), int),
        weights=np.ones((1, 1), int),
        bias=np.zeros(1, int),
        bounds=Bounds(bounds.low.min(keepdims=True), bounds.high.max(keepdims=True)),
    )


_LOWERINGS: dict[type[ops.Operation], Callable[[TypedNode], _Fields]] = {
    ops.Conv: _lower_weighted,
    ops.Dense: _lower_weighted,
    ops.SumPool: _lower_pool,
    ops.MaxPool: _lower_pool,
    ops.Add: _lower_join,
    ops.Concat: _lower_join,
    ops.PixelMultiply: _lower_pixel_multiply,
    ops.Upsample: _lower_expansion,
    ops.DepthToSpace: _lower_expansion,
}
