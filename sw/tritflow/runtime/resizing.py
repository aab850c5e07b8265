"""Resizes frames, and narrows their data type."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tritflow.runtime.diagnostics import MAX_DATA_BYTES, format_shape
from tritflow_common.errors import TritflowError


def check_allocation(frame_count: int, frame_shape: Sequence[int], itemsize: int) -> None:
    """Reject `frame_count` frames of `itemsize`-byte values that exceed `MAX_DATA_BYTES`."""
    byte_count = int(frame_count) * math.prod(map(int, frame_shape)) * itemsize
    if byte_count > MAX_DATA_BYTES:
        raise TritflowError(
            f"{frame_count:,} frames of {format_shape(tuple(frame_shape))} need "
            f"{byte_count / 2**30:,.1f} GiB, and the limit is {MAX_DATA_BYTES >> 30} GiB; "
            "use a smaller --size or fewer frames"
        )


def resize_frame(frame: np.ndarray, size: tuple[int, int] | None) -> np.ndarray:
    """Return `frame` at `size`. Bytes are rounded to bytes, which a model takes unchanged."""
    frame = _narrow_dtype(frame)
    if not size or size == frame.shape[:2]:
        return frame
    means = resize_by_area(frame, size)
    return np.rint(means).astype(np.uint8) if frame.dtype == np.uint8 else means


def _narrow_dtype(values: np.ndarray) -> np.ndarray:
    """Cast to the smallest lossless type, so that a file's format does not affect its frames."""
    with np.errstate(invalid="ignore", over="ignore"):
        for dtype in (np.uint8, np.float32):
            narrow = np.array(values, dtype)
            if np.array_equal(narrow, values):
                return narrow
    return np.array(values, np.float64)


def resize_by_area(frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize an H x W (x C) frame. Each pixel is the mean of the area that it covers."""
    for side in size:
        frame = _resize_rows_by_area(frame, side).swapaxes(0, 1)
    return frame


def _resize_rows_by_area(frame: np.ndarray, rows: int) -> np.ndarray:
    dtype = np.result_type(frame.dtype, np.float32)
    # The weight matrix and the intermediate frame can both be far larger than the result.
    check_allocation(1, (rows, max(len(frame), frame[0].size)), 8)
    means = _compute_box_weights(len(frame), rows, dtype) @ frame.reshape(len(frame), -1).astype(
        dtype
    )
    return means.reshape(rows, *frame.shape[1:])


@lru_cache(maxsize=16)
def _compute_box_weights(input_length: int, output_length: int, dtype: np.dtype) -> np.ndarray:
    """Return the weight of each input pixel in each output pixel, as outputs x inputs."""
    edges = np.linspace(0, input_length, output_length + 1)[:, None]
    covered = np.clip(edges - np.arange(input_length), 0, 1)
    return (np.diff(covered, axis=0) * (output_length / input_length)).astype(dtype)
