"""The values that a symbolic tensor can take, with all its terms and deferred functions."""

from fractions import Fraction

import numpy as np

from tritflow.modelfile.symbolic.exact import Exact, is_integer, to_exact
from tritflow.modelfile.symbolic.monotonic import Affine, Boundaries
from tritflow.modelfile.symbolic.tensor import SymbolicTensor


def compute_sum_range(tensor: SymbolicTensor) -> Exact:
    """Return each channel's minimum and maximum, before the deferred functions."""
    terms = [tensor.values, *(term.values for term in tensor.addends)]
    ends = [np.clip(values.real_ends, values.floor, values.ceiling) for values in terms]
    return np.sort(ends, axis=1).sum(axis=0)


def compare_rounded_extremes(tensor: SymbolicTensor, mode: str, level: int) -> np.ndarray:
    """Return whether each extreme of each channel rounds to `level` or above."""
    # Rounding depends only on sign and parity, and `from_rounding` is exact only for small levels.
    small_level = level if abs(level) < 4 else (2 + level % 2) * (1 if level > 0 else -1)
    boundaries = Boundaries.from_rounding(mode, small_level - 1, small_level, tensor.channel_count)
    one = to_exact(np.ones(tensor.channel_count))
    for function in Affine(one, one * (small_level - level)), *reversed(tensor.deferred):
        boundaries = function.pull_back(boundaries)
    return boundaries.is_reached_by(compute_sum_range(tensor) * boundaries.direction)


def is_multiple_of(tensor: SymbolicTensor, step: Fraction) -> bool:
    """Return whether every value is known to be an integer multiple of `step`."""
    if tensor.deferred:
        return False
    terms = [tensor.values, *(term.values for term in tensor.addends)]
    offset = np.sum([values.offset for values in terms], axis=0)
    generators = [*(values.scale for values in terms), offset, *compute_sum_range(tensor)]
    return bool(is_integer(np.concatenate(generators) / step).all())
