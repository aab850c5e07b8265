"""Progress and warnings, as records of the `tritflow` logger.

INFO and above go to standard error, unless the application's root logger already writes to a
console. `logging.getLogger("tritflow").setLevel(...)` selects more or fewer.
"""

import logging
import os
import sys
from contextlib import nullcontext

PACKAGE_LOGGER = logging.getLogger("tritflow")
# Erases the line, and writes with wrapping off, since a wrapped line cannot be overwritten.
_STATUS_LINE = "\r\x1b[K\x1b[?7l{}\x1b[?7h"


class _StandardErrorHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, so that it follows a redirection.

    On a terminal it also keeps a status line, which it erases before each record.
    """

    _status_line = ""

    @property
    def has_status_line(self) -> bool:
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        return is_terminal and os.environ.get("TERM") != "dumb" and not _has_root_console()

    def set_status_line(self, text: str) -> None:
        """Replace the status line; an empty `text` erases it."""
        with self.lock or nullcontext():
            if text != self._status_line:
                print(_STATUS_LINE.format(text), end="", file=sys.stderr, flush=True)
                self._status_line = text

    def emit(self, record: logging.LogRecord) -> None:
        if not _has_root_console():
            self.set_status_line("")
            print(self.format(record), file=sys.stderr, flush=True)


def _has_root_console() -> bool:
    return logging.StreamHandler in map(type, logging.root.handlers)


def get_logger(module_name: str) -> logging.Logger:
    """Return a descendant of `PACKAGE_LOGGER`: `tritflow_hw.build` gives `tritflow.hw.build`."""
    return PACKAGE_LOGGER.getChild(module_name[len("tritflow.") :])


CONSOLE = _StandardErrorHandler()
PACKAGE_LOGGER.addHandler(CONSOLE)
PACKAGE_LOGGER.setLevel(PACKAGE_LOGGER.level or logging.INFO)
