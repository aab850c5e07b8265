"""A stub of `serial.Serial` that clocks a simulated board in the caller's thread.

Time passes only in simulation, so a timeout is immediate and every run is repeatable.
"""

from unittest import mock

from tritflow.runtime.driver import Accelerator

_STEP_CYCLES = 64


class SimulatedPort:
    """`alter_sent` and `alter_received` may replace the byte at each index of their direction."""

    def __init__(self, board):
        self.board = board
        self.port = self.timeout = self.write_timeout = None
        self.baudrate = board.baud_rate
        self.is_open = False
        self._received = bytearray()
        self.inject_faults()

    def inject_faults(self, *, alter_sent=None, alter_received=None):
        """Set the faults, and count both directions' bytes from zero."""
        self._alter_sent = alter_sent or _keep_byte
        self._alter_received = alter_received or _keep_byte
        self.sent_count = self.received_count = 0

    def open(self):
        self.is_open = True

    def close(self):
        self.is_open = False

    def reset_output_buffer(self):
        self.board.pending_input.clear()

    def reset_input_buffer(self):
        self._received.clear()

    def write(self, data):
        for value in data:
            self.board.pending_input += self._alter_sent(self.sent_count, value)
            self.sent_count += 1

    @property
    def in_waiting(self):
        return len(self._received)

    def read(self, size):
        while len(self._received) < size and not self.board.is_idle:
            self.run_cycles(_STEP_CYCLES)
        data = bytes(self._received[:size])
        del self._received[:size]
        return data

    def run_cycles(self, cycle_count):
        for value in self.board.run_cycles(cycle_count):
            self._received += self._alter_received(self.received_count, value)
            self.received_count += 1


def connect_accelerator(build, port, **options):
    with mock.patch("serial.Serial", return_value=port):
        return Accelerator(build.folder, port="simulated", timeout=60, check_input=False, **options)


def _keep_byte(index, value):
    return bytes([value])
