"""Copies a build to a PYNQ board and tests it there, through the user's own ssh."""

import io
import shlex
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Sequence

from tritflow_common.errors import TritflowError
from tritflow_common.logs import get_logger
from tritflow_hw.build import Build
from tritflow_hw.deploy.bitstream_files import BITSTREAM_RECORD, get_bitstream_files
from tritflow_hw.deploy.board_files import DRIVER, NOTEBOOK, list_driver_files

logger = get_logger(__name__)

_SSH_ERROR_STATUS = 255

# An earlier build is replaced, but not unrelated files or a notebook that the user may have
# edited. Timestamps are not restored, as they would be in the future on a board with no clock.
_UNPACK_SCRIPT = f"""
if [ -n "$(ls -A)" ] && [ ! -e {DRIVER} ]; then
    echo "$PWD contains files that Tritflow did not write; give another --folder" >&2
    exit 1
fi
rm -f {BITSTREAM_RECORD}
if [ -e {NOTEBOOK} ]; then tar -xmf - --exclude {NOTEBOOK}; else tar -xmf -; fi
"""

# pynq needs root, and sudo drops the settings that PYNQ's image gives a login shell.
_SELF_TEST_SCRIPT = f"""
for file in /etc/profile.d/pynq_venv.sh /etc/profile.d/xrt_setup.sh; do
    if [ -r $file ]; then . $file; fi
done
exec python3 {DRIVER}
"""


def flash_build(build: Build, host: str, directory: str, ssh: Sequence[str]) -> None:
    """The board's report, and any prompt for a password, go directly to the terminal."""
    if not host.strip() or host.startswith("-"):
        raise TritflowError(
            f"host: expected an ssh destination, got {host!r}; "
            "give --host USER@ADDRESS, or HOST= for make"
        )
    if not ssh or not shutil.which(ssh[0]):
        raise TritflowError(f"cannot find `{shlex.join(ssh)}`; install the OpenSSH client")
    files = [
        build.folder / name for name in (*list_driver_files(build), NOTEBOOK)
    ] + get_bitstream_files(build)
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for file in files:
            tar.add(file, file.name)

    quoted_directory = shlex.quote(directory.removeprefix("~/"))
    logger.info(f"Copying the build to {host}:{directory}")
    unpack_command = (
        f"mkdir -p -- {quoted_directory} && cd -- {quoted_directory} || exit\n{_UNPACK_SCRIPT}"
    )
    copy_process = subprocess.run([*ssh, host, unpack_command], input=archive.getvalue())
    _check_exit_status(
        copy_process.returncode, host, f"the build could not be copied to {host}:{directory}"
    )

    logger.info("Loading and testing the bitstream")
    terminal_flags = ["-t"] if sys.stdin.isatty() else []  # For sudo's password prompt.
    test_command = f"cd -- {quoted_directory} && sudo bash -c {shlex.quote(_SELF_TEST_SCRIPT)}"
    test_process = subprocess.run([*ssh, *terminal_flags, host, test_command])
    _check_exit_status(
        test_process.returncode, host, f"the build was copied, but did not pass its test on {host}"
    )


def _check_exit_status(status: int, host: str, message: str) -> None:
    if status == _SSH_ERROR_STATUS:
        raise TritflowError(
            f"ssh could not reach or log in to {host}; check that `ssh {host}` works"
        )
    if status:
        raise TritflowError(f"{message}; the board's message is above")
