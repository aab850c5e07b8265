"""`tritflow explore`."""

import argparse

from tritflow.api.compile import explore
from tritflow.cli.options import add_design_options
from tritflow_common.files import check_writable, write_json
from tritflow_common.tables import format_table
from tritflow_hw.target.board import load_board

_COLUMN_HEADINGS = {
    "cycles_per_frame": "cycles/frame",
    "fps": "frames/s",
    "latency_cycles": "latency",
    "luts": "LUT",
    "dsps": "DSP",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_design_options(parser)
    parser.add_argument("-o", "--plot", metavar="FILE", help="draw the curve: .png, .svg or .pdf")
    parser.add_argument("--json", metavar="FILE", help="write the points")


def run(args: argparse.Namespace) -> None:
    if args.json:
        check_writable(args.json, args.model)
    points = explore(
        args.model,
        board=args.board,
        clock_mhz=args.clock,
        max_dsp=args.max_dsp,
        plot=args.plot,
        input_type=args.input_type,
        architecture=args.architecture,
    )
    if args.json:
        write_json(args.json, points)
    headings = _COLUMN_HEADINGS | {"bram18s": load_board(args.board).device.family.block_ram_name}
    rows = [[*headings.values(), "(resources are estimates)"]]
    rows += [
        [*(f"{point[key]:,.0f}" for key in headings), point["architecture"]] for point in points
    ]
    print(format_table(rows, left_columns=()))
