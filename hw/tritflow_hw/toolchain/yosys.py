"""Running Yosys, and counting the resources of the netlist that it synthesises."""

import json
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tritflow_common.progress import Progress
from tritflow_hw.processes import copy_sources, run_tool
from tritflow_hw.target.device import SynthesisFlow
from tritflow_hw.toolchain.discovery import find_tool
from tritflow_hw.toolchain.packing import Cells, compute_packing


@dataclass(frozen=True, kw_only=True)
class SynthesisReport:
    """`cells` is the number of cells of each type. `slices` is a lower bound, for AMD parts."""

    tool: str
    luts: int
    flip_flops: int
    dsps: int
    bram18s: int
    single_port_rams: int
    cells: Mapping[str, int]
    control_sets: int | None = None
    slices: int | None = None


def synthesise_sources(sources: Sequence[Path], top: str, flow: SynthesisFlow) -> SynthesisReport:
    cells, tool = map_to_cells(sources, top, flow)
    report = count_resources(Counter(cell["type"] for cell in cells), flow, tool=tool)
    control_sets, slices = compute_packing(cells, flow)
    return replace(report, control_sets=control_sets, slices=slices)


def map_to_cells(sources: Sequence[Path], top: str, flow: SynthesisFlow) -> tuple[Cells, str]:
    """Return the cells of the flattened design, and the name and version of Yosys."""
    with tempfile.TemporaryDirectory(prefix="tritflow-") as directory:
        script = f"{flow.yosys_command} -top {top}; json -noscopeinfo -o cells.json {top}/c:*"
        run_yosys(sources, script, Path(directory))
        netlist = json.loads(Path(directory, "cells.json").read_bytes())
    return netlist["modules"][top]["cells"].values(), " ".join(netlist["creator"].split()[:2])


def count_resources(cells: Mapping[str, int], flow: SynthesisFlow, *, tool: str) -> SynthesisReport:
    def sum_over_cells(usage_per_cell: Mapping[str, int]) -> int:
        return sum(usage_per_cell.get(cell, 0) * cell_count for cell, cell_count in cells.items())

    return SynthesisReport(
        tool=tool,
        luts=sum_over_cells(flow.luts_per_cell),
        flip_flops=sum_over_cells(flow.flip_flops_per_cell),
        dsps=sum_over_cells(flow.dsps_per_cell),
        bram18s=sum_over_cells(flow.bram18s_per_cell),
        single_port_rams=sum_over_cells(flow.single_port_rams_per_cell),
        cells=dict(sorted(cells.items())),
    )


def run_yosys(
    sources: Sequence[Path], script: str, directory: Path, *, portable: bool = False
) -> None:
    """Read `sources` and run `script`, whose file names are relative to `directory`.

    With `portable`, the sources instantiate no device primitive.
    """
    options = "-sv -DTRITFLOW_PORTABLE" if portable else "-sv"
    names = " ".join(f'"{name}"' for name in copy_sources(sources, directory))
    (directory / "script.ys").write_text(
        f"read_verilog {options} {names}\n{script}\n", encoding="utf-8"
    )
    with Progress("Synthesising with Yosys"):
        run_tool([find_tool("yosys"), "-q", "-s", "script.ys"], directory)
