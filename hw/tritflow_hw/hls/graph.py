"""Converts a network to an hls4ml ModelGraph from quantised frames to integer logits."""

import io
from contextlib import redirect_stdout
from typing import Any, NamedTuple

from hls4ml.model import ModelGraph
from hls4ml.utils.config import create_config

from tritflow_hw.hls import extension
from tritflow_hw.hls.channel_groups import split_wide_nodes
from tritflow_hw.hls.fifos import size_fifos
from tritflow_hw.hls.operations import (
    LayerSpec,
    convert_node,
    create_extension_spec,
    create_result_settings,
    to_dimensions,
)
from tritflow_hw.hls.streams import split_wide_streams
from tritflow_ir.graph import TypedNode, list_consumers
from tritflow_ir.network import Network
from tritflow_ir.ops import Add, Dense
from tritflow_ir.types import Shape, TensorType

PROJECT_NAME = "tritflow_hls"

# Fields of `Network` that apply on the host. The input layer stores them for `from_hls4ml`.
_HOST_FIELDS = ("quantiser", "output_scale", "output_offset", "classes", "metadata")


class _Stream(NamedTuple):
    """A layer's output. A flat one has one axis, as hls4ml's dense layers read and write."""

    name: str
    tensor_type: TensorType
    is_flat: bool


def create_model_graph(network: Network, backend: str = "Vitis", **options: Any) -> ModelGraph:
    """`options` are those of hls4ml's `create_config`, such as `output_dir` and `part`."""
    extension.register_extension()
    is_vitis = backend.lower() == "vitis"
    network = split_wide_nodes(network) if is_vitis else network
    specs = _NetworkConverter(network).convert_network()
    config = create_config(
        project_name=PROJECT_NAME, backend=backend, io_type="io_stream", **options
    )
    config["HLSConfig"] = {
        "Model": {"Precision": "ap_int<32>", "ReuseFactor": 1, "Strategy": "Latency"},
        "LayerName": {spec["name"]: spec.pop("settings") for spec in specs},
    }
    with redirect_stdout(io.StringIO()):
        model = ModelGraph.from_layer_list(config, specs)
    if is_vitis:
        split_wide_streams(model, network)
        size_fifos(model)
    return model


class _NetworkConverter:
    """Connects the nodes' layers by streams, each with one reader. Names are KIND_NODEINDEX."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._specs: dict[str, LayerSpec] = {}

    def convert_network(self) -> list[LayerSpec]:
        network = self._network
        self._specs["frame"] = {
            "class_name": "InputLayer",
            "name": "frame",
            "input_shape": to_dimensions(network.input_shape),
            "on_host": {field: getattr(network, field) for field in _HOST_FIELDS},
        } | create_result_settings(network.input_type.bounds)
        stream = _Stream("frame", network.input_type, is_flat=False)
        unread_streams: list[list[_Stream]] = []
        consumers = list_consumers(network.nodes)
        for index, trace in enumerate(network.traces):
            unread_streams.append(self._clone_stream(stream, consumers[index]))
            inputs = [unread_streams[tensor].pop(0) for tensor in trace.inputs]
            stream = self._add_node(index, trace, inputs)
        shape, bounds = stream.tensor_type
        if network.channels_first_output and 1 < shape.channels < shape.size:
            spec = create_extension_spec("transpose", None, shape, Shape(1, shape.size, 1))
            spec |= create_result_settings(bounds)
            self._add_layer(spec, len(network.nodes) - 1, [stream.name])
        return list(self._specs.values())

    def _add_node(self, index: int, trace: TypedNode, inputs: list[_Stream]) -> _Stream:
        is_flat_sum = isinstance(trace.layer, Add) and all(stream.is_flat for stream in inputs)
        is_flat = is_flat_sum or isinstance(trace.layer, Dense)
        names = [self._reshape_stream(stream, index, is_flat=is_flat) for stream in inputs]
        for spec in convert_node(trace):
            if is_flat and "output_shape" in spec:
                spec["output_shape"] = [int(trace.output_shape.size)]
            names = [self._add_layer(spec, index, names)]
        return _Stream(names[0], trace.output_type, is_flat)

    def _reshape_stream(self, stream: _Stream, node_index: int, *, is_flat: bool) -> str:
        if stream.is_flat == is_flat:
            return stream.name
        shape, bounds = stream.tensor_type
        dimensions = [int(shape.size)] if is_flat else to_dimensions(shape)
        spec = {"class_name": "Reshape", "target_shape": dimensions}
        return self._add_layer(spec | create_result_settings(bounds), node_index, [stream.name])

    def _clone_stream(self, stream: _Stream, consumers: list[int]) -> list[_Stream]:
        """hls4ml's own clone pass is limited to seven readers."""
        if len(consumers) == 1:
            return [stream]
        shape, bounds = stream.tensor_type
        spec = create_extension_spec("clone", None, shape, shape) | create_result_settings(bounds)
        if stream.is_flat:
            spec["output_shape"] = [int(shape.size)]
        name = self._add_layer(spec, consumers[0], [stream.name])
        outputs = [f"{name}_copy{index}" for index in range(len(consumers))]
        self._specs[name]["outputs"] = outputs
        return [stream._replace(name=output) for output in outputs]

    def _add_layer(self, spec: LayerSpec, node_index: int, inputs: list[str]) -> str:
        kind = spec.get("function") or spec["class_name"].lower()
        if (name := f"{kind}_{node_index}") in self._specs:
            name = f"{kind}{len(self._specs)}_{node_index}"
        self._specs[name] = spec | {"name": name, "inputs": inputs}
        return name
