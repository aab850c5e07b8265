"""A build's constraints and Vivado script, and the names of the files that its board needs."""

from pathlib import Path

from tritflow_common.loader_protocol import IMAGE_FILE
from tritflow_hw.build import BOARD, MANIFEST, Build
from tritflow_hw.deploy.rendering import render_template
from tritflow_hw.manifest import Manifest
from tritflow_hw.target.board import Board
from tritflow_hw.toolchain.open_flows import find_open_flow

VIVADO_SCRIPT = "build_bitstream.tcl"
_XDC = "constraints.xdc"

# `tritflow.driver_files` writes these. Flashing and emulation copy them, whichever release did.
DRIVER = "tritflow_driver.py"
NOTEBOOK = "example.ipynb"
RUNTIME_ARCHIVE = "reader.zip"
RUNTIME_METADATA = "preprocessing.json"
SELF_TEST_VECTORS = "selftest.npz"


def list_driver_files(build: Build) -> list[str]:
    names = [DRIVER, MANIFEST, SELF_TEST_VECTORS, RUNTIME_ARCHIVE, RUNTIME_METADATA]
    return [*names, IMAGE_FILE] if build.typed_manifest.engine else names


def write_board_files(directory: Path, manifest: Manifest, board: Board) -> None:
    """Add the board's description to a build, and the files from which its bitstream is built."""
    (directory / BOARD).write_text(board.description, encoding="utf-8")
    files: dict[str, str] = {}
    if board.platform == "pynq":
        (directory / _XDC).write_bytes(board.pynq_constraints)
        files[VIVADO_SCRIPT] = render_template(
            VIVADO_SCRIPT, manifest=manifest.to_host_manifest(), board=board
        )
    elif board.platform == "standalone":
        files = _render_standalone_files(Build(directory, manifest))
    for name, text in files.items():
        (directory / name).write_text(text, encoding="utf-8")


def _render_standalone_files(build: Build) -> dict[str, str]:
    board, flow = build.board, find_open_flow(build.board.device)
    constraints = flow.constraints if flow else _XDC
    template = f"standalone{Path(constraints).suffix}"
    files = {constraints: render_template(template, board=board, pins=board.pins)}
    if flow is None:
        files[VIVADO_SCRIPT] = render_template(
            "build_standalone_bitstream.tcl",
            manifest=build.typed_manifest,
            board=board,
            platform_fingerprint=build.platform_fingerprint,
        )
    return files
