"""The interface that every operation implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from tritflow_common.errors import TritflowError
from tritflow_ir.activations import Activation
from tritflow_ir.types import Bounds, IntegerRecord, Integers, TensorType


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation(IntegerRecord, ABC):
    """Computes accumulators from its inputs, and then applies its `activation`, if it has one."""

    input_count: ClassVar[int | None] = 1  # None allows any number.

    name: str = field(compare=False)
    activation: Activation | None = None

    @abstractmethod
    def infer_accumulator_type(self, inputs: Sequence[TensorType]) -> TensorType:
        """Raise `TritflowError` if the operation cannot be computed exactly on such inputs."""

    @abstractmethod
    def accumulate(self, inputs: Sequence[Integers]) -> Integers:
        """Return the accumulators for a batch of feature maps of at least 32 bits."""

    @abstractmethod
    def describe(self) -> str:
        """Return the kind and size of the operation, such as "convolution 3x3"."""

    def infer_activated_type(self, accumulators: TensorType) -> TensorType:
        if self.activation is None:
            return accumulators
        return TensorType(accumulators.shape, self.activation.infer_bounds(accumulators.bounds))

    def evaluate(self, inputs: Sequence[Integers]) -> Integers:
        accumulators = self.accumulate(inputs)
        return self.activation(accumulators) if self.activation else accumulators


def require_equal(parameter: str, expected: object, actual: object) -> None:
    if expected != actual:
        raise TritflowError(f"{parameter}: expected {expected}, got {actual}")


def require_bit_width(parameter: str, bounds: Bounds, max_bit_width: int = 32) -> Bounds:
    """Return `bounds` as 64-bit integers, if they fit `max_bit_width` bits with a sign."""
    bit_width = int(bounds.max_magnitudes.max()).bit_length() + 1
    if bit_width > max_bit_width:
        raise TritflowError(f"{parameter}: expected at most {max_bit_width} bits, got {bit_width}")
    return Bounds(bounds.low.astype(np.int64), bounds.high.astype(np.int64))
