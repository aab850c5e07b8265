"""Helpers for comparing hls4ml's front ends with their source frameworks."""

import numpy as np

from real_graph import compute_network_outputs
from tritflow.api.hls4ml_graph import from_hls4ml

NARROW_TYPE = "fixed<6,3,RND,SAT>"


def set_precisions(config, input_type="fixed<4,4>", **layer_types):
    """A layer's entry is its result type, or a dict of types. Every other type stays `auto`."""
    input_name = next(iter(config["LayerName"]))
    for name, types in ({input_name: input_type} | layer_types).items():
        entries = types if isinstance(types, dict) else {"result": types}
        config["LayerName"][name]["Precision"].update(entries)
    return config


def round_to_narrow_type(values):
    return np.clip(np.floor(np.asarray(values, np.float64) * 8 + 0.5), -32, 31) / 8


def create_inputs(shape, frame_count=16):
    return np.random.default_rng(1).integers(-8, 8, (frame_count, *shape)).astype(np.float32)


def assert_outputs_match(model, inputs, expected):
    expected = np.reshape(expected, (len(inputs), -1))
    assert len(np.unique(expected, axis=0)) > 1, "the outputs do not depend on the input"
    actual = compute_network_outputs(from_hls4ml(model), inputs)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-4)
