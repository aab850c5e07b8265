"""The transport of a PYNQ board: its overlay, its clock and an AXI DMA."""

import json
import warnings
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pynq

from tritflow.runtime.dma import DmaRegisters
from tritflow.runtime.transport import (
    REBUILD_HINT,
    Transport,
    require_build_file,
    require_logit_count,
    round_up_to_beats,
)
from tritflow_common.errors import TritflowError
from tritflow_common.staleness import is_result_stale

_BUFFER_BYTES = 2**22  # Large enough to amortise Python's overhead between transfers.
_CLOCK_TOLERANCE = 1.001  # Vivado and pynq round the crystal's frequency differently.


class _Transfer(NamedTuple):
    receive_buffer: np.ndarray
    max_word_count: int
    cycles: int


class PynqTransport(Transport):
    """Loads the bitstream in `directory`. One pair of buffers is filled while the other is sent."""

    def __init__(
        self,
        directory: Path,
        manifest: dict[str, Any],
        *,
        frame_bytes: int,
        frames_per_transfer: int | None,
        timeout: float,
    ) -> None:
        self.timeout = timeout
        self._bytes_per_beat = manifest["bytes_per_beat"]
        self._max_clock_mhz = _read_max_clock_mhz(directory, manifest)
        require_build_file(directory, "tritflow.hwh")
        self._overlay = pynq.Overlay(str(require_build_file(directory, "tritflow.bit")))
        self._set_clock()
        self._open_dma()
        self._in_flight: _Transfer | None = None
        self._replies: deque[np.ndarray] = deque()

        padded_bytes = round_up_to_beats(frame_bytes, self._bytes_per_beat)
        max_bytes = max(padded_bytes, 4 * manifest["outputs"])
        self._require_transfer_size(max_bytes, "one frame")
        requested_count = int(frames_per_transfer or max(1, _BUFFER_BYTES // max_bytes))
        frame_count = min(requested_count, self._dma.buffer_max_size // max_bytes)
        self.frames_per_transfer = frame_count
        self._buffers = deque(
            _allocate_buffers(frame_count * padded_bytes, frame_count * manifest["outputs"])
            for _ in range(2)
        )

    def send_packet(self, rows: np.ndarray, *, max_word_count: int, cycles: int) -> None:
        row_count, row_bytes = rows.shape
        byte_count = row_count * round_up_to_beats(row_bytes, self._bytes_per_beat)
        send_buffer, receive_buffer = self._rotate_buffers(byte_count, max_word_count)
        padded_rows = np.asarray(send_buffer)[:byte_count].reshape(row_count, -1)
        padded_rows[:, :row_bytes] = rows
        padded_rows[:, row_bytes:] = 0
        self._complete_transfer()
        try:
            # Receive first: backpressure on the logits would stall the input.
            self._dma.recvchannel.transfer(receive_buffer, nbytes=4 * max_word_count)
            self._dma.sendchannel.transfer(send_buffer, nbytes=byte_count)
        except RuntimeError as error:
            raise TritflowError(f"pynq rejected a transfer: {error}") from error
        self._in_flight = _Transfer(receive_buffer, max_word_count, cycles)

    def receive_reply(self) -> np.ndarray:
        if not self._replies:
            self._complete_transfer()
        return self._replies.popleft()

    def reset(self) -> None:
        self._in_flight = None
        self._replies.clear()
        self._reset_hardware()
        self._dma.sendchannel.start()
        self._dma.recvchannel.start()

    def require_usable(self) -> None:
        if not self._buffers:
            raise TritflowError("the accelerator is closed")
        if not self._overlay.is_loaded():
            raise TritflowError("another overlay has been loaded since; create a new Accelerator")

    def close(self) -> None:
        self._buffers.clear()

    def _set_clock(self) -> None:
        # pynq 3 applies Vivado's divisors to a PLL that may run at another frequency, and when
        # asked for a frequency takes the nearest, which may be too fast.
        for attempt in range(40):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                pynq.Clocks.fclk0_mhz = self._max_clock_mhz * 0.98**attempt
            self.clock_mhz = pynq.Clocks.fclk0_mhz
            if self.clock_mhz <= self._max_clock_mhz * _CLOCK_TOLERANCE:
                return
        raise TritflowError(
            f"fclk0: expected at most {self._max_clock_mhz:g} MHz after setting it, "
            f"got {self.clock_mhz:g} MHz"
        )

    def _open_dma(self) -> None:
        if "dma" not in self._overlay.ip_dict:
            raise TritflowError(f"the bitstream has no block named 'dma'; {REBUILD_HINT}")
        block = self._overlay.ip_dict["dma"]
        self._registers = DmaRegisters(pynq.MMIO(block["phys_addr"], block["addr_range"]))
        self._reset_hardware()  # pynq's initialisation would hang on a DMA that stays halted.
        self._dma = self._overlay.dma

    def _require_transfer_size(self, byte_count: int, content: str) -> None:
        if byte_count > self._dma.buffer_max_size:
            raise TritflowError(
                f"c_sg_length_width: expected DMA transfers of at least {byte_count:,} bytes for "
                f"{content}, got a limit of {self._dma.buffer_max_size:,}"
            )

    def _rotate_buffers(self, byte_count: int, word_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the pair of buffers that is not in flight, enlarged if it is too small."""
        self._buffers.rotate()
        max_bytes, max_words = map(len, self._buffers[0])
        if byte_count > max_bytes or word_count > max_words:
            self._require_transfer_size(max(byte_count, 4 * word_count), "one packet")
            sizes = max(byte_count, max_bytes), max(word_count, max_words)
            self._buffers[0] = _allocate_buffers(*sizes)
        return self._buffers[0]

    def _complete_transfer(self) -> None:
        """Wait for the transfer in flight, if there is one, and queue its reply."""
        if self._in_flight is None:
            return
        (receive_buffer, max_word_count, cycles), self._in_flight = self._in_flight, None
        timeout = self.timeout + 2 * cycles / (self.clock_mhz * 1e6)
        if not self._registers.wait_until_idle("receive", timeout):
            if self._registers.is_idle("send"):
                cause = "the accelerator took every pixel but did not end its logits with TLAST"
            else:
                cause = "the accelerator stopped taking pixels"
            raise TritflowError(f"timed out after {timeout:.2f} s: {cause}")
        self._dma.recvchannel.wait()  # Returns immediately, and invalidates the cache.
        reply = np.asarray(receive_buffer)[: self._dma.recvchannel.transferred // 4]
        if not self._registers.wait_until_idle("send", self.timeout):
            require_logit_count(reply, max_word_count)
            raise TritflowError("the accelerator sent every logit but left pixels unread")
        self._dma.sendchannel.wait()
        self._replies.append(reply)

    def _reset_hardware(self) -> None:
        """Reset the DMA and, through it, the accelerator; if that fails, reload the bitstream."""
        if self._registers.reset_channels(self.timeout / 4):
            return
        self._overlay.download()
        self._set_clock()
        if not self._registers.reset_channels(self.timeout / 4):
            raise TritflowError("the DMA does not come out of reset; power-cycle the board")


def _allocate_buffers(byte_count: int, word_count: int) -> tuple[np.ndarray, np.ndarray]:
    return pynq.allocate((byte_count,), np.uint8), pynq.allocate((word_count,), np.int32)


def _read_max_clock_mhz(directory: Path, manifest: dict[str, Any]) -> float:
    """Return the build's clock, or the one at which Vivado met timing if that is slower."""
    path = directory / "bitstream.json"
    record = json.loads(path.read_bytes()) if path.exists() else manifest
    if is_result_stale(record, fingerprint=manifest["fingerprint"], board=manifest["board"]):
        raise TritflowError(f"the bitstream is from an earlier compile; {REBUILD_HINT}")
    return min(record["clock_mhz"], manifest["clock_mhz"])
