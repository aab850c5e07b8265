"""Checks a Keras model against allowlists, and recovers the arguments that hls4ml drops."""

import math
from typing import Any

from hls4ml.converters.keras_v2_to_hls import get_model_arch
from hls4ml.model import ModelGraph

from tritflow.modelfile.hls4ml.config import uses_tritflow_backend
from tritflow.modelfile.reader import add_error_context
from tritflow_common.errors import TritflowError

_LAYER_CLASSES = {
    *("InputLayer", "Dense", "Conv", "DepthwiseConv", "BatchNormalization", "ZeroPadding"),
    *("MaxPooling", "AveragePooling", "GlobalMaxPooling", "GlobalAveragePooling"),
    *("Activation", "ReLU", "Softmax", "Flatten", "Reshape", "Permute", "UpSampling", "Cropping"),
    *("LeakyReLU", "PReLU", "ELU", "Add", "Subtract", "Average", "Concatenate"),
}
_QKERAS_CLASSES = {"QDense", "QConv", "QDepthwiseConv", "QActivation"}
_INFERENCE_IDENTITY_CLASSES = {
    *("Dropout", "SpatialDropout", "GaussianDropout", "AlphaDropout", "RandomBrightness"),
    *("RandomContrast", "RandomFlip", "RandomRotation", "RandomTranslation", "RandomZoom"),
}
_SUPPORTED_ARGUMENTS = {
    *("name", "batch_shape", "batch_input_shape", "units", "filters", "use_bias", "activation"),
    *("kernel_size", "pool_size", "strides", "padding", "groups", "depth_multiplier"),
    *("data_format", "keepdims", "axis", "epsilon", "center", "scale", "target_shape", "dims"),
    *("kernel_quantizer", "depthwise_quantizer", "bias_quantizer", "lora_rank", "lora_alpha"),
    *("cropping", "size", "shared_axes", "alpha"),
}
_TRAINING_ARGUMENTS = {
    *("trainable", "momentum", "synchronized", "renorm", "renorm_clipping", "renorm_momentum"),
    *("kernel_range", "depthwise_range", "bias_range"),
}
_TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
# hls4ml drops these. An argument that is in no list must be None or False.
_DEFAULT_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "dilation_rate": ([1], [1, 1]),
    "max_value": (None, math.inf),
    "negative_slope": (0,),
    "threshold": (0,),
    "interpolation": ("nearest",),
    "dtype": ("float32", "float64"),
}


def import_keras_source(model: ModelGraph) -> None:
    architecture, _ = get_model_arch(model.config.config)
    for entry in architecture["config"]["layers"]:
        with add_error_context(f"Keras layer '{entry['config']['name']}' ({entry['class_name']})"):
            _validate_layer(entry)
            if attributes := _get_dropped_attributes(entry):
                _restore_attributes(model, entry, attributes)


def _validate_layer(entry: dict[str, Any]) -> None:
    class_name = entry["class_name"].removesuffix("1D").removesuffix("2D")
    is_builtin = (entry.get("module", "keras") or "").startswith(("keras", "tf_keras"))
    is_known = is_builtin and class_name in _LAYER_CLASSES | _INFERENCE_IDENTITY_CLASSES
    if not is_known and class_name not in _QKERAS_CLASSES:
        raise TritflowError(
            "the layer class is not supported; expected one of Keras's own convolution, dense, "
            "pooling, batch normalisation, activation, sum, concatenation or reshaping layers"
        )
    for node in entry.get("inbound_nodes", ()):
        call_arguments = node["kwargs"] if isinstance(node, dict) else node[0][-1]
        if call_arguments.get("training"):
            raise TritflowError("training: expected False, got True")
    if class_name in _INFERENCE_IDENTITY_CLASSES:
        return
    for name, value in entry["config"].items():
        if name == "activation" and is_known and not isinstance(value, str):
            raise TritflowError("activation: expected a built-in function, got a custom one")
        if (class_name, name) == ("LeakyReLU", "negative_slope"):
            continue
        if name == "dtype" and class_name == "InputLayer":
            continue  # The input's precision in hls_config applies instead.
        if name in _SUPPORTED_ARGUMENTS | _TRAINING_ARGUMENTS or name.endswith(_TRAINING_SUFFIXES):
            continue
        if name == "dtype" and isinstance(value, dict):
            policy = value["config"]
            value = policy.get("name") or policy.get("mode")
        allowed = _DEFAULT_ARGUMENTS.get(name, (None, False))
        if value not in allowed:
            raise TritflowError(
                f"{name}: expected {' or '.join(map(repr, allowed))}, got {value!r}; "
                "hls4ml's parser drops this argument, so export the model as QONNX instead"
            )


def _get_dropped_attributes(entry: dict[str, Any]) -> dict[str, Any]:
    config = entry["config"]
    if entry["class_name"] == "BatchNormalization":
        axis, *other_axes = config["axis"] if isinstance(config["axis"], list) else [config["axis"]]
        if other_axes:
            raise TritflowError(f"axis: expected one axis, got {config['axis']}")
        input_shape = entry.get("build_config", {}).get("input_shape", ())
        return {} if axis in (-1, len(input_shape) - 1) else {"axis": axis}
    return {"keepdims": True} if config.get("keepdims") else {}


def _restore_attributes(
    model: ModelGraph, entry: dict[str, Any], attributes: dict[str, Any]
) -> None:
    if not uses_tritflow_backend(model):
        raise TritflowError(f"{attributes} requires conversion with backend='Tritflow'")
    layer = model.graph.get(entry["config"]["name"])
    is_shared = len(entry.get("inbound_nodes", ())) > 1
    if is_shared or layer is None or layer.get_attr("class_name") != entry["class_name"]:
        raise TritflowError(
            f"{attributes} cannot be applied because hls4ml renamed the layer; "
            "call the layer only once, and give it another name"
        )
    layer.attributes.update(attributes)
