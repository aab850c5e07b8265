"""Tritflow raises two thresholds of glibc's allocator, so that freed feature maps are reused. Each
task runs in a fresh process on one thread, with and without that; the ratio is of processor time.
"""

import os
import subprocess
import sys

from benchmarks.measurement import Measurement

TITLE = "Allocator settings"

_PROGRAM = """
import time, numpy as np, tritflow_common.allocator
if {is_disabled}:
    tritflow_common.allocator.retain_freed_memory = lambda: None
import tritflow, tritflow.pretrained
frames = np.random.default_rng(0).integers(0, 256, ({count}, 64, 64), np.uint8)
{setup}
start = time.process_time()
{statement}
print(time.process_time() - start)
"""
_TASKS = {
    "The integer model": (
        "network = tritflow.load_model(tritflow.pretrained.GLASGOW)",
        "network.run(frames)",
    ),
    "Training": (
        "import tritflow.training.jobs\n"
        "data = tritflow.Dataset(x=frames, y=np.arange(len(frames)) % 2, classes=('a', 'b'))",
        "tritflow.train(data, epochs=3, progress=False)",
    ),
}


def run_benchmark(directory, is_trial):
    def measure_task(setup, statement, is_disabled):
        count = 4 if is_trial else 1000
        program = _PROGRAM.format(
            is_disabled=is_disabled, count=count, setup=setup, statement=statement
        )
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        return float(subprocess.check_output([sys.executable, "-c", program], env=environment))

    for name, task in list(_TASKS.items())[: 1 if is_trial else None]:
        ratio = measure_task(*task, is_disabled=True) / measure_task(*task, is_disabled=False)
        yield Measurement(f"{name}: time without the settings, over with", ratio, "x", at_least=1.1)
