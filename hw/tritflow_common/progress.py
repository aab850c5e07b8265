"""The progress display of slow steps: a bar if the amount of work is known, else the elapsed time.

A step is silent for its first `TRITFLOW_PROGRESS_DELAY` seconds. It then occupies the status line
of a terminal, or logs a record at growing intervals. Of nested steps, only the innermost one that
is past its delay is shown.
"""

import logging
import os
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Self

from tritflow_common.errors import TritflowError
from tritflow_common.logs import CONSOLE, get_logger

logger = get_logger(__name__)

DELAY_VARIABLE = "TRITFLOW_PROGRESS_DELAY"
_DEFAULT_DELAY_SECONDS = "1.5"
_REFRESH_SECONDS = 0.2
_MIN_LOG_INTERVAL_SECONDS, _MAX_LOG_INTERVAL_SECONDS = 5, 60

_active_steps: list[Progress] = []


class Progress:
    """Shows `label` during a `with` block, and how much of `total` is `completed`.

    Without a `unit`, only the percentage is shown. An instance may be entered again, and keeps its
    clock: a generator leaves it before each `yield`, so that its caller can print. With
    `shares_console`, for a child process that prints, a terminal gets records like a log.
    """

    def __init__(
        self,
        label: str,
        total: float | None = None,
        unit: str = "",
        *,
        shares_console: bool = False,
    ) -> None:
        self._shares_console = shares_console
        self.label, self.total, self.unit = label, total, unit
        self.completed: float = 0
        self._lock = threading.Lock()
        self._start_time = time.monotonic()
        self._visible_time = self._next_log_time = self._start_time + _read_delay_seconds()

    def __enter__(self) -> Self:
        _active_steps.append(self)
        self._refresh()
        self._exit_event = threading.Event()
        # A notebook sends a thread's output to the cell that started it, so none is kept for reuse.
        self._thread = threading.Thread(target=self._refresh_until_exit, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit_event.set()
        _active_steps.remove(self)
        self._thread.join()
        if time.monotonic() >= self._visible_time:
            CONSOLE.set_status_line("")

    def advance(self, amount: float = 1) -> None:
        """Add `amount` to `completed`. Any thread may call this."""
        with self._lock:
            self.completed += amount

    def track[T](self, items: Iterable[T]) -> Iterator[T]:
        """Yield `items`, and count each one when the next is requested."""
        for item in items:
            yield item
            self.advance()

    def _refresh_until_exit(self) -> None:
        while not self._exit_event.wait(_REFRESH_SECONDS):
            self._refresh()

    def _refresh(self) -> None:
        now = time.monotonic()
        visible_steps = [step for step in _active_steps.copy() if now >= step._visible_time]
        if visible_steps[-1:] != [self] or not logger.isEnabledFor(logging.INFO):
            return
        elapsed = now - self._start_time
        if CONSOLE.has_status_line and not self._shares_console:
            CONSOLE.set_status_line(self._format_line(elapsed, bar=" |{bar:16}|"))
        elif now >= self._next_log_time:
            interval = min(max(elapsed / 2, _MIN_LOG_INTERVAL_SECONDS), _MAX_LOG_INTERVAL_SECONDS)
            self._next_log_time = now + interval
            logger.info("%s", self._format_line(elapsed, bar=""))

    def _format_line(self, elapsed: float, *, bar: str) -> str:
        from tqdm import tqdm  # A quick command never imports it.

        fields = ["{elapsed} elapsed"]
        if self.total:
            count = " {n:,}/{total:,} {unit}" if self.unit else ""
            fields.insert(0, "{percentage:.0f}%" + bar + count)
            fields += ["{remaining} left"] if self.completed else []
        completed = min(self.completed, self.total or 0)
        meter = tqdm.format_meter(
            completed, self.total, elapsed, unit=self.unit, bar_format=", ".join(fields), ascii=" #"
        )
        return f"{self.label}: {meter}"


def _read_delay_seconds() -> float:
    text = os.environ.get(DELAY_VARIABLE) or _DEFAULT_DELAY_SECONDS
    try:
        return float(text)
    except ValueError:
        raise TritflowError(f"{DELAY_VARIABLE}: expected seconds or inf, got {text!r}") from None
