"""Convolutions, pools and other spatial operations on a symbolic tensor, which add layers.

Where a function takes a window, the tensor is NCHW; `view_as_nchw` presents others that way.
"""

import math
from dataclasses import replace

import numpy as np

from tritflow.modelfile.symbolic.exact import (
    Exact,
    to_exact,
)
from tritflow.modelfile.symbolic.layout import (
    LayoutError,
    find_reduction_window,
    is_permutation,
)
from tritflow.modelfile.symbolic.linear import (
    add_convolution,
    distribute_over_terms,
    materialise_operand,
    recode_integers,
)
from tritflow.modelfile.symbolic.monotonic import Affine
from tritflow.modelfile.symbolic.normalisation import (
    normalise_layout,
    prefers_channels_last,
    require_nchw,
)
from tritflow.modelfile.symbolic.tensor import SymbolicTensor
from tritflow_common.errors import TritflowError
from tritflow_ir.ops import (
    MaxPool,
    PixelMultiply,
    SumPool,
    Window,
)
from tritflow_ir.types import Integers


def apply_convolution(
    tensor: SymbolicTensor, weights: np.ndarray, window: Window, *, depthwise: bool = False
) -> None:
    """`weights` is outputs x rows x columns x inputs."""
    transposed = require_nchw(tensor)
    if transposed:
        weights, window = weights.swapaxes(1, 2), window.transpose()
    add_convolution(tensor, weights, window, depthwise=depthwise, transposed=transposed)


def apply_pool(tensor: SymbolicTensor, window: Window, *, is_max: bool) -> None:
    """Give the maximum of each window, or else its sum."""
    transposed = require_nchw(tensor)
    _add_pool(tensor, window.transpose() if transposed else window, is_max, transposed)


def apply_average_pool(
    tensor: SymbolicTensor, window: Window, counted_padding: tuple[int, int, int, int]
) -> None:
    """Divide each window's sum by how much of it lies within the input and `counted_padding`."""
    sizes = tensor.layout.shape[2:]
    apply_pool(tensor, window, is_max=False)
    counts = []
    for axis, output_size in enumerate(tensor.layout.shape[2:]):
        starts = np.arange(output_size) * window.stride[axis] - window.padding[axis]
        ends = np.minimum(starts + window.kernel[axis], sizes[axis] + counted_padding[axis + 2])
        counts.append(ends - np.maximum(starts, -counted_padding[axis]))
    areas = np.outer(*counts)
    if areas.min() < 1:
        raise TritflowError(f"padding {window.padding} leaves a window with nothing to average")
    divisor = math.lcm(*np.unique(areas).tolist())
    if divisor >= 2**31:
        raise TritflowError(
            f"the windows' areas have no common multiple below 2^31, with kernel {window.kernel}; "
            "set count_include_pad"
        )
    if divisor > areas.min():
        multiply_pixels(tensor, divisor // areas)
    tensor.divide(to_exact(divisor))


def apply_reduction(tensor: SymbolicTensor, axes: tuple[int, ...], *, is_max: bool) -> None:
    """Give the maximum over `axes`, or else the sum. The reduced axes keep a size of one."""
    if not is_permutation(tensor.layout, tensor.shape):
        normalise_layout(tensor, prefers_channels_last(tensor))
    try:
        window, layout = find_reduction_window(tensor.layout, tensor.shape, axes)
    except LayoutError:
        rank = tensor.layout.ndim
        kept_axes = set(range(1, rank)) - {axis % rank for axis in axes}
        if rank not in (3, 4) or kept_axes not in ({1}, {rank - 1}):
            raise
        normalise_layout(tensor, channels_last=kept_axes != {1})
        window, layout = find_reduction_window(tensor.layout, tensor.shape, axes)
    _add_pool(tensor, window, is_max, False)
    tensor.layout = layout


def apply_padding(tensor: SymbolicTensor, padding: tuple[int, int, int, int], value: Exact) -> None:
    """Add a layer that only pads, which `fuse_padding` merges into the next one if it can."""
    tensor.apply_affine(offset=-value)
    identity = np.ones((tensor.layout.shape[1], 1, 1, 1))
    apply_convolution(tensor, identity, Window((1, 1), padding=padding), depthwise=True)
    tensor.owns_source = False  # A bias would keep it from fusing.
    tensor.apply_affine(offset=value)


def multiply_pixels(tensor: SymbolicTensor, factors: Integers) -> None:
    """Multiply by positive integers, rows x columns."""
    transposed = require_nchw(tensor)

    def multiply_term(term: SymbolicTensor) -> None:
        zero_point = materialise_operand(term, needs_zero=True)
        scale, oriented = term.values.scale, factors.T if transposed else factors
        layer = PixelMultiply(name=term.name, factors=oriented, zero_point=zero_point)
        term.add_layer(layer, transposed=transposed)
        term.apply_affine(scale)

    distribute_over_terms(tensor, multiply_term)


def _add_pool(tensor: SymbolicTensor, window: Window, is_max: bool, transposed: bool) -> None:
    def sum_term(term: SymbolicTensor) -> None:
        pad_value = materialise_operand(term, needs_zero=any(window.padding))
        values, layer = term.values, SumPool(name=term.name, window=window, pad_value=pad_value)
        term.add_layer(layer, transposed=transposed)
        term.apply_affine(values.scale, values.offset * math.prod(window.kernel))

    if not is_max:
        distribute_over_terms(tensor, sum_term)
        return
    tensor.require_integers()
    tensor.merge_addends()
    _make_ascending(tensor)
    tensor.materialise_stages()
    values = tensor.values
    tensor.add_layer(MaxPool(name=tensor.name, window=window), transposed=transposed)
    tensor.values = values  # An ascending function commutes with the maximum.


def _make_ascending(tensor: SymbolicTensor) -> None:
    """Recode the integers so that the larger integer is the larger real number."""
    scales = [each.scale for each in tensor.deferred if isinstance(each, Affine)]
    factor = np.where(math.prod(scales, start=tensor.values.scale) < 0, -1, 1)
    if factor.min() > 0:
        return
    if layer := tensor.get_owned_linear_layer():
        weights, bias = layer.weights * factor[:, None, None, None], layer.bias * factor
        values = tensor.values.compensate_recoding(factor, 0 * factor)
        tensor.rewrite_source(replace(layer, weights=weights, bias=bias), values)
    else:
        low, high = tensor.values.integer_bounds
        recode_integers(tensor, factor, np.where(factor < 0, low.min() + high.max(), 0))
