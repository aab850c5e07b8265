"""Operators that combine values, and so become layers: convolutions, dense layers and pools."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tritflow.modelfile.onnx_graph import MAX_TENSOR_VALUES, OnnxNode
from tritflow.modelfile.operators.movement import get_axes, require_size_limit
from tritflow.modelfile.operators.pointwise import broadcast_along_axis
from tritflow.modelfile.operators.quantisers import MAX_INT32
from tritflow.modelfile.symbolic import layers
from tritflow.modelfile.symbolic.exact import to_exact
from tritflow.modelfile.symbolic.linear import apply_dense
from tritflow.modelfile.symbolic.normalisation import (
    broadcast_constants,
    prefers_channels_last,
    view_as_nchw,
)
from tritflow.modelfile.symbolic.tensor import SymbolicTensor
from tritflow_common.errors import TritflowError
from tritflow_ir.ops import POINTWISE, Window

_MAX_WINDOW_SIZE = 2**16


def _to_pair(values: Sequence[int] | np.ndarray, fill: int) -> tuple[int, int]:
    rows, columns = (fill, *values) if len(values) == 1 else values
    return int(rows), int(columns)


def _parse_padding(
    node: OnnxNode, kernel: tuple[int, int], stride: tuple[int, int], sizes: Sequence[int]
) -> tuple[int, int, int, int]:
    auto_pad = node.attributes.get("auto_pad", "NOTSET")
    if auto_pad.startswith("SAME"):
        total = np.maximum(np.subtract(kernel, 1) - np.subtract(sizes, 1) % stride, 0)
        before = (total + (auto_pad == "SAME_LOWER")) // 2
        return (*_to_pair(before, 0), *_to_pair(total - before, 0))
    pads = node.attributes.get("pads", (0, 0, 0, 0))
    return (*_to_pair(pads[: len(pads) // 2], 0), *_to_pair(pads[len(pads) // 2 :], 0))


def _parse_window(node: OnnxNode, kernel: tuple[int, int], sizes: Sequence[int]) -> Window:
    stride = _to_pair(node.attributes.get("strides", (1, 1)), 1)
    padding = _parse_padding(node, kernel, stride, sizes)
    before, after = padding[:2], padding[2:]
    if node.attributes.get("ceil_mode"):
        last_start = np.add(sizes, before) + after - kernel
        overhang = -last_start % stride
        starts_inside = last_start + overhang < np.add(sizes, before)
        after = _to_pair(after + overhang * starts_inside, 0)
    window = Window(kernel, stride, (*before, *after))
    if min(*stride, *kernel) < 1 or max(*stride, *kernel, *window.padding) > _MAX_WINDOW_SIZE:
        raise TritflowError(f"expected sizes from 1 to {_MAX_WINDOW_SIZE:,}, got {window!r}")
    return window


def _expand_weights(node: OnnxNode, weights: np.ndarray, group_count: int) -> np.ndarray:
    """Write dilation and groups out with zero weights."""
    outputs, rows, columns, inputs = weights.shape
    down, across = _to_pair(node.attributes.get("dilations", (1, 1)), 1)
    shape = outputs, (rows - 1) * down + 1, (columns - 1) * across + 1, inputs * group_count
    expanded = np.zeros(require_size_limit(shape, MAX_TENSOR_VALUES), weights.dtype)
    for group, members in enumerate(np.split(np.arange(outputs), group_count)):
        channels = slice(group * inputs, (group + 1) * inputs)
        expanded[members, ::down, ::across, channels] = weights[members]
    return expanded


def _import_conv(
    tensor: SymbolicTensor, node: OnnxNode, weights: np.ndarray, bias: np.ndarray | None = None
) -> None:
    weights = weights if node.channels_last else np.moveaxis(weights, 1, -1)
    weights = weights[:, None] if weights.ndim == 3 else weights
    group_count = node.attributes.get("group", 1)
    with view_as_nchw(tensor, node.channels_last):
        channel_count = tensor.layout.shape[1]
        if (input_count := weights.shape[3] * group_count) != channel_count:
            raise TritflowError(f"weights: expected {channel_count} inputs, got {input_count}")
        depthwise = 1 < group_count == channel_count == len(weights)
        weights = _expand_weights(node, weights, 1 if depthwise else group_count)
        window = _parse_window(node, _to_pair(weights.shape[1:3], 1), tensor.layout.shape[2:])
        layers.apply_convolution(tensor, weights, window, depthwise=depthwise)
        if bias is not None:
            tensor.apply_affine(offset=broadcast_along_axis(tensor, 1, bias)[0])


def _import_mat_mul(tensor: SymbolicTensor, node: OnnxNode, matrix: np.ndarray) -> None:
    *leading, input_count = tensor.layout.shape
    if matrix.ndim != 2 or len(matrix) != input_count:
        raise TritflowError(f"weights: expected shape ({input_count}, N), got {matrix.shape}")
    if math.prod(leading) == 1:
        apply_dense(tensor, matrix.T)
        tensor.layout = tensor.layout.reshape(*leading, -1)
        return
    if len(leading) == 1:  # TensorFlow flattens the pixels into the first axis.
        is_whole_map = tensor.layout.shape == (math.prod(tensor.shape[:2]), tensor.channel_count)
        pixel_shape = tensor.shape[:2] if is_whole_map else leading
        tensor.layout = tensor.layout.reshape(1, *pixel_shape, input_count)
    with view_as_nchw(tensor, channels_last=True):
        layers.apply_convolution(tensor, matrix.T[:, None, None], POINTWISE)
    tensor.layout = tensor.layout.reshape(*leading, -1)


def _import_gemm(
    tensor: SymbolicTensor, node: OnnxNode, matrix: np.ndarray, bias: np.ndarray | None = None
) -> None:
    tensor.layout = tensor.layout.T if node.attributes.get("transA") else tensor.layout
    _import_mat_mul(tensor, node, matrix.T if node.attributes.get("transB") else matrix)
    alpha, beta = (to_exact(node.attributes.get(key, 1)) for key in ("alpha", "beta"))
    tensor.apply_affine(alpha, 0 if bias is None else broadcast_constants(tensor, bias)[0] * beta)


def _import_pool(tensor: SymbolicTensor, node: OnnxNode) -> None:
    if set(node.attributes.get("dilations", ())) - {1}:
        raise TritflowError(f"dilations: expected 1, got {node.attributes['dilations']}")
    with view_as_nchw(tensor, node.channels_last):
        kernel, sizes = _to_pair(node.attributes["kernel_shape"], 1), tensor.layout.shape[2:]
        window = _parse_window(node, kernel, sizes)
        if node.op != "AveragePool":
            layers.apply_pool(tensor, window, is_max=True)
        elif node.attributes.get("count_include_pad"):
            padding = _parse_padding(node, kernel, window.stride, sizes)
            layers.apply_average_pool(tensor, window, counted_padding=padding)
        else:
            layers.apply_average_pool(tensor, window, counted_padding=(0, 0, 0, 0))


def _import_quant_avg_pool(tensor: SymbolicTensor, node: OnnxNode) -> None:
    """FINN's pool shifts each window's sum right, from its widest possible value to `obits`."""
    kernel, stride, input_bits, output_bits = (
        node.attributes[key] for key in ("kernel", "stride", "ibits", "obits")
    )
    if not (1 <= input_bits <= 32 and 1 <= output_bits <= 32):
        raise TritflowError(f"ibits, obits: expected 1 to 32, got {input_bits}, {output_bits}")
    with view_as_nchw(tensor, node.attributes.get("data_layout") == "NHWC"):
        layers.apply_pool(tensor, Window((kernel, kernel), (stride, stride)), is_max=False)
    sum_bits = ((2**input_bits - 1) * kernel**2).bit_length()
    tensor.round("ROUND", -MAX_INT32, MAX_INT32)
    tensor.divide(to_exact(2 ** max(0, sum_bits - output_bits)))
    tensor.round("FLOOR", -MAX_INT32, MAX_INT32)


def _import_reduction(
    tensor: SymbolicTensor, node: OnnxNode, axes: np.ndarray | None = None
) -> None:
    rank, size = tensor.layout.ndim, tensor.layout.size
    if node.op.startswith("Global"):
        reduced_axes = tuple(range(2, rank))
    else:
        reduced_axes = get_axes(node, axes) or ()
        if not reduced_axes and node.attributes.get("noop_with_empty_axes"):
            return
    reduced_axes = reduced_axes or tuple(range(rank))
    layers.apply_reduction(tensor, reduced_axes, is_max="Max" in node.op)
    if node.op in ("ReduceMean", "GlobalAveragePool"):
        tensor.apply_affine(to_exact(tensor.layout.size) / size)
    if not node.attributes.get("keepdims", 1):
        tensor.layout = tensor.layout.squeeze(reduced_axes)


def _import_pad(
    tensor: SymbolicTensor, node: OnnxNode, pads: Any = None, value: Any = None, axes: Any = None
) -> None:
    if (mode := node.attributes.get("mode", "constant")) != "constant":
        raise TritflowError(f"mode: expected constant, got {mode}; use padding_mode='zeros'")
    widths = np.zeros((2, tensor.layout.ndim), np.int64)
    padded_axes = slice(None) if axes is None else axes
    widths[:, padded_axes] = np.reshape(node.attributes.get("pads", pads), (2, -1))
    crops = np.maximum(-widths, 0)
    starts, ends = crops[0].tolist(), np.subtract(tensor.layout.shape, crops[1]).tolist()
    tensor.layout = tensor.layout[tuple(map(slice, starts, ends, strict=True))]
    widths = np.maximum(widths, 0)
    if not widths.any():
        return
    if widths[:, 0].any():
        raise TritflowError(f"pads: expected none on the batch axis, got {widths[:, 0]}")
    value = to_exact(node.attributes.get("value", 0) if value is None else value).ravel()
    channels_last = prefers_channels_last(tensor)
    has_input_geometry = tensor.has_input_geometry
    channel_axis = -1 if channels_last else 1
    before, after = np.delete(widths, [0, channel_axis], axis=1)
    with view_as_nchw(tensor, channels_last):
        if widths[:, channel_axis].any():
            channel_count, (first, last) = tensor.layout.shape[1], widths[:, channel_axis]
            shape = require_size_limit([first + channel_count + last, channel_count])
            tensor.apply_affine(offset=-value)
            layers.apply_convolution(
                tensor, np.eye(shape[0], channel_count, -first)[:, None, None], POINTWISE
            )
            tensor.apply_affine(offset=value)
        if before.any() or after.any():
            layers.apply_padding(tensor, (*_to_pair(before, 0), *_to_pair(after, 0)), value)
    tensor.has_input_geometry = has_input_geometry  # Any axis can be padded, so none is ruled out.


LAYER_IMPORTERS: dict[str, Callable[..., None]] = {
    "Conv": _import_conv,
    "MatMul": _import_mat_mul,
    "Gemm": _import_gemm,
    "Pad": _import_pad,
    "QuantAvgPool2d": _import_quant_avg_pool,
    **dict.fromkeys(("AveragePool", "MaxPool", "MaxPoolNHWC"), _import_pool),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), _import_reduction),
    **dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax"), _import_reduction),
}
