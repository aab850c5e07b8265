"""Nodes, the tensors that connect them, and their inferred types.

A graph is a sequence of nodes in topological order. Tensor 0 is its input, tensor `i + 1` is the
output of node `i`, and the last tensor is its output.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tritflow_common.errors import TritflowError
from tritflow_ir.ops import Operation
from tritflow_ir.ops.base import require_equal
from tritflow_ir.types import Bounds, Shape, TensorType

INPUT_TENSOR = 0
MAX_MAP_VALUES = 2**24


class Node(NamedTuple):
    """A layer, and the indices of the tensors that it reads."""

    layer: Operation
    inputs: tuple[int, ...]


class TypedNode(NamedTuple):
    """A node with its types. `input_shape` and `input_bounds` are those of its first input."""

    layer: Operation
    inputs: tuple[int, ...]
    input_types: tuple[TensorType, ...]
    accumulator_bounds: Bounds
    output_type: TensorType

    @property
    def input_shape(self) -> Shape:
        return self.input_types[0].shape

    @property
    def input_bounds(self) -> Bounds:
        return self.input_types[0].bounds

    @property
    def output_shape(self) -> Shape:
        return self.output_type.shape

    @property
    def output_bounds(self) -> Bounds:
        return self.output_type.bounds


def chain_layers(layers: Iterable[Operation]) -> tuple[Node, ...]:
    """Return the graph in which each layer reads the output of the one before."""
    return tuple(Node(layer, (index,)) for index, layer in enumerate(layers))


def list_consumers(nodes: Sequence[Node | TypedNode]) -> list[list[int]]:
    """Return, for each tensor, the index of the node behind each use of it."""
    consumers: list[list[int]] = [[] for _ in range(len(nodes) + 1)]
    for index, node in enumerate(nodes):
        for tensor in node.inputs:
            consumers[tensor].append(index)
    return consumers


def infer_node_type(node: Node, tensor_types: Sequence[TensorType]) -> TypedNode:
    """Type `node`, given the types of the tensors that precede it."""
    layer = node.layer
    if not node.inputs or not all(0 <= tensor < len(tensor_types) for tensor in node.inputs):
        raise TritflowError(
            f"inputs: expected tensors 0 to {len(tensor_types) - 1}, got {node.inputs}"
        )
    require_equal("input count", layer.input_count or len(node.inputs), len(node.inputs))
    input_types = tuple(tensor_types[tensor] for tensor in node.inputs)
    accumulators = layer.infer_accumulator_type(input_types)
    if accumulators.shape.size > MAX_MAP_VALUES:
        raise TritflowError(
            f"feature map: expected at most {MAX_MAP_VALUES:,} values, "
            f"got {accumulators.shape.size:,}"
        )
    output_type = layer.infer_activated_type(accumulators)
    return TypedNode(layer, node.inputs, input_types, accumulators.bounds, output_type)
