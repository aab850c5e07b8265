"""Keras 3 models through hls4ml's converter. Axes have equal sizes, so shapes hide no mix-up."""

import json
import os
from types import SimpleNamespace

os.environ["KERAS_BACKEND"] = "torch"  # Keras reads this on import.

import hls4ml
import keras
import numpy as np
import pytest
from keras import layers

from hls4ml_models import (
    NARROW_TYPE,
    assert_outputs_match,
    create_inputs,
    round_to_narrow_type,
    set_precisions,
)
from tritflow.api.hls4ml_graph import from_hls4ml
from tritflow_common.errors import TritflowError

VECTOR, SEQUENCE, IMAGE = (4,), (4, 4), (4, 4, 4)


class Dense(layers.Dense):
    """hls4ml identifies a layer by its class name, and would ignore this `call`."""

    def call(self, inputs):
        return -super().call(inputs)


def create_model(shape, *stack):
    return randomise_weights(keras.Sequential([keras.Input(shape), *stack]))


def randomise_weights(model):
    rng = np.random.default_rng(0)
    for weight in model.weights:
        is_variance = "variance" in weight.name
        weight.assign(
            rng.uniform(0.5, 2, weight.shape) if is_variance else rng.integers(-1, 2, weight.shape)
        )
    return model


def convert_model(model, backend="Tritflow", io_type=None, **types):
    config = hls4ml.utils.config_from_keras_model(model, granularity="name", backend=backend)
    options = {"io_type": io_type} if io_type else {}
    return hls4ml.converters.convert_from_keras_model(
        model, backend=backend, **options, hls_config=set_precisions(config, **types)
    )


def assert_matches_keras(shape, *stack, backend="Tritflow"):
    model, inputs = create_model(shape, *stack), create_inputs(shape)
    assert_outputs_match(convert_model(model, backend), inputs, run_model(model, inputs))


def run_model(model, inputs):
    return keras.ops.convert_to_numpy(model(inputs))


STACKS = {
    "dense": lambda: (VECTOR, layers.Dense(4, "relu"), layers.Dropout(0.5), layers.Dense(3)),
    "dense_on_sequence": lambda: (SEQUENCE, layers.Dense(4), layers.ReLU()),
    "reshaped_input": lambda: ((16,), layers.Reshape((16, 1)), layers.Conv1D(2, 3), layers.ReLU()),
    "causal": lambda: (SEQUENCE, layers.Conv1D(4, 4, padding="causal")),
    "resampled_sequence": lambda: (SEQUENCE, layers.UpSampling1D(2), layers.Cropping1D((1, 3))),
    "relu6": lambda: (VECTOR, layers.Dense(4, "relu6"), layers.Dense(4)),
    "permute": lambda: (IMAGE, layers.Permute((2, 3, 1)), layers.Conv2D(4, 2)),
}
SPATIAL_STACKS = {
    "conv2d": lambda **options: (
        IMAGE,
        layers.ZeroPadding2D(((1, 0), (0, 1)), **options),
        layers.Conv2D(4, 2, activation="relu", **options),
        layers.MaxPooling2D(2, 1, "same", **options),
        layers.Flatten(**options),
        layers.Dense(4),
    ),
    "groups": lambda **options: (IMAGE, layers.Conv2D(4, 4, (1, 2), "same", groups=2, **options)),
    "depthwise": lambda **options: (
        IMAGE,
        layers.DepthwiseConv2D(2, padding="same", **options),
        layers.DepthwiseConv2D(2, depth_multiplier=2, use_bias=False, **options),
        layers.AveragePooling2D((1, 2), **options),
    ),
    "conv1d": lambda **options: (
        SEQUENCE,
        layers.Conv1D(4, 4, padding="same", **options),
        layers.DepthwiseConv1D(2, **options),
        layers.GlobalMaxPooling1D(**options),
    ),
    "keepdims": lambda **options: (
        IMAGE,
        layers.GlobalAveragePooling2D(keepdims=True, **options),
        layers.Conv2D(4, 1, **options),
    ),
    "upsample_crop": lambda **options: (
        IMAGE,
        layers.UpSampling2D((2, 3), **options),
        layers.Cropping2D(((1, 3), (6, 2)), **options),
        layers.Conv2D(4, 2, **options),
    ),
    "same_pools": lambda **options: (
        (5, 5, 5),
        layers.MaxPooling2D((2, 3), 1, "same", **options),
        layers.AveragePooling2D(3, (1, 2), "same", **options),
    ),
    "flatten": lambda **options: (IMAGE, layers.Flatten(**options), layers.Dense(4)),
}


