"""Labels by time interval, overlapping windows, and the groups that keep them apart."""

import json

import numpy as np
import pytest
import soundfile

from tritflow.data import Preprocessing, load_dataset
from tritflow.data.loading import list_files
from tritflow.data.windows import label_windows
from tritflow.runtime.interval_files import Interval
from tritflow.training.splits import create_fold_masks, create_holdout_mask
from tritflow_common.errors import TritflowError

RATE = 200
OPTIONS = {"size": (8, 8), "seconds": 1, "max_doppler": 100}
FREQUENCIES = {"walk": 50, "fall": -50, "fan": 25}
EVENTS = (Interval(2, 4.5, "walk"), Interval(7, 8, "fall"))


def create_signal(events, duration):
    time = np.arange(round(duration * RATE)) / RATE
    signal = np.random.default_rng(len(events)).normal(0, 1e-3, (len(time), 2)).view(complex)[:, 0]
    for start, end, label in events:
        signal += (
            0.3 * np.exp(2j * np.pi * FREQUENCIES[label] * time) * (time >= start) * (time < end)
        )
    return signal


def write_recording(path, events=EVENTS, duration=10):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, create_signal(events, duration).view(float).reshape(-1, 2), RATE)
    return path


def write_track(path, events=EVENTS):
    path.write_text("".join(f"{start:f}\t{end:f}\t{label}\n" for start, end, label in events))


def read_intervals(source, **options):
    files = list_files(source, Preprocessing().apply_options(**options)).files
    return {file.name: file.intervals for file in files}


LABEL_FILES = {
    "a.txt": "2.000000\t4.500000\twalk\r\n\\\t100.0\t200.0\r\n7.000000\t8.000000\tfall\r\n",
    "a.wav.txt": "\ufeff2,000000\t4,500000\twalk\n7,000000\t8,000000\tfall\n0\t2\tidle\n",
    "a.csv": "start,end,label\n7,8,fall\n2,4.5,walk\n",
    "a_labels.csv": "Night 1;;\nActivity;Start (s);End (s)\nwalk;2;4,5\nfall;7;8\n;;\n",
    "a.events.csv": '2,4.5e0,walk\n7,8,"fall"\n',
    "a.tsv": "onset\tduration\ttrial_type\n2\t2.5\twalk\n7\t1\tfall\n",
    "a.labels.csv": ",start_ms,end_ms,class\n0,2000,4500,walk\n1,7000,8000,fall\n",
    "a_annotations.csv": "start_sample,end_sample,label\n400,900,walk\n1400,1600,fall\n",
    "a_events.csv": "sample_start,sample_count,label\n400,500,walk\n1400,200,fall\n",
    "annotations.csv": "file,Start (samples),n_samples,y\na,400,500,walk\na,1400,200,fall\n",
    "labels.csv": "file,start_time,stop_time,label\na.wav,0:02,0:04.5,walk\na,0:00:07,8,fall\n",
}


@pytest.mark.parametrize("name", LABEL_FILES)
def test_label_file_gives_the_same_intervals_in_every_form(tmp_path, name):
    path = write_recording(tmp_path / "data" / "a.wav")
    (tmp_path / "data" / name).write_bytes(LABEL_FILES[name].encode())
    assert read_intervals(path) == read_intervals(path.parent) == {"a.wav": EVENTS}
    moved = (tmp_path / "data" / name).rename(tmp_path / f"other{name[-4:]}")
    assert read_intervals(path) == {"a.wav": None}
    for source in path, path.parent:
        assert read_intervals(source, labels=moved) == {"a.wav": EVENTS}


@pytest.mark.parametrize(
    ("name", "text"), [("a.txt", "-0.01\t2\twalk\n"), ("a.csv", "start,end,label\n-0.01,2,walk\n")]
)
def test_label_that_starts_before_the_recording_starts_with_it(tmp_path, name, text):
    write_recording(tmp_path / "a.wav")
    (tmp_path / name).write_text(text)
    assert read_intervals(tmp_path) == {"a.wav": (Interval(0, 2, "walk"),)}


@pytest.mark.parametrize("text", ["start_sample,label\n4,a", "start_sample,duration,label\n4,1,a"])
def test_start_sample_needs_an_end_in_samples(tmp_path, text):
    write_recording(tmp_path / "a.wav")
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(TritflowError, match=r"a\.csv: .*both in samples .* got start_sample"):
        read_intervals(tmp_path)


