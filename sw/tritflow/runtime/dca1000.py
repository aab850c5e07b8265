"""The `.bin` files of TI's DCA1000 capture card, in the layouts of application report SWRA581."""

from __future__ import annotations

import re
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np

from tritflow.runtime.chirps import ChirpSettings, compute_burst_timing
from tritflow.runtime.extents import Extent, read_extents
from tritflow.runtime.mmwave_config import MmwaveConfig, is_config_file, read_config
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.recordings import Recording
from tritflow.runtime.signals import select_receiver
from tritflow_common.errors import TritflowError

_PART_NAME = re.compile(r"(?P<name>.*?)(?P<raw>_Raw)?_(?P<index>0|[1-9]\d*)", re.IGNORECASE)
_MIN_FULL_PART_BYTES = 2**30 - 2**20  # mmWave Studio starts a new file just below 1 GiB.
_PACKET_HEADER = struct.Struct("<II6s")  # Sequence number, length, and bytes sent before.
_MAX_PACKET_BYTES = 1500
_READ_BYTES = 2**22
_INTERLEAVED_LANE_COUNT = 4


def is_covered_by_another_file(path: Path) -> bool:
    return _is_later_part(path) or _has_reordered_copy(path)


def _is_later_part(path: Path) -> bool:
    """Return whether `path` continues another file of the same capture."""
    part = _PART_NAME.fullmatch(path.stem)
    if not part or part["index"] == "0":
        return False
    previous = _get_sibling_part(path, -1)
    # Users also number separate captures, but only the card's own names have "_Raw".
    return previous.is_file() and (
        bool(part["raw"]) or previous.stat().st_size >= _MIN_FULL_PART_BYTES
    )


def _has_reordered_copy(path: Path) -> bool:
    """Return whether mmWave Studio has also saved `path` with its packets put in order."""
    part = _PART_NAME.fullmatch(path.stem)
    stems = (part["name"], f"{part['name']}_0") if part and part["raw"] else ()
    return any(path.with_stem(stem).is_file() for stem in stems if stem)


def list_config_files(directory: Path) -> list[Path]:
    """Return the configurations in `directory`, or else in its parent, as for a class directory."""
    for candidate in directory, directory.resolve().parent:
        visible = (path for path in candidate.glob("*") if not path.name.startswith("."))
        if paths := sorted(filter(is_config_file, visible)):
            return paths
    return []


