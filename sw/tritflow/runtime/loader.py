"""The host's side of the loader in a loadable design."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tritflow.runtime.transport import DROPPED_FRAME_MARKER, Transport, require_build_file
from tritflow_common.errors import TritflowError
from tritflow_common.loader_protocol import (
    HAS_PROGRAM_FLAG,
    IMAGE_FILE,
    IS_ACCEPTED_FLAG,
    LOADER_COMMAND,
    STATUS_WORD_COUNT,
    ProgramIdentity,
    is_image_intact,
)


def read_image(directory: Path) -> bytes:
    path = require_build_file(directory, IMAGE_FILE)
    if not is_image_intact(image := path.read_bytes()):
        raise TritflowError(f"{path} is corrupt (its CRC-32 is wrong); copy or compile it again")
    return image


class ProgramLoader:
    """Keeps `image` in the hardware. `is_verified` is cleared when a transfer fails."""

    def __init__(self, transport: Transport, image: bytes, bytes_per_beat: int) -> None:
        self.image, self.is_verified = image, False
        self._transport, self._bytes_per_beat = transport, bytes_per_beat

    def read_identity(self) -> ProgramIdentity | None:
        """Return None if the hardware has no valid program."""
        flags, identity = self._send_to_loader(b"\0")
        return identity if flags & HAS_PROGRAM_FLAG else None

    @contextmanager
    def verify_program(self) -> Iterator[None]:
        """Enclose transfers that need `image`. An error in them may mean that it has been lost."""
        if not self.is_verified and self.read_identity() != ProgramIdentity.from_image(self.image):
            self.load_image(self.image)
        self.is_verified = False
        with self._transport.reset_on_error():
            yield
        self.is_verified = True

    def load_image(self, image: bytes) -> ProgramIdentity:
        expected = ProgramIdentity.from_image(image)
        flags, actual = self._send_to_loader(image)
        if actual.engine_id != expected.engine_id:
            raise TritflowError(
                f"the program is for another engine (engine ID: expected {actual.engine_id:08x}, "
                f"got {expected.engine_id:08x}); compile it with --engine and the bitstream's build"
            )
        if not flags & IS_ACCEPTED_FLAG or actual != expected:
            raise TritflowError("the hardware received a corrupt or incomplete program")
        self.image, self.is_verified = image, True
        return actual

    def _send_to_loader(self, data: bytes) -> tuple[int, ProgramIdentity]:
        self.is_verified = False
        with self._transport.reset_on_error():
            if self._exchange_packet(LOADER_COMMAND).tolist() == [DROPPED_FRAME_MARKER]:
                words = self._exchange_packet(data).view(np.uint32).tolist()
                if len(words) == STATUS_WORD_COUNT:
                    return words[0], ProgramIdentity(*words[1:])
            raise TritflowError("the hardware has no loader; its bitstream is another build's")

    def _exchange_packet(self, data: bytes) -> np.ndarray:
        beats = np.zeros((len(data), self._bytes_per_beat), np.uint8)
        beats[:, 0] = np.frombuffer(data, np.uint8)
        return self._transport.exchange_packet(
            beats.tobytes(), max_word_count=STATUS_WORD_COUNT, cycles=len(data)
        )
