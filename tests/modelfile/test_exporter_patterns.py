"""Node sequences that tf2onnx, onnxruntime's quantiser, FINN and Brevitas write."""

import numpy as np
import onnx
import onnxruntime
import pytest

from real_graph import (
    DOMAIN,
    OnnxFactory,
    assert_imports_exactly,
    compute_network_outputs,
    compute_real_outputs,
)
from tritflow import compare_with_qonnx
from tritflow.modelfile import from_onnx, load_model
from tritflow_ir import ops

SAME = {"pads": [1, 1, 1, 1]}
ROW_AND_COLUMN_PADS = [0, 0, 1, 2, 0, 0, 0, 1]


def start_image(*dims):
    return OnnxFactory(*(dims or (3, 4, 5))).quant(2.0**-5, signed=1)


def start_features():
    return start_image().conv(4, 3, 3, 3, **SAME).add("Relu").quant(0.031)


def draw_inputs(graph):
    return graph.rng.normal(size=(8, *graph.dims)).astype(np.float32)


def add_qdq(graph, scale, zero_point, limits=None):
    graph.add("QuantizeLinear", scale, zero_point)
    if limits:
        graph.add("Clip", *np.array(limits, zero_point.dtype))
    return graph.add("DequantizeLinear", scale, zero_point)


@pytest.mark.parametrize("function", ["Sigmoid", "Softmax", "LogSoftmax"])
def test_transpose_after_the_last_function_orders_the_logits(function, tmp_path):
    graph, without_function = (start_image().conv(2, 3, 1, 1) for _ in range(2))
    for each in graph.add(function), without_function:
        each.add("Transpose", perm=[0, 2, 3, 1])
    path, tensors = graph.save(tmp_path), draw_inputs(graph)
    network = load_model(path)
    expected = compute_real_outputs(without_function.model(), tensors)
    np.testing.assert_allclose(compute_network_outputs(network, tensors), expected, atol=1e-9)
    assert network.metadata["tritflow.output_function"] == function
    assert compare_with_qonnx(path, tensors[:1].transpose(0, 2, 3, 1)).same_logits == 1


def test_quantised_softmax_is_left_to_the_host():
    graph = add_qdq(start_features().dense(80), 0.1, np.int8(3))
    expected = from_onnx(graph.model())
    assert from_onnx(add_qdq(graph.add("Softmax"), 1 / 256, np.int8(-128)).model()) == expected


def test_quantised_sigmoid_stays_in_the_network():
    graph = add_qdq(start_features().dense(80).add("Sigmoid"), 1 / 256, np.uint8(0))
    network = from_onnx(graph.model())
    outputs = compute_network_outputs(network, draw_inputs(graph))
    assert 0 <= outputs.min() < outputs.max() < 1


def create_sum_with_two_quantisers():
    """Two layers quantise one sum of accumulators, each with its own scale."""
    graph = start_features()
    fork, branches = graph.tensor, []
    for _ in range(2):
        graph.tensor = fork
        weights = graph.rng.integers(-127, 128, (4, 4, 3, 3)) / 512
        branches.append(graph.add("Conv", weights, **SAME).batch_norm(4).tensor)
    total, branches = graph.add("Add", branches[0]).add("Relu").tensor, []
    for scale in 0.021, 0.034:
        graph.tensor = total
        branches.append(graph.quant(scale).tensor)
    return graph.add("Add", branches[0]).quant(0.05)


def create_concat_along_rows():
    graph = start_features()
    shortcut = graph.tensor
    return graph.conv(4, 4, 1, 1).quant(0.031).add("Concat", shortcut, axis=2)


def create_dense_on_flattened_pixels():
    graph = start_features().add("Transpose", perm=[0, 2, 3, 1]).add("Reshape", [-1, 4])
    return graph.add("MatMul", graph.ternary(4, 3)).add("Reshape", [1, 4, 5, 3])


def create_dense_after_resize():
    graph = start_features().add("Resize", "", [1.0, 1, 2, 2], mode="nearest").add("Flatten")
    return graph.add("MatMul", graph.rng.integers(-127, 128, (320, 3)) / 512)


