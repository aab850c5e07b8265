"""Splits a node whose accumulators are too wide for one stream into groups of channels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tritflow_hw.hls.extension import get_integer_width
from tritflow_hw.hls.streams import MAX_STREAM_BITS
from tritflow_ir.graph import INPUT_TENSOR, Node, TypedNode
from tritflow_ir.network import Network
from tritflow_ir.ops import Add, Concat, Conv, Operation, SumPool
from tritflow_ir.types import Bounds, Integers, TensorType


@dataclass(frozen=True, eq=False, kw_only=True)
class ChannelSlice(Operation):
    """The channels from `start` up to, but excluding, `stop`."""

    start: int
    stop: int

    def infer_accumulator_type(self, inputs: Sequence[TensorType]) -> TensorType:
        [(shape, bounds)] = inputs
        bounds = Bounds(*(bound[self.start : self.stop] for bound in bounds))
        return TensorType(shape._replace(channels=len(bounds.low)), bounds)

    def accumulate(self, inputs: Sequence[Integers]) -> Integers:
        return inputs[0][..., self.start : self.stop]

    def describe(self) -> str:
        return "slice"


def split_wide_nodes(network: Network) -> Network:
    """Return an equivalent network that activates each group before it joins them."""
    nodes: list[Node] = []

    def add_node(layer: Operation, inputs: Sequence[int]) -> int:
        nodes.append(Node(layer, tuple(inputs)))
        return len(nodes)

    tensors = [INPUT_TENSOR]
    for trace in network.traces:
        layer, inputs = trace.layer, [tensors[tensor] for tensor in trace.inputs]
        if groups := _list_groups(trace):
            outputs = []
            for group in groups:
                operands = inputs
                if not isinstance(layer, Conv) or layer.depthwise:
                    selection = ChannelSlice(name=layer.name, start=group.start, stop=group.stop)
                    operands = [add_node(selection, [tensor]) for tensor in inputs]
                outputs.append(add_node(_select_channels(layer, group), operands))
            layer, inputs = Concat(name=layer.name), outputs
        tensors.append(add_node(layer, inputs))
    return network if len(nodes) == len(network.nodes) else replace(network, nodes=tuple(nodes))


def _list_groups(trace: TypedNode) -> list[slice]:
    """Return no groups if the node needs none, or if its inputs or output are too wide as well."""
    channel_count = trace.output_shape.channels
    narrow_bounds = [trace.output_bounds, *(operand.bounds for operand in trace.input_types)]
    can_split = isinstance(trace.layer, Conv | SumPool | Add) and all(
        len(bounds.low) <= _get_max_channels(bounds) for bounds in narrow_bounds
    )
    group_size = _get_max_channels(trace.accumulator_bounds)
    if not can_split or channel_count <= group_size:
        return []
    return [slice(start, start + group_size) for start in range(0, channel_count, group_size)]


def _get_max_channels(bounds: Bounds) -> int:
    return MAX_STREAM_BITS // get_integer_width(bounds)


def _select_channels(record: Any, group: slice) -> Any:
    """Return an operation, or an activation, for only the output channels in `group`."""
    fields = {
        name: value[:, group] if isinstance(record, Add) else value[group]
        for name, value in vars(record).items()
        if isinstance(value, np.ndarray)
    }
    if isinstance(record, Operation) and record.activation:
        fields["activation"] = _select_channels(record.activation, group)
    return replace(record, **fields)
