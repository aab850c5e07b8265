"""Fitted activations against exact fractions, on every sum."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tritflow.modelfile.symbolic.exact import Rounding, compute_square_root, to_exact
from tritflow.modelfile.symbolic.fitting import fit_activation
from tritflow_ir.activations import Requantiser, Thresholds
from tritflow_ir.types import Bounds

HALF = Fraction(1, 2)
ROUNDERS = {
    "ROUND": round,
    "FLOOR": math.floor,
    "CEIL": math.ceil,
    "DOWN": math.trunc,
    "UP": lambda x: math.ceil(x) if x > 0 else math.floor(x),
    "HALF_UP": lambda x: math.floor(x + HALF) if x > 0 else math.ceil(x - HALF),
    "HALF_DOWN": lambda x: math.ceil(x - HALF) if x > 0 else math.floor(x + HALF),
}
SUMS = np.arange(-300, 401)
BOUNDS = Bounds(SUMS[:1], SUMS[-1:])

# Small denominators make ties common; the nudge puts values closer to a tie than float64 can see.
ratios = st.fractions(-3, 3, max_denominator=12) | st.floats(-3, 3, width=32).map(Fraction)
nudges = st.sampled_from([0, 0, Fraction(1, 2**70), Fraction(-1, 2**70)])
ranges = st.sampled_from([(0, 1), (-1, 1), (0, 15), (0, 255), (-128, 127), (3, 90)])
steps = st.tuples(
    ratios, st.builds(Fraction.__add__, ratios, nudges), st.sampled_from(list(ROUNDERS)), ranges
)


def create_stage(scale, offset, mode, limits):
    return Rounding(to_exact([scale]), to_exact([offset]), mode, *np.array(limits)[:, None])


@settings(max_examples=200)
@given(st.lists(steps, min_size=1, max_size=2))
def test_a_fit_equals_the_fractions_on_every_sum(chain):
    expected = SUMS.tolist()
    for scale, offset, mode, (low, high) in chain:
        expected = [min(max(ROUNDERS[mode](x * scale + offset), low), high) for x in expected]
    found = fit_activation([create_stage(*step) for step in chain], BOUNDS)
    assert found(SUMS[:, None]).ravel().tolist() == expected


def test_a_dyadic_scale_is_kept():
    found = fit_activation([create_stage(Fraction(17, 64), 0, "ROUND", (0, 255))], BOUNDS)
    assert found == Requantiser(*np.array([[17], [6], [0]]), 0, 255, "ROUND")


@pytest.mark.parametrize("scale", [0.3712, -0.0913, 1.7001])
def test_no_narrower_requantiser_exists(scale):
    found = fit_activation([create_stage(scale, 0.123, "ROUND", (0, 255))], BOUNDS)
    expected, shift = found(SUMS[:, None]).ravel(), int(found.shift[0]) - 1
    for multiplier in range(int(scale * 2**shift) - 4, int(scale * 2**shift) + 5):
        gap = (expected << shift) - SUMS * multiplier
        assert (
            gap[expected > expected.min()].max() >= gap[expected < expected.max()].min() + 2**shift
        )


def test_two_bit_outputs_use_thresholds():
    assert isinstance(
        fit_activation([create_stage(0.013, 0.4, "ROUND", (0, 3))], BOUNDS), Thresholds
    )


def test_rational_roots_are_exact():
    assert compute_square_root(to_exact([Fraction(9, 49), 0])).tolist() == [Fraction(3, 7), 0]
