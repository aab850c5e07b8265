"""Lowers each layer to the form that the hardware computes: a kernel over unsigned codes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tritflow_common.errors import TritflowError
from tritflow_hw.arithmetic.requantizer_constants import RequantizerConstants
from tritflow_hw.integers import ceil_div, get_bit_width, get_signed_bit_width
from tritflow_ir.graph import INPUT_TENSOR, TypedNode, list_consumers
from tritflow_ir.network import Network
from tritflow_ir.ops import (
    POINTWISE,
    Add,
    Concat,
    Conv,
    Dense,
    DepthToSpace,
    MaxPool,
    PixelMultiply,
    SumPool,
    Upsample,
    Window,
)
from tritflow_ir.types import Bounds, Integers, get_max_magnitude


class OffsetEncoding(NamedTuple):
    """A value is sent as the code `value - offset`. `max_values` is each channel's largest."""

    offset: int
    bit_width: int
    max_values: Integers


@dataclass(frozen=True, eq=False, kw_only=True)
class LoweredOp:
    """`weights` is outputs x rows x columns x inputs, with one input if `is_channelwise`.

    With no `window`, the weights span the whole feature map and there is one output pixel. Negative
    padding crops the input. `bias` is the value of the accumulators when every input code is zero.

    A join has one kernel row for each operand, and its `input_encoding` is wide enough for all of
    them. Upsampling and multiplication by position are stream transforms before an identity kernel,
    so `input_encoding` is that of their result, and `source_encoding` that of the first input.

    With `reads_sign_bits`, the source is a bipolar input, whose codes are 0 and 2. The kernel reads
    only their upper bit, which `input_encoding` and `pad_code` describe, and its sums are doubled.
    """

    trace: TypedNode
    source_encoding: OffsetEncoding
    input_encoding: OffsetEncoding
    output_encoding: OffsetEncoding
    window: Window | None
    weights: Integers
    bias: Integers
    pad_code: int
    is_channelwise: bool
    is_max_pool: bool
    has_signed_weights: bool
    operand_max_codes: tuple[int, ...]  # Of each operand of a join. Otherwise empty.
    reads_sign_bits: bool = False
    _constants_by_lane_count: dict[int, list[RequantizerConstants]] = field(default_factory=dict)

    @property
    def is_join(self) -> bool:
        return isinstance(self.trace.layer, Add | Concat)

    @property
    def product_count(self) -> int:
        """The products in one frame, including those by zero."""
        return self.weights[0].size * self.trace.output_shape.size

    @cached_property
    def has_unit_weights(self) -> bool:
        return bool((self.weights == 1).all())

    @property
    def expands_input(self) -> bool:
        """Whether padding lengthens a row or a frame, or is longer than the feature map."""
        if self.window is None:
            return False
        leading, trailing = np.reshape(self.window.padding, (2, 2))
        exceeds_kernel = leading + trailing >= self.window.kernel
        return bool((exceeds_kernel | (trailing > self.trace.input_shape[:2])).any())

    def get_channel_grid(self, lane_count: int) -> Integers:
        """Return the output channel of each fold and lane. Unused entries repeat the first fold."""
        channel_count = self.trace.output_shape.channels
        grid = np.arange(ceil_div(channel_count, lane_count) * lane_count).reshape(-1, lane_count)
        return np.where(grid < channel_count, grid, grid[0])

    def get_requantizer_constants(self, lane_count: int) -> list[RequantizerConstants]:
        """Return the constants of each of `lane_count` lanes."""
        if lane_count not in self._constants_by_lane_count:
            self._constants_by_lane_count[lane_count] = [
                RequantizerConstants.from_trace(self.trace, channels)
                for channels in self.get_channel_grid(lane_count).T
            ]
        return self._constants_by_lane_count[lane_count]


class _Kernel(NamedTuple):
    """A layer's accumulation, on values. `pad_value` is None unless padding affects the result."""

    weights: Integers
    bias: Integers
    window: Window | None = None
    pad_value: int | None = None
    is_channelwise: bool = False
    is_max_pool: bool = False
    has_signed_weights: bool = False
    operand_max_codes: tuple[int, ...] = ()


def _lower_dense(layer: Conv | Dense, trace: TypedNode) -> _Kernel:
    is_variable = trace.output_bounds.low != trace.output_bounds.high
    weights = layer.weights * is_variable[:, None, None, None]
    return _Kernel(weights, layer.bias, has_signed_weights=True)


def _lower_conv(layer: Conv, trace: TypedNode) -> _Kernel:
    kernel = _lower_dense(layer, trace)._replace(
        window=layer.window, pad_value=_get_pad_value(layer), is_channelwise=layer.depthwise
    )
    is_slice = np.count_nonzero(kernel.weights, axis=(1, 2, 3)).max() == 1
    return _crop_kernel(kernel, layer.window) if is_slice and kernel.pad_value is None else kernel


