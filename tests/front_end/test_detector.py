"""Builds that take samples: the RTL against the integer model, its timing, and `compile`."""

import json
import math
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from front_end_reference import (
    create_settings,
    generate_echo,
    generate_noise,
    write_wav,
)
from radar_networks import create_radar_network
from random_networks import create_reference_like_network
from tritflow import (
    TritflowError,
    build_bitstream,
    compile_model,
    emulate,
    evaluate,
    load_dataset,
    load_model,
    predict,
    simulate,
)
from tritflow.api.samples import open_detector, verify_sample_input
from tritflow.pretrained import GLASGOW
from tritflow.runtime.activity import fit_activity_thresholds
from tritflow.runtime.preprocessing import METADATA_KEY
from tritflow.runtime.spectrogram import create_front_end
from tritflow_hw.build import ACTIVITY, Build
from tritflow_hw.codegen.build_directory import write_sources
from tritflow_hw.frames import trial_frames
from tritflow_hw.front_end.codegen import FRONT_END_MODULE, generate_front_end_files
from tritflow_hw.front_end.design import FrontEndDesign
from tritflow_hw.processes import run_tool
from tritflow_hw.target.board import load_board
from tritflow_hw.toolchain.discovery import find_tool
from tritflow_hw.toolchain.yosys import synthesise_sources
from tritflow_ir.detector_ports import generate_trial_samples
from tritflow_ir.quantiser import to_constant
from tritflow_sim.activity import write_activity
from tritflow_sim.detector import DetectorStream
from tritflow_sim.detector_verification import verify_detector
from tritflow_sim.traffic import SimulationError

RATE = 400
SETTINGS = create_settings(
    RATE, size=(13, 12), seconds=1, max_doppler=90, noise_floor=(0, 9, *[0] * 9, 4, 1)
)


def generate_scene(seconds):
    """Return I/Q of noise, with targets of either direction that come and go."""
    echo = generate_echo(RATE, seconds, 90)
    envelope = np.cos(np.arange(len(echo)) / RATE)
    echo = np.where(envelope > 0, echo, echo.conj()) * 10 ** (8 * np.abs(envelope) - 4)
    return np.rint(echo + 1000 + 5 * generate_noise(len(echo)))


def to_integers(samples):
    return np.stack([samples.real, samples.imag], axis=1).astype(np.int16)


def create_balanced_network():
    """Each class has its own scale, which the debounced class must apply, and wins somewhere."""
    network = create_radar_network(SETTINGS)
    frames = create_front_end(SETTINGS, RATE).run(to_integers(generate_scene(10)), 2).frames
    logits = network.run(frames)
    scales = 1 / logits.std(axis=0)
    offsets = -scales * logits.mean(axis=0)
    return replace(
        network,
        output_scale=to_constant(np.float32(scales)),
        output_offset=to_constant(np.float32(offsets)),
    )


NETWORK = create_balanced_network()


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    directory = tmp_path_factory.mktemp("detector") / "build"
    return compile_model(NETWORK, directory, input="samples", step=0.2, architecture="dataflow")


def assert_lint_clean(build):
    command = [find_tool("verilator"), "--lint-only", "-Wall", "--top-module", build.host.top]
    run_tool([*command, *build.host.sources], build.folder)


def assert_keeps_up(build, network, samples):
    """At the rate that `compile` accepts, no sample waits and the overrun flag stays low."""
    description = build.typed_manifest.front_end
    interval = math.ceil(
        max(
            description.cycles_per_transform / description.hop / description.samples_per_chirp,
            description.cycles_per_result / 0.9 / description.step_samples,
        )
    )
    output = DetectorStream(build).run_samples(samples, input_pauses=interval - 1)
    assert (np.diff(output.sample_cycles) == interval).all()
    assert len(output.logits) > 4 and not output.status.overrun.any()


def test_rtl_equals_model_on_generated_signals(build):
    assert verify_sample_input(build, NETWORK, [], 0) == 6
    assert_lint_clean(build)


def test_backpressure_loses_nothing_and_raises_overrun(build):
    samples, front_end = to_integers(generate_scene(10)), open_detector(build, NETWORK).front_end
    description = build.typed_manifest.front_end
    expected = front_end.run(samples, description.step_columns)
    pauses = np.zeros((len(expected.frames), 4), int)
    pauses[::20, 1] = 3 * description.cycles_per_transform * front_end.span // front_end.hop
    stream = DetectorStream(build)
    stream.interrupt(samples)  # Both rings are full at the reset.
    actual = stream.run_samples(samples, output_pauses=pauses)
    np.testing.assert_array_equal(actual.frames, expected.frames)
    np.testing.assert_array_equal(actual.logits, NETWORK.run(expected.frames))
    np.testing.assert_array_equal(actual.status.active, expected.active)
    assert actual.status.overrun.all() and len(set(expected.active)) == 2

    classes = np.where(expected.active, NETWORK.real_logits(actual.logits).argmax(axis=1), -1)
    debounced = [-1]
    for previous, current in zip([-1, *classes], classes, strict=False):
        debounced.append(current if current == previous else debounced[-1])
    assert actual.status.class_index.tolist() == debounced[1:]
    assert len(set(debounced)) > 2


