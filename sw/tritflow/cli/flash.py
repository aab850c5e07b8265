"""`tritflow flash`."""

import argparse

from tritflow.api.flash import flash


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build", metavar="BUILD", help="a build that has its bitstream")
    parser.add_argument("--host", help="a PYNQ board, as you would give it to ssh")
    parser.add_argument("--port", help="the serial port of a board without a processor")
    parser.add_argument(
        "--folder", default="tritflow", help="the directory on the board (default: ~/%(default)s)"
    )
    parser.add_argument(
        "--ssh", default="ssh", metavar="COMMAND", help="ssh with options, such as 'ssh -p 2222'"
    )


def run(args: argparse.Namespace) -> None:
    flash(args.build, args.host, folder=args.folder, ssh=args.ssh, port=args.port)
