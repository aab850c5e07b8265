"""Adapts the RTL from Vitis HLS to Tritflow's ports."""

from pathlib import Path

from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike
from tritflow_hw.backends.dataflow.ports import count_output_planes
from tritflow_hw.codegen.systemverilog import collect_library_files
from tritflow_hw.deploy.hls_project import HlsProject, read_hls_project
from tritflow_hw.deploy.rendering import render_template
from tritflow_hw.manifest import CoreDescription, ResourceEstimate
from tritflow_hw.target.cell_costs import CellCosts
from tritflow_ir.network import Network


def write_hls_core(
    hls_dir: PathLike, network: Network, cell_costs: CellCosts, directory: Path
) -> CoreDescription:
    """Write Vitis's Verilog and the `tritflow_core` around it into `directory`/rtl.

    Returns the manifest's keys that follow from them. `estimate` is Vitis's. The cycle counts
    only size the testbench's timeout; the caller replaces them with simulated ones.
    """
    project = read_hls_project(Path(hls_dir))
    _check_ports(project, network)
    frame_length, value_bytes = network.input_shape.size, network.quantiser.integer_dtype.itemsize
    plane_count = count_output_planes(network)
    # Without a report, allow for the slowest design: one operation per cycle.
    max_cycles = sum(
        trace.input_shape.size * trace.output_shape.channels for trace in network.traces
    )
    cycles = max(project.report.get("Interval-max", max_cycles), frame_length, network.output_count)
    latency = max(project.report.get("Worst-caseLatency", 0), cycles) + network.output_count + 8
    adapter = render_template(
        "hls_core.sv",
        project=project,
        frame_length=frame_length,
        word_width=8 * value_bytes,
        plane_count=plane_count,
        outputs=network.output_count,
        frames=latency // cycles + 3,
        quantiser=network.quantiser,
    )

    rtl_directory = directory / "rtl"
    rtl_directory.mkdir(parents=True, exist_ok=True)
    library_files = collect_library_files(adapter, cell_costs)
    files = {**library_files, **project.verilog, "tritflow_core.sv": adapter}
    for name, text in files.items():
        (rtl_directory / name).write_text(text, encoding="utf-8")
    return CoreDescription(
        sources=[f"rtl/{name}" for name in files],
        bytes_per_beat=value_bytes,
        cycles_per_frame=cycles,
        latency_cycles=latency,
        estimate=ResourceEstimate(
            luts=project.report.get("LUT", 0),
            dsps=project.report.get("DSP", 0),
            bram18s=project.report.get("BRAM_18K", 0),
        ),
        layers=[],
    )


def _check_ports(project: HlsProject, network: Network) -> None:
    input_lanes, output_lanes = project.input.elements, project.output.elements
    if network.input_shape.size % input_lanes or network.output_count % output_lanes:
        raise TritflowError(
            f"the HLS project has {input_lanes} input and {output_lanes} output values per beat, "
            f"expected divisors of {network.input_shape.size} and {network.output_count}; "
            "write the project again with `tritflow hls`"
        )
    if project.output.bits > 32:
        raise TritflowError(
            f"the HLS project's logits have {project.output.bits} bits, expected at most 32"
        )
