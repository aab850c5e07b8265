"""Chooses the reader of a radar's own file format, and knows the files that come with one."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from tritflow.runtime import ancortek, dca1000, infineon, sigmf_files
from tritflow.runtime.mmwave_config import is_config_file
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.recordings import Recording

RAW_SUFFIXES = (".sigmf-meta", ".sigmf", ".bin", ".dat", ".raw", ".txt")

_COMPANION_NAME = re.compile(
    r".*(_timestamps?\.csv|_LogFile\.(csv|txt)|\.setup\.json|\.sigmf-collection)", re.IGNORECASE
)


class RawFormat(NamedTuple):
    open_recording: Callable[[Path, Preprocessing], Recording]
    options: frozenset[str]  # The fields of `Preprocessing` that it reads.


_SIGMF = RawFormat(
    sigmf_files.open_sigmf_file, frozenset({"channel", "rate", "samples_per_chirp", "chirp_rate"})
)
_ANCORTEK = RawFormat(ancortek.open_ancortek_file, frozenset())
_INFINEON_GUI = RawFormat(infineon.open_gui_file, frozenset({"channel"}))
_INFINEON_SDK = RawFormat(infineon.open_sdk_array, frozenset({"channel", "radar_config"}))
_DCA1000 = RawFormat(
    dca1000.open_dca1000_file, frozenset({"channel", "radar_config", "lvds_lanes"})
)


def find_raw_format(path: Path, settings: Preprocessing) -> RawFormat | None:
    suffix = path.suffix.lower()
    if sigmf_files.is_sigmf_file(path):
        return _SIGMF
    if suffix == ".npy":
        return _INFINEON_SDK if infineon.find_sdk_config(path, settings) else None
    if suffix == ".dat":
        return _ANCORTEK
    if suffix == ".bin" and not infineon.is_gui_file(path):
        return _DCA1000
    return _INFINEON_GUI if suffix in RAW_SUFFIXES else None


def is_raw_recording(path: Path) -> bool:
    """Return whether a file's content shows it to be a recording, which its suffix cannot."""
    suffix = path.suffix.lower()
    if sigmf_files.is_sigmf_file(path):
        return True
    if suffix not in RAW_SUFFIXES or not path.is_file():
        return False
    if suffix == ".dat":
        return ancortek.is_ancortek_file(path)
    return infineon.is_gui_file(path)


def list_companion_files(paths: Collection[Path]) -> set[Path]:
    """Return those of `paths` that belong to another file's recording, or that duplicate it."""
    existing, companions = set(paths), set()
    has_captures = any(path.suffix.lower() == ".bin" for path in paths)
    for path in paths:
        name = path.name.lower()
        if name.endswith(sigmf_files.METADATA_SUFFIX) and path.is_file():
            companions.add(sigmf_files.find_data_file(path))
        elif name == "radar.npy":
            companions |= {path.with_name(n) for n in ("config.json", "format.version")}
            companions |= {directory / "meta.json" for directory in path.parents[:2]}
        elif name.endswith(".raw.bin"):
            companions.add(path.with_suffix(".txt"))
        elif (
            _COMPANION_NAME.fullmatch(name)
            or (has_captures and is_config_file(path))
            or (name.endswith(".bin") and dca1000.is_covered_by_another_file(path))
        ):
            companions.add(path)
    return companions & existing
