"""Constant folding: weights on their way to a layer, and shape arithmetic."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from tritflow.modelfile.onnx_graph import MAX_TENSOR_VALUES, OnnxNode
from tritflow.modelfile.operators.movement import MOVEMENTS, require_size_limit
from tritflow.modelfile.operators.quantisers import QUANTISERS, align_with_axis, get_integer_range
from tritflow.modelfile.symbolic.exact import compute_square_root, require_short_fractions, to_exact
from tritflow_common.errors import TritflowError
from tritflow_ir.quantiser import ROUNDERS

# Scales and offsets are computed in fractions. Larger tensors are weights, and float64 holds the
# product of two float32 numbers exactly.
_MAX_EXACT_VALUES = 2**14

_ARITHMETIC = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
}
_ELEMENTWISE = {
    *("Abs", "Neg", "Sign", "Round", "Floor", "Ceil", "Relu", "Clip", "Min", "Max", "Where", "Not"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Mod", "Pow", "Exp", "Log"),
    *("Tanh", "Sigmoid"),
}
_REDUCTIONS = {"ReduceMax", "ReduceMin", "ReduceMean", "ReduceSum", "ReduceProd"}


def fold_constant_node(node: OnnxNode, inputs: list[Any]) -> np.ndarray:
    """Return the node's output. An omitted optional input is None."""
    if node.op in {*QUANTISERS, *_ARITHMETIC, *_ELEMENTWISE}:
        shapes = [each.shape for each in inputs if each is not None]
        require_size_limit(np.broadcast_shapes(*shapes), MAX_TENSOR_VALUES)
    if node.op in QUANTISERS:
        return _quantise_constant(node, *inputs)
    if node.op in _ARITHMETIC:
        return np.asarray(_apply_arithmetic(node.op, *inputs))
    if node.op == "Sqrt" or (node.op == "Pow" and inputs[1].size == 1 and inputs[1] == 0.5):
        if inputs[0].size > _MAX_EXACT_VALUES:
            return np.sqrt(_to_float64(inputs[0]))
        return compute_square_root(to_exact(inputs[0]))
    if function := MOVEMENTS.get(node.op) or _FOLDERS.get(node.op):
        return np.asarray(function(node, *inputs))
    if node.op in _ELEMENTWISE | _REDUCTIONS:
        return _run_reference_operator(node, inputs)
    raise TritflowError("the operator cannot be folded into a constant; store its result instead")


def _to_float64(array: Any) -> np.ndarray:
    return np.asarray(array, np.float64)


def _divide_as_source(weights: np.ndarray, step: Any) -> np.ndarray:
    """The source's own precision decides which way a weight next to a tie rounds."""
    if not np.isfinite(_to_float64(weights)).all():
        raise TritflowError("the weights to quantise are infinite; did training diverge?")
    dtype = np.float32 if weights.dtype == np.float32 else np.float64
    with np.errstate(over="ignore"):  # The quantiser clamps infinity.
        return weights.astype(dtype) / np.asarray(step, dtype)


def _quantise_constant(node: OnnxNode, array: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
    for grid in QUANTISERS[node.op](node, *parameters):
        scaled = _divide_as_source(array, grid.step)
        scaled = scaled + np.asarray(grid.zero_point, scaled.dtype)
        if grid.mode == "SIGN":
            integers = np.where(scaled >= 0, 1.0, -1.0)
        else:
            integers = np.clip(_to_float64(ROUNDERS[grid.mode](scaled)), grid.low, grid.high)
        centred = integers - _to_float64(grid.output_zero_point)
        array = np.asarray(centred * _to_float64(grid.output_step))
    return array


def _fold_quantize_linear(
    node: OnnxNode, array: np.ndarray, scale: np.ndarray, zero_point: Any = None
) -> np.ndarray:
    rounded = np.rint(_divide_as_source(array, align_with_axis(node, scale, array.ndim)))
    zero = 0 if zero_point is None else align_with_axis(node, zero_point, array.ndim)
    low, high = node.attributes.get("range") or get_integer_range(node, zero_point)
    return np.clip(_to_float64(rounded) + zero, low, high).astype(np.int64)


def _fold_dequantize_linear(
    node: OnnxNode, array: np.ndarray, scale: np.ndarray, zero_point: Any = None
) -> np.ndarray:
    zero = 0 if zero_point is None else align_with_axis(node, zero_point, array.ndim)
    return (_to_float64(array) - zero) * _to_float64(align_with_axis(node, scale, array.ndim))


def _apply_arithmetic(op: str, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if left.dtype.kind in "iu" and right.dtype.kind in "iu":
        return _ARITHMETIC[op](left, right).astype(left.dtype)
    if np.broadcast(left, right).size > _MAX_EXACT_VALUES:
        return _ARITHMETIC[op](_to_float64(left), _to_float64(right))
    return require_short_fractions(np.asarray(_ARITHMETIC[op](to_exact(left), to_exact(right))))


def _cast_array(node: OnnxNode, array: np.ndarray) -> np.ndarray:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(node.attributes["to"])
    stays_real = dtype in (np.float32, np.float64) and array.dtype.kind in "fO"
    return array if stays_real else array.astype(dtype)


def _concatenate_arrays(node: OnnxNode, *arrays: np.ndarray) -> np.ndarray:
    require_size_limit([sum(array.size for array in arrays)], MAX_TENSOR_VALUES)
    return np.concatenate(arrays, node.attributes["axis"])


def _get_constant_value(node: OnnxNode) -> np.ndarray:
    [value] = map(np.asarray, node.attributes.values())
    if value.dtype.kind not in "biuf":
        raise TritflowError(f"value: expected a dense tensor of numbers, got type {value.dtype}")
    return value


def _run_reference_operator(node: OnnxNode, inputs: list[Any]) -> np.ndarray:
    from onnx.reference import ReferenceEvaluator  # Slow to import, and seldom needed.

    feeds = {
        name: _to_float64(array) if array.dtype.kind in "fO" else array
        for name, array in zip(node.inputs, inputs, strict=True)
        if name
    }
    has_old_attributes = node.attributes.keys() & {"axes", "min", "max"}
    opset = (9 if node.op != "ReduceSum" else 11) if has_old_attributes else 18
    proto = onnx.helper.make_node(node.op, node.inputs, ["result"], **node.attributes)
    try:
        return np.asarray(ReferenceEvaluator(proto, opsets={"": opset}).run(None, feeds)[0])
    except RuntimeError as error:
        raise ValueError(error) from error


_FOLDERS: dict[str, Callable[..., Any]] = {
    "Constant": _get_constant_value,
    "ConstantOfShape": lambda node, shape: MOVEMENTS["Expand"](
        node, node.attributes.get("value", np.zeros(1))[0], shape
    ),
    "Shape": lambda node, array: array.shape[
        node.attributes.get("start") : node.attributes.get("end")
    ],
    "Reciprocal": lambda node, array: _apply_arithmetic("Div", np.ones(()), array),
    "Cast": _cast_array,
    "Concat": _concatenate_arrays,
    "QuantizeLinear": _fold_quantize_linear,
    "DequantizeLinear": _fold_dequantize_linear,
}
