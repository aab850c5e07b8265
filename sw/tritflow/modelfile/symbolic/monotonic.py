"""Monotonic real functions, and a quantiser's boundaries pulled back through them.

A quantiser counts the boundaries that its input reaches. Pulling each boundary back through the
functions before it gives boundaries on the accumulators, with no function ever evaluated.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from tritflow.modelfile.symbolic.exact import Exact, to_exact
from tritflow_ir.quantiser import ROUNDERS
from tritflow_ir.types import Integers


class Boundaries(NamedTuple):
    """`x` reaches a boundary if `x * direction >= position`, or `>` where `is_strict`.

    `positions` is steps x channels, and infinite where the outcome does not depend on `x`.
    """

    positions: Exact
    is_strict: np.ndarray
    direction: Integers

    @classmethod
    def from_positions(cls, positions: Exact, is_strict: np.ndarray | bool = False) -> Boundaries:
        is_strict = np.broadcast_to(np.reshape(is_strict, (-1, 1)), positions.shape)
        return cls(positions, is_strict, np.ones(positions.shape[1], np.int64))

    @classmethod
    def from_rounding(cls, mode: str, low: int, high: int, channel_count: int) -> Boundaries:
        levels = np.arange(low + 1, high + 1)
        candidates = levels - np.array([[1], [0.5], [0]])
        first = (ROUNDERS[mode](candidates + 0.25) >= levels).argmax(axis=0)
        positions = np.choose(first, candidates)
        table = to_exact(positions)[:, None].repeat(channel_count, axis=1)
        return cls.from_positions(table, ROUNDERS[mode](positions) < levels)

    def is_reached_by(self, directed: Exact) -> np.ndarray:
        return np.where(self.is_strict, directed > self.positions, directed >= self.positions)


class Affine(NamedTuple):
    scale: Exact
    offset: Exact

    def pull_back(self, boundaries: Boundaries) -> Boundaries:
        offset, is_constant = self.offset * boundaries.direction, self.scale == 0
        positions = (boundaries.positions - offset) / np.where(is_constant, 1, abs(self.scale))
        if is_constant.any():
            outcomes = np.where(boundaries.is_reached_by(offset), -math.inf, math.inf)
            positions = np.where(is_constant, outcomes, positions)
        signs = np.where(self.scale < 0, -1, 1)
        direction = boundaries.direction * signs
        return boundaries._replace(positions=positions, direction=direction)


class Clip(NamedTuple):
    floor: Exact
    ceiling: Exact

    def pull_back(self, boundaries: Boundaries) -> Boundaries:
        limits = np.stack([np.minimum(self.floor, self.ceiling), self.ceiling])
        floor, ceiling = np.sort(limits * boundaries.direction, axis=0)
        positions = np.where(boundaries.is_reached_by(ceiling), boundaries.positions, math.inf)
        positions = np.where(boundaries.is_reached_by(floor), -math.inf, positions)
        return boundaries._replace(positions=positions)


class LeakyRelu(NamedTuple):
    """Each channel's `slope` is zero or positive."""

    slope: Exact

    def pull_back(self, boundaries: Boundaries) -> Boundaries:
        zeros, positions = 0 * self.slope, boundaries.positions
        negative_side = Affine(self.slope, zeros).pull_back(boundaries).positions
        # Zero is on the positive side if the comparison there excludes it.
        is_positive = boundaries.is_reached_by(zeros) == (boundaries.direction < 0)
        return boundaries._replace(positions=np.where(is_positive, positions, negative_side))


@dataclass(frozen=True)
class Invertible:
    """A strictly increasing function whose values lie strictly between `low` and `high`."""

    inverse: Callable[[Fraction], Fraction]
    low: Fraction | float = -math.inf
    high: Fraction | float = math.inf

    def pull_back(self, boundaries: Boundaries) -> Boundaries:
        @cache
        def invert(value: Fraction) -> Fraction | float:
            if self.low < value < self.high:
                return self.inverse(value)
            return -math.inf if value <= self.low else math.inf

        direction = boundaries.direction
        directed = boundaries.positions * direction
        positions = np.array([invert(value) for value in directed.flat], object)
        return boundaries._replace(positions=positions.reshape(directed.shape) * direction)


MonotonicFunction = Affine | Clip | LeakyRelu | Invertible
