"""The measurement helpers of every benchmark section.

A section is a module with a `TITLE` and `run_benchmark(directory, is_trial)`. Its docstring is the
method, and is printed above its table. `run_benchmark` yields `Measurement`s and may write in
`directory`. With `is_trial` it uses tiny inputs, only to show that it runs.
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Measurement:
    """A row of a section's table or, with a `column`, one cell of the row called `name`."""

    name: str
    value: float
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None
    note: str = ""
    column: str = ""

    @property
    def misses_target(self) -> bool:
        too_high = self.at_most is not None and self.value > self.at_most
        return too_high or (self.at_least is not None and self.value < self.at_least)


class UnavailableError(Exception):
    """A section cannot run on this machine; its earlier results are kept."""


class ProcessUsage(NamedTuple):
    seconds: float
    megabytes: float


def get_shared_path(name: str) -> Path:
    """Return the path of measured data or a third-party model, which the project does not hold."""
    path = Path(os.environ.get("TRITFLOW_SHARED", ROOT.parent / "shared"), name).absolute()
    if not path.exists():
        raise UnavailableError(f"{path} does not exist; set TRITFLOW_SHARED")
    return path


def extract_release(directory: Path) -> Path:
    """Write the files of the first release below `directory`, and return their root."""
    archive = subprocess.check_output(["git", "archive", "acdf816"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as file:
        file.extractall(directory / "release")
    return directory / "release"


def measure_seconds(action, repeat_count: int = 3) -> float:
    """Return the shortest wall time of a few calls."""
    times = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


# A child's peak memory starts from its parent's, so a fresh, small Python launches the command.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[2:], check=True)
usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
print(*usage, file=open(sys.argv[1], "w"))
"""


def measure_process(*arguments, **options) -> ProcessUsage:
    """Return a program's wall time and peak memory, with start-up. `options` go to `subprocess`."""
    with tempfile.NamedTemporaryFile("r") as report:
        launch = [sys.executable, "-c", _LAUNCHER, report.name, *map(str, arguments)]
        result = subprocess.run(launch, capture_output=True, text=True, **options)
        if result.returncode:
            raise RuntimeError(f"{arguments} failed:\n{result.stderr}")
        return ProcessUsage(*map(float, report.read().split()))


def measure_command(*arguments, **options) -> ProcessUsage:
    """Return the wall time and peak memory of `tritflow` with `arguments`."""
    return measure_process(Path(sys.executable).with_name("tritflow"), *arguments, **options)
