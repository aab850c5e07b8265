"""Rewrites of an ONNX graph before it is imported."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from tritflow.modelfile.onnx_graph import OnnxGraph, OnnxNode
from tritflow.modelfile.operators.movement import RESHAPES
from tritflow_common.errors import TritflowError

_SOFTMAX_OPS = ("Softmax", "LogSoftmax")
_PROBABILITY_OPS = (*_SOFTMAX_OPS, "Sigmoid")
_INDEX_OPS = ("ArgMax", "TopK")
_QDQ_OPS = ("QuantizeLinear", "DequantizeLinear")
# Each maps real numbers to real numbers on a grid.
_QUANTISER_SEQUENCES = (
    ("Quant",),
    ("IntQuant",),
    ("BipolarQuant",),
    _QDQ_OPS,
    ("QuantizeLinear", "Clip", "DequantizeLinear"),
)


def remove_host_outputs(graph: OnnxGraph) -> tuple[OnnxGraph, str]:
    """Return the graph up to its logits, and the function that made probabilities of them.

    A Transpose of the probabilities still applies, so the nodes before it become Identity nodes.
    """
    producers = {name: node for node in graph.nodes for name in node.outputs}
    tails = [_find_host_nodes(output, producers) for output in graph.outputs]
    logit_names = {
        tail[0].inputs[0] if tail else output
        for tail, output in zip(tails, graph.outputs, strict=True)
    }
    if len(logit_names) != 1:
        raise TritflowError(f"the graph has {len(logit_names)} outputs; export only the logits")
    functions = [node.op for tail in tails for node in tail if node.op in _PROBABILITY_OPS]
    elementwise = list(takewhile(lambda node: node.op not in _INDEX_OPS, tails[0]))
    identities = {}
    if any(node.op == "Transpose" for node in elementwise):
        logit_names = {elementwise[-1].outputs[0]}
        identities = {
            node.outputs[0]: OnnxNode("Identity", node.name, node.inputs[:1], node.outputs)
            for node in elementwise
            if node.op not in RESHAPES
        }
    needed, nodes = set(logit_names), []
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs):
            nodes.append(identities.get(node.outputs[0], node))
            needed.update(nodes[-1].inputs)
    return replace(graph, nodes=nodes[::-1], outputs=tuple(logit_names)), [*functions, ""][0]


def move_pads_after_quantisers(graph: OnnxGraph) -> OnnxGraph:
    """Rewrite `quantise(pad(x, value))` as `pad(quantise(x), quantise(value))`.

    Only integers can be padded, and `x` may be the raw input or an unquantised activation.
    """
    constants, use_counts = _list_constants(graph), _count_uses(graph)
    consumers = {node.inputs[0]: node for node in graph.nodes if node.inputs}
    nodes, values = {node.outputs[0]: [node] for node in graph.nodes}, {}
    for pad in graph.nodes:
        if pad.op != "Pad" or not pad.inputs:
            continue
        quantiser = _find_scalar_quantiser(pad.outputs[0], consumers, use_counts, constants)
        if not quantiser:
            continue
        data, pads, value, axes = (*pad.inputs, "", "", "")[:4]
        if not value:
            value = f"{pad.outputs[0]} value"
            values[value] = np.array(pad.attributes.get("value", 0), np.float32)
        moved = []
        for node in quantiser:
            for operand, role in (data, "data"), (value, "value"):
                inputs, output = (operand, *node.inputs[1:]), f"{node.outputs[0]} {role}"
                moved.append(replace(node, inputs=inputs, outputs=(output,)))
            data, value = (each.outputs[0] for each in moved[-2:])
            nodes[node.inputs[0]] = []
        attributes = {key: each for key, each in pad.attributes.items() if key != "value"}
        outputs = quantiser[-1].outputs
        moved.append(OnnxNode("Pad", pad.name, (data, pads, value, axes), outputs, attributes))
        nodes[outputs[0]] = moved
    ordered = [node for group in nodes.values() for node in group]
    return replace(graph, nodes=ordered, constants={**graph.constants, **values})


def fuse_quantiser_clips(graph: OnnxGraph) -> OnnxGraph:
    """Give each QuantizeLinear the `range` of the Clip after it, which is how QCDQ narrows it."""
    constants, use_counts = _list_constants(graph), _count_uses(graph)
    nodes = {node.outputs[0]: node for node in graph.nodes}
    for clip in graph.nodes:
        if clip.op != "Clip" or len(clip.inputs) != 3 or use_counts[clip.inputs[0]] > 1:
            continue
        quantiser, limits = nodes.get(clip.inputs[0]), list(map(constants.get, clip.inputs[1:]))
        if quantiser and quantiser.op == "QuantizeLinear" and all(map(_is_integer_scalar, limits)):
            attributes = {**quantiser.attributes, "range": [np.asarray(x).item() for x in limits]}
            nodes[clip.inputs[0]] = replace(quantiser, attributes=attributes)
    return replace(graph, nodes=list(nodes.values()))


def _is_integer_scalar(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "iu"


def _count_uses(graph: OnnxGraph) -> Counter[str]:
    return Counter([*graph.outputs, *(name for node in graph.nodes for name in node.inputs)])


def _list_constants(graph: OnnxGraph) -> dict[str, Any]:
    """Return the initializers and the values of Constant nodes, by name."""
    nodes = [node for node in graph.nodes if node.op == "Constant" and "value" in node.attributes]
    return {**graph.constants, **{node.outputs[0]: node.attributes["value"] for node in nodes}}


def _find_scalar_quantiser(
    name: str,
    consumers: Mapping[str, OnnxNode],
    use_counts: Counter[str],
    constants: Mapping[str, Any],
) -> list[OnnxNode]:
    """Return the nodes of the quantiser that alone reads tensor `name`, if it has one scale."""
    nodes: list[OnnxNode] = []
    while len(nodes) < 3 and use_counts[name] == 1 and (node := consumers.get(name)):
        if not all(each in constants and np.size(constants[each]) == 1 for each in node.inputs[1:]):
            break
        nodes.append(node)
        if tuple(each.op for each in nodes) in _QUANTISER_SEQUENCES:
            return nodes
        name = node.outputs[0]
    return []


def _find_host_nodes(output: str, producers: Mapping[str, OnnxNode]) -> list[OnnxNode]:
    """Return the nodes between the logits and `output`, in order.

    A quantiser is among them only after a softmax, where onnxruntime's QDQ export puts one.
    """
    path: list[OnnxNode] = []
    host_count, has_quantiser, name = 0, False, output
    while (node := producers.get(name)) and node.inputs:
        if node.op == "TopK" and not node.attributes.get("largest", 1):
            raise TritflowError(f"node '{node.name}' (TopK): largest: expected 1, got 0")
        path.append(node)
        name, has_quantiser = node.inputs[0], has_quantiser or node.op in _QDQ_OPS
        if node.op in (_SOFTMAX_OPS if has_quantiser else (*_PROBABILITY_OPS, *_INDEX_OPS)):
            host_count = len(path)
        elif node.op not in (*RESHAPES, *_QDQ_OPS, "Cast"):
            break
    return path[:host_count][::-1]