@pytest.mark.parametrize("name", STACKS)
def test_graph_matches_keras(name):
    assert_matches_keras(*STACKS[name]())


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize("name", SPATIAL_STACKS)
def test_data_format_matches_keras(name, data_format):
    assert_matches_keras(*SPATIAL_STACKS[name](data_format=data_format))


@pytest.mark.parametrize("axis", [1, 2, 3, -1, -2, -3])
def test_batch_norm_axis_matches_keras(axis):
    assert_matches_keras(IMAGE, layers.Conv2D(4, 1), layers.BatchNormalization(axis=axis))


def create_branched_model(join):
    inputs = keras.Input(IMAGE)
    stem = layers.Conv2D(4, 1, activation="relu")(inputs)
    joined = join([layers.Conv2D(4, 3, padding="same")(stem), stem])
    return randomise_weights(
        keras.Model(inputs, layers.Conv2D(4, 2)(layers.ReLU(name="relu")(joined)))
    )


@pytest.mark.parametrize(
    "join",
    [layers.Add(), layers.Subtract(), layers.Average(), *map(layers.Concatenate, (-1, 1, 2, 3))],
    ids=lambda join: f"{type(join).__name__}{getattr(join, 'axis', '')}",
)
def test_branches_match_keras(join):
    model, inputs = create_branched_model(join), create_inputs(IMAGE)
    assert_outputs_match(convert_model(model), inputs, run_model(model, inputs))


def test_vitis_graph_with_cloned_streams_matches_keras():
    model, inputs = create_branched_model(layers.Subtract()), create_inputs(IMAGE)
    converted = convert_model(model, "Vitis", io_type="io_stream", relu="int<16>")
    assert "Clone" in {layer.class_name for layer in converted.get_layers()}
    assert_outputs_match(converted, inputs, run_model(model, inputs))


@pytest.mark.parametrize("join", [layers.Multiply(), layers.Maximum()])
def test_nonlinear_join_is_rejected(join):
    with pytest.raises(TritflowError, match="the layer class is not supported"):
        convert_model(create_branched_model(join))


def test_type_of_sum_with_unrelated_scales_covers_every_term():
    inputs, frames = keras.Input(VECTOR), create_inputs(VECTOR, 200)
    terms = [layers.Dense(4, use_bias=False), layers.Dense(4, use_bias=False)]
    total = layers.Add(name="total")([term(inputs) for term in terms])
    model = keras.Model(inputs, layers.ReLU(name="relu")(total))
    for term, scale in zip(terms, (0.1, 0.7), strict=True):
        term.kernel.assign(np.eye(4) * scale)  # The sums run from -6.4 to 5.6.
    expected = round_to_narrow_type(run_model(model, frames))
    assert_outputs_match(convert_model(model, relu=NARROW_TYPE), frames, expected)
    for name, overflowing, sufficient in (
        ("total", "fixed<6,3,RND>", "fixed<7,4,RND>"),
        ("relu", "ufixed<5,2,RND>", "ufixed<6,3,RND>"),
    ):
        with pytest.raises(TritflowError, match=f"'{name}'.*can overflow"):
            from_hls4ml(convert_model(model, **{name: overflowing}))
        expected = np.floor(run_model(model, frames) * 8 + 0.5) / 8
        assert_outputs_match(convert_model(model, **{name: sufficient}), frames, expected)


