"""What a tensor holds in real numbers, as a function of one integer tensor."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from tritflow.modelfile.symbolic.exact import (
    Exact,
    Rounding,
    divide_or_zero,
    is_integer,
    require_short_fractions,
    to_exact,
)
from tritflow.modelfile.symbolic.fitting import Stage, apply_stages
from tritflow.modelfile.symbolic.monotonic import Affine, Boundaries, Clip
from tritflow_common.errors import TritflowError
from tritflow_ir.activations import Thresholds, map_bounds
from tritflow_ir.types import Bounds, Integers

UNBOUNDED = 2**62
UNQUANTISED_MESSAGE = (
    "the input is an activation whose output is not quantised; "
    "add a quantiser there, for example by using QuantReLU"
)
_TO_NEAREST = ("ROUND", "HALF_UP", "HALF_DOWN")


@dataclass(frozen=True)
class Values:
    """Per channel, `clip(stages(source) * scale + offset, floor, ceiling)`.

    Every stage takes integers to integers, so everything after the last one is still to be folded
    into a quantiser, a layer or the output scale.
    """

    source_bounds: Bounds
    stages: tuple[Stage, ...]
    scale: Exact
    offset: Exact
    floor: Exact
    ceiling: Exact

    @classmethod
    def from_integers(cls, source_bounds: Bounds, stages: tuple[Stage, ...] = ()) -> Values:
        one = to_exact([1]).repeat(len(source_bounds.low))
        return cls(source_bounds, stages, one, 0 * one, -UNBOUNDED * one, UNBOUNDED * one)

    @cached_property
    def integer_bounds(self) -> Bounds:
        """The range of the last stage's output."""
        return map_bounds(partial(apply_stages, self.stages), self.source_bounds)

    @property
    def real_ends(self) -> Exact:
        """The real values at the two ends of `integer_bounds`, before clipping."""
        return np.stack(self.integer_bounds).astype(object) * self.scale + self.offset

    def apply_affine(self, scale: Exact | int, offset: Exact | int) -> Values:
        floor, ceiling = np.sort(np.stack([self.floor, self.ceiling]) * scale + offset, axis=0)
        new_scale = require_short_fractions(self.scale * scale)
        new_offset = require_short_fractions(self.offset * scale + offset)
        return Values(self.source_bounds, self.stages, new_scale, new_offset, floor, ceiling)

    def apply_clip(self, floor: Exact, ceiling: Exact) -> Values:
        limits = np.clip(np.stack([self.floor, self.ceiling]), floor, ceiling)
        return replace(self, floor=limits[0], ceiling=limits[1])

    def apply_rounding(self, mode: str, low: int, high: int) -> Values:
        stage, bounds = self._create_rounding_stage(mode, low, high), self.source_bounds
        # A quantiser whose grid the values already lie on, as in Trunc, only clamps them.
        shift = to_exact([round(offset) for offset in self.offset])
        error = abs(self.real_ends - np.stack(self.integer_bounds).astype(object) - shift).max()
        is_on_grid = 2 * error < 1 if mode in _TO_NEAREST else error == 0
        if is_on_grid and self.stages:
            unclamped = Values.from_integers(bounds, self.stages).apply_affine(1, shift)
            return unclamped.apply_clip(to_exact(stage.low), to_exact(stage.high)).fold_clip()
        if is_on_grid:
            stage = replace(stage, scale=0 * shift + 1, offset=shift)
            if np.array_equal(stage(np.stack(bounds)), np.stack(bounds) + shift):
                return Values.from_integers(bounds).apply_affine(1, shift)
        return Values.from_integers(bounds, (*self.stages, stage))

    def count_boundaries(self, boundaries: Boundaries, low: int) -> Values:
        """Return `low` plus the number of `boundaries` that a value reaches."""
        for function in Clip(self.floor, self.ceiling), Affine(self.scale, self.offset):
            boundaries = function.pull_back(boundaries)
        positions, is_strict, direction = boundaries
        first, last = np.sort(np.stack(self.integer_bounds) * direction, axis=0)
        positions = np.clip(positions, first - 1, last + 1)
        edges = np.where(is_strict, positions // 1 + 1, -(-positions // 1)).astype(np.int64)
        stage = Thresholds(np.sort(np.clip(edges, first, last + 1).T), direction, low)
        return Values.from_integers(self.source_bounds, (*self.stages, stage))

    def recode_integers(self, factor: Integers, shift: Integers) -> Values:
        """Return the same real values, held as `integer * factor + shift`."""
        ends = np.stack(self.integer_bounds) * factor + shift
        low, high = (np.full(len(self.scale), end) for end in (ends.min(), ends.max()))
        stage = Rounding(to_exact(factor), to_exact(shift), "FLOOR", low, high)
        return replace(self.compensate_recoding(factor, shift), stages=(*self.stages, stage))

    def compensate_recoding(self, factor: Integers, shift: Integers) -> Values:
        """Return the same real values, once the caller has made that change to the integers."""
        scale = self.scale / to_exact(factor)
        return replace(self, scale=scale, offset=self.offset - scale * to_exact(shift))

    def fold_clip(self) -> Values:
        """Return the same values as an affine function of integers, which a layer can sum."""
        real_ends = self.real_ends
        ends = np.clip(real_ends, self.floor, self.ceiling)
        is_constant = ends[0] == ends[1]
        is_saturated = is_constant & (ends != real_ends).any(axis=0)
        scale = np.where(is_saturated, 0 * self.scale, self.scale)
        offset = np.where(is_saturated, ends[0], self.offset)
        limits = np.where(
            is_constant, to_exact(self.integer_bounds), divide_or_zero(ends - offset, scale)
        )
        if not is_integer(limits.ravel()).all():
            raise TritflowError(UNQUANTISED_MESSAGE)
        low, high = np.sort(limits.astype(np.int64), axis=0)
        ratio = divide_or_zero(offset, abs(scale))
        if not self.stages and self._has_unequal_clamps(low, high) and is_integer(ratio).all():
            # An activation has one clamp for all channels, so count from the real zero.
            direction, shift = np.where(scale < 0, -1, 1), ratio.astype(np.int64)
            low, high = np.sort(np.stack([low, high]) * direction + shift, axis=0)
            unclamped = np.sort(np.stack(self.source_bounds) * direction + shift, axis=0)
            low, high = _share_unreached_limits(low, high, Bounds(*unclamped))
            stage = Rounding(to_exact(direction), to_exact(shift), "FLOOR", low, high)
            recoded = Values.from_integers(self.source_bounds, (stage,))
            return recoded.apply_affine(abs(scale), offset - ratio * abs(scale))
        stages = self._clamp_stages(low, high)
        return Values.from_integers(self.source_bounds, stages).apply_affine(scale, offset)

    def _create_rounding_stage(self, mode: str, low: int, high: int) -> Rounding:
        """Clipping before the stage becomes part of its clamp."""
        zeros = np.zeros(len(self.scale), np.int64)
        low_end, high_end = (
            Rounding(0 * limit, limit, mode, zeros + low, zeros + high)(zeros)
            for limit in (self.floor, self.ceiling)
        )
        return Rounding(self.scale, self.offset, mode, low_end, high_end)

    def _has_unequal_clamps(self, low: Integers, high: Integers) -> bool:
        return bool(np.ptp(_share_unreached_limits(low, high, self.integer_bounds), axis=1).any())

    def _clamp_stages(self, low: Integers, high: Integers) -> tuple[Stage, ...]:
        clamps_low, clamps_high = low > self.integer_bounds.low, high < self.integer_bounds.high
        if not (clamps_low.any() or clamps_high.any()):
            return self.stages
        low, high = _share_unreached_limits(low, high, self.integer_bounds)
        if self.stages and isinstance(last := self.stages[-1], Rounding):
            clamped = replace(last, low=np.maximum(low, last.low), high=np.minimum(high, last.high))
            return (*self.stages[:-1], clamped)
        one = 0 * self.scale + 1
        return (*self.stages, Rounding(one, 0 * one, "FLOOR", low, high))


def _share_unreached_limits(low: Integers, high: Integers, unclamped: Bounds) -> Bounds:
    """A limit that is never reached can have any value: prefer that of the other channels."""
    return Bounds(
        np.where(low > unclamped.low, low, low.min()),
        np.where(high < unclamped.high, high, high.max()),
    )
