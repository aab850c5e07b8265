"""Branches, wide weights, activations and rearrangements, against their meaning in real numbers."""

import numpy as np
import onnx
import onnxruntime
import pytest

from real_graph import (
    OnnxFactory,
    assert_imports_exactly,
    compute_network_outputs,
    compute_real_outputs,
)
from tritflow.modelfile import load_model, save_model
from tritflow_common.errors import TritflowError
from tritflow_ir import ops

SAME = {"pads": [1, 1, 1, 1]}


def start_image(*dims):
    return OnnxFactory(*(dims or (3, 6, 6))).quant(0.03, signed=1)


def add_conv(graph, *shape, bits=8, zero_point=0.0, signed=1, **attributes):
    """A convolution whose weights pass through a quantiser with one scale per output."""
    scale = graph.rng.uniform(0.4, 0.6, (shape[0], 1, 1, 1)) / 2**bits
    weights = graph.rng.normal(0, 0.15, shape)
    quantised = graph.node(
        "Quant", weights, scale, zero_point, float(bits), signed=signed, narrow=0
    )
    return graph.add("Conv", quantised, **attributes)


def start_features(channel_count=4):
    return add_conv(start_image(), channel_count, 3, 3, 3, **SAME).add("Relu").quant(0.011)


def start_accumulators():
    return add_conv(start_image(), 4, 3, 3, 3, **SAME).batch_norm(4)


def add_join(graph, op, *branches, **attributes):
    """Each of `branches` extends the graph from its present tensor."""
    fork, ends = graph.tensor, []
    for extend in branches:
        graph.tensor = fork
        ends.append(extend(graph).tensor)
    graph.tensor = graph.node(op, *ends, **attributes)
    return graph


def skip(graph):
    return graph


def add_normalised_conv(graph):
    return add_conv(graph, 4, 4, 3, 3, **SAME).batch_norm(4)


def quantise_branch(scale, **options):
    return lambda graph: add_normalised_conv(graph).quant(scale, signed=1, **options)


def start_residual(branch, op="Add", shortcut=skip):
    return add_join(start_features(), op, branch, shortcut)


def slice_axis(graph, axis, start, stop, step=1):
    return graph.add("Slice", [start], [stop], [axis], [step])


def finish_with_conv(graph, channel_count):
    return add_conv(graph, 2, channel_count, 2, 2, bits=4, pads=[1, 0, 0, 1])


def create_option_a_shortcut():
    def subsample(graph):
        slice_axis(slice_axis(graph, 2, 0, 6, 2), 3, 0, 6, 2)
        return graph.add("Pad", [0, 2, 0, 0, 0, 2, 0, 0])

    def convolve(graph):
        return add_conv(graph, 8, 4, 3, 3, strides=[2, 2], **SAME).batch_norm(8)

    return start_residual(convolve, shortcut=subsample).add("Relu").quant(0.02)


def create_split_block():
    graph = start_features()
    graph.nodes.append(
        onnx.helper.make_node("Split", [graph.tensor, graph.constant([1, 3])], ["a", "b"], axis=1)
    )
    graph.tensor = "b"
    add_conv(graph, 3, 3, 1, 1).quant(0.011, signed=1)
    graph.tensor = graph.node("Concat", graph.tensor, "a", axis=1)
    graph.add("Reshape", [1, 2, 2, 6, 6]).add("Transpose", perm=[0, 2, 1, 3, 4])
    return finish_with_conv(graph.add("Reshape", [1, 4, 6, 6]), 4)


def add_resize(graph, scales, **attributes):
    return graph.add("Resize", "", [1.0, 1.0, *scales], mode="nearest", **attributes)


def create_flattened_concat():
    pooled = [lambda graph, op=op: graph.add(op).add("Flatten") for op in ("GlobalMaxPool", "Relu")]
    return add_join(start_features(), "Concat", *pooled, axis=1).dense(148)


