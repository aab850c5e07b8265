"""Importing an ONNX graph: constants are folded, and every other node acts on symbolic tensors."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tritflow.modelfile.onnx_graph import (
    MALFORMED_ERRORS,
    MAX_TENSOR_VALUES,
    OnnxGraph,
    OnnxNode,
)
from tritflow.modelfile.operators.activations import ACTIVATION_IMPORTERS
from tritflow.modelfile.operators.constants import fold_constant_node
from tritflow.modelfile.operators.movement import MOVEMENTS, split_array
from tritflow.modelfile.operators.pointwise import BINARY_IMPORTERS, POINTWISE_IMPORTERS
from tritflow.modelfile.operators.spatial import LAYER_IMPORTERS
from tritflow.modelfile.rewrites import (
    fuse_quantiser_clips,
    move_pads_after_quantisers,
    remove_host_outputs,
)
from tritflow.modelfile.symbolic.builder import GraphBuilder, import_with_axis_orders
from tritflow.modelfile.symbolic.host import INPUT_TYPE_EXAMPLES, parse_input_type
from tritflow.modelfile.symbolic.joins import add_tensors, concatenate_tensors
from tritflow.modelfile.symbolic.layout import list_axis_orders
from tritflow.modelfile.symbolic.normalisation import finish_network
from tritflow.modelfile.symbolic.tensor import SymbolicTensor
from tritflow.runtime.confidence import OUTPUT_FUNCTION_KEY
from tritflow_common.errors import TritflowError
from tritflow_ir.network import Network

INPUT_TYPE_KEY = "tritflow.input_type"

_MAX_FOLDED_VALUES = 4 * MAX_TENSOR_VALUES
_MAX_FRACTIONS = 2**18
_IMPORTERS = POINTWISE_IMPORTERS | ACTIVATION_IMPORTERS | LAYER_IMPORTERS
_SHAPE_INPUT_INDICES = {"Reshape": 1, "Resize": 3}
_ADVICE = {
    ("Gelu", "HardSwish", "Mish", "Swish", "Abs"): "it is not monotonic, so use ReLU or LeakyReLU",
    ("ConvTranspose",): "use nearest Resize or DepthToSpace, with a convolution",
    ("Softmax", "LogSoftmax", "ArgMax", "TopK"): "it can only come last, where the host applies it",
    ("Im2Col", "XnorPopcountMatMul"): "use the model from before FINN lowers its layers",
    ("FloatQuant",): "use integer quantisers",
    ("QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger"): "export as QCDQ or QONNX",
}


def read_graph(graph: OnnxGraph, input_type: str | None = None) -> Network:
    """`input_type` is a QONNX datatype, for a graph that does not quantise its input."""
    type_name = graph.input_type if input_type is None else str(input_type).upper()
    declared = parse_input_type(type_name)
    if input_type is not None and declared is None:
        raise TritflowError(
            f"input_type: expected one like {INPUT_TYPE_EXAMPLES}, got {input_type}"
        )
    graph, output_function = remove_host_outputs(graph)
    dims = graph.input_dims[1:]
    network = import_with_axis_orders(
        partial(_import_graph, move_pads_after_quantisers(fuse_quantiser_clips(graph))),
        dims,
        list_axis_orders(dims),
        declared=declared,
        input_dtype=graph.input_dtype,
    )
    metadata = dict(network.metadata)
    if network.quantiser is declared:
        metadata[INPUT_TYPE_KEY] = type_name
    elif input_type is not None:
        raise TritflowError("input_type does not apply, as the graph quantises its own input")
    if output_function:
        metadata[OUTPUT_FUNCTION_KEY] = output_function
    return replace(network, metadata=metadata)


@contextmanager
def add_error_context(location: str) -> Iterator[None]:
    """Name `location` in a rejection, and turn the symptoms of a malformed model into one."""
    try:
        with np.errstate(divide="raise", over="raise", invalid="raise"):
            yield
    except TritflowError as error:
        raise type(error)(f"{location}: {error}") from error
    except MALFORMED_ERRORS as error:
        raise TritflowError(f"{location} is malformed ({error})") from error


def _import_graph(graph: OnnxGraph, builder: GraphBuilder) -> Network:
    use_counts = Counter(name for node in graph.nodes if node.op != "Shape" for name in node.inputs)
    known: dict[str, Any] = {"": None, **graph.constants}
    value_count = fraction_count = 0

    def define_tensor(name: str, value: np.ndarray | SymbolicTensor) -> None:
        nonlocal value_count, fraction_count
        known[name] = value
        if isinstance(value, SymbolicTensor):
            fraction_count += value.channel_count
            if use_counts[name] > 1:
                value.prepare_fan_out()
        else:
            value_count += value.size
            fraction_count += value.size * (value.dtype == object)
        if value_count > _MAX_FOLDED_VALUES or fraction_count > _MAX_FRACTIONS:
            raise TritflowError("by here the graph has more constants than an FPGA can hold")

    with add_error_context(f"input '{graph.input}'"):
        define_tensor(graph.input, SymbolicTensor(builder))
    for node in graph.nodes:
        with add_error_context(f"node '{node.name}' ({node.op})"):
            if missing := set(node.inputs) - known.keys():
                raise TritflowError(f"no node produces input '{missing.pop()}'")
            results = _import_node(node, [known[name] for name in node.inputs], graph)
            for name, result in zip(node.outputs, results, strict=False):
                define_tensor(name, result)
    with add_error_context(f"output '{graph.outputs[0]}'"):
        if not isinstance(output := known.get(graph.outputs[0]), SymbolicTensor):
            raise TritflowError("the output does not depend on the input")
        return finish_network(output)


def _import_node(node: OnnxNode, inputs: list[Any], graph: OnnxGraph) -> list[Any]:
    tensors = [each.fork() for each in inputs if isinstance(each, SymbolicTensor)]
    if not tensors:
        return (
            split_array(node, *inputs) if node.op == "Split" else [fold_constant_node(node, inputs)]
        )
    tensor = tensors[0]
    if node.op == "Shape":
        return [fold_constant_node(node, [tensor.layout])]
    for each in tensors:
        each.name = node.name
    constants = [None if isinstance(each, SymbolicTensor) else each for each in inputs]
    if len(tensors) > 1 or node.op in ("Concat", "Sum"):
        _import_join(node, tensors)
    elif node.op in BINARY_IMPORTERS:
        BINARY_IMPORTERS[node.op](tensor, node, *constants)
    elif node.op not in {*_IMPORTERS, *MOVEMENTS, "Split"}:
        advice = [text for ops, text in _ADVICE.items() if node.op in ops]
        advice.append("build the model from convolutions, dense layers, pools and batch norm")
        raise TritflowError(f"this operator is not supported; {advice[0]}")
    elif not isinstance(inputs[0], SymbolicTensor):
        raise TritflowError("the data must be the first input, and the others constants")
    elif node.op == "Split":
        tensor.prepare_fan_out()
        layouts = split_array(node, tensor.layout, *constants[1:])
        return [_select_elements(tensor.fork(), layout) for layout in layouts]
    elif node.op in MOVEMENTS:
        if tensor.layout.shape[:1] == (1,):
            _replace_batch_size(node, inputs, graph.input_dims[0])
        _select_elements(tensor, MOVEMENTS[node.op](node, tensor.layout, *inputs[1:]))
    else:
        _IMPORTERS[node.op](tensor, node, *constants[1:])
    return [tensor]


def _replace_batch_size(node: OnnxNode, inputs: list[Any], batch_size: int) -> None:
    """Make an output shape in `inputs` that names the example's batch size name one frame."""
    index = _SHAPE_INPUT_INDICES.get(node.op, len(inputs))
    shape = inputs[index] if index < len(inputs) and "axes" not in node.attributes else None
    if shape is not None and shape.size and shape[0] == batch_size:
        inputs[index] = np.array([1, *shape[1:]])


def _select_elements(tensor: SymbolicTensor, layout: np.ndarray) -> SymbolicTensor:
    if not layout.size:
        raise TritflowError(f"the result is empty, with shape {layout.shape}")
    tensor.layout = layout
    return tensor


def _import_join(node: OnnxNode, tensors: list[SymbolicTensor]) -> None:
    if node.op not in ("Add", "Sub", "Sum", "Concat"):
        raise TritflowError(
            f"{len(tensors)} operands depend on the input; branches can join only by Add, Sub, "
            "Sum or Concat"
        )
    if len(tensors) != len(node.inputs):
        raise TritflowError("a constant operand is not supported here; use Pad or a separate Add")
    if node.op == "Concat":
        concatenate_tensors(tensors, node.attributes["axis"])
        return
    for other in tensors[1:]:
        other.apply_affine(-1 if node.op == "Sub" else 1)
        add_tensors(tensors[0], other)