def test_relu_on_wide_integers_with_unequal_offsets_matches_keras():
    """Each channel clamps at another accumulator value, with too many levels for thresholds."""
    normalisation = layers.BatchNormalization(epsilon=0)
    stack = layers.Dense(4), normalisation, layers.ReLU(), layers.Dense(4)
    model, inputs = create_model(VECTOR, *stack), create_inputs(VECTOR) * 100
    normalisation.set_weights(np.array([[1, -1, 1, -1], [5, -70, 300, 9], [0] * 4, [1] * 4], float))
    converted = convert_model(model, input_type="fixed<12,12>")
    assert_outputs_match(converted, inputs, run_model(model, inputs))


def test_8_bit_weights_on_16_bit_inputs_match_keras():
    model, rng = create_model(IMAGE, layers.Conv2D(4, 1, name="conv")), np.random.default_rng(0)
    kernel = rng.integers(-128, 128, (1, 1, 4, 4))
    kernel[0, 0, :2, 0] = -128, 127
    model.layers[0].kernel.assign(kernel / 64)
    inputs = rng.integers(-(2**15), 2**15, (16, *IMAGE)).astype(np.float32) / 1024
    converted = convert_model(model, input_type="fixed<16,6>", conv={"weight": "fixed<8,2>"})
    assert_outputs_match(converted, inputs, run_model(model, inputs))


ACTIVATIONS = {
    "leaky_relu": lambda: layers.LeakyReLU(0.3, name="curve"),
    "prelu": lambda: layers.PReLU("random_uniform", shared_axes=[1, 2], name="curve"),
    "prelu_per_element": lambda: layers.PReLU("random_uniform", name="curve"),
    "elu": lambda: layers.ELU(1.7, name="curve"),
    **{
        f"{name}_function": lambda name=name: layers.Activation(name, name="curve")
        for name in ("leaky_relu", "elu", "selu", "tanh", "sigmoid", "softplus", "softsign")
    },
}


def create_activation_model(name):
    """The scale and the slopes leave no value within float32's error of a rounding tie."""
    model = create_model(IMAGE, layers.Conv2D(4, 1), ACTIVATIONS[name](), layers.Flatten())
    convolution, activation, _ = model.layers
    convolution.kernel.assign(convolution.kernel * 0.2371)
    for slopes in activation.weights:
        slopes.assign(np.random.default_rng(0).uniform(0, 1.5, slopes.shape))
    return model


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_before_narrow_type_matches_keras(name):
    model, inputs = create_activation_model(name), create_inputs(IMAGE)
    expected = round_to_narrow_type(run_model(model, inputs))
    assert_outputs_match(convert_model(model, curve=NARROW_TYPE), inputs, expected)


def test_param_type_rounds_the_slope():
    model, inputs = create_model(VECTOR, ACTIVATIONS["leaky_relu"]()), create_inputs(VECTOR)
    converted = convert_model(model, curve={"param": "ufixed<2,0>", "result": "fixed<6,4>"})
    assert_outputs_match(converted, inputs, np.where(inputs > 0, inputs, inputs / 4))


@pytest.mark.parametrize(
    ("backend", "types", "message"),
    [
        ("Tritflow", "fixed<6,1,RND>", "can overflow"),  # Values just below 1 round to 1.
        ("Tritflow", "fixed<16,6>", "at most 1,024 levels"),
        ("Tritflow", {"result": NARROW_TYPE, "table": "fixed<6,2>"}, "table precision"),
        ("Vitis", NARROW_TYPE, "approximate it by a table"),
    ],
)
def test_curved_activation_without_exact_result_is_rejected(backend, types, message):
    with pytest.raises(TritflowError, match=message):
        from_hls4ml(convert_model(create_activation_model("tanh_function"), backend, curve=types))


