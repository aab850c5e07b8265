"""NumPy files, and selection among the arrays of an archive. Nothing is ever unpickled."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tritflow.runtime.diagnostics import check_byte_count, format_shape, translate_parser_errors
from tritflow_common.errors import TritflowError

Arrays = dict[str, np.ndarray]


def read_npy(path: Path) -> np.ndarray:
    """Return the array memory-mapped, so that only the parts in use take memory."""
    with translate_parser_errors("a NumPy file of numbers"), _translate_pickle_error("the file"):
        return np.lib.format.open_memmap(path, mode="r")


def read_npz(path: Path) -> Arrays:
    with translate_parser_errors("a NumPy .npz file"), zipfile.ZipFile(path) as archive:
        members = [info for info in archive.infolist() if info.filename.endswith(".npy")]
        check_byte_count(sum(info.file_size for info in members))
        arrays = {info.filename[:-4]: _read_member(archive, info) for info in members}
    return normalize_array_names(arrays)


def normalize_array_names(arrays: Arrays) -> Arrays:
    """Rename frames called X and labels called Y, as in scikit-learn and MATLAB, to x and y."""
    names = {name.upper(): name for name in "xy" if name not in arrays}
    renamed = {names.get(name, name): array for name, array in arrays.items()}
    if not is_dataset(renamed):
        return arrays
    frames, labels = renamed["x"], renamed["y"]
    has_fractions = labels.dtype.kind == "f" and (labels != labels.round()).any()
    return (
        renamed if labels.size in (len(frames), frames.shape[-1]) and not has_fractions else arrays
    )


def is_dataset(arrays: Mapping[str, np.ndarray]) -> bool:
    """Return whether x and y are frames and labels, rather than the axes of a plot."""
    return "x" in arrays and "y" in arrays and arrays["x"].ndim >= 3


def select_array(arrays: Arrays, variable: str | None) -> np.ndarray:
    """Return `variable`; by default the one matrix among scalars and axes, or the one signal."""
    if variable is None:
        numeric = [array for array in arrays.values() if array.dtype.kind in "buifc"]
        matrices = [array for array in numeric if array.squeeze().ndim >= 2]
        signals = [array for array in numeric if array.size > 1 and array.dtype.kind == "c"]
        vectors = [array for array in numeric if array.size > 1]
        pairs = _combine_iq_arrays(arrays)
        if pairs and pairs[0].ndim == 3 and len(matrices) == 2:  # A matrix of chirps.
            return pairs[0][..., 0] + 1j * pairs[0][..., 1]
        candidates = matrices or signals or pairs or vectors
        if len(candidates) == 1:
            return candidates[0]
    elif variable in arrays:
        return arrays[variable]
    if not arrays:
        raise TritflowError("expected at least one array, got none")
    expected = "one numeric array" if variable is None else f"an array named '{variable}'"
    actual = ", ".join(f"{name} ({format_shape(array.shape)})" for name, array in arrays.items())
    raise TritflowError(f"expected {expected}, got {actual}; choose one with --variable")


def _combine_iq_arrays(arrays: Arrays) -> list[np.ndarray]:
    """Return I and Q on a last axis, if `arrays` has those two with one shape, or nothing."""
    pair = [arrays[name].squeeze() for name in ("I", "i", "Q", "q") if name in arrays]
    pair = [vector for vector in pair if vector.size > 1 and vector.dtype.kind in "uif"]
    is_pair = len(pair) == 2 and arrays.keys() & {"I", "i"} and arrays.keys() & {"Q", "q"}
    return [np.stack(pair, axis=-1)] if is_pair and pair[0].shape == pair[1].shape else []


def _read_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(info) as file, _translate_pickle_error(f"'{info.filename[:-4]}'"):
        return np.lib.format.read_array(file, allow_pickle=False)


@contextmanager
def _translate_pickle_error(subject: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "allow_pickle" not in str(error) and "Python objects" not in str(error):
            raise
        raise TritflowError(
            f"{subject} contains pickled Python objects, which are unsafe to load; "
            "save numbers, text with .astype(str), or several arrays with np.savez"
        ) from error
