"""Graphs as other tools write them, against their meaning in real numbers."""

from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
from qonnx.util.cleanup import cleanup_model

from real_graph import (
    OnnxFactory,
    assert_imports_exactly,
    compute_network_outputs,
    compute_real_outputs,
)
from tritflow.api.agreement import compare_with_qonnx, describe_import
from tritflow.api.predict import predict
from tritflow.cli import main
from tritflow.modelfile import load_model, reader, save_model
from tritflow_ir.ops import Conv
from tritflow_ir.quantiser import ROUNDERS
from tritflow_ir.types import Shape

SAME = {"pads": [1, 1, 1, 1]}
COLOURS = np.array([0.03, -0.02, 0.05]).reshape(3, 1, 1)
ZEROS = np.array([100.0, 128.0, 90.0]).reshape(3, 1, 1)


def start_image(*dims):
    return OnnxFactory(*(dims or (3, 6, 7))).quant(0.03, signed=1)


def start_convolved():
    return start_image().conv(3, 3, 3, 3, **SAME)


def add_relu(graph):
    return graph.add("Relu").quant(0.07)


def bind_pool(op, kernel=(2, 2), stride=(2, 2), **attributes):
    return lambda graph: graph.add(op, kernel_shape=kernel, strides=stride, **attributes)


def create_computed_constants():
    graph = start_image()
    batch = graph.node("Slice", graph.node("Shape", graph.tensor), [0], [1])
    rest = graph.node("Constant", value_ints=[-1])
    graph.add("Reshape", graph.node("Concat", batch, rest, axis=0))
    weights = graph.rng.normal(size=(4, 126))
    scale = graph.node("ReduceMax", graph.node("Abs", weights), [1])
    ternary = graph.node(
        "Quant", weights, graph.node("Div", scale, 3.0), 0.0, 2.0, signed=1, narrow=1
    )
    return graph.add("MatMul", graph.node("Transpose", ternary)).add("Div", graph.node("Sqrt", 2.0))


def create_subtraction_from_constant():
    graph = start_convolved()
    graph.tensor = graph.node("Sub", COLOURS, graph.tensor)
    return add_relu(graph.add("Mul", 1.7).add("Div", COLOURS * 30).add("Neg")).dense(126)


def create_gemm():
    graph = start_image(9)
    return graph.add(
        "Gemm", graph.ternary(4, 9), [0.1, 0.2, 0.3, 0.4], transB=1, alpha=0.7, beta=2.0
    )


def create_channels_last_product():
    graph = start_image().add("Transpose", perm=[0, 2, 3, 1])
    return add_relu(graph.add("MatMul", graph.ternary(3, 2))).dense(84)


