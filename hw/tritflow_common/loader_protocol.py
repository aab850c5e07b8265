"""The packets of a loadable design. docs/sequential.md describes them. Runs on boards too."""

from __future__ import annotations

import struct
import zlib
from typing import NamedTuple

IMAGE_FILE = "program.bin"
LOADER_COMMAND = b"\xf1TRITLD\x1f"  # A truncated frame that gives the next packet to the loader.
IMAGE_PREFIX = b"TFLW"
STATUS_WORD_COUNT = 4
HAS_PROGRAM_FLAG = 1
IS_ACCEPTED_FLAG = 2


class ProgramIdentity(NamedTuple):
    """Three 32-bit words. `checksum` is the CRC-32 of the rest of the image."""

    engine_id: int
    model_id: int
    checksum: int

    @classmethod
    def from_image(cls, image: bytes) -> ProgramIdentity:
        return cls(*struct.unpack("<3I", image[len(IMAGE_PREFIX) :][:4] + image[-8:]))


def append_checksum(body: bytes) -> bytes:
    return body + struct.pack("<I", zlib.crc32(body))


def is_image_intact(image: bytes) -> bool:
    return image.startswith(IMAGE_PREFIX) and append_checksum(image[:-4]) == image
