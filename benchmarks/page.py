"""The page of benchmark results as Markdown. Comments delimit its replaceable sections."""

import datetime
import os
import platform
import re
from pathlib import Path

from tritflow_hw.processes import get_core_count

_HEADING = """\
# Benchmark results

`make bench` measures these and writes this page; a section's own command measures only that one.
Each result is shown beside its target, if it has one, and is **bold** where it misses it.
See also [what has not been run](verification.md#what-has-not-been-run), and
[the comparison with FINN and hls4ml](comparison.md).
"""

# Repeated runs differ by about a tenth in these, so they keep two significant digits.
_NOISY_UNITS = ("s", "ms", "µs per frame", "frames/s", "MB")


def replace_section(page, name, text, order):
    _, *parts = re.split(r"^<!-- section: (\w+) -->\n", page, flags=re.M)
    sections = dict(zip(parts[::2], parts[1::2], strict=True)) | {name: text}
    kept = (
        f"<!-- section: {key} -->\n{sections[key].strip()}\n" for key in order if key in sections
    )
    return "\n".join([_HEADING, *kept])


def format_section(name, title, method, measurements):
    table = (
        _format_grid(measurements)
        if any(measurement.column for measurement in measurements)
        else _format_list(measurements)
    )
    origin = f"`python -m benchmarks {name}`, {datetime.date.today()}, {_describe_machine()}."
    return f"## {title}\n\n{method.strip()}\n\n{table}\n\n{origin}\n"


def format_cell(measurement):
    return _format_value(measurement) + "".join(
        f" ({text})" for text in (_format_target(measurement), measurement.note) if text
    )


def _format_list(measurements):
    rows = [["", "Measured", "Target", "Note"]]
    rows += [
        [
            measurement.name,
            _format_value(measurement),
            _format_target(measurement),
            measurement.note,
        ]
        for measurement in measurements
    ]
    return _format_table(rows)


def _format_grid(measurements):
    names = dict.fromkeys(measurement.name for measurement in measurements)
    columns = dict.fromkeys(measurement.column for measurement in measurements)
    cells = {
        (measurement.name, measurement.column): format_cell(measurement)
        for measurement in measurements
    }
    rows = [[name, *(cells.get((name, column), "") for column in columns)] for name in names]
    return _format_table([["", *columns], *rows])


def _format_table(rows):
    """Empty columns are omitted."""
    heading, *body = zip(
        *(column for column in zip(*rows, strict=True) if any(column[1:])), strict=True
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *body])


def _format_value(measurement):
    text = _format_amount(measurement.value, measurement.unit)
    return f"**{text}**" if measurement.misses_target else text


def _format_target(measurement):
    limits = ("≥", measurement.at_least), ("≤", measurement.at_most)
    return ", ".join(
        f"{sign} {_format_amount(limit, measurement.unit)}"
        for sign, limit in limits
        if limit is not None
    )


def _format_amount(value, unit):
    if unit in _NOISY_UNITS:
        value = float(f"{value:.2g}")
    number = f"{value:,.0f}" if abs(value) >= 999 else f"{value:.3g}"
    return f"{number}{unit}" if unit in ("", "%", "x") else f"{number} {unit}"


def _describe_machine():
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text() if cpu_info.exists() else "")
    processor = model[1].strip() if model else platform.machine()
    cores = f"{get_core_count()} of {os.cpu_count()} cores"
    return f"{processor}, {cores}, Python {platform.python_version()}"
