import os
import select
import signal
import subprocess
import sys
import time

import pytest

from tritflow_hw.processes import create_tool_pool, get_core_count, run_tool


@pytest.mark.parametrize(("limit", "cores"), [("", 3), ("many", 3), ("5", 5), ("0", 1)])
def test_only_the_allowed_cores_are_used(monkeypatch, limit, cores):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {4, 5, 6}, raising=False)
    assert get_core_count() == cores


@pytest.mark.parametrize("reason", [KeyboardInterrupt, SystemExit, ValueError])
def test_leaving_a_pool_stops_its_tools_and_starts_no_more(monkeypatch, tmp_path, reason):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (tmp_path / "tool").write_text("touch started; sleep 30; touch finished")

    def run_in_nested_pool():
        with create_tool_pool() as inner:
            inner.submit(run_tool, ["sh", "tool"], tmp_path).result()

    with pytest.raises(reason), create_tool_pool() as pool:
        running = pool.submit(run_in_nested_pool)
        pool.submit(run_tool, ["touch", "queued"], tmp_path)
        while not ((tmp_path / "started").exists() or running.done()):
            time.sleep(0.01)
        raise reason
    assert {file.name for file in tmp_path.iterdir()} == {"tool", "started"}


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_tool_and_its_children_die_with_the_caller(tmp_path, signal_number):
    os.mkfifo(tmp_path / "fifo")  # It reaches end-of-file once every process holding it is dead.
    (tmp_path / "tool").write_text("exec > fifo; sleep 60 & echo started; wait")
    program = (  # A test run in the background inherits an ignored SIGINT.
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from tritflow_hw.processes import run_tool; run_tool(['sh', 'tool'], '.')"
    )
    with (
        subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path) as caller,
        (tmp_path / "fifo").open() as fifo,
    ):
        assert fifo.readline() == "started\n"
        caller.send_signal(signal_number)
        assert select.select([fifo], [], [], 30)[0]
