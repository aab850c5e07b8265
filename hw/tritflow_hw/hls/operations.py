"""Converts each integer operation to hls4ml layers.

Convolutions and dense layers are hls4ml's own. Every type is the narrowest that represents the
layer's bounds; partial sums may wrap around.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tritflow_hw.hls import extension
from tritflow_hw.hls.channel_groups import ChannelSlice
from tritflow_hw.hls.extension import get_integer_type, get_signed_array_width
from tritflow_ir.activations import Requantiser
from tritflow_ir.graph import TypedNode
from tritflow_ir.ops import (
    POINTWISE,
    Add,
    Concat,
    Conv,
    Dense,
    DepthToSpace,
    MaxPool,
    Operation,
    PixelMultiply,
    SumPool,
    Upsample,
    Window,
)
from tritflow_ir.types import Shape

_MAX_UNROLLED_WEIGHTS = 4096  # The largest array that hls4ml's script lets Vitis partition.

LayerSpec = dict[str, Any]  # A layer's attributes; "settings" goes into the configuration.


def convert_node(trace: TypedNode) -> Iterator[LayerSpec]:
    """Yield a chain of layers. The first reads the node's inputs."""
    yield from _CONVERTERS[type(trace.layer)](trace.layer, trace)
    if trace.layer.activation:
        yield _convert_activation(trace) | create_result_settings(trace.output_bounds)


def to_dimensions(shape: Shape) -> list[int]:
    return list(map(int, shape))


def create_result_settings(bounds: Any) -> LayerSpec:
    return {"settings": {"Precision": {"result": get_integer_type(bounds)}}}


def create_extension_spec(
    function: str, operation: Operation | None, shape: Shape, output: Shape, **constants: Any
) -> LayerSpec:
    return {
        "class_name": extension.TritflowLayer.__name__,
        "function": function,
        "operation": operation,
        "output_shape": to_dimensions(output),
        "constants": shape._asdict() | constants,
    }


def _create_weight_settings(layer: Conv | Dense, trace: TypedNode) -> LayerSpec:
    # hls4ml adds and subtracts for ap_int<2>, and would read a weight of -2 there as +1.
    is_ternary = layer.weight_type.max_magnitude <= 1
    weight_bits = 2 if is_ternary else max(3, get_signed_array_width(layer.weights))
    types = {"weight": f"ap_int<{weight_bits}>", "bias": get_integer_type(layer.bias)}
    types |= dict.fromkeys(("accum", "result"), get_integer_type(trace.accumulator_bounds))
    settings: LayerSpec = {"Precision": types}
    if layer.weights.size > _MAX_UNROLLED_WEIGHTS and not getattr(layer, "depthwise", False):
        fan_in, min_reuse = layer.weights[0].size, layer.weights.size / _MAX_UNROLLED_WEIGHTS
        divisors = (n for n in range(1, fan_in) if n >= min_reuse and fan_in % n == 0)
        settings |= {"Strategy": "Resource", "ReuseFactor": next(divisors, fan_in)}
    return {"bias_data": layer.bias, "settings": settings}


def _convert_padding(window: Window, value: int, trace: TypedNode) -> tuple[LayerSpec, Shape]:
    border = Window((1, 1), padding=window.padding)
    shape = Shape(*border.get_output_size(trace.input_shape), trace.input_shape.channels)
    sides = dict(zip(("top", "left", "bottom", "right"), window.padding, strict=True))
    ones = np.ones((shape.channels, 1, 1, 1), np.int64)
    operation = Conv(
        name="pad",
        weights=ones,
        bias=0 * ones.ravel(),
        window=border,
        depthwise=True,
        pad_value=value,
    )
    spec = create_extension_spec("pad", operation, trace.input_shape, shape, value=value, **sides)
    return spec | create_result_settings([*np.ravel(trace.input_bounds), value]), shape


def _convert_dense(layer: Dense, trace: TypedNode) -> Iterator[LayerSpec]:
    matrix = layer.weights.reshape(len(layer.weights), -1).T
    sizes = {"n_in": len(matrix), "n_out": len(layer.weights)}
    settings = _create_weight_settings(layer, trace)
    yield {"class_name": "Dense", "weight_data": matrix} | sizes | settings


