"""Infineon's recordings: the Radar GUI's text and binary files, and the SDK's `radar.npy`."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from tritflow.runtime.archives import read_npy
from tritflow.runtime.chirps import ChirpSettings, compute_burst_timing
from tritflow.runtime.diagnostics import format_shape, translate_parser_errors
from tritflow.runtime.extents import Extent, read_extents
from tritflow.runtime.number_lines import NumberLines
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.recordings import Recording
from tritflow.runtime.signals import select_receiver
from tritflow_common.errors import TritflowError

DEVICE_DIRECTORY = re.compile(r"RadarIfx\w*_(\d\d)")

_HEAD_BYTES = 2**13
_TEXT_MAGIC = re.compile(rb"(\xef\xbb\xbf)?\s*IFRT")
_BINARY_MAGIC = b"IFRB"
_BINARY_HEADER = struct.Struct(">12x7i3f6i3f")
_HEADER_KEYS = (  # In the order of the binary header.
    *("Num_Tx_Antennas", "Num_Rx_Antennas", "Mask_Tx_Antennas", "Mask_Rx_Antennas"),
    *("Are_Rx_Antennas_Interleaved", "Modulation_Type_Enum", "Chirp_Shape_Enum"),
    *("Lower_RF_Frequency_kHz", "Upper_RF_Frequency_kHz", "Sampling_Frequency_kHz"),
    *("ADC_Resolution_Bits", "Are_ADC_Samples_Normalized", "Data_Format_Enum"),
    *("Chirps_per_Frame", "Samples_per_Chirp", "Samples_per_Frame"),
    *("Chirp_Time_sec", "Pulse_Repetition_Time_sec", "Frame_Period_sec"),
)
# The order of one chirp's values, by receiver (r), I or Q (q) and sample (s). The keys are
# Are_Rx_Antennas_Interleaved and Data_Format_Enum: real, I before Q, or alternating I and Q.
_AXIS_ORDERS = {
    (False, 0): "rqs",
    (False, 1): "rqs",
    (False, 2): "rsq",
    (True, 0): "qsr",
    (True, 1): "qsr",
    (True, 2): "srq",
}
_SAWTOOTH_SHAPES = (0, 1)  # Up and down.
_SDK_ADC_BITS = 12


def is_gui_file(path: Path) -> bool:
    head = _read_head(path)
    return head.startswith(_BINARY_MAGIC) or bool(_TEXT_MAGIC.match(head))


def open_gui_file(path: Path, settings: Preprocessing) -> Recording:
    """Open a `.raw.txt`, `.raw` or `.raw.bin` file. An incomplete last frame is dropped."""
    head = _read_head(path)
    with translate_parser_errors("an Infineon Radar GUI recording"):
        is_binary = head.startswith(_BINARY_MAGIC)
        header = _parse_binary_header(head) if is_binary else _parse_text_header(head)
        order = _AXIS_ORDERS[
            bool(header["Are_Rx_Antennas_Interleaved"]), int(header["Data_Format_Enum"])
        ]
        sides = {
            "c": int(header["Chirps_per_Frame"]),
            "r": int(header["Num_Rx_Antennas"]),
            "q": 2 if header["Data_Format_Enum"] else 1,
            "s": int(header["Samples_per_Chirp"]),
        }
        if min(sides.values()) < 1 or not 0 < header["Sampling_Frequency_kHz"] < np.inf:
            raise ValueError("a count or the sampling frequency is not above 0")
        shape = [sides[axis] for axis in "c" + order]
        open_frames = _open_binary_frames if is_binary else _open_text_frames
        frame_numbers, read_frame = open_frames(path, int(np.prod(shape)))
        max_value = (
            1 if header["Are_ADC_Samples_Normalized"] else 2 ** header["ADC_Resolution_Bits"]
        )
        receiver = select_receiver(sides["r"], settings)
        period_counts = _count_frame_periods(frame_numbers)
        frame_indices = np.repeat(np.arange(len(frame_numbers)), period_counts).tolist()

        def read_chirps(index: int) -> np.ndarray:
            values = read_frame(frame_indices[index]).reshape(shape) - np.float32(max_value / 2)
            parts = np.einsum(f"c{order}->rqcs", values)[receiver]
            return parts[0] + np.complex64(1j) * parts[1] if len(parts) == 2 else parts[0]

        recording = _join_gui_frames(path, header, len(frame_indices), read_chirps)
    period = recording.duration / len(frame_indices)
    gaps = tuple(
        ((end - count + 1) * period, end * period)
        for count, end in zip(period_counts, accumulate(period_counts), strict=True)
        if count > 1
    )
    return replace(recording, full_scale=max_value / 2, gaps=gaps)


def _join_gui_frames(
    path: Path,
    header: Mapping[str, float],
    frame_count: int,
    read_chirps: Callable[[int], np.ndarray],
) -> Recording:
    chirp_count, chirp_length = int(header["Chirps_per_Frame"]), int(header["Samples_per_Chirp"])
    adc_rate, period = 1e3 * header["Sampling_Frequency_kHz"], header["Frame_Period_sec"]
    is_iq = bool(header["Data_Format_Enum"])
    if header["Modulation_Type_Enum"] == 0:  # Doppler: a frame is a burst of CW samples.
        length = chirp_count * chirp_length
        rate, bursts = compute_burst_timing(length, 1 / adc_rate, period or length / adc_rate)
        read = _join_frames(lambda index: read_chirps(index).ravel(), frame_count, length)
        return Recording(path, frame_count * length, rate, is_iq, read, bursts=bursts)
    if header["Chirp_Shape_Enum"] not in _SAWTOOTH_SHAPES:
        raise TritflowError(
            f"Chirp_Shape_Enum: expected 0 or 1, a sweep in one direction, got "
            f"{header['Chirp_Shape_Enum']:g}; no single range gate fits a triangular sweep"
        )
    rate, bursts = compute_burst_timing(chirp_count, header["Pulse_Repetition_Time_sec"], period)
    edges = 1e3 * header["Lower_RF_Frequency_kHz"], 1e3 * header["Upper_RF_Frequency_kHz"]
    read = _join_frames(read_chirps, frame_count, chirp_count)
    chirp = _describe_chirp(chirp_length, adc_rate, *edges)
    return Recording(path, frame_count * chirp_count, rate, is_iq, read, chirp=chirp, bursts=bursts)


def _read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _parse_binary_header(head: bytes) -> dict[str, float]:
    return dict(zip(_HEADER_KEYS, _BINARY_HEADER.unpack_from(head), strict=True))


def _parse_text_header(head: bytes) -> dict[str, float]:
    if not _TEXT_MAGIC.match(head):
        raise TritflowError(
            "expected an Infineon recording, which starts with IFRT; name a UTF-8 table .csv"
        )
    entries = dict(re.findall(r"(?<!#)#\s*(\w+)\s*=[ \t]*(\S+)", head.decode("latin-1")))
    for key in _HEADER_KEYS:
        if not re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d+)?", entries.get(key, "")):
            raise TritflowError(f"{key}: expected a number in the header, got {entries.get(key)}")
    return {key: float(entries[key]) for key in _HEADER_KEYS}


def _open_text_frames(
    path: Path, value_count: int
) -> tuple[Sequence[int], Callable[[int], np.ndarray]]:
    """Return the number of each complete frame, and a function that reads a frame by its index."""
    numbers = NumberLines(path, _read_head(path).index(b"#"))
    marks = [(start, text) for start, text in numbers.comments if b"#Frame_Number=" in text]
    starts = [start for start, _ in marks]
    frame_numbers = [int(text.partition(b"=")[2]) for _, text in marks]
    lengths = np.diff([*starts, len(numbers)]).tolist()
    if lengths and lengths[-1] < value_count:
        del lengths[-1], frame_numbers[-1]
    for number, length in zip(frame_numbers, lengths, strict=True):
        if length != value_count:
            raise TritflowError(
                f"frame {number}: expected {value_count} values from the header, got {length}"
            )
    return frame_numbers, lambda k: numbers.read_values(starts[k], starts[k] + value_count)


def _open_binary_frames(
    path: Path, value_count: int
) -> tuple[Sequence[int], Callable[[int], np.ndarray]]:
    frame_size = 4 + 4 * value_count
    extents = [Extent(path, _BINARY_HEADER.size, path.stat().st_size - _BINARY_HEADER.size)]

    def read_words(index: int, dtype: str, first: int, count: int) -> np.ndarray:
        start = index * frame_size + 4 * first
        return np.frombuffer(read_extents(extents, start, start + 4 * count), dtype)

    frame_count = extents[0].size // frame_size
    frame_numbers = [int(read_words(index, ">i4", 0, 1)[0]) for index in range(frame_count)]
    return frame_numbers, lambda index: read_words(index, ">f4", 1, value_count)


def _count_frame_periods(frame_numbers: Sequence[int]) -> list[int]:
    """Return the frame periods from each stored frame to the next: over 1 if any were dropped."""
    if not frame_numbers:
        raise TritflowError("expected at least one complete frame, got none")
    # The counter may restart, or stay at 0.
    counts = np.maximum(np.diff([*frame_numbers, 0]), 1)
    dropped_count = int(counts.sum()) - len(frame_numbers)
    if dropped_count > len(frame_numbers):
        raise TritflowError(
            f"expected consecutive frame numbers, got {len(frame_numbers)} frames and "
            f"{dropped_count} dropped ones; record with a longer frame period"
        )
    return counts.tolist()


def find_sdk_config(path: Path, settings: Preprocessing) -> Path | None:
    """Return the `config.json` that describes the array `path`, if there is one."""
    if path.name != "radar.npy" and not settings.radar_config:
        return None
    config = Path(settings.radar_config or path.with_name("config.json"))
    if settings.radar_config or config.is_file():
        return config
    if DEVICE_DIRECTORY.fullmatch(path.absolute().parent.name):
        raise TritflowError("expected config.json beside it; give its path with --radar-config")
    return None


def open_sdk_array(path: Path, settings: Preprocessing) -> Recording:
    """Open an array of frames x receivers x chirps x samples."""
    config_path = find_sdk_config(path, settings)
    assert config_path
    with translate_parser_errors(f"a device_config with fmcw_single_shape in {config_path}"):
        device = json.loads(config_path.read_bytes())["device_config"]["fmcw_single_shape"]
        chirp_count, chirp_length = device["num_chirps_per_frame"], device["num_samples_per_chirp"]
        rate, bursts = compute_burst_timing(
            chirp_count, device["chirp_repetition_time_s"], device["frame_repetition_time_s"]
        )
        names = ("start", "end") if "start_frequency_Hz" in device else ("lower", "upper")
        edges = [device[f"{name}_frequency_Hz"] for name in names]
        chirp = _describe_chirp(chirp_length, device["sample_rate_Hz"], *edges)
    frames = read_npy(path)
    if frames.shape[2:] != (chirp_count, chirp_length) or frames.dtype.kind not in "uifc":
        raise TritflowError(
            f"expected frames x receivers x {chirp_count} x {chirp_length} numbers from "
            f"{config_path.name}, got {format_shape(frames.shape)} of {frames.dtype.name}"
        )
    receiver, is_iq = select_receiver(frames.shape[1], settings), frames.dtype.kind == "c"
    full_scale = 2.0 ** (_SDK_ADC_BITS - 1) if frames.dtype.kind == "u" else None

    def read_chirps(index: int) -> np.ndarray:
        chirps = np.array(read_npy(path)[index, receiver], np.complex64 if is_iq else np.float32)
        return chirps - np.float32(full_scale or 0)

    read = _join_frames(read_chirps, len(frames), chirp_count)
    return Recording(
        *(path, len(frames) * chirp_count, rate, is_iq, read),
        full_scale=full_scale,
        chirp=chirp,
        bursts=bursts,
    )


def _describe_chirp(length: int, adc_rate: float, *edges: float) -> ChirpSettings:
    return ChirpSettings(
        samples_per_chirp=int(length),
        adc_rate=float(adc_rate),
        bandwidth=float(max(edges) - min(edges)),
        carrier_frequency=sum(edges) / 2,
    )


def _join_frames(
    read_frame: Callable[[int], np.ndarray], frame_count: int, frame_length: int
) -> Callable[[slice], np.ndarray]:
    def read(span: slice) -> np.ndarray:
        start, stop, _ = span.indices(frame_count * frame_length)
        if start >= stop:
            return read_frame(0)[:0]
        indices = range(start // frame_length, -(-stop // frame_length))
        rows = np.concatenate([read_frame(index) for index in indices])
        return rows[start % frame_length :][: stop - start]

    return read
