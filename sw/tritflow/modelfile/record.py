"""The integer model's own constants, kept in the metadata of a file that Tritflow writes.

A graph fixes what a network computes, but not how: 6/8 and 3/4 are the same scale, and float32
cannot hold a wide multiplier. The record makes loading return the very same network. It carries a
hash of the graph, so once another tool edits the file it is ignored and the graph is imported.
"""

import hashlib

import numpy as np
import onnx

from tritflow_common.errors import TritflowError
from tritflow_ir.network import Network
from tritflow_ir.serialization import deserialize_network, serialize_network
from tritflow_ir.types import Integers, Shape

RECORD_KEY = "tritflow.record"


def get_weights_name(node_index: int) -> str:
    return f"layer{node_index}_weights"


def create_record(network: Network, graph: onnx.GraphProto) -> str:
    text = serialize_network(network)
    return f"{_compute_digest(graph, text)} {text}"


def load_recorded_network(graph: onnx.GraphProto, record: str) -> Network | None:
    """Return None if `record` is empty, or was made for another graph."""
    digest, _, text = record.partition(" ")
    if not text or digest != _compute_digest(graph, text):
        return None
    tensors = {tensor.name: tensor for tensor in graph.initializer}

    def load_weights(node_index: int, input_shape: Shape) -> Integers:
        weights = onnx.numpy_helper.to_array(tensors[get_weights_name(node_index)])
        if weights.ndim == 2:
            rows, columns, channels = input_shape
            weights = weights.reshape(-1, channels, rows, columns)
        return np.moveaxis(weights, 1, 3).astype(np.int64)

    try:
        return deserialize_network(text, load_weights)
    except (ValueError, LookupError) as error:
        raise TritflowError(f"{RECORD_KEY} is corrupt ({error})") from error


def _compute_digest(graph: onnx.GraphProto, text: str) -> str:
    return hashlib.sha256(graph.SerializeToString(deterministic=True) + text.encode()).hexdigest()
