"""Imports the layers of an hls4ml ModelGraph with the same operators as QONNX nodes."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from hls4ml.model.layers import Layer

from tritflow.modelfile.hls4ml.activations import import_activation
from tritflow.modelfile.hls4ml.config import uses_tritflow_backend
from tritflow.modelfile.hls4ml.integer_layers import (
    has_integer_weights,
    import_extension_layer,
    import_integer_weights,
)
from tritflow.modelfile.hls4ml.precision import (
    cast_result,
    get_result_precision,
    get_weight_values,
    has_explicit_types,
    truncate_quotient,
    validate_accumulator,
)
from tritflow.modelfile.hls4ml.ranges import compute_sum_range
from tritflow.modelfile.onnx_graph import OnnxNode
from tritflow.modelfile.operators.movement import require_size_limit
from tritflow.modelfile.operators.pointwise import broadcast_along_axis
from tritflow.modelfile.operators.spatial import LAYER_IMPORTERS
from tritflow.modelfile.symbolic.exact import to_exact
from tritflow.modelfile.symbolic.joins import add_tensors, concatenate_tensors
from tritflow.modelfile.symbolic.layers import apply_padding
from tritflow.modelfile.symbolic.normalisation import broadcast_constants, view_as_nchw
from tritflow.modelfile.symbolic.tensor import SymbolicTensor
from tritflow_common.errors import TritflowError

# These only move values, and hls4ml gives their results the type of their input.
_CLASSES_WITHOUT_CAST = ("Reshape", "Repack", "Transpose", "Resize", "Cropping", "Clone")

_MERGE_FACTORS = {"add": (1, 1), "subtract": (1, -1), "average": (0.5, 0.5)}


def import_layer(tensors: list[SymbolicTensor], layer: Layer) -> None:
    """`tensors` are the layer's inputs. The result is left in the first."""
    class_name = layer.class_name.removesuffix("1D").removesuffix("2D")
    if class_name not in _IMPORTERS:
        raise TritflowError(
            "the layer class is not supported; build the model from convolutions, dense layers, "
            "pools, batch normalisation, monotonic activations, sums and concatenations"
        )
    if not (_is_channels_last(layer) or uses_tritflow_backend(layer.model)):
        raise TritflowError("data_format='channels_first' requires backend='Tritflow'")
    importer = import_integer_weights if has_integer_weights(layer) else _IMPORTERS[class_name]
    importer(tensors[0], layer, *tensors[1:])
    if class_name not in _CLASSES_WITHOUT_CAST:
        cast_result(tensors[0], get_result_precision(layer))


def _is_channels_last(layer: Layer) -> bool:
    data_format = layer.get_attr("data_format", "channels_last")
    if data_format not in ("channels_last", "channels_first"):
        raise TritflowError(
            f"data_format: expected 'channels_last' or 'channels_first', got {data_format!r}"
        )
    return data_format == "channels_last"


def _get_sizes(layer: Layer, *names: str) -> list[int]:
    return [layer.get_attr(name, 1) for name in names]


def _get_margins(layer: Layer, prefix: str) -> list[int]:
    return [layer.get_attr(f"{prefix}_{side}", 0) for side in ("top", "left", "bottom", "right")]


def _get_padding(layer: Layer) -> list[int]:
    padding = _get_margins(layer, "pad")
    if min(padding) < 0:
        raise TritflowError(f"padding: expected non-negative sizes, got {padding}")
    return padding


def _get_window_attributes(layer: Layer) -> dict[str, Any]:
    return {
        "strides": _get_sizes(layer, "stride_height", "stride_width"),
        "dilations": _get_sizes(layer, "dilation_height", "dilation"),
        "pads": _get_padding(layer),
    }


def _apply_operator(
    tensor: SymbolicTensor, layer: Layer, operator: str, *constants: np.ndarray, **attributes: Any
) -> None:
    node = OnnxNode(
        operator, layer.name, (), (), attributes, channels_last=_is_channels_last(layer)
    )
    LAYER_IMPORTERS[operator](tensor, node, *constants)


def _import_dense(tensor: SymbolicTensor, layer: Layer) -> None:
    weights, bias = get_weight_values(layer, "weight"), get_weight_values(layer, "bias")
    _apply_operator(tensor, layer, "Gemm", weights, bias)
    validate_accumulator(tensor, layer)


def _import_convolution(tensor: SymbolicTensor, layer: Layer) -> None:
    kernel = _get_sizes(layer, "filt_height", "filt_width")
    weights = get_weight_values(layer, "weight").reshape(*kernel, -1, layer.get_attr("n_filt"))
    channel_count = tensor.layout.shape[-1 if _is_channels_last(layer) else 1]
    _apply_operator(
        tensor,
        layer,
        "Conv",
        weights.transpose((3, 0, 1, 2) if _is_channels_last(layer) else (3, 2, 0, 1)),
        get_weight_values(layer, "bias"),
        group=channel_count // weights.shape[2],
        **_get_window_attributes(layer),
    )
    validate_accumulator(tensor, layer)


