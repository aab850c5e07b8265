"""Allowlists for the configuration and the layer attributes of a ModelGraph."""

from collections.abc import Mapping
from typing import Any

from hls4ml.model import ModelGraph
from hls4ml.model.layers import Layer
from hls4ml.model.types import NamedType, Variable
from hls4ml.utils.string_utils import convert_to_snake_case

from tritflow_common.errors import TritflowError

BACKEND_NAME = "Tritflow"
KERAS_SOURCE_KEYS = ("KerasModel", "KerasH5", "KerasJson")

_TOP_LEVEL_KEYS = {
    *("OutputDir", "ProjectName", "Backend", "HLSConfig", "TritflowConfig"),
    *("OnnxModel", "PytorchModel", *KERAS_SOURCE_KEYS),
    *("InputShape", "InputShapes", "OutputShapes"),
}
_PYTORCH_SETTINGS = {
    "channels_last_conversion": ("full", "internal", "off"),
    "transpose_outputs": (False, True),
}
# Settings that Tritflow does not implement. Only hls4ml's defaults are accepted.
_DEFAULT_SETTINGS: dict[str, tuple[Any, ...]] = {
    "version": ("1.0.0",),
    "io_type": ("io_stream",),
    "input_data": (None,),
    "output_predictions": (None,),
    "reuse_factor": (1,),
    "parallelization_factor": (1,),
    "strategy": ("latency",),
    "conv_implementation": ("linebuffer",),
    "bram_factor": (1_000_000_000,),
    "compression": (False,),
    "pipeline_style": ("auto",),
    "bit_exact": (None, False),
    "trace": (False,),
    "trace_output": (False,),
    "table_size": (1024,),
    "implementation": ("stable",),
    "skip": (False,),
    "algorithm": ("nearest",),
    "align_corners": (False,),
    "channels_last_conversion": ("off",),
    "transpose_outputs": (False,),
}
_RATE_SETTINGS = ("reuse_factor", "parallelization_factor", "strategy", "target_cycles")
# hls4ml generates a type for each of its lookup tables, even for a ReLU, which has none.
_TABLE_VARIABLES = {"table", "exp_table", "inv_table", "inv_inp"}
_PRECISION_VARIABLES = {
    *("default", "result", "accum", "weight", "bias", "scale", "param"),
    *_TABLE_VARIABLES,
}
_LAYER_ATTRIBUTES = {
    # Read by the lowering.
    *("activation", "activ_param", "activation_quantizer", "axis", "data_format", "keepdims"),
    *("filt_height", "filt_width", "pool_height", "pool_width", "stride_height", "stride_width"),
    *("dilation", "dilation_height", "pad_top", "pad_left", "pad_bottom", "pad_right"),
    *("n_filt", "perm", "pool_op", "count_pad", "ceil_mode", "op", "algorithm"),
    *("crop_top", "crop_left", "crop_bottom", "crop_right"),
    *("function", "operation", "on_host", "source_imported"),
    # Already applied by hls4ml to the weight variables and types.
    *("weight_data", "bias_data", "depthwise_data", "scale_data", "gamma_data", "beta_data"),
    *("mean_data", "variance_data", "epsilon", "use_bias", "use_gamma", "use_beta", "param_data"),
    *("weight_quantizer", "bias_quantizer", "depthwise_quantizer", "quantizer_precision"),
    *("depth_multiplier", "precision", "type_name", "padding"),
    # Names, and shapes that follow from the attributes above.
    *("name", "class_name", "module", "index", "inputs", "outputs", "constants"),
    *("input_keras_tensor_names", "output_keras_tensor_names"),
    *("input_shape", "output_shape", "target_shape", "n_in", "n_out", "n_inner", "n_outer"),
    *("in_height", "in_width", "out_height", "out_width", "n_chan"),
    *("dim", "perm_str", "depth", "height", "width", "height_factor", "width_factor"),
}


def uses_tritflow_backend(model: ModelGraph) -> bool:
    return model.config.backend.name == BACKEND_NAME


def is_from_pytorch(model: ModelGraph) -> bool:
    """Only the PyTorch converter sets `InputShape`, and `ModelGraph.save` keeps it."""
    return "InputShape" in model.config.config