def test_sigmf_annotations_are_labels(tmp_path):
    create_signal(EVENTS, 10).astype("<c8").tofile(tmp_path / "a.sigmf-data")
    fields = {"datatype": "cf32_le", "sample_rate": RATE, "version": "1.2.0", "offset": 1000}
    annotations = [
        {"core:sample_start": 1000, "core:sample_count": 5, "core:comment": "power on"},
        {"core:sample_start": 1400, "core:sample_count": 500, "core:label": "walk"},
        {"core:sample_start": 2400, "core:label": "fall"},
    ]
    metadata = {
        "global": {f"core:{name}": value for name, value in fields.items()},
        "captures": [{"core:sample_start": 1000}, {"core:sample_start": 2600}],
        "annotations": annotations,
    }
    (tmp_path / "a.sigmf-meta").write_text(json.dumps(metadata))
    assert read_intervals(tmp_path) == {"a.sigmf-meta": EVENTS}
    assert load_dataset(tmp_path / "a.sigmf-data", **OPTIONS).classes == ("fall", "walk")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "1\t2\twalk\n", "b.txt": "4\t3\twalk\n"}, "b.txt.*end after the start, 4 s"),
        ({"a.txt": "1\t2\twalk\n", "b.txt": "1\t2\t\n"}, "from 1 s to 2 s has no label"),
        ({"a.txt": "1\t2\twalk\n"}, "b.wav has no labels"),
        ({"a.txt": "400\t900\twalk\n", "b.txt": ""}, "within the recording's 10.0 s"),
        ({"a.txt": "", "b.txt": ""}, "expected a window with a labelled activity"),
        ({"labels.csv": "start,end,label\n1,2,walk"}, "2 possible ones.*column 'file'"),
        ({"labels.csv": "file,start,end,label\nc,1,2,walk"}, "recording named 'c', got 0"),
        ({"labels.csv": "file,start,end,label\na,2024-01-01,2,walk"}, "expected seconds"),
    ],
)
def test_inconsistent_labels_are_rejected(tmp_path, files, message):
    for name in "ab":
        write_recording(tmp_path / f"{name}.wav")
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(TritflowError, match=message):
        load_dataset(tmp_path, **OPTIONS)


def test_window_takes_the_class_that_fills_it():
    events = [Interval(3, 9, "walk"), Interval(9, 12, "fall"), Interval(20, 20, "tap")]
    expected_by_start = {
        **{0: "background", 0.5: "", 1: "walk", 7: "walk", 7.5: "", 8: "fall", 11: "fall"},
        **{11.5: "", 12: "background", 18: "tap", 21: "background"},
    }
    times = np.array([(start, start + 3) for start in expected_by_start])
    assert label_windows(times, events).tolist() == list(expected_by_start.values())


def test_windows_show_their_labels_and_directories_give_groups(tmp_path):
    for person in "ann", "bob":
        for take in "12":
            write_track(write_recording(tmp_path / person / f"{take}.wav").with_suffix(".txt"))
    dataset = load_dataset(tmp_path, **OPTIONS)
    assert dataset.classes == ("fall", "walk")
    assert set(dataset.groups) == {"ann", "bob"}
    peak_rows = dataset.x.sum(axis=2, dtype=int).argmax(axis=1)
    np.testing.assert_array_equal(peak_rows, np.array([5, 1])[dataset.y])
    assert np.diff(dataset.window_start[:5]).max() <= 0.25


def test_unlabelled_motion_is_a_class_and_quiet_time_is_not(tmp_path):
    path = write_recording(tmp_path / "a.wav", [*EVENTS, Interval(11, 15, "fan")], 30)
    write_track(tmp_path / "a.txt")
    dataset = load_dataset(path, **OPTIONS)
    assert dataset.classes == ("background", "fall", "walk")
    starts = dataset.window_start[dataset.y == 0]
    assert 10 <= starts.min() < starts.max() <= 15
    write_track(write_recording(path, EVENTS[1:]).with_suffix(".txt"), EVENTS[1:])
    assert load_dataset(path, **OPTIONS).classes == ("background", "fall")


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("is_saved_first", [False, True])
def test_no_sample_is_on_both_sides_of_a_split_of_one_recording(tmp_path, seed, is_saved_first):
    rng = np.random.default_rng(seed)
    event_count, max_duration = [(2, 60), (30, 3)][seed % 2]
    events, end = [], 0
    for index in range(event_count):
        start = end + rng.choice([0, 0.3, 2])
        end = start + rng.uniform(max_duration / 2, max_duration)
        events.append(Interval(start, end, ["walk", "fall"][index % 2]))
    path = write_recording(tmp_path / "a.wav", events, end + 1)
    write_track(tmp_path / "a.txt", events)
    dataset = load_dataset(path, step=rng.choice([0.125, 0.25, 0.5]), **OPTIONS)
    if is_saved_first:
        dataset.save(tmp_path / "data.npz")
        dataset = load_dataset(tmp_path / "data.npz", independent_frames=True)
    starts = dataset.window_start
    assert np.diff(starts).min() < 1, "the windows must overlap"
    for mask in [*create_fold_masks(dataset), create_holdout_mask(dataset, 0.2)]:
        assert set(dataset.y[mask]) == {0, 1}
        assert np.abs(starts[mask][:, None] - starts[~mask]).min() >= 1 - 1e-6


def test_step_overlaps_the_windows_of_class_directories(tmp_path):
    for label in "walk", "fall":
        write_recording(tmp_path / label / "a.wav", [Interval(0, 40, label)], 40)
    assert len(load_dataset(tmp_path, **OPTIONS)) == 80
    dataset = load_dataset(tmp_path, step=0.25, **OPTIONS)
    assert len(dataset) > 200
    assert len(create_fold_masks(dataset)) == 5
