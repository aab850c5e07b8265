"""Bit-exact evaluation of a graph."""

from collections.abc import Iterator, Sequence

from tritflow_ir.graph import INPUT_TENSOR, Node, list_consumers
from tritflow_ir.types import Integers


def evaluate_nodes(nodes: Sequence[Node], frames: Integers) -> Iterator[Integers]:
    """Yield each node's output. A tensor is released after its last use."""
    consumers = list_consumers(nodes)
    tensors = {INPUT_TENSOR: frames}
    for index, (layer, inputs) in enumerate(nodes):
        tensors[index + 1] = layer.evaluate([tensors[tensor] for tensor in inputs])
        for tensor in set(inputs):
            if consumers[tensor][-1] == index:
                del tensors[tensor]
        yield tensors[index + 1]
