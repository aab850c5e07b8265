"""`tritflow make`."""

import argparse
import io
from contextlib import redirect_stdout

from tritflow.api.make import make_target
from tritflow.cli import run_command
from tritflow.workflow.targets import SUMMARY, TARGET_STEPS
from tritflow.workflow.variables import VARIABLE_NAMES
from tritflow_common.errors import TritflowError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", choices=TARGET_STEPS)
    parser.add_argument(
        "assignments",
        nargs="*",
        metavar="NAME=VALUE",
        help=f"{', '.join(VARIABLE_NAMES)}; each is remembered, and NAME= restores its default",
    )


def run(args: argparse.Namespace) -> None:
    variables = {}
    for assignment in args.assignments:
        name, separator, variables[name] = assignment.partition("=")
        if not separator:
            raise TritflowError(f"variable: expected NAME=VALUE, got {assignment!r}")
    if not make_target(args.target, variables, run_command=_run_in_process):
        print(f"'{args.target}' is up to date.")
    elif args.target == "all":
        print(SUMMARY.read_text(encoding="utf-8"), end="")


def _run_in_process(arguments: list[str]) -> str:
    output = io.StringIO()
    try:
        with redirect_stdout(output):
            run_command(arguments)
    finally:
        print(output.getvalue(), end="", flush=True)
    return output.getvalue()
