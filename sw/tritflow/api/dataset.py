"""Creates and summarises data set files, and writes the example's recordings."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from tritflow.data import Dataset, load_dataset, simulated_dataset
from tritflow.data.duplicates import find_first_occurrences
from tritflow.data.simulator import simulate_sessions
from tritflow.runtime.chirps import compute_range_resolution
from tritflow.runtime.diagnostics import format_shape
from tritflow_common.errors import TritflowError
from tritflow_common.files import (
    PathLike,
    atomic_directory,
    atomic_file,
    check_writable,
    require_path,
)
from tritflow_common.progress import Progress
from tritflow_common.tables import format_table


def make_dataset(
    source: PathLike | None = None,
    output: PathLike | None = None,
    *,
    sheet: PathLike | None = None,
    **options: Any,
) -> Dataset:
    """Read `source` with the options of `load_dataset`; with no source, simulate the example.

    `output` is an `.npz` file to save the result in, and `sheet` a PNG file for a contact sheet.
    """
    for path, suffix in ((output, ".npz"), (sheet, ".png")):
        if path is not None:
            if Path(path).suffix.lower() != suffix:
                raise TritflowError(
                    f"{path}: expected the suffix {suffix}, got {Path(path).suffix!r}"
                )
            check_writable(path, source)
    if source is None and options:
        raise TritflowError(f"'{min(options)}' is an option for reading data, so it needs a SOURCE")
    dataset = simulated_dataset() if source is None else load_dataset(source, **options)
    # The sheet is committed only after the data set.
    with Progress("Writing the data set"), ExitStack() as outputs:
        if sheet is not None:
            from tritflow.report.contact_sheet import draw_contact_sheet

            draw_contact_sheet(dataset, outputs.enter_context(atomic_file(sheet)))
        if output is not None:
            dataset.save(output)
    return dataset


def write_example(
    output: PathLike, *, people: int = 20, repetitions: int = 2, seed: int = 1
) -> list[Path]:
    """Write a simulated I/Q recording of each person, with an Audacity label track beside it.

    Each does every activity `repetitions` times, with idle periods in between. With `seed` 0
    they are the people of `simulated_dataset()`. Returns the paths of the WAV files.
    """
    directory = require_path(output, "output", "a directory")
    for name, value, minimum in (
        ("people", people, 1),
        ("repetitions", repetitions, 1),
        ("seed", seed, 0),
    ):
        if not (isinstance(value, int) and value >= minimum):
            raise TritflowError(f"{name}: expected an integer from {minimum}, got {value!r}")
    names = [f"simulated_P{number:02}.wav" for number in range(1, people + 1)]
    sessions = simulate_sessions(people, repetitions, seed)
    with (
        atomic_directory(output, key_file=names[0]) as temporary,
        Progress("Simulating", people, "people") as progress,
    ):
        for name, session in zip(names, progress.track(sessions), strict=True):
            session.save(temporary / name)
    return [directory / name for name in names]


def dataset_summary(dataset: Dataset) -> str:
    """Return the frames' size and range, and each class's frame and group counts."""
    x, settings, groups = dataset.x, dataset.preprocessing, dataset.groups
    kind = "simulated frames" if dataset.simulated else "frames"
    lines = [
        f"{len(x)} {kind} of {format_shape(x.shape[1:])}, {x.dtype.name} "
        f"from {float(x.min()):g} to {float(x.max()):g}"
    ]
    if settings.seconds and settings.max_doppler:
        min_frequency = -settings.max_doppler if settings.iq or settings.chirp_length else 0
        lines.append(
            f"each spans {settings.seconds:g} s, {min_frequency:g} to {settings.max_doppler:g} Hz "
            f"and {settings.dynamic_range:g} dB"
        )
    if settings.range_gate:
        first_bin, last_bin = settings.range_gate
        lines.append(f"range gate: bins {first_bin} to {last_bin}")
        if settings.source_bandwidth:
            resolution = compute_range_resolution(settings.source_bandwidth)
            lines[-1] += f", {first_bin * resolution:.3g} to {last_bin * resolution:.3g} m"
    lines.append(
        "no groups: folds treat the frames as independent (see --groups)"
        if groups is None
        else f"{len(np.unique(groups))} groups"
    )
    if dataset.split is not None:
        names, counts = np.unique(dataset.split, return_counts=True)
        lines.append("given split: " + ", ".join(map("{} {}".format, counts, names, strict=True)))
    elif dataset.fold is not None:
        lines.append(f"{len(np.unique(dataset.fold))} fixed folds")
    if duplicates := len(x) - len(np.unique(find_first_occurrences(dataset))):
        lines.append(f"{duplicates} duplicate frame(s)")
    rows = [["class", "frames", "groups"]]
    for label, name in enumerate(dataset.classes):
        members = dataset.y == label
        group_count = "-" if groups is None else str(len(np.unique(groups[members])))
        rows.append([name, str(members.sum()), group_count])
    return "\n".join([*lines, "", format_table(rows)])
