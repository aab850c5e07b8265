"""`tritflow evaluate`."""

import argparse
from dataclasses import asdict

from tritflow.api.predict import evaluate
from tritflow.cli.options import add_reader_options, add_target_argument, get_reader_options
from tritflow.events import format_event_scores
from tritflow.scores import format_confusion_matrix
from tritflow_common.files import check_writable, write_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_argument(parser)
    parser.add_argument(
        "data",
        metavar="DATA",
        help="a data set, a directory for each class, or labelled recordings",
    )
    parser.add_argument("--json", metavar="FILE", help="also write the result here")
    parser.add_argument(
        "--classes",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="NAME,...",
        help="the name of each logit, for a model that stores none",
    )
    add_reader_options(parser, groups=False)


def run(args: argparse.Namespace) -> None:
    if args.json:
        check_writable(args.json, args.target, args.data)
    result = evaluate(
        args.target,
        args.data,
        classes=args.classes,
        input_type=args.input_type,
        **get_reader_options(args),
    )
    if args.json:
        write_json(args.json, {k: v for k, v in asdict(result).items() if v is not None})
    frames = f"{result.frames} {'simulated ' if result.simulated_data else ''}frames"
    engine = "simulated RTL" if result.on_rtl else "integer model"
    sections = []
    if result.accuracy is not None:
        sections.append(f"accuracy {result.accuracy:.2f}% on {frames} ({engine})")
        sections.append(format_confusion_matrix(result.confusion, result.classes))
    if result.events is not None:
        sections.append(f"debounced events in {result.seconds:.0f} s of recordings ({engine})")
        sections.append(format_event_scores(result.events))
    print("\n\n".join(sections))
