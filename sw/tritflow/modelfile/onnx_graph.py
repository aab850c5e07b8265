"""An ONNX file opened within limits, and its graph as plain nodes and arrays."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike, require_path
from tritflow_ir.graph import MAX_MAP_VALUES

MAX_FILE_BYTES = 2**27
MAX_TENSOR_VALUES = 2**23
MAX_NODES = 4096

# What NumPy and onnx raise when a file's shapes, attributes or types make no sense.
MALFORMED_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

_INTEGER_TYPES: dict[int, str] = {
    getattr(onnx.TensorProto, name): name for name in ("UINT8", "INT8", "UINT16", "INT16")
}
_FLOAT_TYPES: dict[int, str] = {
    onnx.TensorProto.FLOAT16: "float16",
    onnx.TensorProto.DOUBLE: "float64",
}


@dataclass(frozen=True)
class OnnxNode:
    op: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    channels_last: bool = False


@dataclass(frozen=True, kw_only=True)
class OnnxGraph:
    """The nodes that the outputs need, in order. `input_type` is a QONNX datatype's name."""

    nodes: Sequence[OnnxNode]
    constants: Mapping[str, np.ndarray]
    input: str
    input_dims: tuple[int, ...]
    input_type: str = ""
    input_dtype: str = "float32"
    outputs: Sequence[str]


def open_model(path: PathLike) -> onnx.ModelProto:
    """Parse the file and bring in its external tensors, which must lie in its own directory."""
    file = require_path(
        path, "path", "a model file (from_brevitas and from_hls4ml read models in memory)"
    )
    if not file.is_file():
        reason = "is a directory, not a model file" if file.is_dir() else "does not exist"
        raise TritflowError(f"{path} {reason}")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise TritflowError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    content = file.read_bytes()
    if not content:
        raise TritflowError(f"{path} is empty")
    try:
        model = onnx.ModelProto.FromString(content)
        if not model.graph.node:
            raise DecodeError("no nodes")
    except (DecodeError, UnicodeError) as error:
        raise TritflowError(f"{path} is not an ONNX model, or is truncated") from error
    try:
        _load_external_tensors(model.graph, file.parent.resolve())
    except (TritflowError, onnx.checker.ValidationError, *MALFORMED_ERRORS) as error:
        raise TritflowError(f"{path}: {error}") from error
    return model


def parse_graph(model: onnx.ModelProto) -> OnnxGraph:
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    nodes = _sort_needed_nodes(graph)
    used = {name for node in nodes for name in node.inputs}
    inputs = [value for value in graph.input if value.name in used - stored.keys()]
    if len(inputs) != 1:
        raise TritflowError(
            f"graph inputs: expected one frame, with any weights stored, got {len(inputs)}"
        )
    return OnnxGraph(
        nodes=nodes,
        constants={name: _load_array(stored[name]) for name in used & stored.keys()},
        input=inputs[0].name,
        input_dims=_get_input_dims(inputs[0]),
        input_type=_get_input_type(graph, inputs[0]),
        input_dtype=_FLOAT_TYPES.get(inputs[0].type.tensor_type.elem_type, "float32"),
        outputs=[value.name for value in graph.output],
    )


def _load_external_tensors(graph: onnx.GraphProto, directory: Path) -> None:
    embedded = [attribute.t for node in graph.node for attribute in node.attribute]
    total = 0
    for tensor in filter(
        onnx.external_data_helper.uses_external_data, [*graph.initializer, *embedded]
    ):
        info = onnx.external_data_helper.ExternalDataInfo(tensor)
        source = (directory / info.location).resolve()
        location = f"tensor '{tensor.name}' is stored in '{info.location}'"
        if not source.is_relative_to(directory):
            raise TritflowError(f"{location}, outside the model's directory")
        if not source.is_file():
            raise TritflowError(f"{location}, which is missing; keep it beside the model")
        total += info.length or source.stat().st_size
        if total > MAX_FILE_BYTES:
            raise TritflowError(f"{location}, past the limit of {MAX_FILE_BYTES >> 20} MiB")
        onnx.external_data_helper.load_external_data_for_tensor(tensor, str(directory))
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _sort_needed_nodes(graph: onnx.GraphProto) -> list[OnnxNode]:
    if len(graph.node) > MAX_NODES:
        raise TritflowError(f"the graph has more than the limit of {MAX_NODES:,} nodes")
    producers = {name: node for node in graph.node for name in node.output if name}
    sources: dict[str, Sequence[str]] = {}
    pending = [value.name for value in graph.output]
    while pending:
        name = pending.pop()
        if name in producers and name not in sources:
            sources[name] = producers[name].input
            pending += sources[name]
    try:
        order = list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        raise TritflowError("the graph has a cycle") from error
    nodes = {producers[name].output[0]: producers[name] for name in order if name in sources}
    return list(map(_parse_node, nodes.values()))


def _parse_node(node: onnx.NodeProto) -> OnnxNode:
    name = str(node.name or node.output[0])
    try:
        attributes = {attribute.name: _parse_attribute(attribute) for attribute in node.attribute}
        channels_last = node.domain.endswith("channels_last") or node.op_type == "MaxPoolNHWC"
    except MALFORMED_ERRORS as error:
        raise TritflowError(f"node '{name}' is malformed ({error})") from error
    inputs, outputs = tuple(node.input), tuple(node.output)
    return OnnxNode(node.op_type, name, inputs, outputs, attributes, channels_last)


def _parse_attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _load_array(value)
    return value.decode() if isinstance(value, bytes) else value


def _load_array(tensor: onnx.TensorProto) -> np.ndarray:
    if math.prod(tensor.dims) > MAX_TENSOR_VALUES:
        raise TritflowError(
            f"tensor '{tensor.name}' declares more than the limit of {MAX_TENSOR_VALUES:,} values"
        )
    try:
        array = onnx.numpy_helper.to_array(tensor)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"type {array.dtype}")
    except MALFORMED_ERRORS as error:
        raise TritflowError(f"tensor '{tensor.name}' is unreadable ({error})") from error
    if np.isnan(array).any():
        raise TritflowError(f"tensor '{tensor.name}' holds NaN; did training diverge?")
    return array


def _get_input_dims(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    dims = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    if not 2 <= len(dims) <= 4 or min(dims[1:]) < 1:
        raise TritflowError(
            f"input '{value.name}' needs a batch axis and one to three axes of fixed size; "
            "export with an example frame"
        )
    if math.prod(dims[1:]) > MAX_MAP_VALUES:
        raise TritflowError(
            f"input '{value.name}' declares more than the limit of {MAX_MAP_VALUES:,} values"
        )
    return (max(dims[0], 1), *dims[1:])


def _get_input_type(graph: onnx.GraphProto, value: onnx.ValueInfoProto) -> str:
    for annotation in graph.quantization_annotation:
        for entry in annotation.quant_parameter_tensor_names:
            if (annotation.tensor_name, entry.key) == (value.name, "finn_datatype"):
                return str(entry.value)
    return _INTEGER_TYPES.get(value.type.tensor_type.elem_type, "")