def test_samples_at_the_maximum_rate_never_wait(build):
    assert_keeps_up(build, NETWORK, to_integers(generate_scene(6)))


@pytest.mark.parametrize("step", [None, 0.2, 0.3, 1])
def test_predict_on_rtl_equals_model(build, tmp_path, step):
    write_wav(tmp_path / "long.wav", generate_scene(5), RATE)
    write_wav(tmp_path / "short.wav", generate_scene(0.6) / 99, RATE, "FLOAT")
    expected = list(predict(NETWORK, tmp_path, step=step))
    assert list(predict(build, tmp_path, step=step)) == expected
    assert {row.active for row in expected} == {False, True}


def test_predict_rejects_what_the_rtl_cannot_compute(build, tmp_path):
    path = write_wav(tmp_path / "a.wav", generate_scene(5), 2 * RATE)
    with pytest.raises(TritflowError, match="sample rate, 400 Hz, got 800 Hz"):
        list(predict(build, path))
    with pytest.raises(TritflowError, match="front end is fixed"):
        list(predict(build, write_wav(path, generate_scene(2), RATE), dynamic_range=30))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 4e4, "clock_mhz": 1}, r"cannot keep up with 40000 samples .* at least 3\.5 MHz"),
        ({"rate": 100}, "sample rate of at least 180 Hz"),
        ({"rate": 1e6}, "decimate the samples"),
        ({"rate": -1}, "rate: expected a finite number above 0"),
        ({"step": 1}, "step: expected less than a frame"),
        ({"max_dsp": 1}, "needs 2 DSP, and 1 are available"),
        ({"loadable": True}, "expected frames for a loadable build"),
        ({"input": "frames", "step": 0.5}, "step applies only with input samples"),
        ({"input": "chirps"}, "expected frames or samples"),
    ],
)
def test_compile_rejects_infeasible_request(tmp_path, options, message):
    with pytest.raises(TritflowError, match=message):
        compile_model(NETWORK, tmp_path / "build", **{"input": "samples"} | options)
    assert not list(tmp_path.iterdir())


def test_compile_rejects_step_that_classifier_cannot_meet(tmp_path):
    settings = replace(SETTINGS, size=(16, 16), noise_floor=None)
    network = replace(
        create_reference_like_network(side=16), metadata={METADATA_KEY: settings.to_json()}
    )
    options = {"clock_mhz": 0.3, "step": 0.01, "architecture": "sequential"}
    with pytest.raises(TritflowError, match=r"classifier cannot keep up .*raise --step"):
        compile_model(network, tmp_path / "build", input="samples", **options)


def test_compile_rejects_model_without_front_end(tmp_path):
    with pytest.raises(TritflowError, match="trained on recordings"):
        compile_model(replace(NETWORK, metadata={}), tmp_path / "build", input="samples")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rate", "settings", "options"),
    [
        (3000, {"iq": False, "size": (9, 20), "max_doppler": 1500}, {"board": "icebreaker"}),
        (512, {"size": (16, 16), "max_doppler": 128, "dynamic_range": 90}, {"fastest": True}),
        (600, {"size": (5, 4), "dynamic_range": 2.5}, {"architecture": "sequential"}),
        (300, {"chirp_length": 24, "range_gate": (-3, 6)}, {"board": "icebreaker"}),
        (300, {"chirp_length": 32, "range_gate": (1, 16), "iq": False}, {"step": 0.9}),
    ],
)
def test_other_front_ends_equal_model(tmp_path, rate, settings, options):
    settings = create_settings(rate, **{"size": (8, 9), "seconds": 1, "max_doppler": 50} | settings)
    network = create_radar_network(settings, seed=1)
    build = compile_model(network, tmp_path / "build", input="samples", **options)
    front_end = open_detector(build, network).front_end
    sample_count = 6 * build.typed_manifest.front_end.frame_samples
    signals = generate_trial_samples(front_end, sample_count)
    assert verify_detector(build, network, front_end, signals[:, None]) > 15
    assert_keeps_up(build, network, signals[1])
    assert_lint_clean(build)


