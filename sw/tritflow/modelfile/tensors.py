"""Conversion between frames and the input tensor of the graph that a network was imported from."""

import math
from collections.abc import Sequence

import numpy as np

from tritflow.modelfile.symbolic.layout import create_input_layout
from tritflow.runtime.preprocessing import INPUT_AXES_KEY
from tritflow_common.errors import TritflowError
from tritflow_ir.network import Network


def convert_to_frames(tensors: np.ndarray, network: Network, dims: Sequence[int]) -> np.ndarray:
    """Return one or more input tensors, each shaped `dims` or flat, as N x H x W x C."""
    size, shape = math.prod(dims), np.shape(tensors)
    expected, actual = ([length for length in each if length != 1] for each in (dims, shape))
    if not any(each in (expected, [size]) for each in (actual, actual[1:])):
        raise TritflowError(f"input: expected shape (N, {', '.join(map(str, dims))}), got {shape}")
    order = np.argsort(_get_input_layout(network, dims), axis=None)
    return np.reshape(tensors, (-1, size))[:, order].reshape(-1, *network.input_shape)


def convert_to_tensors(frames: np.ndarray, network: Network, dims: Sequence[int]) -> np.ndarray:
    return frames.reshape(len(frames), -1)[:, _get_input_layout(network, dims)]


def _get_input_layout(network: Network, dims: Sequence[int]) -> np.ndarray:
    return create_input_layout(tuple(dims), network.metadata.get(INPUT_AXES_KEY, "CHW"))[1][0]
