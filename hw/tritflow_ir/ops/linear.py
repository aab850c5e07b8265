"""Convolutions and dense layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tritflow_common.errors import TritflowError
from tritflow_ir.ops.base import Operation, require_bit_width, require_equal
from tritflow_ir.ops.window import Window
from tritflow_ir.types import Bounds, Integers, IntegerType, Shape, TensorType, get_max_magnitude

MAX_WEIGHT_MAGNITUDE = 255  # Any 8-bit weight, signed or not, less its zero point.


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightedOperation(Operation):
    """Dot products with constant `weights`, outputs x rows x columns x inputs, plus `bias`."""

    weights: Integers
    bias: Integers

    @cached_property
    def weight_type(self) -> IntegerType:
        return IntegerType(int(self.weights.min()), int(self.weights.max()))

    @cached_property
    def _max_gain(self) -> int:
        """The largest sum of one output's weight magnitudes."""
        return int(np.abs(self.weights).sum(axis=(1, 2, 3)).max())

    def _infer_bounds(self, inputs: Bounds, weight_shape: tuple[int, ...]) -> Bounds:
        """`inputs` broadcasts against outputs x inputs."""
        require_equal("weights shape", weight_shape, self.weights.shape)
        require_equal("bias shape", weight_shape[:1], self.bias.shape)
        if self.weight_type.max_magnitude > MAX_WEIGHT_MAGNITUDE:
            raise TritflowError(
                f"weights: expected a magnitude of at most {MAX_WEIGHT_MAGNITUDE}, "
                f"got {self.weight_type.max_magnitude}"
            )
        require_bit_width("inputs", inputs)
        positive = np.maximum(self.weights, 0).sum(axis=(1, 2))
        negative = self.weights.sum(axis=(1, 2)) - positive
        low = (positive * inputs.low + negative * inputs.high).sum(axis=1) + self.bias
        high = (positive * inputs.high + negative * inputs.low).sum(axis=1) + self.bias
        return require_bit_width("accumulators", Bounds(low, high))

    def _to_exact_floats(self, maps: Integers, pad_value: int = 0) -> np.ndarray:
        """BLAS has no integer product, but floats never round sums that fit their mantissa."""
        max_sum = max(get_max_magnitude(maps), abs(pad_value)) * self._max_gain
        return maps.astype(np.float32 if max_sum <= 2**24 else np.float64)

    def _multiply_patches(self, patches: np.ndarray, group_count: int, dtype: np.dtype) -> Integers:
        """Each of `group_count` groups of outputs reads only its own group of input channels."""
        kernels = self.weights.astype(patches.dtype).reshape(group_count, -1, self.weights[0].size)
        inputs = np.split(patches.transpose(3, 4, 5, 1, 2, 0), group_count, axis=2)
        dtype = dtype if patches.dtype == np.float32 else np.dtype(np.int64)
        sums = np.empty((len(self.weights), *patches.shape[1:3], len(patches)), dtype)
        for outputs, kernel, taps in zip(np.split(sums, group_count), kernels, inputs, strict=True):
            outputs[...] = (kernel @ taps.reshape(kernel.shape[1], -1)).reshape(outputs.shape)
        sums += self.bias.astype(dtype)[:, None, None, None]
        return sums.swapaxes(0, 3)


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(WeightedOperation):
    """A `depthwise` convolution has one input per output. Padding holds `pad_value`."""

    window: Window
    depthwise: bool = False
    pad_value: int = 0

    def infer_accumulator_type(self, inputs: Sequence[TensorType]) -> TensorType:
        [(shape, bounds)] = inputs
        output_shape = self.window.infer_output_shape(shape, len(self.weights))
        bounds = self.window.pad_bounds(bounds, self.pad_value)
        if self.depthwise:
            bounds = Bounds(bounds.low[:, None], bounds.high[:, None])
            weight_shape = (shape.channels, *self.window.kernel, 1)
        else:
            weight_shape = (output_shape.channels, *self.window.kernel, shape.channels)
        return TensorType(output_shape, self._infer_bounds(bounds, weight_shape))

    def accumulate(self, inputs: Sequence[Integers]) -> Integers:
        [maps] = inputs
        floats = self._to_exact_floats(maps, self.pad_value)
        patches = self.window.extract_patches(floats, self.pad_value)
        group_count = len(self.weights) if self.depthwise else 1
        return self._multiply_patches(patches, group_count, maps.dtype)

    def describe(self) -> str:
        return f"{'depthwise' if self.depthwise else 'convolution'} {self.window}"


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(WeightedOperation):
    """Each output reads the whole feature map."""

    def infer_accumulator_type(self, inputs: Sequence[TensorType]) -> TensorType:
        [(shape, bounds)] = inputs
        output_count = len(self.weights)
        return TensorType(
            Shape(1, 1, output_count), self._infer_bounds(bounds, (output_count, *shape))
        )

    def accumulate(self, inputs: Sequence[Integers]) -> Integers:
        [maps] = inputs
        return self._multiply_patches(self._to_exact_floats(maps)[:, None, None], 1, maps.dtype)

    def describe(self) -> str:
        return "dense"
