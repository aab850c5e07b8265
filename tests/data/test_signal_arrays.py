"""Chirps and samples in arrays and tables."""

import numpy as np
import pytest
from scipy.io import savemat

from raw_recordings import assert_samples, create_samples, open_recording
from tritflow_common.errors import TritflowError

CHIRPS = create_samples(40, 24)
MATLAB_CELLS = [[f"{value.real:g}{value.imag:+g}i" for value in row] for row in CHIRPS]
CHIRP_WRITERS = {
    "rows.npy": lambda path: np.save(path, CHIRPS),
    "columns.npy": lambda path: np.save(path, CHIRPS.T),
    "pairs.npy": lambda path: np.save(path, np.stack([CHIRPS.real, CHIRPS.imag], -1).astype("i2")),
    "columns.mat": lambda path: savemat(path, {"beat": CHIRPS.T}),
    "pair.mat": lambda path: savemat(path, {"I": CHIRPS.real, "Q": CHIRPS.imag}),
    "stream.npz": lambda path: np.savez(path, beat=CHIRPS.ravel(), fs=48000),
    "numpy.csv": lambda path: np.savetxt(path, CHIRPS, delimiter=","),
    "matlab.csv": lambda path: np.savetxt(path, MATLAB_CELLS, "%s", ","),
    "real.csv": lambda path: np.savetxt(path, CHIRPS.real, "%d", ";"),
}


@pytest.mark.parametrize("name", CHIRP_WRITERS)
def test_chirp_matrix_in_either_orientation(tmp_path, name):
    CHIRP_WRITERS[name](tmp_path / name)
    recording = open_recording(tmp_path / name, samples_per_chirp=24, chirp_rate=500)
    assert_samples(recording, CHIRPS.real if name == "real.csv" else CHIRPS)
    assert recording.rate == 500


@pytest.mark.parametrize("header", ["", "0,1,2\n", "a,b,c\n"])
def test_complex_table_keeps_a_real_first_row(tmp_path, header):
    (tmp_path / "a.csv").write_text(f"{header}4,5,6\n1+2I,3,-4.5e1-1i\n")
    recording = open_recording(tmp_path / "a.csv", samples_per_chirp=3, chirp_rate=1)
    assert recording.read(slice(None)).tolist() == [[4, 5, 6], [1 + 2j, 3, -45 - 1j]]


def test_chirp_matrix_takes_its_settings_from_the_file_or_asks_for_them(tmp_path):
    path = tmp_path / "a.mat"
    savemat(path, {"beat": CHIRPS.T, "radar": {"PRF": 500, "NTS": 24, "Bw": 4e8, "fs": 1e5}})
    recording = open_recording(path)
    assert_samples(recording, CHIRPS)
    assert (recording.rate, recording.chirp.bandwidth, recording.chirp.adc_rate) == (500, 4e8, 1e5)
    with pytest.raises(TritflowError, match=r"radar\.PRF is 500, but --chirp-rate is 100"):
        open_recording(path, chirp_rate=100)
    savemat(path, {"beat": CHIRPS.T})
    for options, message in (
        ({}, "--samples-per-chirp and --chirp-rate"),
        ({"chirp_rate": 500}, "rows or its columns.*--samples-per-chirp"),
        ({"samples_per_chirp": 24}, "--chirp-rate: expected"),
        ({"samples_per_chirp": 25, "chirp_rate": 500}, "one axis of length 25, got 24 x 40"),
    ):
        with pytest.raises(TritflowError, match=message):
            open_recording(path, **options)


@pytest.mark.parametrize(
    ("header", "row_format"),
    [
        ("Sample rate: 2 kHz\nI,Q", "{i},{q}"),
        ("# fs = 2000", "{i},{q}"),
        ("Sampling frequency (Hz);2000\nI;Q", "{i};{q}"),
        ("time,I,Q", "{s},{i},{q}"),
        ("I,Q,Time (ms)", "{i},{q},{ms}"),
        ("t_s,signal", "{s},{i}{q:+}i"),
    ],
)
def test_table_states_its_sample_rate(tmp_path, header, row_format):
    samples = create_samples(100)
    rows = [
        row_format.format(i=value.real, q=value.imag, s=index / 2000, ms=index / 2)
        for index, value in enumerate(samples.tolist())
    ]
    (tmp_path / "a.csv").write_text("\n".join([header, *rows]))
    recording = open_recording(tmp_path / "a.csv")
    assert_samples(recording, samples)
    assert recording.rate == 2000
