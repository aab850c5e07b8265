"""Operations on several symbolic tensors. Each leaves its result in the first."""

from collections.abc import Sequence

import numpy as np

from tritflow.modelfile.symbolic.layout import is_permutation
from tritflow.modelfile.symbolic.linear import add_aligned_tensor
from tritflow.modelfile.symbolic.normalisation import normalise_layout, prefers_channels_last
from tritflow.modelfile.symbolic.tensor import SymbolicTensor
from tritflow.modelfile.symbolic.values import UNQUANTISED_MESSAGE, Values
from tritflow_common.errors import TritflowError
from tritflow_ir.ops import Concat


def add_tensors(tensor: SymbolicTensor, other: SymbolicTensor) -> None:
    if tensor.layout.shape != other.layout.shape:
        raise TritflowError(
            f"operands: expected equal shapes, got {tensor.layout.shape} and "
            f"{other.layout.shape}; one feature map cannot be broadcast over another"
        )
    if tensor.shape != other.shape or not np.array_equal(tensor.layout, other.layout):
        _normalise_layouts([tensor, other])
    add_aligned_tensor(tensor, other)


def concatenate_tensors(tensors: Sequence[SymbolicTensor], axis: int) -> None:
    """Join the feature maps by channel. Any other `axis` is then only a matter of layout."""
    first = tensors[0]
    if not all(
        each.shape[:2] == first.shape[:2] and is_permutation(each.layout, each.shape)
        for each in tensors
    ):
        _normalise_layouts(tensors)
    if len({each.shape[:2] for each in tensors}) > 1:
        raise TritflowError(
            f"operands: expected equal rows and columns, got shapes "
            f"{[each.layout.shape for each in tensors]}; concatenate along the channels, or use Pad"
        )
    for tensor in tensors:
        tensor.require_integers()
        tensor.merge_addends()
        if tensor.deferred:
            raise TritflowError(UNQUANTISED_MESSAGE)
        tensor.materialise_stages()
    source = first.builder.add_node(Concat(name=first.name), *(each.source for each in tensors))
    *starts, channel_count = np.cumsum([0, *(each.channel_count for each in tensors)]).tolist()
    layouts = [
        each.layout // each.channel_count * channel_count + each.layout % each.channel_count + start
        for each, start in zip(tensors, starts, strict=True)
    ]
    parts = [each.values for each in tensors]
    constants = np.hstack([(part.scale, part.offset, part.floor, part.ceiling) for part in parts])
    first.layout, first.has_input_geometry = np.concatenate(layouts, axis), False
    first.replace_source(source, Values(first.values.source_bounds, (), *constants))


def _normalise_layouts(tensors: Sequence[SymbolicTensor]) -> None:
    channels_last = prefers_channels_last(*tensors)
    for tensor in tensors:
        normalise_layout(tensor, channels_last)