CASES = {
    "batch_norm": lambda: add_relu(start_convolved().batch_norm(3)).dense(126),
    "constant_arithmetic": create_subtraction_from_constant,
    "computed_constants": create_computed_constants,
    "gemm": create_gemm,
    "int_quant": lambda: start_convolved().quant(0.05, signed=1, op="IntQuant").dense(126),
    "input_normalised": lambda: (
        OnnxFactory(3, 4, 4).add("Sub", COLOURS).add("Div", ZEROS / 99).quant(0.02, 128.0).dense(48)
    ),
    "input_clipped": lambda: OnnxFactory(1, 4, 4).add("Relu").quant(0.02, signed=1).dense(16),
    "input_bipolar": lambda: (
        OnnxFactory(2, 4, 4).add("BipolarQuant", 0.5).conv(2, 2, 3, 3, **SAME).dense(32)
    ),
    "input_per_feature": lambda: OnnxFactory(5).batch_norm(5).add("Add", 0.0).quant(0.1).dense(5),
    "input_reshaped": lambda: (
        start_image(30).add("Reshape", [1, 1, 5, 6]).conv(2, 1, 3, 3).dense(24)
    ),
    "input_without_channels": lambda: (
        start_image(5, 6).add("Unsqueeze", [1]).conv(2, 1, 3, 3).dense(24)
    ),
    "input_channels_last": lambda: (
        start_image(6, 7, 5).add("Transpose", perm=[0, 3, 1, 2]).conv(2, 5, 3, 3).dense(40)
    ),
    "zero_point_padding": lambda: (
        start_convolved().quant(0.05, 77.0).conv(2, 3, 3, 3, **SAME).dense(84)
    ),
    "per_channel_zero_points": lambda: (
        start_convolved()
        .quant(COLOURS, ZEROS)
        .conv(3, 1, 3, 3, group=3, **SAME)
        .quant(0.1, signed=1)
        .dense(126)
    ),
    "bipolar_padding": lambda: (
        start_convolved().add("BipolarQuant", 0.3).conv(2, 3, 3, 3, **SAME).dense(84)
    ),
    "one_signed_bit": lambda: start_convolved().quant(0.3, bits=1, signed=1).dense(126),
    "relu_after_quantiser": lambda: start_convolved().quant(0.05, signed=1).add("Relu").dense(126),
    "relu6": lambda: start_convolved().add("Clip", 0.0, 1.3).quant(0.01).dense(126),
    "two_quantisers": lambda: add_relu(start_convolved()).quant(0.11, bits=6).dense(126),
    "no_activation": lambda: start_convolved().conv(2, 3, 2, 2).dense(60),
    "one_dimension": lambda: (
        add_relu(start_image(3, 11).conv(4, 3, 3, pads=[2, 0], strides=[2]))
        .add("MaxPool", kernel_shape=[2])
        .dense(20)
    ),
    "one_dimension_as_column": lambda: (
        start_image(3, 11).add("Unsqueeze", [3]).conv(2, 3, 3, 1).dense(18)
    ),
    "rows_and_columns_swapped": lambda: (
        add_relu(start_convolved())
        .add("Transpose", perm=[0, 1, 3, 2])
        .conv(2, 3, 2, 3, pads=[1, 0, 0, 0])
        .dense(56)
    ),
    "dilation": lambda: start_image().conv(2, 3, 2, 3, dilations=[3, 2]).dense(18),
    "groups": lambda: start_image(4, 5, 5).conv(6, 2, 3, 3, group=2).dense(54),
    "depth_multiplier": lambda: start_image().conv(6, 1, 3, 3, group=3).dense(120),
    "same_upper": lambda: (
        start_image().conv(2, 3, 3, 2, strides=[2, 2], auto_pad="SAME_UPPER").dense(24)
    ),
    "same_lower": lambda: start_image().conv(2, 3, 2, 2, auto_pad="SAME_LOWER").dense(84),
    "pad_node": lambda: (
        start_convolved()
        .quant(0.05, 9.0)
        .add("Pad", [0, 0, 2, 0, 0, 0, 1, 1])
        .conv(2, 3, 3, 3)
        .dense(84)
    ),
    "pad_channels_last": lambda: (
        start_image()
        .add("Transpose", perm=[0, 2, 3, 1])
        .add("Pad", [0, 0, 1, 0, 0, 0, 2, 0])
        .dense(180)
    ),
    "batch_norm_after_flatten": lambda: add_relu(
        add_relu(start_convolved()).add("Flatten").batch_norm(126)
    ).dense(126),
    "pad_alone": lambda: (
        add_relu(start_convolved()).add("Pad", [0, 0, 1, 0, 0, 0, 0, 0]).dense(147)
    ),
    "max_pool_before_batch_norm": lambda: add_relu(
        bind_pool("MaxPool")(start_convolved()).batch_norm(3)
    ).dense(27),
    "max_pool_after_batch_norm": lambda: add_relu(
        bind_pool("MaxPool")(start_convolved().batch_norm(3))
    ).dense(27),
    "max_pool_of_negated": lambda: add_relu(
        bind_pool("MaxPool")(add_relu(start_convolved()).batch_norm(3))
    ).dense(27),
    "max_pool_ceil": lambda: bind_pool("MaxPool", ceil_mode=1)(add_relu(start_convolved())).dense(
        36
    ),
    "average_pool_ties": lambda: (
        bind_pool("AveragePool", (2, 3))(OnnxFactory(1, 6, 7).quant(1 / 64)).quant(1 / 64).dense(9)
    ),
    "average_pool_padded": lambda: bind_pool("AveragePool", (3, 3), count_include_pad=1, **SAME)(
        start_convolved().quant(0.05, 60.0)
    ).dense(36),
    "global_max_pool": lambda: add_relu(start_convolved()).add("GlobalMaxPool").dense(3),
    "reduce_mean": lambda: (
        add_relu(start_convolved()).add("ReduceMean", [-1, -2], keepdims=0).dense(3)
    ),
    "reduce_columns": lambda: (
        add_relu(start_convolved()).add("ReduceMean", [3], keepdims=0).dense(18)
    ),
    "reduce_flattened": lambda: (
        add_relu(start_convolved()).add("Reshape", [0, 3, -1]).add("ReduceSum", [2]).dense(3)
    ),
    "trunc_first_version": lambda: (
        bind_pool("AveragePool")(add_relu(start_convolved()))
        .add("Trunc", 0.07 / 4, 0.0, 10.0, 7.0)
        .dense(27)
    ),
    "trunc": lambda: (
        bind_pool("AveragePool")(add_relu(start_convolved()))
        .add("Trunc", 0.07 / 4, 0.0, 10.0, 0.14, 4.0, signed=0, rounding_mode="ROUND")
        .dense(27)
    ),
    "channels_last_product": create_channels_last_product,
    "last_softmax": lambda: start_image().dense(126).add("Softmax"),
    "last_quantiser": lambda: start_image().dense(126).quant(0.2, 3.0, signed=1),
    "last_wide_quantiser": lambda: start_image().dense(126).quant(0.003, bits=16, signed=1),
    "last_widest_quantiser": lambda: start_image().dense(126).quant(1e-4, bits=32, signed=1),
    "last_bipolar": lambda: start_image().dense(126).add("BipolarQuant", 1.0),
    "last_map": lambda: start_image().conv(2, 3, 4, 4),
}


