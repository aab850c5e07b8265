"""Checks of the shipped driver, which run with the real pynq on the emulated board.

Starting pynq is slow, so one process runs them all, and test_driver.py reads the outcomes.
"""

import contextlib
import importlib
import importlib.util
import json
import pickle
import pkgutil
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path
from unittest import mock

import numpy as np
import pynq
import tritflow_driver
from tritflow_driver import Accelerator, TritflowError

CASES_DIRECTORY = Path(sys.argv[1])
CASES = dict(np.load(CASES_DIRECTORY / "cases.npz"))
FRAMES, INTEGERS = CASES["frames"], CASES["integers"]
DEVICE = pynq.Device.active_device
TIMEOUT = 0.1
RUNTIME_PACKAGE = tritflow_driver._driver.__package__

if np.__version__ >= "2":  # pynq sets an attribute that NumPy 2's arrays made read-only.
    pynq.buffer.PynqBuffer.device = None


@contextlib.contextmanager
def assert_raises_error(expected_message):
    try:
        yield
    except TritflowError as error:
        assert expected_message in str(error), error
    else:
        raise AssertionError(f"no error containing '{expected_message}'")


@contextlib.contextmanager
def copy_driver_directory():
    with tempfile.TemporaryDirectory() as temporary_directory:
        yield shutil.copytree(
            Path(tritflow_driver.__file__).parent, Path(temporary_directory, "copy")
        )


def edit_json(source, target, **changes):
    target.write_text(json.dumps(json.loads(source.read_text()) | changes))


def assert_logits_match(accelerator):
    np.testing.assert_array_equal(accelerator.integer_logits(FRAMES), INTEGERS)


def check_batches_of_any_size():
    for frames_per_transfer in None, 1, 4:
        accelerator = Accelerator(frames_per_transfer=frames_per_transfer)
        for count in 0, 1, 5, 4, 8, len(FRAMES), 1:
            labels, confidences, logits = accelerator.predict(FRAMES[:count])
            np.testing.assert_array_equal(logits, CASES["logits"][:count])
            assert (logits.shape, logits.dtype) == (CASES["logits"][:count].shape, np.float64)
            np.testing.assert_array_equal(labels, CASES["labels"][:count])
            np.testing.assert_allclose(confidences, CASES["confidences"][:count])


def check_arrays_in_any_layout():
    accelerator = Accelerator()
    for frames in FRAMES[..., 0], FRAMES.tolist(), np.asfortranarray(FRAMES), FRAMES.astype(">f8"):
        np.testing.assert_array_equal(accelerator.integer_logits(frames), INTEGERS)
    np.testing.assert_array_equal(accelerator.integer_logits(FRAMES[::-2]), INTEGERS[::-2])
    for frame in FRAMES[3], FRAMES[3, ..., 0]:
        np.testing.assert_array_equal(accelerator.integer_logits(frame), INTEGERS[3:4])
    assert accelerator.predict([]).logits.shape == (0, 3)


def check_invalid_frames_are_rejected():
    accelerator = Accelerator(frames_per_transfer=4)
    with assert_raises_error("expected N x 5 x 7 x 1"):
        accelerator.predict(FRAMES.swapaxes(1, 2))
    with assert_raises_error("real numbers"):
        accelerator.predict(FRAMES.astype(complex))
    late_nan = FRAMES.copy()
    late_nan[-1, 0, 0] = np.nan  # Found while an earlier transfer is in flight.
    with assert_raises_error("NaN"):
        accelerator.predict(late_nan)
    assert_logits_match(accelerator)
    accelerator.close()
    with assert_raises_error("closed"):
        accelerator.predict(FRAMES)


def check_frames_in_other_units_are_rejected():
    unit_interval = np.linspace(0.1, 0.3, FRAMES[0].size).reshape(FRAMES[0].shape)
    np.save(CASES_DIRECTORY / "unit_interval.npy", unit_interval[..., 0])
    accelerator = Accelerator()
    with assert_raises_error(
        "from -60 to 3.75, the model's input range, got values from 0.1 to 0.3"
    ):
        accelerator.predict(unit_interval)
    with assert_raises_error("unit_interval.npy: expected values from -60 to 3.75"):
        list(accelerator.predict_file(CASES_DIRECTORY / "unit_interval.npy"))
    unchecked = Accelerator(check_input=False)
    (prediction,) = unchecked.predict_file(CASES_DIRECTORY / "unit_interval.npy")
    np.testing.assert_array_equal(prediction.logits, unchecked.predict(unit_interval).logits)


def check_each_fault_is_reported_within_timeout_and_recovered():
    accelerator = Accelerator(frames_per_transfer=4, timeout=TIMEOUT)
    for faults, expected_message in {
        "no-tlast": "did not end its logits with TLAST",
        "short-packet": "short packet: expected 12 logits, got 11",
        "long-packet": "receive channel reports an internal error",
        "cut-frame": "dropped a frame",
        "stall": "stopped taking pixels",
        "internal-error": "internal error",
        "slave-error": "send channel reports a slave error",
        "decode-error": "decode error",
        "stall stuck-reset": "stopped taking pixels",
    }.items():
        for fault in faults.split():
            DEVICE.inject(fault)
        start = time.process_time()
        with assert_raises_error(expected_message):
            accelerator.predict(FRAMES)
        assert time.process_time() - start < 3 * TIMEOUT, faults
        assert_logits_match(accelerator)


