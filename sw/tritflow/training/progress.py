"""Progress with the remaining time: a bar on a terminal, or periodic lines in a log."""

import sys

from tqdm import tqdm


class _LogProgressBar(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:  # Anything else is tqdm clearing its line.
            print(f"{self}\n", end="", file=sys.stderr, flush=True)


def create_progress_bar(label: str, unit: str, total: int, position: int, *, enabled: bool) -> tqdm:
    """Return a progress bar. `position` is its terminal row, which separates parallel jobs."""
    is_terminal = sys.stderr.isatty()
    bar = "{bar:16} " if is_terminal else ""
    return (tqdm if is_terminal else _LogProgressBar)(
        desc=label,
        total=total,
        bar_format="{desc}: " + bar + unit + " {n}/{total}, {remaining} left{postfix}",
        position=position,
        mininterval=0.2 if is_terminal else 15,
        maxinterval=60,
        miniters=1,
        smoothing=0,
        leave=False,
        disable=not enabled,
    )
