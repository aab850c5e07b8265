"""The shipped driver, on the real pynq package and the emulated board."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from scipy.special import expit, softmax

from random_networks import BIPOLAR, SIGNED_BYTES, ChainFactory
from tritflow.api.compile import compile_model
from tritflow.api.emulate import emulate
from tritflow.cli import main
from tritflow.modelfile import load_model
from tritflow_ir.quantiser import InputQuantiser
from tritflow_sim.emulator.environment import RELEASES, get_pynq_python
from tritflow_sim.emulator.launch import write_emulated_bitstream

ON_BOARD = Path(__file__).with_name("on_board.py")
CHECKS = re.findall(r"(?m)^def (check_\w+)", ON_BOARD.read_text())


def write_cases(directory, network, build, other_build):
    rng = np.random.default_rng(0)
    frames = rng.uniform(-70, 10, (23, *network.input_shape))
    image = rng.integers(0, 4, network.input_shape[:2], np.uint8)
    integers = network.run(network.quantise(frames))
    logits = network.real_logits(integers)
    np.savez(
        directory / "cases.npz",
        frames=frames,
        integers=integers,
        logits=logits,
        labels=np.array(network.classes)[logits.argmax(axis=1)],
        confidences=softmax(logits, axis=1).max(axis=1),
        image_logits=network.real_logits(network.run(network.quantise(image[None]))),
    )
    np.savetxt(directory / "frame.csv", frames[0, ..., 0], delimiter=";")
    np.save(directory / "frame.npy", frames[0, ..., 0])
    savemat(directory / "frame.mat", {"frame": frames[0, ..., 0]})
    Image.fromarray(image).save(directory / "image.png")
    shutil.copy(build.folder / "example.ipynb", directory)
    write_emulated_bitstream(other_build, directory, "4.0")


@pytest.fixture(scope="module", params=RELEASES)
def outcomes(request, network, build, other_build, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cases")
    write_cases(directory, network, build, other_build)
    emulate(build, ON_BOARD, [str(directory)], pynq=request.param)
    results = json.loads((directory / "outcomes.json").read_text())
    assert results["pynq"].startswith(request.param)
    assert results["python"].startswith({"3.1": "3.10", "4.0": "3.12"}[request.param])
    return results


@pytest.mark.parametrize("check", CHECKS)
def test_board_check_passes(outcomes, check):
    assert outcomes[check] == "passed", outcomes[check]


@pytest.mark.slow
def test_board_checks_pass_on_numpy_2(network, build, other_build, tmp_path):
    write_cases(tmp_path, network, build, other_build)
    install = [get_pynq_python("3.1"), "-m", "pip", "install", "-q", "--no-compile", "--no-deps"]
    packages = "numpy>=2", "scipy>=1.13"  # The image's SciPy does not import with NumPy 2.
    subprocess.run([*install, *packages, "--target", tmp_path / "numpy2"], check=True)
    # pynq has imported NumPy 1 by the time a script runs, so the script starts Python again.
    (tmp_path / "restart.py").write_text(
        "import os, sys\n"
        f"os.environ['PYTHONPATH'] += os.pathsep + {str(tmp_path / 'numpy2')!r}\n"
        "os.execv(sys.executable, [*sys.orig_argv[:4], *sys.argv[1:]])\n"
    )
    emulate(build, tmp_path / "restart.py", [str(ON_BOARD), str(tmp_path)])
    results = json.loads((tmp_path / "outcomes.json").read_text())
    assert results["numpy"].startswith("2.")
    assert {check: results[check] for check in CHECKS} == dict.fromkeys(CHECKS, "passed")


def assert_exact_on_board(network, build, frames, release, frames_per_transfer=None):
    cases, script = build.folder / "cases.npz", build.folder / "script.py"
    np.savez(cases, frames=frames, logits=network.run(network.quantise(frames)))
    script.write_text(
        "import sys, numpy as np, tritflow_driver\n"
        f"accelerator = tritflow_driver.Accelerator(frames_per_transfer={frames_per_transfer})\n"
        "cases = np.load(sys.argv[1])\n"
        "assert len(cases['frames']) > accelerator.frames_per_transfer\n"
        "for count in 0, 1, 5, None:\n"
        "    logits = accelerator.integer_logits(cases['frames'][:count])\n"
        "    assert np.array_equal(logits, cases['logits'][:count])\n"
    )
    emulate(build, script, [str(cases)], pynq=release)


@pytest.mark.slow
@pytest.mark.parametrize(("release", "board"), [("3.1", "pynq-z2"), ("4.0", "zcu104")])
def test_driver_is_exact_on_every_glasgow_frame(shared, tmp_path, release, board):
    network = load_model(shared / "models/reference.onnx")
    build = compile_model(network, tmp_path, cycles_per_frame=1024, board=board)
    assert_exact_on_board(network, build, np.load(shared / "data/glasgow.npz")["x"], release)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("quantiser", "outputs"),
    [
        (SIGNED_BYTES, 1),
        (BIPOLAR, 4),
        (InputQuantiser((0.5, 2.0, 3.0), (9.0, 0.0, 70.0)), 40),
        (InputQuantiser(0.05, low=-2048, high=2047), 1100),
    ],
    ids=["signed", "bipolar", "per-channel", "two bytes, unlisted classes"],
)
def test_driver_quantises_each_input_type(tmp_path, quantiser, outputs):
    network = ChainFactory(0, (3, 3, 3), quantiser).dense(outputs).network()
    build = compile_model(network, tmp_path, fastest=True, board="kv260")
    frames = np.random.default_rng(0).integers(-128, 128, (11, 3, 3, 3), np.int8)
    assert_exact_on_board(network, build, frames, "3.1", frames_per_transfer=3)


def test_driver_needs_only_numpy_and_pynq(build):
    script = (
        "import sys, types, numpy; sys.modules['pynq'] = types.ModuleType('pynq')\n"
        "before = set(sys.modules); import tritflow_driver; print(*set(sys.modules) - before)"
    )
    modules = subprocess.check_output([sys.executable, "-Bc", script], cwd=build.folder, text=True)
    packages = {name.split(".")[0] for name in modules.split()} - sys.stdlib_module_names
    assert {name for name in packages if not name.startswith("_tritflow_")} == {"tritflow_driver"}


def test_installed_tritflow_does_not_shadow_driver(build, tmp_path):
    for name in "tritflow", "tritflow_common", "tritflow_ir":
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported the installed package')")
    savemat(tmp_path / "frame.mat", {"frame": np.full((5, 7), -30.0)})
    (tmp_path / "app.py").write_text(
        "import sys; from tritflow_driver import Accelerator\n"
        "assert len(next(Accelerator().predict_file(sys.argv[1])).labels) == 1\n"
    )
    emulate(build, tmp_path / "app.py", [str(tmp_path / "frame.mat")])


def test_driver_without_archive_names_missing_file(build, tmp_path):
    driver = shutil.copy(build.folder / "tritflow_driver.py", tmp_path)
    result = subprocess.run([sys.executable, driver], capture_output=True, text=True)
    assert result.returncode == 1
    assert "reader.zip is missing" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("output_count", [1, 3])
def test_driver_confidences_follow_output_function(tmp_path, output_count):
    network = ChainFactory(0, (2, 2, 1), SIGNED_BYTES).dense(output_count).network()
    frames = np.random.default_rng(0).integers(-128, 128, (20, 2, 2, 1), np.int8)
    offset = -0.01 * float(np.median(network.run(frames)))
    metadata = {"tritflow.output_function": "Sigmoid"}
    network = replace(network, output_scale=0.01, output_offset=offset, metadata=metadata)
    probabilities = expit(network.real_logits(network.run(frames)))
    if output_count == 1:
        probabilities = np.hstack([1 - probabilities, probabilities])
    np.save(tmp_path / "frames.npy", frames)
    (tmp_path / "app.py").write_text(
        "import os, sys, numpy as np; from tritflow_driver import Accelerator\n"
        "os.chdir(sys.argv[1])\n"
        "np.savez('result.npz', **Accelerator().predict(np.load('frames.npy'))._asdict())\n"
    )
    emulate(compile_model(network, tmp_path / "build"), tmp_path / "app.py", [str(tmp_path)])
    result = np.load(tmp_path / "result.npz")
    np.testing.assert_allclose(result["confidences"], probabilities.max(axis=1))
    np.testing.assert_array_equal(result["labels"].astype(int), probabilities.argmax(axis=1))


def test_emulate_passes_arguments_and_reports_exit_status(build, tmp_path, capfd):
    script = tmp_path / "app.py"
    script.write_text("import sys; print(sys.argv[1:]); sys.exit(3)")
    assert main(["emulate", str(build.folder), str(script), "--", "--rate", "a b"]) == 1
    output = capfd.readouterr()
    assert "['--rate', 'a b']" in output.out
    assert "ended with status 3" in output.err
