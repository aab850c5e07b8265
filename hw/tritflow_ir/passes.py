"""Graph-to-graph passes. Each keeps the graph's output, bit for bit."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace

import numpy as np

from tritflow_ir.activations import Requantiser
from tritflow_ir.graph import INPUT_TENSOR, Node, infer_node_type, list_consumers
from tritflow_ir.ops import POINTWISE, Add, Conv, MaxPool, Operation, SumPool, WeightedOperation
from tritflow_ir.types import TensorType

Nodes = tuple[Node, ...]


def optimise_graph(nodes: Sequence[Node], input_type: TensorType) -> Nodes:
    """Run every pass. Activations fuse first, as padding cannot move across one."""
    live = remove_dead_nodes(nodes)
    wide = _find_wide_sums(live, input_type)
    fused = fuse_activations(merge_duplicate_nodes(live, excluded=wide))
    merged = merge_duplicate_nodes(fused) if wide else fused
    return fold_offsets_into_biases(fuse_padding(merged), input_type)


def remove_dead_nodes(nodes: Sequence[Node]) -> Nodes:
    """Remove the nodes that the output does not depend on."""
    live = {len(nodes)}
    for tensor in range(len(nodes), INPUT_TENSOR, -1):
        if tensor in live:
            live.update(nodes[tensor - 1].inputs)
    new_indices = {tensor: index for index, tensor in enumerate(sorted(live))}
    return tuple(
        Node(layer, tuple(new_indices[tensor] for tensor in inputs))
        for output, (layer, inputs) in enumerate(nodes, 1)
        if output in live
    )


def merge_duplicate_nodes(nodes: Sequence[Node], excluded: Container[int] = ()) -> Nodes:
    """Compute equal operations on the same tensors once, except the `excluded` output tensors."""
    first_outputs: dict[Node, int] = {}
    replacements, merged = [INPUT_TENSOR], []
    for output, (layer, inputs) in enumerate(nodes, 1):
        merged.append(Node(layer, tuple(replacements[tensor] for tensor in inputs)))
        first_output = first_outputs.setdefault(merged[-1], output)
        replacements.append(output if output in excluded else first_output)
    return remove_dead_nodes(merged)


def fuse_activations(nodes: Sequence[Node]) -> Nodes:
    """Move each stand-alone activation into the layer before it."""

    def fuse(producer: Operation, consumer: Operation) -> Operation | None:
        if isinstance(consumer, MaxPool) and consumer.window == POINTWISE:
            return replace(producer, activation=consumer.activation)
        return None

    return _fuse_pairs(nodes, fuse)


def fuse_padding(nodes: Sequence[Node]) -> Nodes:
    """Move the padding of each layer that only pads into the convolution or sum after it."""

    def fuse(producer: Operation, consumer: Operation) -> Operation | None:
        if not (isinstance(producer, Conv) and isinstance(consumer, Conv | SumPool)):
            return None
        is_copy = producer.weights.size == len(producer.weights) and (producer.weights == 1).all()
        keeps_shape = producer.depthwise and producer.window.stride == (1, 1)
        if not (is_copy and keeps_shape) or producer.bias.any() or any(consumer.window.padding):
            return None
        window = replace(consumer.window, padding=producer.window.padding)
        return replace(consumer, window=window, pad_value=producer.pad_value)

    return _fuse_pairs(nodes, fuse)


def fold_offsets_into_biases(nodes: Sequence[Node], input_type: TensorType) -> Nodes:
    """Move each requantiser offset that is a multiple of its multiplier into the layer's bias."""
    tensor_types, folded = [input_type], []
    for node in nodes:
        typed_node, layer = infer_node_type(node, tensor_types), node.layer
        tensor_types.append(typed_node.output_type)
        if isinstance(layer, WeightedOperation) and isinstance(layer.activation, Requantiser):
            multiplier, offset = layer.activation.multiplier, layer.activation.offset
            quotient = offset // np.where(multiplier == 0, 1, multiplier)
            fits = np.abs(quotient) + typed_node.accumulator_bounds.max_magnitudes < 2**31
            bias = np.where(fits & (quotient * multiplier == offset), quotient, 0)
            activation = replace(layer.activation, offset=offset - bias * multiplier)
            layer = replace(layer, bias=layer.bias + bias, activation=activation)
        folded.append(Node(layer, node.inputs))
    return tuple(folded)


def _find_wide_sums(nodes: Sequence[Node], input_type: TensorType) -> set[int]:
    """Return the tensors of over 32 bits. Each needs a fused activation, so it cannot be shared."""
    tensor_types = [input_type]
    if any(isinstance(node.layer, Add) for node in nodes):
        for node in nodes:
            tensor_types.append(infer_node_type(node, tensor_types).output_type)
    magnitudes = (each.bounds.max_magnitudes.max() for each in tensor_types)
    return {tensor for tensor, magnitude in enumerate(magnitudes) if magnitude >= 2**31}


def _fuse_pairs(
    nodes: Sequence[Node], fuse: Callable[[Operation, Operation], Operation | None]
) -> Nodes:
    """Apply `fuse` to each layer that has no activation, and to its only consumer."""
    consumers, fused = list_consumers(nodes), list(nodes)
    for index, (layer, (tensor, *other_inputs)) in enumerate(nodes):
        if tensor != INPUT_TENSOR and not other_inputs and len(consumers[tensor]) == 1:
            producer = fused[tensor - 1]
            if producer.layer.activation is None and (operation := fuse(producer.layer, layer)):
                fused[index] = Node(operation, producer.inputs)
    return remove_dead_nodes(fused)
