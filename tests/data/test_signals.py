"""Arrays, tables and stereo files that hold samples."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
from scipy.io import savemat

from tritflow.data import Preprocessing, load_dataset
from tritflow.runtime.formats import get_applicable_options, open_file
from tritflow.runtime.frames import read_frames
from tritflow.runtime.spectrogram import DEFAULT_SETTINGS, compute_spectrogram
from tritflow_common.errors import TritflowError

RATE = 1000
TIME = np.arange(3 * RATE) / RATE
IQ = 0.5 * np.exp(2j * np.pi * (30 * TIME + 20 * TIME**2))
SETTINGS = replace(DEFAULT_SETTINGS, max_doppler=200)
MODEL_SHAPE = (64, 64, 1)


def write_columns(path, columns, header=""):
    np.savetxt(path, np.column_stack(columns), "%.6g", ",", header=header, comments="")


def assert_spectrogram(path, samples, **options):
    dataset = load_dataset(path, max_doppler=200, **options)
    assert dataset.preprocessing.iq == np.iscomplexobj(samples)
    expected = compute_spectrogram(samples, RATE, SETTINGS).astype(int)
    np.testing.assert_allclose(dataset.x, expected[None], atol=2)


REAL_WRITERS = {
    "vector.npy": lambda path: np.save(path, IQ.real),
    "counts.npy": lambda path: np.save(path, (32768 + 3e4 * IQ.real[:, None]).astype(np.uint16)),
    "row.mat": lambda path: savemat(path, {"signal": IQ.real, "fs": RATE}),
    "column.csv": lambda path: write_columns(path, [IQ.real]),
    "timed.csv": lambda path: write_columns(path, [TIME, IQ.real], "t,volts"),
    "duplicate.csv": lambda path: write_columns(path, [IQ.real, IQ.real]),
}
IQ_WRITERS = {
    "columns.npy": lambda path: np.save(path, np.column_stack([IQ.real, IQ.imag])),
    "rows.npy": lambda path: np.save(path, [IQ.real, IQ.imag]),
    "pair.mat": lambda path: savemat(path, {"Q": IQ.imag, "I": IQ.real, "t": TIME}),
    "plain.csv": lambda path: write_columns(path, [IQ.real, IQ.imag]),
    "named.csv": lambda path: write_columns(path, [IQ.real, IQ.imag], "In-phase,Quadrature"),
    "swapped.csv": lambda path: write_columns(path, [IQ.imag, IQ.real], "Q (V),I (V)"),
    "seconds.csv": lambda path: write_columns(path, [TIME, IQ.real, IQ.imag], "t,I,Q"),
    "microseconds.csv": lambda path: write_columns(path, [IQ.real, IQ.imag, 1e6 * TIME]),
    "indexed.csv": lambda path: write_columns(path, [range(3000), TIME, IQ.real, IQ.imag]),
}
FILES_THAT_STATE_THE_RATE = ("row.mat", "timed.csv", "seconds.csv")


@pytest.mark.parametrize("name", REAL_WRITERS | IQ_WRITERS)
def test_samples_are_recordings_with_rate_and_rejected_without(tmp_path, name):
    path = tmp_path / name
    (REAL_WRITERS | IQ_WRITERS)[name](path)
    assert_spectrogram(path, IQ if name in IQ_WRITERS else IQ.real, rate=RATE)
    if name in FILES_THAT_STATE_THE_RATE:
        assert_spectrogram(path, IQ if name in IQ_WRITERS else IQ.real)
        return
    for options in ({"size": "64x64"}, {"max_doppler": 200}):
        with pytest.raises(TritflowError, match=r"samples and not a frame.*--rate"):
            load_dataset(path, **options)


@pytest.mark.parametrize(
    ("columns", "header", "message"),
    [
        ([TIME / 2, IQ.real], "", "0.001 s for --rate 1000, got 0.0005"),
        ([TIME + (TIME > 1), IQ.real], "", "jump from 1 to 2.001"),
        ([IQ.real, IQ.imag, IQ.real**2], "", "3 channels"),
        ([IQ.real, IQ.imag], "magnitude,phase", "expected I and Q"),
    ],
)
def test_inconsistent_sample_table_is_rejected(tmp_path, columns, header, message):
    write_columns(tmp_path / "a.csv", columns, header)
    with pytest.raises(TritflowError, match=message):
        load_dataset(tmp_path / "a.csv", rate=RATE)


def test_rate_must_match_stored_sample_rate(tmp_path):
    savemat(tmp_path / "a.mat", {"iq": IQ, "Fs": 2000})
    with pytest.raises(TritflowError, match="Fs is 2000, but --rate is 1000"):
        load_dataset(tmp_path / "a.mat", rate=RATE)


@pytest.mark.parametrize("name", REAL_WRITERS | IQ_WRITERS)
def test_model_rate_applies_only_if_file_confirms_it(tmp_path, name):
    def read_first_frame(model_rate, **options):
        settings = replace(SETTINGS, rate=model_rate, iq=name in IQ_WRITERS)
        [batch] = read_frames(tmp_path / name, settings.apply_options(**options), MODEL_SHAPE)
        return batch.frames[0]

    (REAL_WRITERS | IQ_WRITERS)[name](tmp_path / name)
    expected = read_first_frame(2 * RATE, rate=RATE)
    has_time_stamps = name in ("microseconds.csv", "indexed.csv")
    for model_rate in RATE, 2 * RATE:
        if name in FILES_THAT_STATE_THE_RATE or (has_time_stamps and model_rate == RATE):
            np.testing.assert_array_equal(read_first_frame(model_rate), expected)
        else:
            with pytest.raises(TritflowError, match=f"--rate {model_rate}"):
                read_first_frame(model_rate)


def test_vectors_remain_frames_for_models_that_take_them(tmp_path):
    path, frame = tmp_path / "a.npy", np.random.default_rng(0).random(MODEL_SHAPE)
    np.save(path, frame.ravel())
    [batch] = read_frames(path, replace(SETTINGS, rate=RATE, iq=True), MODEL_SHAPE)
    np.testing.assert_array_equal(batch.frames[0], frame)
    assert load_dataset(path, size="1x64").x.shape == (1, 1, 64)


@pytest.mark.parametrize("gains", [(1, 1), (1, 0), (0, 1), (1, -1), (0.5, 1)])
@pytest.mark.parametrize("noise_level", [0, 3e-5])
def test_mono_source_in_stereo_file_is_one_real_channel(tmp_path, gains, noise_level):
    noise = np.random.default_rng(0).normal(0, noise_level, (len(IQ), 2))
    soundfile.write(tmp_path / "a.wav", np.outer(IQ.real, gains) + noise, RATE)
    assert_spectrogram(tmp_path / "a.wav", IQ.real)


def test_iq_after_long_silence_is_iq(tmp_path):
    samples = np.zeros((400_000, 2))
    samples[9000:12000] = np.column_stack([IQ.real, IQ.imag])
    soundfile.write(tmp_path / "a.wav", samples, RATE)
    recording = open_file(tmp_path / "a.wav", SETTINGS)
    assert recording.iq and not recording.is_constant


@pytest.mark.parametrize("iq", [False, True])
def test_stereo_silence_is_valid_for_any_model(tmp_path, iq):
    soundfile.write(tmp_path / "a.wav", np.zeros((3 * RATE, 2)), RATE)
    [batch] = read_frames(tmp_path / "a.wav", replace(SETTINGS, iq=iq), MODEL_SHAPE)
    assert not batch.frames.any()


def test_short_recordings_are_padded(tmp_path):
    for index, sample_count in enumerate((1000, 3000, 3000)):
        np.save(tmp_path / f"{index}.npy", 5 + IQ[:sample_count])
    dataset = load_dataset(tmp_path, rate=RATE, max_doppler=200)
    assert (len(dataset), dataset.preprocessing.seconds) == (3, 3)
    assert dataset.x[0, :, :18].max(axis=0).min() > 200
    assert not dataset.x[0, :, 26:].any()
    [batch] = read_frames(
        tmp_path / "0.npy", dataset.preprocessing.apply_options(rate=RATE), MODEL_SHAPE
    )
    np.testing.assert_array_equal(batch.frames[0, ..., 0], dataset.x[0])
    assert batch.times.tolist() == [[0, 1]]


def test_applicable_options_follow_file_contents(tmp_path):
    def get_options(name, **settings):
        options = get_applicable_options(open_file(tmp_path / name, Preprocessing(**settings)))
        return options & {"rate", "seconds", "crop", "decimal", "variable", "colormap", "rgb"}

    soundfile.write(tmp_path / "a.wav", IQ.real, RATE)
    write_columns(tmp_path / "a.csv", [IQ.real])
    np.savez(tmp_path / "a.npz", IQ.real.reshape(50, 60))
    assert get_options("a.wav") == {"seconds"}
    assert get_options("a.csv", rate=RATE) == {"rate", "seconds", "decimal"}
    assert get_options("a.csv") == {"crop", "decimal"}
    assert get_options("a.npz", rate=RATE) == {"crop", "variable"}


@pytest.mark.parametrize("shape", [(6, 1024, 2), (100, 6000, 2)])
def test_stack_of_iq_rows_is_not_resized(tmp_path, shape):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=shape))
    with pytest.raises(TritflowError, match="rows of I/Q samples"):
        load_dataset(tmp_path / "a.npy", size=(64, 64))
    assert load_dataset(tmp_path / "a.npy", size=(64, 64), crop=":,:").x.shape == (1, 64, 64, 2)
