"""Radars that pause between bursts, and that drop frames."""

from dataclasses import replace

import numpy as np
import pytest

from random_networks import ChainFactory
from raw_recordings import create_samples, write_infineon_directory, write_infineon_gui
from tritflow.api.dataset import dataset_summary
from tritflow.api.predict import evaluate
from tritflow.data import load_dataset
from tritflow.runtime.frames import read_frames
from tritflow.runtime.preprocessing import METADATA_KEY
from tritflow_common.errors import TritflowError

OPTIONS = {"range_gate": "3:5"}
DOPPLER_FREQUENCY = 503.7


def create_moving_target(burst_count, burst_length):
    """Return bursts x 1 x chirps x samples, for chirps at 2 kHz and a burst every 0.1 s."""
    times = 0.1 * np.arange(burst_count)[:, None] + 5e-4 * np.arange(burst_length)
    turns = DOPPLER_FREQUENCY * times[:, None, :, None] + 4 * np.arange(16) / 16
    return np.rint(1000 * np.cos(2 * np.pi * turns))


def measure_spread(dataset):
    """Return the mean number of lit rows in a column of the first frame."""
    frame = dataset.x[0]
    peak_row = frame.sum(axis=1, dtype=int).argmax()
    bin_width = 2 * dataset.preprocessing.max_doppler / len(frame)
    peak_frequency = ((len(frame) - 1) // 2 - peak_row) * bin_width
    assert abs(peak_frequency - DOPPLER_FREQUENCY) < bin_width
    return (frame > 0).sum(axis=0).mean()


@pytest.mark.parametrize(("burst_length", "rows"), [(64, 64), (128, 32), (32, 32)])
def test_transforms_stay_within_bursts_by_default(tmp_path, burst_length, rows):
    path = write_infineon_directory(tmp_path, create_moving_target(70, burst_length))
    options = OPTIONS | {"size": (rows, 32)}
    assert measure_spread(load_dataset(path, **options)) < 8
    assert measure_spread(load_dataset(path, seconds=3, **options)) > 8


@pytest.mark.parametrize(
    ("burst_count", "burst_length", "size"),
    [
        (70, 64, (64, 64)),
        (70, 32, (32, 64)),
        (70, 16, (16, 64)),
        (20, 64, (64, 20)),
        (70, 67, (67, 64)),
        (70, 100, (50, 64)),
    ],
)
def test_default_size_fits_the_bursts(tmp_path, caplog, burst_count, burst_length, size):
    path = write_infineon_directory(tmp_path, create_moving_target(burst_count, burst_length))
    dataset = load_dataset(path, **OPTIONS)
    assert dataset.x.shape[1:] == dataset.preprocessing.size == size
    assert measure_spread(dataset) < 12  # A tone between two bins leaks into up to 11 rows.
    assert np.ptp((dataset.x[0] > 0).sum(axis=0)) <= 2  # No column is a streak.
    assert not caplog.records


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(40, 32)], {"size": "64x64"}, "--size: expected 32x40 .* got 64x64"),
        ([(40, 4)], {}, "8 to 128 rows, got bursts of 4"),
        ([(3, 64)], {}, "at least 4 transforms .* got 3"),
        ([(40, 32), (40, 64)], {}, "expected bursts of 32 at 2000 Hz every 0.1 s.* bursts of 64"),
    ],
)
def test_transforms_that_must_span_pauses_are_rejected(tmp_path, shapes, options, message):
    for index, shape in enumerate(shapes):
        write_infineon_directory(tmp_path / "walk" / str(index), create_moving_target(*shape))
    with pytest.raises(TritflowError, match=f"{message}.*--seconds or --max-doppler"):
        load_dataset(tmp_path, **OPTIONS, **options)
    assert len(load_dataset(tmp_path, max_doppler=1000, size=(8, 8), **OPTIONS))