def test_types_of_average_that_excludes_padding():
    """Sums of up to nine inputs need 8 bits. A mean fits the input's own type."""
    model = create_model(IMAGE, layers.AveragePooling2D(3, 1, "same", name="pool"))
    inputs = create_inputs(IMAGE)
    inputs[:2] = np.reshape([-8, 7], (2, 1, 1, 1))
    expected = np.trunc(run_model(model, inputs).round(4))
    converted = convert_model(model, pool={"accum": "fixed<8,8>", "result": "fixed<4,4>"})
    assert_outputs_match(converted, inputs, expected)
    with pytest.raises(TritflowError, match="widen its accum"):
        from_hls4ml(convert_model(model, pool={"accum": "fixed<7,7>"}))


def test_vitis_graph_matches_keras_or_is_rejected():
    assert_matches_keras(*STACKS["dense"](), backend="Vitis")
    model = create_model(SEQUENCE, layers.BatchNormalization(axis=1))
    with pytest.raises(TritflowError, match=r"axis.*backend='Tritflow'"):
        from_hls4ml(convert_model(model, "Vitis"))


@pytest.mark.parametrize(
    ("create_layer", "message"),
    [
        (lambda: layers.ReLU(threshold=0.5), "threshold: expected 0, got 0.5"),
        (lambda: layers.Activation("gelu"), "activation: expected one of .* got gelu"),
        (lambda: layers.Activation("hard_sigmoid"), "the layer class is not supported"),
        (lambda: layers.Activation("tanh"), "output is not quantised"),
        (lambda: layers.UpSampling2D(interpolation="bilinear"), "expected 'nearest'"),
        (lambda: layers.Conv2D(4, 2, dilation_rate=2), "dilation_rate: expected"),
        (lambda: layers.Dense(4, dtype="mixed_bfloat16"), "dtype: expected"),
        (lambda: layers.RandomCrop(2, 2), r"RandomCrop\): the layer class is not supported"),
        (lambda: layers.Softmax(axis=1), "axis: expected"),
        (lambda: Dense(4), r"Dense\): the layer class is not supported"),
    ],
)
def test_unsupported_layer_is_rejected(create_layer, message):
    with pytest.raises(TritflowError, match=message):
        from_hls4ml(convert_model(create_model(IMAGE, create_layer())))


def test_layer_called_in_training_mode_is_rejected():
    inputs = keras.Input(VECTOR)
    model = keras.Model(inputs, layers.BatchNormalization()(inputs, training=True))
    with pytest.raises(TritflowError, match="training: expected False, got True"):
        convert_model(model)


def test_shared_layer_with_dropped_axis_is_rejected():
    inputs, layer = keras.Input(SEQUENCE), layers.BatchNormalization(axis=1)
    with pytest.raises(TritflowError, match="call the layer only once"):
        convert_model(keras.Model(inputs, layer(layer(inputs))))


@pytest.mark.parametrize("argument", ["max_value", "negative_slope", "threshold"])
def test_relu_argument_dropped_by_keras_2_parser_is_rejected(argument):
    input_config = {"name": "frame", "batch_input_shape": [None, 4], "dtype": "float32"}
    entries = [
        {"class_name": "InputLayer", "config": input_config},
        {"class_name": "ReLU", "config": {"name": "relu", argument: 0.5}},
    ]
    architecture = json.dumps({"class_name": "Sequential", "config": {"layers": entries}})
    config = hls4ml.utils.config.create_config(backend="Tritflow")
    config["KerasModel"] = SimpleNamespace(to_json=lambda: architecture)
    config["HLSConfig"] = {"Model": {"Precision": "fixed<8,4>", "ReuseFactor": 1}}
    with pytest.raises(TritflowError, match=f"'relu'.*{argument}: expected .* got 0.5"):
        hls4ml.converters.keras_v2_to_hls(config)
