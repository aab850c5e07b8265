"""Infers the frame, row, column and channel axes of an array."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from tritflow.runtime.diagnostics import format_shape
from tritflow.runtime.preprocessing import Preprocessing
from tritflow_common.errors import TritflowError

FrameShape = tuple[int, int, int]
SourceKind = Literal["array", "table", "gray_image", "colormap_image", "rgb_image"]

_MAX_CHANNELS = 4  # Of a three-axis array; with a longer last axis, it is several frames.
_MIN_IMAGE_SIDE = 16  # A shorter last axis could be the channels of a one-dimensional signal.


class FrameStack(NamedTuple):
    """N x H x W (x C) values that are still to be resized, and perhaps to be cropped.

    `open_file` sets the last four fields. `kind` states how the values were obtained, so a
    grayscale file that is read with a color map setting is a "gray_image".
    """

    frames: np.ndarray
    cropped: bool = False
    kind: SourceKind = "array"
    source_size: tuple[int, int] | None = None  # Rows and columns before any crop.
    bit_depth: int | None = None  # Bits per channel of an image.
    suffix: str = ""  # Of the file, in lower case.


def match_model_layout(
    values: np.ndarray, shape: FrameShape, settings: Preprocessing
) -> FrameStack | None:
    """Return `values` as frames of `shape`, or None if no layout of a model's input matches.

    Those layouts are an imported graph's, channels first, channels last, and flat.
    """

    def has_sides(*sides: int) -> bool:
        expected = [side for side in sides if side != 1]
        shapes = (values.shape, values.shape[1:])
        return any([side for side in candidate if side != 1] == expected for candidate in shapes)

    rows, columns, channels = shape
    dims = settings.input_dims or ()
    as_imported = math.prod(dims) == math.prod(shape) and has_sides(*dims)
    is_channels_first = has_sides(channels, rows, columns) or (
        as_imported and not settings.channels_last
    )
    is_channels_last = (
        has_sides(*shape) or as_imported or (channels == 1 and has_sides(rows * columns))
    )
    # Training data never has its channels first, so such an array was made for the model.
    cropped = values.shape[1:] == (channels, rows, columns)
    if is_channels_first and not (is_channels_last and settings.channels_last):
        return FrameStack(np.moveaxis(values.reshape(-1, channels, rows, columns), 1, -1), cropped)
    return FrameStack(values.reshape(-1, *shape), cropped) if is_channels_last else None


def infer_layout(values: np.ndarray, settings: Preprocessing) -> FrameStack:
    """Return the frames of an array that no model's input shape fits."""
    if not 1 <= values.ndim <= 4:
        raise TritflowError(f"expected N x H x W (x C), got {values.ndim} axes")
    if values.ndim <= 2 or (values.ndim == 3 and values.shape[2] <= _MAX_CHANNELS):
        return FrameStack(np.atleast_2d(values)[None])
    if values.ndim == 3 and values.shape[0] == values.shape[1] != values.shape[2]:
        raise TritflowError(
            f"an array of {format_shape(values.shape)} could be H x W x N or N x H x W; "
            "save it as N x H x W x 1"
        )
    return FrameStack(move_channels_last(values, settings))


def move_channels_last(frames: np.ndarray, settings: Preprocessing) -> np.ndarray:
    """Convert N x C x H x W `frames` to N x H x W (x C), and reject an ambiguous shape."""
    if frames.ndim != 4 or settings.channels_last:
        return frames
    first, middle, last = frames.shape[1:]
    if last <= max(_MAX_CHANNELS, min(first, middle)) or _MAX_CHANNELS < first == middle:
        return frames
    is_square = first < middle == last
    if is_square or (first <= _MAX_CHANNELS and min(middle, last) >= _MIN_IMAGE_SIDE):
        return frames[:, 0] if first == 1 else np.moveaxis(frames, 1, -1)
    raise TritflowError(
        f"frames of {format_shape(frames.shape[1:])} could be C x H x W or H x W x C; "
        "save them as N x H x W x C and give --channels-last"
    )


def move_matlab_frames_first(
    values: np.ndarray, model_shape: FrameShape | None, label_count: int | None = None
) -> np.ndarray:
    """Convert MATLAB's H x W (x C) x N to N x H x W (x C), and reject an ambiguous order."""
    shape = values.shape
    is_one_frame = label_count is None and len(shape) == 3 and shape[2] <= _MAX_CHANNELS
    if len(shape) not in (3, 4) or is_one_frame:
        return values
    # Each entry is the evidence for frames first and for frames last, the strongest one first.
    evidence = [(shape[0] == label_count, shape[-1] == label_count)]
    if model_shape:
        evidence.append((shape[1:3] == model_shape[:2], shape[:2] == model_shape[:2]))
    if len(shape) == 4:
        evidence.append((shape[3] <= _MAX_CHANNELS, shape[2] <= _MAX_CHANNELS))
        evidence.append((False, shape[2] == 1))
    evidence.append((shape[1] == shape[2], shape[0] == shape[1]))
    for is_first, is_last in evidence:
        if is_first != is_last:
            return np.moveaxis(values, -1, 0) if is_last else values
    if label_count not in (None, shape[0]):
        return values  # `Dataset` reports that the label count matches no axis.
    raise TritflowError(
        f"the frames of a {format_shape(shape)} array could be on the first or the last axis; "
        "save it as H x W x C x N, with permute(x, [1 2 4 3]) from H x W x N "
        "or permute(x, [2 3 4 1]) from N x H x W (x C)"
    )
