"""SigMF recordings and archives.

The `sigmf` library parses the metadata and finds the samples. They are read here, because its own
reader keeps a file open for each recording, and takes a later capture's header for samples.
"""

from __future__ import annotations

import json
import tarfile
import threading
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tritflow.runtime.dataset import normalize_name
from tritflow.runtime.diagnostics import check_byte_count, translate_parser_errors
from tritflow.runtime.extents import Extent, read_extents
from tritflow.runtime.interval_files import Interval
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.recordings import Recording
from tritflow.runtime.sample_files import open_channels, resolve_rate
from tritflow.runtime.signals import select_receiver
from tritflow_common.errors import TritflowError

METADATA_SUFFIX, DATA_SUFFIX = ".sigmf-meta", ".sigmf-data"
ARCHIVE_SUFFIXES = (".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip")
MAX_COMPRESSED_BYTES = 2**30  # Unpacked; the library holds these in memory.

_warnings_lock = threading.Lock()


def is_sigmf_file(path: Path) -> bool:
    return path.name.lower().endswith((METADATA_SUFFIX, DATA_SUFFIX, *ARCHIVE_SUFFIXES))


def find_data_file(metadata_path: Path) -> Path:
    """Return the file with the samples, which may be of another type, such as WAV."""
    with suppress(ValueError, LookupError, TypeError):
        name = json.loads(metadata_path.read_bytes())["global"]["core:dataset"]
        return metadata_path.parent / name
    return metadata_path.with_suffix(DATA_SUFFIX)


def open_sigmf_file(path: Path, settings: Preprocessing) -> Recording:
    """Join the captures end to end. Two real channels are I and Q, as in a WAV file."""
    with translate_parser_errors("a SigMF recording"):
        handle = _load_handle(path)
        datatype, channel_count = handle.get_global_field("core:datatype"), handle.num_channels
        is_complex, kind = datatype[0] == "c", datatype[1]
        bit_count = int(datatype[2:].partition("_")[0])
        dtype = np.dtype(f"{'>' if datatype.endswith('_be') else '<'}{kind}{bit_count // 8}")
        read_bytes, sample_count = _open_data(handle), int(handle.sample_count)
        rate = _get_rate(handle, settings)
    full_scale = None if kind == "f" else 2.0 ** (bit_count - 1)
    row_length = channel_count * (2 if is_complex else 1)
    is_pair = not is_complex and channel_count == 2 and settings.channel is None
    first = 0 if is_pair else select_receiver(channel_count, settings) * row_length // channel_count
    columns = slice(first, first + (2 if is_complex or is_pair else 1))

    def read_channels(span: slice) -> np.ndarray:
        start, stop, _ = span.indices(sample_count)
        row_size = row_length * dtype.itemsize
        rows = np.frombuffer(read_bytes(start * row_size, stop * row_size), dtype)
        block = rows.reshape(-1, row_length)[:, columns]
        block = (block - np.float64(full_scale) if kind == "u" else block).astype(np.float32, "C")
        return block.view(np.complex64) if is_complex else block

    recording = open_channels(path, sample_count, rate, 2 if is_pair else 1, read_channels)
    is_iq, is_16_bit = recording.iq or is_complex, bit_count <= 16
    return replace(recording, iq=is_iq, full_scale=full_scale, is_16_bit=is_16_bit)


def read_annotations(path: Path, settings: Preprocessing) -> list[Interval]:
    """Return each annotation that has a label."""
    with translate_parser_errors("a SigMF recording"):
        handle = _load_handle(path)
        rate, offset = _get_rate(handle, settings), handle.get_global_field("core:offset", 0)
        capture_starts = [capture["core:sample_start"] for capture in handle.get_captures()]
        intervals = []
        for annotation in handle.get_annotations():
            start = annotation["core:sample_start"]
            # Without a count, an annotation lasts until the end of its capture.
            end = min(
                (k for k in capture_starts if k > start), default=offset + handle.sample_count
            )
            end = start + annotation.get("core:sample_count", end - start)
            if label := normalize_name(annotation.get("core:label", "").strip()):
                intervals.append(Interval((start - offset) / rate, (end - offset) / rate, label))
        return intervals


def _get_rate(handle: Any, settings: Preprocessing) -> float:
    rate = handle.get_global_field("core:sample_rate")
    return resolve_rate(settings, {} if rate is None else {"core:sample_rate": float(rate)})


def _load_handle(path: Path) -> Any:
    try:
        import sigmf
    except ImportError as error:
        raise TritflowError("SigMF files need the sigmf package; install it") from error
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        _check_archive(path)
    elif not (metadata_path := path.with_suffix(METADATA_SUFFIX)).is_file():
        raise TritflowError(f"expected {metadata_path.name} beside it, got no such file")
    with _warnings_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        handle = sigmf.fromfile(path, skip_checksum=True)
    if handle.data_file is None and handle.data_buffer is None:
        raise TritflowError(f"expected {find_data_file(path).name} beside it, got no such file")
    return handle


def _check_archive(path: Path) -> None:
    """The library would pair one recording's metadata with another's samples."""
    members: list[tuple[str, int]] = []
    is_compressed = path.suffix.lower() != ".sigmf"
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zip_file:
            members = [(info.filename, info.file_size) for info in zip_file.infolist()]
    else:
        with tarfile.open(path, "r:*" if is_compressed else "r:") as tar_file:
            for info in tar_file:
                members.append((info.name, info.size))
                if is_compressed and info.size > MAX_COMPRESSED_BYTES:
                    break
    if is_compressed:
        check_byte_count(sum(size for _, size in members), MAX_COMPRESSED_BYTES)
    if (count := sum(name.endswith(METADATA_SUFFIX) for name, _ in members)) != 1:
        raise TritflowError(
            f"expected one recording in the archive, got {count}; "
            "extract it, and pass the directory"
        )


def _open_data(handle: Any) -> Callable[[int, int], bytes]:
    """Return a function that reads a range of the samples' bytes, without the captures' headers."""
    captures, is_archive = handle.get_captures(), handle.data_size_bytes is not None
    if is_archive and any(capture.get("core:header_bytes") for capture in captures[1:]):
        raise TritflowError("core:header_bytes: expected none in an archive; extract it")
    base = handle.data_offset if is_archive else 0
    if handle.data_file is None:
        data = handle.data_buffer.getbuffer()[base:]
        return lambda start, stop: data[start:stop]
    row_size = handle.get_sample_size() * handle.num_channels
    extents, position, first_row = [], base, 0
    for capture in [] if is_archive else captures:
        if header_size := capture.get("core:header_bytes"):
            row = capture["core:sample_start"] - handle.get_global_field("core:offset", 0)
            extents.append(Extent(handle.data_file, position, (row - first_row) * row_size))
            position, first_row = position + extents[-1].size + header_size, row
    extents.append(Extent(handle.data_file, position, (handle.sample_count - first_row) * row_size))
    return lambda start, stop: read_extents(extents, start, stop)
