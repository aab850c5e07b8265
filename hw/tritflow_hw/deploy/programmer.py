"""Programs a standalone board with openFPGALoader, and tests it through its serial port."""

import shutil
import subprocess
import sys
import time

from tritflow_common.errors import TritflowError
from tritflow_common.logs import get_logger
from tritflow_common.progress import Progress
from tritflow_hw.build import Build
from tritflow_hw.deploy.bitstream_files import get_bitstream_files
from tritflow_hw.deploy.board_files import DRIVER
from tritflow_hw.processes import run_tool

logger = get_logger(__name__)

_PROGRAMMER = "openFPGALoader"
# The FPGA reads its flash, and a USB bridge that also carries JTAG becomes a serial port again.
_RESTART_SECONDS = 1.0


def program_board(build: Build, port: str | None) -> None:
    """Write the board's configuration flash. The self-test's report goes to the terminal."""
    board, bitstream = build.board, get_bitstream_files(build)[0]
    if board.programmer is None:
        raise TritflowError(
            f"programmer: expected the {_PROGRAMMER} name of the {board.name} in its TOML file, "
            "got none; add it and compile again"
        )
    if (programmer := shutil.which(_PROGRAMMER)) is None:
        raise TritflowError(
            f"{_PROGRAMMER} is not on PATH; install it with your system's package manager, as in "
            "`apt install openfpgaloader` or `brew install openfpgaloader`"
        )
    logger.info(f"Writing {bitstream} to the flash of the {board.title}")
    command = [programmer, "--board", board.programmer, "--write-flash", bitstream.name]
    with Progress("Programming the flash"):
        run_tool(command, build.folder)
        time.sleep(_RESTART_SECONDS)

    port_options = [] if port is None else [f"--port={port}"]
    with Progress("Testing the board", shares_console=True):
        self_test = subprocess.run([sys.executable, build.folder / DRIVER, *port_options])
    if self_test.returncode:
        raise TritflowError(
            f"the {board.name} was programmed, but did not pass its test; "
            "the driver's message is above"
        )
