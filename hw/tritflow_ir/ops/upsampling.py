"""Operations that expand each pixel to a block of `block` rows and columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tritflow_common.errors import TritflowError
from tritflow_ir.ops.base import Operation
from tritflow_ir.types import Bounds, Integers, Shape, TensorType


@dataclass(frozen=True, eq=False, kw_only=True)
class Upsample(Operation):
    """Nearest-neighbour upsampling: every pixel of a block is a copy of the input pixel."""

    block: tuple[int, int]

    def infer_accumulator_type(self, inputs: Sequence[TensorType]) -> TensorType:
        [(shape, bounds)] = inputs
        return TensorType(_expand_shape(shape, self.block, shape.channels), bounds)

    def accumulate(self, inputs: Sequence[Integers]) -> Integers:
        [maps] = inputs
        return maps.repeat(self.block[0], axis=1).repeat(self.block[1], axis=2)

    def describe(self) -> str:
        return "upsample {}\N{MULTIPLICATION SIGN}{}".format(*self.block)


@dataclass(frozen=True, eq=False, kw_only=True)
class DepthToSpace(Operation):
    """An input pixel's channels are its block in row, column, channel order (ONNX's DCR mode)."""

    block: tuple[int, int]

    def infer_accumulator_type(self, inputs: Sequence[TensorType]) -> TensorType:
        [(shape, bounds)] = inputs
        area = max(1, math.prod(self.block))
        if shape.channels % area:
            raise TritflowError(f"channels: expected a multiple of {area}, got {shape.channels}")
        low, high = (bound.reshape(area, -1) for bound in bounds)
        output_shape = _expand_shape(shape, self.block, shape.channels // area)
        return TensorType(output_shape, Bounds(low.min(axis=0), high.max(axis=0)))

    def accumulate(self, inputs: Sequence[Integers]) -> Integers:
        [maps] = inputs
        frame_count, rows, columns, _ = maps.shape
        blocks = maps.reshape(frame_count, rows, columns, *self.block, -1).swapaxes(2, 3)
        return blocks.reshape(frame_count, rows * self.block[0], columns * self.block[1], -1)

    def describe(self) -> str:
        return "depth to space {}\N{MULTIPLICATION SIGN}{}".format(*self.block)


def _expand_shape(shape: Shape, block: tuple[int, int], channel_count: int) -> Shape:
    if min(block) < 1:
        raise TritflowError(f"block: expected positive sizes, got {block}")
    return Shape(shape.rows * block[0], shape.columns * block[1], channel_count)
