"""MATLAB 7.3 files, which are HDF5 with the axes of each array reversed."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tritflow.runtime.archives import Arrays
from tritflow.runtime.diagnostics import check_byte_count
from tritflow_common.errors import TritflowError


def load_hdf5_variables(path: Path) -> Arrays:
    """Return the same arrays as the file would give if it were saved with -v7."""
    import h5py

    with h5py.File(path, "r") as file:
        nodes: list[Any] = []
        file.visititems(lambda _, node: nodes.append(node))  # This follows no external links.
        datasets = [node for node in nodes if isinstance(node, h5py.Dataset)]
        if any(dataset.external or dataset.is_virtual for dataset in datasets):
            raise TritflowError("the file refers to data in other files, which MATLAB never writes")
        check_byte_count(sum(dataset.nbytes for dataset in datasets))
        return dict(_read_group(file, ""))


def _read_group(group: Any, prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    import h5py

    for key in group:
        if key.startswith("#") or not isinstance(group.get(key, getlink=True), h5py.HardLink):
            continue
        name, node = prefix + key, group[key]
        if "MATLAB_object_decode" in node.attrs or node.attrs.get("MATLAB_empty"):
            continue  # The data of these is a handle or a shape, not values.
        if "MATLAB_sparse" in node.attrs:
            yield name, _read_sparse(node)
        elif isinstance(node, h5py.Group):
            yield from _read_group(node, f"{name}.")
        elif _is_text(node):
            yield name, np.array(_read_lines(node))
        elif node.dtype.kind != "O":
            yield name, _read_numbers(node).T
        else:
            cells = [node.file[reference] for reference in node[()].T.flat]
            if all(_is_text(cell) and cell.shape[1:] == (1,) for cell in cells):
                yield name, np.array([_read_lines(cell)[0] for cell in cells])


def _is_text(node: Any) -> bool:
    return node.attrs.get("MATLAB_class") in (b"char", "char")


def _read_lines(node: Any) -> list[str]:
    return [row.astype("<u2").tobytes().decode("utf-16-le").rstrip() for row in node[()].T]


def _read_numbers(node: Any) -> np.ndarray:
    values = np.asarray(node[()])
    if values.dtype.names == ("real", "imag"):
        return values["real"] + 1j * values["imag"]
    return values


def _read_sparse(group: Any) -> np.ndarray:
    from scipy.sparse import csc_matrix

    column_offsets = group["jc"][()]
    shape = int(group.attrs["MATLAB_sparse"]), len(column_offsets) - 1
    check_byte_count(shape[0] * shape[1] * 8)
    if "data" not in group:
        return np.zeros(shape)
    matrix = csc_matrix((_read_numbers(group["data"]), group["ir"][()], column_offsets), shape)
    matrix.check_format()
    return matrix.toarray()
