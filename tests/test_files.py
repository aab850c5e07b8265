"""Outputs are written atomically, and never overwrite a user's file."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from random_networks import create_tiny_network
from tritflow.api.compile import compile_model
from tritflow.cli import main
from tritflow_common.errors import TritflowError
from tritflow_common.files import atomic_directory, atomic_file


def write_directory(directory, **files):
    with atomic_directory(directory, key_file="key") as temporary:
        for name, text in files.items():
            (temporary / name).write_text(text)


def read_files(directory):
    return {path.name: path.read_text() for path in directory.glob("[!.]*")}


def test_failed_write_keeps_old_file_and_removes_temporary_files(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(ZeroDivisionError), atomic_file(tmp_path / "out") as temporary:
        temporary.write_text("new")
        raise ZeroDivisionError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_only_stale_tritflow_files_are_removed(tmp_path):
    write_directory(tmp_path, key="1", stale="1")
    (tmp_path / "notes").write_text("mine")
    write_directory(tmp_path, key="2", fresh="2")
    assert read_files(tmp_path) == {"key": "2", "fresh": "2", "notes": "mine"}


def test_user_file_is_not_overwritten(tmp_path):
    write_directory(tmp_path, key="1")
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(TritflowError, match="did not write it"):
        write_directory(tmp_path, key="2", notes="2")
    assert read_files(tmp_path) == {"key": "1", "notes": "mine"}


def test_file_manifest_cannot_name_files_outside_directory(tmp_path):
    write_directory(tmp_path / "out", key="1")
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "out" / ".tritflow-files").write_text('["key", "../notes"]')
    write_directory(tmp_path / "out", key="2")
    assert (tmp_path / "notes").read_text() == "mine"


def test_concurrent_writers_leave_one_complete_result(tmp_path):
    def write_all(text):
        write_directory(tmp_path / "out", key=text, **{f"file{text}{i}": text for i in range(30)})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_all, "abcd"))
    assert len(set(read_files(tmp_path / "out").values())) == 1
    assert len(read_files(tmp_path / "out")) == 31


def test_killed_writer_keeps_old_result(tmp_path):
    write_directory(tmp_path, key="1", other="1")
    script = (
        "import os, signal, sys; from tritflow_common.files import atomic_directory\n"
        "with atomic_directory(sys.argv[1], key_file='key') as temporary:\n"
        "    (temporary / 'other').write_text('2'); os.kill(os.getpid(), signal.SIGKILL)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    assert read_files(tmp_path) == {"key": "1", "other": "1"}
    write_directory(tmp_path, key="3")
    assert read_files(tmp_path) == {"key": "3"}
    assert not list(tmp_path.rglob("other"))


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_interrupted_command_removes_temporary_files(tmp_path, name):
    np.save(tmp_path / "a.npy", np.zeros((6, 6)))
    script = (
        "import signal, sys, numpy; from tritflow.cli import main\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
        f"numpy.savez = lambda *_, **__: signal.raise_signal(signal.{name}); sys.exit(main())"
    )
    command = [sys.executable, "-c", script, "dataset", "a.npy", "-o", "data.npz"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 128 + signal.Signals[name]
    assert "Traceback" not in result.stderr
    assert list(tmp_path.iterdir()) == [tmp_path / "a.npy"]


def test_writer_keeps_temporary_directory_of_running_writer(tmp_path):
    with atomic_file(tmp_path / "slow") as temporary:
        temporary.write_text("1")
        write_directory(tmp_path, key="2")
    assert read_files(tmp_path) == {"slow": "1", "key": "2"}


def test_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(TritflowError, match="a pipe"), atomic_file(tmp_path / "pipe") as temporary:
        temporary.touch()
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize(
    ("name", "message"), [("", "empty"), ("file/a", "not a writable directory")]
)
def test_invalid_output_directory_is_rejected(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(TritflowError, match=message):
        write_directory(name, key="1")


def test_output_of_another_command_is_not_replaced(tmp_path):
    write_directory(tmp_path, key="1")
    expect_error = pytest.raises(TritflowError, match="another command")
    with expect_error, atomic_directory(tmp_path, key_file="other") as temporary:
        (temporary / "other").touch()
    assert read_files(tmp_path) == {"key": "1"}


@pytest.mark.parametrize(
    "command",
    [
        "dataset data.npz -o data.npz",
        "evaluate build data.npz --json data.npz",
        "evaluate build data.npz --json link",
        "evaluate build data.npz --json build/manifest.json",
        "evaluate build/network.onnx data.npz --json build/../build/network.onnx",
        "explore build/network.onnx --json build/network.onnx",
        "synth build --json build/rtl/tritflow_top.v",
    ],
)
def test_command_does_not_overwrite_its_input(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    compile_model(create_tiny_network(), "build")
    np.savez("data.npz", x=np.zeros((1, 6, 6)), y=[0])
    (tmp_path / "link").symlink_to("data.npz")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert main(command.split()) == 1
    assert "is an input" in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in before}
