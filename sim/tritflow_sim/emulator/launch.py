"""Stages the files that `tritflow flash` would copy, and starts Python on the emulated board."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tritflow_common.templates import create_template_environment
from tritflow_hw.build import Build
from tritflow_hw.deploy.bitstream_files import BITSTREAM, HANDOFF
from tritflow_hw.deploy.board_files import DRIVER, list_driver_files
from tritflow_sim.emulator.environment import get_pynq_python
from tritflow_sim.harness import compile_harness

_PACKAGE_DIRECTORY = Path(__file__).parent
# With the first two, pynq probes for real devices.
_REMOVED_VARIABLES = ("XILINX_XRT", "PYNQ_REMOTE_DEVICES", "PYTHONHOME", "PYTHONPATH")


def run_on_emulator(build: Build, script: Sequence[str], release: str) -> int:
    """Run a script and its arguments, or else the driver's self-test. Return the exit status."""
    with tempfile.TemporaryDirectory(prefix="tritflow-") as temporary_directory:
        directory = Path(temporary_directory)
        command, environment = install_emulator(directory, release)
        for name in list_driver_files(build):
            shutil.copyfile(build.folder / name, directory / name)
        write_emulated_bitstream(build, directory, release)
        return subprocess.run(
            [*command, *(script or [str(directory / DRIVER)])], env=environment
        ).returncode


def install_emulator(directory: Path, release: str) -> tuple[list[str], dict[str, str]]:
    """Return the command that replaces the board's `python3`, and its environment."""
    # Only these modules are copied, as the rest needs packages that pynq's Python lacks.
    package = directory / "tritflow_sim"
    shutil.copytree(_PACKAGE_DIRECTORY / "board", package / "emulator" / "board")
    shutil.copy(_PACKAGE_DIRECTORY.with_name("testbench.py"), package)
    environment = {
        name: value for name, value in os.environ.items() if name not in _REMOVED_VARIABLES
    }
    environment["PYTHONPATH"] = str(directory)
    return [str(get_pynq_python(release)), "-s", "-m", "tritflow_sim.emulator.board"], environment


def write_emulated_bitstream(build: Build, directory: Path, release: str) -> None:
    """Write a stub bitstream with the path of the compiled RTL, which `Overlay` then loads."""
    manifest = build.host.typed_manifest
    design = {
        "library": str(compile_harness(build.host)),
        "bytes_per_beat": manifest.bytes_per_beat,
        "timeout_cycles": 2 * (manifest.cycles_per_frame + manifest.latency_cycles) + 100,
    }
    (directory / BITSTREAM).write_text(json.dumps(design), encoding="utf-8")
    # PYNQ 4 dropped Zynq-7000, so there every build gets an UltraScale+ processor.
    is_zynq_7000 = build.board.device.family.name == "zynq-7000" and release == "3.1"
    template = create_template_environment(_PACKAGE_DIRECTORY).get_template("handoff.xml.j2")
    (directory / HANDOFF).write_text(
        template.render(dict(manifest), is_zynq_7000=is_zynq_7000), encoding="utf-8"
    )
