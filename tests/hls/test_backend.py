import subprocess
import sys
from dataclasses import replace
from functools import reduce
from operator import getitem

import hls4ml
import numpy as np
import pytest
from hls4ml.model import ModelGraph
from hls4ml.utils.config import create_config
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
from qonnx.transformation.gemm_to_matmul import GemmToMatMul
from qonnx.util.cleanup import cleanup_model

from random_graphs import create_random_graph
from random_networks import (
    POINT,
    ChainFactory,
    create_edge_case_networks,
    create_random_network,
    create_tiny_network,
)
from real_graph import OnnxFactory, compute_network_outputs, compute_real_outputs
from tritflow.api.hls import to_hls4ml
from tritflow.api.hls4ml_graph import from_hls4ml
from tritflow.modelfile import load_model, to_onnx
from tritflow.modelfile.hls4ml.boundary import apply_host_layer
from tritflow_common.errors import TritflowError
from tritflow_hw.frames import trial_frames
from tritflow_ir.ops import Window
from tritflow_ir.quantiser import InputQuantiser

NETWORKS = create_edge_case_networks() | {
    f"random{seed}": create_random_network(seed) for seed in range(40)
}


def prepare_onnx_model(model):
    """Apply the transformations that hls4ml's parser requires of every QONNX model."""
    model = cleanup_model(ModelWrapper(model))
    model = model.transform(ConvertToChannelsLastAndClean(make_input_channels_last=True))
    return cleanup_model(model.transform(GemmToMatMul()))


def create_fixed_point_graph(backend, output_directory, **precisions):
    """hls4ml's own layers, with fixed-point types that round and saturate."""
    rng = np.random.default_rng(0)

    def describe_sizes(in_size, out_size, **extra):
        shape = {
            "in_height": in_size,
            "in_width": in_size,
            "out_height": out_size,
            "out_width": out_size,
        }
        padding = dict.fromkeys(("pad_top", "pad_left", "pad_bottom", "pad_right"), 0)
        return {"data_format": "channels_last", "n_filt": 3, **shape, **padding, **extra}

    def describe_pool(in_size, out_size):
        return describe_sizes(
            in_size, out_size, pool_height=2, pool_width=2, stride_height=2, stride_width=2
        )

    conv = describe_sizes(
        9, 8, n_chan=2, filt_height=2, filt_width=2, stride_height=1, stride_width=1
    )
    conv |= {"weight_data": rng.integers(-1, 2, (2, 2, 2, 3)) / 2, "bias_data": rng.normal(size=3)}
    norm = {
        "n_in": 192,
        "n_filt": 3,
        "scale_data": np.array([0.7, -1.3, 0.4]),
        "bias_data": np.ones(3),
    }
    dense = {
        "n_in": 3,
        "n_out": 4,
        "weight_data": rng.integers(-1, 2, (3, 4)) / 4,
        "bias_data": rng.normal(size=4),
    }
    layers = {
        "frame": ("InputLayer", {"input_shape": [9, 9, 2]}, {"result": "fixed<7,3,RND,SAT>"}),
        "conv": ("Conv2D", conv, {}),
        "norm": ("BatchNormalization", norm, {"result": "fixed<8,3,RND_CONV,SAT>"}),
        "relu": ("Activation", {"activation": "relu"}, {"result": "ufixed<5,2,RND_MIN_INF,SAT>"}),
        "max_pool": ("MaxPooling2D", describe_pool(8, 4), {}),
        "average_pool": ("AveragePooling2D", describe_pool(4, 2), {"accum": "fixed<10,6>"}),
        "global_pool": (
            "GlobalAveragePooling2D",
            describe_sizes(2, 1),
            {"result": "ufixed<7,2,TRN,SAT>"},
        ),
        "dense": ("Dense", dense, {}),
    }
    options = {"backend": backend, "io_type": "io_stream", "output_dir": str(output_directory)}
    config = create_config(**options)
    config["HLSConfig"] = {
        "Model": {"Precision": "fixed<16,6>", "ReuseFactor": 1},
        "LayerName": {
            name: {"Precision": precisions.get(name, types)} for name, (*_, types) in layers.items()
        },
    }
    entries = [
        {"name": name, "class_name": class_name, **attributes}
        for name, (class_name, attributes, _) in layers.items()
    ]
    return ModelGraph.from_layer_list(config, entries)


@pytest.mark.parametrize(
    "first_module", ["hls4ml", "tritflow.hls4ml_plugin", "tritflow_hw.hls.graph"]
)
def test_entry_point_registers_in_any_import_order(first_module):
    script = f"import {first_module}, hls4ml; print(hls4ml.backends.get_backend('Tritflow').name)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "Tritflow\n"


