"""Makes a symbolic tensor's source hold its elements in the layout that a consumer needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product

import numpy as np

from tritflow.modelfile.symbolic.exact import (
    Exact,
)
from tritflow.modelfile.symbolic.gather import Gather, plan_gather
from tritflow.modelfile.symbolic.layout import (
    LayoutError,
    create_nchw_layout,
    is_permutation,
    map_to_channels,
    map_to_pixels,
)
from tritflow.modelfile.symbolic.linear import (
    add_convolution,
    apply_dense,
    distribute_over_terms,
    materialise_operand,
)
from tritflow.modelfile.symbolic.tensor import SymbolicTensor
from tritflow_common.errors import TritflowError
from tritflow_ir.network import Network
from tritflow_ir.ops import (
    DepthToSpace,
    Upsample,
)
from tritflow_ir.quantiser import to_constant
from tritflow_ir.types import Integers, Shape

_MAX_UNFOLDED_VALUES = 1024


@contextmanager
def view_as_nchw(tensor: SymbolicTensor, channels_last: bool) -> Iterator[None]:
    """Present a 1-D or channels-last tensor as NCHW, and give the result the same form."""
    if tensor.layout.ndim not in (3, 4) or len(tensor.layout) != 1:
        raise TritflowError(
            f"expected one frame of a 1-D or 2-D feature map, got shape {tensor.layout.shape}"
        )
    is_1d = tensor.layout.ndim == 3
    layout = np.moveaxis(tensor.layout, -1, 1) if channels_last else tensor.layout
    tensor.layout = layout[:, :, None] if is_1d else layout
    yield
    layout = tensor.layout[:, :, 0] if is_1d else tensor.layout
    tensor.layout = np.moveaxis(layout, 1, -1) if channels_last else layout


def broadcast_constants(tensor: SymbolicTensor, *constants: np.ndarray) -> list[Exact]:
    """Return constants that broadcast against the tensor, each as one number per channel.

    Before the input quantiser they may differ by pixel. After it, such a constant makes each
    element of a small tensor a channel of its own.
    """
    try:
        return [map_to_channels(each, tensor.layout, tensor.channel_count) for each in constants]
    except LayoutError:
        if tensor.has_input_geometry and tensor.builder.is_strict:
            raise
        if tensor.is_on_host:
            return [map_to_pixels(each, tensor.layout, tensor.shape) for each in constants]
        if tensor.layout.size > _MAX_UNFOLDED_VALUES and tensor.layout.ndim not in (3, 4):
            raise
    if tensor.layout.size <= _MAX_UNFOLDED_VALUES:
        _unfold_elements(tensor)
    else:
        normalise_layout(tensor, prefers_channels_last(tensor))
    return [map_to_channels(each, tensor.layout, tensor.channel_count) for each in constants]


def prefers_channels_last(*tensors: SymbolicTensor) -> bool:
    """Return whether `normalise_layout` is cheaper with the last axis as the channels."""
    if any(tensor.layout.ndim not in (3, 4) for tensor in tensors):
        return False
    costs = [0, 0]
    for tensor, channels_last in product(tensors, (False, True)):
        with view_as_nchw(tensor, channels_last):
            plan = _plan_nchw_gather(tensor.layout, tensor.shape)
        costs[channels_last] += plan.weight_count * plan.needs_copy + (plan.block != (1, 1))
    return costs[1] < costs[0]


def normalise_layout(tensor: SymbolicTensor, channels_last: bool) -> None:
    """Make the feature map hold exactly the tensor's elements, on the tensor's own axes."""
    if tensor.layout.ndim in (3, 4):
        with view_as_nchw(tensor, channels_last):
            require_nchw(tensor, allow_transposed=False)
    elif tensor.shape[:2] != (1, 1) or not _is_in_order(tensor.layout, tensor.shape):
        _unfold_elements(tensor)


def require_nchw(tensor: SymbolicTensor, *, allow_transposed: bool = True) -> bool:
    """Make the source hold the NCHW tensor; return whether its rows and columns are exchanged."""
    _, channel_count, rows, columns = tensor.layout.shape
    _reshape_input(tensor, Shape(rows, columns, channel_count))
    layouts = [tensor.layout, tensor.layout.swapaxes(2, 3)][: 1 + allow_transposed]
    for transposed, layout in enumerate(layouts):
        if np.array_equal(layout, create_nchw_layout(tensor.shape)):
            return bool(transposed)
    if tensor.has_input_geometry and tensor.builder.is_strict:
        raise LayoutError("the input's axes need rearranging")
    plans = [_plan_nchw_gather(layout, tensor.shape) for layout in layouts]
    is_transposed = plans[-1].weight_count < plans[0].weight_count
    _apply_gather(tensor, plans[is_transposed])
    tensor.layout = tensor.layout.swapaxes(2, 3) if is_transposed else tensor.layout
    return is_transposed


def finish_network(tensor: SymbolicTensor) -> Network:
    """Return the network whose logits are the tensor's elements, in the tensor's order."""

    def is_channels_first() -> bool:
        return np.array_equal(tensor.layout.ravel(), create_nchw_layout(tensor.shape).ravel())

    tensor.name = "logits"
    if not (_is_in_order(tensor.layout, tensor.shape) or is_channels_first()):
        if tensor.layout.size <= _MAX_UNFOLDED_VALUES and is_permutation(
            tensor.layout, tensor.shape
        ):
            _unfold_elements(tensor)  # This also allows a scale for each logit.
        else:
            normalise_layout(tensor, prefers_channels_last(tensor))
    tensor.merge_addends()
    materialise_operand(tensor)
    channels = tensor.layout.ravel() % tensor.channel_count
    return tensor.builder.build_network(
        tensor.source,
        output_scale=to_constant(tensor.values.scale.astype(np.float64)[channels]),
        output_offset=to_constant(tensor.values.offset.astype(np.float64)[channels]),
        channels_first_output=not _is_in_order(tensor.layout, tensor.shape),
    )


def _is_in_order(layout: Integers, shape: Shape) -> bool:
    return np.array_equal(layout.ravel(), np.arange(shape.size))


def _unfold_elements(tensor: SymbolicTensor) -> None:
    """Make each element a channel of its own, in the tensor's order, by a layer that copies."""
    shape, size = tensor.layout.shape, tensor.layout.size
    if size > _MAX_UNFOLDED_VALUES:
        raise LayoutError(
            f"reordering a flattened tensor: expected at most {_MAX_UNFOLDED_VALUES:,} values, "
            f"got {size:,}"
        )
    apply_dense(tensor, np.eye(size))
    tensor.layout = tensor.layout.reshape(shape)


