"""One hls4ml layer class for the functions in `tritflow_layers.h`, through its extension API."""

from functools import cache
from pathlib import Path

import numpy as np
from hls4ml.backends import get_backend
from hls4ml.backends.template import FunctionCallTemplate, LayerConfigTemplate
from hls4ml.model.layers import Layer, register_layer
from numpy.typing import ArrayLike

from tritflow_common.templates import create_template_environment
from tritflow_hw.integers import get_signed_bit_width

HEADER = Path(__file__).with_name("tritflow_layers.h")
JOIN_FUNCTIONS = ("add", "concatenate")

# hls4ml's weight files pass through doubles, which cannot hold a wide multiplier.
_CONFIG_TEMPLATE = create_template_environment().from_string(
    """struct config{{ index }} {
{% for name, value in scalars.items() %}
    static const {{ "int" if value | abs < 2**31 else "long long" }} {{ name }} = {{ value }};
{% endfor %}
{% for name, (type, values) in tables.items() %}
    static {{ type }} {{ name }}(int index) {
        const static long long table[] = {
            {{ values | join(", ") | wordwrap(88, break_on_hyphens=false) | indent(12) }}};
        return table[index];
    }
{% endfor %}
};
"""
)


def get_signed_array_width(values: ArrayLike) -> int:
    array = np.asarray(values)
    return get_signed_bit_width(int(array.min()), int(array.max()))


def get_integer_width(values: ArrayLike) -> int:
    """Return the width of `get_integer_type(values)`."""
    return max(get_signed_array_width(values) - int(np.asarray(values).min() >= 0), 1)


def get_integer_type(values: ArrayLike) -> str:
    """Return the narrowest HLS type that represents all of `values`."""
    is_signed = np.asarray(values).min() < 0
    return f"{'ap_int' if is_signed else 'ap_uint'}<{get_integer_width(values)}>"


class TritflowLayer(Layer):
    """Calls `function` with a configuration of `constants`, each a scalar or an array.

    `operation` is the equivalent integer-model operation, which `from_hls4ml` reads back.
    """

    def initialize(self) -> None:
        for index, name in enumerate(self.outputs):
            variable_name = "layer{index}_out" + (str(index) if len(self.outputs) > 1 else "")
            self.add_output_variable(list(self.get_attr("output_shape")), name, variable_name)


def get_layer_kind(layer: Layer) -> str:
    """Return the function of a `TritflowLayer`, or the class name of any other layer."""
    return layer.get_attr("function") or layer.class_name


class _ConfigTemplate(LayerConfigTemplate):
    def __init__(self) -> None:
        super().__init__(TritflowLayer)

    def format(self, node: Layer) -> str:
        scalars, tables = {}, {}
        for name, value in node.get_attr("constants").items():
            if np.ndim(value):
                tables[name] = get_integer_type(value), value.ravel().tolist()
            else:
                scalars[name] = int(value)
        return _CONFIG_TEMPLATE.render(index=node.index, scalars=scalars, tables=tables)


class _CallTemplate(FunctionCallTemplate):
    def __init__(self) -> None:
        super().__init__(TritflowLayer, include_header=[f"nnet_utils/{HEADER.name}"])

    def format(self, node: Layer) -> str:
        inputs = [node.get_input_variable(name).name for name in node.inputs]
        outputs = [node.get_output_variable(name).name for name in node.outputs]
        # A function with any number of inputs takes them last, as a parameter pack.
        is_join = node.get_attr("function") in JOIN_FUNCTIONS
        streams = ", ".join(outputs + inputs if is_join else inputs + outputs)
        call = "tritflow::{function}<{input_t}, {output_t}, {config}>({streams});"
        return call.format(**self._default_function_params(node), streams=streams)


@cache
def register_extension() -> None:
    register_layer(TritflowLayer.__name__, TritflowLayer)
    vitis = get_backend("Vitis")
    vitis.register_template(_ConfigTemplate)
    vitis.register_template(_CallTemplate)