def open_dca1000_file(path: Path, settings: Preprocessing) -> Recording:
    """Open one receiver and, with TDM, the first chirp of each loop."""
    extents = _list_parts(path)
    config = _select_config(path, settings)
    profile, receiver = config.profile, select_receiver(config.receiver_count, settings)
    is_interleaved = _resolve_interleaving(config, settings.lvds_lanes)
    # The card stores all four lanes of an interleaved capture, with zeros on the unused ones.
    slot_count = _INTERLEAVED_LANE_COUNT if is_interleaved else config.receiver_count
    chirp_size = 2 * slot_count * profile.sample_count * (2 if config.is_complex else 1)
    if config.is_complex and chirp_size % 8:
        raise TritflowError(f"expected an even count of samples, got {profile.sample_count}")
    stride = 1 if config.is_single_transmitter else config.chirps_per_loop
    rate, bursts = compute_burst_timing(
        config.loop_count * config.chirps_per_loop // stride,
        stride * (profile.idle_time + profile.ramp_time),
        config.frame_period,
    )
    row_size = stride * chirp_size
    row_count = sum(extent.size for extent in extents) // row_size

    def read_rows(start: int, stop: int) -> np.ndarray:
        data = read_extents(extents, start * row_size, stop * row_size)
        words = np.frombuffer(data, "<i2").reshape(-1, stride, chirp_size // 2)[:, 0]
        return _decode_chirps(words, config, receiver, is_interleaved)

    def read(span: slice) -> np.ndarray:
        start, stop, _ = span.indices(row_count)
        step = max(1, _READ_BYTES // row_size)
        starts = range(start, max(stop, start + 1), step)
        return np.concatenate([read_rows(first, min(first + step, stop)) for first in starts])

    sampling_time = profile.sample_count / profile.adc_rate
    chirp = ChirpSettings(
        samples_per_chirp=profile.sample_count,
        adc_rate=profile.adc_rate,
        bandwidth=abs(profile.slope) * sampling_time,
        carrier_frequency=profile.start_frequency
        + profile.slope * (profile.adc_start_time + sampling_time / 2),
    )
    return Recording(
        *(path, row_count, rate, config.is_complex, read),
        full_scale=2.0 ** (config.adc_bits - 1),
        chirp=chirp,
        bursts=bursts,
        is_16_bit=True,
    )


def _decode_chirps(
    words: np.ndarray, config: MmwaveConfig, receiver: int, is_interleaved: bool
) -> np.ndarray:
    """Convert chirps x 16-bit words to chirps x the samples of `receiver`."""
    length, part_count = config.profile.sample_count, 2 if config.is_complex else 1
    if is_interleaved:  # For each sample: I of each lane, and then Q of each lane.
        parts = words.reshape(-1, length, part_count, _INTERLEAVED_LANE_COUNT)[..., receiver]
    else:  # One receiver after another; complex samples come in pairs, as I I Q Q.
        indices = receiver * length + np.arange(length)[:, None]
        if config.is_complex:
            indices = 4 * (indices // 2) + indices % 2 + [0, 2]
        parts = words[:, indices]
    unused_bits = 16 - config.adc_bits  # The card does not extend the sign.
    values = ((parts << unused_bits) >> unused_bits)[..., :: -1 if config.is_q_first else 1]
    values = values.astype(np.float32, "C")
    return (values.view(np.complex64) if config.is_complex else values)[..., 0]


def _resolve_interleaving(config: MmwaveConfig, lvds_lanes: int | None) -> bool:
    """The 4-lane xWR12xx and xWR14xx interleave their receivers; 2-lane devices do not."""
    if lvds_lanes is not None:
        return lvds_lanes == _INTERLEAVED_LANE_COUNT
    if config.is_interleaved is not None:
        return config.is_interleaved
    if config.profile.start_frequency < 70e9:  # No 60 GHz device has four lanes.
        return False
    raise TritflowError(
        "the configuration does not state the data layout; give --lvds-lanes 4 for an xWR12xx or "
        "xWR14xx, or --lvds-lanes 2 for a later device"
    )


def _get_sibling_part(path: Path, distance: int) -> Path:
    prefix, _, index = path.stem.rpartition("_")
    return path.with_stem(f"{prefix}_{int(index) + distance}")


def _list_parts(path: Path) -> list[Extent]:
    if _is_later_part(path):
        raise TritflowError(
            f"the file continues {_get_sibling_part(path, -1).name}; pass only the first part"
        )
    with path.open("rb") as file:
        head = file.read(_PACKET_HEADER.size).ljust(_PACKET_HEADER.size)
    sequence_number, length, earlier_bytes = _PACKET_HEADER.unpack(head)
    if sequence_number == 1 and 0 < length < _MAX_PACKET_BYTES and not any(earlier_bytes):
        raise TritflowError(
            "expected samples alone, got Ethernet packet headers; "
            "pass the file that mmWave Studio's Packet_Reorder_Zerofill makes from it"
        )
    paths = [path]
    while _PART_NAME.fullmatch(path.stem):
        path = _get_sibling_part(path, 1)
        if not (path.is_file() and _is_later_part(path)):
            break
        paths.append(path)
    return [Extent(part, 0, part.stat().st_size) for part in paths]


def _select_config(path: Path, settings: Preprocessing) -> MmwaveConfig:
    if settings.radar_config:
        return read_config(Path(settings.radar_config))
    part = _PART_NAME.fullmatch(path.stem)
    for stem in path.stem, part["name"] if part else path.stem:
        suffixes = "_LogFile.txt", ".mmwave.json", ".cfg", ".json", ".xml"
        for suffix in suffixes:
            if is_config_file(candidate := path.with_name(stem + suffix)):
                return read_config(candidate)
    paths = list_config_files(path.parent)
    # A log has the name of one capture, so it is the last resort for any other.
    paths = [other for other in paths if not other.name.endswith("_LogFile.txt")] or paths
    if not paths:
        raise TritflowError(
            "expected the radar's .cfg, .mmwave.json, .xml or _LogFile.txt beside a DCA1000 "
            "capture; give its path with --radar-config"
        )
    configs = sorted(map(read_config, paths), key=lambda config: config.is_interleaved is None)
    # Only mmWave Studio's XML leaves the layout and the transmitters unstated.
    unstated = replace(configs[0], is_interleaved=None, is_single_transmitter=False)
    if any(config not in (configs[0], unstated) for config in configs):
        raise TritflowError(
            f"{', '.join(map(str, paths[:3]))} differ; choose the capture's with --radar-config"
        )
    return configs[0]
