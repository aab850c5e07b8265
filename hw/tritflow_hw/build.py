"""A build directory, as the commands after `compile` read it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike, write_json
from tritflow_common.schema import StoredSchema
from tritflow_common.staleness import is_result_stale
from tritflow_common.tables import TableText
from tritflow_hw.layer_table import format_layer_table
from tritflow_hw.manifest import FORMAT_VERSION, Manifest
from tritflow_hw.records import BuildRecord

if TYPE_CHECKING:
    from tritflow_hw.target.board import Board

MANIFEST = "manifest.json"
ACTIVITY = "activity.saif"
MODEL = "network.onnx"
BOARD = "board.toml"

_REMEDY = "compile again"


class _VersionHeader(StoredSchema):
    format_version: int


@dataclass(frozen=True, repr=False)
class Build:
    """A directory written by `tritflow compile`."""

    folder: Path
    typed_manifest: Manifest

    @classmethod
    def open(cls, folder: PathLike | Build) -> Build:
        """Read and validate a build directory. A `Build` is returned unchanged."""
        if isinstance(folder, Build):
            return folder
        path = Path(folder, MANIFEST)
        if not path.is_file():
            raise TritflowError(f"{folder} is not a build: expected a directory with {MANIFEST}")
        version = _VersionHeader.read_file(path, remedy=_REMEDY).format_version
        if version > FORMAT_VERSION:
            raise TritflowError(
                f"{folder} was written by a newer Tritflow (format_version: expected at most "
                f"{FORMAT_VERSION}, got {version}); upgrade to open it"
            )
        build = cls(Path(folder).absolute(), Manifest.read_file(path, remedy=_REMEDY))
        for source in build.host.sources:
            if not (source.is_file() and source.stat().st_size):
                raise TritflowError(f"{source} is missing from the build, or empty; {_REMEDY}")
        return build

    def __repr__(self) -> str:
        manifest = self.typed_manifest
        return (
            f"<Build {str(self.folder)!r}: {manifest.architecture} for {manifest.board}, "
            f"{manifest.cycles_per_frame:,} cycles per frame, about {manifest.estimate.luts:,} LUT>"
        )

    def summary(self) -> str:
        """Return a table of the layers, with their cycles and estimated resources."""
        block_ram_name = self.board.device.family.block_ram_name
        return TableText(format_layer_table(self.typed_manifest, block_ram_name))

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The content of `manifest.json`, for users. Tritflow itself reads `typed_manifest`."""
        return self.typed_manifest.to_dict()

    @cached_property
    def board(self) -> Board:
        """The board as it was described at compile time. The earliest builds store only a name."""
        # The device models take a tenth of `predict`'s start-up time, and it needs none.
        from tritflow_hw.target.board import list_board_names, load_board, read_board_file

        manifest, path = self.typed_manifest, self.folder / BOARD
        if path.exists():
            return read_board_file(path, name=manifest.board).with_clock(manifest.clock_mhz)
        if manifest.board not in list_board_names():
            raise TritflowError(f"{path} is missing from the build; {_REMEDY}")
        return load_board(manifest.board).with_clock(manifest.clock_mhz)

    @property
    def top(self) -> str:
        return self.typed_manifest.top

    @property
    def sources(self) -> list[Path]:
        return [self.folder / name for name in self.typed_manifest.sources]

    @property
    def classifier(self) -> Build:
        """The part of the build that takes frames."""
        return Build(self.folder, self.typed_manifest.to_classifier_manifest())

    @property
    def host(self) -> Build:
        """The build as a DMA or a link sees it."""
        return Build(self.folder, self.typed_manifest.to_host_manifest())

    @property
    def board_sources(self) -> list[Path]:
        """`sources`, and then the RTL of a standalone board's top module."""
        link = self.typed_manifest.link
        return [*self.sources, *(self.folder / name for name in (link.sources if link else ()))]

    @property
    def fingerprint(self) -> str:
        """The hash of the current RTL. The manifest has that of the RTL as it was generated."""
        return compute_fingerprint(self.sources)

    @property
    def platform_fingerprint(self) -> str | None:
        """The hash of what a standalone board's bitstream depends on, beside the accelerator."""
        if (link := self.typed_manifest.link) is None:
            return None
        board = self.board
        content = board.device.part, board.oscillator_mhz, board.clock_mhz, board.pins, link
        return hashlib.sha256(to_json(content)).hexdigest()

    @property
    def model(self) -> Path:
        """The integer model that the RTL was generated from."""
        return self.folder / MODEL

    def write_record(self, record: BuildRecord) -> None:
        write_json(self.folder / record.file_name, record.to_dict())

    def read_current_record[Record: BuildRecord](self, schema: type[Record]) -> Record | None:
        """Return the stored result, or None if it is absent or stale."""
        path = self.folder / schema.file_name
        if not path.exists():
            return None
        record = schema.read_file(path, remedy="remove it, or run its command again")
        return record if self.is_record_current(record, self.fingerprint) else None

    def is_record_current(self, record: BuildRecord, fingerprint: str) -> bool:
        """Whether `record` is for the RTL with `fingerprint` and, if it names one, this board."""
        values, board = dict(record), self.typed_manifest.board
        if values.get("platform_fingerprint") not in (None, self.platform_fingerprint):
            return False
        return not is_result_stale(values, fingerprint=fingerprint, board=board)


def compute_fingerprint(sources: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
