"""Keeps every stream of an hls4ml ModelGraph within the element width that Vitis HLS accepts."""

from hls4ml.model import ModelGraph
from hls4ml.model.layers import Layer

from tritflow_common.errors import TritflowError
from tritflow_hw.hls.extension import get_layer_kind
from tritflow_ir.network import Network

# A wider element passes C simulation but stops synthesis (HLS 214-256).
MAX_STREAM_BITS = 4096

# Layers that can write or read a pixel as several beats. The others need one pixel per beat.
_PARTIAL_PIXEL_WRITERS = ("Input", "Dense")
_PARTIAL_PIXEL_READERS = ("Dense", "Repack")
# Layers whose inputs and outputs all have the same number of values per beat.
_ELEMENTWISE_LAYERS = ("Reshape", "requantise", "threshold", "clone", "add")


def split_wide_streams(model: ModelGraph, network: Network) -> None:
    """Spread each pixel that exceeds `MAX_STREAM_BITS` over several beats, in channel order.

    Raises `TritflowError` if the layer at either end of such a stream needs whole pixels.
    """
    for writers in _group_writers(model):
        widest = max(writers, key=_get_value_bits)
        channel_count = widest.get_output_variable().type.n_elem
        value_bits = _get_value_bits(widest)
        if channel_count * value_bits <= MAX_STREAM_BITS:
            continue
        readers = [reader for writer in writers for reader in writer.get_output_nodes()]
        for layers, kinds in (writers, _PARTIAL_PIXEL_WRITERS), (readers, _PARTIAL_PIXEL_READERS):
            for layer in layers:
                if get_layer_kind(layer) not in (*kinds, *_ELEMENTWISE_LAYERS):
                    raise _create_width_error(network, layer, channel_count, value_bits)
        max_lanes = MAX_STREAM_BITS // value_bits
        lane_count = max(lanes for lanes in range(1, max_lanes + 1) if channel_count % lanes == 0)
        for writer in writers:
            for stream in writer.get_variables():
                stream.type.n_elem = lane_count


def _group_writers(model: ModelGraph) -> list[list[Layer]]:
    """Return each set of layers whose outputs must have the same number of values per beat."""
    groups: list[list[Layer]] = []
    for layer in model.get_layers():
        merged = [layer]
        if get_layer_kind(layer) in _ELEMENTWISE_LAYERS:
            sources = [layer.get_input_node(name) for name in layer.inputs]
            for group in [group for group in groups if any(each in group for each in sources)]:
                groups.remove(group)
                merged = group + merged
        groups.append(merged)
    return groups


def _get_value_bits(layer: Layer) -> int:
    """Return the width of one output value. On a top-level port, Vitis pads it to whole bytes."""
    bit_width = layer.get_output_variable().type.precision.width
    is_port = layer.outputs[0] in (*layer.model.inputs, *layer.model.outputs)
    return bit_width + -bit_width % 8 if is_port else bit_width


def _create_width_error(
    network: Network, layer: Layer, channel_count: int, value_bits: int
) -> TritflowError:
    layer_index = int(layer.name.rpartition("_")[2])  # The graph names its layers KIND_INDEX.
    return TritflowError(
        f"layer '{network.layers[layer_index].name}': Vitis HLS accepts stream elements of at most "
        f"{MAX_STREAM_BITS:,} bits, got a pixel of {channel_count:,} channels x {value_bits} bits; "
        "use fewer channels, or `tritflow compile`, which has no such limit"
    )
