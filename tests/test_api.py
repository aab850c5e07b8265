"""The Python API: what it accepts and shows, and how it rejects an invalid argument."""

from dataclasses import replace

import numpy as np
import pytest

import tritflow
from random_networks import create_tiny_network
from tritflow_hw.frames import trial_frames

NETWORK = create_tiny_network()
FRAMES = np.zeros((2, *NETWORK.input_shape))
DATA = tritflow.Dataset(x=FRAMES, y=[0, 0], classes=["0"])


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: tritflow.compile_model({}, "out"), "a model file .*got dict"),
        (lambda: tritflow.save_model("out", NETWORK), "network: expected a Network"),
        (lambda: tritflow.simulate(NETWORK), "a Build .*got Network"),
        (lambda: tritflow.evaluate({}, DATA), "a model file"),
        (lambda: tritflow.evaluate(NETWORK, FRAMES), "labels: expected one for each frame"),
        (lambda: tritflow.evaluate(NETWORK, [1]), "or a Dataset"),
        (lambda: list(tritflow.predict(NETWORK, DATA)), "files or directories"),
        (lambda: tritflow.write_hls(NETWORK, "out", boad="kv260"), "'boad' is not an option"),
        (lambda: tritflow.simulate(tritflow.compile_model(NETWORK, "b"), size=8), "'size' is not"),
        (lambda: tritflow.simulate("b", seed=-1), "seed: expected .*got -1"),
        (lambda: tritflow.write_report("b", "out"), "output: expected .*html, got out"),
    ],
)
def test_invalid_argument_is_rejected_without_output(call, expected_message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tritflow.TritflowError, match=expected_message):
        call()
    assert not (tmp_path / "out").exists()


def test_compile_model_accepts_fractional_cycles_per_frame(tmp_path):
    build = tritflow.compile_model(NETWORK, tmp_path, cycles_per_frame=1e3 / 3)
    assert build.manifest["cycles_per_frame"] <= 333


def test_networks_and_builds_have_a_short_repr_and_a_summary(tmp_path):
    build = tritflow.compile_model(NETWORK, tmp_path)
    for value in NETWORK, build:
        assert len(repr(value)) < 120 + len(str(tmp_path))
        lines = repr(value.summary()).splitlines()[1 : len(NETWORK.layers) + 1]
        assert [line.split()[0] for line in lines] == [layer.name for layer in NETWORK.layers]


def test_predict_and_evaluate_take_arrays():
    network = replace(NETWORK, classes=tuple("abcdefgh"[: NETWORK.output_count]))
    frames = trial_frames(network, 12)
    indices = network.run(frames).argmax(axis=1)
    names = np.array(network.classes, object)[indices]
    for array in frames, frames[..., 0], np.moveaxis(frames, 3, 1).astype(np.float32):
        predictions = list(tritflow.predict(network, array))
        assert [(result.index, result.file) for result in predictions] == [
            (index, "array") for index in indices
        ]
    for labels in indices, indices.tolist(), names:
        assert tritflow.evaluate(network, frames, labels).accuracy == 100
    with pytest.raises(tritflow.TritflowError, match="labels: expected one for each frame"):
        tritflow.evaluate(network, frames)
    with pytest.raises(tritflow.TritflowError, match=r"^array: "):
        tritflow.evaluate(network, frames, indices[:-1])