def _crop_kernel(kernel: _Kernel, window: Window) -> _Kernel:
    """Replace the kernel's zero borders with negative padding, which needs no line buffers."""
    positions = np.argwhere(kernel.weights.any(axis=(0, 3)))
    (top, left), (bottom, right) = positions.min(axis=0).tolist(), (positions.max(0) + 1).tolist()
    padding = -top, -left, bottom - window.kernel[0], right - window.kernel[1]
    return kernel._replace(
        weights=kernel.weights[:, top:bottom, left:right],
        window=Window((bottom - top, right - left), window.stride, padding),
    )


def _lower_sum_pool(layer: SumPool, trace: TypedNode) -> _Kernel:
    return _create_pool_kernel(layer.window, trace)._replace(pad_value=_get_pad_value(layer))


def _lower_max_pool(layer: MaxPool, trace: TypedNode) -> _Kernel:
    return _create_pool_kernel(layer.window, trace)._replace(is_max_pool=True)


def _lower_to_identity(layer: DepthToSpace | PixelMultiply | Upsample, trace: TypedNode) -> _Kernel:
    return _create_pool_kernel(POINTWISE, trace)


def _create_pool_kernel(window: Window, trace: TypedNode) -> _Kernel:
    channel_count = trace.output_shape.channels
    weights = np.broadcast_to(1, (channel_count, *window.kernel, 1))
    return _Kernel(weights, np.zeros(channel_count, int), window, is_channelwise=True)


def _lower_add(layer: Add, trace: TypedNode) -> _Kernel:
    return _create_join_kernel(layer.multipliers)


def _lower_concat(layer: Concat, trace: TypedNode) -> _Kernel:
    channel_counts = [operand.shape.channels for operand in trace.input_types]
    return _create_join_kernel(np.eye(len(channel_counts), dtype=int).repeat(channel_counts, 1))


def _create_join_kernel(multipliers: Integers) -> _Kernel:
    """`multipliers` is operands x output channels."""
    operand_count, channel_count = multipliers.shape
    return _Kernel(
        multipliers.T[:, :, None, None],
        np.zeros(channel_count, int),
        Window((operand_count, 1)),
        is_channelwise=True,
        has_signed_weights=bool((multipliers < 0).any()),
    )


def _get_pad_value(layer: Conv | SumPool) -> int | None:
    return layer.pad_value if any(layer.window.padding) else None


_LOWERINGS: dict[type, Callable[[Any, TypedNode], _Kernel]] = {
    Add: _lower_add,
    Concat: _lower_concat,
    Conv: _lower_conv,
    Dense: _lower_dense,
    DepthToSpace: _lower_to_identity,
    MaxPool: _lower_max_pool,
    PixelMultiply: _lower_to_identity,
    SumPool: _lower_sum_pool,
    Upsample: _lower_to_identity,
}


def lower_graph(network: Network) -> list[LoweredOp]:
    traces, quantiser = network.traces, network.quantiser
    kernels = [_lower_layer(trace) for trace in traces]
    min_input = -(2 ** (get_signed_bit_width(quantiser.low, 0) - 1)) if quantiser.signed else 0
    # A tensor has one encoding, which must include the padding of each of its consumers.
    pad_values = [[kernels[index].pad_value for index in uses] for uses in list_consumers(traces)]
    encodings = [_select_encoding(traces[0].input_bounds, min_input, pad_values[INPUT_TENSOR])]
    for tensor, trace in enumerate(traces[:-1], 1):
        activation = trace.layer.activation
        preferred_offset = activation.low if activation else encodings[trace.inputs[0]].offset
        encodings.append(
            _select_encoding(trace.output_bounds, preferred_offset, pad_values[tensor])
        )
    encodings.append(_select_logit_encoding(traces[-1].output_bounds))

    ops = []
    for trace, kernel, output_encoding in zip(traces, kernels, encodings[1:], strict=True):
        source_encoding = input_encoding = encodings[trace.inputs[0]]
        if isinstance(trace.layer, Add | Concat):
            kernel, input_encoding = _merge_encodings(kernel, [encodings[i] for i in trace.inputs])
        elif isinstance(trace.layer, DepthToSpace):
            by_position = source_encoding.max_values.reshape(-1, trace.output_shape.channels)
            input_encoding = source_encoding._replace(max_values=by_position.max(axis=0))
        elif isinstance(trace.layer, PixelMultiply):
            input_encoding = _select_encoding(trace.accumulator_bounds, 0, [])
        op = _encode_kernel(trace, kernel, source_encoding, input_encoding, output_encoding)
        is_bipolar = quantiser.bipolar and trace.inputs[0] == INPUT_TENSOR
        ops.append(_narrow_to_sign_bits(op) if is_bipolar else op)
    return ops


