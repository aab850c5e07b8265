"""The integer front end on the host: its accuracy, its streaming, and its activity rule."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import lfilter

from front_end_reference import (
    compute_reference_frame,
    create_settings,
    generate_echo,
    generate_noise,
    modulate_chirps,
    write_wav,
)
from radar_networks import create_radar_network
from tritflow import TritflowError, load_dataset, predict, save_model, timeline
from tritflow.cli import main
from tritflow.runtime.chirps import ChirpSettings
from tritflow.runtime.preprocessing import METADATA_KEY, Preprocessing
from tritflow.runtime.recordings import Recording
from tritflow.runtime.sample_scaling import fit_scaling
from tritflow.runtime.spectrogram import compute_windows, create_front_end
from tritflow.runtime.spectrogram_axes import fit_spectrogram_axes
from tritflow_ir.front_end import FrontEndStream

SETTINGS = create_settings(1000, max_doppler=200)
SIGNALS = {
    "full scale": lambda echo, noise: np.rint(32000 * echo + 30 * noise),
    "60 dB under clutter": lambda echo, noise: np.rint(32000 + 20000j + 32 * echo + noise),
    "real volts with an offset": lambda echo, noise: (1e-4 * (echo + noise / 100)).real + 0.1,
    "24-bit counts": lambda echo, noise: np.rint(4e6 * echo + 4e4 * noise),
    "noise of one bit": lambda echo, noise: np.rint(noise),
}


def open_recording(samples, rate):
    chirp = ChirpSettings(samples_per_chirp=samples.shape[1]) if samples.ndim > 1 else None
    is_iq = np.iscomplexobj(samples)
    return Recording(Path(), len(samples), rate, is_iq, samples.__getitem__, chirp=chirp)


def assert_matches_reference(samples, rate, **options):
    recording = open_recording(samples, rate)
    settings = fit_spectrogram_axes(Preprocessing(**options), [recording])
    actual = next(compute_windows(recording, settings)).frame
    expected = compute_reference_frame(create_front_end(settings, rate), samples)
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.999
    assert np.abs(actual - expected).mean() < 1
    return settings


def fit_model_settings(path):
    metadata = load_dataset(path, max_doppler=200).create_metadata()
    return Preprocessing.from_json(metadata[METADATA_KEY])


def list_activity(samples, settings=SETTINGS, rate=1000):
    return [window.active for window in compute_windows(open_recording(samples, rate), settings)]


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize(("rate", "max_doppler"), [(1000, 500), (8000, 200), (44100, 2000)])
def test_frame_matches_float_reference(signal, rate, max_doppler):
    echo = generate_echo(rate, 3, max_doppler)
    samples = SIGNALS[signal](echo, generate_noise(len(echo)))
    assert_matches_reference(samples, rate, max_doppler=max_doppler)


@pytest.mark.parametrize("dynamic_range", [3, 20, 60])
@pytest.mark.parametrize("size", [(17, 40), (128, 20)])
def test_other_sizes_and_ranges_match_float_reference(size, dynamic_range):
    samples = np.rint(9000 * generate_echo(2000, 3, 400) + 20 * generate_noise(6000))
    assert_matches_reference(samples, 2000, size=size, max_doppler=400, dynamic_range=dynamic_range)


def test_bus_frame_matches_float_reference(shared):
    assert_matches_reference(*soundfile.read(shared / "data/recordings/bus.wav"))


@pytest.mark.parametrize("convert", [np.asarray, np.real, np.conj])
def test_range_gate_is_fitted_to_weak_target_beside_clutter(convert):
    chirps = 30 * modulate_chirps(generate_echo(1000, 3, 200), 11.3, 64)
    chirps += 30000 * modulate_chirps(np.ones(3000), 9.5, 64) + generate_noise(chirps.shape)
    first_bin, last_bin = assert_matches_reference(np.rint(convert(chirps)), 1000).range_gate
    assert first_bin <= (64 - 11 if convert is np.conj else 11) <= last_bin < first_bin + 8


def test_high_sample_rate_is_decimated():
    samples = np.cos(2 * np.pi * 50 / 4e5 * np.arange(400_000))
    settings = replace(SETTINGS, iq=False, seconds=1, max_doppler=100, size=(16, 8))
    [window] = compute_windows(open_recording(samples, 4e5), settings)
    assert (window.frame.argmax(axis=0) == 7).all()


def test_stream_is_independent_of_block_lengths_and_history():
    settings = replace(SETTINGS, size=(8, 6), seconds=0.4, chirp_length=5, range_gate=(-1, 2))
    front_end, rng = create_front_end(settings, 1000), np.random.default_rng(0)
    samples = rng.integers(-(2**15), 2**15, (9001, 2), np.int16)
    stream = FrontEndStream(front_end, 4)
    blocks = np.split(samples, np.sort(rng.integers(0, len(samples), 300)))
    frames = np.concatenate([stream.push(block).frames for block in blocks])
    assert len(frames) == 6
    for index, frame in enumerate(frames):
        start = index * 4 * front_end.column_period * 5
        np.testing.assert_array_equal(frame, front_end.run(samples[start:], 1).frames[0])


@pytest.mark.parametrize(
    ("samples", "full_scale", "expected"),
    [
        ([-1, 3 / 32768], 1, [-32768, 3]),
        ([-2048, 5], 2048, [-32768, 80]),
        ([7, 4095], None, [7, 4095]),
        ([0, 65534], None, [-32767, 32767]),
        ([1e-9, 3e-9], 1, [-17592, 17592]),
        ([0.3, 0.3], None, [0, 0]),
    ],
)
def test_samples_become_16_bit_integers(samples, full_scale, expected):
    samples = np.array(samples, float)
    assert fit_scaling([samples], full_scale).quantise(samples).ravel().tolist() == expected


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("amplitude", [0, 0.15, 1, 300, 8000])
def test_silence_and_white_noise_are_inactive(amplitude, streaming):
    samples = np.rint(500 + amplitude * generate_noise(30_000))
    settings = replace(SETTINGS, streaming=streaming)
    assert not any(list_activity(samples, settings))
    assert list_activity(samples[:1200], settings) == [False]  # Padded with silence.


@pytest.mark.parametrize("gain", [1, 100])
def test_weak_target_and_clean_tone_are_active(gain):
    noise = 3 * generate_noise(6000)
    assert all(list_activity(np.rint(gain * (noise + 6 * generate_echo(1000, 6, 200)))))
    assert all(list_activity(np.rint(gain * 30 * np.exp(2j * np.pi * np.arange(6000) / 8))))


@pytest.mark.parametrize("training_amplitude", [300, 20000])
def test_stored_noise_floor_hides_flicker_and_hum(tmp_path, training_amplitude):
    def record(seed, echo_amplitude, seconds=3):
        noise = generate_noise(1000 * seconds, seed=seed)
        flicker = lfilter([2], [1, -0.995], generate_noise(len(noise), seed=seed + 99))
        hum = 5 * np.cos(2 * np.pi * 50 * np.arange(len(noise)) / 1000 + seed)
        echo = generate_echo(1000, seconds, 200, seed=seed)
        echo = echo.conj() if seed % 2 else echo
        return np.rint(noise + flicker + hum + echo_amplitude * echo)

    for seed in range(6):
        write_wav(tmp_path / f"{seed}.wav", record(seed, training_amplitude), 1000)
    fitted = fit_model_settings(tmp_path)
    idle = record(9, 0, 60)
    assert all(list_activity(idle))
    assert not any(list_activity(idle, fitted) + list_activity(5 * idle, fitted))
    assert list_activity(record(9, 15), fitted) == [True]


def test_target_in_every_training_frame_stays_active(tmp_path):
    samples = np.rint(generate_noise(9000) + 30 * np.exp(0.5j * np.arange(9000)))
    assert all(
        list_activity(samples, fit_model_settings(write_wav(tmp_path / "a.wav", samples, 1000)))
    )


def test_predict_reports_no_activity(tmp_path, capsys):
    network = create_radar_network(SETTINGS)
    samples = 20 * generate_noise(18_000)
    samples[6000:12000] += 3000 * generate_echo(1000, 6, 200)
    path = write_wav(tmp_path / "a.wav", samples, 1000)
    first, *_, last = timeline(predict(network, path))
    assert first.label == last.label == "no activity"
    assert 4 < first.end < 6 and 12 < last.start < 14
    assert all(row.active for row in predict(network, path, activity_margin=1))

    frames = load_dataset(path, max_doppler=200).x[2:4]
    frames[0] = 0
    np.save(tmp_path / "frames.npy", frames)
    save_model(network, tmp_path / "model.onnx")
    main(["predict", str(tmp_path / "model.onnx"), str(tmp_path / "frames.npy"), "--json"])
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(row["active"], row["label"] == "no activity") for row in rows] == [
        (False, True),
        (True, False),
    ]
    assert all(
        row.active for row in predict(replace(network, metadata={}), tmp_path / "frames.npy")
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"chirp_length": 8, "range_gate": (1, 2)}, "chirps of 8 samples.* got a continuous wave"),
        ({"dynamic_range": 1}, "--dynamic-range: expected 2 to 1000 dB, got 1"),
        ({"noise_floor": (1.0,)}, "noise_floor: expected 64 rows, got 1"),
    ],
)
def test_invalid_settings_are_rejected(changes, message):
    with pytest.raises(TritflowError, match=message):
        list_activity(generate_noise(3000), replace(SETTINGS, **changes))


@pytest.mark.parametrize("gate", ["5", "9:2", "0:99"])
def test_invalid_range_gate_is_rejected(gate):
    with pytest.raises(TritflowError, match="--range-gate: expected"):
        create_front_end(replace(SETTINGS, chirp_length=16).apply_options(range_gate=gate), 1000)