def _plan_nchw_gather(layout: Integers, shape: Shape) -> Gather:
    return plan_gather(np.moveaxis(layout[0], 0, 2), shape)


def _reshape_input(tensor: SymbolicTensor, shape: Shape) -> None:
    """Give the network's input `shape`, if that is the same bytes in the same order."""
    builder = tensor.builder
    if not tensor.is_on_host and (quantiser := builder.quantiser):
        constants = [constant for _, constant in quantiser.list_steps()]
        if any(np.ndim(constant) > 1 for constant in constants):
            return
    elif not tensor.has_exact_values:
        return
    is_input = tensor.owns_source and not builder.nodes
    has_same_sizes = (shape.channels, shape.size) == (tensor.channel_count, tensor.shape.size)
    if is_input and has_same_sizes and np.array_equal(tensor.layout, create_nchw_layout(shape)):
        tensor.shape = shape
        if builder.quantiser:
            builder.set_input(shape, builder.quantiser)


def _apply_gather(tensor: SymbolicTensor, plan: Gather) -> None:
    def expand_term(term: SymbolicTensor) -> None:
        materialise_operand(term)
        affine = np.stack([term.values.scale, term.values.offset])
        kind = Upsample if plan.replicates else DepthToSpace
        term.add_layer(kind(name=term.name, block=plan.block))
        by_position = affine.reshape(2, -1, term.channel_count)
        if (by_position != by_position[:, :1]).any():
            raise TritflowError(
                "channels with different scales become pixels of one channel; "
                "put a quantiser with one scale before this layer"
            )
        term.apply_affine(*by_position[:, 0])

    tensor.layout = create_nchw_layout(tensor.shape)
    if plan.needs_copy:
        add_convolution(tensor, plan.create_weights(), plan.window, depthwise=plan.is_depthwise)
    if plan.block != (1, 1):
        distribute_over_terms(tensor, expand_term)