CASES = {
    **{
        f"weights_of_{bits}_bits": lambda bits=bits: add_conv(start_image(), 4, 3, 3, 3, bits=bits)
        for bits in range(1, 9)
    },
    "weights_with_zero_point": lambda: add_conv(
        start_image(), 4, 3, 3, 3, zero_point=3.0, signed=0
    ),
    "related_channel_scales": lambda: (
        start_image().add("Mul", np.reshape([1.0, 2, -4], (3, 1, 1))).dense(108)
    ),
    "unrelated_channel_scales": lambda: (
        start_image()
        .add("Mul", np.reshape([0.7, 0.3, 0.7], (3, 1, 1)))
        .dense(108)
        .quant(0.1, signed=1)
    ),
    "sixteen_bit_input": lambda: OnnxFactory(2, 4, 4).quant(2.0**-13, bits=16, signed=1).dense(32),
    "input_normalised_by_row": lambda: (
        OnnxFactory(2, 3, 4)
        .add("Sub", np.reshape([0.1, 0.5, -1], (3, 1)))
        .add("Div", np.reshape([1.0, 3, -2], (3, 1)))
        .quant(0.02, signed=1)
        .conv(2, 2, 2, 2)
    ),
    "add_with_one_scale": lambda: start_residual(quantise_branch(0.011)).dense(144),
    "add_with_related_scales": lambda: start_residual(quantise_branch(0.044)).dense(144),
    "add_with_unrelated_scales": lambda: (
        start_residual(quantise_branch(0.0173)).add("Relu").quant(0.013)
    ),
    "add_with_zero_points": lambda: start_residual(quantise_branch(0.0173, zero=9.0)).quant(
        0.03, 100.0
    ),
    "add_of_accumulators": lambda: start_residual(add_normalised_conv).add("Relu").quant(0.013),
    "add_of_two_accumulators": lambda: (
        start_residual(add_normalised_conv, shortcut=add_normalised_conv)
        .add("Clip", 0.0, 2.0)
        .quant(0.01)
    ),
    "add_then_batch_norm": lambda: (
        start_residual(add_normalised_conv).batch_norm(4).quant(0.05, signed=1)
    ),
    "add_then_wide_quantiser": lambda: start_residual(quantise_branch(0.0173)).quant(
        2.0**-10, bits=16, signed=1
    ),
    "add_then_average": lambda: (
        start_residual(quantise_branch(0.0173)).add("GlobalAveragePool").quant(0.01, signed=1)
    ),
    "add_then_convolution": lambda: finish_with_conv(
        start_residual(quantise_branch(0.0173)), 4
    ).quant(0.02, signed=1),
    "subtraction": lambda: start_residual(add_normalised_conv, "Sub").quant(0.02, signed=1),
    "sum_of_three": lambda: add_join(
        start_features(), "Sum", skip, quantise_branch(0.0173), quantise_branch(0.0131)
    ).quant(0.03, signed=1),
    "add_to_itself": lambda: start_residual(skip).dense(144),
    "add_to_the_input": lambda: add_join(
        start_image(), "Add", skip, lambda g: g.conv(3, 3, 3, 3, **SAME)
    ).quant(0.1, signed=1),
    "add_to_its_transpose": lambda: start_residual(lambda g: g.add("Transpose", perm=[0, 1, 3, 2])),
    "nested_branches": lambda: start_residual(
        lambda g: add_join(g, "Add", skip, add_normalised_conv).quant(0.02, signed=1)
    ).quant(0.03, signed=1),
    "subsampled_shortcut": create_option_a_shortcut,
    "concat_then_quantiser": lambda: add_join(
        start_features(),
        "Concat",
        skip,
        add_normalised_conv,
        lambda g: add_normalised_conv(g).add("Relu"),
        axis=1,
    ).quant(0.02, signed=1),
    "concat_with_unrelated_scales": lambda: finish_with_conv(
        add_join(start_features(), "Concat", skip, quantise_branch(0.0173), axis=1), 8
    ).quant(0.02, signed=1),
    "concat_along_rows": lambda: finish_with_conv(
        add_join(start_features(), "Concat", skip, quantise_branch(0.011), axis=2), 4
    ),
    "concat_of_flattened": create_flattened_concat,
    "split_and_shuffle": create_split_block,
    "channel_slice": lambda: finish_with_conv(slice_axis(start_features(), 1, 1, 3), 2),
    "spatial_slice": lambda: finish_with_conv(
        slice_axis(slice_axis(start_features(), 2, 1, -2), 3, 1, 6, 2), 4
    ),
    "reversed_columns": lambda: finish_with_conv(slice_axis(start_features(), 3, 5, -99, -1), 4),
    "input_slice": lambda: finish_with_conv(slice_axis(start_image(), 3, 2, 5), 3),
    "slice_then_dense": lambda: slice_axis(start_features(), 3, 5, 6).dense(24),
    "slice_then_mean": lambda: slice_axis(start_features(), 2, 0, 3).add("GlobalAveragePool"),
    "slice_as_output": lambda: slice_axis(start_features(), 1, 0, 4, 3),
    "rows_into_channels": lambda: finish_with_conv(
        start_features().add("Reshape", [1, 24, 1, 6]), 24
    ),
    "channels_into_rows": lambda: finish_with_conv(
        start_features().add("Reshape", [1, 2, 12, 6]), 2
    ),
    "input_into_channels": lambda: finish_with_conv(
        start_image(48).add("Reshape", [1, 3, 4, 4]), 3
    ),
    "space_to_depth": lambda: finish_with_conv(
        start_features().add("SpaceToDepth", blocksize=2), 16
    ),
    **{
        f"depth_to_space_{mode}": lambda mode=mode: start_features(8).add(
            "DepthToSpace", blocksize=2, mode=mode
        )
        for mode in ("DCR", "CRD")
    },
    "resize": lambda: finish_with_conv(add_resize(start_features(), [2.0, 3.0]), 4),
    "resize_by_a_fraction": lambda: add_resize(
        start_features(),
        [1.5, 0.5],
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    ),
    "resize_then_dense": lambda: add_resize(start_features(), [2.0, 1.0]).dense(288),
    "average_excluding_padding": lambda: (
        start_accumulators()
        .quant(0.02, 77.0)
        .add("AveragePool", kernel_shape=[3, 5], pads=[1, 2, 1, 2])
    ),
    "average_with_overhang": lambda: start_features().add(
        "AveragePool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1
    ),
    "max_pool_after_sigmoid": lambda: (
        start_accumulators()
        .add("Sigmoid")
        .add("Neg")
        .add("MaxPool", kernel_shape=[2, 2])
        .quant(0.01, signed=1)
    ),
    "prelu": lambda: (
        start_accumulators()
        .add("PRelu", np.reshape([0.2, 0, 0.0, 2], (4, 1, 1)))
        .add("Mul", np.reshape([1.0, 1, -1, -1], (4, 1, 1)))
        .quant(0.02, signed=1)
    ),
    "sign": lambda: start_image().add("Sign"),
    **{
        op.lower(): lambda op=op: start_accumulators().add(op).quant(0.0123, signed=1)
        for op in (
            "LeakyRelu",
            "Sigmoid",
            "Tanh",
            "Elu",
            "Selu",
            "Softplus",
            "Softsign",
            "HardSigmoid",
            "Exp",
        )
    },
}


