"""Describes a network's layers, for people: in the report, in a notebook and after `compile`."""

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from tritflow_common.tables import format_table
from tritflow_ir.ops import WeightedOperation
from tritflow_ir.types import IntegerType, Shape

if TYPE_CHECKING:
    from tritflow_ir.network import Network


class LayerSummary(NamedTuple):
    """`input_names` is empty if the layer reads only the one before it.

    `weight_format` is "ternary", a width such as "8-bit", or empty if there are no weights.
    """

    name: str
    kind: str
    input_names: tuple[str, ...]
    weight_format: str
    output_shape: Shape


def summarise_layers(network: Network) -> list[LayerSummary]:
    """Return a summary of each layer. Layers that share a name get their index as a suffix."""
    name_counts = Counter(["input", *(layer.name for layer in network.layers)])
    tensor_names = ["input"] + [
        layer.name if name_counts[layer.name] == 1 else f"{layer.name} #{index}"
        for index, layer in enumerate(network.layers)
    ]
    summaries = []
    for index, node in enumerate(network.traces):
        layer, inputs = node.layer, () if node.inputs == (index,) else node.inputs
        summaries.append(
            LayerSummary(
                name=tensor_names[index + 1],
                kind=layer.describe(),
                input_names=tuple(tensor_names[tensor] for tensor in inputs),
                weight_format=_format_weight_type(layer.weight_type)
                if isinstance(layer, WeightedOperation)
                else "",
                output_shape=node.output_shape,
            )
        )
    return summaries


def format_summary(network: Network) -> str:
    """Return a table with a row for each layer."""
    rows = [["layer", "kind", "inputs", "format", "output", "bits", "weights", "zeros"]]
    for summary, node in zip(summarise_layers(network), network.traces, strict=True):
        weights, (low, high) = getattr(node.layer, "weights", None), node.output_bounds
        counts = (
            ["", ""] if weights is None else [f"{weights.size:,}", f"{(weights == 0).mean():.0%}"]
        )
        rows.append(
            [
                summary.name,
                summary.kind,
                ", ".join(summary.input_names),
                summary.weight_format,
                " x ".join(map(str, summary.output_shape)),
                str(IntegerType(int(low.min()), int(high.max())).bit_width),
                *counts,
            ]
        )
    return format_table(rows, left_columns=range(5))


def _format_weight_type(weight_type: IntegerType) -> str:
    return "ternary" if weight_type.max_magnitude <= 1 else f"{weight_type.bit_width}-bit"
