"""The make targets, from data to a board, with remembered settings."""

import os
import subprocess
import sys
from collections.abc import Mapping

from filelock import FileLock

from tritflow.workflow.runner import CommandRunner, StepRunner
from tritflow.workflow.settings import resolve_settings
from tritflow.workflow.state import load_state
from tritflow.workflow.targets import (
    BUILD_DIRECTORY,
    TARGET_STEPS,
    TRAINED_MODEL,
    needs_host,
    update_target,
)
from tritflow.workflow.variables import normalize_variables, read_environment
from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike


def make_target(
    target: str = "all",
    variables: Mapping[str, PathLike | int] | None = None,
    *,
    run_command: CommandRunner | None = None,
) -> list[str]:
    """Bring `target` up to date in `./build`, and return the names of the steps that ran.

    `variables` maps DATA, MODEL, ARCH, REQUANT, INPUT_TYPE, CYCLES, BOARD or HOST to a value, or to
    "" for the default. They take precedence over the environment, and that over the remembered
    settings. A model that training replaces is kept in `build/models`. Concurrent calls run one at
    a time.

    Each step is one `tritflow` command. `run_command` takes its arguments and returns its standard
    output; by default it runs in a subprocess.
    """
    if target not in TARGET_STEPS:
        raise TritflowError(f"target: expected one of {', '.join(TARGET_STEPS)}, got {target!r}")
    given = normalize_variables({**read_environment(os.environ), **(variables or {})})
    BUILD_DIRECTORY.mkdir(exist_ok=True)
    with FileLock(BUILD_DIRECTORY / ".make-lock"):
        state = load_state(BUILD_DIRECTORY)
        remembered, has_model = state.settings, TRAINED_MODEL.exists()
        settings, training_requested = resolve_settings(
            remembered, given, target, has_model=has_model
        )
        if target == "flash" and needs_host(settings) and not settings["HOST"]:
            raise TritflowError("HOST: expected the board's name for ssh, as in HOST=xilinx@pynq")
        runner = StepRunner(state, settings, run_command or _run_subprocess)
        if not (has_model or remembered["MODEL"]):
            runner.store_settings()  # A first run that is killed resumes without its variables.
        try:
            update_target(runner, target, training_requested=training_requested)
        except TritflowError:
            if set(runner.completed_steps) <= {"dataset"}:
                state.settings = remembered
                state.save()
            raise
        runner.store_settings()
    return runner.completed_steps


def _run_subprocess(arguments: list[str]) -> str:
    command = [sys.executable, "-m", "tritflow", *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, errors="replace")
    if result.returncode:
        raise TritflowError(f"tritflow {arguments[0]} failed with status {result.returncode}")
    return result.stdout
