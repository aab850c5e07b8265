"""Deploys a bitstream to a board."""

import os
import shlex

from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike
from tritflow_hw.build import Build
from tritflow_hw.deploy.programmer import program_board
from tritflow_hw.deploy.remote import flash_build


def flash(
    build: Build | PathLike,
    host: str | None = None,
    *,
    folder: str = "tritflow",
    ssh: str = "ssh",
    port: PathLike | None = None,
) -> None:
    """Load a build onto its board, test it and print its frames/s.

    A PYNQ board needs `host`, which is anything that `ssh` accepts, and gets a copy of the build in
    `folder`. `ssh` may carry options, as in "ssh -p 2222". A board without a processor is
    programmed with openFPGALoader, and tested through the serial `port` of `Accelerator`.
    """
    build = Build.open(build)
    board = build.board
    if board.platform == "standalone":
        if host is not None:
            raise TritflowError(
                f"host: expected none for the {board.name}, which has no processor, got {host!r}; "
                "--port names its serial port"
            )
        program_board(build, None if port is None else os.fspath(port))
        return
    board.require_part()
    if port is not None:
        raise TritflowError(f"port: expected none for the {board.name}, got {port}; give --host")
    try:
        command = shlex.split(ssh)
    except ValueError as error:
        raise TritflowError(f"ssh: expected a shell command line, got `{ssh}` ({error})") from error
    flash_build(build, host or "", folder, command)
