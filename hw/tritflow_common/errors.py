"""The one exception that users see."""

from collections.abc import Iterator
from contextlib import contextmanager


class TritflowError(Exception):
    """An error that the user can correct. The message names the cause and is self-contained."""


@contextmanager
def add_error_context(context: object) -> Iterator[None]:
    """Prefix `context`, such as a path, to the message of a `TritflowError` raised in the block."""
    try:
        yield
    except TritflowError as error:
        raise TritflowError(f"{context}: {error}") from error
