"""Writing a build's RTL files and describing them for its manifest."""

from collections.abc import Mapping
from pathlib import Path

from tritflow_hw.backends.dataflow.design import Design
from tritflow_hw.backends.dataflow.operation_counts import count_operations
from tritflow_hw.build import compute_fingerprint
from tritflow_hw.codegen.dataflow import (
    TOP_MODULE,
    generate_core_files,
    generate_top_module,
    make_instance_name,
)
from tritflow_hw.manifest import (
    FORMAT_VERSION,
    CoreDescription,
    LayerEntry,
    Manifest,
    ResourceEstimate,
)
from tritflow_hw.target.board import Board
from tritflow_hw.target.cell_costs import CellCosts
from tritflow_ir.network import Network

_MAX_INDEX_NAMES = 1024  # Above this, `classes` does not list the indices of unnamed logits.


def write_sources(files: Mapping[str, str], directory: Path) -> list[str]:
    """Write RTL `files`, by name, and return their paths relative to `directory`."""
    (directory / "rtl").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (directory / "rtl" / name).write_text(text, encoding="ascii")
    return [f"rtl/{name}" for name in files]


def write_core(design: Design, cell_costs: CellCosts, directory: Path) -> CoreDescription:
    """Write `tritflow_core`, and return the manifest keys that the design decides."""
    sources = write_sources(generate_core_files(design, cell_costs), directory)
    layers = []
    for index, layer in enumerate(design.layers):
        trace = layer.op.trace
        instance = make_instance_name(index, trace.layer.name)
        layers.append(
            LayerEntry(
                name=trace.layer.name,
                inputs=list(trace.inputs),
                module=f"tritflow_{instance}",
                datapath=layer.datapath,
                cycles=layer.busy_cycles,
                luts=layer.resources.luts,
                dsps=layer.resources.dsps,
                bram18s=layer.resources.bram18s,
                valid=f"{instance}_valid",
                data=f"{instance}_data",
                shape=trace.output_shape,
                pixels=layer.output_stream.pixel_count,
                lanes=layer.output_stream.lane_count,
                bits=layer.op.output_encoding.bit_width,
                base=layer.op.output_encoding.offset,
            )
        )
    return CoreDescription(
        sources=sources,
        bytes_per_beat=design.input_port.bytes_per_beat,
        cycles_per_frame=design.cycles_per_frame,
        latency_cycles=design.latency_cycles,
        estimate=ResourceEstimate(
            luts=design.resources.luts,
            dsps=design.resources.dsps,
            bram18s=design.resources.bram18s,
            flip_flops=design.flip_flops,
            carry_cells=design.slice_usage.carry_cells,
            slices=design.slice_usage.slices,
        ),
        operations=count_operations(design),
        layers=layers,
    )


def write_top(core: CoreDescription, network: Network, board: Board, directory: Path) -> Manifest:
    """Wrap a core in the top module, and return the whole manifest."""
    sources = [*core.sources, f"rtl/{TOP_MODULE}.v"]
    top_module = generate_top_module(core.bytes_per_beat, board.device.family.cost_model.cells)
    (directory / sources[-1]).write_text(top_module, encoding="ascii")
    quantiser, has_many_outputs = network.quantiser, network.output_count > _MAX_INDEX_NAMES
    return Manifest(
        format_version=FORMAT_VERSION,
        top=TOP_MODULE,
        fingerprint=compute_fingerprint(directory / name for name in sources),
        board=board.name,
        clock_mhz=board.clock_mhz,
        input_shape=network.input_shape,
        input_bytes_per_value=quantiser.integer_dtype.itemsize,
        input_signed=quantiser.signed,
        input_scale=quantiser.scale,
        input_zero_point=quantiser.zero_point,
        input_low=quantiser.low,
        input_high=quantiser.high,
        input_rounding=quantiser.rounding,
        input_bipolar=quantiser.bipolar,
        input_steps=quantiser.steps,
        input_dtype=quantiser.dtype,
        outputs=network.output_count,
        output_scale=network.output_scale,
        output_offset=network.output_offset,
        classes=list(network.classes if has_many_outputs else network.class_names),
        **dict(core.model_copy(update={"sources": sources})),
    )
