"""Ends a worker process when its parent dies, which joblib's workers do not detect."""

import os
import time
from threading import Thread

_POLL_INTERVAL_SECONDS = 0.2


def start_parent_watchdog(parent_pid: int) -> None:
    """Exit this process once `parent_pid` is no longer its parent."""

    def exit_when_orphaned() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_POLL_INTERVAL_SECONDS)
        os._exit(1)

    Thread(target=exit_when_orphaned, name="parent-watchdog", daemon=True).start()
