"""A ModelGraph converted from ONNX is compiled from the ONNX model, so the two must agree."""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from hls4ml.converters import onnx_to_hls
from hls4ml.model import ModelGraph

from tritflow.modelfile import from_onnx, load_model
from tritflow.modelfile.hls4ml.config import get_explicit_precisions, get_precisions
from tritflow_common.errors import TritflowError
from tritflow_ir.network import Network

_DEFAULT_PRECISIONS = ("fixed<16,6>", "ap_fixed<16,6>")
_ADVICE = "a graph converted from ONNX is compiled from the ONNX model, so make the change there"


def read_onnx_source(model: ModelGraph) -> Network:
    _reject_explicit_precisions(model)
    source = model.config.get_config_value("OnnxModel")
    # qonnx's ModelWrapper holds its ModelProto in `model`.
    is_path = isinstance(source, str)
    network = load_model(source) if is_path else from_onnx(getattr(source, "model", source))
    _reject_edits(model)
    return network


def _reject_explicit_precisions(model: ModelGraph) -> None:
    model_precisions = get_precisions(model.config.config["HLSConfig"].get("Model", {}))
    if model_precisions.get("default") in _DEFAULT_PRECISIONS:
        del model_precisions["default"]
    precisions_by_owner = {"hls_config['Model']": model_precisions} | {
        f"layer '{layer.name}'": get_explicit_precisions(layer) for layer in model.get_layers()
    }
    for owner, precisions in precisions_by_owner.items():
        for variable, precision in precisions.items():
            raise TritflowError(
                f"{owner}: {variable} precision: expected 'auto', got {precision!r}; {_ADVICE}"
            )


def _reject_edits(model: ModelGraph) -> None:
    with redirect_stdout(io.StringIO()):
        original = onnx_to_hls(dict(model.config.config))
    expected, actual = _collect_state(original), _collect_state(model)
    for key in expected | actual:
        try:
            np.testing.assert_equal(actual.get(key), expected.get(key))
        except AssertionError:
            raise TritflowError(f"{key} differs from the ONNX model; {_ADVICE}") from None


def _collect_state(model: ModelGraph) -> dict[str, Any]:
    state = {}
    for layer in model.get_layers():
        serialized = layer.serialize_state()
        for name, value in (serialized.pop("attributes") | serialized).items():
            state[f"layer '{layer.name}': attribute '{name}'"] = value
    return state | {"the graph's inputs": model.inputs, "the graph's outputs": model.outputs}
