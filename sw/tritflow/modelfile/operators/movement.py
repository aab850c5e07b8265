"""Operators that only select or move elements, and so apply to a layout as to a constant."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tritflow.modelfile.onnx_graph import OnnxNode
from tritflow_common.errors import TritflowError
from tritflow_ir.graph import MAX_MAP_VALUES


def get_axes(node: OnnxNode, axes: np.ndarray | None) -> tuple[int, ...] | None:
    """`axes` is an attribute in early opsets, and an input in later ones."""
    values = node.attributes.get("axes", axes)
    return None if values is None else tuple(int(axis) for axis in np.ravel(values))


def require_size_limit(shape: Any, limit: int = MAX_MAP_VALUES) -> tuple[int, ...]:
    sizes = tuple(int(size) for size in shape)
    if math.prod(sizes) > limit:
        raise TritflowError(f"the result has {math.prod(sizes):,} values; the limit is {limit:,}")
    return sizes


def split_array(node: OnnxNode, array: np.ndarray, sizes: Any = None) -> list[np.ndarray]:
    axis, part_count = node.attributes.get("axis", 0), len(node.outputs)
    sizes = node.attributes.get("split", sizes)
    sizes = [-(-array.shape[axis] // part_count)] * part_count if sizes is None else sizes
    return np.split(array, np.cumsum(sizes)[:-1], axis)


def _reshape_array(node: OnnxNode, array: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return array.reshape([int(size) or array.shape[axis] for axis, size in enumerate(shape)])


def _flatten_array(node: OnnxNode, array: np.ndarray) -> np.ndarray:
    return array.reshape(math.prod(array.shape[: node.attributes.get("axis", 1)]), -1)


def _slice_array(
    node: OnnxNode,
    array: np.ndarray,
    starts: Any = None,
    ends: Any = None,
    axes: Any = None,
    steps: Any = None,
) -> np.ndarray:
    starts, ends = node.attributes.get("starts", starts), node.attributes.get("ends", ends)
    steps = [1] * len(starts) if steps is None else steps
    index = [slice(None)] * array.ndim
    for axis, *limits in zip(
        get_axes(node, axes) or range(len(starts)), starts, ends, steps, strict=True
    ):
        index[axis] = slice(*map(int, limits))
    return array[tuple(index)]


def _gather_elements(node: OnnxNode, array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    axis = node.attributes.get("axis", 0)
    require_size_limit([array.size // array.shape[axis], indices.size])
    return np.asarray(array.take(indices, axis))


def _expand_array(node: OnnxNode, array: np.ndarray, shape: np.ndarray) -> np.ndarray:
    result_shape = np.broadcast_shapes(array.shape, require_size_limit(shape))
    return np.broadcast_to(array, require_size_limit(result_shape))


def _move_depth_to_space(node: OnnxNode, array: np.ndarray) -> np.ndarray:
    size, (batch, _, rows, columns) = node.attributes["blocksize"], array.shape
    if node.attributes.get("mode", "DCR") == "CRD":
        blocks = array.reshape(batch, -1, size, size, rows, columns).transpose(0, 1, 4, 2, 5, 3)
    else:
        blocks = array.reshape(batch, size, size, -1, rows, columns).transpose(0, 3, 4, 1, 5, 2)
    return blocks.reshape(batch, -1, rows * size, columns * size)


def _move_space_to_depth(node: OnnxNode, array: np.ndarray) -> np.ndarray:
    size, (batch, channels, rows, columns) = node.attributes["blocksize"], array.shape
    blocks = array.reshape(batch, channels, rows // size, size, columns // size, size)
    return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(batch, -1, rows // size, columns // size)


def _resize_nearest(node: OnnxNode, array: np.ndarray, *parameters: Any) -> np.ndarray:
    attributes = {"mode": "nearest", "keep_aspect_ratio_policy": "stretch", **node.attributes}
    for key, expected in ("mode", "nearest"), ("keep_aspect_ratio_policy", "stretch"):
        if attributes[key] != expected:
            raise TritflowError(f"{key}: expected {expected}, got {attributes[key]}")
    if len(parameters) <= 1:  # Upsample, and Resize in opset 10, take only the scales.
        attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        parameters = None, attributes.get("scales", *parameters)
    _, scales, sizes = (*parameters, None)[:3]
    axes = list(get_axes(node, None) or range(array.ndim))
    input_sizes = np.take(array.shape, axes)
    if sizes is None or not sizes.size:
        scales = np.asarray(scales, np.float32)
        sizes = np.floor(input_sizes * scales.astype(np.float64))
    else:
        scales = np.float32(sizes / input_sizes)
    require_size_limit([array.size // math.prod(input_sizes), *sizes])
    for axis, scale, size in zip(axes, scales, sizes, strict=True):
        indices = _find_nearest_indices(attributes, array.shape[axis], int(size), scale)
        array = array.take(indices, axis)
    return array


def _find_nearest_indices(
    attributes: dict[str, Any], input_size: int, output_size: int, scale: np.float32
) -> np.ndarray:
    """Coordinates are float32, as in onnxruntime, which decides where ties fall."""
    outputs = np.arange(output_size, dtype=np.float32)
    coordinates = {
        "asymmetric": outputs / scale,
        "half_pixel": (outputs + 0.5) / scale - 0.5,
        "pytorch_half_pixel": ((outputs + 0.5) / scale - 0.5) * (output_size > 1),
        "tf_half_pixel_for_nn": (outputs + 0.5) / scale,
        "align_corners": outputs * (input_size - 1) / max(1, output_size - 1),
    }
    mode = attributes.get("coordinate_transformation_mode", "half_pixel")
    if mode not in coordinates:
        raise TritflowError(
            f"coordinate_transformation_mode: expected one of {', '.join(coordinates)}, got {mode}"
        )
    positions = outputs if scale == 1 else coordinates[mode]
    nearest = {
        "floor": np.floor(positions),
        "ceil": np.ceil(positions),
        "round_prefer_floor": np.ceil(positions - 0.5),
        "round_prefer_ceil": np.floor(positions + 0.5),
    }[attributes.get("nearest_mode", "round_prefer_floor")]
    return np.clip(nearest, 0, input_size - 1).astype(np.int64)


# These keep every element once.
RESHAPES: dict[str, Callable[..., np.ndarray]] = {
    "Identity": lambda node, array: array,
    "DebugMarker": lambda node, array: array,
    "Dropout": lambda node, array, *unused: array,
    "Reshape": _reshape_array,
    "Flatten": _flatten_array,
    "Transpose": lambda node, array: array.transpose(node.attributes.get("perm")),
    "Squeeze": lambda node, array, axes=None: array.squeeze(get_axes(node, axes)),
    "Unsqueeze": lambda node, array, axes=None: np.expand_dims(array, get_axes(node, axes) or ()),
}
MOVEMENTS: dict[str, Callable[..., np.ndarray]] = {
    **RESHAPES,
    **dict.fromkeys(("Resize", "Upsample"), _resize_nearest),
    "Slice": _slice_array,
    "Gather": _gather_elements,
    "Expand": _expand_array,
    "DepthToSpace": _move_depth_to_space,
    "SpaceToDepth": _move_space_to_depth,
}
