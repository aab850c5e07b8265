"""`tritflow bitstream`."""

import argparse

from tritflow.api.bitstream import build_bitstream
from tritflow.cli.options import add_build_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_build_argument(parser)


def run(args: argparse.Namespace) -> None:
    print(build_bitstream(args.build))
