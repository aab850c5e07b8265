"""Generates the RTL of a sequential engine, and describes it for the manifest."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tritflow_common import loader_protocol
from tritflow_hw.backends.sequential.dse import EngineDesign
from tritflow_hw.backends.sequential.estimation import MEMORY
from tritflow_hw.backends.sequential.loadable import create_image
from tritflow_hw.backends.sequential.operation_counts import count_operations
from tritflow_hw.backends.sequential.program import Program
from tritflow_hw.backends.sequential.tables import Table
from tritflow_hw.codegen.build_directory import write_sources
from tritflow_hw.codegen.dataflow import make_instance_name
from tritflow_hw.codegen.systemverilog import (
    MODULE_PREFIX,
    collect_library_files,
    concatenate_bits,
    emit_value,
    render_template,
    slice_rom_bank,
)
from tritflow_hw.manifest import CoreDescription, LayerEntry, ResourceEstimate
from tritflow_hw.netlist.cells import Constant, Signal, Slice
from tritflow_hw.target.cell_costs import CellCosts
from tritflow_ir.network import Network

_CORE_MODULE = f"{MODULE_PREFIX}_core"


class _Probe(NamedTuple):
    """The nets that carry a layer's results. `logit_offset` is set if those are not stored."""

    name: str
    channel_address: int
    logit_offset: int | None


def write_engine(
    design: EngineDesign, network: Network, cell_costs: CellCosts, directory: Path
) -> CoreDescription:
    """Write `tritflow_core`, and return the manifest keys that the design decides."""
    program, engine = design.program, design.program.engine
    probes, layers = zip(*_describe_layers(program, network), strict=True)
    files = {
        f"{MODULE_PREFIX}_{name}_table.sv": _emit_table(table, design.attributes[name], cell_costs)
        for name, table in program.tables.items()
    }
    identity = None
    if is_loadable := program.tables["task"].is_writable:
        image = create_image(program, network)
        (directory / loader_protocol.IMAGE_FILE).write_bytes(image)
        identity = loader_protocol.ProgramIdentity.from_image(image)
    word_width = engine.lane_count * engine.element_width
    slice_width, _ = cell_costs.get_array_shape(word_width, engine.depths[MEMORY])
    core = render_template(
        "engine/core.sv",
        cell_costs,
        program=program,
        engine=engine,
        tables=program.tables,
        memory_attribute=design.attributes[MEMORY],
        memory_slices=[
            (lsb, min(slice_width, word_width - lsb)) for lsb in range(0, word_width, slice_width)
        ],
        probes=probes,
        identity=identity,
        protocol=loader_protocol,
    )
    files = collect_library_files(core, cell_costs) | files | {f"{_CORE_MODULE}.sv": core}
    resources = design.resources
    return CoreDescription(
        architecture="sequential",
        engine=engine if is_loadable else None,
        sources=write_sources(files, directory),
        bytes_per_beat=engine.words_per_beat * engine.input_width // 8,
        cycles_per_frame=design.cycles_per_frame,
        latency_cycles=design.latency_cycles,
        estimate=ResourceEstimate(
            luts=resources.luts,
            dsps=resources.dsps,
            bram18s=resources.bram18s,
            single_port_rams=design.single_port_rams,
        ),
        operations=count_operations(program),
        layers=list(layers),
    )


def _describe_layers(program: Program, network: Network) -> Iterator[tuple[_Probe, LayerEntry]]:
    kernels, tensors = program.mapping.kernels, program.mapping.graph.tensors
    writers = {mapped.kernel.output: index for index, mapped in enumerate(kernels)}
    cycles = [0] * len(network.nodes)
    for mapped, kernel_cycles in zip(kernels, program.kernel_cycles, strict=True):
        cycles[mapped.kernel.node_index] += kernel_cycles
    for index, node in enumerate(network.traces):
        is_stored, tensor = index + 1 in writers, tensors[index + 1]
        kernel_index = writers[index + 1 if is_stored else None]
        grid, name = kernels[kernel_index].grid, make_instance_name(index, node.layer.name)
        lane_count = int((grid >= 0).any(axis=0).sum())
        address = program.channel_addresses[kernel_index]
        entry = LayerEntry(
            name=node.layer.name,
            inputs=list(node.inputs),
            module=_CORE_MODULE,
            datapath=f"the shared engine, {lane_count} of {grid.shape[1]} lanes",
            cycles=cycles[index],
            luts=0,
            dsps=0,
            bram18s=0,
            valid=f"{name}_valid",
            data=f"{name}_data",
            shape=tensor.shape,
            pixels=grid.shape[1] if is_stored else 1,
            lanes=1,
            bits=program.engine.element_width if is_stored else tensor.bit_width,
            base=tensor.offset,
            beat_columns=grid.tolist() if is_stored else [[0]],
        )
        yield _Probe(name, address, None if is_stored else tensor.offset), entry


def _emit_table(table: Table, attribute: str, cell_costs: CellCosts) -> str:
    arrays = []
    if table.width:
        slice_width, _ = cell_costs.get_array_shape(table.width, table.depth)
        arrays = slice_rom_bank("words", table.contents.pack_words(), table.width, slice_width)
    word = Signal.from_width("word", table.width)
    bits = (
        Constant(int(source), 1) if type(source) is bool else Slice(word, source, 1)
        for source in table.bit_sources
    )
    return render_template(
        "engine/table.sv",
        cell_costs,
        table=table,
        attribute=attribute,
        arrays=arrays,
        field_expressions={
            field: emit_value(concatenate_bits(islice(bits, width)))
            for field, width in table.field_widths.items()
        },
    )
