"""`tritflow sim`."""

import argparse

from tritflow.api.sim import simulate
from tritflow.cli.options import add_build_argument, add_test_data_arguments, get_reader_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_build_argument(parser)
    add_test_data_arguments(parser)
    parser.add_argument("--seed", type=int, default=0, help="for generated frames and stalls")
    parser.add_argument(
        "--saif", action="store_true", help="also write activity.saif, for a power analysis"
    )


def run(args: argparse.Namespace) -> None:
    result = simulate(
        args.build, args.data, seed=args.seed, saif=args.saif, **get_reader_options(args)
    )
    streams = f"{result.layers_compared} layers' streams and " if result.layers_compared else ""
    print("PASS: the RTL equals the integer model")
    print(f"  cocotb    {streams}the logits of {result.stream_frames} frames, with random stalls")
    print(
        f"  recovery  {result.stress_frames} frames, with backpressure, "
        "a reset and a truncated frame"
    )
    print(f"  logits    all {result.frames:,} frames ({result.source})")
    print(
        f"  timing    {result.cycles_per_frame:,} cycles per frame and latency "
        f"{result.latency_cycles:,}, as the manifest says"
    )
    if result.sample_windows:
        print(
            f"  samples   every spectrogram byte, logit and activity flag of "
            f"{result.sample_windows:,} windows, with stalls and after a reset"
        )
    if accuracy := result.accuracy:
        frames = f"{accuracy.frames:,} {'simulated ' if accuracy.simulated else ''}frames"
        print(f"  accuracy  {accuracy.percent:.2f}% on {frames}: {accuracy.scope}")
