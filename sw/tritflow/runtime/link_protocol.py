"""The bytes of the host link, as docs/host-link.md defines them. This module does no I/O."""

import struct
import zlib
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from tritflow_common.errors import TritflowError

MAX_BLOCK_BYTES = 254  # With its LAST and END commands, a block fills one of the board's slots.
MAX_BLOCK_WIRE_BYTES = 2 * MAX_BLOCK_BYTES + 8
NONCE_COUNT = 64

_ESCAPE = b"\xa5"
_END, _LAST, _RESTART = _ESCAPE + b"\x00", _ESCAPE + b"\x03", 0x02
# These realign the board's UART, and then end any command or checksum that is in progress.
_FILLER = b"\xff" * 8
_MESSAGE = struct.Struct("<BiI")
_CHECKED_BYTES = 5  # The header and the word.


class MessageKind(IntEnum):
    CREDIT = 0
    WORD = 1
    IDENTITY = 2
    ERROR = 3


class Message(NamedTuple):
    """`last` and `user` are a WORD's TLAST and TUSER."""

    kind: MessageKind
    value: int
    last: bool
    user: bool


def encode_restart(nonce: int) -> bytes:
    return _FILLER + _ESCAPE + bytes([nonce << 2 | _RESTART])


class BlockEncoder:
    """Encodes the blocks that follow one RESTART."""

    def __init__(self) -> None:
        self._checksum = 0

    def encode_blocks(self, data: bytes, *, last: bool) -> Iterator[bytes]:
        """Split `data` into blocks. With `last`, its final byte completes a beat with TLAST."""
        for start in range(0, len(data), MAX_BLOCK_BYTES):
            block = data[start : start + MAX_BLOCK_BYTES]
            is_last = last and start + len(block) == len(data)
            body = _escape(block[:-1]) + (_LAST if is_last else b"") + _escape(block[-1:]) + _END
            self._checksum = zlib.crc32(body, self._checksum)
            yield body + self._checksum.to_bytes(4, "little")


class MessageDecoder:
    """Decodes the board's messages, from the IDENTITY that answers the RESTART with `nonce`.

    `build_id` is None until that message has arrived. The bytes before it are discarded.
    """

    def __init__(self, nonce: int) -> None:
        self.build_id: int | None = None
        self._identity_header = nonce << 2 | MessageKind.IDENTITY
        self._buffer = bytearray()
        self._checksum = 0

    def decode_messages(self, data: bytes) -> Iterator[Message]:
        """Yield the messages that `data` completes. Raises `TritflowError` at a corrupt one."""
        self._buffer += data
        while len(self._buffer) >= _MESSAGE.size:
            header, value, checksum = _MESSAGE.unpack_from(self._buffer)
            checked_bytes, kind = self._buffer[:_CHECKED_BYTES], MessageKind(header & 3)
            expected = zlib.crc32(
                checked_bytes, 0 if kind == MessageKind.IDENTITY else self._checksum
            )
            if self.build_id is None and (header, checksum) != (self._identity_header, expected):
                del self._buffer[0]
                continue
            if checksum != expected:
                raise TritflowError(
                    "a message from the board is corrupt or incomplete "
                    f"(CRC-32: expected {expected:08x}, got {checksum:08x})"
                )
            del self._buffer[: _MESSAGE.size]
            self._checksum = checksum
            if self.build_id is None:
                self.build_id = value % 2**32
            else:
                yield Message(kind, value, bool(header & 4), bool(header & 8))


def _escape(data: bytes) -> bytes:
    return data.replace(_ESCAPE, 2 * _ESCAPE)
