"""The integer graph that an importer is building."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tritflow.modelfile.symbolic.layout import LayoutError, create_input_metadata
from tritflow_common.errors import TritflowError
from tritflow_ir.graph import Node, infer_node_type
from tritflow_ir.network import Network
from tritflow_ir.ops import Operation, WeightedOperation
from tritflow_ir.passes import optimise_graph
from tritflow_ir.quantiser import InputQuantiser
from tritflow_ir.types import Shape, TensorType

MAX_CHANNELS = 2**14


class GraphBuilder:
    """Collects unfused nodes, with their types.

    `declared` is the quantiser of the input's datatype, used if the graph has none of its own. If
    `is_strict`, an input that would need rearranging raises `LayoutError`.
    """

    def __init__(
        self,
        dims: tuple[int, ...],
        axes: str,
        *,
        is_strict: bool = False,
        declared: InputQuantiser | None = None,
        input_dtype: str = "float64",
    ) -> None:
        self.dims, self.axes, self.is_strict = dims, axes, is_strict
        self.declared, self.input_dtype = declared, input_dtype
        self.quantiser: InputQuantiser | None = None
        self.nodes: list[Node] = []
        self.tensor_types: list[TensorType] = []

    def set_input(self, shape: Shape, quantiser: InputQuantiser) -> None:
        self.quantiser = quantiser
        self.tensor_types[:1] = [TensorType.from_range(shape, quantiser.low, quantiser.high)]

    def add_node(self, layer: Operation, *inputs: int) -> int:
        """Return the index of the node's output tensor."""
        node = Node(layer, inputs)
        output_type = infer_node_type(node, self.tensor_types).output_type
        require_channel_limit(output_type.shape.channels)
        self.nodes.append(node)
        self.tensor_types.append(output_type)
        return len(self.nodes)

    def build_network(self, output: int, **fields: Any) -> Network:
        """Optimise the nodes behind tensor `output`. `fields` are further ones of `Network`."""
        assert self.quantiser
        input_type = self.tensor_types[0]
        return Network(
            input_shape=input_type.shape,
            nodes=optimise_graph(self.nodes[:output], input_type) if output else (),
            quantiser=self.quantiser,
            **fields,
        )


def import_with_axis_orders(
    import_graph: Callable[[GraphBuilder], Network],
    dims: tuple[int, ...],
    axis_orders: Sequence[str],
    **options: Any,
) -> Network:
    """A graph does not say which input axis holds the channels, so use the order that fits it.

    If every order needs a rearrangement, use the one with the minimum weight count.
    `options` are those of `GraphBuilder`.
    """
    errors: list[TritflowError] = []
    networks: list[Network] = []
    for is_strict in True, False:
        errors.clear()
        for axes in axis_orders:
            try:
                network = import_graph(GraphBuilder(dims, axes, is_strict=is_strict, **options))
            except TritflowError as error:
                if is_strict and not isinstance(error, LayoutError):
                    raise
                errors.append(error)
            else:
                metadata = {**network.metadata, **create_input_metadata(dims, axes)}
                networks.append(replace(network, metadata=metadata))
                if is_strict:
                    return networks[0]
    if not networks:
        raise errors[0]
    return min(networks, key=_count_weights)


def _count_weights(network: Network) -> int:
    weighted = (layer for layer in network.layers if isinstance(layer, WeightedOperation))
    return sum(layer.weights.size for layer in weighted)


def require_channel_limit(channel_count: int) -> None:
    if channel_count > MAX_CHANNELS:
        raise TritflowError(f"expected at most {MAX_CHANNELS:,} channels, got {channel_count:,}")