@pytest.mark.parametrize("name", NETWORKS)
def test_round_trip_preserves_logits(name):
    network, frames = NETWORKS[name], trial_frames(NETWORKS[name], 24)
    restored = from_hls4ml(to_hls4ml(network, "Tritflow"))
    assert (restored.input_shape, restored.quantiser) == (network.input_shape, network.quantiser)
    assert np.array_equal(restored.real_logits(restored.run(frames)), network.run(frames))


@pytest.mark.parametrize("seed", [*range(20), 43, 46, 86, 112, 233, 276])
def test_round_trip_preserves_random_graph(seed):
    network = create_random_graph(seed)
    frames, restored = trial_frames(network, 12), from_hls4ml(to_hls4ml(network, "Tritflow"))
    assert np.array_equal(restored.run(frames), network.run(frames))
    assert len(restored.nodes) <= len(network.nodes)


@pytest.mark.parametrize("bits", [7, 12])
def test_edited_type_applies_to_generated_graph(bits):
    """The type drops the accumulators' two lowest bits, and saturates them if it is narrow."""
    network = ChainFactory(0, (4, 4, 2)).conv(3, POINT).sum_pool(Window((2, 2))).network()
    model, frames = to_hls4ml(network, "Tritflow"), trial_frames(network, 12)
    for name, precision in ("conv2d_0", f"fixed<{bits},{bits + 2},TRN,SAT>"), ("pool_1", "auto"):
        stream_type = model.graph[name].get_output_variable().type
        stream_type.precision = model.config.backend.convert_precision_string(precision)
    limit = 2 ** (bits - 1)
    quantised = np.clip(next(network.maps(frames)) >> 2, -limit, limit - 1) << 2
    expected = network.flatten_output(network.layers[1].evaluate([quantised]))
    restored = from_hls4ml(model)
    assert np.array_equal(restored.real_logits(restored.run(frames)), expected)


@pytest.mark.parametrize("backend", ["Tritflow", "Vitis"])
@pytest.mark.parametrize(
    "name", ["reference", "strided", "zoo/TFC_2W2A", "zoo/TFC_1W1A", "zoo/resnet8_a4w4b32"]
)
def test_round_trip_preserves_imported_network(name, backend, shared):
    network = load_model(shared / f"models/{name}.onnx")
    assert from_hls4ml(to_hls4ml(network, backend)) == network


def test_round_trip_preserves_units_and_class_names():
    units = {
        "quantiser": InputQuantiser(scale=0.1),
        "output_scale": 0.5,
        "output_offset": (1.0, 2.0, 3.0),
    }
    restored = from_hls4ml(
        to_hls4ml(replace(create_tiny_network(), classes=("a", "b", "c"), **units))
    )
    assert restored == replace(restored, classes=("a", "b", "c"), **units)


def test_convert_compile_predict_and_build(tmp_path):
    network = replace(create_tiny_network(), output_scale=0.25)
    onnx_model = prepare_onnx_model(to_onnx(network))
    config = hls4ml.utils.config_from_onnx_model(onnx_model, backend="Tritflow")
    options = {"output_dir": str(tmp_path / "build"), "cycles_per_frame": 200}
    model = hls4ml.converters.convert_from_onnx_model(
        onnx_model, backend="Tritflow", hls_config=config, **options
    )
    frames = trial_frames(network, 9).astype(np.float32)
    with pytest.raises(TritflowError, match="before predict"):
        model.predict(frames)
    model.compile()
    model.compile()
    to_hls4ml(create_tiny_network(1), "Tritflow", **options).write()  # Overwrites the build.
    assert np.array_equal(model.predict(frames.reshape(9, -1)), network.run(frames) / 4)
    assert np.array_equal(model.predict(frames), network.run(frames) / 4)
    assert np.array_equal(model.predict(frames[0]), network.run(frames)[0] / 4)
    with pytest.raises(TritflowError, match="input: expected shape"):
        model.predict(frames[:, :5])
    report = model.build(csim=False)
    assert report["luts"] > 0
    assert report["cycles_per_frame"] <= 200
    assert report["report"].is_file()
    assert "simulation" not in report


