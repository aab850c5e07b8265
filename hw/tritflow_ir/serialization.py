"""The stored schema of a network: everything but its weights, class names and metadata.

The field names and `type` tags below are stored keys, fixed by released files. To rename an
attribute of the IR, rename the field and give it its present name as `alias`.
"""

import json
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from tritflow_ir import ops
from tritflow_ir.activations import Requantiser, Thresholds
from tritflow_ir.graph import Node, infer_node_type
from tritflow_ir.network import Network
from tritflow_ir.quantiser import InputQuantiser, to_tuples
from tritflow_ir.types import Integers, Shape, TensorType

_Pair = tuple[int, int]
_Constant = Annotated[float | tuple[Any, ...], BeforeValidator(to_tuples)]
_Rounding = Literal["ROUND", "FLOOR", "CEIL", "DOWN", "UP", "HALF_UP", "HALF_DOWN"]


class _Schema(BaseModel):
    """Describes `ir_class`. A `list` field is an integer array there."""

    model_config = ConfigDict(
        extra="forbid", defer_build=True, validate_by_name=True, serialize_by_alias=True
    )
    ir_class: ClassVar[Any]

    def to_ir(self, **attributes: Any) -> Any:
        for name, value in self:
            if isinstance(value, _Schema):
                attributes[name] = value.to_ir()
            elif name not in ("type", "inputs"):
                attributes[name] = np.array(value, np.int64) if isinstance(value, list) else value
        return self.ir_class(**attributes)


class _Window(_Schema):
    ir_class = ops.Window
    type: Literal["Window"] = "Window"
    kernel: _Pair
    stride: _Pair
    padding: tuple[int, int, int, int]


class _Requantiser(_Schema):
    ir_class = Requantiser
    type: Literal["Requantiser"] = "Requantiser"
    multiplier: list[int]
    shift: list[int]
    offset: list[int]
    low: int
    high: int
    rounding: _Rounding


class _Thresholds(_Schema):
    ir_class = Thresholds
    type: Literal["Thresholds"] = "Thresholds"
    thresholds: list[list[int]]
    direction: list[int]
    low: int


class _InputQuantiser(_Schema):
    ir_class = InputQuantiser
    type: Literal["InputQuantiser"] = "InputQuantiser"
    scale: _Constant
    zero_point: _Constant
    low: int
    high: int
    rounding: _Rounding
    bipolar: bool
    steps: tuple[tuple[str, _Constant], ...] = ()
    dtype: Literal["float16", "float32", "float64"] = "float32"


class _Layer(_Schema):
    name: str
    activation: Annotated[_Requantiser | _Thresholds, Field(discriminator="type")] | None
    inputs: tuple[int, ...] | None = None  # Absent in version 1, whose graphs are chains.


class _Conv(_Layer):
    ir_class = ops.Conv
    type: Literal["Conv"] = "Conv"
    window: _Window
    bias: list[int]
    depthwise: bool
    pad_value: int


class _Dense(_Layer):
    ir_class = ops.Dense
    type: Literal["Dense"] = "Dense"
    bias: list[int]


class _SumPool(_Layer):
    ir_class = ops.SumPool
    type: Literal["SumPool"] = "SumPool"
    window: _Window
    pad_value: int


class _MaxPool(_Layer):
    ir_class = ops.MaxPool
    type: Literal["MaxPool"] = "MaxPool"
    window: _Window


class _Add(_Layer):
    ir_class = ops.Add
    type: Literal["Add"] = "Add"
    multipliers: list[list[int]]


class _Concat(_Layer):
    ir_class = ops.Concat
    type: Literal["Concat"] = "Concat"


class _PixelMultiply(_Layer):
    ir_class = ops.PixelMultiply
    type: Literal["PixelMultiply"] = "PixelMultiply"
    factors: list[list[int]]
    zero_point: int


class _Upsample(_Layer):
    ir_class = ops.Upsample
    type: Literal["Upsample"] = "Upsample"
    block: _Pair


class _DepthToSpace(_Layer):
    ir_class = ops.DepthToSpace
    type: Literal["DepthToSpace"] = "DepthToSpace"
    block: _Pair


_AnyLayer = Annotated[
    _Conv | _Dense | _SumPool | _MaxPool | _Add | _Concat
    | _PixelMultiply | _Upsample | _DepthToSpace,
    Field(discriminator="type"),
]  # fmt: skip


class _Network(_Schema):
    ir_class = Network
    type: Literal["Network"] = "Network"
    input_shape: tuple[int, int, int]
    layers: list[_AnyLayer]
    quantiser: _InputQuantiser
    output_scale: _Constant
    output_offset: _Constant
    channels_first_output: bool = False


_SCHEMAS: dict[type, type[_Schema]] = {
    schema.ir_class: schema
    for schema in (*_Schema.__subclasses__(), *_Layer.__subclasses__())
    if schema is not _Layer
}


def serialize_network(network: Network) -> str:
    layers = [_to_schema(layer, inputs=inputs) for layer, inputs in network.nodes]
    # Unlike pydantic's own encoder, json escapes the surrogates in undecodable names.
    return json.dumps(_to_schema(network, layers=layers).model_dump(), separators=(",", ":"))


def deserialize_network(text: str, load_weights: Callable[[int, Shape], Integers]) -> Network:
    """`load_weights` takes a node's index and input shape. Invalid `text` raises `ValueError`."""
    record = _Network.model_validate(json.loads(text))
    quantiser, input_shape = record.quantiser.to_ir(), Shape(*record.input_shape)
    nodes = []
    tensor_types = [TensorType.from_range(input_shape, quantiser.low, quantiser.high)]
    for index, layer in enumerate(record.layers):
        inputs, attributes = layer.inputs or (index,), {}
        if issubclass(layer.ir_class, ops.WeightedOperation):
            attributes["weights"] = load_weights(index, tensor_types[inputs[0]].shape)
        nodes.append(Node(layer.to_ir(**attributes), inputs))
        tensor_types.append(infer_node_type(nodes[-1], tensor_types).output_type)
    return Network(
        input_shape=input_shape,
        nodes=tuple(nodes),
        quantiser=quantiser,
        output_scale=record.output_scale,
        output_offset=record.output_offset,
        channels_first_output=record.channels_first_output,
    )


def _to_schema(value: Any, **fields: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    if (schema := _SCHEMAS.get(type(value))) is None:
        return value
    names = schema.model_fields.keys() - fields.keys() - {"type"}
    return schema(**fields, **{name: _to_schema(getattr(value, name)) for name in names})
