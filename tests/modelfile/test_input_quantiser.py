"""The host's part of a graph gives the source's own bytes, on rounding ties too."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.util.cleanup import cleanup_model

from random_networks import BIPOLAR, POINT, ChainFactory
from real_graph import OnnxFactory, compute_network_outputs
from tritflow.api import agreement
from tritflow.modelfile import load_model, save_model
from tritflow_ir.quantiser import ROUNDERS, InputQuantiser

BYTES = np.arange(256, dtype=np.float32).reshape(1, 1, 1, 256).repeat(3, axis=1)
UNIT = BYTES / 255
NORMALISED = (UNIT - 0.5) / 0.5
MEAN = np.array([0.5, 0.3, 0.1]).reshape(3, 1, 1)
STEP = 2 / 255


def start_graph():
    return OnnxFactory(3, 1, 256)


def subtract_from_constant():
    graph = start_graph()
    graph.tensor = graph.node("Sub", 0.5, graph.tensor)
    return graph.quant(1 / 255, signed=1)


def normalise_with_batch_norm():
    ones = np.ones(3)
    return start_graph().add("BatchNormalization", ones, 0 * ones, MEAN.ravel(), ones / 4 - 1e-5)


CASES = {
    "normalised": (start_graph().quant(STEP, signed=1), NORMALISED),
    "zero_point": (start_graph().quant(STEP, 128.0), NORMALISED),
    "mul_sub": (start_graph().add("Mul", 2.0).add("Sub", 1.0).quant(STEP, signed=1), UNIT),
    "per_channel": (start_graph().add("Sub", MEAN).add("Div", 0.5).quant(STEP, signed=1), UNIT),
    "from_bytes": (
        start_graph().add("Div", 255.0).add("Sub", 0.5).add("Div", 0.5).quant(STEP, signed=1),
        BYTES,
    ),
    "negated": (start_graph().add("Neg").quant(STEP, signed=1), NORMALISED),
    "subtracted": (subtract_from_constant(), UNIT),
    "batch_norm": (normalise_with_batch_norm().quant(STEP, signed=1), UNIT),
    "clipped": (start_graph().add("Clip", -0.2, 0.6).quant(STEP, signed=1), NORMALISED),
    "bipolar": (start_graph().add("Mul", 10.0).add("Sub", 2.0).add("BipolarQuant", 1.0), UNIT),
} | {
    mode: (start_graph().add("Add", 1.0).quant(STEP * (1 + len(mode) // 5), mode=mode), NORMALISED)
    for mode in ROUNDERS
}


def run_qonnx(path, tensor):
    model = cleanup_model(ModelWrapper(onnx.shape_inference.infer_shapes(onnx.load(path))))
    return execute_onnx(model, {"global_in": tensor})["global_out"].reshape(1, -1)


@pytest.mark.parametrize("name", CASES)
def test_input_quantiser_matches_qonnx_on_ties(name, tmp_path):
    graph, tensor = CASES[name]
    path = graph.add("Conv", np.eye(3)[:, :, None, None], kernel_shape=[1, 1]).save(tmp_path)
    network, expected = load_model(path), run_qonnx(path, tensor)
    for data in tensor, tensor.astype(np.float64):
        np.testing.assert_allclose(compute_network_outputs(network, data), expected, atol=1e-5)

    save_model(network, tmp_path / "saved.onnx")
    assert load_model(tmp_path / "saved.onnx") == network
    np.testing.assert_allclose(run_qonnx(tmp_path / "saved.onnx", tensor), expected, atol=1e-5)


def test_default_comparison_detects_a_quantiser_that_differs_on_ties(tmp_path, monkeypatch):
    path = OnnxFactory(1, 8, 8).quant(STEP, signed=1).dense(64).save(tmp_path)
    assert agreement.compare_with_qonnx(path).same_logits == 16

    network = load_model(path)
    in_float64 = replace(network, quantiser=replace(network.quantiser, dtype="float64"))
    monkeypatch.setattr(agreement, "load_model", lambda path, **options: in_float64)
    assert agreement.compare_with_qonnx(path).same_logits < 16


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int64])
@pytest.mark.parametrize(
    "quantiser", [InputQuantiser(high=15), InputQuantiser(low=-127, high=127), BIPOLAR]
)
def test_out_of_range_bytes_saturate(quantiser, dtype):
    values = np.arange(-128, 128).astype(dtype) * (2**33 if dtype is np.int64 else 1)
    network = ChainFactory(0, (1, 256, 1), quantiser).max_pool(POINT).network()
    expected = [min(max(value, quantiser.low), quantiser.high) for value in values.tolist()]
    if quantiser.bipolar:
        expected = [value or 1 for value in expected]
    assert network.run(values.reshape(1, 1, 256)).ravel().tolist() == expected
