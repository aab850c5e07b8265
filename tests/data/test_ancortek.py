"""The text files of the Ancortek radar that recorded the Glasgow data set."""

import numpy as np
import pytest

from raw_recordings import assert_samples, create_samples, open_recording
from tritflow.data import Preprocessing, load_dataset
from tritflow.runtime.frames import read_frames
from tritflow_common.errors import TritflowError


def write_ancortek(path, samples, bandwidth=4e8, number_format="{:.0f}{:+.0f}i", newline="\r\n"):
    header = ["5800000000", "1.000000", str(samples.shape[1]), f"{bandwidth:g}"]
    lines = [number_format.format(value.real, value.imag) for value in samples.ravel().tolist()]
    path.write_bytes(newline.join([*header, *lines, ""]).encode())
    return path


@pytest.mark.parametrize("number_format", ["{:.0f}{:+.0f}i", "{:.5e}{:+.5e}i", " {:.1f}{:+.1f}j "])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n\n"])
def test_glasgow_file_gives_chirps_and_their_settings(tmp_path, number_format, newline):
    samples = create_samples(20, 16)
    recording = open_recording(
        write_ancortek(tmp_path / "1P01A01R01.dat", samples, 4e8, number_format, newline)
    )
    assert_samples(recording, samples)
    assert (recording.rate, recording.chirp.adc_rate) == (1000, 16000)
    assert (recording.chirp.bandwidth, recording.chirp.carrier_frequency) == (4e8, 5.8e9)


def test_glasgow_file_without_bandwidth_is_cw_and_spans_blocks(tmp_path):
    samples = create_samples(1000, 128)
    recording = open_recording(write_ancortek(tmp_path / "a.dat", samples, 0))
    assert (recording.rate, recording.chirp) == (128000, None)
    assert_samples(recording, samples.ravel())
    np.testing.assert_array_equal(
        recording.read(slice(40000, 100000)), samples.ravel()[40000:100000]
    )


@pytest.mark.parametrize("line", ["12 34", "1,5+2i", "error"])
def test_glasgow_file_rejects_a_line_that_is_not_one_number(tmp_path, line):
    path = write_ancortek(tmp_path / "a.dat", create_samples(20, 16))
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:40], line, *lines[41:]]))
    with pytest.raises(TritflowError, match=f"one number on each line, got '{line[:2]}"):
        open_recording(path).read(slice(None))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b"4e+08", b"1e+09", "bandwidth, 0.4 GHz, got 1 GHz"), (b"58", b"240", "5.8 GHz, got 24 GHz")],
)
def test_model_rejects_another_sweep_than_its_training_data_s(tmp_path, old, new, message):
    path = write_ancortek(tmp_path / "a.dat", create_samples(200, 8))
    stored = Preprocessing.from_json(load_dataset(path, size=(8, 8)).preprocessing.to_json())
    assert list(read_frames(path, stored, (8, 8, 1)))
    other = tmp_path / "b.dat"
    other.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(TritflowError, match=message):
        list(read_frames(other, stored, (8, 8, 1)))
    assert list(read_frames(other, stored.apply_options(check_input=False), (8, 8, 1)))
    assert len(load_dataset(tmp_path, size=(8, 8))) == 2
