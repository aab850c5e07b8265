"""The cheapest integer activation that equals a chain of quantisers on every accumulator.

Both sides are monotonic, so they agree over a range if they agree at its ends and on either side
of every step. A fit is solved from those boundary points, and checked on them.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from tritflow.modelfile.symbolic.exact import Exact, Rounding, get_denominators
from tritflow_common.errors import TritflowError
from tritflow_ir.activations import (
    Activation,
    Requantiser,
    StepFunction,
    Thresholds,
    find_thresholds,
)
from tritflow_ir.types import Bounds, Integers

Stage = Rounding | Thresholds

MAX_THRESHOLDS = 1023
_MAX_CHEAP_THRESHOLDS = 3  # Up to two bits, comparators cost less than a multiplier.
_MAX_CHEAP_MULTIPLIER = 2**17
_MAX_BOUNDARY_POINTS = 2**22
_MAX_PRODUCT = 2**59


def apply_stages(stages: Sequence[Stage], accumulators: Integers) -> Integers:
    for stage in stages:
        accumulators = stage(accumulators)
    return accumulators


def find_boundary_points(function: StepFunction, bounds: Bounds) -> Integers:
    """Return points x channels: the ends of `bounds`, and both sides of every step."""
    step_count, span = np.ptp(function(np.stack(bounds))), (bounds.high - bounds.low).max()
    if min(step_count, span) * len(bounds.low) > _MAX_BOUNDARY_POINTS:
        raise TritflowError(
            f"the quantiser has {step_count + 1:,} levels, too many to check; use 16 bits or fewer"
        )
    if span <= step_count:
        return np.minimum(bounds.low + np.arange(span + 1)[:, None], bounds.high)
    steps = find_thresholds(function, bounds)
    points = np.concatenate([steps.thresholds.T, steps.thresholds.T - 1]) * steps.direction
    return np.concatenate([np.stack(bounds), np.clip(points, *bounds)])


def fit_activation(stages: Sequence[Stage], accumulators: Bounds) -> Activation:
    function = partial(apply_stages, stages)
    dyadic = _convert_dyadic_stage(stages, accumulators)
    if dyadic and _is_cheap(dyadic):
        return dyadic
    step_count = np.ptp(function(np.stack(accumulators)))
    points = find_boundary_points(function, accumulators)
    expected = function(points)
    roundings = [stage for stage in stages if isinstance(stage, Rounding)]
    activation: Activation | None = None
    if step_count > _MAX_CHEAP_THRESHOLDS and len(roundings) == len(stages):
        slope = math.prod((stage.scale for stage in roundings), start=np.array(Fraction(1)))
        activation = _fit_narrowest_requantiser(slope, points, expected) or dyadic
    if not activation and step_count <= MAX_THRESHOLDS:
        activation = find_thresholds(function, accumulators)
    if not activation or not np.array_equal(activation(points), expected):
        raise TritflowError(
            f"no integer constants match a quantiser of {step_count + 1:,} levels; "
            "use 8 bits or fewer"
        )
    return activation


def _convert_dyadic_stage(stages: Sequence[Stage], accumulators: Bounds) -> Requantiser | None:
    """Return a single quantiser unchanged, if its constants are integers over a power of two."""
    stage = stages[0]
    if len(stages) > 1 or not isinstance(stage, Rounding):
        return None
    common = np.lcm(get_denominators(stage.scale), get_denominators(stage.offset))
    multiplier, offset = stage.scale * common, stage.offset * common
    max_magnitudes = accumulators.max_magnitudes.astype(object) + 1
    max_totals = np.maximum(abs(multiplier) * max_magnitudes + abs(offset), common)
    if (common & (common - 1)).any() or max_totals.max() > _MAX_PRODUCT:
        return None
    shift = np.array([power.bit_length() - 1 for power in common])
    low, high = int(stage.low.min()), int(stage.high.max())
    requantiser = Requantiser(
        multiplier.astype(np.int64), shift, offset.astype(np.int64), low, high, stage.mode
    )
    ends = np.stack(accumulators)  # Only the clamps can differ, and they show at the ends.
    return requantiser if np.array_equal(requantiser(ends), stage(ends)) else None


def _is_cheap(requantiser: Requantiser) -> bool:
    max_multiplier = np.abs(requantiser.multiplier).max()
    has_few_levels = requantiser.high - requantiser.low <= _MAX_CHEAP_THRESHOLDS
    return bool(max_multiplier <= 1 if has_few_levels else max_multiplier < _MAX_CHEAP_MULTIPLIER)


def _fit_narrowest_requantiser(
    slope: Exact, points: Integers, expected: Integers
) -> Requantiser | None:
    """Find each channel's least shift at which a multiplier next to `slope` admits an offset.

    There is none where exact ties round both ways, or where channels clamp at different levels.
    """
    low, high = int(expected.min()), int(expected.max())
    constants = np.zeros((3, len(slope)), np.int64)
    max_magnitude, unsolved = int(np.abs(points).max()) + 1, np.arange(len(slope))
    for shift in range(_MAX_PRODUCT.bit_length() - max(-low, high + 1).bit_length()):
        for increment in (0, 1):
            multiplier = slope[unsolved] * 2**shift // 1 + increment
            if abs(multiplier).max() * max_magnitude > _MAX_PRODUCT:
                return None
            levels = expected[:, unsolved]
            slack = (levels << shift) - points[:, unsolved] * multiplier.astype(np.int64)
            min_offset = slack.max(axis=0, where=levels > low, initial=-2 * _MAX_PRODUCT)
            max_offset = slack.min(axis=0, where=levels < high, initial=2 * _MAX_PRODUCT)
            max_offset += 2**shift - 1
            is_solved, offset = min_offset <= max_offset, np.clip(0, min_offset, max_offset)
            solution = np.stack([multiplier.astype(np.int64), 0 * offset + shift, offset])
            constants[:, unsolved[is_solved]] = solution[:, is_solved]
            unsolved = unsolved[~is_solved]
            if not unsolved.size:
                return Requantiser(constants[0], constants[1], constants[2], low, high, "FLOOR")
    return None
