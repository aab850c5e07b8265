"""Event recall, detection delay and false alarms."""

import json

import numpy as np
import pytest
import soundfile

from tritflow.api.compile import compile_model
from tritflow.api.predict import evaluate
from tritflow.cli import main
from tritflow.data import load_dataset
from tritflow.events import EventCounter, debounce_labels
from tritflow.modelfile import save_model
from tritflow.runtime.interval_files import Interval
from tritflow.runtime.preprocessing import METADATA_KEY
from tritflow_common.errors import TritflowError
from tritflow_ir.graph import chain_layers
from tritflow_ir.network import Network
from tritflow_ir.ops import Dense
from tritflow_ir.types import Shape


def test_label_needs_two_consecutive_windows():
    shown = debounce_labels(np.array(list("aab-abb-b--c")), "-")
    assert "".join(shown) == "-aaaaabbbb--"


def count_events(outputs, events):
    counter = EventCounter()
    times = np.arange(1.0, len(outputs) + 1)
    counter.add_recording(times, np.array(list(outputs)), events, lead=1, lag=2)
    return counter


def test_events_are_matched_in_time_and_by_class():
    events = [Interval(2.5, 4, "a"), Interval(10, 11, "a"), Interval(16, 16, "b")]
    counter = count_events("---aaa----bb-aa--b-a", events)
    first, second = counter.compute_score("a"), counter.compute_score("b")
    assert (first.recall, first.median_delay, first.false_alarm_count) == (50, 1.5, 2)
    assert (second.recall, second.max_delay, second.false_alarm_count) == (100, 2, 1)
    assert first.false_alarms_per_hour == 2 * 3600 / 20
    assert counter.compute_score("c").recall is None


def test_constant_output_has_a_false_alarm_between_any_two_events():
    score = count_events("a" * 30, [Interval(5, 6, "a"), Interval(20, 21, "a")]).compute_score("a")
    assert (score.recall, score.false_alarm_count) == (100, 3)


RATE = 200


def write_tones(path, events, duration):
    """A positive Doppler shift is "towards", and a negative one "away"."""
    time = np.arange(duration * RATE) / RATE
    signal = np.random.default_rng(0).normal(0, 1e-3, (len(time), 2)).view(complex)[:, 0]
    for start, end, label in events:
        frequency = 50 if label == "towards" else -50
        signal += 0.3 * np.exp(2j * np.pi * frequency * time) * ((start <= time) & (time < end))
    soundfile.write(path, signal.view(float).reshape(-1, 2), RATE)


def write_track(path, events):
    path.write_text("".join(f"{start}\t{end}\t{label}\n" for start, end, label in events))


@pytest.fixture
def network(tmp_path):
    """The logits are the sums of a frame's upper and lower half."""
    write_tones(tmp_path / "training.wav", [(0, 4, "towards"), (4, 8, "away")], 8)
    dataset = load_dataset(tmp_path / "training.wav", size=8, seconds=1, max_doppler=100)
    weights = np.eye(2, dtype=int).repeat(32, axis=1).reshape(2, 8, 8, 1)
    return Network(
        input_shape=Shape(8, 8, 1),
        nodes=chain_layers([Dense(name="halves", weights=weights, bias=np.zeros(2, int))]),
        classes=("towards", "away"),
        metadata={METADATA_KEY: dataset.preprocessing.to_json()},
    )


@pytest.fixture
def recordings(tmp_path):
    """One "away" is labelled but does not happen, and one "towards" happens without a label."""
    (directory := tmp_path / "test").mkdir()
    events = [(3, 5, "towards"), (10, 12, "away"), (20, 22, "towards")]
    write_tones(directory / "a.wav", events, 24)
    write_track(directory / "a.txt", [*events[:2], (15, 16, "away")])
    write_tones(directory / "quiet.wav", [], 12)
    write_track(directory / "quiet.txt", [])
    return directory


def test_evaluate_reports_events(tmp_path, network, recordings, capsys):
    save_model(network, tmp_path / "model.onnx")
    arguments = tmp_path / "model.onnx", recordings, "--json", tmp_path / "result.json"
    assert main(["evaluate", *map(str, arguments)]) == 0
    result = json.loads((tmp_path / "result.json").read_text())
    towards, away = result["events"]
    assert (towards["recall"], towards["false_alarm_count"]) == (100, 1)
    assert (away["recall"], away["false_alarm_count"]) == (50, 0)
    assert towards["false_alarms_per_hour"] == pytest.approx(100, rel=0.03)
    assert 0.4 < towards["median_delay"] < 1.1, "two steps of half a second"
    assert "false alarms" in capsys.readouterr().out

    quiet = evaluate(network, recordings / "quiet.wav")
    assert (quiet.accuracy, [score.false_alarm_count for score in quiet.events]) == (None, [0, 0])
    write_track(recordings / "quiet.txt", [(1, 2, "fall")])
    with pytest.raises(TritflowError, match=r"quiet\.wav: the model has no class 'fall'"):
        evaluate(network, recordings)


def test_detector_build_has_the_events_of_its_model(tmp_path, network, recordings):
    build = compile_model(network, tmp_path / "build", input="samples", step=0.25)
    result = evaluate(build, recordings)
    assert result.on_rtl
    assert result.events == evaluate(network, recordings, step=0.25).events
    assert result.events != evaluate(network, recordings).events
