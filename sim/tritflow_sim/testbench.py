"""The ctypes binding of harness.cpp. The emulated board runs a copy, so it needs only NumPy."""

import ctypes
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

# One record per beat, with the layout of `Beat` in harness.cpp. `pause` is the number of cycles
# that an input is delayed or a valid output is stalled. `cycle` is the cycle of the handshake.
BEAT_DTYPE = np.dtype([("pause", "i4"), ("last", "i4"), ("word", "i8"), ("cycle", "i8")])

_UNLIMITED_CYCLES = 2**62


class UnstableBeatError(Exception):
    """A stalled output beat changed or lost TVALID. The argument is the cycle."""


class FifoOverflowError(Exception):
    """An overflow check in the RTL failed. The argument is the cycle."""


class _Transfer(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("data", "inputs", "outputs")),
        *((name, ctypes.c_int64) for name in ("bytes_per_beat", "input_count", "output_count")),
        *((name, ctypes.c_int64) for name in ("max_cycles", "timeout_cycles", "stop_at_last")),
        *((name, ctypes.c_int64) for name in ("sent_count", "received_count", "cycle")),
        ("overflowed", ctypes.c_int64),
    )


class Testbench:
    """One instance of a compiled design, with random initial state from `seed`, after a reset."""

    def __init__(self, library: Path, bytes_per_beat: int, seed: int = 0) -> None:
        self._bytes_per_beat = bytes_per_beat
        self._library = ctypes.CDLL(str(library))
        self._library.testbench_open.restype = ctypes.c_void_p
        self._library.testbench_transfer.restype = ctypes.c_bool
        # Verilator replaces a seed of zero with the time of day.
        self._handle = ctypes.c_void_p(self._library.testbench_open(seed % (2**31 - 1) + 1))
        weakref.finalize(self, self._library.testbench_close, self._handle)
        self.reset_design()

    def reset_design(self) -> None:
        """Hold `aresetn` low for one cycle."""
        self._library.testbench_reset(self._handle)

    @contextmanager
    def record_activity(self, path: Path, *, half_period_ps: int) -> Iterator[None]:
        """Write the block's transfers to `path` as SAIF. The library must be compiled for that."""
        half_period = ctypes.c_int64(half_period_ps)
        self._library.testbench_start_activity(self._handle, bytes(path), half_period)
        try:
            yield
        finally:
            self._library.testbench_finish_activity(self._handle)

    def transfer_beats(
        self,
        data: np.ndarray,
        inputs: np.ndarray,
        outputs: np.ndarray,
        *,
        timeout_cycles: int,
        max_cycles: int = _UNLIMITED_CYCLES,
        stop_at_last: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Send one beat of `data` per record of `inputs`, and receive up to `len(outputs)` beats.

        Returns the `BEAT_DTYPE` records that were sent and received. The transfer ends when both
        arrays are exhausted, after `timeout_cycles` without activity, after `max_cycles`, or, with
        `stop_at_last`, at an output's TLAST. The design keeps its state between calls.
        """
        data = np.ascontiguousarray(data, np.uint8).reshape(len(inputs), self._bytes_per_beat)
        inputs, outputs = np.array(inputs, BEAT_DTYPE), np.array(outputs, BEAT_DTYPE)
        transfer = _Transfer(
            *(array.ctypes.data for array in (data, inputs, outputs)),
            *(self._bytes_per_beat, len(inputs), len(outputs)),
            *(max_cycles, timeout_cycles, stop_at_last),
        )
        if not self._library.testbench_transfer(self._handle, ctypes.byref(transfer)):
            raise (FifoOverflowError if transfer.overflowed else UnstableBeatError)(transfer.cycle)
        return inputs[: transfer.sent_count], outputs[: transfer.received_count]
