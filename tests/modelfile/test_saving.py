from dataclasses import replace

import numpy as np
import onnx
import pytest
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.util.cleanup import cleanup_model

from random_graphs import create_random_graph
from random_networks import (
    create_edge_case_networks,
    create_random_network,
    create_reference_like_network,
    create_tiny_network,
)
from tritflow.modelfile import load_model, save_model, to_onnx
from tritflow_common.errors import TritflowError
from tritflow_hw.frames import trial_frames
from tritflow_ir.graph import chain_layers
from tritflow_ir.network import Network
from tritflow_ir.ops import MaxPool, Window
from tritflow_ir.quantiser import InputQuantiser
from tritflow_ir.types import Shape

NETWORKS = create_edge_case_networks() | {
    f"random{seed}": create_random_network(seed) for seed in range(60)
}
NETWORKS |= {f"graph{seed}": create_random_graph(seed) for seed in range(30)}
each_network = pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)


def run_qonnx(model, frames):
    wrapped = ModelWrapper(model)
    tensors = np.moveaxis(frames, 3, 1).astype(np.float32)
    return np.concatenate([execute_onnx(wrapped, {"input": x[None]})["logits"] for x in tensors])


@each_network
def test_loading_gives_the_network_that_was_saved(network, tmp_path):
    save_model(network, tmp_path / "m.onnx")
    loaded = load_model(tmp_path / "m.onnx")
    assert loaded == network
    assert [layer.name for layer in loaded.layers] == [layer.name for layer in network.layers]


@each_network
def test_the_graph_alone_gives_the_same_logits(network, tmp_path):
    model = to_onnx(network)
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "m.onnx")
    loaded, frames = load_model(tmp_path / "m.onnx"), trial_frames(network, 24)
    logits = loaded.real_logits(loaded.run(loaded.quantise(frames)))
    assert np.array_equal(logits, network.run(frames))


def fits_float32(network):
    return all(node.accumulator_bounds.max_magnitudes.max() < 2**24 for node in network.traces)


@pytest.mark.parametrize("name", [name for name in NETWORKS if fits_float32(NETWORKS[name])][::2])
def test_qonnx_executes_the_saved_graph_exactly(name):
    frames = trial_frames(NETWORKS[name], 3)
    assert np.array_equal(run_qonnx(to_onnx(NETWORKS[name]), frames), NETWORKS[name].run(frames))


def test_a_trained_shape_of_network_uses_only_common_operators():
    network = create_reference_like_network(side=24)
    model, frames = to_onnx(network), trial_frames(network, 6)
    onnx.checker.check_model(model)
    common = {"Quant", "Conv", "Mul", "Relu", "GlobalAveragePool", "Flatten", "Gemm"}
    assert {node.op_type for node in model.graph.node} == common
    assert np.array_equal(run_qonnx(model, frames), network.run(frames))


def test_names_units_and_metadata_are_kept(tmp_path):
    network = replace(
        create_tiny_network(),
        quantiser=InputQuantiser(scale=0.1, zero_point=3.0, rounding="HALF_UP"),
        output_scale=(0.1, 0.2, 0.3),
        output_offset=-1.5,
        classes=('<b>"; $x', "saut à pieds", ""),
        metadata={"note": "ünïcode"},
    )
    save_model(network, tmp_path / "m.json")  # onnx would take this ending as a request for JSON.
    loaded = load_model(tmp_path / "m.json")
    assert (loaded, loaded.metadata) == (network, network.metadata)


def test_a_file_edited_by_another_tool_means_what_its_graph_says(tmp_path):
    network = replace(create_tiny_network(), classes=("a", "b", "c"))
    model = cleanup_model(ModelWrapper(to_onnx(network)))
    quantised_bias = model.find_producer(model.get_nodes_by_op_type("Gemm")[0].input[2])
    name = quantised_bias.input[0]
    model.set_initializer(name, model.get_initializer(name) + 7)
    model.save(str(tmp_path / "m.onnx"))
    loaded, frames = load_model(tmp_path / "m.onnx"), trial_frames(network, 8)
    assert np.array_equal(loaded.run(frames), network.run(frames) + 7)
    assert loaded.classes == network.classes


def test_newer_format_is_rejected(tmp_path):
    model = to_onnx(create_tiny_network())
    onnx.helper.set_model_props(model, {"tritflow.format_version": "3"})
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(TritflowError, match="newer Tritflow"):
        load_model(tmp_path / "m.onnx")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("scale", "zero_point"), [(0.25, 240.0), (2.0**-8, 0.0), (4.0, -625.0)])
def test_qonnx_quantises_real_input_the_same_next_to_every_boundary(scale, zero_point, dtype):
    """The scales and zero points are of the kind that training chooses."""
    nudges = np.array([0, 1e-12, -1e-12, 1e-6, -1e-6, 5e-6, -5e-6])[:, None]
    frames = ((np.arange(256) + 0.5 + nudges - zero_point) * scale).astype(dtype)[:, None, :, None]
    network = Network(
        input_shape=Shape(1, 256, 1),
        nodes=chain_layers([MaxPool(name="copy", window=Window((1, 1)))]),
        quantiser=InputQuantiser(scale=scale, zero_point=zero_point),
    )
    actual = network.run(network.quantise(frames))
    np.testing.assert_array_equal(actual, run_qonnx(to_onnx(network), frames))
