"""Builds a standalone board's bitstream with Yosys, nextpnr and the family's packer."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tritflow_common.errors import TritflowError
from tritflow_common.files import atomic_file, check_writable
from tritflow_common.logs import get_logger
from tritflow_common.progress import Progress
from tritflow_hw.build import Build
from tritflow_hw.processes import copy_sources, run_tool
from tritflow_hw.records import BitstreamRecord, CellUsage
from tritflow_hw.toolchain.discovery import describe_tool, find_packer, find_tool
from tritflow_hw.toolchain.nextpnr import NETLIST, TimingReport, run_nextpnr
from tritflow_hw.toolchain.open_flows import ROUTED_NETLIST, OpenFlow, find_open_flow
from tritflow_hw.toolchain.yosys import run_yosys

logger = get_logger(__name__)


@dataclass(frozen=True, kw_only=True)
class RoutedDesign:
    """`netlist` is nextpnr's JSON after routing, in the directory that has its other outputs."""

    netlist: Path
    timing: TimingReport


def route_board(build: Build, directory: Path) -> RoutedDesign:
    """Synthesise, place and route the board's top module in `directory`, whatever its slack.

    `pack_bitstream` then writes the bitstream of that very netlist.
    """
    board, link, flow = build.board, build.typed_manifest.link, _require_open_flow(build)
    device, constraints = board.device, build.folder / flow.constraints
    part = device.family.part_format.match_part(board.require_part())
    if (
        link is None
        or part is None
        or not all(map(Path.is_file, [constraints, *build.board_sources]))
    ):
        raise TritflowError(
            f"{build.folder} lacks its board's RTL or {flow.constraints}; compile again"
        )
    find_tool(flow.nextpnr)  # A failed download is reported before minutes of synthesis.
    command = device.family.synthesis_flow.yosys_command
    run_yosys(build.board_sources, f"{command} -top {link.top} -json {NETLIST}", directory)
    copy_sources([constraints], directory)
    arguments = [*flow.list_device_arguments(part), *flow.nextpnr_arguments]
    timing = run_nextpnr(
        flow.nextpnr,
        [*arguments, "--write", ROUTED_NETLIST],
        directory,
        device=part[0],
        target_mhz=board.clock_mhz,
    )
    return RoutedDesign(netlist=directory / ROUTED_NETLIST, timing=timing)


def write_open_bitstream(build: Build) -> Path:
    with tempfile.TemporaryDirectory(prefix="tritflow-") as directory:
        check_writable(build.folder / _require_open_flow(build).bitstream)
        return pack_bitstream(build, route_board(build, Path(directory)))


def pack_bitstream(build: Build, design: RoutedDesign) -> Path:
    """Write the bitstream and its record into the build, if `design` meets timing."""
    from filelock import FileLock

    flow, directory = _require_open_flow(build), design.netlist.parent
    timing, clock_mhz = design.timing, build.board.clock_mhz
    slack_ns = 1000 / clock_mhz - timing.period_ns
    if slack_ns < 0:
        path = timing.critical_path
        raise TritflowError(
            f"timing is not met: slack is {slack_ns:.3f} ns at {clock_mhz:g} MHz, from "
            f"{path.start} to {path.end}. The design reaches {timing.clock_mhz} MHz; "
            "compile with a slower --clock"
        )
    packer = find_packer(flow.nextpnr)
    with Progress("Packing the bitstream"):
        run_tool([packer, *flow.packer_arguments], directory)
    record = BitstreamRecord(
        fingerprint=build.fingerprint,
        platform_fingerprint=build.platform_fingerprint,
        board=build.board.name,
        clock_mhz=float(clock_mhz),
        achieved_clock_mhz=timing.clock_mhz,
        slack_ns=round(slack_ns, 3),
        tools=[describe_tool("yosys"), describe_tool(flow.nextpnr), packer.name],
        utilisation={
            cell: CellUsage(used=count, available=timing.available_cells[cell])
            for cell, count in timing.cells.items()
        },
    )
    bitstream = build.folder / flow.bitstream
    # The record is deleted first and written last, so it never describes another bitstream.
    with FileLock(build.folder / ".bitstream-lock"):
        with atomic_file(bitstream) as temporary_path:
            shutil.copyfile(directory / flow.bitstream, temporary_path)
            (build.folder / record.file_name).unlink(missing_ok=True)
        build.write_record(record)
    usages = (
        f"{usage.used:,} of {usage.available:,} {cell}"
        for cell, usage in record.utilisation.items()
    )
    logger.info(f"Used {', '.join(usages)}")
    logger.info(f"Timing is met at {clock_mhz:g} MHz; the design reaches {timing.clock_mhz} MHz")
    return bitstream


def _require_open_flow(build: Build) -> OpenFlow:
    if (flow := find_open_flow(build.board.device)) is None:
        raise TritflowError(f"board: expected one with open tools, got {build.board.name}")
    return flow
