"""Operators that treat each value on its own."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from tritflow.modelfile.onnx_graph import OnnxNode
from tritflow.modelfile.operators.quantisers import (
    MAX_INT32,
    QUANTISERS,
    align_with_axis,
    get_integer_range,
)
from tritflow.modelfile.symbolic.exact import Exact, compute_square_root, to_exact
from tritflow.modelfile.symbolic.layers import multiply_pixels
from tritflow.modelfile.symbolic.monotonic import Boundaries
from tritflow.modelfile.symbolic.normalisation import broadcast_constants
from tritflow.modelfile.symbolic.tensor import MAX_FLOAT32, SymbolicTensor
from tritflow_common.errors import TritflowError


def broadcast_along_axis(tensor: SymbolicTensor, axis: int, *vectors: np.ndarray) -> list[Exact]:
    """Return one number per channel from each vector, which runs along `axis` of the tensor."""
    shape = [1] * tensor.layout.ndim
    shape[axis] = -1
    return broadcast_constants(tensor, *(vector.reshape(shape) for vector in vectors))


def _import_arithmetic(tensor: SymbolicTensor, node: OnnxNode, left: Any, right: Any) -> None:
    """The tensor is the operand that is None."""
    constant = right if left is None else left
    if node.op == "Mul" and _is_pixel_factors(tensor, constant):
        multiply_pixels(tensor, constant[0, 0].astype(np.int64))
        return
    [numbers] = broadcast_constants(tensor, constant)
    tensor.layout = tensor.layout.reshape(np.broadcast_shapes(tensor.layout.shape, constant.shape))
    if node.op == "Add":
        tensor.apply_affine(offset=numbers)
    elif node.op == "Sub":
        tensor.apply_affine(*((1, -numbers) if left is None else (-1, numbers)))
    elif node.op == "Mul":
        tensor.apply_affine(numbers)
    elif left is None and constant.dtype.kind in "fO":
        tensor.divide(numbers)
    else:
        raise TritflowError("only division by a real constant is linear")


def _is_pixel_factors(tensor: SymbolicTensor, constant: np.ndarray) -> bool:
    has_shape = tensor.layout.ndim == 4 and constant.shape == (1, 1, *tensor.layout.shape[2:])
    if tensor.is_on_host or tensor.deferred or not has_shape or constant.dtype == object:
        return False
    return bool(1 <= constant.min() < constant.max() < 2**24 and not (constant % 1).any())


def _import_batch_norm(tensor: SymbolicTensor, node: OnnxNode, *constants: np.ndarray) -> None:
    if node.attributes.get("training_mode"):
        raise TritflowError("training_mode is set; call eval() before exporting")
    axis = -1 if node.channels_last else 1
    gamma, beta, mean, variance = broadcast_along_axis(tensor, axis, *constants)
    epsilon = np.float32(node.attributes.get("epsilon", 1e-5))
    host_steps = tensor.host_steps
    tensor.apply_affine(offset=-mean)
    tensor.divide(compute_square_root(np.asarray(variance + to_exact(epsilon))))
    tensor.apply_affine(gamma, beta)
    if tensor.is_on_host:  # onnxruntime and PyTorch reduce it to one product and one sum.
        gamma, beta, mean, variance = (x.astype(np.float32) for x in (gamma, beta, mean, variance))
        factor = 1 / np.sqrt(variance + epsilon) * gamma
        tensor.host_steps = host_steps
        tensor.record_host_step("Mul", factor)
        tensor.record_host_step("Add", beta - mean * factor)


def _import_clip(
    tensor: SymbolicTensor, node: OnnxNode, floor: Any = None, ceiling: Any = None
) -> None:
    limits = []
    for limit, key, default in ((floor, "min", -np.inf), (ceiling, "max", np.inf)):
        limit = node.attributes.get(key, default) if limit is None else limit
        limits.append(_to_finite(limit))
    tensor.clip(*broadcast_constants(tensor, *limits))


def _import_extremum(tensor: SymbolicTensor, node: OnnxNode, left: Any, right: Any) -> None:
    limit = right if left is None else left
    _import_clip(tensor, node, *((limit, None) if node.op == "Max" else (None, limit)))


def _import_quantiser(tensor: SymbolicTensor, node: OnnxNode, *parameters: np.ndarray) -> None:
    for grid in QUANTISERS[node.op](node, *parameters):
        constants = grid.step, grid.zero_point, grid.output_step, grid.output_zero_point
        step, zero, output_step, output_zero = broadcast_constants(
            tensor, *map(np.asarray, constants)
        )
        tensor.divide(step)
        tensor.apply_affine(offset=zero)
        if grid.mode == "SIGN":
            tensor.round_to_sign()
        else:
            tensor.round(grid.mode, grid.low, grid.high)
        tensor.apply_affine(output_step, -output_zero * output_step)


def _import_quantize_linear(
    tensor: SymbolicTensor, node: OnnxNode, scale: np.ndarray, zero_point: Any = None
) -> None:
    """Unlike Quant, this rounds before it adds the zero point. A Clip may narrow the range."""
    low, high = node.attributes.get("range") or get_integer_range(node, zero_point)
    step, zero = _broadcast_linear_parameters(tensor, node, scale, zero_point)
    tensor.divide(step)
    if tensor.is_on_host:
        if zero.any():
            tensor.record_host_step("Round", 0)
            tensor.apply_affine(offset=zero)
        tensor.round("ROUND", low, high)
    else:
        tensor.round("ROUND", low - int(zero.max()), high - int(zero.min()))
        tensor.apply_affine(offset=zero)
        tensor.clip(to_exact(low), to_exact(high))


def _import_dequantize_linear(
    tensor: SymbolicTensor, node: OnnxNode, scale: np.ndarray, zero_point: Any = None
) -> None:
    step, zero = _broadcast_linear_parameters(tensor, node, scale, zero_point)
    tensor.apply_affine(offset=-zero)
    tensor.apply_affine(step)


def _broadcast_linear_parameters(
    tensor: SymbolicTensor, node: OnnxNode, scale: np.ndarray, zero_point: Any
) -> list[Exact]:
    parameters = scale, np.asarray(0 if zero_point is None else zero_point)
    rank = tensor.layout.ndim
    return broadcast_constants(tensor, *(align_with_axis(node, each, rank) for each in parameters))


def _import_round(tensor: SymbolicTensor, node: OnnxNode) -> None:
    if tensor.is_on_host and node.op == "Round":
        tensor.record_host_step("Round", 0)
    else:
        tensor.round(node.op.upper(), -MAX_INT32, MAX_INT32)


def _import_multi_threshold(tensor: SymbolicTensor, node: OnnxNode, thresholds: np.ndarray) -> None:
    order = node.attributes.get("data_layout") or {3: "NWC"}.get(tensor.layout.ndim, "NC")
    rows, row_indices = np.unique(_to_finite(thresholds), axis=0, return_inverse=True)
    [indices] = broadcast_along_axis(tensor, order.index("C"), row_indices)
    if indices.ndim != 1:
        raise TritflowError("the input's thresholds differ from pixel to pixel")
    table = to_exact(rows)[indices.astype(np.int64)].T
    tensor.count_boundaries(Boundaries.from_positions(table))
    tensor.apply_affine(
        to_exact(node.attributes.get("out_scale", 1)), to_exact(node.attributes.get("out_bias", 0))
    )


def _import_cast(tensor: SymbolicTensor, node: OnnxNode) -> None:
    if node.attributes["to"] not in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(node.attributes["to"])
        raise TritflowError(f"to: expected float32 or float64, got {dtype}; use a quantiser")


def _to_finite(values: Any) -> np.ndarray:
    return np.asarray(np.clip(np.asarray(values, np.float64), -MAX_FLOAT32, MAX_FLOAT32))


# These take both operands, as the tensor can be either.
BINARY_IMPORTERS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _import_arithmetic),
    **dict.fromkeys(("Max", "Min"), _import_extremum),
}
POINTWISE_IMPORTERS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(QUANTISERS, _import_quantiser),
    **dict.fromkeys(("Round", "Floor", "Ceil"), _import_round),
    "QuantizeLinear": _import_quantize_linear,
    "DequantizeLinear": _import_dequantize_linear,
    "MultiThreshold": _import_multi_threshold,
    "BatchNormalization": _import_batch_norm,
    "Relu": lambda tensor, node: _import_clip(tensor, node, 0),
    "Clip": _import_clip,
    "Neg": lambda tensor, node: tensor.apply_affine(-1),
    "Cast": _import_cast,
}
