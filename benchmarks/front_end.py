"""Frames are 64 x 64. Area is Yosys's count for `tritflow_front_end` alone, on xc7; the longest
window is that of the narrowest band that is fitted at 8 kHz. Correlations are the lowest over a few
signals, against a float64 SciPy computation of the same steps. Accuracy is that of the `reference`
preset after 20 epochs on simulated people, scored on five others; it is the mean and the range of
three seeds. The detector is the pretrained model behind 8 kHz I/Q, with its host link, placed and
routed on an iCEBreaker. The noise is an hour of white 16-bit I/Q at 8 kHz, through `tritflow
predict` with the same model.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.measurement import Measurement, measure_command
from tests.front_end_reference import (
    compute_reference_frame,
    create_settings,
    generate_echo,
    generate_noise,
    modulate_chirps,
)
from tritflow import build_bitstream, compile_model, load_model, predict, save_model, train
from tritflow.data import Dataset, simulator
from tritflow.data.motions import ACTIVITIES
from tritflow.pretrained import GLASGOW
from tritflow.runtime.chirps import ChirpSettings
from tritflow.runtime.preprocessing import METADATA_KEY
from tritflow.runtime.recordings import Recording
from tritflow.runtime.spectrogram import compute_spectrogram, compute_windows, create_front_end
from tritflow_hw.codegen.build_directory import write_sources
from tritflow_hw.front_end.codegen import FRONT_END_MODULE, generate_front_end_files
from tritflow_hw.front_end.design import FrontEndDesign
from tritflow_hw.target.board import load_board
from tritflow_hw.toolchain.yosys import synthesise_sources

TITLE = "The radar front end"

_RATE = 8000
_SETTINGS = create_settings(_RATE, max_doppler=200)
_FMCW_SETTINGS = create_settings(1000, max_doppler=200, chirp_length=128, range_gate=(5, 25))


def run_benchmark(directory, is_trial):
    network = replace(load_model(GLASGOW), metadata={METADATA_KEY: _SETTINGS.to_json()})
    yield from _measure_correlation()
    yield from _measure_noise(directory, network, 1 if is_trial else 60)
    if not is_trial:
        yield from _measure_area(directory)
        yield from _measure_detector(directory, network)
        yield from _measure_accuracy()


def _measure_correlation():
    def correlate(samples, rate, settings):
        chirp = settings.chirp_length and ChirpSettings(samples_per_chirp=settings.chirp_length)
        settings = replace(settings, iq=np.iscomplexobj(samples))
        recording = Recording(
            Path(), len(samples), rate, settings.iq, samples.__getitem__, chirp=chirp
        )
        actual = next(compute_windows(recording, settings)).frame
        expected = compute_reference_frame(create_front_end(settings, rate), samples)
        return np.corrcoef(actual.ravel(), expected.ravel())[0, 1]

    for name, amplitude, clutter in ("full scale", 32000, 0), ("60 dB under clutter", 32, 32000):
        values = []
        for rate, max_doppler in (1000, 500), (8000, 200), (44100, 2000), (96000, 300):
            echo = amplitude * generate_echo(rate, 3, max_doppler)
            samples = np.rint(echo + clutter + generate_noise(len(echo)))
            settings = replace(_SETTINGS, max_doppler=max_doppler)
            values += [correlate(signal, rate, settings) for signal in (samples, samples.real)]
        chirps = amplitude * modulate_chirps(generate_echo(1000, 3, 200), 11.3, 128)
        chirps += clutter * modulate_chirps(np.ones(3000), 9.5, 128) + generate_noise(chirps.shape)
        values.append(correlate(np.rint(chirps), 1000, _FMCW_SETTINGS))
        yield Measurement(f"Correlation, {name}", 100 * min(values), "%", at_least=99.5)


def _measure_noise(directory, network, minutes):
    model, path, rng = directory / "model.onnx", directory / "noise.wav", np.random.default_rng(0)
    save_model(network, model)
    with soundfile.SoundFile(path, "w", _RATE, 2, "PCM_16") as file:
        for _ in range(minutes):
            file.write(rng.normal(0, 300, (60 * _RATE, 2)).astype(np.int16))
    usage = measure_command("predict", model, path)
    active_count = sum(prediction.active for prediction in predict(network, path))
    yield Measurement("Noise: active windows", active_count, at_most=0)
    yield Measurement("Noise: time", usage.seconds, "s")
    yield Measurement("Noise: peak memory", usage.megabytes, "MB", at_most=500)


def _measure_area(directory):
    device = load_board("pynq-z2").device
    for name, settings, max_luts, max_dsps in (
        ("CW at 8 kHz, 200 Hz band", _SETTINGS, 600, 2),
        ("CW at 8 kHz, longest window", replace(_SETTINGS, max_doppler=86), 600, 2),
        ("FMCW, 128 I/Q samples at 1 kHz", _FMCW_SETTINGS, None, None),
    ):
        design = FrontEndDesign(create_front_end(settings, settings.source_rates[0]), 8, device)
        sources = write_sources(generate_front_end_files(design), directory)
        report = synthesise_sources(
            [directory / source for source in sources],
            FRONT_END_MODULE,
            device.family.synthesis_flow,
        )
        yield Measurement(f"{name}: LUT", report.luts, at_most=max_luts)
        yield Measurement(f"{name}: DSP", report.dsps, at_most=max_dsps)
        yield Measurement(f"{name}: BRAM18", report.bram18s)


def _measure_detector(directory, network):
    build = compile_model(network, directory / "build", board="icebreaker", input="samples")
    build_bitstream(build)
    record = json.loads((build.folder / "bitstream.json").read_bytes())
    rate = build.typed_manifest.front_end.results_per_second
    yield Measurement("UP5K detector: results per second", rate, at_least=2)
    yield Measurement("UP5K detector: slack at 12 MHz", record["slack_ns"], "ns", at_least=0)


def _measure_accuracy():
    settings, classes = simulator.SETTINGS, tuple(ACTIVITIES)
    front_end = create_front_end(settings, simulator.RATE)
    signals, names = [], []
    for samples, events in simulator.simulate_sessions(20, 4, seed=0):
        for event in events:
            start = round(event.start * simulator.RATE)
            signals.append(samples[start : start + round(settings.seconds * simulator.RATE)])
            names.append(event.label)
    labels, split = np.array([classes.index(name) for name in names]), len(signals) * 3 // 4
    for name, frames in (
        ("integer", [compute_spectrogram(s, simulator.RATE, settings) for s in signals]),
        ("float64", [np.rint(compute_reference_frame(front_end, s)) for s in signals]),
    ):
        x, scores = np.array(frames, np.uint8), []
        dataset = Dataset(x=x[:split], y=labels[:split], classes=classes)
        for seed in range(3):
            network = train(dataset, arch="reference", seed=seed, epochs=20, progress=False)
            logits = network.real_logits(network.run(x[split:]))
            scores.append(100 * np.mean(logits.argmax(axis=1) == labels[split:]))
        yield Measurement(f"Accuracy on {name} frames: mean", np.mean(scores), "%")
        yield Measurement(f"Accuracy on {name} frames: range", np.ptp(scores), "%")
