"""The front end of models and data sets that were stored before it could stream.

Their frames have the whole frame's mean removed, and any number of transforms resized by area to
the columns. This runs the integer transform and logarithm on that layout, which keeps those
frames. No frame shares work with the next, so it has no RTL.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tritflow_ir.front_end import SINE_AMPLITUDE, Detections, FrontEnd

_HANN_WEIGHTS = {-1: -1, 0: 2, 1: -1}


def compute_framewise(front_end: FrontEnd, samples: np.ndarray) -> Detections:
    """Return the one frame of all of `samples`, which are integer samples x channels."""
    length = front_end.window_length
    hop = max(1, min(length // 2, (len(samples) - length) // front_end.columns))
    signal = front_end.apply_gate(samples)
    parts = replace(front_end, hop=hop).transform(signal)

    # The transform removed each segment's own mean. Restore its difference from the frame's.
    sums = np.einsum("cts->ct", sliding_window_view(signal, length, axis=1)[:, ::hop])
    for part, channel_sums, total in zip(parts, sums, signal.sum(axis=1), strict=False):
        frame_sum = SINE_AMPLITUDE * length * int(total) // len(samples)
        differences = SINE_AMPLITUDE * channel_sums - frame_sum
        for bin_index, weight in _HANN_WEIGHTS.items():
            if 0 <= (index := bin_index - front_end.first_bin) < front_end.rows:
                part[-1 - index] += weight * differences

    # Powers are summed before the logarithm, which then runs once for each pixel.
    powers = np.einsum("prt,prt->tr", parts, parts)
    indices, weights = _compute_area_weights(len(powers), front_end.columns)
    amplitudes = np.sqrt(np.einsum("kcr,kc->rc", powers[indices], weights))
    return front_end.detect(front_end.log_scale.compute_levels(np.floor(amplitudes))[None])


@lru_cache(maxsize=4)
def _compute_area_weights(transform_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the transforms that each column covers and their fractions, as terms x columns."""
    edges = np.arange(column_count + 1) * transform_count / column_count
    indices = edges[:-1].astype(int) + np.arange(-(-transform_count // column_count) + 1)[:, None]
    fractions = np.minimum(indices + 1, edges[1:]) - np.maximum(indices, edges[:-1])
    return np.minimum(indices, transform_count - 1), np.maximum(fractions, 0)