def _narrow_to_sign_bits(op: LoweredOp) -> LoweredOp:
    """Return `op` itself if it has no weights, or if padding adds a third value."""
    offset, bit_width, max_values = op.input_encoding
    is_binary = (offset, bit_width) == (-1, 2) and op.pad_code in (0, 2)
    if not (is_binary and isinstance(op.trace.layer, Conv | Dense)):
        return op
    encoding = OffsetEncoding(offset, 1, max_values // 2)
    return replace(op, input_encoding=encoding, pad_code=op.pad_code // 2, reads_sign_bits=True)


def _merge_encodings(
    kernel: _Kernel, encodings: Sequence[OffsetEncoding]
) -> tuple[_Kernel, OffsetEncoding]:
    """Decode all operands of a join with the first one's offset, and correct that in the bias."""
    offsets, bit_widths, max_values = zip(*encodings, strict=True)
    bias = kernel.bias + kernel.weights[:, :, 0, 0] @ np.subtract(offsets, offsets[0])
    is_concatenated = len(max_values[0]) < len(bias)
    merged_max = np.concatenate(max_values) if is_concatenated else np.max(max_values, axis=0)
    max_codes = tuple(int(values.max()) for values in max_values)
    merged = kernel._replace(bias=bias, operand_max_codes=max_codes)
    return merged, OffsetEncoding(offsets[0], max(bit_widths), merged_max)


def _lower_layer(trace: TypedNode) -> _Kernel:
    layer = trace.layer
    if type(layer) not in _LOWERINGS:
        raise TritflowError(
            f"layer '{layer.name}': expected one of {', '.join(op.__name__ for op in _LOWERINGS)} "
            f"for the dataflow back end, got {type(layer).__name__}"
        )
    return _LOWERINGS[type(layer)](layer, trace)


def _select_encoding(
    bounds: Bounds, preferred_offset: int, pad_values: Iterable[int | None]
) -> OffsetEncoding:
    """Use `preferred_offset`, which needs no subtraction and the cheapest clamp, if no wider."""
    min_value, max_values = int(bounds.low.min()), bounds.high
    for pad_value in pad_values:
        if pad_value is not None:
            min_value, max_values = min(min_value, pad_value), np.maximum(max_values, pad_value)
    bit_width = get_bit_width(max_values.max() - min_value)
    fits = preferred_offset <= min_value and max_values.max() - preferred_offset < 2**bit_width
    offset = preferred_offset if fits else min_value
    return OffsetEncoding(offset, bit_width, max_values - offset)


def _select_logit_encoding(bounds: Bounds) -> OffsetEncoding:
    """Return an encoding that differs from two's complement by at most the inverted sign bit."""
    min_value, max_value = int(bounds.low.min()), int(bounds.high.max())
    if min_value >= 0:
        return OffsetEncoding(0, get_bit_width(max_value), bounds.high)
    bit_width = get_signed_bit_width(min_value, max_value)
    offset = -(2 ** (bit_width - 1))
    return OffsetEncoding(offset, bit_width, bounds.high - offset)


def _encode_kernel(
    trace: TypedNode,
    kernel: _Kernel,
    source_encoding: OffsetEncoding,
    input_encoding: OffsetEncoding,
    output_encoding: OffsetEncoding,
) -> LoweredOp:
    """Fold the input offset into the bias, so that the kernel applies to codes."""
    weights, window = kernel.weights, kernel.window
    weight_sums = weights.sum(axis=(1, 2, 3))
    bias = kernel.bias + input_encoding.offset * (1 if kernel.is_max_pool else weight_sums)
    pad_code = 0 if kernel.pad_value is None else kernel.pad_value - input_encoding.offset

    is_global = trace.output_shape[:2] == (1, 1) and not kernel.operand_max_codes
    if window and is_global and min(window.padding) >= 0:
        # One output pixel needs no line buffers: each input pixel is weighted as it arrives.
        top, left, _, _ = window.padding
        row_count, column_count, _ = trace.input_shape
        overlap = weights[:, top : top + row_count, left : left + column_count]
        unread_rows, unread_columns = np.subtract((row_count, column_count), overlap.shape[1:3])
        # A pool has no zero weight with which to skip a pixel.
        if kernel.has_signed_weights or not (unread_rows or unread_columns):
            bias = bias + pad_code * (weight_sums - overlap.sum(axis=(1, 2, 3)))
            weights = np.pad(overlap, ((0, 0), (0, unread_rows), (0, unread_columns), (0, 0)))
            window = None
    return LoweredOp(
        trace=trace,
        source_encoding=source_encoding,
        input_encoding=input_encoding,
        output_encoding=output_encoding,
        window=window,
        weights=weights.astype(np.min_scalar_type(-1 - get_max_magnitude(weights))),
        bias=bias,
        pad_code=pad_code,
        is_channelwise=kernel.is_channelwise,
        is_max_pool=kernel.is_max_pool,
        has_signed_weights=kernel.has_signed_weights,
        operand_max_codes=kernel.operand_max_codes,
    )
