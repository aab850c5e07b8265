"""Any rearrangement of a feature map, as a convolution that copies and then an expansion.

The target is cut into the smallest blocks that all copy their elements from the same places in a
window that slides over the source. That covers slices, channel shuffles, reshapes between pixels
and channels, and upsampling. At worst, one block is the whole target.
"""

import math
from typing import NamedTuple

import numpy as np

from tritflow.modelfile.symbolic.layout import LayoutError
from tritflow_ir.ops import POINTWISE, Window
from tritflow_ir.types import Integers, Shape

_MAX_COPY_WEIGHTS = 2**22


class Gather(NamedTuple):
    """Output channel `i` of the copy is the element `taps[:, i]`: a row, column and channel.

    Those channels then fill a `block` of pixels, or each pixel of it if `replicates`.
    """

    window: Window
    taps: Integers
    input_channel_count: int
    block: tuple[int, int]
    replicates: bool

    @property
    def is_depthwise(self) -> bool:
        return np.array_equal(self.taps[2], np.arange(self.input_channel_count))

    @property
    def needs_copy(self) -> bool:
        return not (self.is_depthwise and self.window == POINTWISE)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        input_count = 1 if self.is_depthwise else self.input_channel_count
        return (self.taps.shape[1], *self.window.kernel, input_count)

    @property
    def weight_count(self) -> int:
        return math.prod(self.weight_shape)

    def create_weights(self) -> np.ndarray:
        if self.weight_count > _MAX_COPY_WEIGHTS:
            raise LayoutError(
                f"rearranging the input takes {self.weight_count:,} weights, over the limit of "
                f"{_MAX_COPY_WEIGHTS:,}; reshape, transpose or slice a smaller feature map"
            )
        weights = np.zeros(self.weight_shape, np.float32)
        rows, columns, channels = self.taps
        weights[np.arange(len(weights)), rows, columns, 0 if self.is_depthwise else channels] = 1
        return weights


def plan_gather(target: Integers, shape: Shape) -> Gather:
    """`target` is rows x columns x channels of positions in a feature map of `shape`."""
    coordinates = np.array(np.unravel_index(target, shape), np.int32)
    (block_rows, row_stride), (block_columns, column_stride) = (
        _find_period(coordinates, axis, shape[axis]) for axis in (0, 1)
    )
    block = coordinates[:, :block_rows, :block_columns]
    replicates = bool((block == block[:, :1, :1]).all())
    taps = (block[:, 0, 0] if replicates else block).reshape(3, -1)
    # The kernel also spans whatever follows the last block, so that no further output fits.
    kernel = (
        max(int(taps[0].max()), shape.rows - len(target) // block_rows * row_stride) + 1,
        max(int(taps[1].max()), shape.columns - target.shape[1] // block_columns * column_stride)
        + 1,
    )
    window = Window(kernel, (row_stride, column_stride))
    return Gather(window, taps, shape.channels, (block_rows, block_columns), replicates)


def _find_period(coordinates: Integers, axis: int, source_size: int) -> tuple[int, int]:
    """Return the least target step along `axis` that is a constant source step, and that step."""
    along = np.moveaxis(coordinates, axis + 1, 0)
    for period in range(1, len(along)):
        stride = int(along[period, axis].flat[0] - along[0, axis].flat[0])
        if len(along) % period == 0 and stride > 0:
            expected = np.eye(3, dtype=np.int32)[axis, :, None, None] * stride
            if (along[period:] - along[:-period] == expected).all():
                return period, stride
    return len(along), source_size
