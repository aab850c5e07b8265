"""The one operation of the engine, and the tensors that it keeps in memory."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tritflow_hw.arithmetic.csd import count_csd_digits
from tritflow_hw.backends.sequential.instructions import DigitMatrix
from tritflow_hw.integers import get_bit_width
from tritflow_ir.activations import Activation
from tritflow_ir.types import Bounds, Integers, Shape

PADDING = -1


class StoredTensor(NamedTuple):
    """A feature map in memory, as unsigned codes: each is its value minus `offset`."""

    shape: Shape
    offset: int
    max_code: int

    @property
    def bit_width(self) -> int:
        return get_bit_width(self.max_code)


class Access(NamedTuple):
    """The row (or column) of `tensor` that each output row (or column) reads, or `PADDING`.

    `channel_offsets` is added to the channel at each position. Accesses with the same `phase`
    are shifted copies of each other, so they can overlap in a table.
    """

    tensor: int
    indices: Integers
    channel_offsets: Integers | int = 0
    phase: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernel:
    """Each output is `activation(bias + weights @ patch)`, or that of the patch's maximum.

    `patch` has a row for each operand: indices into `row_accesses` and `column_accesses`, and a
    channel, to which a depthwise kernel adds the output's channel. `bounds` is the range of the
    activation's input. `output` is a tensor index, or None if the results are the logits.
    """

    node_index: int
    output: int | None
    row_accesses: tuple[Access, ...]
    column_accesses: tuple[Access, ...]
    patch: Integers
    weights: Integers
    bias: Integers
    bounds: Bounds
    activation: Activation | None = None
    is_depthwise: bool = False
    is_maximum: bool = False
    pad_value: int | None = None  # None reads padding as code 0.
    column_stride: Fraction = Fraction(1)

    @property
    def shape(self) -> Shape:
        rows, columns = self.row_accesses[0].indices, self.column_accesses[0].indices
        return Shape(len(rows), len(columns), len(self.weights))

    @property
    def source(self) -> int:
        """The first tensor that the kernel reads, and the only one that it may pad."""
        return self.row_accesses[0].tensor

    @cached_property
    def digits(self) -> DigitMatrix:
        return DigitMatrix(self.weights)

    @cached_property
    def addition_count(self) -> int:
        """The additions for one output pixel."""
        return int(count_csd_digits(self.weights).sum(dtype=np.int64))


class KernelGraph(NamedTuple):
    """Kernels in topological order. The first tensors have the network's tensor indices."""

    kernels: tuple[Kernel, ...]
    tensors: tuple[StoredTensor, ...]