@pytest.mark.parametrize("name", ["reference", "zoo/TFC_2W2A", "zoo/TFC_1W1A"])
def test_shared_models_convert(name, shared):
    onnx_model = prepare_onnx_model(str(shared / f"models/{name}.onnx"))
    network = from_hls4ml(hls4ml.converters.convert_from_onnx_model(onnx_model, backend="Tritflow"))
    tensor = np.random.default_rng(0).random(onnx_model.get_tensor_shape("global_in"), np.float32)
    tensor *= 255 if name == "reference" else 1
    expected = execute_onnx(onnx_model, {"global_in": tensor})["global_out"]
    np.testing.assert_allclose(compute_network_outputs(network, tensor), expected, atol=1e-5)


def test_fixed_point_types_match_vitis_c_simulation(tmp_path):
    vitis_model = create_fixed_point_graph("Vitis", tmp_path)
    vitis_model.compile()
    rng = np.random.default_rng(1)
    tensors = rng.normal(size=(200, 9, 9, 2)) * rng.uniform(0, 3, (200, 1, 1, 1))
    network = from_hls4ml(create_fixed_point_graph("Tritflow", tmp_path))
    assert len(np.unique(vitis_model.predict(tensors), axis=0)) > 100
    assert np.array_equal(compute_network_outputs(network, tensors), vitis_model.predict(tensors))


@pytest.mark.parametrize(
    ("precisions", "message"),
    [
        ({"frame": {"result": "fixed<17,6>"}}, r"'frame'.*16 bits or fewer"),
        ({"conv": {"accum": "fixed<8,6>"}}, r"'conv'.*widen its accum"),
        ({"average_pool": {"accum": "ufixed<9,3>"}}, r"'average_pool'.*widen its accum"),
        ({"average_pool": {"accum": "fixed<8,6>"}}, r"'average_pool'.*widen its accum"),
        ({"norm": {"result": "fixed<8,2>"}}, r"'norm'.*overflow.*SAT"),
    ],
)
def test_lossy_types_are_rejected(precisions, message, tmp_path):
    with pytest.raises(TritflowError, match=message):
        create_fixed_point_graph("Tritflow", tmp_path, **precisions).write()


def create_onnx_model():
    """All axes have size 4, so shapes hide no mix-up."""
    graph = OnnxFactory(4, 4, 4, seed=1).quant(0.5, bits=4, signed=1)
    graph.conv(
        4,
        4,
        3,
        3,
        pads=[1, 1, 1, 1],
        kernel_shape=[3, 3],
        strides=[1, 1],
        dilations=[1, 1],
        group=1,
    )
    return graph.batch_norm(4, spread=2).add("Relu").quant(0.05, bits=6).dense(64, 64).model()


def convert_onnx_model(source, **config_options):
    onnx_model = prepare_onnx_model(source)
    config = hls4ml.utils.config_from_onnx_model(onnx_model, backend="Tritflow", **config_options)
    return hls4ml.converters.convert_from_onnx_model(
        onnx_model, backend="Tritflow", hls_config=config
    )


@pytest.mark.parametrize("granularity", ["model", "type", "name"])
def test_onnx_graph_matches_reference_evaluator(granularity):
    inputs = np.random.default_rng(0).normal(size=(8, 4, 4, 4)).astype(np.float32)
    expected = compute_real_outputs(create_onnx_model(), inputs)
    network = from_hls4ml(convert_onnx_model(create_onnx_model(), granularity=granularity))
    assert len(np.unique(expected, axis=0)) > 1, "the outputs do not depend on the input"
    actual = compute_network_outputs(network, np.moveaxis(inputs, 1, -1))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("granularity", ["type", "name"])
def test_host_applies_last_softmax_of_onnx_graph(granularity):
    graph = OnnxFactory(1, 2, 2).quant().dense(4, 4).add("Softmax", axis=-1)
    model = convert_onnx_model(graph.model(), granularity=granularity)
    assert from_hls4ml(model).output_count == 4
    probabilities = apply_host_layer(model, np.log([[1.0, 1.0, 2.0, 4.0]]))
    np.testing.assert_allclose(probabilities, [[0.125, 0.125, 0.25, 0.5]])


def negate_constant(model):
    layer = model.graph["MatMul_0_param0"]
    layer.set_attr("value", -layer.get_attr("value"))


def narrow_result_type(model):
    precision = model.config.backend.convert_precision_string("fixed<4,2>")
    model.graph["Conv_0"].get_output_variable().type.precision = precision


def set_layer_precision(model):
    model.config.set_name_config("Conv_0", {"Precision": {"accum": "fixed<16,6>"}})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (negate_constant, "'MatMul_0_param0': attribute 'value' differs"),
        (narrow_result_type, "'Conv_0': attribute .* differs"),
        (set_layer_precision, "'Conv_0': accum precision: expected 'auto', got 'fixed<16,6>'"),
        (lambda model: model.graph["Conv_0"].set_attr("pad_top", 0), "'pad_top' differs"),
        (lambda model: model.remove_node(model.graph["Relu_0"]), "'Relu_0'.*differs"),
    ],
)
def test_edit_to_onnx_graph_is_rejected(edit, message):
    model = convert_onnx_model(create_onnx_model())
    edit(model)
    with pytest.raises(TritflowError, match=message):
        from_hls4ml(model)


