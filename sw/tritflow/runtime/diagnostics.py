"""Size limits and error messages that the readers have in common."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tritflow_common.errors import TritflowError

MAX_DATA_BYTES = 8 * 2**30


@contextmanager
def translate_parser_errors(expected_format: str) -> Iterator[None]:
    """Convert the arbitrary exceptions that a library raises on a corrupt file."""
    try:
        yield
    except (TritflowError, PermissionError, ModuleNotFoundError):
        raise
    except Exception as error:
        detail = str(error).partition("\n")[0][:120] or type(error).__name__
        if isinstance(error, ImportError):  # Such as a SciPy that was built for another NumPy.
            raise TritflowError(
                f"the package that reads {expected_format} fails to import ({detail}); reinstall it"
            ) from error
        raise TritflowError(
            f"expected {expected_format}, got a truncated, corrupt or other file ({detail})"
        ) from error


def check_byte_count(byte_count: int, limit: int = MAX_DATA_BYTES) -> None:
    if byte_count > limit:
        raise TritflowError(
            f"expected at most {limit >> 20:,} MiB of data, got {byte_count >> 20:,} MiB"
        )


def check_format_version(subject: str, version: int, max_version: int) -> None:
    if version > max_version:
        raise TritflowError(
            f"format_version of the {subject}: expected at most {max_version}, got {version}; "
            "a newer Tritflow wrote it, so upgrade"
        )


def format_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))
