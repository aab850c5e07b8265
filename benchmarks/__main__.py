"""Run benchmark sections, print their tables, and write them to docs/figures.md."""

import argparse
import importlib
import tempfile
from pathlib import Path

from benchmarks import page
from benchmarks.measurement import ROOT, UnavailableError
from tritflow_common.files import atomic_file
from tritflow_common.logs import get_logger

logger = get_logger("tritflow.benchmarks")

SECTIONS = (
    *("resources", "zoo", "engine", "estimates", "adders", "routing", "bitstreams", "accuracy"),
    *("transfer", "training", "peers", "commands", "reading", "front_end", "driver", "allocator"),
)


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"{', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--trial", action="store_true", help="tiny inputs; the page is not written")
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "figures.md")
    args = parser.parse_args(argv)
    for name in set(args.sections) - set(SECTIONS):
        parser.error(f"sections: expected one of {', '.join(SECTIONS)}, got {name!r}")

    for name in args.sections or SECTIONS:
        try:
            text = run_section(name, args.trial)
        except UnavailableError as reason:
            logger.info(f"{name}: skipped: {reason}")
            continue
        print(text, flush=True)
        if not args.trial:  # After each section, since a later one may take hours.
            old_page = args.page.read_text(encoding="utf-8") if args.page.exists() else ""
            with atomic_file(args.page) as temporary_path:
                temporary_path.write_text(
                    page.replace_section(old_page, name, text, SECTIONS), encoding="utf-8"
                )


def run_section(name, is_trial):
    section, measurements = importlib.import_module(f"benchmarks.{name}"), []
    with tempfile.TemporaryDirectory(prefix="tritflow-bench-") as directory:
        for measurement in section.run_benchmark(Path(directory), is_trial):
            logger.info(
                f"{name}: {measurement.name} {measurement.column} {page.format_cell(measurement)}"
            )
            measurements.append(measurement)
    return page.format_section(name, section.TITLE, section.__doc__, measurements)


if __name__ == "__main__":
    main()