def test_default_precision_for_onnx_graph_is_rejected():
    with pytest.raises(TritflowError, match=r"'Model'.*default precision.*fixed<8,3>"):
        from_hls4ml(convert_onnx_model(create_onnx_model(), default_precision="fixed<8,3>"))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["Part"], "xc7z020clg400-1", "'Part'.*not supported"),
        (["InputData"], "inputs.npy", "'InputData'.*expected None"),
        (["ProjectName"], "my radar", "name: expected a letter"),
        (["TritflowConfig", "namespace"], "radar", "namespace is not an option"),
        (["HLSConfig", "SkipOptimizers"], ["fuse"], "'SkipOptimizers'.*not supported"),
        (["HLSConfig", "Model", "ReuseFactor"], 4, "expected 1, got 4.*cycles_per_frame"),
        (["HLSConfig", "Model", "Strategy"], "Resource", "'Strategy'.*got 'Resource'"),
        (["HLSConfig", "Model", "ChannelsLastConversion"], "full", "expected 'off'"),
        (["HLSConfig", "Model", "Precision"], {"maximum": "fixed<8,4>"}, "'maximum'"),
        (["HLSConfig", "LayerName", "conv", "Trace"], True, "'conv'.*'Trace'.*got True"),
        (["HLSConfig", "LayerName", "conv", "Precison"], "fixed<8,4>", "'Precison'"),
        (["HLSConfig", "LayerName", "cnov"], {"Precision": "fixed<8,4>"}, "matches no layer"),
    ],
)
def test_unsupported_config_key_is_rejected(path, value, message, tmp_path):
    model = create_fixed_point_graph("Tritflow", tmp_path / "build")
    reduce(getitem, path[:-1], model.config.config)[path[-1]] = value
    with pytest.raises(TritflowError, match=message):
        model.write()
    assert not (tmp_path / "build").exists()


@pytest.mark.parametrize(
    ("layer_name", "attribute", "value", "message"),
    [
        ("conv", "kernel_mask", 1, "'conv'.*'kernel_mask'.*not supported"),
        ("dense", "reuse_factor", 3, "'dense'.*expected 1, got 3"),
        ("relu", "activation_quantizer", {"config": {"use_sigmoid": 1}}, "'relu'.*use_sigmoid"),
    ],
)
def test_unsupported_attribute_is_rejected(layer_name, attribute, value, message, tmp_path):
    model = create_fixed_point_graph("Tritflow", tmp_path)
    model.graph[layer_name].set_attr(attribute, value)
    with pytest.raises(TritflowError, match=message):
        from_hls4ml(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"io_type": "io_parallel"}, "io_type: expected 'io_stream'"),
        ({"part": "xc7a35t", "board": "pynq-z2"}, "part: expected xc7z020"),
        ({"clock_period": 5, "clock_mhz": 100}, "only one of"),
        ({"clock_period": 0}, "clock_period: expected a positive"),
    ],
)
def test_unsupported_converter_argument_is_rejected(options, message):
    with pytest.raises(TritflowError, match=message):
        create_config(backend="Tritflow", **options)


def test_build_runs_only_selected_steps(tmp_path, capsys):
    model = to_hls4ml(create_tiny_network(), "Tritflow", output_dir=str(tmp_path / "build"))
    for name in ("export", "vsynth", "fifo_opt", "bitfile"):
        with pytest.raises(TritflowError, match=name):
            model.build(synth=False, **{name: True})
    with pytest.raises(TritflowError, match="trace is not supported"):
        model.trace(trial_frames(create_tiny_network(), 1))
    results = model.build(synth=False, cosim=True, export=False, log_to_stdout=True)
    assert results.keys() == {"cycles_per_frame", "latency_cycles", "simulation", "report"}
    assert (tmp_path / "build/sim.json").is_file()
    assert not (tmp_path / "build/synth.json").exists()
    assert "cycles_per_frame: " in capsys.readouterr().out


def test_project_name_prefixes_the_modules(tmp_path):
    model = create_fixed_point_graph("Tritflow", tmp_path)
    model.config.config["ProjectName"] = "radar"
    model.write()
    assert (tmp_path / "rtl" / "radar_top.v").is_file()