def _import_pool(tensor: SymbolicTensor, layer: Layer) -> None:
    is_max, is_global = layer.get_attr("pool_op") == "Max", "Global" in layer.class_name
    shape = tensor.layout.shape
    feature_map_size = shape[1:-1] if _is_channels_last(layer) else shape[2:]
    kernel = feature_map_size if is_global else _get_sizes(layer, "pool_height", "pool_width")
    if not is_max:
        tensor.require_affine()
        validate_accumulator(tensor, layer, term_count=math.prod(kernel))
    input_range = compute_sum_range(tensor)
    _apply_operator(
        tensor,
        layer,
        "MaxPool" if is_max else "AveragePool",
        kernel_shape=kernel,
        ceil_mode=layer.get_attr("ceil_mode"),
        count_include_pad=layer.get_attr("count_pad"),
        **({} if is_global else _get_window_attributes(layer)),
    )
    if is_global and not layer.get_attr("keepdims"):
        tensor.layout = tensor.layout.reshape(1, -1)
    if is_max:
        validate_accumulator(tensor, layer)
        return
    if has_explicit_types(layer):
        # A mean lies within its inputs' range. Where windows cover different areas, the bounds of
        # the integers are looser than that, and would suggest an overflow.
        ends = [*input_range.flat, *([0] if layer.get_attr("count_pad") else [])]
        _restrict_range(tensor, min(ends), max(ends))
    truncate_quotient(tensor, layer)


def _restrict_range(tensor: SymbolicTensor, low: Fraction | int, high: Fraction | int) -> None:
    bounds = compute_sum_range(tensor)
    if bounds.min() < low or bounds.max() > high:
        tensor.clip(to_exact(low), to_exact(high))


def _import_zero_padding(tensor: SymbolicTensor, layer: Layer) -> None:
    """PyTorch crops by negative padding."""
    margins = _get_margins(layer, "pad")
    _crop_tensor(tensor, layer, [max(-margin, 0) for margin in margins])
    top, left, bottom, right = (max(margin, 0) for margin in margins)
    with view_as_nchw(tensor, _is_channels_last(layer)):
        apply_padding(tensor, (top, left, bottom, right), to_exact(0))


def _import_cropping(tensor: SymbolicTensor, layer: Layer) -> None:
    _crop_tensor(tensor, layer, _get_margins(layer, "crop"))


def _crop_tensor(tensor: SymbolicTensor, layer: Layer, margins: list[int]) -> None:
    top, left, bottom, right = margins
    with view_as_nchw(tensor, _is_channels_last(layer)):
        rows, columns = tensor.layout.shape[2:]
        if min(margins) < 0 or top + bottom >= rows or left + right >= columns:
            raise TritflowError(
                f"cropping: expected non-negative sizes that leave part of {rows} x {columns} "
                f"pixels, got {margins}"
            )
        tensor.layout = tensor.layout[:, :, top : rows - bottom, left : columns - right]


def _import_resize(tensor: SymbolicTensor, layer: Layer) -> None:
    if (algorithm := layer.get_attr("algorithm")) != "nearest":
        raise TritflowError(f"algorithm: expected nearest, got {algorithm}")
    output_shape = require_size_limit(layer.get_output_variable().shape)
    if np.mod(output_shape, input_shape := tensor.layout.shape[1:]).any():
        raise TritflowError(
            f"output shape: expected a multiple of {input_shape}, got {output_shape}"
        )
    for axis, size in enumerate(output_shape, 1):
        tensor.layout = tensor.layout.repeat(size // tensor.layout.shape[axis], axis)


def _import_merge(tensor: SymbolicTensor, layer: Layer, other: SymbolicTensor) -> None:
    if (operation := layer.get_attr("op").lower()) not in _MERGE_FACTORS:
        raise TritflowError(f"op: expected one of {', '.join(_MERGE_FACTORS)}, got {operation}")
    for operand, factor in zip((tensor, other), _MERGE_FACTORS[operation], strict=True):
        operand.apply_affine(to_exact(factor))
    add_tensors(tensor, other)


def _import_concatenation(tensor: SymbolicTensor, layer: Layer, other: SymbolicTensor) -> None:
    if (axis := layer.get_attr("axis")) % tensor.layout.ndim == 0:
        raise TritflowError(f"axis: expected any but the batch axis, got {axis}")
    concatenate_tensors([tensor, other], axis)


def _import_batch_norm(tensor: SymbolicTensor, layer: Layer) -> None:
    constants = get_weight_values(layer, "scale"), get_weight_values(layer, "bias")
    axis = layer.get_attr("axis", None if _is_channels_last(layer) else 1)
    if axis is None:
        tensor.apply_affine(*broadcast_constants(tensor, *constants))
    else:
        tensor.apply_affine(*broadcast_along_axis(tensor, axis, *constants))


def _import_reshape(tensor: SymbolicTensor, layer: Layer) -> None:
    if not _is_channels_last(layer):  # Keras's Flatten moves the channel axis to the end first.
        tensor.layout = np.moveaxis(tensor.layout, 1, -1)
    tensor.layout = tensor.layout.reshape(1, *layer.get_output_variable().shape)


def _import_transpose(tensor: SymbolicTensor, layer: Layer) -> None:
    tensor.layout = tensor.layout[0].transpose(layer.get_attr("perm"))[None]


_IMPORTERS: dict[str, Callable[..., None]] = {
    "Dense": _import_dense,
    **dict.fromkeys(("Conv", "PointwiseConv", "DepthwiseConv"), _import_convolution),
    **dict.fromkeys(("Pooling", "GlobalPooling"), _import_pool),
    "ZeroPadding": _import_zero_padding,
    **dict.fromkeys(("BatchNormalization", "ApplyAlpha"), _import_batch_norm),
    **dict.fromkeys(("Activation", "ParametrizedActivation", "PReLU"), import_activation),
    "Merge": _import_merge,
    "Concatenate": _import_concatenation,
    "Cropping": _import_cropping,
    "Resize": _import_resize,
    "Clone": lambda tensor, layer: None,
    **dict.fromkeys(("Reshape", "Repack"), _import_reshape),
    "Transpose": _import_transpose,
    "TritflowLayer": import_extension_layer,
}
