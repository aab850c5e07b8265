"""Running nextpnr, and reading its timing report."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritflow_common.progress import Progress
from tritflow_hw.processes import run_tool
from tritflow_hw.toolchain.discovery import find_tool
from tritflow_hw.toolchain.yosys import run_yosys

NETLIST = "netlist.json"

# Used instead of an AMD part, for which there is no open router.
ROUTING_DEVICE = "LFE5U-85F, speed grade 8"
_ROUTING_DEVICE_ARGUMENTS = ("--85k", "--speed", "8", "--package", "CABGA756")
_UNREACHABLE_CLOCK_MHZ = 200  # To maximise effort.


@dataclass(frozen=True, kw_only=True)
class CriticalPath:
    """The slowest path between registers. `nets` is each net on it that leaves a logic cell."""

    start: str
    end: str
    logic_ns: float
    routing_ns: float
    levels: int
    nets: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class TimingReport:
    """`clock_mhz` is `period_ns` as a rounded frequency. `cells` counts the sites of each type."""

    device: str
    clock_mhz: float
    period_ns: float
    critical_path: CriticalPath
    cells: Mapping[str, int]
    available_cells: Mapping[str, int]


def place_and_route(sources: Sequence[Path], top: str) -> TimingReport:
    """Route portable RTL on `ROUTING_DEVICE`, with pins of nextpnr's choice."""
    find_tool("nextpnr-ecp5")  # A failed download is reported before minutes of synthesis.
    with tempfile.TemporaryDirectory(prefix="tritflow-") as temporary_directory:
        directory = Path(temporary_directory)
        run_yosys(sources, f"synth_ecp5 -top {top} -json {NETLIST}", directory, portable=True)
        return run_nextpnr(
            "nextpnr-ecp5",
            _ROUTING_DEVICE_ARGUMENTS,
            directory,
            device=ROUTING_DEVICE,
            target_mhz=_UNREACHABLE_CLOCK_MHZ,
        )


def run_nextpnr(
    name: str, arguments: Sequence[str], directory: Path, *, device: str, target_mhz: float
) -> TimingReport:
    """Route `NETLIST`, and return the timing of register-to-register paths, met or not."""
    options = ["--json", NETLIST, "--report", "report.json", "--seed", "1", "--quiet"]
    options += ["--freq", f"{target_mhz:g}", "--timing-allow-fail"]
    with Progress(f"Placing and routing on the {device} with nextpnr"):
        run_tool([find_tool(name), *arguments, *options], directory, name=name)
    report = json.loads((directory / "report.json").read_bytes())
    achieved_mhz, clock = min((entry["achieved"], clock) for clock, entry in report["fmax"].items())
    (path,) = (p for p in report["critical_paths"] if p["from"] == p["to"] == f"posedge {clock}")
    usages = {
        cell: usage
        for cell, usage in report["utilization"].items()
        if usage["used"] and usage["available"]
    }
    return TimingReport(
        device=device,
        clock_mhz=round(achieved_mhz, 1),
        period_ns=1000 / achieved_mhz,
        critical_path=_parse_critical_path(path["path"]),
        cells={cell: usage["used"] for cell, usage in usages.items()},
        available_cells={cell: usage["available"] for cell, usage in usages.items()},
    )


def _parse_critical_path(segments: Sequence[dict[str, Any]]) -> CriticalPath:
    # Hops along a carry chain have no routing delay, and do not count as levels.
    hops = [
        segment for segment in segments if segment["type"] == "routing" and segment["delay"] > 0
    ]
    routing_ns = sum(hop["delay"] for hop in hops)
    return CriticalPath(
        start=segments[0]["from"]["cell"],
        end=segments[-1]["to"]["cell"],
        logic_ns=round(sum(segment["delay"] for segment in segments) - routing_ns, 2),
        routing_ns=round(routing_ns, 2),
        levels=max(0, len(hops) - 1),
        nets=tuple(
            f"{hop['net']} ({_get_source_location(hop)})".removesuffix(" ()") for hop in hops
        ),
    )


def _get_source_location(hop: dict[str, Any]) -> str:
    """The design's own files have bare names; Yosys's libraries have paths."""
    locations = [location for location in hop.get("sources", ()) if "/" not in location]
    return locations[-1].rpartition("-")[0].rpartition(".")[0] if locations else ""
