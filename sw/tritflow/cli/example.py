"""`tritflow example`."""

import argparse

from tritflow.api.dataset import write_example


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="DIR", required=True)
    parser.add_argument("--people", type=int, default=20, metavar="N", help="default: 20")
    parser.add_argument(
        "--repetitions", type=int, default=2, metavar="N", help="of each activity (default: 2)"
    )
    parser.add_argument("--seed", type=int, default=1, help="chooses the people (default: 1)")


def run(args: argparse.Namespace) -> None:
    paths = write_example(
        args.output, people=args.people, repetitions=args.repetitions, seed=args.seed
    )
    print(f"wrote {len(paths)} simulated recording(s) and their label tracks to {args.output}")