def draw_inputs(graph, count=12):
    return graph.rng.normal(size=(count, *graph.dims)).astype(np.float32)


@pytest.mark.parametrize("name", CASES)
def test_a_graph_imports_exactly(name, tmp_path):
    graph = CASES[name]()
    assert_imports_exactly(graph.save(tmp_path), draw_inputs(graph))


@pytest.mark.parametrize("mode", [*ROUNDERS, "half_even"])
@pytest.mark.parametrize("bits", [2, 8])
def test_ties_round_as_the_mode_says(mode, bits, tmp_path):
    graph = OnnxFactory(1, 4, 4).quant(1 / 8, signed=1, mode=mode)
    graph.add("Conv", graph.ternary(3, 1, 2, 2, scale=0.75))
    graph.quant(0.375, bits=bits, signed=1, mode=mode).dense(27)
    assert_imports_exactly(graph.save(tmp_path), np.round(draw_inputs(graph, 40) * 16) / 16)


@pytest.mark.parametrize(
    ("datatype", "values"),
    [("UINT8", range(256)), ("INT4", range(-8, 8)), ("BINARY", (0, 1)), ("BIPOLAR", (-1, 1))],
)
def test_an_annotation_gives_the_input_its_type(datatype, values, tmp_path):
    graph = OnnxFactory(600, datatype=datatype).add("Add", 1.0).add("Div", 2.0).dense(600)
    network = assert_imports_exactly(graph.save(tmp_path), graph.rng.choice(values, (8, 600)))
    assert (network.quantiser.low, network.quantiser.high) == (min(values), max(values))


def test_a_graph_that_qonnx_made_channels_last(tmp_path):
    spelt_out = {"kernel_shape": [3, 3], "strides": [1, 1], "dilations": [1, 1], "group": 1}
    graph = add_relu(
        start_image()
        .conv(3, 3, 3, 3, **SAME, **spelt_out)
        .batch_norm(3, epsilon=1e-5, momentum=0.9)
    )
    bind_pool("MaxPool", pads=[0] * 4)(graph).dense(27)
    model = cleanup_model(ModelWrapper(onnx.shape_inference.infer_shapes(graph.model())))
    model = model.transform(ConvertToChannelsLastAndClean(make_input_channels_last=True))
    model.save(str(tmp_path / "last.onnx"))
    network, tensors = load_model(tmp_path / "last.onnx"), draw_inputs(graph)
    assert network.input_shape == Shape(6, 7, 3)
    actual = compute_network_outputs(network, np.moveaxis(tensors, 1, 3))
    np.testing.assert_allclose(actual, compute_real_outputs(graph.model(), tensors), atol=1e-9)


