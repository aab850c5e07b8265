import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from scipy.io import savemat

from tritflow.data import Preprocessing, load_dataset, simulated_dataset
from tritflow.data.echoes import RATE, WAVELENGTH, simulate_echo
from tritflow.data.motions import Person, Pose
from tritflow.data.simulator import SETTINGS
from tritflow.runtime.frames import read_frames
from tritflow.runtime.spectrogram import compute_spectrogram
from tritflow_common.errors import TritflowError

SHAPE = (64, 64, 1)


def generate_tone(frequency, seconds=3, rate=1000):
    return 0.5 * np.exp(2j * np.pi * frequency * np.arange(seconds * rate) / rate)


def write_iq(path, samples, rate=1000, subtype="FLOAT"):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, np.stack([samples.real, samples.imag], axis=1), rate, subtype)
    return path


def find_brightest_row(frame):
    return frame.mean(axis=1).argmax()


@pytest.mark.parametrize("rate", [400, 1000, 44100])
@pytest.mark.parametrize(("frequency", "row"), [(100, 15), (-50, 39)])
def test_tone_row_is_independent_of_sample_rate(rate, frequency, row):
    frame = compute_spectrogram(generate_tone(frequency, rate=rate) + 3, rate, SETTINGS)
    assert find_brightest_row(frame) == row
    assert np.count_nonzero(frame.any(axis=1)) <= 5


def test_real_signal_band_starts_at_zero_and_silence_is_zero():
    assert find_brightest_row(compute_spectrogram(generate_tone(50).real, 1000, SETTINGS)) == 47
    assert not compute_spectrogram(np.zeros(3000), 1000, SETTINGS).any()


def test_every_container_gives_same_frame(tmp_path):
    samples = simulate_echo("jogging", Person(1.8, 1, 1), np.random.default_rng(0))
    samples /= 1.1 * np.abs(samples).max()
    np.save(tmp_path / "a.npy", samples[:, None])
    savemat(tmp_path / "a.mat", {"iq": samples, "fs": RATE})
    for subtype in ("PCM_16", "PCM_24", "PCM_32", "FLOAT"):
        write_iq(tmp_path / f"{subtype}.WAV", samples, int(RATE), subtype)
    dataset = load_dataset(tmp_path, rate=RATE, max_doppler=200)
    assert dataset.preprocessing == SETTINGS
    assert len(dataset) == 6
    assert np.abs(dataset.x - compute_spectrogram(samples, RATE, SETTINGS).astype(int)).max() <= 1


def test_frames_of_one_recording_are_one_group(tmp_path):
    write_iq(tmp_path / "up/a.wav", generate_tone(101.3, 7))
    write_iq(tmp_path / "down/b.wav", generate_tone(-100, 2))
    dataset = load_dataset(tmp_path)
    assert dataset.preprocessing.seconds == 2
    assert dataset.groups.tolist() == ["down/b.wav"] + ["up/a.wav"] * 3


def test_band_is_fitted_to_chirp_and_ignores_stationary_tone(tmp_path):
    time = np.arange(3 * 44100) / 44100
    noise = np.random.default_rng(0).normal(0, 1e-3, len(time))
    chirp = 0.02 * np.sin(np.pi * 400 * time**2)  # It ends at 1,200 Hz.
    soundfile.write(tmp_path / "a.wav", chirp + 0.5 * np.sin(2e4 * np.pi * time) + noise, 44100)
    dataset = load_dataset(tmp_path / "a.wav")
    assert 1200 < dataset.preprocessing.max_doppler < 2400
    assert np.corrcoef(dataset.x[0].argmax(axis=0), range(64))[0, 1] < -0.99


@pytest.mark.parametrize("rate", [1000, 48_000, 250_000])
def test_band_of_slow_target_is_fitted_at_any_sample_rate(tmp_path, rate):
    time = np.arange(3 * rate) / rate
    noise = np.random.default_rng(0).normal(0, 1e-2, (len(time), 2)).view(complex)[:, 0]
    chirp = 0.2 * np.exp(1j * np.pi * (20 * time + 30 * time**2))  # From 10 to 100 Hz.
    dataset = load_dataset(write_iq(tmp_path / "a.wav", chirp + noise, rate))
    assert 100 < dataset.preprocessing.max_doppler < 200
    assert np.corrcoef(dataset.x[0].argmax(axis=0), range(64))[0, 1] < -0.99


def test_rate_of_less_than_a_sample_per_frame_is_rejected(tmp_path):
    np.save(tmp_path / "a.npy", generate_tone(5))
    with pytest.raises(TritflowError, match=r"expected 2 to .* samples per frame, got 0"):
        load_dataset(tmp_path / "a.npy", rate=1e-30)


