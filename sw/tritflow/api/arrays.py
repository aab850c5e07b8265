"""Passes arrays to the file readers, so that an array means the same as its saved file."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tritflow_common.errors import TritflowError

ARRAY_NAME = "array"


def is_array(value: object) -> bool:
    """Whether `value` is a numeric array of any library, and not an array of paths."""
    return hasattr(value, "__array__") and np.asarray(value).dtype.kind in "biufc"


@contextmanager
def save_temporarily(values: ArrayLike, labels: ArrayLike | None = None) -> Iterator[Path]:
    """Yield a `.npy` file, or with `labels` a data set. Errors call that file `ARRAY_NAME`."""
    with tempfile.TemporaryDirectory(prefix="tritflow-") as directory:
        path = Path(directory, f"{ARRAY_NAME}.{'npy' if labels is None else 'npz'}")
        if labels is None:
            np.save(path, values)
        else:
            np.savez(path, x=values, y=np.asarray(labels).tolist())  # No array of objects.
        try:
            yield path
        except TritflowError as error:
            raise TritflowError(str(error).replace(str(path), ARRAY_NAME)) from None
