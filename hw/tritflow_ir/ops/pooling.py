"""Sums and maxima over a window, channel by channel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tritflow_common.errors import TritflowError
from tritflow_ir.ops.base import Operation, require_bit_width
from tritflow_ir.ops.window import POINTWISE, Window
from tritflow_ir.types import Bounds, Integers, TensorType


@dataclass(frozen=True, eq=False, kw_only=True)
class SumPool(Operation):
    """Average pooling, whose activation divides by the area. Padding holds `pad_value`."""

    window: Window
    pad_value: int = 0

    def infer_accumulator_type(self, inputs: Sequence[TensorType]) -> TensorType:
        [(shape, bounds)] = inputs
        output_shape = self.window.infer_output_shape(shape, shape.channels)
        low, high = require_bit_width("inputs", self.window.pad_bounds(bounds, self.pad_value))
        area = math.prod(self.window.kernel)
        sums = Bounds(low.astype(object) * area, high.astype(object) * area)
        return TensorType(output_shape, require_bit_width("accumulators", sums))

    def accumulate(self, inputs: Sequence[Integers]) -> Integers:
        [maps] = inputs
        patches = self.window.extract_patches(maps, self.pad_value)
        return patches.sum(axis=3, dtype=maps.dtype).sum(axis=3, dtype=maps.dtype)

    def describe(self) -> str:
        return f"average pool {self.window}"


@dataclass(frozen=True, eq=False, kw_only=True)
class MaxPool(Operation):
    """Padding is never the maximum. With the `POINTWISE` window, only the activation remains."""

    window: Window

    def infer_accumulator_type(self, inputs: Sequence[TensorType]) -> TensorType:
        [(shape, bounds)] = inputs
        output_shape = self.window.infer_output_shape(shape, shape.channels)
        if not np.less(self.window.padding, self.window.kernel * 2).all():
            raise TritflowError(
                f"padding: expected less than the kernel {self.window.kernel}, "
                f"got {self.window.padding}"
            )
        return TensorType(output_shape, bounds)

    def accumulate(self, inputs: Sequence[Integers]) -> Integers:
        [maps] = inputs
        return self.window.extract_patches(maps, np.iinfo(np.int32).min).max(axis=3).max(axis=3)

    def describe(self) -> str:
        return "activation" if self.window == POINTWISE else f"max pool {self.window}"
