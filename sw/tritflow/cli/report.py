"""`tritflow report`."""

import argparse

from tritflow.api.report import write_report
from tritflow.cli.options import add_build_argument, add_test_data_arguments, get_reader_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_build_argument(parser)
    add_test_data_arguments(parser)
    parser.add_argument(
        "-o", "--output", metavar="REPORT.html", required=True, help="file to write"
    )
    parser.add_argument(
        "--hls", metavar="DIR", help="the model's hls4ml project (default: hls beside the build)"
    )


def run(args: argparse.Namespace) -> None:
    print(
        write_report(
            args.build, args.output, data=args.data, hls=args.hls, **get_reader_options(args)
        )
    )
