"""`tritflow emulate`."""

import argparse
import signal

from tritflow.api.emulate import emulate, get_driver_variables, serve_board
from tritflow.cli.options import add_build_argument
from tritflow_common.errors import TritflowError
from tritflow_common.logs import get_logger
from tritflow_sim.emulator.environment import DEFAULT_RELEASE, RELEASES

logger = get_logger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pynq",
        choices=RELEASES,
        default=DEFAULT_RELEASE,
        help="the PYNQ release (default: %(default)s)",
    )
    parser.add_argument(
        "--serve",
        action="store_true",
        help="for a board without a processor: print its pseudo-terminal, and run until Ctrl-C",
    )
    add_build_argument(parser)
    parser.add_argument("script", nargs="?", help="a Python script (default: the self-test)")
    parser.add_argument(
        "arguments", nargs="*", help="the script's arguments; put -- before options"
    )


def run(args: argparse.Namespace) -> None:
    if not args.serve:
        emulate(args.build, args.script, args.arguments, pynq=args.pynq)
        return
    if args.script is not None:
        raise TritflowError(f"script: expected none with --serve, got {args.script!r}")
    with serve_board(args.build) as port:
        print(port.path, flush=True)
        variables = (f"{name}={value}" for name, value in get_driver_variables(port).items())
        logger.info(f"Serving until Ctrl-C. For the driver: export {' '.join(variables)}")
        signal.pause()
