"""A `Network` as a QONNX graph in integer units, which float32 execution gets exactly right."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx

from tritflow.modelfile.onnx_builder import OnnxBuilder, OnnxTensor
from tritflow.modelfile.record import get_weights_name
from tritflow.modelfile.symbolic.fitting import find_boundary_points
from tritflow_ir import ops
from tritflow_ir.activations import Requantiser, Thresholds, find_thresholds
from tritflow_ir.graph import TypedNode
from tritflow_ir.network import Network
from tritflow_ir.quantiser import ROUNDERS, InputQuantiser
from tritflow_ir.types import Bounds, Shape

_MIN_BIAS_BITS = 23
_MAX_EXPORTED_THRESHOLDS = 2**12


class _Context(NamedTuple):
    """A node to write. The builder's current tensor is the first of `operands`."""

    builder: OnnxBuilder
    node: TypedNode
    node_index: int
    operands: list[OnnxTensor]

    @property
    def output_dims(self) -> tuple[int, ...]:
        return _get_nchw_dims(self.node.output_shape)

    def select_map(self, operand_index: int = 0) -> None:
        """Make an operand current, as NCHW even if a dense layer left it flat."""
        self.builder.current = self.operands[operand_index]
        self.builder.append_reshape(_get_nchw_dims(self.node.input_types[operand_index].shape))


def write_graph(network: Network) -> onnx.ModelProto:
    builder = OnnxBuilder(_get_nchw_dims(network.input_shape))
    _write_input_quantiser(builder, network.quantiser)
    tensors = [builder.current]
    for index, node in enumerate(network.traces):
        context = _Context(builder, node, index, [tensors[tensor] for tensor in node.inputs])
        builder.current = context.operands[0]
        divisor = _WRITERS[type(node.layer)](node.layer, context)
        _write_activation(builder, node, divisor or 1)
        tensors.append(builder.current)
    shape = network.traces[-1].output_shape
    _write_flatten(builder, shape, channels_last=not network.channels_first_output)
    builder.append_affine(network.output_scale, network.output_offset)
    return builder.build_model()


def _get_nchw_dims(shape: Shape) -> tuple[int, ...]:
    return 1, shape.channels, shape.rows, shape.columns


def _write_input_quantiser(builder: OnnxBuilder, quantiser: InputQuantiser) -> None:
    for name, constant in quantiser.list_steps():
        if name == "MultiThreshold":
            builder.append_thresholds(np.array(constant), 0)
        elif name == "Round":
            builder.append_node(name)
        else:
            builder.append_node(name, builder.add_channel_constant(constant))
    if quantiser.bipolar:
        builder.append_node("BipolarQuant", builder.add_constant(1))
    else:
        builder.append_rounding(quantiser.rounding, quantiser.low, quantiser.high)


def _write_flatten(builder: OnnxBuilder, shape: Shape, *, channels_last: bool) -> None:
    if len(builder.current.shape) == 4:
        if channels_last and 1 < shape.channels < shape.size:
            builder.append_node("Transpose", shape=(1, *shape), perm=[0, 2, 3, 1])
        builder.append_node("Flatten", shape=(1, shape.size), axis=1)


def _add_parameters(
    layer: ops.WeightedOperation, weights: np.ndarray, context: _Context
) -> tuple[str, str]:
    weight_bits = max(2, layer.weight_type.bit_width)
    bias_bits = max(_MIN_BIAS_BITS, int(np.abs(layer.bias).max()).bit_length() + 1)
    name = get_weights_name(context.node_index)
    return (
        context.builder.add_integer_constant(weights, weight_bits, name),
        context.builder.add_integer_constant(layer.bias, bias_bits),
    )


def _write_dense(layer: ops.Dense, context: _Context) -> None:
    matrix = np.moveaxis(layer.weights, 3, 1).reshape(len(layer.weights), -1)
    builder, parameters = context.builder, _add_parameters(layer, matrix, context)
    _write_flatten(builder, context.node.input_shape, channels_last=False)
    builder.append_node("Gemm", *parameters, shape=(1, len(matrix)), transB=1)
    builder.append_affine(1, _get_float32_error(layer.bias))


def _write_conv(layer: ops.Conv, context: _Context) -> None:
    builder, window = context.builder, layer.window
    parameters = _add_parameters(layer, np.moveaxis(layer.weights, 3, 1), context)
    context.select_map()
    if layer.pad_value:
        window = _write_padding(builder, window, layer.pad_value)
    builder.append_node(
        "Conv",
        *parameters,
        shape=context.output_dims,
        group=len(layer.weights) if layer.depthwise else 1,
        dilations=(1, 1),
        **_get_window_attributes(window),
    )
    builder.append_affine(1, _get_float32_error(layer.bias))


def _write_max_pool(layer: ops.MaxPool, context: _Context) -> None:
    context.select_map()
    attributes = _get_window_attributes(layer.window)
    context.builder.append_node("MaxPool", shape=context.output_dims, **attributes)


def _write_sum_pool(layer: ops.SumPool, context: _Context) -> int:
    builder = context.builder
    context.select_map()
    window = _write_padding(builder, layer.window, layer.pad_value)
    if window.kernel == builder.current.shape[2:]:
        builder.append_node("GlobalAveragePool", shape=context.output_dims)
    else:
        attributes = _get_window_attributes(window)
        builder.append_node("AveragePool", shape=context.output_dims, **attributes)
    area = math.prod(window.kernel)
    if area.bit_count() == 1:
        return area
    builder.append_affine(area, 0)
    builder.append_rounding("ROUND", -(2**31), 2**31 - 1)  # This undoes the division's error.
    return 1


