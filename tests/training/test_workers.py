import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest


@pytest.mark.parametrize(
    ("command", "signal_number"),
    [
        ("train -o model.onnx --holdout 0.25", signal.SIGKILL),
        pytest.param("train -o model.onnx --holdout 0.25", signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param("crossval --folds 2", signal.SIGKILL, marks=pytest.mark.slow),
    ],
)
def test_workers_exit_when_command_is_killed(
    make_stripes, fast_options, tmp_path, command, signal_number
):
    make_stripes().save(tmp_path / "data.npz")
    options = (
        f"data.npz --arch {fast_options['arch']} --epochs 1000000 --jobs 2 --checkpoints saved"
    )
    with subprocess.Popen(
        [sys.executable, "-m", "tritflow", *command.split(), *options.split()],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            while not any(tmp_path.glob("saved/*.pt")):
                assert process.poll() is None
                time.sleep(0.1)
            process.send_signal(signal_number)
            # Workers inherit the pipe, so it reaches end-of-file only when they have all exited.
            process.communicate(timeout=60)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