def validate_config(model: ModelGraph) -> None:
    """Reject every configuration key that would have no effect on the generated design."""
    config = model.config.config
    for key in config.keys() - _TOP_LEVEL_KEYS:
        _validate_setting(model, "config", key, config[key])
    for key in config["HLSConfig"].keys() - {"Model", "LayerName", "LayerType"}:
        raise TritflowError(f"hls_config[{key!r}] is not supported: no hls4ml optimiser runs")
    for flow in {name for group in model._applied_flows for name in group}:
        if flow != model.config.backend.get_default_flow():
            raise TritflowError(f"flow {flow!r} is not supported: no hls4ml optimiser may run")

    _validate_section(model, "hls_config['Model']", config["HLSConfig"].get("Model", {}))
    layers = list(model.get_layers())
    for group, names in (
        ("LayerName", [layer.name for layer in layers]),
        ("LayerType", [layer.class_name for layer in layers]),
    ):
        for name, section in config["HLSConfig"].get(group, {}).items():
            path = f"hls_config[{group!r}][{name!r}]"
            _validate_section(model, path, section)
            has_precision = bool(get_precisions(section).keys() - _TABLE_VARIABLES)
            if has_precision and name.lower() not in map(str.lower, names):
                raise TritflowError(
                    f"{path} matches no layer; expected one of {', '.join(dict.fromkeys(names))}"
                )


def validate_attributes(layer: Layer) -> None:
    for name, value in layer.attributes.items():
        if name not in _LAYER_ATTRIBUTES and not isinstance(value, NamedType | Variable):
            _validate_setting(layer.model, "attributes", name, value)


def get_explicit_precisions(layer: Layer) -> dict[str, str]:
    """The types in the layer's configuration that `config_from_*_model` did not generate."""
    defaults = {attribute.name: str(attribute.default) for attribute in layer.expected_attributes}
    return {
        variable: precision
        for variable, precision in get_precisions(
            layer.model.config.get_layer_config(layer)
        ).items()
        if precision != defaults.get(f"{variable}_t")
    }


def get_precisions(section: Mapping[str, Any]) -> dict[str, str]:
    """The type of each variable in a section of `hls_config`, except those set to `auto`."""
    entry = section.get("Precision", {})
    precisions = entry if isinstance(entry, dict) else {"default": entry}
    if "accum_t" in section:
        precisions = precisions | {"accum": section["accum_t"]}
    return {name: str(value) for name, value in precisions.items() if str(value).lower() != "auto"}


def _validate_section(model: ModelGraph, path: str, section: Mapping[str, Any]) -> None:
    for variable in get_precisions(section).keys() - _PRECISION_VARIABLES:
        raise TritflowError(
            f"{path}['Precision'][{variable!r}] is not supported; "
            "expected default, result, accum, weight, bias, scale or param"
        )
    # hls4ml applies these keys itself.
    for key in section.keys() - {"Precision", "accum_t", "AllowDAFallback", "AllowV2Fallback"}:
        _validate_setting(model, path, key, section[key])


def _validate_setting(model: ModelGraph, path: str, key: str, value: Any) -> None:
    name = "io_type" if key == "IOType" else convert_to_snake_case(key)
    # `to_hls4ml` sets the rate settings for Vitis. They are not the user's request.
    if name in _RATE_SETTINGS and model.graph[model.inputs[0]].get_attr("on_host"):
        return
    allowed = (_DEFAULT_SETTINGS | (_PYTORCH_SETTINGS if is_from_pytorch(model) else {})).get(name)
    advice = "; set the rate with cycles_per_frame" if name in _RATE_SETTINGS else ""
    if allowed is None:
        raise TritflowError(f"{path}[{key!r}] is not supported by the Tritflow back end{advice}")
    is_case_sensitive = name in _PYTORCH_SETTINGS or not isinstance(value, str)
    if (value if is_case_sensitive else value.lower()) not in allowed:
        expected = " or ".join(map(repr, allowed))
        raise TritflowError(f"{path}[{key!r}]: expected {expected}, got {value!r}{advice}")
