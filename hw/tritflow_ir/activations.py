"""Monotonic functions from accumulators to narrow outputs. Arrays have one entry per channel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tritflow_common.errors import TritflowError
from tritflow_ir.types import Bounds, IntegerRecord, Integers, get_max_magnitude

_MAX_PRODUCT_BITS = 61
_MAX_SHIFT = 60

StepFunction = Callable[[Integers], Integers]


@dataclass(frozen=True, eq=False)
class Requantiser(IntegerRecord):
    """`clamp(round((accumulator * multiplier + offset) / 2**shift), low, high)`.

    `rounding` is one of QONNX's modes. Trained models round HALF_UP.
    """

    multiplier: Integers
    shift: Integers
    offset: Integers
    low: int = 0
    high: int = 255
    rounding: str = "HALF_UP"

    def infer_bounds(self, accumulators: Bounds) -> Bounds:
        if not 0 <= self.shift.min() <= self.shift.max() <= _MAX_SHIFT:
            raise TritflowError(
                f"requantiser shift: expected 0 to {_MAX_SHIFT}, "
                f"got {self.shift.min()} to {self.shift.max()}"
            )
        products = (accumulators.max_magnitudes + 1.0) * np.abs(self.multiplier)
        bit_width = int((products + np.abs(self.offset)).max()).bit_length()
        if bit_width > _MAX_PRODUCT_BITS:
            raise TritflowError(
                f"requantiser product: expected at most {_MAX_PRODUCT_BITS + 1} bits, "
                f"got {bit_width + 1}"
            )
        return map_bounds(self, accumulators)

    def get_rounding_increments(self) -> tuple[Integers, Integers]:
        """Return what rounding adds before the shift floors: ordinarily, and in the special case.

        The special case is an odd quotient for ROUND, and a negative total for the other modes.
        """
        mask = (1 << self.shift) - 1
        half, below_half, zero = (mask + 1) >> 1, mask >> 1, 0 * mask
        ordinary, special = {
            "ROUND": (below_half, half),
            "FLOOR": (zero, zero),
            "CEIL": (mask, mask),
            "DOWN": (zero, mask),
            "UP": (mask, zero),
            "HALF_UP": (half, below_half),
            "HALF_DOWN": (below_half, half),
        }[self.rounding]
        clamps_negatives = self.rounding != "ROUND" and self.low >= 0
        return ordinary, ordinary if clamps_negatives else special

    def __call__(self, accumulators: Integers) -> Integers:
        ordinary, special = self.get_rounding_increments()
        max_product = (get_max_magnitude(accumulators) + 1.0) * np.abs(self.multiplier)
        max_total = max_product + np.abs(self.offset) + (1 << self.shift)
        fits_int32 = accumulators.dtype == np.int32 and max_total.max() < 2**31  # Twice as fast.
        constants = self.multiplier, self.shift, self.offset, ordinary, special
        table: Integers = np.array(constants, np.int32 if fits_int32 else np.int64)
        multiplier, shift, offset, ordinary, special = table

        total = accumulators * multiplier
        if np.array_equal(ordinary, special):
            total += offset + ordinary
        else:
            total += offset
            is_special = (total >> shift) & 1 if self.rounding == "ROUND" else total < 0
            total += np.where(is_special, special, ordinary)
        total >>= shift
        return np.clip(total, self.low, self.high, out=total)


@dataclass(frozen=True, eq=False)
class Thresholds(IntegerRecord):
    """`low` plus the number of a channel's thresholds that `accumulator * direction` reaches.

    `thresholds` is channels x steps, each row ascending; `direction` is +1 or -1. This expresses
    any monotonic activation. A repeated threshold skips a level, as a bipolar output does.
    """

    thresholds: Integers
    direction: Integers
    low: int = 0

    @property
    def high(self) -> int:
        return self.low + self.thresholds.shape[1]

    def infer_bounds(self, accumulators: Bounds) -> Bounds:
        return map_bounds(self, accumulators)

    def __call__(self, accumulators: Integers) -> Integers:
        directed = accumulators * self.direction
        counts = [
            np.searchsorted(row, directed[..., channel], side="right")
            for channel, row in enumerate(self.thresholds)
        ]
        return np.stack(counts, axis=-1) + self.low


Activation = Requantiser | Thresholds


def map_bounds(function: StepFunction, bounds: Bounds) -> Bounds:
    """Return the range of a monotonic `function` over `bounds`."""
    return Bounds(*np.sort(function(np.stack(bounds)), axis=0))


def find_thresholds(function: StepFunction, bounds: Bounds) -> Thresholds:
    """Return the thresholds that equal a monotonic `function` within `bounds`, by bisection."""
    ends = function(np.stack(bounds))
    direction = np.where(ends[1] < ends[0], -1, 1)
    low = int(ends.min())
    levels = np.arange(low + 1, max(ends.max(), low + 1) + 1)[:, None]
    directed = np.sort(np.stack(bounds) * direction, axis=0)
    below, reached = directed[0] - 1 + 0 * levels, directed[1] + 1 + 0 * levels
    while (is_open := reached - below > 1).any():
        middle = (below + reached) >> 1
        reaches = function(middle * direction) >= levels
        reached = np.where(is_open & reaches, middle, reached)
        below = np.where(is_open & ~reaches, middle, below)
    return Thresholds(reached.T, direction, low)
