"""Stages a build's driver files, and starts Python with the environment of the emulated port."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tritflow_hw.build import Build
from tritflow_hw.deploy.board_files import DRIVER, list_driver_files


def run_on_host(build: Build, script: Sequence[str], variables: Mapping[str, str]) -> int:
    """Run a script and its arguments, or else the driver's self-test. Return the exit status."""
    with tempfile.TemporaryDirectory(prefix="tritflow-") as temporary_directory:
        for name in list_driver_files(build):
            shutil.copyfile(build.folder / name, Path(temporary_directory, name))
        search_path = os.pathsep.join(filter(None, [temporary_directory, os.getenv("PYTHONPATH")]))
        return subprocess.run(
            [sys.executable, *(script or [str(Path(temporary_directory, DRIVER))])],
            env={**os.environ, **variables, "PYTHONPATH": search_path},
        ).returncode
