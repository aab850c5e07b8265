"""Architectures: a stem and a few blocks, read from a small TOML file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike
from tritflow_ir.ops import POINTWISE, Window
from tritflow_ir.types import Shape

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.toml"))}
DEFAULT_ARCHITECTURE = "accurate"
REQUANTISERS = ("dyadic", "shift")
_DYADIC_BITS = 3

TERNARY_BITS = 2
MAX_SPARSITY = 0.95
MIN_BATCH_SIZE = 32
MAX_WEIGHTS = 10**7
# Sums of up to this many bytes stay under 2**24, where float32 holds every integer.
MAX_FAN_IN = 2**16
_MAX_ACCUMULATOR = 255 * MAX_FAN_IN // 4  # Leaves room for the bias and a multiplier.


class Precision(NamedTuple):
    """A layer's number formats. `sparsity` applies only to ternary weights."""

    weight_bits: int = TERNARY_BITS
    activation_bits: int = 8
    sparsity: float = 0.45

    @property
    def max_weight(self) -> int:
        return (1 << self.weight_bits - 1) - 1

    @property
    def max_activation(self) -> int:
        return (1 << self.activation_bits) - 1


class LayerOverrides(NamedTuple):
    """The fields of a layer's `Precision` that differ from the architecture's; None inherits."""

    weight_bits: int | None = None
    activation_bits: int | None = None
    sparsity: float | None = None


class PoolSpec(NamedTuple):
    """A maximum over `window`, or else a sum that is shifted right by `shift`."""

    window: Window
    is_max: bool

    @property
    def shift(self) -> int:
        return 0 if self.is_max else round(math.log2(math.prod(self.window.kernel)))

    @property
    def gain(self) -> float:
        """The output for an input of all ones."""
        return 1 if self.is_max else math.prod(self.window.kernel) / 2**self.shift