CASES = {
    "channels_last_gain_after_tanh": lambda: (
        start_image(4, 1, 3)
        .add("MatMul", np.eye(3))
        .add("Tanh")
        .add("Mul", np.reshape([1.0, 2, 3], (1, 1, 1, 3)))
        .quant(0.1, signed=1)
    ),
    "dense_after_resize": create_dense_after_resize,
    "sum_with_two_quantisers": create_sum_with_two_quantisers,
    "dense_on_flattened_pixels": create_dense_on_flattened_pixels,
    "mean_of_concat_along_rows": lambda: create_concat_along_rows().add("GlobalAveragePool"),
    "mean_of_reshaped_dense": lambda: (
        start_features().dense(80, 12).quant(0.1).add("Reshape", [1, 2, 2, 3])
    ).add("ReduceMean", [1, 2]),
    "pad_before_input_quantiser": lambda: (
        OnnxFactory(3, 4, 5).add("Pad", ROW_AND_COLUMN_PADS).quant(0.03, 7.0).conv(2, 3, 3, 3)
    ),
    "pad_value_before_quantiser": lambda: (
        start_image().conv(2, 3, 1, 1).add("Relu").add("Pad", ROW_AND_COLUMN_PADS, 0.4).quant(0.03)
    ),
    "pad_before_bipolar_quantiser": lambda: (
        start_image().conv(2, 3, 1, 1).add("Pad", ROW_AND_COLUMN_PADS).add("BipolarQuant", 0.5)
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_pattern_imports_exactly(name, tmp_path):
    graph = CASES[name]()
    assert_imports_exactly(graph.save(tmp_path), draw_inputs(graph))


@pytest.mark.parametrize("limits", [None, (-7, 7)])
def test_pad_before_qcdq_matches_onnxruntime(limits):
    graph = add_qdq(OnnxFactory(2, 6).add("Pad", [0, 0, 2, 0, 0, 0]), 0.25, np.int8(3), limits)
    model, tensors = graph.add("Conv", np.ones((1, 2, 3))).model(), draw_inputs(graph)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    expected = [session.run(None, {"x": tensor[None]})[0].ravel() for tensor in tensors]
    np.testing.assert_array_equal(compute_network_outputs(from_onnx(model), tensors), expected)


@pytest.mark.parametrize(
    "node", [("Pad", [0, 2, 0, 0, 0, 0]), ("Slice", [1], [9], [1])], ids=lambda node: node[0]
)
def test_channels_last_input_keeps_its_channels_through_a_rearrangement(node, tmp_path):
    graph = start_image(12, 3).add(*node).add("Transpose", perm=[0, 2, 1]).conv(2, 3, 3)
    network = assert_imports_exactly(graph.save(tmp_path), draw_inputs(graph))
    assert network.input_shape == (1, 12, 3)
    assert not any(isinstance(layer, ops.DepthToSpace) for layer in network.layers)


@pytest.mark.parametrize("op", ["Reshape", "Resize"])
def test_example_batch_size_does_not_change_the_network(op):
    networks = []
    for batch_size in 1, 4:
        operands = ("", "") * (op == "Resize")
        model = start_features().add(op, *operands, [batch_size, 4, 2, 10]).model()
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = batch_size
        networks.append(from_onnx(model))
    assert networks[0] == networks[1]


@pytest.mark.parametrize("data_layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("signed", [0, 1])
def test_finn_average_pool_matches_qonnx(data_layout, signed, tmp_path):
    graph = OnnxFactory(5, 5, 5).quant(bits=4, signed=signed)
    attributes = {"kernel": 3, "stride": 2, "ibits": 4, "obits": 4, "signed": signed}
    graph.add("QuantAvgPool2d", domain=DOMAIN, data_layout=data_layout, **attributes)
    model = graph.model()
    model.opset_import[0].version = 13
    quantised = onnx.helper.make_tensor_value_info("Quant0", onnx.TensorProto.FLOAT, [1, 5, 5, 5])
    model.graph.value_info.append(quantised)  # qonnx cannot infer an NHWC pool's shape without it.
    onnx.save(model, tmp_path / "model.onnx")
    frames = graph.rng.integers(-8 * signed, 16 - 8 * signed, (3, 5, 5, 5))
    assert compare_with_qonnx(tmp_path / "model.onnx", frames).largest_difference == 0
