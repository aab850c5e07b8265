"""The wheel is complete, and works outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
# Neither the checkout nor the development environment is visible. pip compiles no bytecode, which
# would take most of its time.
USER_ENVIRONMENT = os.environ | {
    "PATH": os.pathsep.join(
        path for path in os.get_exec_path() if Path(path) != Path(sys.executable).parent
    ),
    "PYTHONPATH": "",
    "PIP_COMPILE": "false",
}
TINY_ARCHITECTURE = "[stem]\nchannels = 2\nstride = 2\n[[blocks]]\nchannels = 2\n"
ICE40_PREAMBLE = bytes.fromhex("7eaa997e")


def run_process(*arguments, **options):
    result = subprocess.run(arguments, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_process(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, ROOT)
    return next(directory.glob("*.whl"))


def test_wheel_contains_every_package_file(wheel):
    expected_files = {
        str(path.relative_to(ROOT / directory))
        for directory in ("sw", "hw", "sim", "constraints")
        for path in (ROOT / directory).rglob("*.*")
        if path.suffix != ".pyc"
    }
    assert expected_files <= set(zipfile.ZipFile(wheel).namelist())


def test_help_imports_no_slow_library():
    code = (
        "import atexit, sys, tritflow.cli; atexit.register(lambda: print(*sys.modules)); "
        "tritflow.cli.main(['--help'])"
    )
    modules = set(run_process(sys.executable, "-c", code).split())
    assert "argparse" in modules
    assert not modules & {"numpy", "onnx", "pydantic", "torch"}


def test_version_option_prints_package_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert (
        run_process(Path(sys.executable).with_name("tritflow"), "--version")
        == f"tritflow {version}\n"
    )


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    """The `bin` directory that the README's command creates, run as typed in a fresh clone."""
    clone = tmp_path_factory.mktemp("installation") / "clone"
    run_process("git", "clone", ROOT, clone)
    [command] = re.findall(r"^.* -m venv .*pip install.*$", (ROOT / "README.md").read_text(), re.M)
    run_process("bash", "-c", command, cwd=clone, env=USER_ENVIRONMENT)
    shutil.rmtree(clone)
    [program] = clone.parent.glob("*/bin/tritflow")
    run_process(program, "--version", env=USER_ENVIRONMENT)
    yield program.parent
    shutil.rmtree(program.parents[1])  # torch takes gigabytes.


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("python3.15"), reason="python3.15 is not on PATH")
def test_pip_rejects_python_3_15_before_building_a_dependency(wheel, tmp_path):
    run_process("python3.15", "-m", "venv", tmp_path, cwd=tmp_path, env=USER_ENVIRONMENT)
    command = [tmp_path / "bin/pip", "install", wheel]
    result = subprocess.run(command, capture_output=True, text=True, env=USER_ENVIRONMENT)
    assert "Package 'tritflow' requires a different Python" in result.stderr
    assert "Collecting" not in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_main_commands_run_from_installation(installation, wheel, tmp_path, source):
    """Only Tritflow is replaced, so that its dependencies are installed once."""

    def run_installed(program, *arguments):
        return run_process(installation / program, *arguments, cwd=tmp_path, env=USER_ENVIRONMENT)

    url = wheel.as_uri() if source == "wheel" else f"git+file://localhost{ROOT}"
    run_installed("pip", "uninstall", "--yes", "tritflow")
    run_installed("pip", "install", f"tritflow[train] @ {url}")
    module_path = run_installed("python", "-c", "import tritflow; print(tritflow.__file__)")
    assert Path(module_path.strip()).is_relative_to(installation.parent)

    rng = np.random.default_rng(0)
    np.savez(tmp_path / "data.npz", x=rng.integers(0, 256, (16, 16, 16), np.uint8), y=[0, 1] * 8)
    (tmp_path / "tiny.toml").write_text(TINY_ARCHITECTURE)
    for command, expected in (
        ("train data.npz -o model.onnx --arch tiny.toml --epochs 3", ""),
        ("compile model.onnx -o rtl --board icebreaker", "cycles per frame"),
        ("hls model.onnx -o hls", "PASS"),
        ("sim rtl data.npz", "PASS"),
        ("bitstream rtl", "tritflow.bin"),
    ):
        assert expected in run_installed("tritflow", *command.split())
    assert ICE40_PREAMBLE in (tmp_path / "rtl/tritflow.bin").read_bytes()[:4096]