class ConvolutionSpec(NamedTuple):
    """One convolution, resolved for its input shape. Batch norm and a ReLU follow it.

    `source` and `shortcut` index tensors: 0 is the frame, and `i + 1` is the output of convolution
    `i`. `shortcut` is added before the ReLU. A projection has no ReLU, and is only a shortcut.
    `pool` follows the ReLU. `has_global_pool` is for the dense layer, which then reads the means.
    """

    name: str
    window: Window
    input_channels: int
    output: Shape
    depthwise: bool = False
    precision: Precision = Precision()
    max_input: int = 255
    source: int = 0
    shortcut: int | None = None
    is_projection: bool = False
    pool: PoolSpec | None = None
    has_global_pool: bool = False

    @property
    def pooled_output(self) -> Shape:
        if self.pool is None:
            return self.output
        return Shape(*self.pool.window.get_output_size(self.output), self.output.channels)

    @property
    def max_output(self) -> int:
        """The largest integer after the pool. A sum keeps as much precision as a byte holds."""
        return 255 if self.pool and not self.pool.is_max else self.precision.max_activation

    @property
    def fan_in(self) -> int:
        rows, columns = self.window.kernel
        return rows * columns * (1 if self.depthwise else self.input_channels)

    @property
    def weight_count(self) -> int:
        return self.fan_in * self.output.channels

    @property
    def max_accumulator(self) -> int:
        return self.max_input * self.precision.max_weight * self.fan_in

    @property
    def max_multiplier_bits(self) -> int:
        """The float32 significand bits that the largest accumulator and bias leave free."""
        return max(2, 2**24 // (4 * self.max_accumulator)).bit_length() - 1

    def strip_precision(self) -> ConvolutionSpec:
        """Return only what FP32 training depends on."""
        return self._replace(precision=Precision(), max_input=255)


@dataclass(frozen=True)
class Block:
    """A convolution; if `separable`, a depthwise one and then a pointwise one.

    A `residual` block adds its input to its last convolution, and has two convolutions even if it
    is not separable. `overrides` is empty, or has one entry for each of the block's convolutions.
    """

    channels: int
    kernel: tuple[int, int]
    stride: tuple[int, int]
    separable: bool
    residual: bool = False
    overrides: tuple[LayerOverrides, ...] = ()

    @property
    def layer_count(self) -> int:
        """The number of convolutions, without any projection."""
        return 2 if self.separable or self.residual else 1


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The optional augmentations, whose benefit depends on the architecture."""

    warp: bool = False
    mix: bool = False
    fade: float = 0  # The fraction by which the strength has decayed at the last epoch.


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The stem is the first block. A global average pool and a dense layer follow the last."""

    name: str
    blocks: tuple[Block, ...]
    dense: LayerOverrides = field(default_factory=LayerOverrides)
    weight_bits: int = TERNARY_BITS
    activation_bits: int = 8
    multiplier_bits: int = 1  # One bit is a shift alone.
    sparsity: float = 0.45
    distil: bool = False
    max_batch_size: int = MIN_BATCH_SIZE
    augmentation: Augmentation = Augmentation()

    @property
    def requantiser(self) -> str:
        return "shift" if self.multiplier_bits == 1 else "dyadic"

    def with_requantiser(self, requantiser: str) -> Architecture:
        if requantiser not in REQUANTISERS:
            raise TritflowError(
                f"requant: expected {' or '.join(REQUANTISERS)}, got '{requantiser}'"
            )
        if requantiser == self.requantiser:
            return self
        return replace(self, multiplier_bits=1 if requantiser == "shift" else _DYADIC_BITS)

    def resolve_precision(self, overrides: LayerOverrides) -> Precision:
        given = {key: value for key, value in overrides._asdict().items() if value is not None}
        return Precision(self.weight_bits, self.activation_bits, self.sparsity)._replace(**given)

    def build_convolutions(self, shape: Shape) -> list[ConvolutionSpec]:
        """Return the convolutions for input `shape`, rejecting any that float32 makes inexact."""
        builder = _SpecBuilder(shape)
        for index, block in enumerate(self.blocks):
            overrides = block.overrides or (LayerOverrides(),) * block.layer_count
            name = f"block{index}" if index else "stem"
            builder.add_block(name, block, list(map(self.resolve_precision, overrides)))

        check_limits(self.name, builder.specs, self.build_dense(class_count=1))
        return builder.specs

    def build_dense(self, class_count: int) -> ConvolutionSpec:
        """Return the dense layer, as a pointwise convolution of the pooled bytes."""
        return ConvolutionSpec(
            name="dense",
            window=POINTWISE,
            input_channels=self.blocks[-1].channels,
            output=Shape(1, 1, class_count),
            precision=self.resolve_precision(self.dense)._replace(activation_bits=8),
            has_global_pool=True,
        )


def check_limits(name: str, specs: Sequence[ConvolutionSpec], dense_spec: ConvolutionSpec) -> None:
    """Reject a network that is too large, or that float32 makes inexact."""
    rows, columns, _ = specs[-1].output
    if rows * columns > MAX_FAN_IN:
        raise TritflowError(
            f"the last feature map of '{name}' is {rows} x {columns}, over "
            f"{MAX_FAN_IN:,} pixels; resize the frames with --size, or use larger strides"
        )
    if (weight_count := sum(spec.weight_count for spec in specs)) > MAX_WEIGHTS:
        raise TritflowError(
            f"'{name}': expected at most {MAX_WEIGHTS:,} weights, got {weight_count:,}"
        )
    for spec in (*specs, dense_spec):
        if spec.max_accumulator > _MAX_ACCUMULATOR:
            max_fan_in = _MAX_ACCUMULATOR // (spec.max_accumulator // spec.fan_in)
            raise TritflowError(
                f"layer '{spec.name}': expected a fan-in of at most {max_fan_in:,}, "
                f"got {spec.fan_in:,}; use a smaller kernel, fewer channels or fewer bits"
            )


def limit_weight_bits(spec: ConvolutionSpec) -> ConvolutionSpec:
    """Narrow the weights of `spec` until float32 holds its sums exactly, or they are ternary."""
    while spec.max_accumulator > _MAX_ACCUMULATOR and spec.precision.weight_bits > TERNARY_BITS:
        precision = spec.precision._replace(weight_bits=spec.precision.weight_bits - 1)
        spec = spec._replace(precision=precision)
    return spec


class _SpecBuilder:
    """Appends convolutions, and tracks the shape and the largest value of each tensor."""

    def __init__(self, input_shape: Shape) -> None:
        self.specs: list[ConvolutionSpec] = []
        self.shapes, self.max_values = [input_shape], [255]

    def add_block(self, name: str, block: Block, precisions: list[Precision]) -> None:
        source, first, last = len(self.specs), precisions[0], precisions[-1]
        window = _create_window(block, self.shapes[source])
        if block.layer_count == 1:
            self._add_convolution(name, source, window, block.channels, last)
            return
        if block.separable:
            channels = self.shapes[source].channels
            hidden = self._add_convolution(
                f"{name}_depthwise", source, window, channels, first, depthwise=True
            )
            suffix, window = "pointwise", POINTWISE
        else:
            hidden = self._add_convolution(f"{name}_first", source, window, block.channels, first)
            suffix = "second"
            window = _create_window(replace(block, stride=(1, 1)), self.shapes[hidden])
        shortcut = source if block.residual else None
        output = Shape(*window.get_output_size(self.shapes[hidden]), block.channels)
        if block.residual and output != self.shapes[source]:
            projection = _create_projection_window(block, self.shapes[source], output)
            shortcut = self._add_convolution(
                f"{name}_projection", source, projection, block.channels, last, is_projection=True
            )
        self._add_convolution(
            f"{name}_{suffix}", hidden, window, block.channels, last, shortcut=shortcut
        )

    def _add_convolution(
        self,
        name: str,
        source: int,
        window: Window,
        channels: int,
        precision: Precision,
        **options: Any,
    ) -> int:
        """Return the index of the new output tensor."""
        shape = self.shapes[source]
        output = Shape(*window.get_output_size(shape), channels)
        options |= {"precision": precision, "max_input": self.max_values[source], "source": source}
        self.specs.append(ConvolutionSpec(name, window, shape.channels, output, **options))
        self.shapes.append(output)
        self.max_values.append(precision.max_activation)
        return len(self.specs)


def _create_projection_window(block: Block, shape: Shape, output: Shape) -> Window:
    """Return the smallest unpadded window that takes `shape` to the size of `output`."""
    rows, columns = (
        max(1, size - stride * output_size + 1)
        for size, stride, output_size in zip(shape[:2], block.stride, output[:2], strict=True)
    )
    return Window((rows, columns), block.stride)


def _create_window(block: Block, shape: Shape) -> Window:
    """Pad so that only the stride downsamples. An axis too short for that is covered whole."""
    axes = []
    for size, kernel, stride in zip(shape[:2], block.kernel, block.stride, strict=True):
        padding = max(0, kernel - stride + 1) // 2
        fits = size > 1 and size + 2 * padding >= kernel
        axes.append((kernel, stride, padding) if fits else (size, 1, 0))
    kernels, strides, paddings = zip(*axes, strict=True)
    return Window(kernels, strides, paddings * 2)


def load_architecture(source: Architecture | PathLike) -> Architecture:
    """Load a preset by name, or a TOML file."""
    if isinstance(source, Architecture):
        return source
    path = PRESETS.get(str(source), Path(source))
    if not path.is_file():
        raise TritflowError(
            f"arch: expected a TOML file or a preset ({', '.join(PRESETS)}), got '{source}'"
        )
    from tritflow.training.architecture_schema import read_architecture  # It imports this module.

    return read_architecture(path)
