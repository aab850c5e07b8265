"""The AXI DMA's control and status registers (PG021). pynq polls them with no timeout."""

import time
from collections.abc import Callable
from typing import Any

from tritflow_common.errors import TritflowError

_CHANNEL_OFFSETS = {"send": 0x00, "receive": 0x30}
_CONTROL_OFFSET, _STATUS_OFFSET = 0x00, 0x04  # Within a channel.
_CONTROL_RUN, _CONTROL_RESET = 0x1, 0x4
_STATUS_HALTED, _STATUS_IDLE = 0x1, 0x2
_STATUS_ERRORS = {
    0x10: "an internal error (the packet is longer than the buffer, or TLAST is missing)",
    0x20: "a slave error (the memory rejected an access)",
    0x40: "a decode error (the buffer is outside the DMA's address map)",
}


class DmaRegisters:
    """`mmio` is the `pynq.MMIO` of the DMA. A channel is "send" or "receive"."""

    def __init__(self, mmio: Any) -> None:
        self._mmio = mmio

    def is_idle(self, channel: str) -> bool:
        """Return whether `channel` is idle. An error on either channel, which stalls it, raises."""
        statuses = {name: self._read_status(name) for name in _CHANNEL_OFFSETS}
        for name, status in statuses.items():
            for mask, description in _STATUS_ERRORS.items():
                if status & mask:
                    raise TritflowError(f"the DMA's {name} channel reports {description}")
        return bool(statuses[channel] & _STATUS_IDLE)

    def wait_until_idle(self, channel: str, timeout: float) -> bool:
        """Return whether `channel` becomes idle within `timeout` seconds."""
        return _wait_until(lambda: self.is_idle(channel), timeout)

    def reset_channels(self, timeout: float) -> bool:
        """Reset and start both channels. Return False if either step exceeds `timeout` seconds."""
        self._mmio.write(_CONTROL_OFFSET, _CONTROL_RESET)
        if not _wait_until(lambda: not self._mmio.read(_CONTROL_OFFSET) & _CONTROL_RESET, timeout):
            return False
        for offset in _CHANNEL_OFFSETS.values():
            self._mmio.write(offset + _CONTROL_OFFSET, _CONTROL_RUN)
        return _wait_until(
            lambda: not any(self._read_status(name) & _STATUS_HALTED for name in _CHANNEL_OFFSETS),
            timeout,
        )

    def _read_status(self, channel: str) -> int:
        return self._mmio.read(_CHANNEL_OFFSETS[channel] + _STATUS_OFFSET)


def _wait_until(condition: Callable[[], bool], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        if condition():
            return True
    return condition()  # This process may have been descheduled past the deadline.
