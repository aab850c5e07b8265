"""Checkpoints, from which a repeated command resumes after an interruption."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import platformdirs
import torch

from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike, atomic_file

_FORMAT_VERSION = 7  # Increment when a checkpoint's contents or the training algorithm change.


def compute_digest(*parts: object) -> str:
    """Return a cache key for `parts`, so that a run never loads another run's checkpoint."""
    hasher = hashlib.sha256(version("tritflow").encode())
    for part in (_FORMAT_VERSION, *parts):
        if isinstance(part, np.ndarray):
            hasher.update(np.ascontiguousarray(part).data)
            part = part.shape, part.dtype
        hasher.update(repr(part).encode())
    return hasher.hexdigest()[:24]


@contextmanager
def open_checkpoint_directory(
    requested_directory: PathLike | None, *run_inputs: object
) -> Iterator[Path]:
    """Yield `requested_directory`, which is kept, or a cache directory removed on success."""
    if requested_directory is not None:
        Path(requested_directory).mkdir(parents=True, exist_ok=True)
        yield Path(requested_directory).absolute()
        return
    directory = (
        platformdirs.user_cache_path("tritflow") / "checkpoints" / compute_digest(*run_inputs)
    )
    yield directory
    shutil.rmtree(directory, ignore_errors=True)


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    # A full or read-only cache disables resuming, but must not fail the run.
    with (
        suppress(OSError, TritflowError),
        atomic_file(path) as temporary,
        temporary.open("wb") as file,
    ):
        torch.save(state, file)


def load_checkpoint(path: Path, device: torch.device) -> dict[str, Any] | None:
    """Return the saved state, or None if `path` is missing or corrupt. No code is unpickled."""
    try:
        return torch.load(path, map_location=device, weights_only=True)
    except OSError, RuntimeError, EOFError, UnpicklingError:
        return None
