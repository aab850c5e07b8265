"""`tritflow tools`."""

import argparse

from tritflow_common.errors import TritflowError
from tritflow_hw.toolchain.discovery import TOOLS, find_tool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="TOOL", help=", ".join(TOOLS))


def run(args: argparse.Namespace) -> None:
    for name in args.names or ("verilator", "yosys", "iverilog"):
        if name not in TOOLS:
            raise TritflowError(f"TOOL: expected one of {', '.join(TOOLS)}, got {name!r}")
        print(f"{name}: {find_tool(name)}")
