"""Turns a candidate into a design: builds its netlists, and allocates DSPs and block RAM."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tritflow_hw.backends.dataflow.allocation import (
    allocate_block_ram,
    allocate_dsps,
    list_memory_requests,
    map_to_block_ram,
)
from tritflow_hw.backends.dataflow.blocks import Block, InputPort
from tritflow_hw.backends.dataflow.design import Design, LayerDesign
from tritflow_hw.backends.dataflow.estimation import estimate_layer_flip_flops, size_output_port
from tritflow_hw.backends.dataflow.join_timing import resolve_join_timing
from tritflow_hw.backends.dataflow.netlists import replace_units_with_netlists
from tritflow_hw.backends.dataflow.schedule import BlockInstance, Schedule
from tritflow_hw.backends.dataflow.search import DesignCandidate
from tritflow_hw.backends.dataflow.units import ActivationUnit, MatrixVectorUnit
from tritflow_hw.netlist.pipeline import Netlist
from tritflow_hw.target.cost_model import CarryChains, CostModel
from tritflow_hw.target.resources import Resources


def elaborate_design(
    candidate: DesignCandidate, budget: Resources, costs: CostModel, *, plane_count: int = 1
) -> Design:
    """Use at most the DSPs and block RAM of `budget`. The LUTs may exceed it."""
    input_stream, *layer_streams = candidate.streams
    dsps_by_layer = allocate_dsps(layer_streams, budget.dsps, costs)
    instances_by_layer = [
        replace_units_with_netlists(stream.instances, dsps, costs.cells)
        for stream, dsps in zip(layer_streams, dsps_by_layer, strict=True)
    ]
    instances_by_layer, pipeline_cycles = resolve_join_timing(candidate, instances_by_layer)
    blocks = [block for instances in instances_by_layer for block, _ in instances]

    input_port: InputPort = input_stream.instances[0].block
    output_port, latency_cycles = size_output_port(
        candidate, costs, plane_count=plane_count, pipeline_cycles=pipeline_cycles
    )

    luts = _estimate_resources([input_port, *blocks, output_port], costs).luts
    requests = list_memory_requests([output_port, *blocks], costs)
    owner_ids = allocate_block_ram(requests, budget.bram18s, luts, costs)
    output_port = map_to_block_ram(output_port, owner_ids)
    layers = tuple(
        _create_layer_design(stream, instances, owner_ids, costs)
        for stream, instances in zip(layer_streams, instances_by_layer, strict=True)
    )

    blocks = [block for layer in layers for block, _ in layer.instances]
    resources = _estimate_resources([input_port, *blocks, output_port], costs)
    chains = _iterate_carry_chains(candidate, blocks, costs)
    port_instances = [BlockInstance(port, np.arange(0)) for port in (input_port, output_port)]
    flip_flops = sum(
        estimate_layer_flip_flops(instances, costs)
        for instances in (port_instances, *(layer.instances for layer in layers))
    )
    return Design(
        input_port=replace(input_port, max_frames=output_port.max_frames),
        layers=layers,
        output_port=output_port,
        cycles_per_frame=input_stream.frame_period,
        latency_cycles=latency_cycles,
        resources=resources,
        flip_flops=round(flip_flops),
        slice_usage=costs.estimate_slices(chains, resources.luts, flip_flops),
    )


def _create_layer_design(
    stream: Schedule,
    instances: Sequence[BlockInstance],
    block_ram_owner_ids: set[int],
    costs: CostModel,
) -> LayerDesign:
    unit = next(block for block, _ in stream.instances if isinstance(block, MatrixVectorUnit))
    mapped = tuple(
        BlockInstance(map_to_block_ram(block, block_ram_owner_ids), input_indices)
        for block, input_indices in instances
    )
    return LayerDesign(
        op=unit.folding.op,
        instances=mapped,
        output_stream=stream,
        datapath=unit.describe_datapath(),
        busy_cycles=unit.busy_cycles,
        resources=_estimate_resources([block for block, _ in mapped], costs),
    )


def _estimate_resources(blocks: Sequence[Block | Netlist], costs: CostModel) -> Resources:
    luts = sum(
        costs.estimate_netlist_luts(block)
        if isinstance(block, Netlist)
        else block.estimate_luts(costs)
        for block in blocks
    )
    requests = list_memory_requests(blocks, costs)
    luts += sum(request.cost.luts for request in requests if not request.owner.block_ram)
    bram18s = sum(request.cost.bram18s for request in requests if request.owner.block_ram)
    dsp_count = sum(block.dsp_count for block in blocks if isinstance(block, Netlist))
    return Resources(round(luts), dsp_count, bram18s)


def _iterate_carry_chains(
    candidate: DesignCandidate, blocks: Sequence[Block | Netlist], costs: CostModel
) -> Iterator[CarryChains]:
    for unit in candidate.blocks:
        if isinstance(unit, MatrixVectorUnit | ActivationUnit):
            yield from unit.estimate_comparator_chains(costs)
    for block in blocks:
        if isinstance(block, Netlist):
            for adder in costs.cells.list_carry_chain_adders(block):
                yield CarryChains(1, adder.chain_width, luts=adder.b.width)
        else:
            yield from block.estimate_carry_chains(costs)
