"""Lists the data files in a directory."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from tritflow.runtime.dataset import normalize_name
from tritflow.runtime.dca1000 import list_config_files
from tritflow.runtime.formats import SUFFIX_LIST, SUFFIXES
from tritflow.runtime.infineon import DEVICE_DIRECTORY
from tritflow.runtime.interval_files import is_interval_file
from tritflow.runtime.label_tables import is_label_table
from tritflow.runtime.raw_formats import is_raw_recording, list_companion_files
from tritflow_common.errors import TritflowError

logger = logging.getLogger(__name__)

_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}


class DirectoryListing:
    """The data files and the label files below `root`, in the same order on every system."""

    def __init__(self, root: Path) -> None:
        self.root = root
        paths = list(_walk_directory(root, frozenset()))
        companions = list_companion_files(paths)
        self.interval_files: list[Path] = []
        supported: list[Path] = []
        unsupported: list[Path] = []
        has_config = cache(lambda directory: bool(list_config_files(directory)))
        for path in (path for path in paths if path not in companions):
            suffix = path.suffix.lower()
            if is_interval_file(path):
                self.interval_files.append(path)
            elif suffix in SUFFIXES or is_raw_recording(path):
                supported.append(path)
            else:
                is_capture = suffix == ".bin" and has_config(path.parent)
                (supported if is_capture else unsupported).append(path)
        names = {normalize_name(path.name) for path in supported}
        self.label_tables = [path for path in supported if is_label_table(path, names)]
        self.data_files = [path for path in supported if path not in self.label_tables]
        if not self.data_files:  # Captures, then, whose configuration is elsewhere or missing.
            self.data_files = [path for path in unsupported if path.suffix.lower() == ".bin"]
            unsupported = [path for path in unsupported if path.suffix.lower() != ".bin"]
        if not self.data_files:
            example = f"; {unsupported[0].name} is not one of {SUFFIX_LIST}" if unsupported else ""
            raise TritflowError(f"{root}: the directory contains no data files{example}")
        log_skipped_files(unsupported, "of other types")

    def get_relative_name(self, path: Path) -> str:
        """An Infineon recording is a directory, whose name stands for its first radar's array."""
        parts = path.parts[len(self.root.parts) :]
        device = len(parts) > 1 and parts[-1] == "radar.npy" and DEVICE_DIRECTORY.match(parts[-2])
        if device and device[1] == "00":
            parts = parts[:-2] or (self.root.resolve().name,)
        return normalize_name("/".join(parts))

    def check_subdirectories(self) -> None:
        """Reject a subdirectory without data files, as its class would be lost."""
        depth = len(self.root.parts)
        populated = {path.parts[depth] for path in self.data_files + self.label_tables}
        populated |= {path.parts[depth] for path in self.interval_files}
        for entry in _list_entries(self.root):
            if entry.is_dir() and entry.name not in populated:
                DirectoryListing(Path(entry.path))


def log_skipped_files(paths: list[Path], reason: str) -> None:
    if paths:
        logger.warning("skipped %d file(s) %s, such as %s", len(paths), reason, paths[0])


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        visible = [
            entry
            for entry in entries
            if not entry.name.startswith((".", "~$")) and entry.name.lower() not in _SYSTEM_NAMES
        ]
    return sorted(visible, key=lambda entry: normalize_name(entry.name))


def _walk_directory(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    resolved = directory.resolve()
    if any(ancestor.is_relative_to(resolved) for ancestor in ancestors):
        raise TritflowError(f"{directory} links back to a directory that contains it")
    for entry in _list_entries(directory):
        if entry.is_dir():
            yield from _walk_directory(directory / entry.name, ancestors | {resolved})
        else:
            yield directory / entry.name
