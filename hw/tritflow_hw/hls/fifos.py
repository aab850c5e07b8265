"""Sizes the FIFOs of an hls4ml ModelGraph so that no join can deadlock.

Time is the index of the latest input beat of the network. In the schedule built here, every layer
reads and writes each beat as early as it can, so only the FIFOs into a join accumulate beats, and
each is made deep enough for them. Layers block on a fixed sequence of reads and writes, so if one
schedule completes a frame within those depths, every schedule does.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from hls4ml.model import ModelGraph
from hls4ml.model.layers import Layer
from hls4ml.model.types import TensorVariable

from tritflow_hw.hls.extension import get_layer_kind
from tritflow_ir.types import Integers

# A pipelined loop that stalls on an empty input withholds the results of the iterations in flight.
# This bounds their number. A threshold layer may take a further stage for each comparison.
MAX_PIPELINE_DEPTH = 64

_MIN_FIFO_DEPTH = 2
# A chain cannot deadlock at any depth, and up to 16 a FIFO is one shift register per bit.
_CHAIN_FIFO_DEPTH = 16


def size_fifos(model: ModelGraph) -> None:
    write_times: dict[str, Integers] = {}
    for layer in model.get_layers():
        if get_layer_kind(layer) == "Input":
            times = np.arange(_count_beats(layer.get_output_variable()))
        elif get_layer_kind(layer) == "Reshape":  # A flatten shares its input's stream.
            times = write_times[layer.inputs[0]]
        else:
            ready_times = np.max([write_times[name] for name in layer.inputs], axis=0)
            times = _schedule_writes(layer, ready_times)
        write_times |= dict.fromkeys(layer.outputs, times)
        for stream in layer.get_variables():
            if stream.pragma:
                _set_depth(stream, min(stream.pragma[1], _CHAIN_FIFO_DEPTH))
        if len(layer.inputs) > 1:
            for name in layer.inputs:
                # At worst, a join reads a beat in the stage that writes its result.
                depth = _compute_max_occupancy(write_times[name], read_times=times)
                _set_depth(layer.get_input_variable(name), depth)


def _set_depth(stream: TensorVariable, depth: int) -> None:
    stream.pragma = "stream", int(max(depth, _MIN_FIFO_DEPTH))


def _count_beats(stream: TensorVariable) -> int:
    return int(np.prod(stream.shape)) // stream.type.n_elem


def _compute_max_occupancy(write_times: Integers, *, read_times: Integers) -> int:
    """Within one time step, every write is taken to precede every read."""
    read_counts = np.searchsorted(read_times, write_times, side="left")
    return int((np.arange(1, len(write_times) + 1) - read_counts).max())


def _schedule_writes(layer: Layer, ready_times: Integers) -> Integers:
    """Return the time of each output beat, given the time at which each input beat is ready."""
    read_counts = _READ_COUNTERS[get_layer_kind(layer)](layer, len(ready_times))
    pipeline_depth = MAX_PIPELINE_DEPTH + layer.get_attr("constants", {}).get("steps", 0)
    return ready_times[np.minimum(read_counts + pipeline_depth, len(ready_times)) - 1]


def _count_proportional_reads(layer: Layer, input_count: int) -> Integers:
    output_count = _count_beats(layer.get_output_variable())
    return -(-np.arange(1, output_count + 1) * input_count // output_count)


def _count_frame_reads(layer: Layer, input_count: int) -> Integers:
    return np.full(_count_beats(layer.get_output_variable()), input_count)


def _count_window_reads(layer: Layer, input_count: int, *, keys: tuple[str, ...]) -> Integers:
    """`keys` name the kernel's rows and columns, and then the stride's."""
    kernel_rows, kernel_columns, *stride = (_get_size(layer, key) for key in keys)
    rows, columns = _get_output_coordinates(layer)
    last_rows = rows * stride[0] + kernel_rows - 1
    return last_rows * layer.get_input_variable().shape[1] + columns * stride[1] + kernel_columns


def _count_padding_reads(layer: Layer, input_count: int, *, keys: tuple[str, str]) -> Integers:
    """`keys` name the padding at the top and on the left."""
    coordinates = _get_output_coordinates(layer) - [[_get_size(layer, key)] for key in keys]
    sizes = np.array(layer.get_input_variable().shape[:2])[:, None]
    return np.cumsum(((coordinates >= 0) & (coordinates < sizes)).all(axis=0))


def _count_expansion_reads(layer: Layer, input_count: int) -> Integers:
    block = [[_get_size(layer, key)] for key in ("block_rows", "block_columns")]
    return np.cumsum((_get_output_coordinates(layer) % block == 0).all(axis=0))


def _get_output_coordinates(layer: Layer) -> Integers:
    """Return the row and the column of each output beat."""
    return np.indices(layer.get_output_variable().shape[:2]).reshape(2, -1)


def _get_size(layer: Layer, key: str) -> int:
    return int(layer.get_attr("constants", layer.attributes)[key])


# For each kind of layer, the number of input beats that it has read when it writes each output.
_READ_COUNTERS: dict[str, Callable[[Layer, int], Integers]] = {
    **dict.fromkeys(
        ("requantise", "threshold", "multiply", "clone", "add", "concatenate", "slice", "Repack"),
        _count_proportional_reads,
    ),
    **dict.fromkeys(("Dense", "transpose"), _count_frame_reads),
    **dict.fromkeys(
        ("Conv2D", "PointwiseConv2D", "DepthwiseConv2D"),
        partial(
            _count_window_reads, keys=("filt_height", "filt_width", "stride_height", "stride_width")
        ),
    ),
    "pool": partial(
        _count_window_reads, keys=("kernel_rows", "kernel_columns", "stride_rows", "stride_columns")
    ),
    "ZeroPadding2D": partial(_count_padding_reads, keys=("pad_top", "pad_left")),
    "pad": partial(_count_padding_reads, keys=("top", "left")),
    "expand": _count_expansion_reads,
}
