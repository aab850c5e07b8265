"""Builds a bitstream from a build directory."""

from pathlib import Path

from tritflow_common.files import PathLike
from tritflow_hw.build import Build
from tritflow_hw.deploy.open_bitstream import write_open_bitstream
from tritflow_hw.deploy.vivado import run_vivado
from tritflow_hw.toolchain.open_flows import find_open_flow


def build_bitstream(build: Build | PathLike) -> Path:
    """Build the bitstream in a build directory, and return its path.

    An iCE40, ECP5 or Gowin board needs only open tools, which are fetched on first use. An AMD
    board needs Vivado. A design that misses timing is an error, and leaves an earlier bitstream
    unchanged.
    """
    build = Build.open(build)
    return write_open_bitstream(build) if find_open_flow(build.board.device) else run_vivado(build)
