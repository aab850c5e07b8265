"""The types of integer tensors and weights."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Integers = NDArray[Any]


class Shape(NamedTuple):
    rows: int
    columns: int
    channels: int

    @property
    def size(self) -> int:
        return self.rows * self.columns * self.channels


class IntegerType(NamedTuple):
    """The integers from `low` to `high`, inclusive."""

    low: int
    high: int

    @property
    def signed(self) -> bool:
        return self.low < 0

    @property
    def bit_width(self) -> int:
        """The width in two's complement if `signed`, and otherwise in plain binary."""
        return max(1, max(self.high, -self.low - 1).bit_length() + self.signed)

    @property
    def max_magnitude(self) -> int:
        return max(-self.low, self.high)


class Bounds(NamedTuple):
    """The minimum and maximum value of each channel."""

    low: Integers
    high: Integers

    @property
    def max_magnitudes(self) -> Integers:
        return np.maximum(-self.low, self.high)

    def include_value(self, value: int) -> Bounds:
        return Bounds(np.minimum(self.low, value), np.maximum(self.high, value))


class TensorType(NamedTuple):
    """The shape of one frame's feature map, and the range of each of its channels."""

    shape: Shape
    bounds: Bounds

    @classmethod
    def from_range(cls, shape: Shape, low: int, high: int) -> TensorType:
        return cls(shape, Bounds(np.full(shape.channels, low), np.full(shape.channels, high)))


def get_max_magnitude(values: Integers) -> int:
    return max(-int(values.min(initial=0)), int(values.max(initial=0)))


@dataclass(frozen=True, eq=False)
class IntegerRecord:
    """Base of frozen dataclasses that hold integer arrays: read-only copies, compared by value."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                frozen = value.astype(np.int64, casting="same_kind")
                frozen.flags.writeable = False
                object.__setattr__(self, name, frozen)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and all(
            np.array_equal(getattr(self, field.name), getattr(other, field.name))
            for field in fields(self)
            if field.compare
        )

    def __hash__(self) -> int:
        return hash(type(self))
