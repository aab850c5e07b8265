"""Converts an hls4ml ModelGraph to a `Network`."""

from hls4ml.model import ModelGraph

from tritflow.modelfile.hls4ml.reader import read_model_graph
from tritflow_common.errors import TritflowError
from tritflow_common.progress import Progress
from tritflow_ir.network import Network


def from_hls4ml(model: ModelGraph) -> Network:
    """The integer model that computes what `model` does.

    A graph converted from ONNX computes what the ONNX model does; edits and explicit precisions
    are rejected. In any other graph every fixed-point type applies, and `auto` is exact.
    """
    if not isinstance(model, ModelGraph):
        raise TritflowError(f"model: expected an hls4ml ModelGraph, got {type(model).__name__}")
    with Progress("Importing the model"):
        return read_model_graph(model)
