"""`tritflow hls`."""

import argparse

from tritflow.api.hls import write_hls
from tritflow.cli.options import add_model_arguments, add_test_data_arguments, get_reader_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_test_data_arguments(parser)
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="output directory")
    parser.add_argument("--no-synth", action="store_true", help="do not run Vitis HLS")


def run(args: argparse.Namespace) -> None:
    result = write_hls(
        args.model,
        args.output,
        args.data,
        board=args.board,
        synthesise=not args.no_synth,
        input_type=args.input_type,
        **get_reader_options(args),
    )
    print("PASS: hls4ml's C simulation equals the integer model")
    print(f"  logits    all {result.frames:,} frames ({result.source})")
    print(f"  project   {args.output}, for Vitis HLS and {result.part}")
    if result.synthesised:
        print(f"  RTL       synthesised; use it with `tritflow compile --from-hls {args.output}`")
    else:
        reason = "as asked" if args.no_synth else "Vitis HLS is not on PATH"
        print(f"  RTL       not synthesised: {reason}")