def draw_inputs(graph, count=24):
    return graph.rng.normal(size=(count, *graph.dims)).astype(np.float32)


@pytest.mark.parametrize("name", CASES)
def test_graph_imports_exactly_and_survives_saving(name, tmp_path):
    graph = CASES[name]()
    network = assert_imports_exactly(graph.save(tmp_path), draw_inputs(graph))
    save_model(network, tmp_path / "saved.onnx")
    assert load_model(tmp_path / "saved.onnx") == network


@pytest.mark.parametrize("mode", ["ROUND", "FLOOR", "CEIL", "UP", "DOWN", "HALF_UP", "HALF_DOWN"])
@pytest.mark.parametrize(
    "scales", [(0.25, 0.0173), (-0.0131, 0.375), (0.125, 1e-9), (0.25, 0.2500001)]
)
def test_add_with_unrelated_scales_is_exact_on_every_operand_pair(scales, mode, tmp_path):
    """One scale is a simple fraction of the output's, so that exact ties occur."""
    graph = OnnxFactory(2, 32, 32).quant(bits=5, signed=1)
    operands = [lambda g, i=i: slice_axis(g, 1, i, i + 1).add("Mul", scales[i]) for i in (0, 1)]
    add_join(graph, "Add", *operands).quant(0.5, bits=4, signed=1, mode=mode)
    pairs = np.indices((32, 32)).astype(np.float32)[None] - 16
    assert_imports_exactly(graph.save(tmp_path), np.concatenate([pairs, pairs[:, ::-1]]))


