"""The transport of a board without a processor: the host link, over a serial port."""

import os
import random
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import serial
from serial.tools.list_ports import comports

from tritflow.runtime.link_protocol import (
    MAX_BLOCK_WIRE_BYTES,
    NONCE_COUNT,
    BlockEncoder,
    Message,
    MessageDecoder,
    MessageKind,
    encode_restart,
)
from tritflow.runtime.transport import Transport, round_up_to_beats
from tritflow_common.errors import TritflowError

PORT_VARIABLE = "TRITFLOW_PORT"
SLOWDOWN_VARIABLE = "TRITFLOW_SLOWDOWN"  # How many times slower than hardware an emulator runs.

# The port is not read while a packet is quantised, and its driver buffers only a few kilobytes.
_PACKET_BYTES = 2**15
_RESTART_ATTEMPTS = 3
_BITS_PER_BYTE = 10
_PORT_ERRORS: tuple[type[Exception], ...] = (OSError,)
if os.name == "posix":
    import termios

    _PORT_ERRORS = (OSError, termios.error)  # pyserial lets this one through.


class SerialTransport(Transport):
    """Opens `port` at the first transfer, and checks that the board holds the build in `manifest`.

    The timeout runs from the board's latest message. Besides whole packets, this transport carries
    endless streams: see `send_bytes` and `receive_words`.
    """

    def __init__(
        self,
        port: str | os.PathLike[str] | None,
        manifest: dict[str, Any],
        *,
        frame_bytes: int,
        frames_per_transfer: int | None,
        timeout: float,
    ) -> None:
        self.timeout = timeout
        self.clock_mhz = manifest["clock_mhz"]
        self.frames_per_transfer = int(frames_per_transfer or max(1, _PACKET_BYTES // frame_bytes))
        self._link, self._bytes_per_beat = manifest["link"], manifest["bytes_per_beat"]
        self._frame_cycles = manifest["cycles_per_frame"] + manifest["latency_cycles"]
        self._frame_cycles += manifest.get("front_end", {}).get("max_idle_cycles", 0)
        self._slowdown = float(os.environ.get(SLOWDOWN_VARIABLE) or 1)
        self._port = serial.Serial(baudrate=self._link["baud_rate"], exclusive=True)
        self._port.port = _select_port_name(port)
        self._nonce = random.SystemRandom().randrange(NONCE_COUNT)
        self._is_closed = False
        self.reset()

    def send_packet(self, rows: np.ndarray, *, max_word_count: int, cycles: int) -> None:
        padding = round_up_to_beats(rows.shape[1], self._bytes_per_beat) - rows.shape[1]
        self._pending_replies.append((max_word_count, cycles // len(rows)))
        self.send_bytes(np.pad(rows, ((0, 0), (0, padding))).tobytes(), last=True)

    def receive_reply(self) -> np.ndarray:
        max_word_count, _ = self._pending_replies[0]
        values: list[int] = []
        while len(values) < max_word_count:
            while not self._words:
                self._wait_for_bytes("the accelerator's reply")
            word = self._words.popleft()
            values.append(word.value)
            if word.last:
                self._pending_replies.popleft()
                if not self._pending_replies:
                    self.wait_until_consumed()
                return np.array(values, np.int32)
        raise TritflowError(f"received a long packet: expected TLAST within {max_word_count} words")

    def send_ahead(self, beats: np.ndarray) -> bool:
        self.send_bytes(beats.tobytes())
        return True

    def send_bytes(self, data: bytes, *, last: bool = False) -> None:
        """Send whole beats, the final one with TLAST if `last`. Waits while the board is full."""
        self._synchronise()
        for block in self._encoder.encode_blocks(data, last=last):
            self._read_bytes(wait=False)
            while self._unconsumed_block_count == self._link["slot_count"] - 1:
                self._wait_for_bytes("the accelerator to take more input")
            self._unconsumed_block_count += 1
            with self._convert_port_errors():
                self._port.write(block)

    def receive_words(self, min_count: int = 0) -> list[Message]:
        """Return the `m_axis` beats that have arrived, once there are at least `min_count`."""
        self._synchronise()
        self._read_bytes(wait=False)
        while len(self._words) < min_count:
            self._wait_for_bytes("the accelerator's reply")
        words = list(self._words)
        self._words.clear()
        return words

    def wait_until_consumed(self) -> None:
        """Wait until the board has checked every block, and read it from its buffer."""
        while self._unconsumed_block_count:
            self._wait_for_bytes("the accelerator to take its input")

    def reset(self) -> None:
        self._is_synchronised = False
        self._encoder, self._unconsumed_block_count = BlockEncoder(), 0
        self._words: deque[Message] = deque()
        self._pending_replies: deque[tuple[int, int]] = deque()  # Words, and cycles per row.

    def require_usable(self) -> None:
        if self._is_closed:
            raise TritflowError("the accelerator is closed")
        self._synchronise()

    def close(self) -> None:
        self._is_closed = True
        self._port.close()

    def _synchronise(self) -> None:
        """After a reset, restart the link and the accelerator, and check the board's build ID."""
        if self._is_synchronised:
            return
        for _ in range(_RESTART_ATTEMPTS):
            if (build_id := self._restart_link()) is not None:
                break
        else:
            raise TritflowError(
                f"{self._port.port}: no Tritflow board answers at {self._port.baudrate:,} baud; "
                "check the port, and run `tritflow flash`"
            )
        if build_id != self._link["build_id"]:
            raise TritflowError(
                f"{self._port.port}: the board holds another build (build_id: expected "
                f"{self._link['build_id']}, got {build_id}); run `tritflow flash`"
            )
        self._is_synchronised = True

    def _restart_link(self) -> int | None:
        """Return the build ID with which the board answers a RESTART, or None after the timeout."""
        self._nonce = (self._nonce + 1) % NONCE_COUNT
        self._decoder = MessageDecoder(self._nonce)
        timeout = self._compute_timeout(0)
        with self._convert_port_errors():
            if not self._port.is_open:
                self._port.open()
            self._port.timeout = self._port.write_timeout = timeout
            self._port.reset_output_buffer()
            self._port.reset_input_buffer()
            self._port.write(encode_restart(self._nonce))
        deadline = time.monotonic() + timeout
        while self._read_bytes(wait=True) and self._decoder.build_id is None:
            if time.monotonic() > deadline:
                self._read_bytes(wait=False)  # This process may have been descheduled.
                break
        return self._decoder.build_id

    def _compute_timeout(self, cycles: int) -> float:
        wire_seconds = MAX_BLOCK_WIRE_BYTES * _BITS_PER_BYTE / self._link["baud_rate"]
        hardware_seconds = 2 * (wire_seconds + cycles / (self.clock_mhz * 1e6))
        return self.timeout + self._slowdown * hardware_seconds

    def _wait_for_bytes(self, awaited_event: str) -> None:
        cycles = max([self._frame_cycles, *(cycles for _, cycles in self._pending_replies)])
        timeout = self._compute_timeout(cycles)
        if self._port.timeout != timeout:
            with self._convert_port_errors():
                self._port.timeout = self._port.write_timeout = timeout
        if not self._read_bytes(wait=True):
            raise TritflowError(
                f"timed out after {timeout:.2f} s waiting for {awaited_event}: bytes were lost on "
                f"{self._port.port}, or the board has stopped"
            )

    def _read_bytes(self, *, wait: bool) -> bool:
        """Handle the messages that have arrived. Return whether any byte had."""
        with self._convert_port_errors():
            data = self._port.read(max(self._port.in_waiting, int(wait)))
        for message in self._decoder.decode_messages(data):
            if message.kind == MessageKind.WORD:
                self._words.append(message)
            elif message.kind == MessageKind.CREDIT:
                self._unconsumed_block_count -= 1
            elif message.kind == MessageKind.ERROR:
                raise TritflowError("the board received corrupt or incomplete data (CRC-32 error)")
            else:
                raise TritflowError("the board was reset, by its button, its supply or line noise")
        return bool(data)

    @contextmanager
    def _convert_port_errors(self) -> Iterator[None]:
        """Close the port after an error, so that the next call reopens one that was unplugged."""
        try:
            yield
        except _PORT_ERRORS as error:
            self._port.close()
            self.reset()
            raise TritflowError(f"{self._port.port}: the serial port failed: {error}") from error


def _select_port_name(port: str | os.PathLike[str] | None) -> str:
    """No port is guessed, as probing one would send bytes to whatever device is attached."""
    if name := port or os.environ.get(PORT_VARIABLE):
        return os.fspath(name)
    usb_ports = sorted(f"{info.device} ({info.description})" for info in comports() if info.vid)
    raise TritflowError(
        f"port: expected the board's serial port, as an argument or in {PORT_VARIABLE}, got none; "
        f"the USB serial ports here are: {', '.join(usb_ports) or 'none'}"
    )
