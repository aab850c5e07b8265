import dataclasses
import json

import numpy as np
import pytest

from random_networks import create_reference_like_network
from tritflow.data import Preprocessing
from tritflow.driver_files import create_self_test, write_driver_files
from tritflow.modelfile.symbolic.layout import create_input_metadata
from tritflow_hw.deploy import write_board_files
from tritflow_hw.target.board import DEFAULT_BOARD, load_board
from tritflow_ir.graph import chain_layers


def test_board_files_are_deterministic(build, network, tmp_path):
    write_board_files(tmp_path, build.typed_manifest, load_board(DEFAULT_BOARD))
    write_driver_files(tmp_path, network, create_self_test(network, None))
    assert len(list(tmp_path.iterdir())) == 8
    for file in tmp_path.iterdir():
        assert file.read_bytes() == (build.folder / file.name).read_bytes()


@pytest.mark.parametrize(
    "metadata",
    [
        {"tritflow.preprocessing": Preprocessing(size=(16, 16), rgb=True).to_json()},
        create_input_metadata((16, 16, 1), "HWC"),
        create_input_metadata((256,), "W"),
    ],
)
def test_shipped_preprocessing_equals_host_preprocessing(network, tmp_path, metadata):
    network = dataclasses.replace(network, metadata=metadata)
    write_driver_files(tmp_path, network, create_self_test(network, None))
    shipped = json.loads((tmp_path / "preprocessing.json").read_text())
    assert Preprocessing.from_metadata(shipped) == Preprocessing.from_metadata(metadata)


def test_self_test_detects_one_changed_weight(tmp_path):
    network = create_reference_like_network(0, side=16, widths=(4, 6, 6))
    write_driver_files(tmp_path, network, create_self_test(network, None))
    test_vectors = np.load(tmp_path / "selftest.npz")
    assert np.array_equal(network.run(test_vectors["frames"]), test_vectors["logits"])
    rng, detections = np.random.default_rng(0), []
    for index, layer in enumerate(network.layers):
        for _ in range(10 if hasattr(layer, "weights") else 0):
            weights = layer.weights.copy()
            weight_index = rng.integers(weights.size)
            weights.flat[weight_index] = 0 if weights.flat[weight_index] else 1
            layers = list(network.layers)
            layers[index] = dataclasses.replace(layer, weights=weights)
            mutated = dataclasses.replace(network, nodes=chain_layers(layers))
            detections.append(
                not np.array_equal(mutated.run(test_vectors["frames"]), test_vectors["logits"])
            )
    assert np.mean(detections) >= 0.9  # A weight on a dead channel changes no logit at all.
