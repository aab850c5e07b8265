"""The `tritflow` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import atexit
import gc
import importlib
import logging
import signal
import sys
from collections.abc import Sequence

from tritflow_common.errors import TritflowError
from tritflow_common.logs import PACKAGE_LOGGER, get_logger
from tritflow_common.progress import Progress

logger = get_logger(__name__)

_ALLOCATIONS_PER_COLLECTION = 50_000

COMMANDS = {
    "dataset": "read images, matrices or recordings into a data set",
    "example": "write simulated I/Q recordings, with their labels",
    "train": "train a ternary network and save its integer model",
    "evaluate": "score a model, or a build's simulated RTL, on a data set",
    "crossval": "compare FP32 and integer accuracy on the same folds",
    "compile": "compile a model to streaming RTL and the files for a board",
    "explore": "show frame rate against resources",
    "hls": "write the hls4ml project and check its C simulation",
    "sim": "check a build's RTL against the integer model",
    "synth": "count a build's resources with Yosys",
    "bitstream": "build the bitstream, with open tools or Vivado",
    "flash": "load a build onto its board and test it there",
    "emulate": "run a script with an emulated board",
    "predict": "classify frames or recordings",
    "report": "write one HTML page about a build",
    "make": "bring a target in build/ up to date, as the Makefile does",
    "tools": "install Verilator, Yosys, Icarus or nextpnr if needed, and print their paths",
}


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        argv = sys.argv[1:]
        _install_signal_handlers()
        _configure_garbage_collector()
    log_level = PACKAGE_LOGGER.level
    try:
        run_command(list(argv))
    except BrokenPipeError:
        return 141
    except (TritflowError, OSError) as error:
        logger.debug("The error's origin:", exc_info=True)
        logger.error(f"tritflow: error: {error}")
        return 1
    except KeyboardInterrupt:
        logger.error("tritflow: interrupted")
        return 130
    finally:
        PACKAGE_LOGGER.setLevel(log_level)
    return 0


def run_command(arguments: list[str]) -> None:
    """Parse the arguments after `tritflow`, and run the subcommand in this process."""
    parser = argparse.ArgumentParser(
        prog="tritflow", description="Radar spectrograms to a streaming FPGA accelerator."
    )
    if arguments[:1] == ["--version"]:  # Looking it up takes as long as all of --help.
        from importlib.metadata import version

        print("tritflow", version("tritflow"))
        return
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:  # Only the selected command is imported.
            with Progress("Importing libraries"):
                command = importlib.import_module(f"tritflow.cli.{name}")
            command.add_arguments(subparser)
            subparser.add_argument(
                "-v",
                "--verbose",
                action="store_true",
                help="also log each stage and each external tool's command line",
            )
    args, remaining_arguments = parser.parse_known_args(arguments)
    if arguments[0] not in COMMANDS:
        parser.error(f"the command must come first, before {arguments[0]}")
    if remaining_arguments:  # As in `sim BUILD --seed 1 DATA`, with an option between two files.
        args = subparsers.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    if args.verbose:
        PACKAGE_LOGGER.setLevel(logging.DEBUG)
    command.run(args)


def _configure_garbage_collector() -> None:
    """Most objects are the imported libraries', which scanning, also at exit, never frees."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    # PyTorch's optimisers import Triton, whose nanobind types report a leak unless collected.
    if "triton" not in sys.modules:
        gc.freeze()


def _install_signal_handlers() -> None:
    """Make SIGTERM and SIGHUP stop the tools and remove temporary files, as Ctrl-C does."""
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) == signal.SIG_DFL:  # nohup ignores SIGHUP.
            signal.signal(signal_number, lambda received, frame: sys.exit(128 + received))
