"""Converts samples in a file's own units to the front end's 16-bit integers."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tritflow_ir.front_end import SAMPLE_WIDTH

FULL_SCALE = 2 ** (SAMPLE_WIDTH - 1)
_MAX_EXPONENT = 127  # Of a float32.


@dataclass(frozen=True)
class SampleScaling:
    """`round((sample - offset) * gain)`. The offset is complex for I/Q."""

    gain: float = 1.0
    offset: complex = 0

    def quantise(self, samples: np.ndarray) -> np.ndarray:
        """Return real or complex `samples` as int16 samples x channels."""
        values = split_channels(samples - self.offset if self.offset else samples) * self.gain
        return np.rint(values, out=values).astype(np.int16)


def split_channels(samples: np.ndarray) -> np.ndarray:
    """Return a vector, or a matrix of chirps, as real samples x channels."""
    flat = np.ascontiguousarray(samples).reshape(-1, 1)
    return flat.view(flat.real.dtype)


def fit_scaling(blocks: Iterable[np.ndarray], full_scale: float | None = None) -> SampleScaling:
    """Return the scaling of a recording that consists of `blocks`.

    Samples that are 16-bit integers, once `full_scale` is 32,768, stay so. Others are centred on
    the first block's mean, and multiplied by the largest power of two at which none clips.
    """
    nominal_gain = FULL_SCALE / full_scale if full_scale else 1.0
    offset, amplitude, is_16_bit = None, 0.0, True
    for block in blocks:
        offset = block.mean().item() if offset is None else offset
        centred = split_channels(block - offset)
        amplitude = max(amplitude, -float(centred.min()), float(centred.max()))
        if is_16_bit:
            with np.errstate(invalid="ignore", over="ignore"):
                counts = split_channels(block) * nominal_gain
                is_16_bit = bool((counts.astype(np.int16) == counts).all())
    if is_16_bit:
        return SampleScaling(nominal_gain)
    exponent = math.floor(math.log2(FULL_SCALE - 1) - math.log2(amplitude)) if amplitude else 0
    return SampleScaling(2.0 ** min(exponent, _MAX_EXPONENT), offset or 0)
