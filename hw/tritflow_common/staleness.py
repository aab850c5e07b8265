"""Whether a stored result still describes a build. Runs on boards too."""

from collections.abc import Mapping
from typing import Any


def is_result_stale(result: Mapping[str, Any], *, fingerprint: str, board: str) -> bool:
    """Return whether `result` is for other RTL or, if it has a `board` key, for another board."""
    return (result["fingerprint"], result.get("board", board)) != (fingerprint, board)
