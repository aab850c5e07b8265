"""Serves a simulated board on a pseudo-terminal, which replaces its USB serial port."""

import math
import os
import select
import time
import tty
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from threading import Event
from typing import NamedTuple

from tritflow_sim.emulator.standalone.pins import BoardSimulator

_STEP_SECONDS = 0.002  # Of simulation, between polls of the terminal.
_CALIBRATION_CYCLES = 2000
_IDLE_POLL_SECONDS = 0.05
_MAX_PENDING_BYTES = 512  # The rest stays in the terminal, where the host can still flush it.
_LOAD_FACTOR = 20  # How much slower than at calibration a busy design on a busy machine may run.


class SerialPort(NamedTuple):
    """The board runs at most `slowdown` times slower than hardware."""

    path: str
    slowdown: int


@contextmanager
def serve_on_terminal(board: BoardSimulator) -> Iterator[SerialPort]:
    """Run `board` in a thread until the block exits. Its clock may stop while it is idle."""
    start = time.thread_time()
    board.run_cycles(_CALIBRATION_CYCLES)
    seconds_per_cycle = max(time.thread_time() - start, 1e-5) / _CALIBRATION_CYCLES
    step_cycles = math.ceil(_STEP_SECONDS / seconds_per_cycle)
    slowdown = math.ceil(_LOAD_FACTOR * seconds_per_cycle * board.clock_hz)
    with ExitStack() as stack:
        # Holding the device open keeps the terminal usable between one client and the next.
        controller, device = os.openpty()
        stack.callback(os.close, controller)
        stack.callback(os.close, device)
        tty.setraw(device)
        os.set_blocking(controller, False)
        stop_event = Event()
        pool = stack.enter_context(ThreadPoolExecutor(1))
        relay = pool.submit(_relay_bytes, board, controller, step_cycles, stop_event)
        stack.callback(relay.result)
        stack.callback(stop_event.set)
        yield SerialPort(os.ttyname(device), slowdown)


def _relay_bytes(
    board: BoardSimulator, controller: int, step_cycles: int, stop_event: Event
) -> None:
    output = bytearray()
    while not stop_event.is_set():
        # A loaded model may take far longer than the manifest's, so silence then proves nothing.
        is_stopped = board.is_idle and not board.is_loadable
        has_capacity = len(board.pending_input) < _MAX_PENDING_BYTES
        readable, writable, _ = select.select(
            [controller] if has_capacity else [],
            [controller] if output else [],
            [],
            _IDLE_POLL_SECONDS if is_stopped else 0,
        )
        with suppress(BlockingIOError):  # The host may have flushed the terminal since.
            if writable:
                del output[: os.write(controller, output)]
            if readable:
                board.pending_input += os.read(controller, _MAX_PENDING_BYTES)
        if not is_stopped:
            output += board.run_cycles(step_cycles)
