"""Finds a build's bitstream, and rejects one from an earlier compile."""

from pathlib import Path

from tritflow_common.errors import TritflowError
from tritflow_hw.build import Build
from tritflow_hw.records import BitstreamRecord
from tritflow_hw.toolchain.open_flows import find_open_flow

BITSTREAM = "tritflow.bit"
HANDOFF = "tritflow.hwh"
BITSTREAM_RECORD = BitstreamRecord.file_name


def get_bitstream_files(build: Build) -> list[Path]:
    """Return the bitstream, a PYNQ board's hand-off file, and the record.

    A bitstream from the user's own project has no record, and only the self-test checks it.
    """
    board = build.board
    board.require_part()
    hint = f"run `tritflow bitstream {build.folder}`"
    flow = find_open_flow(board.device)
    files = [build.folder / (flow.bitstream if flow else BITSTREAM)]
    if board.platform == "pynq":
        files.append(build.folder / HANDOFF)
    for file in files:
        if not file.is_file():
            raise TritflowError(f"{file} is missing; {hint}")
    record = build.folder / BITSTREAM_RECORD
    if not record.exists():
        return files
    # A Vivado script records the RTL as it was generated.
    fingerprint = build.fingerprint if flow else build.typed_manifest.fingerprint
    if not build.is_record_current(BitstreamRecord.read_file(record, remedy=hint), fingerprint):
        raise TritflowError(f"{files[0]} is from an earlier compile; {hint}")
    return [*files, record]
