"""The calls in hls4ml's tutorials work with the Tritflow back end, or raise one clear error."""

import os

os.environ["KERAS_BACKEND"] = "torch"  # Keras reads this on import.

import hls4ml
import keras
import numpy as np
import pytest
from hls4ml.converters import convert_from_keras_model, load_saved_model
from keras import layers
from matplotlib import pyplot
from PIL import Image

from hls.test_backend import convert_onnx_model, create_onnx_model
from hls4ml_models import (
    NARROW_TYPE,
    assert_outputs_match,
    create_inputs,
    round_to_narrow_type,
    set_precisions,
)
from random_networks import create_tiny_network
from tritflow.api.hls import to_hls4ml
from tritflow.api.hls4ml_graph import from_hls4ml
from tritflow_common.errors import TritflowError

INPUTS = create_inputs((4, 4, 1))


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def source():
    frame = keras.Input((4, 4, 1), name="frame")
    tensor = layers.Conv2D(2, 3, name="conv")(frame)
    tensor = layers.Flatten()(layers.Activation("relu", name="relu")(tensor))
    model = keras.Model(frame, layers.Dense(3, name="dense")(tensor))
    rng = np.random.default_rng(0)
    model.set_weights([rng.integers(-1, 2, weight.shape) / 8 for weight in model.weights])
    return model


def create_config(source):
    config = hls4ml.utils.config_from_keras_model(source, granularity="name", backend="Tritflow")
    return set_precisions(config, relu=NARROW_TYPE)


def convert_model(source, config=None, **options):
    return convert_from_keras_model(
        source,
        hls_config=config or create_config(source),
        backend="Tritflow",
        output_dir="project",
        **options,
    )


def compute_expected_outputs(source):
    hidden = keras.Model(source.input, source.layers[-2].output).predict(INPUTS, verbose=0)
    weights, biases = source.layers[-1].get_weights()
    return round_to_narrow_type(hidden) @ weights + biases


@pytest.mark.parametrize("granularity", ["type", "name"])
@pytest.mark.parametrize("backend", ["Tritflow", "Vitis"])
def test_config_with_auto_types_converts(source, granularity, backend):
    config = hls4ml.utils.config_from_keras_model(source, granularity=granularity, backend=backend)
    if granularity == "name":
        set_precisions(config, relu=NARROW_TYPE)
    assert_outputs_match(convert_model(source, config), INPUTS, compute_expected_outputs(source))


def test_one_type_for_the_whole_model_is_rejected_if_it_overflows(source):
    config = hls4ml.utils.config_from_keras_model(source, granularity="model")
    with pytest.raises(TritflowError, match=r"'conv'.*does not fit fixed<16,6.*widen its accum"):
        convert_model(source, config).compile()


def test_float_weights_are_rejected_with_the_precision_to_set():
    model = keras.Sequential([keras.Input((8,)), layers.Dense(1, name="dense")])
    model.set_weights([np.arange(8)[:, None] ** 3 / 512, np.zeros(1)])
    config = hls4ml.utils.config_from_keras_model(model, granularity="model")
    with pytest.raises(TritflowError, match=r"'dense'.*weight precision such as fixed<8,1>"):
        convert_model(model, config).write()


def test_converter_arguments_reach_the_build(source, tmp_path, capsys):
    options = {"project_name": "jet", "part": "xc7z020clg400-1", "clock_period": 20}
    model = convert_model(source, io_type="io_stream", **options)
    manifest = model.config.backend.write(model).typed_manifest
    assert (manifest.top, manifest.clock_mhz, manifest.board) == ("jet_top", 50, "pynq-z2")
    capsys.readouterr()
    hls4ml.report.read_vivado_report("project")
    assert capsys.readouterr().out == "Unable to read project data. Exiting.\n"


@pytest.mark.slow
def test_loaded_model_compiles_predicts_and_builds(source):
    convert_model(source, project_name="jet").save("model.fml")
    model = load_saved_model("model.fml")
    model.compile()
    np.testing.assert_allclose(model.predict(INPUTS), compute_expected_outputs(source))
    assert model.build(csim=False)["luts"] > 0


@pytest.mark.parametrize("layer_name", [None, "dense"])
@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("ReuseFactor", 4, "cycles_per_frame"),
        ("Strategy", "Resource", "cycles_per_frame"),
        ("Trace", True, "'Trace'"),
    ],
)
def test_implementation_setting_is_rejected(source, layer_name, key, value, message):
    config = create_config(source)
    (config["LayerName"][layer_name] if layer_name else config["Model"])[key] = value
    with pytest.raises(TritflowError, match=message):
        convert_model(source, config).compile()


def test_saved_graph_loads_and_can_be_saved_again(source):
    model = convert_model(source)
    expected = from_hls4ml(model)
    for _ in range(2):
        model.save("model.fml")
        model = load_saved_model("model.fml")
        assert from_hls4ml(model) == expected


@pytest.mark.parametrize("origin", ["onnx", "to_hls4ml"])
def test_graph_that_the_file_cannot_hold_is_not_saved(tmp_path, origin):
    if origin == "onnx":
        model = convert_onnx_model(create_onnx_model())
    else:
        model = to_hls4ml(create_tiny_network(), "Tritflow")
    (tmp_path / "model.fml").write_text("earlier")
    with pytest.raises(TritflowError, match=r"save\(\) cannot store.*tritflow\.save_model"):
        model.save("model.fml")
    assert (tmp_path / "model.fml").read_text() == "earlier"


def test_profiling_plots_weights_and_rejects_what_needs_a_trace(source):
    from hls4ml.model.profiling import numerical  # It imports pandas and seaborn.

    model = convert_model(source)
    _, figure, *_ = numerical(model=source, hls_model=model)
    labels = {label.get_text() for label in figure.axes[0].get_yticklabels()}
    assert {"conv/w", "dense/w"} <= labels
    with pytest.raises(TritflowError, match=r"trace is not supported.*profile without X"):
        numerical(hls_model=model, X=INPUTS, plot="histogram")
    with pytest.raises(TritflowError, match="keeps its weights in the ONNX model"):
        numerical(hls_model=convert_onnx_model(create_onnx_model()))
    pyplot.close("all")


@pytest.mark.parametrize("origin", ["keras", "onnx"])
def test_plot_model_draws_shapes_and_precisions(source, require_program, origin):
    require_program("dot")
    model = convert_model(source) if origin == "keras" else convert_onnx_model(create_onnx_model())
    hls4ml.utils.plot_model(model, show_shapes=True, show_precision=True, to_file="model.png")
    with Image.open("model.png") as image:
        assert image.height > 200
