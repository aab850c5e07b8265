"""Sets each join's start and queue depths, once the latency of the arithmetic is known.

Idle input delays the branches unequally: one may drain into its queue while another waits for the
next pixel. The depths allow for that. Let the fork be the last tensor through which every operand
depends on the input. Its delay against its schedule never decreases (see schedule.py), and:

- A read is delayed no more than the latest fork beat of its frame that is scheduled before it.
- A write follows the fork beats in its receptive field, and later writes keep their spacing.

So a queue must hold every write up to the first that these two bounds put after the read.
"""

from collections.abc import Sequence
from copy import replace

import numpy as np

from tritflow_hw.backends.dataflow.blocks import Join, JoinQueue
from tritflow_hw.backends.dataflow.joins import compute_join_start
from tritflow_hw.backends.dataflow.lowering import LoweredOp
from tritflow_hw.backends.dataflow.schedule import BlockInstance
from tritflow_hw.backends.dataflow.search import DesignCandidate
from tritflow_hw.backends.dataflow.transforms import (
    FIFO_LATENCY_CYCLES,
    compute_fifo_depth,
    unroll_frames,
)
from tritflow_hw.netlist.pipeline import Netlist
from tritflow_ir import ops
from tritflow_ir.graph import INPUT_TENSOR
from tritflow_ir.types import Integers


def resolve_join_timing(
    candidate: DesignCandidate, instances_by_layer: Sequence[Sequence[BlockInstance]]
) -> tuple[list[list[BlockInstance]], int]:
    """Return the layers with their final joins, and the delay of the output against `candidate`."""
    lowered_ops = [unit.op for unit in candidate.activation_units]
    delays, dominators, resolved = [0], [{INPUT_TENSOR}], []
    for tensor, (op, instances) in enumerate(zip(lowered_ops, instances_by_layer, strict=True), 1):
        common_dominators = set.intersection(*(dominators[source] for source in op.trace.inputs))
        dominators.append(common_dominators | {tensor})
        if op.is_join:
            fork = max(common_dominators)
            instances, delay = _resolve_join(
                candidate, lowered_ops[:tensor], instances, fork, delays
            )
        else:
            delay = delays[op.trace.inputs[0]]
        resolved.append(list(instances))
        delays.append(
            delay + sum(block.latency for block, _ in instances if isinstance(block, Netlist))
        )
    return resolved, delays[-1]


def _resolve_join(
    candidate: DesignCandidate,
    lowered_ops: Sequence[LoweredOp],
    instances: Sequence[BlockInstance],
    fork: int,
    delays: Sequence[int],
) -> tuple[list[BlockInstance], int]:
    """Return the `instances` of the last operation, and the delay of its joined stream."""
    sources, fork_stream = lowered_ops[-1].trace.inputs, candidate.streams[fork]
    queues = [block for block, _ in instances if isinstance(block, JoinQueue)]
    [join] = (block for block, _ in instances if isinstance(block, Join))
    write_cycles = [
        queue.write_cycles + delays[source] for queue, source in zip(queues, sources, strict=True)
    ]
    start_cycle = compute_join_start(join, write_cycles)
    first_operands = write_cycles[:1] if join.fold_ends else write_cycles
    first_available_cycle = max(cycles.item(0) for cycles in first_operands) + FIFO_LATENCY_CYCLES
    delayed_join = replace(join, start_delay=start_cycle - first_available_cycle)
    replacements: dict[int, Join | JoinQueue] = {id(join): delayed_join}

    fork_cycles = fork_stream.beat_cycles + candidate.origin_cycles[fork] + delays[fork]
    value_cycles = np.kron(fork_cycles, np.ones(fork_stream.beat_shape, int))
    dependencies = {fork: value_cycles[tuple(map(slice, fork_stream.shape))]}
    for tensor, op in enumerate(lowered_ops[fork:-1], fork + 1):
        if all(source in dependencies for source in op.trace.inputs):
            inputs = [dependencies[source] for source in op.trace.inputs]
            dependencies[tensor] = _propagate_dependencies(op, inputs, fork_cycles.item(0))
    for index, (queue, source, cycles) in enumerate(
        zip(queues, sources, write_cycles, strict=True)
    ):
        depth = _compute_queue_depth(
            write_cycles=cycles.ravel(),
            read_cycles=start_cycle + join.get_read_offsets(index).ravel(),
            dependency_cycles=_reduce_to_beats(
                dependencies[source], cycles.shape, queue.beat_shape
            ),
            fork_cycles=fork_cycles.ravel(),
            frame_period=join.frame_period,
        )
        replacements[id(queue)] = replace(queue, depth=depth)
    searched_start_cycle = compute_join_start(join, [queue.write_cycles for queue in queues])
    resolved = [
        BlockInstance(replacements.get(id(block), block), indices) for block, indices in instances
    ]
    return resolved, start_cycle - searched_start_cycle


