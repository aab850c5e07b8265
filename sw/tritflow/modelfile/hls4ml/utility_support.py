"""Adapts a ModelGraph to hls4ml's `save`, `load_saved_model`, `plot_model` and profiling.

Those assume that optimisers have inferred every `auto` type and merged every constant into a layer.
None runs in the Tritflow back end.
"""

from typing import Any, NoReturn

from hls4ml.model import ModelGraph
from hls4ml.model.types import NamedType, UnspecifiedPrecisionType

from tritflow_common.errors import TritflowError


class _AutoPrecision(UnspecifiedPrecisionType):
    """Profiling draws no range for it, and it is saved in a form that its base class can load."""

    integer = fractional = 0

    def __str__(self) -> str:
        return "auto"

    def serialize(self) -> dict[str, Any]:
        base = UnspecifiedPrecisionType
        return {"class_name": f"{base.__module__}.{base.__qualname__}", "state": {}}


def adapt_to_utilities(model: ModelGraph) -> None:
    for layer in model.get_layers():
        for value in layer.attributes.values():
            named_type = getattr(value, "type", value)
            if isinstance(named_type, NamedType) and isinstance(
                named_type.precision, UnspecifiedPrecisionType
            ):
                named_type.precision = _AutoPrecision()
        if not layer.inputs:  # A constant, whose input `plot_model` asks for.
            layer.get_input_variable = _get_no_variable
    input_layer, is_from_onnx = model.graph[model.inputs[0]], "OnnxModel" in model.config.config
    if is_from_onnx:
        input_layer.get_weights = _reject_weight_profiling
    if is_from_onnx or input_layer.get_attr("on_host"):
        input_layer.serialize = _reject_saving


def _get_no_variable(input_name: str | None = None) -> None:
    return None


def _reject_weight_profiling() -> NoReturn:
    raise TritflowError(
        "a graph converted from ONNX keeps its weights in the ONNX model, so hls4ml cannot list or "
        "profile them; the report of build() shows the weights and each layer's saturation"
    )


def _reject_saving() -> NoReturn:
    raise TritflowError(
        "save() cannot store a graph from ONNX or from to_hls4ml, as the file would omit its "
        "quantisers; use tritflow.save_model(tritflow.from_hls4ml(model), path)"
    )
