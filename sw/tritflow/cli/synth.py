"""`tritflow synth`."""

import argparse

from tritflow.api.synth import route, synthesise
from tritflow.cli.options import add_build_argument
from tritflow_common.files import check_writable, write_json
from tritflow_common.tables import format_table
from tritflow_hw.build import Build
from tritflow_hw.records import RouteRecord, SynthesisRecord
from tritflow_hw.toolchain.nextpnr import TimingReport
from tritflow_hw.toolchain.yosys import SynthesisReport


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_build_argument(parser)
    parser.add_argument(
        "--route",
        action="store_true",
        help="also place and route, on an ECP5 instead of an AMD part, and report the clock",
    )
    parser.add_argument("--json", metavar="FILE", help="also write the results here")


def run(args: argparse.Namespace) -> None:
    if args.json:
        check_writable(args.json, args.build)
    build = Build.open(args.build)
    resources = synthesise(build)
    print(_format_resource_table(build, resources), flush=True)
    results = SynthesisRecord.from_result(resources, fingerprint=build.fingerprint).to_dict()
    if args.route:
        timing = route(build)
        print(_format_timing(timing))
        results["route"] = RouteRecord.from_result(timing, fingerprint=build.fingerprint).to_dict()
    if args.json:
        write_json(args.json, results)


def _format_resource_table(build: Build, resources: SynthesisReport) -> str:
    board, estimate = build.board, dict(build.typed_manifest.estimate)
    flow = board.device.family.synthesis_flow
    rows = [[f"{resources.tool}, {flow.architecture}", "used", "estimated", f"of {board.name}"]]
    for key, name in board.device.resource_labels.items():
        used, estimated = getattr(resources, key), estimate.get(key)
        utilisation = f"{used / getattr(board.device, key):.1%}"
        rows.append(
            [name, f"{used:,}", "-" if estimated is None else f"{estimated:,}", utilisation]
        )
    if layout := flow.slice_layout:
        # An UltraScale device is synthesised as a 7-series one, whose slices are smaller.
        is_comparable = layout.lut_count == board.device.family.cost_model.luts_per_slice
        estimated = f"{estimate['slices']:,}" if is_comparable and estimate["slices"] else "-"
        utilisation = f"{(resources.slices or 0) * layout.lut_count / board.device.luts:.1%}"
        rows.append(["slices, at least", f"{resources.slices:,}", estimated, utilisation])
    rows.append(["control sets", f"{resources.control_sets:,}", "-", ""])
    return format_table(rows)


def _format_timing(timing: TimingReport) -> str:
    path = timing.critical_path
    lines = (
        f"\nClock on the {timing.device}: {timing.clock_mhz} MHz",
        f"Critical path: {path.logic_ns} ns in {path.levels} levels of logic, "
        f"{path.routing_ns} ns of routing",
        f"  from {path.start}",
        *(f"  via  {net}" for net in path.nets),
        f"  to   {path.end}",
    )
    return "\n".join(lines)
