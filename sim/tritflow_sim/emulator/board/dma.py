"""AMD's AXI DMA in direct register mode (PG021), wired to the accelerator.

Simulation advances only when a status register is read, and then runs until the streams are idle.
A slow simulation therefore causes no timeout, and a write to a buffer in flight gives wrong logits.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tritflow_sim.emulator.board.memory import Memory
from tritflow_sim.testbench import BEAT_DTYPE, Testbench

_CHANNEL_SPAN = 0x30
_CONTROL, _STATUS, _ADDRESS, _ADDRESS_HIGH, _LENGTH = 0x00, 0x04, 0x18, 0x1C, 0x28
_RUN, _RESET = 0x1, 0x4
_HALTED, _IDLE = 0x1, 0x2
_ERROR_BITS = {"internal-error": 0x10, "slave-error": 0x20, "decode-error": 0x40}
_RESET_CYCLES = 8

FAULTS = (
    "no-tlast",
    "short-packet",
    "long-packet",
    "cut-frame",
    "stall",
    "stuck-reset",
    *_ERROR_BITS,
)


@dataclass
class _Channel:
    registers: dict[int, int] = field(default_factory=lambda: {_STATUS: _HALTED})
    busy: bool = False
    transferred_bytes: int = 0

    @property
    def address(self) -> int:
        return self.registers.get(_ADDRESS_HIGH, 0) << 32 | self.registers.get(_ADDRESS, 0)

    @property
    def length(self) -> int:
        return self.registers[_LENGTH]

    def finish_transfer(self) -> None:
        self.busy = False
        self.registers[_STATUS] = _IDLE
        self.registers[_LENGTH] = self.transferred_bytes

    def halt(self, error: int = 0) -> None:
        self.busy = False
        self.registers[_CONTROL] = 0
        self.registers[_STATUS] = self.registers[_STATUS] & ~_IDLE | _HALTED | error


class Dma:
    """`faults` apply until the next reset; "stuck-reset" lasts until the next download."""

    def __init__(
        self, memory: Memory, library: str, bytes_per_beat: int, timeout_cycles: int
    ) -> None:
        self.faults: set[str] = set()
        self.accelerator = Testbench(Path(library), bytes_per_beat)
        self._memory, self._bytes_per_beat, self._timeout_cycles = (
            memory,
            bytes_per_beat,
            timeout_cycles,
        )
        self._needs_simulation = False
        self._reset_channels()

    def read_register(self, offset: int) -> int:
        channel, register = self._decode_offset(offset)
        if register == _STATUS and self._needs_simulation:
            self._needs_simulation = False
            self.advance_simulation()
        return channel.registers.get(register, 0)

    def write_register(self, offset: int, value: int) -> None:
        channel, register = self._decode_offset(offset)
        status = channel.registers[_STATUS]
        self._needs_simulation = True
        if register == _STATUS:  # Only clears interrupts, which are not wired.
            return
        channel.registers[register] = value
        if register == _LENGTH and value and not status & _HALTED:
            channel.busy, channel.transferred_bytes, channel.registers[_STATUS] = True, 0, 0
        elif register == _CONTROL and value & _RESET:
            if "stuck-reset" not in self.faults:
                self._reset_channels()
        elif register == _CONTROL and not value & _RUN:
            channel.halt()
        elif register == _CONTROL and status == _HALTED:  # Only a reset clears an error.
            channel.registers[_STATUS] = 0

    def _decode_offset(self, offset: int) -> tuple[_Channel, int]:
        return self.receive if offset >= _CHANNEL_SPAN else self.send, offset % _CHANNEL_SPAN

    def _reset_channels(self) -> None:
        self.send, self.receive = _Channel(), _Channel()
        self.faults.clear()
        for _ in range(_RESET_CYCLES):
            self.accelerator.reset_design()

    def _get_remaining_buffer(self, channel: _Channel) -> np.ndarray:
        """Return the part of `channel`'s buffer that is not yet transferred."""
        if channel.busy:
            buffer = self._memory.get_view(channel.address, channel.length)
            if buffer is not None:
                return buffer[channel.transferred_bytes :]
            channel.halt(_ERROR_BITS["decode-error"])
        return np.empty(0, np.uint8)

    def advance_simulation(self) -> None:
        """Clock the accelerator until a packet ends or the streams are idle."""
        send, receive, faults = self.send, self.receive, self.faults
        for fault in faults & _ERROR_BITS.keys() if send.busy else ():
            (receive if fault == "internal-error" else send).halt(_ERROR_BITS[fault])
        send_buffer, receive_buffer = (
            self._get_remaining_buffer(send),
            self._get_remaining_buffer(receive),
        )
        if "stall" in faults or not (send.busy or receive.busy):
            return

        data = np.pad(send_buffer, (0, -len(send_buffer) % self._bytes_per_beat)).reshape(
            -1, self._bytes_per_beat
        )
        inputs = np.zeros(len(data), BEAT_DTYPE)
        inputs["last"][-1:] = not faults & {"no-tlast", "long-packet"}
        if "cut-frame" in faults and len(data) > 1:
            inputs["last"][-2] = True
        capacity = max(0, len(receive_buffer) // 4 - ("long-packet" in faults))
        # Accept one beat beyond the capacity, to detect a long packet.
        outputs = np.zeros(capacity + 1 if receive.busy else 0, BEAT_DTYPE)
        sent, received = self.accelerator.transfer_beats(
            data, inputs, outputs, timeout_cycles=self._timeout_cycles, stop_at_last=True
        )
        if "short-packet" in faults and len(received) > 1:
            received = received[:-1]
            received["last"][-1] = True

        words = received["word"][:capacity].astype("<i4").view(np.uint8)
        receive_buffer[: len(words)] = words
        send.transferred_bytes += min(len(send_buffer), len(sent) * self._bytes_per_beat)
        receive.transferred_bytes += len(words)
        if send.busy and len(sent) == len(inputs):
            send.finish_transfer()
        if len(received) > capacity:
            receive.halt(_ERROR_BITS["internal-error"])
        elif received["last"].any():
            receive.finish_transfer()
            self._needs_simulation = True  # The accelerator may still accept the remaining pixels.