@pytest.mark.slow
def test_rtl_equals_model_on_bus_recording(tmp_path, shared):
    path = shared / "data/recordings/bus.wav"
    dataset = load_dataset(path)
    network = create_radar_network(fit_activity_thresholds(dataset.preprocessing, dataset.x))
    build = compile_model(network, tmp_path / "build", input="samples")
    front_end = open_detector(build, network).front_end
    samples, _ = soundfile.read(path, dtype="int16", always_2d=True)
    assert verify_detector(build, network, front_end, [[samples]]) > 10


@pytest.mark.slow
def test_sim_and_evaluate_run_recordings_through_the_front_end(build, tmp_path):
    for name, gain in ("a", 1), ("b", 0.5):
        (tmp_path / "data" / name).mkdir(parents=True)
        write_wav(tmp_path / "data" / name / "0.wav", gain * generate_scene(4), RATE)
    assert simulate(build, tmp_path / "data").sample_windows > 30
    assert json.loads((build.folder / "sim.json").read_bytes())["sample_windows"] > 30
    on_rtl, on_model = (evaluate(target, tmp_path / "data") for target in (build, NETWORK))
    assert on_rtl == replace(on_model, on_rtl=True)

    faulty = shutil.copytree(build.folder, tmp_path / "faulty")
    source = faulty / "rtl/tritflow_mantissa_rom.sv"
    source.write_text(re.sub(r"(words\[20\] = 10'd)\d+", r"\g<1>0", source.read_text()))
    with pytest.raises(SimulationError, match="window 0, spectrogram byte"):
        verify_sample_input(Build.open(faulty), NETWORK, [[to_integers(generate_scene(2))]], 0)


@pytest.mark.slow
def test_longest_window_at_8_khz_is_within_area_target(tmp_path):
    front_end = create_front_end(create_settings(8000, max_doppler=86), 8000)
    design = FrontEndDesign(front_end, 8, load_board("pynq-z2").device)
    sources = [
        tmp_path / name for name in write_sources(generate_front_end_files(design), tmp_path)
    ]
    report = synthesise_sources(sources, FRONT_END_MODULE, design.device.family.synthesis_flow)
    assert report.luts <= design.luts <= 600
    assert (report.dsps, report.bram18s) == (2, design.bram18s)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "input_kind"),
    [("pynq-z2", "samples"), ("icebreaker", "samples"), ("icebreaker", "frames")],
)
def test_driver_streams_live_timeline(tmp_path, board, input_kind):
    build = compile_model(NETWORK, tmp_path / "build", board=board, input=input_kind)
    np.save(tmp_path / "scene.npy", generate_scene(4))
    path = write_wav(tmp_path / "scene.wav", generate_scene(4), RATE)
    emulate(build, Path(__file__).with_name("stream_on_board.py"), [str(tmp_path)])
    results = json.loads((tmp_path / "results.json").read_bytes())

    expected = list(predict(NETWORK, path))
    assert results["file"] == [[row.label for row in expected], [row.logits for row in expected]]
    assert [row[:4] for row in results["stream"]] == [
        [row.label, row.active, row.logits, row.start] for row in expected
    ]
    for *_, end, consumed_count in results["stream"]:  # No result waits for a later block.
        assert 0 <= consumed_count - round(end * RATE) < 37
    assert len(results["errors"]) == 3
    assert all(error.startswith("samples: expected") for error in results["errors"])


@pytest.mark.slow
def test_default_preset_fits_up5k_at_two_results_per_second(tmp_path):
    settings = create_settings(8000, max_doppler=200)
    network = replace(load_model(GLASGOW), metadata={METADATA_KEY: settings.to_json()})
    build = compile_model(network, tmp_path / "build", board="icebreaker", input="samples")
    assert build.manifest["front_end"]["results_per_second"] >= 2
    build_bitstream(build)
    assert json.loads((build.folder / "bitstream.json").read_bytes())["slack_ns"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(("board", "wrapper_count"), [("generic", 1), ("icebreaker", 2)])
def test_activity_is_that_of_the_classifier_on_frames(tmp_path, board, wrapper_count):
    build = compile_model(NETWORK, tmp_path, input="samples", board=board, name="radar")
    write_activity(build, trial_frames(NETWORK, 2))
    text = (tmp_path / ACTIVITY).read_text()
    scopes = re.findall(r"^\(INSTANCE (\w+)", text, re.MULTILINE)
    assert scopes[scopes.index("accelerator") + 1 :] == [
        *["detector"] * wrapper_count,
        "classifier",
    ]
    assert build.fingerprint in text
    cycle_count = int(re.search(r"DURATION (\d+)", text)[1]) * build.manifest["clock_mhz"] / 1e6
    assert cycle_count == pytest.approx(2 * build.manifest["cycles_per_frame"], rel=0.01)
