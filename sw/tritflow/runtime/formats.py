"""Opens one file of any supported type."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from tritflow.runtime import archives
from tritflow.runtime.axes import check_no_table_axes
from tritflow.runtime.chirp_arrays import (
    is_chirp_matrix,
    open_chirp_matrix,
    split_into_chirps,
)
from tritflow.runtime.dataset import Dataset
from tritflow.runtime.layouts import (
    FrameShape,
    FrameStack,
    infer_layout,
    match_model_layout,
    move_channels_last,
    move_matlab_frames_first,
)
from tritflow.runtime.matlab import read_mat
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.raw_formats import RAW_SUFFIXES, find_raw_format
from tritflow.runtime.recordings import Recording
from tritflow.runtime.sample_files import open_samples, open_wav
from tritflow.runtime.sigmf_files import is_sigmf_file
from tritflow.runtime.signals import (
    check_not_signal,
    get_sample_columns,
    is_signal_shape,
    measure_stamped_rate,
)
from tritflow.runtime.stated_settings import Scalars, collect_scalars, select_scalars
from tritflow.runtime.tables import read_table
from tritflow_common.errors import TritflowError

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
SUFFIXES = (".npz", ".npy", ".mat", ".csv", ".tsv", *_IMAGE_SUFFIXES, ".wav")
SUFFIX_LIST = ", ".join(SUFFIXES + RAW_SUFFIXES)

_ARCHIVE_READERS = {".npz": archives.read_npz, ".mat": read_mat}
_TABLE_SUFFIXES = (".csv", ".tsv")

_FRAME_OPTIONS = frozenset({"crop", "size", "channels_last", "input_dims"})
_RECORDING_OPTIONS = frozenset({"size", "seconds", "max_doppler", "dynamic_range", "iq"})
_CHIRP_OPTIONS = frozenset({"samples_per_chirp", "chirp_rate"})
_IMAGE_OPTIONS = {"gray_image": {"rgb"}, "rgb_image": {"rgb"}, "colormap_image": {"colormap"}}

Contents = Dataset | Recording | FrameStack


def open_file(path: Path, settings: Preprocessing, shape: FrameShape | None = None) -> Contents:
    """`shape` is the input of a model, if any, which determines the order of an array's axes."""
    contents = _open_contents(path, settings, shape)
    if isinstance(contents, Recording) and contents.sample_count < 2:
        unit = "chirps" if contents.chirp else "samples"
        raise TritflowError(f"expected at least 2 {unit}, got {contents.sample_count}")
    return contents


def open_recording(path: Path, settings: Preprocessing) -> Recording:
    """Open a file that is labelled by time."""
    if not isinstance(contents := open_file(path, settings), Recording):
        raise TritflowError("expected a recording, as it is labelled by time, got frames")
    return contents


def _open_contents(path: Path, settings: Preprocessing, shape: FrameShape | None) -> Contents:
    suffix = _require_supported_suffix(path)
    # The readers of recordings tell a model's stored settings from the user's by this field.
    recording_settings = replace(settings, model_size=shape[:2] if shape else None)
    if raw_format := find_raw_format(path, settings):
        recording = raw_format.open_recording(path, recording_settings)
        is_stream = "samples_per_chirp" in raw_format.options
        return split_into_chirps(recording, settings, {}) if is_stream else recording
    if suffix == ".wav":
        return split_into_chirps(open_wav(path), settings, {})
    if suffix in _IMAGE_SUFFIXES:
        from tritflow.runtime.images import read_image

        return read_image(path, settings)
    scalars: Scalars = {}
    column_names: tuple[str, ...] = ()
    if suffix in _ARCHIVE_READERS:
        arrays = _ARCHIVE_READERS[suffix](path)
        if archives.is_dataset(arrays) and settings.variable not in arrays.keys() - {"x"}:
            return _build_dataset(arrays, suffix, settings, shape)
        values, scalars = archives.select_array(arrays, settings.variable), collect_scalars(arrays)
    elif suffix == ".npy":
        values = archives.read_npy(path)
    else:
        values, column_names, scalars = read_table(path, settings.decimal)
    if is_chirp_matrix(values, settings, scalars):
        return open_chirp_matrix(path, values, recording_settings, scalars)
    if not _is_recording(values, settings, shape, _states_rate(values, column_names, scalars)):
        return _build_stack(values, suffix, settings, shape)
    recording = open_samples(path, values, recording_settings, scalars, column_names)
    return split_into_chirps(recording, settings, scalars)


