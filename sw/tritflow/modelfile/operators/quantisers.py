"""The quantiser operators as the same few steps, so that constants and tensors share them."""

from typing import Any, NamedTuple

import numpy as np
import onnx

from tritflow.modelfile.onnx_graph import OnnxNode
from tritflow.modelfile.symbolic.exact import to_exact
from tritflow_common.errors import TritflowError
from tritflow_ir.quantiser import ROUNDERS

MAX_INT32 = 2**31 - 1


class Grid(NamedTuple):
    """`(clamp(round(x / step + zero_point), low, high) - output_zero_point) * output_step`.

    The mode SIGN gives -1 or +1 in place of rounding.
    """

    step: Any
    zero_point: Any
    mode: str
    low: int
    high: int
    output_step: Any
    output_zero_point: Any


def get_integer_range(node: OnnxNode, zero_point: np.ndarray | None) -> tuple[int, int]:
    """Return the range of a QuantizeLinear node's output type."""
    output_type = node.attributes.get("output_dtype") or onnx.TensorProto.UINT8
    dtype = onnx.helper.tensor_dtype_to_np_dtype(output_type)
    dtype = dtype if zero_point is None else zero_point.dtype
    if dtype.kind not in "iu":
        raise TritflowError(f"output type: expected an integer of 8 or 16 bits, got {dtype}")
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def align_with_axis(node: OnnxNode, parameter: np.ndarray, rank: int) -> np.ndarray:
    """Reshape a scale or zero point of (De)QuantizeLinear to broadcast along the node's axis."""
    if node.attributes.get("block_size"):
        raise TritflowError("block_size is not supported; use one scale per tensor or channel")
    if parameter.size == 1:
        return parameter.reshape(())
    shape = [1] * rank
    shape[node.attributes.get("axis", 1)] = -1
    return parameter.reshape(shape)


def _parse_quant(
    node: OnnxNode, scale: np.ndarray, zero_point: np.ndarray, bits: np.ndarray
) -> list[Grid]:
    signed = node.attributes.get("signed", 1)
    low, high = _get_range(bits, signed, node.attributes.get("narrow", 1))
    mode = "SIGN" if signed and bits.flat[0] == 1 else _get_rounding_mode(node, "ROUND")
    return [Grid(scale, zero_point, mode, low, high, scale, zero_point)]


def _parse_bipolar_quant(node: OnnxNode, scale: np.ndarray) -> list[Grid]:
    return [Grid(1, 0, "SIGN", -1, 1, scale, 0)]


def _parse_trunc(
    node: OnnxNode,
    scale: np.ndarray,
    zero_point: np.ndarray,
    input_bits: np.ndarray,
    *output_parameters: np.ndarray,
) -> list[Grid]:
    to_integers = Grid(scale, zero_point, "ROUND", -MAX_INT32, MAX_INT32, 1, 0)
    mode = _get_rounding_mode(node, "FLOOR")
    if len(output_parameters) == 1:  # The first version keeps the scale, and does not clamp.
        step = 2.0 ** (input_bits - output_parameters[0])
        return [to_integers, Grid(step, 0, mode, -MAX_INT32, MAX_INT32, scale, zero_point)]
    output_scale, bits = output_parameters
    step = 2.0 ** np.round(np.log2(np.asarray(output_scale / scale, np.float64)))
    low, high = _get_range(bits, node.attributes.get("signed", 1), node.attributes.get("narrow", 0))
    output_zero_point = to_exact(zero_point) / to_exact(step)
    return [to_integers, Grid(step, 0, mode, low, high, output_scale, output_zero_point)]


QUANTISERS: dict[str, Any] = {
    "Quant": _parse_quant,
    "IntQuant": _parse_quant,
    "BipolarQuant": _parse_bipolar_quant,
    "Trunc": _parse_trunc,
}


def _get_rounding_mode(node: OnnxNode, default: str) -> str:
    mode = node.attributes.get("rounding_mode", default).upper()
    mode = {"HALF_EVEN": "ROUND", "ROUND_TO_ZERO": "DOWN"}.get(mode, mode)
    if mode not in ROUNDERS:
        raise TritflowError(f"rounding_mode: expected one of {', '.join(ROUNDERS)}, got {mode}")
    return mode


def _get_range(bits: np.ndarray, signed: int, narrow: int) -> tuple[int, int]:
    width = bits.flat[0]
    if (bits != width).any() or width not in range(1, 33):
        raise TritflowError(f"bit width: expected one integer from 1 to 32, got {np.unique(bits)}")
    if signed:
        half = 2 ** (int(width) - 1)
        return -half + bool(narrow), half - 1
    return 0, 2 ** int(width) - 1 - bool(narrow)