def _propagate_dependencies(
    op: LoweredOp, inputs: Sequence[Integers], first_cycle: int
) -> Integers:
    """Return the cycle of the last fork beat that each output needs, given those of the `inputs`.

    A block waits for its whole window, whatever the weights. An output that reads only padding
    still waits for its frame to start, in `first_cycle`.
    """
    layer, cycles = op.trace.layer, inputs[0]
    match layer:
        case ops.Conv() | ops.SumPool() | ops.MaxPool():
            if isinstance(layer, ops.Conv) and not layer.depthwise:
                cycles = cycles.max(axis=2, keepdims=True)
            window = op.window or layer.window
            if min(window.padding) < 0:
                top, left, bottom, right = window.padding
                cycles = cycles[-top : bottom or None, -left : right or None]
                window = ops.Window(window.kernel, window.stride)
            cycles = window.extract_patches(cycles[None], first_cycle)[0].max(axis=(2, 3))
        case ops.Dense():
            cycles = cycles.max()
        case ops.Add():
            cycles = np.max(inputs, axis=0)
        case ops.Concat() | ops.Upsample() | ops.DepthToSpace():
            [cycles] = layer.accumulate([operand[None] for operand in inputs])
        case ops.PixelMultiply():
            pass
        case _:
            raise TypeError(f"layer: expected a known receptive field, got {type(layer).__name__}")
    return np.broadcast_to(cycles, op.trace.output_shape)


def _reduce_to_beats(
    value_cycles: Integers, grid_shape: tuple[int, ...], beat_shape: tuple[int, ...]
) -> Integers:
    """Return the maximum of `value_cycles` over each beat and the beats before it."""
    for axis, (beat_count, size) in enumerate(zip(grid_shape, beat_shape, strict=True)):
        value_cycles = np.maximum.reduceat(value_cycles, size * np.arange(beat_count), axis)
    return np.maximum.accumulate(value_cycles.ravel())


def _compute_queue_depth(
    *,
    write_cycles: Integers,
    read_cycles: Integers,
    dependency_cycles: Integers,
    fork_cycles: Integers,
    frame_period: int,
) -> int:
    """`dependency_cycles` has the cycle of the last fork beat that each write waits for."""
    latest_fork_cycles = fork_cycles[np.searchsorted(fork_cycles, read_cycles, side="right") - 1]
    # For each read, the first write that waits for a fork beat at least as delayed as the read.
    unrolled_cycles = unroll_frames(dependency_cycles, frame_period, fork_cycles.item(-1))
    bounding_beats = np.searchsorted(unrolled_cycles, latest_fork_cycles)
    transit_cycles = (write_cycles - dependency_cycles)[bounding_beats % len(write_cycles)]
    bounding_cycles = unrolled_cycles[bounding_beats] + transit_cycles
    safe_cycles = np.maximum(read_cycles + transit_cycles, bounding_cycles)
    return compute_fifo_depth(write_cycles, safe_cycles, frame_period)
