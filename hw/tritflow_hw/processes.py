"""Running the open tools, so that a failure becomes one readable error."""

import os
import re
import shlex
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from threading import Event

from tritflow_common.errors import TritflowError
from tritflow_common.logs import get_logger

logger = get_logger(__name__)

_MAX_ERROR_LINES = 6
_POLL_INTERVAL_SECONDS = 0.1
# Leads a new process group, and kills it at the end of its input, which only this process holds.
_WATCHDOG = ("/bin/sh", "-c", 'read line; kill -s KILL -- "-$$"')

# One for each pool that this thread works for, since a pool's thread may open another.
_pool_exit_events: ContextVar[tuple[Event, ...]] = ContextVar("pools_left", default=())


def run_tool(
    command: Sequence[str | Path],
    directory: Path,
    *,
    env: Mapping[str, str] | None = None,
    name: str = "",
) -> str:
    """Run a program in `directory` and return all that it printed."""
    name = name or Path(command[0]).name
    with start_tool(command, directory, env=env, name=name) as process:
        output = _read_output(process)
    if process.returncode:
        lines = output.splitlines()
        errors = [line for line in lines if re.search(r"(?i)error|undefined", line)]
        cause = "\n  ".join(errors[:_MAX_ERROR_LINES] or lines[-_MAX_ERROR_LINES:])
        raise TritflowError(f"{name} failed with status {process.returncode}:\n  {cause}")
    return output


@contextmanager
def start_tool(
    command: Sequence[str | Path],
    directory: Path,
    *,
    env: Mapping[str, str] | None = None,
    name: str,
) -> Iterator[subprocess.Popen[str]]:
    """Start a program in `directory`, with both of its output streams on `stdout`.

    The program and its descendants are killed when the block exits or this process dies, even by
    SIGKILL. Wait for the program inside the block.
    """
    logger.debug("Running in %s: %s", directory, shlex.join(map(str, command)))
    with subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, process_group=0) as watchdog:
        try:
            process = subprocess.Popen(
                command,
                cwd=directory,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                process_group=watchdog.pid,
            )
        except FileNotFoundError as error:
            raise TritflowError(f"{name} is needed, and is not installed") from error
        with process:
            try:
                yield process
            finally:
                os.killpg(watchdog.pid, signal.SIGKILL)
                process.kill()  # It may have left the process group.


def _read_output(process: subprocess.Popen[str]) -> str:
    while not any(exit_event.is_set() for exit_event in _pool_exit_events.get()):
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=_POLL_INTERVAL_SECONDS)[0]
    raise CancelledError


@contextmanager
def create_tool_pool() -> Iterator[ThreadPoolExecutor]:
    """A thread for each core. Leaving, by an error or a signal too, stops the tools they run."""
    exit_event = Event()
    pool = ThreadPoolExecutor(
        get_core_count(),
        initializer=_pool_exit_events.set,
        initargs=((*_pool_exit_events.get(), exit_event),),
    )
    try:
        yield pool
    finally:
        exit_event.set()
        pool.shutdown(cancel_futures=True)


def copy_sources(sources: Sequence[Path], directory: Path) -> list[str]:
    """Copy files beside a tool and return their bare names, so that no user's path is parsed."""
    for source in sources:
        (directory / source.name).write_bytes(source.read_bytes())
    return [source.name for source in sources]


def get_core_count() -> int:
    """How many cores to use. As for `nproc` and NumPy, `OMP_NUM_THREADS` sets it."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal():
        return max(1, int(limit))
    if hasattr(os, "sched_getaffinity"):  # A container or a scheduler may allow only some cores.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
