"""The shipped driver's `predict` on random `uint8` frames of the reference shape, through the real
pynq 3.1 on this machine's processor. The emulated DMA finishes at once, moving no data, so the
time is that of the driver, pynq and the emulated registers. A board's Arm cores are slower.
"""

import json

from benchmarks.measurement import Measurement
from tests.random_networks import create_reference_like_network, create_tiny_network
from tritflow.api.compile import compile_model
from tritflow.api.emulate import emulate

TITLE = "The driver"

BOARD_SCRIPT = """
import json, sys, time
import numpy as np, pynq
from tritflow_driver import Accelerator

accelerator, device = Accelerator(), pynq.Device.active_device

def finish_at_once():
    if device.dma.send.busy:
        for channel in device.dma.send, device.dma.receive:
            channel.moved = channel.length
            channel.finish()

device.dma.advance = finish_at_once
device.flush = device.invalidate = lambda *arguments: None

def measure_batch(count):
    frames = np.random.default_rng(0).integers(0, 256, (count, *accelerator.input_shape), np.uint8)
    times = []
    for _ in range(7):
        start = time.process_time()
        accelerator.predict(frames)
        times.append(time.process_time() - start)
    return min(times)

with open(sys.argv[1], "w") as result:
    json.dump([measure_batch(int(count)) for count in sys.argv[2:]], result)
"""


def run_benchmark(directory, is_trial):
    network = create_tiny_network() if is_trial else create_reference_like_network()
    build = compile_model(network, directory / "build")
    script, result = directory / "overhead.py", directory / "overhead.json"
    script.write_text(BOARD_SCRIPT)
    batches = (1, 10, 100) if is_trial else (1, 5_000, 50_000)
    emulate(build, script, [str(result), *map(str, batches)])
    for count, seconds in zip(batches, json.loads(result.read_text()), strict=True):
        target = 2 if count > 1 and not is_trial else None
        yield Measurement(
            f"A batch of {count:,}", seconds / count * 1e6, "µs per frame", at_most=target
        )
