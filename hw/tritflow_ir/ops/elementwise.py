"""Operations whose output pixel depends only on the same pixel of their inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tritflow_common.errors import TritflowError
from tritflow_ir.ops.base import Operation, require_bit_width, require_equal
from tritflow_ir.types import Bounds, Integers, TensorType

MAX_ADD_BIT_WIDTH = 60  # Operands with unrelated scales need wide multipliers to stay exact.


@dataclass(frozen=True, eq=False, kw_only=True)
class Add(Operation):
    """The sum of each input times its row of `multipliers`, which is inputs x channels."""

    input_count = None

    multipliers: Integers

    def infer_accumulator_type(self, inputs: Sequence[TensorType]) -> TensorType:
        shape = inputs[0].shape
        for operand in inputs:
            require_equal("operand shape", shape, operand.shape)
        require_equal("multipliers shape", (len(inputs), shape.channels), self.multipliers.shape)
        operands = np.array([require_bit_width("inputs", operand.bounds) for operand in inputs])
        products = operands.astype(object) * self.multipliers[:, None]
        products.sort(axis=1)
        require_bit_width("products", Bounds(*products.swapaxes(0, 1)), MAX_ADD_BIT_WIDTH)
        sums = Bounds(*products.sum(axis=0))
        return TensorType(shape, require_bit_width("accumulators", sums, MAX_ADD_BIT_WIDTH))

    def accumulate(self, inputs: Sequence[Integers]) -> Integers:
        first, *others = (maps * row for maps, row in zip(inputs, self.multipliers, strict=True))
        return sum(others, first)

    def describe(self) -> str:
        return "add"


@dataclass(frozen=True, eq=False, kw_only=True)
class Concat(Operation):
    """The channels of each input in turn."""

    input_count = None

    def infer_accumulator_type(self, inputs: Sequence[TensorType]) -> TensorType:
        shape = inputs[0].shape
        for operand in inputs:
            require_equal("operand rows and columns", shape[:2], operand.shape[:2])
        bounds = Bounds(*np.concatenate([operand.bounds for operand in inputs], axis=1))
        return TensorType(shape._replace(channels=len(bounds.low)), bounds)

    def accumulate(self, inputs: Sequence[Integers]) -> Integers:
        return np.concatenate(inputs, axis=3)

    def describe(self) -> str:
        return "concatenate"


@dataclass(frozen=True, eq=False, kw_only=True)
class PixelMultiply(Operation):
    """`(input - zero_point) * factors`, where `factors` is rows x columns and positive.

    After a `SumPool`, it gives a common divisor to windows that cover different pixel counts.
    """

    factors: Integers
    zero_point: int = 0

    def infer_accumulator_type(self, inputs: Sequence[TensorType]) -> TensorType:
        [(shape, bounds)] = inputs
        require_equal("factors shape", shape[:2], self.factors.shape)
        if self.factors.min() < 1:
            raise TritflowError(f"factors: expected at least 1, got {self.factors.min()}")
        extremes = np.array([self.factors.min(), self.factors.max()], object)
        products = np.multiply.outer(extremes, np.array(bounds, object) - self.zero_point)
        bounds = Bounds(products.min(axis=(0, 1)), products.max(axis=(0, 1)))
        return TensorType(shape, require_bit_width("accumulators", bounds))

    def accumulate(self, inputs: Sequence[Integers]) -> Integers:
        [maps] = inputs
        return (maps - np.int64(self.zero_point)) * self.factors[:, :, None]

    def describe(self) -> str:
        return "multiply by position"
