"""MATLAB files, read in a subprocess, because corrupt bytes can crash SciPy's or HDF5's C code.

Only the messages between the two processes are pickled, never a user's file.
"""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tritflow.runtime.archives import Arrays, normalize_array_names
from tritflow.runtime.diagnostics import check_byte_count, translate_parser_errors
from tritflow.runtime.matlab_hdf5 import load_hdf5_variables
from tritflow_common.errors import TritflowError

# multiprocessing would either fork the reader's threads or run the user's script again.
_WORKER_SCRIPT = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from tritflow.runtime.matlab import serve_requests; serve_requests()"
)
_worker_lock = threading.Lock()


def read_mat(path: Path) -> Arrays:
    with translate_parser_errors("a MATLAB file"), _worker_lock:
        return normalize_array_names(_request_arrays(path.absolute()))


def serve_requests() -> None:
    """Respond to each path with its arrays or an error, until the parent closes the pipe."""
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        response: Arrays | str | Exception
        try:
            response = _load_variables(pickle.load(sys.stdin.buffer))
        except TritflowError as error:  # On a board, the parent has this class under another name.
            response = str(error)
        except Exception as error:
            response = error
        pickle.dump(response, sys.stdout.buffer)
        sys.stdout.flush()


def _request_arrays(path: Path) -> Arrays:
    worker = _get_worker(os.getpid())
    try:
        pickle.dump(path, worker.stdin)
        worker.stdin.flush()
        response = pickle.load(worker.stdout)
        if not isinstance(response, dict):
            raise TritflowError(response) if isinstance(response, str) else response
    except BaseException as error:  # Its memory may be corrupt, or a response partly read.
        _get_worker.cache_clear()
        _stop_worker(worker)
        if isinstance(error, EOFError):
            raise ValueError("the reader process crashed") from error
        raise
    return response


@cache
def _get_worker(parent_pid: int) -> Any:
    """One process serves every file, since importing SciPy takes longer than reading hundreds.

    It is cached by `parent_pid`, so that a fork never shares its pipes.
    """
    search_path = list(map(str, sys.path))
    # On a board, this package is in an archive that is not on the parent's path.
    if (package_root := str(Path(__file__).parents[2])) not in search_path:
        search_path.insert(0, package_root)
    pipe, command = subprocess.PIPE, [sys.executable, "-c", _WORKER_SCRIPT, *search_path]
    worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    atexit.register(_stop_worker, worker)
    return worker


def _stop_worker(worker: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), worker:
        worker.kill()


def _load_variables(path: Path) -> Arrays:
    from scipy.io import loadmat

    with path.open("rb") as file:
        if file.read(10) == b"MATLAB 7.3":
            return load_hdf5_variables(path)
        stored = loadmat(file)
    return dict(_convert_variables({k: v for k, v in stored.items() if not k.startswith("__")}))


def _convert_variables(variables: Mapping[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield dense arrays for sparse matrices, structures, padded text and cell arrays of text."""
    for name, value in variables.items():
        if hasattr(value, "toarray"):
            check_byte_count(value.shape[0] * value.shape[1] * value.dtype.itemsize)
            yield name, value.toarray()
        elif value.dtype.names:
            if value.size == 1 and type(value) is np.ndarray:
                yield from _convert_variables(
                    {f"{name}.{k}": value[k].item() for k in value.dtype.names}
                )
        elif value.dtype.kind == "U":
            yield name, np.char.rstrip(value)
        elif value.dtype.kind != "O":
            yield name, value
        elif all(cell.dtype.kind == "U" and cell.size == 1 for cell in value.flat):
            yield name, np.array([cell.item() for cell in value.flat])