def check_interrupted_transfer_is_recovered():
    class InterruptingArray(np.ndarray):
        def __getitem__(self, rows):
            if rows.start:
                raise KeyboardInterrupt
            return FRAMES[::-1][rows]

    accelerator = Accelerator(frames_per_transfer=4)
    with contextlib.suppress(KeyboardInterrupt):
        accelerator._stream_frames(FRAMES.view(InterruptingArray), accelerator._quantise_frames)
        raise AssertionError("not interrupted")
    assert_logits_match(accelerator)


def check_mismatched_bitstream_fails_self_test():
    with copy_driver_directory() as directory, assert_raises_error("stale or another model's"):
        shutil.copy(CASES_DIRECTORY / "tritflow.bit", directory)
        Accelerator(directory)
    assert_logits_match(Accelerator())


def check_replaced_overlay_is_detected():
    replaced, _ = Accelerator(), Accelerator()
    with assert_raises_error("another overlay"):
        replaced.predict(FRAMES)


def check_missing_or_stale_bitstream_is_reported():
    with copy_driver_directory() as directory:
        edit_json(directory / "manifest.json", directory / "bitstream.json", fingerprint="0")
        with assert_raises_error("earlier compile"):
            Accelerator(directory)
        (directory / "bitstream.json").unlink()
        (directory / "tritflow.bit").unlink()
        with assert_raises_error("tritflow.bit is missing"):
            Accelerator(directory)


def check_dma_length_limit_is_respected():
    with copy_driver_directory() as directory:
        handoff = directory / "tritflow.hwh"
        handoff.write_text(handoff.read_text().replace('width" VALUE="26"', 'width" VALUE="8"'))
        accelerator = Accelerator(directory)
        assert accelerator.frames_per_transfer < len(FRAMES)
        assert_logits_match(accelerator)


def check_clock_never_exceeds_timed_frequency():
    assert abs(Accelerator().clock_mhz - 100) < 0.01
    with copy_driver_directory() as directory:
        manifest = directory / "manifest.json"
        edit_json(manifest, manifest, clock_mhz=200)
        edit_json(manifest, directory / "bitstream.json", clock_mhz=149)
        assert 135 < Accelerator(directory).clock_mhz == pynq.Clocks.fclk0_mhz <= 149
        edit_json(manifest, directory / "bitstream.json", clock_mhz=160)
        assert 135 < Accelerator(directory).clock_mhz <= 160


def check_cache_is_not_coherent():
    """Without this, the other checks would not notice a missing flush or invalidation."""
    accelerator = Accelerator()
    for name in "flush", "invalidate":
        setattr(DEVICE, name, lambda *arguments: None)
        actual = accelerator.integer_logits(FRAMES)
        delattr(DEVICE, name)
        assert not np.array_equal(actual, INTEGERS), name
        accelerator = Accelerator()


def check_predict_file_uses_shipped_reader():
    accelerator = Accelerator()
    for name in "frame.csv", "frame.npy":
        (prediction,) = accelerator.predict_file(CASES_DIRECTORY / name)
        np.testing.assert_array_equal(prediction.logits, CASES["logits"][:1])
    (prediction,) = accelerator.predict_file(CASES_DIRECTORY / "image.png")
    np.testing.assert_array_equal(prediction.logits, CASES["image_logits"])
    with assert_raises_error("nothing.png"):
        list(accelerator.predict_file(CASES_DIRECTORY / "nothing.png"))


def check_predict_file_reads_matlab_file():
    (prediction,) = Accelerator().predict_file(CASES_DIRECTORY / "frame.mat")
    np.testing.assert_array_equal(prediction.logits, CASES["logits"][:1])


def check_missing_package_is_reported():
    (CASES_DIRECTORY / "any.png").write_bytes(b"PNG")
    with mock.patch.dict(sys.modules, PIL=None), assert_raises_error("needs PIL"):
        sys.modules.pop(f"{RUNTIME_PACKAGE}.images", None)
        list(Accelerator().predict_file(CASES_DIRECTORY / "any.png"))


def check_every_reader_module_imports():
    package = importlib.import_module(RUNTIME_PACKAGE)
    assert "reader.zip" in package.__file__
    for module in pkgutil.walk_packages(package.__path__, f"{RUNTIME_PACKAGE}."):
        if not module.name.endswith("serial_transport"):  # It runs on a host, with pyserial.
            importlib.import_module(module.name)


def check_driver_does_not_shadow_tritflow():
    next(Accelerator().predict_file(CASES_DIRECTORY / "frame.npy"))
    for name in "tritflow", "tritflow_common", "tritflow_ir":
        assert name not in sys.modules and importlib.util.find_spec(name) is None


def check_prediction_can_be_pickled():
    prediction = pickle.loads(pickle.dumps(Accelerator().predict(FRAMES)))
    assert type(prediction) is tritflow_driver.Prediction


def check_manifest_without_optional_keys():
    with copy_driver_directory() as directory:
        manifest = json.loads((directory / "manifest.json").read_text())
        del manifest["input_steps"], manifest["input_dtype"]
        (directory / "manifest.json").write_text(json.dumps(manifest))
        assert_logits_match(Accelerator(directory))


def check_notebook_runs():
    cells = json.loads((CASES_DIRECTORY / "example.ipynb").read_text())["cells"]
    names = {}
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), names)
    assert len(names["labels"]) == 4


def run_check(check):
    try:
        check()
    except Exception:
        return traceback.format_exc()
    return "passed"


outcomes = {
    name: run_check(check) for name, check in list(globals().items()) if name[:6] == "check_"
}
versions = {"pynq": pynq.__version__, "numpy": np.__version__, "python": sys.version}
(CASES_DIRECTORY / "outcomes.json").write_text(json.dumps(outcomes | versions))
