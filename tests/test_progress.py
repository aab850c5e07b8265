"""The progress display, in a log and on a terminal."""

import io
import logging
import re
import sys
import threading

import numpy as np
import pytest

from random_networks import create_tiny_network
from tritflow.cli import main
from tritflow.modelfile import save_model
from tritflow.runtime.frames import read_frames
from tritflow.runtime.preprocessing import Preprocessing
from tritflow_common import progress
from tritflow_common.errors import TritflowError
from tritflow_common.logs import PACKAGE_LOGGER
from tritflow_common.progress import DELAY_VARIABLE, Progress


class _Terminal(io.StringIO):
    def isatty(self):
        return True

    def render_lines(self):
        """Return what remains on the screen."""
        lines = self.getvalue().split("\n")
        return [re.sub(r"\x1b\[\?7[lh]", "", line.rpartition("\r\x1b[K")[2]) for line in lines]


@pytest.fixture(autouse=True)
def disable_delay(monkeypatch):
    monkeypatch.setenv(DELAY_VARIABLE, "0")
    monkeypatch.setenv("TERM", "xterm")


def test_step_within_its_delay_is_silent(monkeypatch, capsys):
    monkeypatch.setenv(DELAY_VARIABLE, "1000")
    with Progress("Reading", 3, "files") as step:
        assert list(step.track("abc")) == ["a", "b", "c"]
    assert step.completed == 3
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("total", "unit", "completed", "expected"),
    [
        (None, "", 0, r"\S+ elapsed"),
        (0, "files", 0, r"\S+ elapsed"),
        (2000, "files", 0, r"0% 0/2,000 files, \S+ elapsed"),
        (2000, "files", 500, r"25% 500/2,000 files, \S+ elapsed, \S+ left"),
        (1, "", 0.5, r"50%, \S+ elapsed, \S+ left"),
        (1, "", 3, r"100%, \S+ elapsed, \S+ left"),
    ],
)
def test_log_gets_plain_lines_at_intervals(total, unit, completed, expected, capsys):
    step = Progress("Reading {%s}", total, unit)
    step.advance(completed)
    for _ in range(3):
        with step:
            pass
    output = capsys.readouterr()
    assert output.out == ""
    assert re.fullmatch(rf"Reading {{%s}}: {expected}\n", output.err)


def test_blocked_step_is_refreshed(monkeypatch):
    monkeypatch.setattr(progress, "_MIN_LOG_INTERVAL_SECONDS", 0)
    record_count = threading.Semaphore(0)
    monkeypatch.setattr(progress.logger, "info", lambda *arguments: record_count.release())
    with Progress("Waiting"):
        assert all(record_count.acquire(timeout=60) for _ in range(2))


def test_terminal_keeps_records_and_no_status_line(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := _Terminal())
    step = Progress("Reading", 4, "files")
    step.advance(2)
    with pytest.raises(KeyError), step:
        assert terminal.render_lines()[0].startswith("Reading: 50% |########        | 2/4 files")
        PACKAGE_LOGGER.warning("skipped")
        with Progress("Decoding"):
            assert terminal.render_lines()[1].startswith("Decoding: ")
            raise KeyError
    assert terminal.render_lines() == ["skipped", ""]


def test_step_that_shares_the_console_writes_whole_lines(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := _Terminal())
    with Progress("Testing", shares_console=True):
        pass
    assert re.fullmatch(r"(Testing: \S+ elapsed\n)+", terminal.getvalue())


def test_warning_level_hides_the_status_line(monkeypatch, caplog):
    monkeypatch.setattr(sys, "stderr", terminal := _Terminal())
    with caplog.at_level(logging.WARNING, "tritflow"), Progress("Reading"):
        pass
    assert terminal.getvalue() == ""


def test_invalid_delay_is_rejected(monkeypatch):
    monkeypatch.setenv(DELAY_VARIABLE, "soon")
    with pytest.raises(TritflowError, match=f"{DELAY_VARIABLE}: expected seconds.*'soon'"):
        Progress("Reading")


@pytest.mark.parametrize(
    ("command_line", "label"),
    [
        ("compile model.onnx -o build", "Compiling"),
        ("explore model.onnx", "Exploring dataflow designs"),
        ("example -o example --people 1 --repetitions 1", "Simulating"),
        ("dataset frames.npy", "Reading"),
        ("predict model.onnx frames.npy --json", "Classifying"),
    ],
)
def test_command_shows_progress_without_changing_its_output(
    command_line, label, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    save_model(network := create_tiny_network(), "model.onnx")
    np.save("frames.npy", np.random.default_rng(0).integers(256, size=(5, *network.input_shape)))
    assert main(command_line.split()) == 0
    output = capsys.readouterr()
    assert f"\n{label}: " in output.err
    assert all(map(str.isprintable, output.err.split("\n")))
    monkeypatch.setenv(DELAY_VARIABLE, "inf")
    assert main(command_line.split()) == 0
    assert capsys.readouterr() == (output.out, "")


def test_fraction_read_rises_to_one_over_files_and_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("tritflow.runtime.frames.VALUES_PER_BATCH", 2 * 8 * 8)
    for name in "ab":
        np.save(tmp_path / name, np.zeros((4, 8, 8), np.uint8))
    batches = read_frames(tmp_path, Preprocessing(), (8, 8, 1))
    assert [batch.fraction_read for batch in batches] == [0.25, 0.5, 0.75, 1]