def test_add_of_wide_accumulators_has_narrow_multipliers(tmp_path):
    network = load_model(CASES["add_of_accumulators"]().save(tmp_path))
    [node] = [node for node in network.traces if isinstance(node.layer, ops.Add)]
    assert node.accumulator_bounds.max_magnitudes.max() < 2**32


def test_fan_out_computes_each_layer_once(tmp_path):
    network = load_model(CASES["nested_branches"]().save(tmp_path))
    assert [type(layer) for layer in network.layers] == [ops.Conv, ops.Conv, ops.Add, ops.Add]


def add_qcdq(graph, tensor, scale, zero_point, limits=None, **attributes):
    quantised = graph.node("QuantizeLinear", tensor, scale, zero_point, **attributes)
    if limits:
        quantised = graph.node("Clip", quantised, *np.array(limits, zero_point.dtype))
    return graph.node("DequantizeLinear", quantised, scale, zero_point, **attributes)


@pytest.mark.parametrize("zero_point", [np.int8(0), np.uint8(37), np.int8(-5)])
@pytest.mark.parametrize("limits", [None, (0, 63)])
def test_qcdq_matches_onnxruntime(zero_point, limits, tmp_path):
    """Scales are powers of two, so float32 is exact, and ties are common."""
    graph = OnnxFactory(2, 4, 4)
    graph.tensor = add_qcdq(graph, "x", 2.0**-4, zero_point, limits)
    weights, scales = graph.rng.normal(size=(3, 2, 3, 3)), [0.25, 0.5, 0.25]
    graph.add(
        "Conv", add_qcdq(graph, weights, scales, np.zeros(3, np.int8), (-7, 7), axis=0), **SAME
    )
    graph.tensor = add_qcdq(graph, graph.tensor, 2.0**-3, zero_point, limits)
    path, tensors = graph.save(tmp_path), np.round(draw_inputs(graph) * 32) / 32
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, network = onnxruntime.InferenceSession(path, options), load_model(path)
    expected = [session.run(None, {"x": tensor[None]})[0].ravel() for tensor in tensors]
    np.testing.assert_array_equal(compute_network_outputs(network, tensors), expected)
    assert len(network.layers) == 1


@pytest.mark.parametrize(
    "ending",
    [
        [("Sigmoid",)],
        [("LogSoftmax",), ("Flatten",)],
        [("ArgMax",)],
        [("Softmax",), ("TopK", [1])],
    ],
    ids=lambda ending: ending[-1][0],
)
def test_last_function_is_left_to_the_host(ending, tmp_path):
    graph = start_features().dense(144)
    tensors = draw_inputs(graph)
    expected = compute_real_outputs(graph.model(), tensors)
    for node in ending:
        graph.add(*node)
    if ending[-1][0] == "TopK":  # The graph's output is its second, the indices.
        graph.nodes[-1].output.insert(0, "values")
    network = load_model(graph.save(tmp_path))
    np.testing.assert_allclose(compute_network_outputs(network, tensors), expected, rtol=1e-9)
    assert (network.metadata.get("tritflow.output_function") == "Sigmoid") == (
        ending == [("Sigmoid",)]
    )


