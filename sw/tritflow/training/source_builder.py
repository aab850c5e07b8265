"""Groups a model's operations into the layers that training supports.

A layer is a convolution, an optional shortcut, a ReLU and an optional pool. An operation joins the
layer that produced its operand if it can, and otherwise gets a pointwise identity layer to join.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from tritflow.training.architecture import (
    ConvolutionSpec,
    PoolSpec,
    Precision,
    check_limits,
    limit_weight_bits,
)
from tritflow.training.starting_point import SourceLayer, scale_inputs
from tritflow_common.errors import TritflowError
from tritflow_ir.ops import POINTWISE, Window
from tritflow_ir.types import Shape

_IDENTITY_PRECISION = Precision(sparsity=0)


class Value(NamedTuple):
    """`tensor * scale + offset`, channel by channel. `tensor` is indexed as in `ConvolutionSpec`.

    A shared value has several readers, so its layer may no longer change. `is_averaged` stands for
    a global average pool that has no layer yet, since the last dense layer includes its own.
    """

    tensor: int
    scale: Tensor
    offset: Tensor
    is_shared: bool = False
    is_averaged: bool = False

    def apply_affine(self, scale: Tensor | float = 1, offset: Tensor | float = 0) -> Value:
        return self._replace(scale=self.scale * scale, offset=self.offset * scale + offset)


class SourceBuilder:
    def __init__(self, input_shape: Shape) -> None:
        self.input_shape = input_shape
        self.layers: list[SourceLayer] = []
        self.input = self._create_value(0)._replace(is_shared=True)

    def get_shape(self, value: Value) -> Shape:
        shape = self._get_tensor_shape(value.tensor)
        return Shape(1, 1, shape.channels) if value.is_averaged else shape

    def convolve(
        self,
        name: str,
        value: Value,
        weights: Tensor,
        bias: Tensor,
        window: Window,
        precision: Precision,
        *,
        depthwise: bool = False,
    ) -> Value:
        """Add a linear layer. A window that covers the whole input makes it a dense one."""
        shape = self._get_tensor_shape(value.tensor)
        output = window.infer_output_shape(self.get_shape(value), len(weights))
        spec = ConvolutionSpec(
            name,
            window,
            shape.channels,
            output,
            depthwise,
            precision._replace(activation_bits=8),
            source=value.tensor,
            has_global_pool=value.is_averaged,
        )
        bias = bias + scale_inputs(weights, value.offset, spec).sum((1, 2, 3))
        self.layers.append(SourceLayer(spec, scale_inputs(weights, value.scale, spec), bias))
        return self._create_value(len(self.layers))

    def activate(self, name: str, value: Value, bit_width: int) -> Value:
        """Apply a ReLU whose outputs get `bit_width` bits."""
        if self._is_non_negative(value):
            return value
        layer = self._get_open_layer(value)
        if layer is None or not self._can_fold(layer, value):
            value = self._add_identity(name, value)
        layer = self._fold_affine(value)
        precision = layer.spec.precision._replace(activation_bits=bit_width)
        layer.spec, layer.is_linear = layer.spec._replace(precision=precision), False
        return self._create_value(value.tensor)

    def pool(self, name: str, value: Value, window: Window, *, is_max: bool) -> Value:
        """Take the maximum or the mean over `window`."""
        shape = self.get_shape(value)
        if not is_max and window.kernel == shape[:2] and not any(window.padding):
            return value._replace(is_averaged=True)
        window.infer_output_shape(shape, shape.channels)
        is_fixed = value.is_shared or value.is_averaged or self.layers[value.tensor - 1].spec.pool
        if is_fixed or (is_max and (value.scale < 0).any()):
            value = self._add_identity(name, value)
        layer, pool = self.layers[value.tensor - 1], PoolSpec(window, is_max)
        layer.spec = layer.spec._replace(pool=pool)
        return value._replace(scale=value.scale / pool.gain)

    def add(self, name: str, first: Value, second: Value) -> Value:
        """Make one operand the shortcut of the other's layer."""
        if len(shapes := {self.get_shape(first), self.get_shape(second)}) > 1:
            raise TritflowError(f"operands: expected one shape, got {sorted(map(tuple, shapes))}")
        shortcut, branch = sorted((first, second), key=lambda value: value.tensor)
        is_identity = (
            shortcut.tensor
            and not shortcut.is_averaged
            and not self._is_plain_convolution(shortcut)
            and _is_uniform_and_positive(shortcut.scale)
        )
        if not is_identity and not self._is_plain_convolution(shortcut):
            shortcut = self._add_identity(f"{name}_projection", shortcut)
        if not self._is_plain_convolution(branch) or branch.tensor <= shortcut.tensor:
            branch = self._add_identity(name, branch)
        if not is_identity:
            projection = self.layers[shortcut.tensor - 1]
            projection.spec = projection.spec._replace(is_projection=True)
        layer = self._fold_affine(branch.apply_affine(offset=shortcut.offset))
        layer.spec = layer.spec._replace(shortcut=shortcut.tensor)
        layer.shortcut_gain = shortcut.scale
        return self._create_value(branch.tensor)

    def finish(self, value: Value, name: str) -> tuple[list[SourceLayer], SourceLayer]:
        """Return the convolutions, and the dense layer that gives the logits `value`."""
        if (shape := self.get_shape(value))[:2] != (1, 1):
            raise TritflowError(f"output: expected one logit for each class, got {tuple(shape)}")
        last = self.layers[-1].spec if self.layers else None
        if not (
            last
            and value.tensor == len(self.layers) > 1
            and self._is_plain_convolution(value)
            and not last.depthwise
            and last.source == value.tensor - 1
            and (last.has_global_pool or self._covers_input(last))
        ):
            if not self.layers:
                raise TritflowError("expected a convolution or a linear layer, got none")
            weights, bias = torch.eye(shape.channels)[..., None, None], torch.zeros(shape.channels)
            value = self.convolve("logits", value, weights, bias, POINTWISE, Precision(8))
        dense = self._fold_affine(value)
        for layer in self.layers[:-1]:
            if layer.spec.has_global_pool:
                self._attach_global_pool(layer)
        for layer in self.layers:
            source = self.layers[layer.spec.source - 1].spec if layer.spec.source else None
            max_input = source.max_output if source and not layer.spec.has_global_pool else 255
            layer.spec = limit_weight_bits(layer.spec._replace(max_input=max_input))
        check_limits(name, [layer.spec for layer in self.layers[:-1]], dense.spec)
        return self.layers[:-1], dense

    def _attach_global_pool(self, reader: SourceLayer) -> None:
        """Move the global pool before a hidden layer into the layer that it reads."""
        tensor = reader.spec.source
        reader_count = sum(
            tensor in (layer.spec.source, layer.spec.shortcut) for layer in self.layers
        )
        if not tensor or reader_count > 1 or self.layers[tensor - 1].spec.pool:
            tensor = self._insert_identity(reader)
        producer = self.layers[tensor - 1]
        pool = PoolSpec(Window(producer.spec.output[:2]), is_max=False)
        producer.spec = producer.spec._replace(pool=pool)
        reader.spec = reader.spec._replace(has_global_pool=False)
        reader.weights = reader.weights / pool.gain

    def _insert_identity(self, reader: SourceLayer) -> int:
        """Insert an identity layer between `reader` and its source, and return its tensor."""
        index = next(index for index, layer in enumerate(self.layers) if layer is reader)
        self._add_identity(f"{reader.spec.name}_input", self._create_value(reader.spec.source))
        self.layers.insert(index, self.layers.pop())
        for layer in self.layers[index + 1 :]:
            source, shortcut = layer.spec.source, layer.spec.shortcut
            layer.spec = layer.spec._replace(
                source=index + 1 if layer is reader else source + (source > index),
                shortcut=shortcut and shortcut + (shortcut > index),
            )
        return index + 1

    def _covers_input(self, spec: ConvolutionSpec) -> bool:
        kernel, padding = spec.window.kernel, spec.window.padding
        return kernel == self._get_tensor_shape(spec.source)[:2] and not any(padding)

    def _get_tensor_shape(self, tensor: int) -> Shape:
        return self.layers[tensor - 1].spec.pooled_output if tensor else self.input_shape

    def _create_value(self, tensor: int) -> Value:
        channel_count = self._get_tensor_shape(tensor).channels
        return Value(tensor, torch.ones(channel_count), torch.zeros(channel_count))

    def _add_identity(self, name: str, value: Value) -> Value:
        ones = torch.ones(len(value.scale), 1, 1, 1)
        bias = torch.zeros(len(ones))
        return self.convolve(
            name, value, ones, bias, POINTWISE, _IDENTITY_PRECISION, depthwise=True
        )

    def _is_non_negative(self, value: Value) -> bool:
        is_rectified = not value.tensor or not self.layers[value.tensor - 1].is_linear
        return is_rectified and bool((value.scale >= 0).all() and (value.offset >= 0).all())

    def _get_open_layer(self, value: Value) -> SourceLayer | None:
        """Return the layer of `value` if it is still linear, and has no other reader."""
        if value.is_shared or value.is_averaged or not self.layers[value.tensor - 1].is_linear:
            return None
        return self.layers[value.tensor - 1]

    def _is_plain_convolution(self, value: Value) -> bool:
        layer = self._get_open_layer(value)
        return layer is not None and layer.spec.pool is None and layer.spec.shortcut is None

    @staticmethod
    def _can_fold(layer: SourceLayer, value: Value) -> bool:
        """Whether the scale of `value` and a ReLU commute with the layer's shortcut and pool."""
        if (pool := layer.spec.pool) and not (pool.is_max and (value.scale >= 0).all()):
            return False
        return layer.spec.shortcut is None or _is_uniform_and_positive(value.scale)

    def _fold_affine(self, value: Value) -> SourceLayer:
        layer = self.layers[value.tensor - 1]
        self.layers[value.tensor - 1] = layer = replace(
            layer,
            weights=layer.weights * value.scale.view(-1, 1, 1, 1),
            bias=layer.bias * value.scale + value.offset,
            shortcut_gain=layer.shortcut_gain * value.scale,
        )
        return layer


def _is_uniform_and_positive(scale: Tensor) -> bool:
    return float(scale.min()) > 0 and math.isclose(scale.min(), scale.max(), rel_tol=1e-5)
