"""Runs a build's Vivado script."""

import shutil
from pathlib import Path

from tritflow_common.errors import TritflowError
from tritflow_common.logs import get_logger
from tritflow_common.progress import Progress
from tritflow_hw.build import Build
from tritflow_hw.deploy.bitstream_files import get_bitstream_files
from tritflow_hw.deploy.board_files import VIVADO_SCRIPT
from tritflow_hw.processes import start_tool

logger = get_logger(__name__)


def run_vivado(build: Build) -> Path:
    """Build the bitstream, passing Vivado's output to standard error."""
    from filelock import FileLock

    part = build.board.require_part()
    script = build.folder / VIVADO_SCRIPT
    if not script.is_file():
        raise TritflowError(f"{script} is missing from the build; compile again")
    vivado = shutil.which("vivado")
    if not vivado:
        raise TritflowError(
            "Vivado is not on PATH. Install AMD Vivado 2020.2 or newer with support for the "
            f"{part}, and source its settings64.sh. The script is ready: {script}. On another "
            f"machine, run `vivado -mode batch -source {VIVADO_SCRIPT}` in a copy of the build"
        )
    command = [vivado, "-mode", "batch", "-notrace", "-nojournal", "-source", VIVADO_SCRIPT]
    errors = []
    with (
        Progress("Running Vivado"),
        FileLock(build.folder / ".vivado-lock"),
        start_tool(command, build.folder, name="Vivado") as process,
    ):
        for line in process.stdout or ():
            logger.info(line.removesuffix("\n"))
            if line.startswith("ERROR:"):
                errors.append(line.removeprefix("ERROR:").strip())
        process.wait()
    if process.returncode:
        cause = errors[0] if errors else f"exit status {process.returncode}"
        raise TritflowError(f"Vivado failed: {cause} (log: {build.folder / 'vivado.log'})")
    return get_bitstream_files(build)[0]