@pytest.mark.parametrize("row_count", [1, 2])
def test_multi_threshold_on_the_input_runs_on_the_host(row_count, tmp_path):
    table = np.sort(np.random.default_rng(0).normal(size=(row_count, 15))).astype(np.float32)
    graph = OnnxFactory(2, 1, 30).add("MultiThreshold", table, out_bias=-8.0, data_layout="NCHW")
    network = load_model(graph.add("Conv", np.eye(2)[:, :, None, None]).save(tmp_path))
    tensor = np.broadcast_to(np.hstack([table, np.nextafter(table, -9)])[:, None], (1, 2, 1, 30))
    expected = (tensor[..., None] >= table[:, None, None]).sum(axis=-1) - 8
    np.testing.assert_array_equal(compute_network_outputs(network, tensor), expected.reshape(1, -1))
    save_model(network, tmp_path / "saved.onnx")
    assert load_model(tmp_path / "saved.onnx") == network


def test_multi_threshold_with_repeated_rows_stays_per_channel(tmp_path):
    table = np.array([[-1.0, 0.5], [0.0, 2.0]])
    graph = start_image(2, 30, 30).add("Flatten").add("MultiThreshold", table.repeat(900, axis=0))
    network, tensors = load_model(graph.save(tmp_path)), draw_inputs(graph, 2)
    levels = np.round(tensors / np.float32(0.03)) * float(np.float32(0.03))
    expected = (levels[..., None] >= table[:, None, None]).sum(axis=-1)
    np.testing.assert_array_equal(
        compute_network_outputs(network, tensors), expected.reshape(2, -1)
    )


@pytest.mark.parametrize(
    ("input_type", "step", "low", "high"),
    [("UINT8", 1, 0, 255), ("int16", 1, -32768, 32767), ("FIXED<8,3>", 1 / 32, -128, 127)],
)
def test_input_type_quantises_a_float_input(input_type, step, low, high, tmp_path):
    graph = OnnxFactory(2, 4, 4).add("Sub", 3.0).conv(2, 2, 3, 3)
    path, tensors = graph.save(tmp_path), graph.rng.integers(low, high + 1, (8, 2, 4, 4)) * step
    with pytest.raises(TritflowError, match=r"Conv1.*--input-type"):
        load_model(path)
    outputs = compute_network_outputs(load_model(path, input_type=input_type), tensors)
    np.testing.assert_allclose(outputs, compute_real_outputs(graph.model(), tensors), atol=1e-9)


@pytest.mark.parametrize(
    ("input_type", "message"), [("UINT8", "quantises its own"), ("INT17", "expected one like")]
)
def test_inapplicable_input_type_is_rejected(input_type, message, tmp_path):
    with pytest.raises(TritflowError, match=message):
        load_model(start_features().save(tmp_path), input_type=input_type)


def test_shared_cases_give_their_expected_outputs(shared):
    directories = sorted((shared / "cases/models").iterdir())
    for directory in directories:
        expected = np.load(directory / "expected.npy")
        logits = compute_network_outputs(
            load_model(directory / "model.onnx"), np.load(directory / "input.npy")
        )
        outputs = {"final-sigmoid": 1 / (1 + np.exp(-logits)), "final-topk": logits.argmax(axis=1)}
        actual = outputs.get(directory.name, logits).reshape(expected.shape)
        np.testing.assert_allclose(actual, expected, atol=1e-5, err_msg=directory.name)
    assert directories
