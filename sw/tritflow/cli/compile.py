"""`tritflow compile`."""

import argparse

from tritflow.api.agreement import describe_import
from tritflow.api.arguments import resolve_network
from tritflow.api.compile import compile_model
from tritflow.cli.options import add_design_options
from tritflow_hw.layer_table import format_layer_table
from tritflow_ir.summary import summarise_layers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_design_options(parser)
    parser.add_argument("-o", "--output", required=True, metavar="BUILD", help="output directory")
    rate = parser.add_mutually_exclusive_group()
    rate.add_argument(
        "--cycles-per-frame",
        type=int,
        metavar="N",
        help="an upper bound (default: one input pixel per cycle, within half of the board)",
    )
    rate.add_argument("--fps", type=float, help="a lower bound on frames per second, at --clock")
    rate.add_argument("--fastest", action="store_true", help="the fastest that fits the board")
    rate.add_argument("--from-hls", metavar="DIR", help="use the RTL that Vitis generated")
    rate.add_argument("--engine", metavar="BUILD", help="fit the hardware of a loadable build")
    parser.add_argument("--name", default="tritflow", help="the prefix of every module")
    parser.add_argument(
        "--input-bytes", type=int, metavar="N", help="the width of s_axis_tdata (default: by rate)"
    )
    parser.add_argument(
        "--loadable", action="store_true", help="let the driver replace the weights at run time"
    )
    parser.add_argument(
        "--input",
        choices=("frames", "samples"),
        default="frames",
        help="samples puts the radar front end in the RTL (default: %(default)s)",
    )
    parser.add_argument(
        "--rate",
        type=float,
        metavar="HZ",
        help="samples, or FMCW chirps, per second (default: that of the training data)",
    )
    parser.add_argument(
        "--step",
        type=float,
        metavar="SECONDS",
        help="the most time between results from samples (default: 0.5 or less)",
    )


def run(args: argparse.Namespace) -> None:
    network = resolve_network(args.model, args.input_type)
    build = compile_model(
        network,
        args.output,
        cycles_per_frame=args.cycles_per_frame,
        fps=args.fps,
        clock_mhz=args.clock,
        max_dsp=args.max_dsp,
        fastest=args.fastest,
        board=args.board,
        from_hls=args.from_hls,
        architecture=args.architecture,
        loadable=args.loadable,
        name=args.name,
        input_bytes=args.input_bytes,
        engine=args.engine,
        input=args.input,
        rate=args.rate,
        step=args.step,
    )
    manifest = build.typed_manifest
    if manifest.layers:
        block_ram_name = build.board.device.family.block_ram_name
        print(format_layer_table(manifest, block_ram_name, summarise_layers(network)))
    if (estimate := manifest.estimate).flip_flops is not None:
        print(f"Estimated: {estimate.flip_flops:,} flip-flops, at least {estimate.slices:,} slices")
    if comparison := describe_import(args.model, network):
        print(comparison)
    cycles, clock = manifest.cycles_per_frame, manifest.clock_mhz
    fps = clock * 1e6 / cycles
    fps_text = f"{fps:,.0f}" if fps >= 100 else f"{fps:.3g}"
    print(
        f"{args.output}: {cycles:,} cycles per frame ({fps_text} frames/s at "
        f"{clock:g} MHz), latency {manifest.latency_cycles:,} cycles"
    )
    if front_end := manifest.front_end:
        unit = "chirps" if front_end.samples_per_chirp > 1 else "samples"
        load = front_end.cycles_per_transform * front_end.doppler_rate / front_end.hop / clock / 1e6
        print(
            f"front end: {front_end.rate:,g} {unit}/s take {load:.0%} of its cycles, and give "
            f"{front_end.results_per_second:.3g} results/s"
        )
