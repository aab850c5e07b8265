"""What an earlier release wrote still opens with all of its content. Never regenerate these files.

`v1` holds a model with random weights, ten simulated frames, and the part of the model's build that
simulation needs. A new format version adds a directory: `v2` has a model with a skip connection.
"""

import json
import shutil
from pathlib import Path

import onnx
import pytest

from tritflow import modelfile
from tritflow.api.predict import predict
from tritflow.api.report import write_report
from tritflow.api.sim import simulate
from tritflow.data import Preprocessing, load_dataset
from tritflow.modelfile import load_model
from tritflow.modelfile.record import RECORD_KEY, load_recorded_network
from tritflow.runtime import dataset as dataset_module
from tritflow.runtime import preprocessing
from tritflow_hw import manifest
from tritflow_hw.build import Build

STORED_DIRECTORY = Path(__file__).parent


def list_versions(file_name):
    return sorted(path.parent.name for path in STORED_DIRECTORY.glob(f"v*/{file_name}"))


def for_each_version(file_name):
    return pytest.mark.parametrize("stored", list_versions(file_name), indirect=True)


@pytest.fixture
def stored(request, tmp_path):
    return shutil.copytree(STORED_DIRECTORY / request.param, tmp_path / request.param)


@pytest.fixture
def recorded(stored):
    return json.loads((stored / "recorded.json").read_bytes())


def predict_logits(target):
    return [prediction.logits for prediction in predict(target, STORED_DIRECTORY / "v1/data.npz")]


@pytest.mark.parametrize(
    ("module", "file_name"),
    [
        (modelfile, "model.onnx"),
        (dataset_module, "data.npz"),
        (preprocessing, "data.npz"),
        (manifest, "build"),
    ],
)
def test_each_current_version_is_stored(module, file_name):
    assert f"v{module.FORMAT_VERSION}" in list_versions(file_name)


@for_each_version("data.npz")
def test_stored_dataset_loads(stored, recorded):
    dataset = load_dataset(stored / "data.npz")
    assert list(dataset.classes) == recorded["classes"]
    assert dataset.y.tolist() == recorded["labels"]
    assert dataset.groups.tolist() == dataset.fold.tolist() == recorded["groups"]
    assert dataset.simulated
    expected = Preprocessing(size=(8, 8), streaming=False, **recorded["preprocessing"])
    assert dataset.preprocessing == expected


@for_each_version("model.onnx")
def test_stored_model_gives_recorded_logits(stored, recorded):
    network = load_model(stored / "model.onnx")
    assert list(network.classes) == recorded["classes"]
    settings = Preprocessing.from_metadata(network.metadata)
    assert settings == Preprocessing(streaming=False, **recorded["preprocessing"])
    assert predict_logits(network) == recorded["logits"]


@for_each_version("model.onnx")
def test_stored_model_loads_from_its_record(stored):
    """Otherwise the graph would be imported again, with the same logits but other layers."""
    model = onnx.load(stored / "model.onnx")
    (record,) = (entry.value for entry in model.metadata_props if entry.key == RECORD_KEY)
    assert (
        load_recorded_network(model.graph, record).layers
        == load_model(stored / "model.onnx").layers
    )


@for_each_version("build")
def test_stored_build_simulates_and_reports(stored, recorded):
    assert predict_logits(stored / "build") == recorded["logits"]
    result = simulate(stored / "build", stored / "data.npz")
    assert result.layers_compared == len(load_model(stored / "model.onnx").layers)
    page = write_report(stored / "build", stored / "report.html").read_text(encoding="utf-8")
    assert "measured in simulation" in page


@for_each_version("build")
def test_stored_manifest_keeps_every_key(stored):
    content = json.loads((stored / "build/manifest.json").read_bytes())
    manifest_with_defaults = Build.open(stored / "build").manifest
    chain = [{"inputs": [index]} | layer for index, layer in enumerate(content["layers"])]
    assert {key: manifest_with_defaults[key] for key in content} == content | {"layers": chain}
