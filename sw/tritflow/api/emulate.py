"""Runs an application on the emulated board, or serves that board on a pseudo-terminal."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from tritflow.runtime.serial_transport import PORT_VARIABLE, SLOWDOWN_VARIABLE
from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike
from tritflow_common.progress import Progress
from tritflow_hw.build import Build
from tritflow_sim.emulator.environment import DEFAULT_RELEASE
from tritflow_sim.emulator.launch import run_on_emulator
from tritflow_sim.emulator.standalone.launch import run_on_host
from tritflow_sim.emulator.standalone.pins import BoardSimulator, compile_board
from tritflow_sim.emulator.standalone.terminal import SerialPort, serve_on_terminal


def emulate(
    build: Build | PathLike,
    script: PathLike | None = None,
    arguments: Sequence[str] = (),
    *,
    pynq: str = DEFAULT_RELEASE,
) -> None:
    """Run a Python script with an emulated board that holds the build, as after `flash`.

    Without `script`, runs the driver's self-test. For a PYNQ board, `pynq` is the release, "3.1"
    or "4.0"; its first use installs it into the cache. A board without a processor is served on a
    pseudo-terminal, which `Accelerator()` opens. A script that fails raises `TritflowError`.
    """
    build = Build.open(build)
    if script is not None and not Path(script).is_file():
        raise TritflowError(f"script: expected a file, got {str(script)!r}")
    command = [] if script is None else [str(script), *arguments]
    # A script may be interactive, so nothing is written between its lines.
    with nullcontext() if command else Progress("Emulating the self-test", shares_console=True):
        if build.typed_manifest.link is None:
            status = run_on_emulator(build, command, pynq)
        else:
            with serve_board(build) as port:
                status = run_on_host(build, command, get_driver_variables(port))
    if status:
        raise TritflowError(f"{script or 'the self-test'} ended with status {status}")


@contextmanager
def serve_board(build: Build | PathLike) -> Iterator[SerialPort]:
    """Simulate a board without a processor for a `with` block, and give its serial port.

    The port's `path` is the `port` of `Accelerator`.
    """
    build = Build.open(build)
    with serve_on_terminal(BoardSimulator(build, compile_board(build))) as port:
        yield port


def get_driver_variables(port: SerialPort) -> dict[str, str]:
    """Return the environment variables that direct the driver to an emulated board."""
    return {PORT_VARIABLE: port.path, SLOWDOWN_VARIABLE: str(port.slowdown)}