def test_bus_recording_is_visible_with_default_settings(shared):
    dataset = load_dataset(shared / "data/recordings/bus.wav")
    frame = dataset.x[1, :-2]  # The lowest rows contain low-frequency noise.
    frequency = (63 - frame.argmax(axis=0)) * dataset.preprocessing.max_doppler / 64
    assert ((frequency > 1250) & (frequency < 1550)).all()
    assert frame.max(axis=0).min() > np.median(frame) + 100


def test_invalid_recordings_are_rejected(tmp_path):
    def assert_rejected(message, name, settings=SETTINGS):
        with pytest.raises(TritflowError, match=f"{name}: .*{message}"):
            list(read_frames(tmp_path / name, settings, SHAPE))

    write_iq(tmp_path / "short.wav", generate_tone(5, 1))
    assert_rejected("not trained on recordings", "short.wav", Preprocessing())
    assert_rejected("cannot resolve 64 rows", "short.wav", replace(SETTINGS, seconds=0.1))
    write_iq(tmp_path / "slow.wav", generate_tone(5, rate=300), 300)
    assert_rejected("at least 400 Hz for --max-doppler 200, got 300", "slow.wav")
    soundfile.write(tmp_path / "mono.wav", generate_tone(5).real, 1000)
    assert_rejected("one channel", "mono.wav")
    soundfile.write(tmp_path / "three.wav", np.zeros((9, 3)), 1000)
    assert_rejected("3 channels", "three.wav")
    soundfile.write(tmp_path / "none.wav", np.zeros(0), 1000)
    assert_rejected("2 samples, got 0", "none.wav")
    np.save(tmp_path / "nan.npy", generate_tone(5) * np.nan)
    assert_rejected("NaN", "nan.npy", SETTINGS.apply_options(rate=RATE))
    assert_rejected("--rate", "nan.npy", replace(SETTINGS, rate=None))
    np.save(tmp_path / "stft.npy", generate_tone(5).reshape(30, 100))
    assert_rejected("must be real", "stft.npy")


def test_frames_with_other_axes_are_rejected(tmp_path):
    load_dataset(write_iq(tmp_path / "a.wav", generate_tone(5)), max_doppler=300).save(
        tmp_path / "a.npz"
    )
    with pytest.raises(TritflowError, match="got --seconds 3 --max-doppler 300"):
        list(read_frames(tmp_path / "a.npz", SETTINGS, SHAPE))


def test_long_recording_is_read_in_bounded_memory(tmp_path):
    path = write_iq(tmp_path / "a.wav", generate_tone(100, 200, 8000), 8000, "PCM_24")
    compute_spectrogram(generate_tone(1), 1000, SETTINGS)  # So that SciPy's import is not counted.
    tracemalloc.start()
    [batch] = read_frames(path, SETTINGS, SHAPE)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    # Half a frame is 32 columns of 45 ms.
    assert batch.times[[0, 1, -1]].tolist() == [[0, 3], [1.44, 4.44], [195.84, 198.84]]
    assert peak < path.stat().st_size / 3


def test_simulated_doppler_shift_matches_speed(monkeypatch):
    def generate_glide(time, person, rng):
        return Pose(forward=2 * (time - time.mean()))

    monkeypatch.setattr("tritflow.data.echoes.ACTIVITIES", {"gliding": (generate_glide,)})
    rng, shifts = np.random.default_rng(0), []
    for _ in range(20):
        spectrum = np.abs(np.fft.fft(simulate_echo("gliding", Person(1.8, 1, 1), rng)))
        shifts.append(np.fft.fftfreq(len(spectrum), 1 / RATE)[spectrum.argmax()])
    max_shift = 2 * 2 / WAVELENGTH
    assert 0.85 * max_shift < max(shifts) <= max_shift
    assert -max_shift <= min(shifts) < 0


def test_simulated_dataset_is_seeded_and_not_trivial(tmp_path):
    dataset = simulated_dataset()
    assert (dataset.x.shape, dataset.x.dtype) == ((800, 64, 64), np.uint8)
    assert dataset.classes == ("jogging", "jumping", "sit-ups", "waving", "other")
    np.testing.assert_array_equal(dataset.x, simulated_dataset(0).x)
    dataset.save(tmp_path / "a.npz")
    assert load_dataset(tmp_path / "a.npz").simulated

    # The nearest frame of another person has the right class often, but far from always.
    pixels = dataset.x.reshape(800, -1).astype(np.float32)
    similarity = np.corrcoef(pixels) - 2 * np.equal.outer(dataset.groups, dataset.groups)
    assert 0.5 < np.mean(dataset.y[similarity.argmax(axis=1)] == dataset.y) < 0.95
