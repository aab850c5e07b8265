"""WAV files, read in blocks with NumPy.

The libraries of a PYNQ image cannot do this: `wave` has no floating-point samples, and SciPy 1.8
has no RF64 and loads 24-bit files whole. libsndfile accepts a truncated file without an error.
"""

from __future__ import annotations

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tritflow.runtime.diagnostics import translate_parser_errors
from tritflow_common.errors import TritflowError

_BYTE_ORDERS = {b"RIFF": "<", b"RF64": "<", b"BW64": "<", b"RIFX": ">"}
_PCM, _IEEE_FLOAT, _EXTENSIBLE = 0x0001, 0x0003, 0xFFFE
_SAMPLE_WIDTHS = {_PCM: (1, 2, 3, 4), _IEEE_FLOAT: (4, 8)}
# A recorder that writes to a pipe cannot know the length, and declares about 2 or 4 GiB.
_PLACEHOLDER_SIZES = (range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 0x100000000))
_MAX_TRAILING_BYTES = 4096


@dataclass(frozen=True)
class WavFile:
    path: Path
    rate: int
    channel_count: int
    sample_count: int  # Per channel.
    format_tag: int
    sample_width: int  # In bytes.
    byte_order: str
    data_offset: int

    @property
    def is_16_bit(self) -> bool:
        """Whether every sample is a multiple of 2**-15."""
        return self.format_tag == _PCM and self.sample_width <= 2

    def read_samples(self, span: slice) -> np.ndarray:
        """Return samples x channels as float32, with a full scale of 1."""
        start, stop, _ = span.indices(self.sample_count)
        with translate_parser_errors("a WAV file"), self.path.open("rb") as file:
            if self.format_tag not in _SAMPLE_WIDTHS:
                import soundfile

                return soundfile.read(file, -1, start, stop, "float32", always_2d=True)[0]
            block_size = self.channel_count * self.sample_width
            file.seek(self.data_offset + start * block_size)
            samples = self._decode_samples(file.read((stop - start) * block_size))
            return samples.reshape(stop - start, self.channel_count)

    def _decode_samples(self, data: bytes) -> np.ndarray:
        width, order = self.sample_width, self.byte_order
        if self.format_tag == _IEEE_FLOAT:
            return np.frombuffer(data, f"{order}f{width}").astype(np.float32)
        if width == 1:  # Only 8-bit PCM is unsigned.
            return np.frombuffer(data, np.uint8).astype(np.float32) / 128 - 1
        if width == 3:  # Read overlapping 32-bit words, and clear each one's low byte.
            padded = b"\0" + data if order == "<" else data + b"\0"
            words: np.ndarray = np.ndarray(len(data) // 3, f"{order}i4", padded, strides=3)
            return (words & -256).astype(np.float32) * 2.0**-31
        return np.frombuffer(data, f"{order}i{width}").astype(np.float32) * 2.0 ** (1 - 8 * width)


def read_wav_header(path: Path) -> WavFile:
    with translate_parser_errors("a WAV file"), path.open("rb") as file:
        magic, _, form_type = struct.unpack("4s4s4s", file.read(12))
        if magic not in _BYTE_ORDERS or form_type != b"WAVE":
            raise ValueError(f"expected a RIFF or RF64 WAVE header, got {magic!r}")
        order = _BYTE_ORDERS[magic]
        format_chunk, data_offset, data_size = _read_chunks(file, order)
        tag, channel_count, rate, _, block_size = struct.unpack_from(f"{order}HHIIH", format_chunk)
        if tag == _EXTENSIBLE:
            (tag,) = struct.unpack_from(f"{order}I", format_chunk, 24)
        if not (rate and channel_count and block_size):
            raise ValueError(f"{rate=}, {channel_count=}, {block_size=}")
        width = block_size // channel_count
        if tag not in _SAMPLE_WIDTHS:
            sample_count = _count_compressed_samples(file, tag)
        elif width in _SAMPLE_WIDTHS[tag] and width * channel_count == block_size:
            sample_count = data_size // block_size
        else:
            raise ValueError(f"{block_size=} with {channel_count=}")
    return WavFile(path, rate, channel_count, sample_count, tag, width, order, data_offset)


def _read_chunks(file: BinaryIO, order: str) -> tuple[bytes, int, int]:
    """Return the format chunk, and the offset and size in bytes of the samples."""
    chunks: dict[bytes, bytes] = {}
    while len(header := file.read(8)) == 8:
        name, size = struct.unpack(f"{order}4sI", header)
        offset = file.tell()
        if name == b"data" and b"fmt " in chunks:
            if b"ds64" in chunks:
                (size,) = struct.unpack_from("<Q", chunks[b"ds64"], 8)
            return chunks[b"fmt "], offset, _get_data_size(file, size)
        if not _is_chunk_name(name):
            break
        chunks[name] = file.read(min(size, 40))
        file.seek(offset + size + size % 2)
    raise ValueError("expected a 'fmt ' chunk and then a 'data' chunk")


def _get_data_size(file: BinaryIO, declared_size: int) -> int:
    """Check `declared_size` against the bytes that follow the position of `file`."""
    available_size = os.fstat(file.fileno()).st_size - file.tell()
    if declared_size > available_size:
        if any(declared_size in sizes for sizes in _PLACEHOLDER_SIZES):
            return available_size
        raise TritflowError(
            f"the file is truncated: expected {declared_size:,} bytes of samples from its header, "
            f"got {available_size:,}"
        )
    file.seek(declared_size + declared_size % 2, os.SEEK_CUR)
    trailer = file.read(_MAX_TRAILING_BYTES)
    if _is_chunk_name(trailer[:3]):  # Three bytes also match an appended ID3 tag.
        return declared_size
    if not declared_size:  # The recorder stopped before it could write the size.
        return available_size
    if len(trailer) == _MAX_TRAILING_BYTES and any(trailer):
        raise TritflowError(
            f"expected {declared_size:,} bytes of samples from the header, got "
            f"{available_size:,}; repair the file with sox --ignore-length"
        )
    return declared_size


def _is_chunk_name(name: bytes) -> bool:
    return name.isascii() and name.decode().isprintable()


def _count_compressed_samples(file: BinaryIO, format_tag: int) -> int:
    try:
        import soundfile
    except (ImportError, OSError) as error:
        raise TritflowError(
            f"compressed samples (format tag {format_tag:#x}) need the soundfile package; "
            "install it, or save the file as PCM"
        ) from error
    file.seek(0)
    return soundfile.info(file).frames
