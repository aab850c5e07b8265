"""Argument parsing and logging, which all commands share."""

import importlib.util
import re
import subprocess
import sys

import pytest

from random_networks import create_tiny_network
from tritflow.cli import COMMANDS, main
from tritflow.modelfile import save_model


@pytest.mark.parametrize(
    ("command_line", "key", "value"),
    [
        ("sim build --seed 1 data.npz", "data", "data.npz"),
        ("hls model.onnx -o hls data.npz", "data", "data.npz"),
        ("predict model.onnx a.png --json b.png", "inputs", ["a.png", "b.png"]),
        ("emulate build --pynq 4.0 app.py", "script", "app.py"),
        ("emulate build app.py -- --fast", "arguments", ["--fast"]),
    ],
)
def test_options_may_separate_positional_arguments(command_line, key, value, monkeypatch):
    calls = []
    monkeypatch.setattr(f"tritflow.cli.{command_line.split()[0]}.run", calls.append)
    assert main(command_line.split()) == 0
    assert getattr(calls[0], key) == value


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [("sim build --sead 1", "tritflow sim: error: .*--sead"), ("-v sim build", "must come first")],
)
def test_misplaced_or_unknown_option_is_rejected(command_line, expected_message, capsys):
    with pytest.raises(SystemExit):
        main(command_line.split())
    assert re.search(expected_message, capsys.readouterr().err)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_verbose_option(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert "--verbose" in capsys.readouterr().out


def test_verbose_adds_stages_to_standard_error_for_one_command(tmp_path, capsys):
    save_model(create_tiny_network(), tmp_path / "model.onnx")
    arguments = ["compile", str(tmp_path / "model.onnx"), "-o", str(tmp_path / "build")]
    assert main([*arguments, "--verbose"]) == 0
    verbose = capsys.readouterr()
    assert "Generating RTL" in verbose.err
    assert main(arguments) == 0
    assert capsys.readouterr() == (verbose.out, "")


@pytest.mark.parametrize(
    ("configuration", "expected"),
    [
        ("pass", "progress\n"),
        ("logging.basicConfig()", "INFO:tritflow.hw.tool:progress\n"),
        ("logging.getLogger('tritflow').setLevel('WARNING')", ""),
    ],
)
def test_progress_is_logged_once_unless_disabled(configuration, expected):
    script = (
        f"import logging; {configuration}; from tritflow_common.logs import get_logger; "
        "get_logger('tritflow_hw.tool').info('progress')"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr == expected


def test_exit_reports_no_leak_of_the_extension_that_training_imports():
    if not importlib.util.find_spec("triton"):
        pytest.skip("this build of PyTorch does not install Triton")
    script = "import triton; from tritflow.cli import main; main()"
    command = [sys.executable, "-c", script, "--version"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