def test_a_pad_node_costs_no_layer(tmp_path):
    network = load_model(CASES["pad_node"]().save(tmp_path))
    padded = [
        (layer.window.padding, layer.pad_value)
        for layer in network.layers
        if isinstance(layer, Conv)
    ]
    assert padded == [((1, 1, 1, 1), 0), ((2, 0, 1, 1), 9)]


def test_external_data_beside_the_model(tmp_path):
    graph = CASES["batch_norm"]()
    options = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
    onnx.save(graph.model(), tmp_path / "m.onnx", **options)
    assert load_model(tmp_path / "m.onnx") == load_model(graph.save(tmp_path))


def test_the_comparison_with_qonnx_notices_a_float32_tie(tmp_path):
    # The sum is just under a half, and float32 rounds it up to one.
    graph = OnnxFactory(1, 1, 1).quant().add("Flatten").add("MatMul", [[0.5]]).add("Add", -1e-9)
    path = graph.quant(mode="HALF_UP").save(tmp_path)
    actual = compare_with_qonnx(path, np.arange(10.0).reshape(10, 1, 1, 1))
    assert (actual.frames, actual.same_logits, actual.largest_difference) == (10, 5, 1)


@pytest.mark.parametrize("name", ["reference", "strided", "zoo/TFC_2W2A", "zoo/TFC_1W1A"])
def test_shared_models_match_qonnx(name, shared):
    path = shared / f"models/{name}.onnx"
    actual = compare_with_qonnx(path)
    assert actual.same_logits == actual.frames
    assert bool(describe_import(path, load_model(path))) == name.startswith("zoo")


@pytest.mark.parametrize(
    ("dims", "shape", "channels_last"),
    [
        ((64,), (1, 8, 8), False),
        ((4, 16), (1, 8, 8), False),
        ((1, 4, 16), (1, 16, 4), False),
        ((3, 64), (3, 8, 8), False),
        ((3, 4, 16), (3, 8, 8), False),
        ((64, 3), (3, 8, 8), True),
        ((4, 16, 3), (3, 8, 8), True),
    ],
)
def test_arrays_have_the_shape_of_a_graph_that_reshapes_them(dims, shape, channels_last, tmp_path):
    graph = start_image(*dims).add("Reshape", [1, *np.roll(shape, -channels_last)])
    if channels_last:
        graph.add("Transpose", perm=[0, 3, 1, 2])
    path = add_relu(graph.conv(2, shape[0], 3, 3, **SAME)).dense(128).save(tmp_path)
    tensors = np.random.default_rng(0).normal(size=(5, *dims)).astype(np.float32)
    np.save(tmp_path / "a.npy", tensors)
    save_model(load_model(path), tmp_path / "saved.onnx")
    for model in path, tmp_path / "saved.onnx":
        logits = [frame.logits for frame in predict(model, tmp_path / "a.npy")]
        np.testing.assert_allclose(logits, compute_real_outputs(graph.model(), tensors), atol=1e-9)


def test_compile_imports_once_and_says_how_qonnx_compares(tmp_path, monkeypatch, capsys):
    path = add_relu(start_convolved().batch_norm(3)).dense(126).save(tmp_path)
    monkeypatch.setattr(reader, "read_graph", spy := Mock(wraps=reader.read_graph))
    assert main(["compile", str(path), "-o", str(tmp_path / "build")]) == 0
    assert "float32 execution gives the same logits" in capsys.readouterr().out
    assert spy.call_count == 1


def test_frames_to_compare_need_no_channel_axis(tmp_path):
    path = add_relu(start_image(1, 6, 7).conv(3, 1, 3, 3, **SAME)).dense(126).save(tmp_path)
    save_model(load_model(path), path)
    frames = np.random.default_rng(0).normal(size=(3, 6, 7))
    assert compare_with_qonnx(path, frames).same_logits == 3
