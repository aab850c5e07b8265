"""The Python examples in the manual of release 0.1.0 still run unchanged.

`v1/manual/` has each page's `python` blocks, which are complete, and its `py` blocks, which assume
files or a board. The one `py` block that needs a Dask cluster is not stored.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from tritflow import compile_model, emulate, load_dataset

pytestmark = pytest.mark.slow

RELEASE_DIRECTORY = Path(__file__).with_name("v1")
EXAMPLE_DIRECTORY = RELEASE_DIRECTORY / "manual"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_example(file_name):
    """Run the example in the working directory, and return its standard output."""
    shutil.copyfile(EXAMPLE_DIRECTORY / file_name, "example.py")
    result = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("page", ["api", "arithmetic", "own-data", "own-model", "training"])
def test_complete_examples_run(page):
    run_example(f"{page}.python.txt")


def test_prediction_example_runs():
    shutil.copyfile(RELEASE_DIRECTORY / "model.onnx", "model.onnx")
    shutil.copyfile(RELEASE_DIRECTORY / "data.npz", "radar.npz")
    soundfile.write("night.wav", np.random.default_rng(0).normal(0, 0.1, (80_000, 2)), 8_000)
    accuracy, *activities = run_example("own-data.py.txt").splitlines()
    assert 0 <= float(accuracy) <= 100
    assert activities[0].startswith("0.0 ")


def test_testbench_example_runs():
    compile_model(RELEASE_DIRECTORY / "model.onnx", "build/rtl")
    run_example("verification.py.txt")


def test_driver_examples_run_on_emulated_board(capfd):
    frames = load_dataset(RELEASE_DIRECTORY / "data.npz").x
    np.save("frames.npy", frames)
    Image.fromarray(frames[0].squeeze()).save("walk.png")
    preamble = "import numpy, pynq\nframes = numpy.load('frames.npy')\n"
    Path("example.py").write_text(preamble + (EXAMPLE_DIRECTORY / "boards.py.txt").read_text())
    build = compile_model(RELEASE_DIRECTORY / "model.onnx", "build")
    emulate(build, "example.py")
    output = capfd.readouterr().out
    assert any(name in output for name in build.manifest["classes"])