def test_summary_gives_both_sides_of_a_real_fmcw_band_and_the_gate_in_metres(tmp_path):
    path = write_infineon_directory(tmp_path, create_samples(40, 1, 32, 16, is_complex=False))
    summary = dataset_summary(load_dataset(path, **OPTIONS))
    assert "-1000 to 1000 Hz" in summary
    assert "range gate: bins 3 to 5, 0.0899 to 0.15 m" in summary


# Each window has 8 bursts of 8 chirps, and lasts 1 s.
WINDOW_OPTIONS = OPTIONS | {"size": (8, 8), "seconds": 1, "max_doppler": 1000}


def write_with_dropped_frames(path, frame_count, dropped=()):
    path.parent.mkdir(exist_ok=True)
    numbers = [number for number in range(frame_count) if number not in dropped]
    return write_infineon_gui(path, create_samples(frame_count, 8, 1, 16)[numbers], numbers)


@pytest.mark.parametrize(
    ("dropped", "kept_starts"),
    [([8], [0, 1.5, 2, 2.5, 3]), ([7], [1, 1.5, 2, 2.5, 3]), ([1, 2, 30], [0.5, 1, 1.5, 2, 2.5])],
)
def test_only_windows_with_a_dropped_frame_are_skipped(tmp_path, caplog, dropped, kept_starts):
    path = write_with_dropped_frames(tmp_path / "a.raw.bin", 32, dropped)
    dataset = load_dataset(path, step=0.5, **WINDOW_OPTIONS)
    assert dataset.window_start.tolist() == kept_starts
    assert "skipped 2 of 7 window(s)" in caplog.text
    [batch] = read_frames(path, dataset.preprocessing, (8, 8, 1))
    assert batch.times[:, 0].tolist() == kept_starts
    [complete] = read_frames(write_with_dropped_frames(path, 32), dataset.preprocessing, (8, 8, 1))
    assert np.array_equal(batch.frames, complete.frames[np.isin(complete.times[:, 0], kept_starts)])


def test_recording_with_no_complete_window_is_an_error_unless_its_class_has_another(tmp_path):
    write_with_dropped_frames(tmp_path / "fall" / "a.raw.bin", 8)
    path = write_with_dropped_frames(tmp_path / "walk" / "a.raw.bin", 8, [3])
    with pytest.raises(
        TritflowError, match=r"walk.a\.raw\.bin: expected a window without a dropped"
    ):
        load_dataset(tmp_path, **WINDOW_OPTIONS)
    write_with_dropped_frames(tmp_path / "walk" / "b.raw.bin", 16)
    dataset = load_dataset(tmp_path, **WINDOW_OPTIONS)
    assert dataset.y.tolist() == [0, 1, 1]
    with pytest.raises(TritflowError, match=r"the first at 0\.375 s.*--no-input-check"):
        list(read_frames(path, dataset.preprocessing, (8, 8, 1)))
    unchecked = dataset.preprocessing.apply_options(check_input=False)
    assert len(list(read_frames(path, unchecked, (8, 8, 1)))) == 1


def test_evaluate_accepts_a_label_in_skipped_windows(tmp_path):
    path = write_with_dropped_frames(tmp_path / "a.raw.bin", 48, [33, 40, 46])
    (tmp_path / "a.txt").write_text("1\t2\twalk\n5\t6\tfall\n")
    metadata = {METADATA_KEY: load_dataset(path, **WINDOW_OPTIONS).preprocessing.to_json()}
    network = ChainFactory(0, (8, 8, 1)).dense(2).network()
    network = replace(network, classes=("walk", "fall"), metadata=metadata)
    assert evaluate(network, path).frames > 0
    (tmp_path / "a.txt").write_text("7\t8\tfall\n")
    with pytest.raises(TritflowError, match=r"within the recording's 6\.0 s"):
        evaluate(network, path)


def test_sample_indices_are_rejected_as_labels_of_chirps(tmp_path):
    path = write_with_dropped_frames(tmp_path / "a.raw.bin", 16)
    (tmp_path / "a.csv").write_text("start_sample,end_sample,label\n0,64,walk\n")
    with pytest.raises(TritflowError, match="got sample indices, which are ambiguous"):
        load_dataset(path, **WINDOW_OPTIONS)
