"""Choosing how a data set's values become bytes."""

import numpy as np

from tritflow_common.errors import TritflowError
from tritflow_ir.quantiser import InputQuantiser, to_constant

_TAIL_PERCENT = 0.01  # Values that may saturate at each end, so that spikes cost no range.
_SAMPLE_VALUES = 2**22
_MIN_OVERLAP = 0.4  # Allows a range that is one power of two narrower.


def choose_quantiser(frames: np.ndarray) -> InputQuantiser:
    """Integers from 0 to 255 pass unchanged; otherwise each channel is spread over a byte.

    Scales are powers of two, so that dividing by them is exact in any precision.
    """
    if frames.min() >= 0 and frames.max() <= 255 and _has_only_integers(frames):
        return InputQuantiser()
    pixels = frames.reshape(-1, frames.shape[-1])
    indices = np.random.default_rng(0).integers(len(pixels), size=_SAMPLE_VALUES // pixels.shape[1])
    sample = (pixels[indices] if len(indices) < len(pixels) else pixels).astype(np.float64)
    low, high = np.percentile(sample, [_TAIL_PERCENT, 100 - _TAIL_PERCENT], axis=0)
    only_spikes = low == high
    low = np.where(only_spikes, pixels.min(axis=0), low)
    high = np.where(only_spikes, pixels.max(axis=0), high)
    span = np.where(high > low, high - low, np.abs(low) + 1)
    scale = 2 ** np.ceil(np.log2(span / 256))
    zero_point = 0.0 - np.rint(low / scale)
    if np.abs(np.log2(scale)).max() > 100 or np.abs(zero_point).max() > 2**22:
        raise TritflowError(
            f"values from {low.min():.9g} to {high.max():.9g} cannot be told apart in float32, "
            "which a model takes; subtract their mean and scale them first"
        )
    return InputQuantiser(scale=to_constant(scale), zero_point=to_constant(zero_point))


def reuse_quantiser(quantiser: InputQuantiser, frames: np.ndarray) -> InputQuantiser:
    """Return an earlier model's `quantiser` if it suits `frames`, and otherwise a new one."""
    fitted = choose_quantiser(frames)
    ranges = [
        (np.array([[0], [255]]) - each.zero_point) * each.scale for each in (quantiser, fitted)
    ]
    (low, high), (fitted_low, fitted_high) = ranges
    overlap = np.minimum(high, fitted_high) - np.maximum(low, fitted_low)
    is_similar = (overlap > _MIN_OVERLAP * np.maximum(high - low, fitted_high - fitted_low)).all()
    return quantiser if is_similar and np.mean((frames < low) | (frames > high)) < 1e-3 else fitted


def _has_only_integers(frames: np.ndarray) -> bool:
    return frames.dtype.kind != "f" or all((frame == np.rint(frame)).all() for frame in frames)
