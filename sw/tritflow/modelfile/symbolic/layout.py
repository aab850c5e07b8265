"""Where the elements of a source graph's tensor lie in an integer feature map.

A layout is an array shaped like the tensor that holds each element's position in row, column,
channel order. Reshaping, transposing and slicing only index it, so they cost no hardware until a
layer needs another arrangement.
"""

import json
import math

import numpy as np

from tritflow.modelfile.symbolic.exact import Exact, to_exact
from tritflow.runtime.preprocessing import INPUT_AXES_KEY, INPUT_DIMS_KEY
from tritflow_common.errors import TritflowError
from tritflow_ir.ops import Window
from tritflow_ir.quantiser import to_constant
from tritflow_ir.types import Integers, Shape

# How the axes after the batch can be interpreted, in order of preference.
_AXIS_ORDERS = {1: ("W", "C"), 2: ("HW", "CW", "WC"), 3: ("CHW", "HWC")}
_MAX_COLOUR_CHANNELS = 4


class LayoutError(TritflowError):
    """A rejection that another order of the input's axes might avoid."""


def create_positions(shape: Shape) -> Integers:
    return np.arange(shape.size, dtype=np.int32).reshape(shape)


def create_nchw_layout(shape: Shape) -> Integers:
    return create_positions(shape).transpose(2, 0, 1)[None]


def is_permutation(layout: Integers, shape: Shape) -> bool:
    return layout.size == shape.size and bool(np.bincount(layout.ravel()).max() == 1)


def list_axis_orders(dims: tuple[int, ...]) -> tuple[str, ...]:
    orders = _AXIS_ORDERS[len(dims)]
    looks_channels_last = len(dims) == 3 and dims[2] <= _MAX_COLOUR_CHANNELS < min(dims[:2])
    return orders[::-1] if looks_channels_last else orders


def create_input_layout(dims: tuple[int, ...], axes: str) -> tuple[Shape, Integers]:
    """Return the feature map and layout of an input whose axes are `axes`, such as "CHW"."""
    sizes = dict(zip(axes, dims, strict=True))
    shape = Shape(*(sizes.get(axis, 1) for axis in "HWC"))
    order = sorted(range(3), key=lambda index: axes.find("HWC"[index]))
    return shape, create_positions(shape).transpose(order).reshape(1, *dims)


def create_input_metadata(dims: tuple[int, ...], axes: str) -> dict[str, str]:
    """Return what is needed to read arrays that were made for the source graph."""
    return {INPUT_AXES_KEY: axes, INPUT_DIMS_KEY: json.dumps([int(size) for size in dims])}


def map_to_channels(constant: np.ndarray, layout: Integers, channel_count: int) -> Exact:
    """Return a constant that broadcasts against the tensor as one number per channel."""
    if constant.size == 1:
        return to_exact(constant).ravel().repeat(channel_count)
    return to_exact(_scatter_constant(constant, layout % channel_count, channel_count))


def map_to_pixels(constant: np.ndarray, layout: Integers, shape: Shape) -> Exact:
    """Return such a constant as the smallest array that broadcasts against the feature map."""
    return to_exact(to_constant(_scatter_constant(constant, layout, shape.size).reshape(shape)))


def find_reduction_window(
    layout: Integers, shape: Shape, axes: tuple[int, ...]
) -> tuple[Window, Integers]:
    """Return the pool that reduces `axes` of the tensor, and the layout of its result."""
    area = math.prod(layout.shape[axis] for axis in axes)
    row, column = np.divmod(layout // shape.channels, shape.columns)
    for rows, columns in ((shape.rows, shape.columns), (shape.rows, 1), (1, shape.columns)):
        pixel = row // rows * (shape.columns // columns) + column // columns
        target = pixel * shape.channels + layout % shape.channels
        if rows * columns == area and not np.ptp(target, axis=axes).any():
            return Window((rows, columns), (rows, columns)), target.max(axis=axes, keepdims=True)
    raise LayoutError(f"axes {axes} reduce across channels; reduce over rows, columns or both")


def _scatter_constant(constant: np.ndarray, indices: Integers, size: int) -> np.ndarray:
    if math.prod(np.broadcast_shapes(constant.shape, indices.shape)) != indices.size:
        raise TritflowError(
            f"constant: expected a shape that broadcasts to {indices.shape}, got {constant.shape}"
        )
    values, indices = np.broadcast_arrays(constant, indices)
    scattered = np.full(size, constant.flat[0], constant.dtype)
    scattered[indices] = values
    if (scattered[indices] != values).any():
        raise LayoutError("a constant differs from pixel to pixel; give it one value per channel")
    return scattered
