"""Quantised frames that exercise a design when there is no data set."""

import numpy as np

from tritflow_ir.network import Network
from tritflow_ir.types import Integers


def trial_frames(network: Network, count: int, seed: int = 0) -> Integers:
    """Seeded frames, N x H x W x C. Every other frame of the first eight is an extreme one.

    Each random frame has a brightness and a contrast of its own, so that logits still differ
    after a global pool.
    """
    rng = np.random.default_rng(seed)
    quantiser, shape = network.quantiser, network.input_shape
    ends = rng.uniform(-0.3, 1.3, (2, count, 1, 1, shape.channels))
    ends[0, 0::4], ends[1, 0::4] = 0, 1
    levels = ends[0] + (ends[1] - ends[0]) * rng.random((count, *shape), np.float32)
    extremes = 1, 0, rng.integers(0, 2, shape), np.indices(shape).sum(axis=0) % 2
    for frame, extreme in zip(levels[1::2], extremes, strict=False):
        frame[...] = extreme
    if quantiser.bipolar:
        return np.where(levels >= 0.5, 1, -1).astype(np.int8)
    values = np.rint(quantiser.low + levels.clip(0, 1) * (quantiser.high - quantiser.low))
    return values.astype(quantiser.integer_dtype)
