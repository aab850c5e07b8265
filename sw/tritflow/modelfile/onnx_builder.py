"""Building a QONNX graph node by node. Every tensor gets a shape, as qonnx's executor needs."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from tritflow_ir.types import IntegerType

_QONNX_DOMAIN = "qonnx.custom_op.general"
_QONNX_OPS = ("Quant", "BipolarQuant", "MultiThreshold")


class OnnxTensor(NamedTuple):
    name: str
    shape: tuple[int, ...]


class OnnxBuilder:
    """`append_node` applies an operator to the `current` tensor, and makes its result current."""

    def __init__(self, input_shape: tuple[int, ...]) -> None:
        self.current = OnnxTensor("input", input_shape)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._value_infos = [_create_value_info(self.current)]

    def add_constant(self, value: Any, name: str = "", dtype: type = np.float32) -> str:
        name = name or f"constant{len(self._constants)}"
        tensor = onnx.numpy_helper.from_array(np.asarray(value, dtype), name)
        self._constants.append(tensor)
        self._value_infos.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
        return name

    def add_exact_constant(self, value: np.ndarray) -> str:
        """Integers that float32 would round are stored as float64, so that import is exact."""
        if value.dtype.kind == "f" or np.array_equal(value.astype(np.float32), value):
            return self.add_constant(value)
        name = self.add_constant(value, dtype=np.float64)
        return self.add_node("Cast", [name], value.shape, to=onnx.TensorProto.FLOAT).name

    def add_channel_constant(self, value: Any) -> str:
        """`value` is one number, or broadcasts against rows x columns x channels."""
        array = np.asarray(value)
        if (array == array.flat[0]).all():
            return self.add_exact_constant(np.asarray(array.flat[0]))
        if array.ndim > 1:
            return self.add_constant(np.moveaxis(np.array(array, ndmin=4), 3, 1))
        return self.add_exact_constant(array.reshape(1, -1, *[1] * (len(self.current.shape) - 2)))

    def add_integer_constant(self, values: np.ndarray, bit_width: int, name: str = "") -> str:
        """Return `values` behind a Quant node, which gives other tools their type."""
        inputs = [self.add_constant(values, name), *map(self.add_constant, (1, 0, bit_width))]
        signed, narrow = values.max() < 2 ** (bit_width - 1), values.min() > -(2 ** (bit_width - 1))
        attributes = {"signed": int(signed), "narrow": int(signed and narrow)}
        return self.add_node(
            "Quant", inputs, values.shape, **attributes, rounding_mode="ROUND"
        ).name

    def add_node(
        self, op: str, inputs: list[str], shape: tuple[int, ...], **attributes: Any
    ) -> OnnxTensor:
        name = f"{op}_{len(self._nodes)}"
        output, domain = OnnxTensor(f"{name}_out", shape), _QONNX_DOMAIN if op in _QONNX_OPS else ""
        node = helper.make_node(op, inputs, [output.name], name, domain=domain, **attributes)
        self._nodes.append(node)
        self._value_infos.append(_create_value_info(output))
        return output

    def append_node(
        self, op: str, *inputs: str, shape: tuple[int, ...] = (), **attributes: Any
    ) -> None:
        name, current_shape = self.current
        self.current = self.add_node(op, [name, *inputs], shape or current_shape, **attributes)

    def append_reshape(self, shape: tuple[int, ...]) -> None:
        if shape != self.current.shape:
            self.append_node("Reshape", self.add_constant(shape, dtype=np.int64), shape=shape)

    def append_affine(self, scale: Any, offset: Any) -> None:
        if np.any(np.not_equal(scale, 1)):
            self.append_node("Mul", self.add_channel_constant(scale))
        if np.any(offset):
            self.append_node("Add", self.add_channel_constant(offset))

    def append_rounding(self, mode: str, low: int, high: int) -> None:
        signed = low < 0
        bit_width = max(IntegerType(low, high).bit_width, 1 + signed)
        min_value = -(2 ** (bit_width - 1)) if signed else 0
        narrow = signed and low == min_value + 1
        if (low - narrow, high) != (min_value, min_value + 2**bit_width - 1):
            self.append_node("Clip", self.add_constant(low), self.add_constant(high))
        elif low == 0 and self.current.name != "input":
            self.append_node("Relu")  # It changes nothing, but FINN expects it here.
        parameters = map(self.add_constant, (1, 0, bit_width))
        attributes: dict[str, Any] = {"signed": int(signed), "narrow": int(narrow)}
        self.append_node("Quant", *parameters, **attributes, rounding_mode=mode)

    def append_thresholds(self, table: np.ndarray, low: int) -> None:
        output_type = IntegerType(low, low + table.shape[1])
        bit_width = max(output_type.bit_width, 1 + output_type.signed)
        self.append_node(
            "MultiThreshold",
            self.add_exact_constant(table),
            out_dtype=f"{'' if output_type.signed else 'U'}INT{bit_width}",
            out_bias=float(low),
            data_layout="NCHW"[: len(self.current.shape)],
        )

    def build_model(self) -> onnx.ModelProto:
        """The current tensor, which the last node produced, is the output."""
        frame, *inner = (info for info in self._value_infos if info.name != self.current.name)
        self._nodes[-1].output[0] = "logits"
        outputs = [_create_value_info(self.current._replace(name="logits"))]
        graph = helper.make_graph(
            self._nodes, "tritflow", [frame], outputs, self._constants, value_info=inner
        )
        opsets = [helper.make_opsetid("", 13), helper.make_opsetid(_QONNX_DOMAIN, 1)]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=8, producer_name="tritflow"
        )


def _create_value_info(tensor: OnnxTensor) -> onnx.ValueInfoProto:
    dims = list(map(int, tensor.shape))
    return helper.make_tensor_value_info(tensor.name, onnx.TensorProto.FLOAT, dims)
