"""Distributes the columns of each tensor over the lanes, which share every instruction.

A memory word holds one value for each lane. So all lanes must find an operand at the same
address, and the same number of lanes away. A kernel for which they cannot runs in one lane.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tritflow_hw.backends.sequential.kernel import PADDING, Access, Kernel, KernelGraph
from tritflow_hw.integers import ceil_div
from tritflow_ir.graph import INPUT_TENSOR
from tritflow_ir.types import Bounds, Integers

_MAX_STRIP_ALIGNMENT = 64


class Layout(NamedTuple):
    """Column x is item `x % strip_width` of lane `first_lane + x // strip_width * lane_step`."""

    strip_width: int
    lane_step: int = 1
    first_lane: int = 0

    def get_lanes(self, columns: Integers) -> Integers:
        return self.first_lane + columns // self.strip_width * self.lane_step

    def tabulate_columns(self, column_count: int, lane_count: int) -> Integers:
        """Return positions x lanes: the column of each, or `PADDING`."""
        columns = np.arange(column_count)
        grid = np.full((min(self.strip_width, column_count), lane_count), PADDING)
        grid[columns % self.strip_width, self.get_lanes(columns)] = columns
        return grid


class ColumnRead(NamedTuple):
    """Lane i reads lane i + `rotation` of word `offset` in a row, if bit i of `mask` is set."""

    offset: int
    rotation: int
    mask: int


class MappedKernel(NamedTuple):
    """`grid` is passes x lanes: the output column that each lane computes in each pass of a row.

    `column_reads` has, for each column access, its read in each pass.
    """

    kernel: Kernel
    grid: Integers
    column_reads: list[list[ColumnRead]]

    @property
    def pass_count(self) -> int:
        """The passes in a frame."""
        return self.kernel.shape.rows * len(self.grid)


class LaneMapping(NamedTuple):
    """`port_tensor` is the tensor that the input port writes."""

    graph: KernelGraph
    kernels: list[MappedKernel]
    port_tensor: int

    @property
    def addition_cycles(self) -> int:
        return sum(mapped.pass_count * mapped.kernel.addition_count for mapped in self.kernels)


def map_to_lanes(graph: KernelGraph, lane_count: int) -> LaneMapping:
    """Return the fastest mapping. A strip that the strides divide may be worth idle lanes."""
    column_count = graph.tensors[INPUT_TENSOR].shape.columns
    min_width = ceil_div(column_count, lane_count)
    alignments = {1}
    for kernel in graph.kernels:
        stride = kernel.column_stride.numerator
        alignments |= {a * stride for a in alignments if a * stride <= _MAX_STRIP_ALIGNMENT}
    widths = sorted({min(column_count, ceil_div(min_width, a) * a) for a in alignments})
    mappings = (_map_with_strip_width(graph, lane_count, width) for width in widths)
    return min(mappings, key=lambda mapping: mapping.addition_cycles)


def _map_with_strip_width(graph: KernelGraph, lane_count: int, strip_width: int) -> LaneMapping:
    column_count = graph.tensors[INPUT_TENSOR].shape.columns
    port_layout = Layout(column_count, first_lane=lane_count - 1)
    layouts, port_tensor = {INPUT_TENSOR: port_layout}, INPUT_TENSOR
    mapped_kernels = []

    def map_kernel(kernel: Kernel, layout: Layout) -> MappedKernel | None:
        if layout.get_lanes(np.array(kernel.shape.columns - 1)) >= lane_count:
            return None
        grid = layout.tabulate_columns(kernel.shape.columns, lane_count)
        reads = []
        for access in kernel.column_accesses:
            channel_count = graph.tensors[access.tensor].shape.channels
            if not (read := _find_reads(access, grid, layouts[access.tensor], channel_count)):
                return None
            reads.append(read)
        return MappedKernel(kernel, grid, reads)

    if strip_width < column_count:
        port_tensor = len(graph.tensors)
        graph = graph._replace(tensors=(*graph.tensors, graph.tensors[INPUT_TENSOR]))
        layouts = {port_tensor: port_layout, INPUT_TENSOR: Layout(strip_width)}
        mapped_kernels.append(map_kernel(_create_scatter(graph, strip_width), Layout(1)))
    for kernel in graph.kernels:
        layout = _propagate_layout(kernel, layouts[kernel.source])
        if not (mapped := layout and map_kernel(kernel, layout)):
            mapped = map_kernel(kernel, layout := Layout(kernel.shape.columns))
        if layout and kernel.output is not None:
            layouts[kernel.output] = layout
        mapped_kernels.append(mapped)
    return LaneMapping(graph, [mapped for mapped in mapped_kernels if mapped], port_tensor)


def _propagate_layout(kernel: Kernel, source: Layout) -> Layout | None:
    """Return the layout that keeps each output in the lane of its window, if there is one."""
    lanes_per_column = Fraction(source.lane_step, source.strip_width) * kernel.column_stride
    if kernel.output is None or 1 not in lanes_per_column.as_integer_ratio():
        return None
    return Layout(lanes_per_column.denominator, lanes_per_column.numerator)


def _find_reads(
    access: Access, grid: Integers, source: Layout, channel_count: int
) -> list[ColumnRead] | None:
    """Return the read of each pass, or None if the lanes of one pass need different words."""
    pass_count, lane_count = grid.shape
    columns = np.where(grid == PADDING, PADDING, access.indices[grid])
    is_read = columns != PADDING
    channel_offsets = np.broadcast_to(access.channel_offsets, access.indices.shape)[grid]
    offsets = columns % source.strip_width * channel_count + channel_offsets
    rotations = (source.get_lanes(columns) - np.arange(lane_count)) % lane_count
    reads = np.stack([offsets, rotations]) * is_read
    common = reads[:, np.arange(pass_count), is_read.argmax(axis=1)]
    if (reads != common[..., None] * is_read).any():
        return None
    masks = is_read @ (1 << np.arange(lane_count, dtype=np.uint64))
    return list(map(ColumnRead, *common.tolist(), masks.tolist(), strict=True))


def _create_scatter(graph: KernelGraph, strip_width: int) -> Kernel:
    """Return the copy from the port's lane to all lanes. It treats each strip as one pixel."""
    port_tensor = len(graph.tensors) - 1
    (rows, columns, channels), offset, max_code = graph.tensors[port_tensor]
    strips = np.arange(ceil_div(columns, strip_width))
    value_count = strip_width * channels
    accesses: Sequence[Access] = [
        Access(port_tensor, np.where(strips == strip, strip * strip_width, PADDING))
        for strip in strips
    ]
    return Kernel(
        node_index=0,
        output=INPUT_TENSOR,
        row_accesses=(Access(port_tensor, np.arange(rows)),),
        column_accesses=tuple(accesses),
        patch=np.stack([0 * strips, strips, 0 * strips], axis=1),
        weights=np.ones((value_count, len(strips)), int),
        bias=np.full(value_count, (1 - len(strips)) * offset),  # Cancels the padding.
        bounds=Bounds(np.full(value_count, offset), np.full(value_count, offset + max_code)),
        is_depthwise=True,
    )
