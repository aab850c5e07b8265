"""Resource estimates for a whole candidate, which need no netlist and so are cheap to compare."""

import sys
from collections.abc import Sequence

from tritflow_hw.backends.dataflow.allocation import allocate_dsps, list_memory_requests
from tritflow_hw.backends.dataflow.blocks import (
    Block,
    Fifo,
    InputPort,
    JoinQueue,
    OutputPort,
    SlidingWindow,
)
from tritflow_hw.backends.dataflow.ports import compute_latency_cycles, create_output_port
from tritflow_hw.backends.dataflow.schedule import BlockInstance
from tritflow_hw.backends.dataflow.search import DesignCandidate
from tritflow_hw.backends.dataflow.units import MatrixVectorUnit
from tritflow_hw.netlist.pipeline import Netlist
from tritflow_hw.target.cost_model import CostModel
from tritflow_hw.target.register_counts import count_netlist_flip_flops
from tritflow_hw.target.resources import Resources

_CONTROL_FLIP_FLOPS_PER_BLOCK = 16  # Counters and flags, on average.


def size_output_port(
    candidate: DesignCandidate, costs: CostModel, *, plane_count: int, pipeline_cycles: int = 0
) -> tuple[OutputPort, int]:
    """Return the port and the design's latency; lower bounds without its `pipeline_cycles`."""
    input_stream = candidate.streams[0]
    input_port: InputPort = input_stream.instances[0].block
    counts = {"logit_count": candidate.output_stream.shape.size, "plane_count": plane_count}
    computed_cycle = candidate.last_output_cycle + pipeline_cycles
    latency_cycles = compute_latency_cycles(input_port, computed_cycle, **counts)
    max_frames = (latency_cycles + 1) // input_stream.frame_period + 1
    encoding = candidate.activation_units[-1].op.output_encoding
    return create_output_port(encoding, costs, max_frames=max_frames, **counts), latency_cycles


def estimate_candidate_luts(
    candidate: DesignCandidate, budget: Resources, costs: CostModel, *other_memories: Block
) -> float:
    """Approximate the LUTs of the elaborated design, with the DSPs and block RAM of `budget`."""
    blocks, allocations = candidate.blocks, allocate_dsps(candidate.streams, budget.dsps, costs)
    saved_luts = sum(allocation.saved_luts for allocation in allocations)
    luts = sum(block.estimate_luts(costs) for block in blocks) - saved_luts
    # Elaboration splits a layer's weights over several ROMs, so a memory can be placed in part.
    available_bram18s = budget.bram18s
    for request in list_memory_requests([*blocks, *other_memories], costs):
        memory_luts, bram18s = request.cost
        is_eligible = memory_luts >= costs.allocation.min_luts_saved_per_bram18 * bram18s
        allocated_bram18s = min(available_bram18s, bram18s) if is_eligible else 0
        luts += memory_luts * (1 - allocated_bram18s / bram18s)
        available_bram18s -= allocated_bram18s
    return luts


def estimate_candidate_slices(
    candidate: DesignCandidate, luts: float, max_dsps: int, costs: CostModel
) -> int:
    chains = [chain for block in candidate.blocks for chain in block.estimate_carry_chains(costs)]
    allocations = allocate_dsps(candidate.streams, max_dsps, costs)
    chains += [  # A negative count removes the adders that DSPs replace.
        block.estimate_adder_chains(-allocation.saved_product_luts, costs)
        for stream, allocation in zip(candidate.streams, allocations, strict=True)
        for block, _ in stream.instances
        if isinstance(block, MatrixVectorUnit) and allocation.products
    ]
    return costs.estimate_slices(chains, luts, estimate_flip_flops(candidate, costs)).slices


def estimate_flip_flops(candidate: DesignCandidate, costs: CostModel) -> float:
    return sum(block.estimate_flip_flops(costs) for block in candidate.blocks)


def estimate_layer_flip_flops(instances: Sequence[BlockInstance], costs: CostModel) -> float:
    """Return the flip-flops of an elaborated layer, without those that zero weights remove."""
    flip_flops = 0.0
    for (block, _), consumer in zip(instances, [*instances[1:], None], strict=True):
        if isinstance(block, Netlist):
            flip_flops += count_netlist_flip_flops(block)
            continue
        flip_flops += _CONTROL_FLIP_FLOPS_PER_BLOCK
        if isinstance(block, SlidingWindow) and consumer and isinstance(consumer.block, Netlist):
            used_fraction = consumer.block.input_count / (block.tap_count * block.element_count)
            flip_flops += block.estimate_used_flip_flops(min(1, used_fraction))
        elif not (isinstance(block, Fifo | JoinQueue) and block.block_ram):
            flip_flops += block.estimate_flip_flops(costs)
    return flip_flops


def count_useful_dsps(candidate: DesignCandidate, costs: CostModel) -> int:
    """Return the DSPs that the candidate would use if there were no limit."""
    allocations = allocate_dsps(candidate.streams, sys.maxsize, costs)
    return sum(allocation.total for allocation in allocations)


def has_idle_multipliers(candidate: DesignCandidate, costs: CostModel) -> bool:
    """Whether any multiplier is unused in some cycle, and so could be shared further."""
    return any(
        stream.beat_cycles.size != stream.frame_period
        for stream, unit in zip(candidate.streams[1:], candidate.activation_units, strict=True)
        if any(lane.count_dsps(costs.cells) for lane in unit.requantizers)
    )
