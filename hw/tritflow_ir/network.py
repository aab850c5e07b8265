"""The integer model: a graph, with the conversions that the host applies before and after it."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tritflow_common.allocator import retain_freed_memory
from tritflow_common.errors import TritflowError
from tritflow_common.progress import Progress
from tritflow_common.tables import TableText
from tritflow_ir.graph import MAX_MAP_VALUES, Node, TypedNode, infer_node_type, list_consumers
from tritflow_ir.interpreter import evaluate_nodes
from tritflow_ir.ops import Operation
from tritflow_ir.ops.base import require_bit_width, require_equal
from tritflow_ir.quantiser import Constant, InputQuantiser
from tritflow_ir.summary import format_summary
from tritflow_ir.types import Integers, Shape, TensorType

_VALUES_PER_BATCH = 2**19  # A batch's largest feature map stays in the processor's cache.


@dataclass(frozen=True, kw_only=True, repr=False)
class Network:
    """A graph of integer layers. Constructing one checks that it can be computed exactly.

    The logits are the last node's feature map, in row, column, channel order, or in channel, row,
    column order if `channels_first_output`. `integer * output_scale + output_offset` is the
    model's real logit. `metadata` is stored in the model file.
    """

    input_shape: Shape
    nodes: tuple[Node, ...]
    quantiser: InputQuantiser = field(default_factory=InputQuantiser)
    output_scale: Constant = 1.0
    output_offset: Constant = 0.0
    channels_first_output: bool = False
    classes: tuple[str, ...] = ()
    metadata: Mapping[str, str] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        if not self.nodes:
            raise TritflowError("the model has no layers")
        if not 0 < self.input_shape.size <= MAX_MAP_VALUES:
            raise TritflowError(
                f"input_shape: expected 1 to {MAX_MAP_VALUES:,} values, "
                f"got {self.input_shape.size:,}"
            )
        require_equal("class name count", self.output_count, len(self.classes) or self.output_count)
        for layer, consumers in zip(self.layers, list_consumers(self.nodes)[1:-1], strict=False):
            if not consumers:
                raise TritflowError(f"layer '{layer.name}': no layer reads its output")

    def __repr__(self) -> str:
        return (
            f"<Network: input {tuple(map(int, self.input_shape))}, {len(self.nodes)} layers, "
            f"{self.output_count} outputs>"
        )

    def summary(self) -> str:
        """Return a table of the layers: their shapes, bit widths and weights."""
        return TableText(format_summary(self))

    @property
    def layers(self) -> tuple[Operation, ...]:
        return tuple(node.layer for node in self.nodes)

    @property
    def input_type(self) -> TensorType:
        return TensorType.from_range(self.input_shape, self.quantiser.low, self.quantiser.high)

    @cached_property
    def traces(self) -> tuple[TypedNode, ...]:
        """Each node with its shapes and value bounds."""
        tensor_types, typed_nodes = [self.input_type], []
        for node in self.nodes:
            try:
                typed_nodes.append(infer_node_type(node, tensor_types))
                require_bit_width("outputs", typed_nodes[-1].output_bounds)
            except TritflowError as error:
                raise TritflowError(f"layer '{node.layer.name}': {error}") from error
            tensor_types.append(typed_nodes[-1].output_type)
        return tuple(typed_nodes)

    @property
    def output_count(self) -> int:
        return self.traces[-1].output_shape.size

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.classes or tuple(map(str, range(self.output_count)))

    def validate_frames(self, frames: ArrayLike) -> np.ndarray:
        """Return N x H x W (x C) `frames` as N x H x W x C, if they have the input's shape."""
        array = np.asarray(frames)
        frames = array[..., None] if array.ndim == 3 else array
        if frames.shape[1:] != self.input_shape:
            expected = ", ".join(map(str, self.input_shape))
            raise TritflowError(f"frames: expected shape (N, {expected}), got {array.shape}")
        return frames

    def quantise(self, frames: ArrayLike) -> Integers:
        """Convert N x H x W (x C) frames in the data's own units to the input's integers."""
        frames = self.validate_frames(frames)
        if frames.dtype.kind == "f" and np.isnan(frames).any():
            raise TritflowError("frames: expected numbers, got NaN")
        return self.quantiser(frames)

    def maps(self, quantised: Integers, dtype: type = np.int64) -> Iterator[Integers]:
        """Yield each layer's output for a few frames. `np.int32` is as exact, and faster."""
        frames = self.validate_frames(quantised)
        if frames.dtype.kind == "f" and (frames % 1).any():
            raise TritflowError("frames: expected integers, got fractions; call quantise() first")
        widened = frames.astype(np.promote_types(frames.dtype, dtype), copy=False)
        saturated: Integers = self.quantiser.saturate(widened).astype(dtype, copy=False)
        return evaluate_nodes(self.nodes, saturated)

    def run(self, quantised: Integers) -> Integers:
        """Return the integer logits, N x outputs, in working memory that does not grow with N."""
        quantised = self.validate_frames(quantised)
        max_size = max(self.input_shape.size, *(node.output_shape.size for node in self.traces))
        batch_size = max(1, _VALUES_PER_BATCH // max_size)
        logits = np.empty((len(quantised), self.output_count), np.int64)
        retain_freed_memory()
        progress = Progress("Running the integer model", len(quantised), "frames")
        # Its thread would be a measurable part of a call on one small batch.
        with progress if len(quantised) > batch_size else nullcontext():
            for start in range(0, len(quantised), batch_size):
                batch = slice(start, start + batch_size)
                [output] = deque(self.maps(quantised[batch], np.int32), maxlen=1)
                logits[batch] = self.flatten_output(output)
                progress.advance(len(output))
        return logits

    def flatten_output(self, maps: Integers) -> Integers:
        """Return the last layer's feature maps as N x outputs logits."""
        ordered = np.moveaxis(maps, 3, 1) if self.channels_first_output else maps
        return ordered.reshape(len(maps), -1)

    def real_logits(self, logits: Integers) -> np.ndarray:
        return logits * np.asarray(self.output_scale) + np.asarray(self.output_offset)
