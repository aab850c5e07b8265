"""QONNX model files: any quantised graph read exactly into a `Network`, and any `Network` saved."""

import json
from dataclasses import replace

import onnx

from tritflow.modelfile.onnx_graph import open_model, parse_graph
from tritflow.modelfile.record import RECORD_KEY, create_record, load_recorded_network
from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike, atomic_file
from tritflow_common.progress import Progress
from tritflow_ir.network import Network

__all__ = ["FORMAT_VERSION", "from_onnx", "load_model", "save_model", "to_onnx"]

FORMAT_VERSION = 2
_VERSION_KEY = "tritflow.format_version"
_CLASSES_KEY = "tritflow.classes"


def load_model(path: PathLike, *, input_type: str | None = None) -> Network:
    """Return the integer model that gives exactly what the graph means in real numbers.

    A graph that has none is rejected, with the node, the reason and what to change. `input_type`
    is the datatype, such as "UINT8", of an input that the graph does not quantise.
    """
    model = open_model(path)
    try:
        return from_onnx(model, input_type=input_type)
    except TritflowError as error:
        raise TritflowError(f"{path}: {error}") from error


def from_onnx(model: onnx.ModelProto, *, input_type: str | None = None) -> Network:
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    classes = _pop_header(metadata)
    network = load_recorded_network(model.graph, metadata.pop(RECORD_KEY, ""))
    if network is None or input_type is not None:
        from tritflow.modelfile.reader import read_graph  # Tritflow's own files load sooner.

        with Progress("Importing the model"):
            network = read_graph(parse_graph(model), input_type)
    return replace(network, classes=classes, metadata={**metadata, **network.metadata})


def save_model(network: Network, path: PathLike) -> None:
    """Write `network` as QONNX in integer units. Loading it gives an equal network."""
    if not isinstance(network, Network):
        raise TritflowError(f"network: expected a Network, got {type(network).__name__}")
    model = to_onnx(network)
    graph = onnx.ModelProto(graph=model.graph)
    model.ClearField("graph")
    with atomic_file(path) as temporary_path:
        # The graph goes last, so that a truncated file cannot pass for one with less metadata.
        temporary_path.write_bytes(model.SerializeToString() + graph.SerializeToString())


def to_onnx(network: Network) -> onnx.ModelProto:
    from tritflow.modelfile.writer import write_graph

    model = write_graph(network)
    header = {
        _VERSION_KEY: str(FORMAT_VERSION),
        _CLASSES_KEY: json.dumps(network.classes),
        RECORD_KEY: create_record(network, model.graph),
    }
    onnx.helper.set_model_props(model, {**network.metadata, **header})
    return model


def _pop_header(metadata: dict[str, str]) -> tuple[str, ...]:
    """Check the format version, and return the class names."""
    try:
        if not all(isinstance(text, str) for entry in metadata.items() for text in entry):
            raise ValueError("not UTF-8")
        version = int(metadata.pop(_VERSION_KEY, FORMAT_VERSION))
        if version > FORMAT_VERSION:
            raise TritflowError(
                f"format version {version} is from a newer Tritflow; upgrade to open the model"
            )
        return tuple(map(str, json.loads(metadata.pop(_CLASSES_KEY, "[]"))))
    except (ValueError, TypeError) as error:
        raise TritflowError(f"the metadata is corrupt ({error})") from error