def _write_add(layer: ops.Add, context: _Context) -> None:
    builder, total = context.builder, None
    for index, multipliers in enumerate(layer.multipliers):
        context.select_map(index)
        builder.append_affine(multipliers, 0)
        if total:
            builder.append_node("Add", total.name)
        total = builder.current


def _write_concat(layer: ops.Concat, context: _Context) -> None:
    builder, names = context.builder, []
    for index in range(len(context.operands)):
        context.select_map(index)
        names.append(builder.current.name)
    builder.current = builder.add_node("Concat", names, context.output_dims, axis=1)


def _write_pixel_multiply(layer: ops.PixelMultiply, context: _Context) -> None:
    context.select_map()
    context.builder.append_affine(1, -layer.zero_point)
    context.builder.append_node("Mul", context.builder.add_constant(layer.factors[None, None]))


def _write_upsample(layer: ops.Upsample, context: _Context) -> None:
    builder = context.builder
    context.select_map()
    builder.append_node(
        "Resize",
        builder.add_constant([0] * 4 + [1] * 4),  # qonnx's executor needs a region of interest.
        builder.add_constant((1, 1, *layer.block)),
        shape=context.output_dims,
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


def _write_depth_to_space(layer: ops.DepthToSpace, context: _Context) -> None:
    """ONNX's own operator has only square blocks."""
    builder, (rows, columns, _) = context.builder, context.node.input_shape
    dims, order = (1, *layer.block, context.output_dims[1], rows, columns), (0, 3, 4, 1, 5, 2)
    builder.append_reshape(dims)
    builder.append_node("Transpose", shape=tuple(dims[axis] for axis in order), perm=order)
    builder.append_reshape(context.output_dims)


# Each leaves the layer's accumulators as the current tensor, divided by any number it returns.
_WRITERS: dict[type, Callable[[Any, _Context], int | None]] = {
    ops.Conv: _write_conv,
    ops.Dense: _write_dense,
    ops.MaxPool: _write_max_pool,
    ops.SumPool: _write_sum_pool,
    ops.Add: _write_add,
    ops.Concat: _write_concat,
    ops.PixelMultiply: _write_pixel_multiply,
    ops.Upsample: _write_upsample,
    ops.DepthToSpace: _write_depth_to_space,
}


def _get_window_attributes(window: ops.Window) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.stride, "pads": window.padding}


def _write_padding(builder: OnnxBuilder, window: ops.Window, value: int) -> ops.Window:
    """Return the window without its padding."""
    top, left, bottom, right = window.padding
    if any(window.padding):
        _, channels, rows, columns = builder.current.shape
        pads = builder.add_constant((0, 0, top, left, 0, 0, bottom, right), dtype=np.int64)
        shape = 1, channels, rows + top + bottom, columns + left + right
        builder.append_node("Pad", pads, builder.add_constant(value), shape=shape)
    return ops.Window(window.kernel, window.stride)


def _write_activation(builder: OnnxBuilder, node: TypedNode, divisor: int) -> None:
    activation, bounds = node.layer.activation, node.accumulator_bounds
    if isinstance(activation, Requantiser) and not _is_exact_in_float32(activation, bounds):
        activation = find_thresholds(activation, bounds)
    if isinstance(activation, Requantiser):
        power = 2.0**activation.shift
        builder.append_affine(activation.multiplier * divisor / power, activation.offset / power)
        builder.append_rounding(activation.rounding, activation.low, activation.high)
    elif isinstance(activation, Thresholds):
        table = activation.thresholds
        origin = (table[:, 0] - _get_float32_error(table[:, 0])) * _get_float32_error(table).any()
        builder.append_affine(activation.direction * divisor, -origin)
        builder.append_thresholds(table - origin[:, None], activation.low)
    else:
        builder.append_affine(divisor, 0)


def _get_float32_error(integers: np.ndarray) -> np.ndarray:
    return integers - integers.astype(np.float32).astype(np.int64)


def _is_exact_in_float32(requantiser: Requantiser, accumulators: Bounds) -> bool:
    """Return whether Mul, Add and Quant give its result, in float32 and in real numbers alike."""
    low, high, power = requantiser.low, requantiser.high, 2.0**requantiser.shift
    max_total = (np.abs(requantiser.offset) + (max(-low, high) + 1) * power).max()
    constants = np.stack([requantiser.multiplier, requantiser.offset])
    has_exact_constants = not _get_float32_error(constants).any()
    if has_exact_constants and max_total <= 2**24:
        return True
    if np.ptp(requantiser(np.stack(accumulators))) >= _MAX_EXPORTED_THRESHOLDS:
        return True  # Wide outputs have no other form; the file's record keeps them exact.
    points = find_boundary_points(requantiser, accumulators)
    scale, offset = (constants / power).astype(np.float32)
    rounded = ROUNDERS[requantiser.rounding](
        np.clip(points.astype(np.float32) * scale + offset, low, high)
    )
    return has_exact_constants and np.array_equal(rounded, requantiser(points))