def get_applicable_options(
    contents: Contents, settings: Preprocessing | None = None
) -> frozenset[str]:
    """Return the names of the `Preprocessing` fields that apply to a result of `open_file`."""
    if isinstance(contents, Dataset):
        return _FRAME_OPTIONS
    if isinstance(contents, Recording):
        if raw_format := find_raw_format(contents.path, settings or Preprocessing()):
            return _RECORDING_OPTIONS | raw_format.options
        suffix = contents.path.suffix.lower()
        options = _RECORDING_OPTIONS | _CHIRP_OPTIONS | (set() if suffix == ".wav" else {"rate"})
    else:
        suffix = contents.suffix
        options = _FRAME_OPTIONS | _IMAGE_OPTIONS.get(contents.kind, set())
    if suffix in _ARCHIVE_READERS:
        return options | {"variable"}
    return options | {"decimal"} if suffix in _TABLE_SUFFIXES else options


def open_dataset(
    path: Path, settings: Preprocessing | None = None, shape: FrameShape | None = None
) -> Dataset | None:
    """Return the data set in a file, or None if the file is of a type that needs no labels."""
    suffix = _require_supported_suffix(path)
    if suffix not in _ARCHIVE_READERS:
        return None
    arrays = _ARCHIVE_READERS[suffix](path)
    if suffix == ".mat" and not archives.is_dataset(arrays):
        return None
    if "x" not in arrays or "y" not in arrays:
        actual = ", ".join(arrays) or "none"
        raise TritflowError(f"expected the arrays x and y of a data set, got {actual}")
    return _build_dataset(arrays, suffix, settings or Preprocessing(), shape)


def _build_dataset(
    arrays: archives.Arrays, suffix: str, settings: Preprocessing, shape: FrameShape | None
) -> Dataset:
    x = arrays["x"]
    if suffix == ".mat":
        x = move_matlab_frames_first(x, shape, arrays["y"].size)
    # Tritflow writes channels last, and the layout of a model is resolved when frames are read.
    if "format_version" not in arrays and not (shape and match_model_layout(x, shape, settings)):
        x = move_channels_last(x, settings)
    label_bases: tuple[int, ...] = (0, 1) if suffix == ".mat" else ()
    if settings.label_base is not None:
        label_bases = (settings.label_base,)
    return Dataset.from_arrays({**arrays, "x": x}, label_bases)


def _states_rate(values: np.ndarray, column_names: tuple[str, ...], scalars: Scalars) -> bool:
    if select_scalars(scalars, "rate"):
        return True
    is_table = column_names and is_signal_shape(values.shape)
    return bool(is_table and measure_stamped_rate(get_sample_columns(values).real, column_names))


def _is_recording(
    values: np.ndarray, settings: Preprocessing, shape: FrameShape | None, states_rate: bool
) -> bool:
    if values.dtype.kind == "c":
        return True
    has_rate = settings.rate or states_rate or settings.samples_per_chirp
    if not (has_rate and values.dtype.kind in "uif" and is_signal_shape(values.shape)):
        return False
    # A model stores its rate, and still takes flattened frames: bytes, or one that is not I/Q.
    could_be_frames = values.dtype == np.uint8 or (settings.iq and values.squeeze().ndim == 1)
    return not (could_be_frames and shape and match_model_layout(values, shape, settings))


def _build_stack(
    values: np.ndarray, suffix: str, settings: Preprocessing, shape: FrameShape | None
) -> FrameStack:
    stack = match_model_layout(values, shape, settings) if shape else None
    is_cube = values.ndim == 3 and len(set(values.shape)) == 1
    if suffix == ".mat" and (stack is None or is_cube):
        frames = move_matlab_frames_first(values, shape)
        is_stack = frames.ndim == 3 and frames is not values
        values, stack = (frames[..., None] if is_stack else frames), None
    if stack is None:
        stack = infer_layout(values, settings)
        check_not_signal(stack.frames.shape, settings)
    if suffix in _TABLE_SUFFIXES:
        fits_crop = settings.crop and settings.is_crop_in_bounds(*values.shape)
        check_no_table_axes(
            values[settings.get_crop_slices(*values.shape)] if fits_crop else values
        )
    elif values.ndim == 2 and not settings.crop and settings.size not in (None, values.shape):
        check_no_table_axes(values.astype(np.float64))  # Resizing would hide the extra lines.
    return stack._replace(
        kind="table" if suffix in _TABLE_SUFFIXES else "array",
        source_size=stack.frames.shape[1:3],
        suffix=suffix,
    )


def _require_supported_suffix(path: Path) -> str:
    if not path.exists():
        raise TritflowError("there is no such file or directory")
    if not (
        path.is_file() and (path.suffix.lower() in SUFFIXES + RAW_SUFFIXES or is_sigmf_file(path))
    ):
        raise TritflowError(f"expected a file of type {SUFFIX_LIST}, got {path.suffix!r}")
    if not path.stat().st_size:
        raise TritflowError("the file is empty")
    return path.suffix.lower()
