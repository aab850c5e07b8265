"""Orders the rows of all layers, and allocates memory to each row while it is live."""

from typing import NamedTuple

import numpy as np

from tritflow_hw.backends.sequential.kernel import PADDING
from tritflow_hw.backends.sequential.lanes import LaneMapping
from tritflow_ir.types import Integers


class Task(NamedTuple):
    """One row of a kernel's output, or of the input if `kernel_index` is None."""

    kernel_index: int | None
    row: int


class MemoryAllocation(NamedTuple):
    """`row_addresses` has the first word of each row, by tensor index."""

    row_addresses: dict[int, Integers]
    word_count: int


def schedule_tasks(mapping: LaneMapping) -> list[Task]:
    """Run the deepest row that is ready, so that its inputs are freed soonest.

    The logits come after every other task, as a truncated frame must give none.
    """
    *kernels, output_kernel = (mapped.kernel for mapped in mapping.kernels)
    requirements = []  # By kernel and tensor: the rows that each output row needs.
    for kernel in kernels:
        row_counts: dict[int, Integers] = {}
        for tensor, indices, *_ in kernel.row_accesses:
            row_counts[tensor] = np.maximum(row_counts.get(tensor, 0), indices + 1)
        requirements.append([(tensor, counts.tolist()) for tensor, counts in row_counts.items()])
    finished_rows = [0] * len(mapping.graph.tensors)
    tasks = []
    for input_row in range(mapping.graph.tensors[mapping.port_tensor].shape.rows):
        tasks.append(Task(None, input_row))
        finished_rows[mapping.port_tensor] += 1
        index = len(kernels) - 1
        while index >= 0:
            output = kernels[index].output
            assert output is not None
            row = finished_rows[output]
            if all(
                row < len(counts) and counts[row] <= finished_rows[tensor]
                for tensor, counts in requirements[index]
            ):
                tasks.append(Task(index, row))
                finished_rows[output] += 1
                index = len(kernels)
            index -= 1
    return tasks + [Task(len(kernels), row) for row in range(output_kernel.shape.rows)]


def allocate_rows(mapping: LaneMapping, tasks: list[Task]) -> MemoryAllocation:
    """Place the largest rows first, each at the lowest address that is free while it is live."""
    _, column_count, channel_count = mapping.graph.tensors[mapping.port_tensor].shape
    lifetimes: dict[tuple[int, int], list[int]] = {}  # Size, first task and last task.
    for time, (kernel_index, row) in enumerate(tasks):
        if kernel_index is None:
            lifetimes[mapping.port_tensor, row] = [column_count * channel_count, time, time]
            continue
        kernel, grid, _ = mapping.kernels[kernel_index]
        for access in kernel.row_accesses:
            if (source_row := int(access.indices[row])) != PADDING:
                lifetimes[access.tensor, source_row][2] = time
        if kernel.output is not None:
            lifetimes[kernel.output, row] = [len(grid) * len(kernel.weights), time, time]

    sizes, starts, ends = np.array(list(lifetimes.values())).T
    addresses = np.full(len(sizes), -1)
    for index in np.argsort(-sizes, kind="stable"):
        is_live = (addresses >= 0) & (starts <= ends[index]) & (ends >= starts[index])
        order = np.argsort(addresses[is_live])
        firsts = addresses[is_live][order]
        gaps = np.maximum.accumulate(np.append(0, firsts + sizes[is_live][order]))
        addresses[index] = gaps[np.append(firsts - gaps[:-1] >= sizes[index], True).argmax()]
    tensors = np.array([tensor for tensor, _ in lifetimes])
    row_addresses = {tensor: addresses[tensors == tensor] for tensor in set(tensors.tolist())}
    return MemoryAllocation(row_addresses, int((addresses + sizes).max()))
