"""The make variables of one run, from the command line and the environment."""

import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path

from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike

VARIABLE_NAMES = ("DATA", "MODEL", "ARCH", "REQUANT", "INPUT_TYPE", "CYCLES", "BOARD", "HOST")

# conda-build, kernel and SDK set-up scripts and MATLAB export these as ARCH.
_PROCESSOR = re.compile(
    r"32|64|x64|x86([-_]64)?|amd64|i[3-6]86|arm(64|hf|el|v\d\w*)?|aarch64|(ppc|powerpc)(64\w*)?"
    r"|riscv(32|64)?|s390x?|mips\w*|microblaze|glnxa64"
)
# conda's compiler packages export a triplet such as x86_64-conda-linux-gnu as HOST.
_COMPILER_TRIPLET = re.compile(rf"({_PROCESSOR.pattern})(-\w+)?-(linux|darwin|mingw)[\w.-]*")


def read_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the non-empty make variables, except values that describe this machine."""
    variables = {name: environment[name] for name in VARIABLE_NAMES if environment.get(name)}
    if _PROCESSOR.fullmatch(variables.get("ARCH", "")):
        del variables["ARCH"]
    host = variables.get("HOST", "")
    # tcsh and some login profiles export the machine's own name, in its short or its full form.
    is_own_name = host.partition(".")[0] == platform.node().partition(".")[0]
    if is_own_name or _COMPILER_TRIPLET.fullmatch(host):
        variables.pop("HOST", None)
    return variables


def normalize_variables(variables: Mapping[str, PathLike | int]) -> dict[str, str]:
    """Return each value as a command argument, rejecting those that no step could use."""
    normalized = {}
    for name, value in variables.items():
        if name not in VARIABLE_NAMES:
            raise TritflowError(
                f"variable: expected one of {', '.join(VARIABLE_NAMES)}, got {name!r}"
            )
        text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        if text.startswith("~/"):  # Only bash expands it after `NAME=`.
            text = str(Path(text).expanduser())
        if text:
            _validate_value(name, text)
        normalized[name] = text
    return normalized


def _validate_value(name: str, value: str) -> None:
    """Check `value` before it is remembered, and before minutes of training."""
    match name:
        case "DATA" | "MODEL" if not Path(value).exists():
            raise TritflowError(f"{name}: {value} does not exist")
        case "CYCLES" if not (value.isdecimal() and int(value) > 0):
            raise TritflowError(f"CYCLES: expected a positive integer, got {value!r}")
        case "REQUANT":
            from tritflow.training.architecture import REQUANTISERS

            if value not in REQUANTISERS:
                raise TritflowError(f"REQUANT: expected {' or '.join(REQUANTISERS)}, got {value!r}")
        case "BOARD":
            from tritflow_hw.target.board import load_board

            load_board(value)
