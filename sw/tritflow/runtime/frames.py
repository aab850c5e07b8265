"""Reads files as batches of a model's input frames."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tritflow.runtime.dataset import Dataset, check_frame_values
from tritflow.runtime.diagnostics import format_shape
from tritflow.runtime.directories import DirectoryListing
from tritflow.runtime.formats import Contents, get_applicable_options, open_file
from tritflow.runtime.layouts import FrameShape, FrameStack, match_model_layout
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.recordings import Recording
from tritflow.runtime.resizing import check_allocation, resize_frame
from tritflow.runtime.sources import check_applied_crop, check_source_format
from tritflow.runtime.spectrogram import compute_windows
from tritflow.runtime.spectrogram_axes import fit_spectrogram_axes
from tritflow.runtime.value_check import SKIP_CHECK_HINT
from tritflow_common.errors import TritflowError, add_error_context
from tritflow_common.files import PathLike, require_path

VALUES_PER_BATCH = 2**22


class Batch(NamedTuple):
    """N x H x W x C frames of one file, from index `first_index` on, in the data's own units.

    For a recording, `times` holds each frame's start and end in seconds, and `active` whether it
    rises above the noise floor. `is_spectrogram` is set where Tritflow computed the frames from
    a recording, now or when it made their data set.
    """

    frames: np.ndarray
    file: Path
    first_index: int
    times: np.ndarray | None = None
    is_spectrogram: bool = False
    active: np.ndarray | None = None
    logits: np.ndarray | None = None  # The integers of the settings' `detector`.
    fraction_read: float = 1  # At the end of this batch, of all files, which count equally.


def read_frames(
    sources: PathLike | Iterable[PathLike],
    settings: Preprocessing,
    shape: FrameShape,
    *,
    step: float | None = None,
) -> Iterator[Batch]:
    """Read files, or every file below directories, for a model whose input has this `shape`.

    A window slides over a recording `step` seconds at a time; the default is half a frame.
    """
    if step is not None and not 0 < step < np.inf:
        raise TritflowError(f"--step: expected a finite number above 0, got {step}")
    settings = replace(settings, model_size=(shape[0], shape[1]))
    batch_size = max(1, VALUES_PER_BATCH // math.prod(shape))
    unused_options = settings.explicit_options | ({"step"} if step else set())
    paths = list_paths(sources)
    for file_index, path in enumerate(paths):
        with add_error_context(path):
            contents = open_file(path, settings, shape)
            unused_options -= find_used_options(contents, settings)
            if path is paths[-1]:
                reject_unused_options(unused_options, len(paths))
            if isinstance(contents, Recording):
                batches = _slide_window(contents, settings, shape, batch_size, step)
            else:
                batches = _split_frames(contents, path, settings, shape, batch_size)
            for batch in batches:
                yield batch._replace(fraction_read=(file_index + batch.fraction_read) / len(paths))


def find_used_options(contents: Contents, settings: Preprocessing) -> frozenset[str]:
    """Return the names of the options that take effect on `contents`, or already have."""
    options = get_applicable_options(contents, settings)
    if isinstance(contents, Recording):
        return options | {"step", "activity_margin"} | ({"range_gate"} if contents.chirp else set())
    if isinstance(contents, Dataset):
        applied = vars(contents.preprocessing)
        options |= {
            name
            for name, value in vars(settings).items()
            if value is not None and value == applied[name]
        }
        return (
            options | {"label_base"} | ({"variable"} if settings.variable in ("x", "X") else set())
        )
    return options


def reject_unused_options(options: Collection[str], file_count: int = 1) -> None:
    """Reject explicit `options` that had no effect on any of `file_count` files."""
    if unused := set(options) - {"check_input"}:
        target = "this file" if file_count == 1 else f"any of the {file_count} files"
        raise TritflowError(f"--{min(unused).replace('_', '-')} does not apply to {target}")


def get_remaining_steps(
    contents: Dataset | FrameStack, settings: Preprocessing, shape: FrameShape | None
) -> tuple[FrameStack, Preprocessing]:
    """Return the frames, and `settings` without the steps that were already applied to them."""
    is_checked = shape is not None and settings.check_input
    if isinstance(contents, FrameStack):
        if is_checked:
            check_source_format(contents, settings)
        return contents, settings
    applied = contents.preprocessing
    if applied.seconds and settings.seconds and _describe_axes(applied) != _describe_axes(settings):
        raise TritflowError(
            f"expected frames made with {_describe_axes(settings)}, got {_describe_axes(applied)}"
        )
    if applied.crop or applied.size:
        if "crop" in settings.explicit_options and settings.crop != applied.crop:
            raise TritflowError(
                "--crop does not apply to frames that are already cropped or resized"
            )
        if is_checked and "crop" not in settings.explicit_options:
            check_applied_crop(applied, settings)
        settings = replace(settings, crop=None)
    return _build_stack(contents.x, settings, shape), settings


def prepare_frames(stack: FrameStack, settings: Preprocessing, first_index: int = 0) -> np.ndarray:
    """Crop, check and resize each frame on its own, so that its neighbours cannot affect it."""
    frames = stack.frames
    # An array in a model's layout skips the stored crop, but not an explicit one.
    needs_crop = not stack.cropped or ("crop" in settings.explicit_options and not stack.bit_depth)
    if settings.crop and needs_crop:
        rows, columns = settings.get_crop_slices(*frames.shape[1:3])
        frames = frames[:, rows, columns]
    frame_shape = (*(settings.size or frames.shape[1:3]), *frames.shape[3:])
    itemsize = 1 if frames.dtype.itemsize == 1 else max(4, frames.dtype.itemsize)
    if frame_shape != frames.shape[1:]:
        check_allocation(len(frames), frame_shape, itemsize)
    check_frame_values(frames, first_index)
    if frames.dtype == np.uint8 and settings.size in (None, frames.shape[1:3]):
        frames = np.array(frames, order="C")  # A copy, so that a mapped file can close.
    else:
        frames = np.stack([resize_frame(frame, settings.size) for frame in frames])
    return frames[..., 0] if frames.shape[3:] == (1,) else frames


def convert_to_frames(
    contents: Dataset | FrameStack, settings: Preprocessing, shape: FrameShape | None
) -> np.ndarray:
    return prepare_frames(*get_remaining_steps(contents, settings, shape))


def require_frame_shape(frames: np.ndarray, shape: FrameShape) -> np.ndarray:
    """Return `frames` with a channel axis, or reject them if they are not of `shape`."""
    frames = frames.reshape(*frames.shape[:3], -1)
    if frames.shape[1:] != tuple(shape):
        actual, expected = format_shape(frames.shape[1:]), format_shape(shape)
        hint = "; use --crop or --size" if frames.shape[3] == shape[2] else ""
        raise TritflowError(f"expected the model's frame shape, {expected}, got {actual}{hint}")
    return frames


def resolve_model_settings(
    settings: Preprocessing, recording: Recording, shape: FrameShape
) -> Preprocessing:
    """Return the spectrogram settings for a model, whose axes are never fitted to `recording`."""
    if not (settings.seconds and settings.max_doppler):
        raise TritflowError(
            "the file is a recording, but the model was not trained on recordings; "
            "give the axes of the training frames with --seconds and --max-doppler"
        )
    return fit_spectrogram_axes(replace(settings, size=(shape[0], shape[1])), [recording])


def list_paths(sources: PathLike | Iterable[PathLike]) -> list[Path]:
    is_single = isinstance(sources, (str, os.PathLike)) or not isinstance(sources, Iterable)
    paths = []
    for source in [sources] if is_single else sources:  # type: ignore[union-attr]
        root = require_path(
            source,
            "source",
            "files or directories (Network.quantise and run take frames in memory)",
        )
        paths += DirectoryListing(root).data_files if root.is_dir() else [root]
    return paths


def _build_stack(x: np.ndarray, settings: Preprocessing, shape: FrameShape | None) -> FrameStack:
    """A data set's channels come last, unless only the model's own layout fits them."""
    if shape and x.shape[1:] not in (tuple(shape), tuple(shape[:2])):
        stack = match_model_layout(x, shape, settings)
        if stack and len(stack.frames) == len(x):
            return stack
    return FrameStack(x)


def _split_frames(
    contents: Dataset | FrameStack,
    path: Path,
    settings: Preprocessing,
    shape: FrameShape,
    batch_size: int,
) -> Iterator[Batch]:
    stack, steps = get_remaining_steps(contents, settings, shape)
    is_spectrogram = isinstance(contents, Dataset) and contents.preprocessing.iq is not None
    first_index = 0
    # Equal batches, as the value check is stricter on a last one of very few frames.
    batch_count = max(1, math.ceil(len(stack.frames) / batch_size))
    for batch_number, part in enumerate(np.array_split(stack.frames, batch_count), 1):
        yield Batch(
            require_frame_shape(
                prepare_frames(stack._replace(frames=part), steps, first_index), shape
            ),
            path,
            first_index,
            is_spectrogram=is_spectrogram,
            fraction_read=batch_number / batch_count,
        )
        first_index += len(part)


def _slide_window(
    recording: Recording,
    settings: Preprocessing,
    shape: FrameShape,
    batch_size: int,
    step: float | None,
) -> Iterator[Batch]:
    settings = resolve_model_settings(settings, recording, shape)
    windows = compute_windows(recording, settings, step)
    for first_index in itertools.count(0, batch_size):
        if not (batch := list(itertools.islice(windows, batch_size))):
            if not first_index:
                raise TritflowError(
                    f"expected {settings.seconds:g} s without a dropped frame, got one in every "
                    f"window, the first at {recording.gaps[0][0]:g} s; record again, or "
                    f"{SKIP_CHECK_HINT}"
                )
            return
        frames, times, active, logits = map(np.array, zip(*batch, strict=True))
        yield Batch(
            require_frame_shape(frames, shape) if frames.size else frames,
            recording.path,
            first_index,
            times,
            is_spectrogram=True,
            active=active,
            logits=logits if settings.detector else None,
            fraction_read=float(times[-1, 1]) / recording.duration,
        )


def _describe_axes(settings: Preprocessing) -> str:
    return (
        f"--seconds {settings.seconds:g} --max-doppler {settings.max_doppler or 0:g} "
        f"--dynamic-range {settings.dynamic_range or 0:g}"
        + (" --range-gate {}:{}".format(*settings.range_gate) if settings.range_gate else "")
    )
