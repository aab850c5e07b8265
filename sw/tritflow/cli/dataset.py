"""`tritflow dataset`."""

import argparse

from tritflow.api.dataset import dataset_summary, make_dataset
from tritflow.cli.options import add_reader_options, get_reader_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        nargs="?",
        help="a file, or a directory with a subdirectory per class (default: the simulated set)",
    )
    parser.add_argument("-o", "--output", metavar="DATA.npz", help="save the data set here")
    parser.add_argument("--sheet", metavar="SHEET.png", help="draw a contact sheet here")
    add_reader_options(parser)


def run(args: argparse.Namespace) -> None:
    dataset = make_dataset(args.source, args.output, sheet=args.sheet, **get_reader_options(args))
    print(dataset_summary(dataset))
