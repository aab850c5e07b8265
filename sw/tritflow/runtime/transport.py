"""The interface between `Accelerator` and the hardware's two AXI-Stream ports."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tritflow_common.errors import TritflowError

DROPPED_FRAME_MARKER = -(2**31)
REBUILD_HINT = "run `tritflow bitstream` and copy the build again"


class Transport(ABC):
    """Carries packets to `s_axis`, and replies from `m_axis`. TLAST ends each of both.

    `timeout` is how many seconds overdue the hardware may be. `frames_per_transfer` is how many
    frames the driver puts in a packet.
    """

    clock_mhz: float
    timeout: float
    frames_per_transfer: int

    @abstractmethod
    def send_packet(self, rows: np.ndarray, *, max_word_count: int, cycles: int) -> None:
        """Start sending the two-dimensional uint8 `rows`, each zero-padded to whole beats.

        The reply has at most `max_word_count` words, and is due within `cycles` clock cycles.
        At most two packets may await `receive_reply`.
        """

    @abstractmethod
    def receive_reply(self) -> np.ndarray:
        """Return the oldest packet's int32 reply, which is valid until the next `send_packet`."""

    @abstractmethod
    def reset(self) -> None:
        """Discard every transfer in flight, and reset the accelerator before the next one."""

    @abstractmethod
    def require_usable(self) -> None:
        """Raise `TritflowError` if this transport no longer reaches its accelerator."""

    @abstractmethod
    def close(self) -> None: ...

    def send_ahead(self, beats: np.ndarray) -> bool:
        """Send the start of a packet now, if this transport can. Return whether it did."""
        return False

    @contextmanager
    def reset_on_error(self) -> Iterator[None]:
        """Enclose transfers, so that none outlives an exception, `KeyboardInterrupt` included."""
        self.require_usable()
        try:
            yield
        except BaseException:
            self.reset()
            raise

    def exchange_packet(self, data: bytes, *, max_word_count: int, cycles: int) -> np.ndarray:
        """Send `data` as one packet, and return a copy of its reply."""
        with self.reset_on_error():
            rows = np.frombuffer(data, np.uint8)[None]
            self.send_packet(rows, max_word_count=max_word_count, cycles=cycles)
            return np.array(self.receive_reply())


def require_logit_count(reply: np.ndarray, expected_count: int) -> None:
    """Raise `TritflowError` unless `reply` is the logits of whole frames, none of them dropped."""
    if len(reply) and reply[-1] == DROPPED_FRAME_MARKER:
        raise TritflowError("the accelerator dropped a frame, as TLAST came in mid-frame")
    if len(reply) != expected_count:
        raise TritflowError(
            f"received a short packet: expected {expected_count} logits, got {len(reply)}"
        )


def require_build_file(directory: Path, name: str) -> Path:
    if not (directory / name).is_file():
        raise TritflowError(f"{directory / name} is missing; {REBUILD_HINT}")
    return directory / name


def round_up_to_beats(byte_count: int, bytes_per_beat: int) -> int:
    return -(-byte_count // bytes_per_beat) * bytes_per_beat