def _convert_convolution(layer: Conv, trace: TypedNode) -> Iterator[LayerSpec]:
    window, weights, shape = layer.window, layer.weights, trace.input_shape
    pointwise = window.kernel == (1, 1) and not layer.depthwise
    if window.kernel[0] == 1 and not pointwise and (layer.depthwise or window.stride[0] > 1):
        # hls4ml's one-row kernels ignore the vertical stride, and its depthwise one declares
        # an empty array. A second row of zero weights avoids both.
        top, left, bottom, right = window.padding
        window = Window((2, window.kernel[1]), window.stride, (top, left, bottom + 1, right))
        weights = np.pad(weights, ((0, 0), (0, 1), (0, 0), (0, 0)))
    if layer.pad_value and any(layer.window.padding):
        spec, shape = _convert_padding(window, layer.pad_value, trace)
        window = replace(window, padding=(0, 0, 0, 0))
        yield spec
    sizes = {
        ("in_height", "in_width", "n_chan"): shape,
        ("out_height", "out_width", "n_filt"): trace.output_shape,
        ("filt_height", "filt_width"): window.kernel,
        ("stride_height", "stride_width"): window.stride,
        ("pad_top", "pad_left", "pad_bottom", "pad_right"): window.padding,
    }
    spec = {
        key: int(value)
        for keys, values in sizes.items()
        for key, value in zip(keys, values, strict=True)
    }
    if layer.depthwise:
        spec |= {"class_name": "DepthwiseConv2D", "depthwise_data": weights.transpose(1, 2, 0, 3)}
    else:
        spec |= {"class_name": "Conv2D", "weight_data": weights.transpose(1, 2, 3, 0)}
    yield spec | {"data_format": "channels_last"} | _create_weight_settings(layer, trace)


def _convert_pool(layer: MaxPool | SumPool, trace: TypedNode) -> Iterator[LayerSpec]:
    window, shape, is_max = layer.window, trace.input_shape, isinstance(layer, MaxPool)
    if window == POINTWISE and layer.activation:
        return
    if any(window.padding):
        value = layer.pad_value if isinstance(layer, SumPool) else int(trace.input_bounds.low.min())
        spec, shape = _convert_padding(window, value, trace)
        # A max pool's own operation includes the padding, so this layer has none to read back.
        yield spec | {"operation": None} if is_max else spec
    sizes = {"kernel": window.kernel, "stride": window.stride, "out": trace.output_shape}
    constants = {
        f"{key}_{axis}": pair[index]
        for key, pair in sizes.items()
        for index, axis in enumerate(("rows", "columns"))
    }
    unpadded = Window(window.kernel, window.stride)
    operation = replace(layer, window=window if is_max else unpadded, activation=None)
    spec = create_extension_spec(
        "pool", operation, shape, trace.output_shape, largest=is_max, **constants
    )
    yield spec | create_result_settings(trace.accumulator_bounds)


def _convert_add(layer: Add, trace: TypedNode) -> Iterator[LayerSpec]:
    yield _create_operation_spec("add", trace, multipliers=layer.multipliers)


def _convert_concat(layer: Concat, trace: TypedNode) -> Iterator[LayerSpec]:
    yield _create_operation_spec("concatenate", trace)


def _convert_slice(layer: ChannelSlice, trace: TypedNode) -> Iterator[LayerSpec]:
    """`from_hls4ml` reads this layer by its constants, as no back end has the operation."""
    yield _create_operation_spec("slice", trace, start=layer.start) | {"operation": None}


def _convert_pixel_multiply(layer: PixelMultiply, trace: TypedNode) -> Iterator[LayerSpec]:
    yield _create_operation_spec(
        "multiply", trace, factors=layer.factors, zero_point=layer.zero_point
    )


def _convert_expansion(layer: Upsample | DepthToSpace, trace: TypedNode) -> Iterator[LayerSpec]:
    sizes = dict(zip(("block_rows", "block_columns"), layer.block, strict=True))
    yield _create_operation_spec("expand", trace, replicates=isinstance(layer, Upsample), **sizes)


def _create_operation_spec(function: str, trace: TypedNode, **constants: Any) -> LayerSpec:
    operation = replace(trace.layer, activation=None)
    spec = create_extension_spec(
        function, operation, trace.input_shape, trace.output_shape, **constants
    )
    return spec | create_result_settings(trace.accumulator_bounds)


def _convert_activation(trace: TypedNode) -> LayerSpec:
    activation, shape = trace.layer.activation, trace.output_shape
    assert activation
    operation = MaxPool(name="activation", window=POINTWISE, activation=activation)
    if not isinstance(activation, Requantiser):
        constants = {"steps": activation.thresholds.shape[1], **vars(activation)}
        return create_extension_spec("threshold", operation, shape, shape, **constants)
    increment, special_increment = activation.get_rounding_increments()
    scaled_bounds = np.stack(trace.accumulator_bounds) * activation.multiplier + activation.offset
    return create_extension_spec(
        "requantise",
        operation,
        shape,
        shape,
        total_bits=get_signed_array_width(
            [*scaled_bounds, *(scaled_bounds + (1 << activation.shift)), 1 << activation.shift]
        ),
        ties_to_even=activation.rounding == "ROUND",
        low=activation.low,
        high=activation.high,
        multiplier=activation.multiplier,
        offset=activation.offset,
        shift=activation.shift,
        increment=increment,
        special_increment=special_increment,
    )


_CONVERTERS: dict[type[Operation], Callable[[Any, TypedNode], Iterator[LayerSpec]]] = {
    Conv: _convert_convolution,
    Dense: _convert_dense,
    MaxPool: _convert_pool,
    SumPool: _convert_pool,
    Add: _convert_add,
    Concat: _convert_concat,
    ChannelSlice: _convert_slice,
    PixelMultiply: _convert_pixel_multiply,
    Upsample: _convert_expansion,
    DepthToSpace: _convert_expansion,
}
