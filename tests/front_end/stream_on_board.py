"""Runs on an emulated board: streams `scene.npy` and `scene.wav` in a directory, and saves JSON."""

import json
import sys
from pathlib import Path

import numpy as np
from tritflow_driver import Accelerator, TritflowError

directory = Path(sys.argv[1])
samples = np.load(directory / "scene.npy")
results = {"errors": [], "consumed": []}


def generate_blocks():
    for start in range(0, len(samples), 37):
        results["consumed"].append(start + 37)
        yield samples[start : start + 37]


with Accelerator(timeout=20) as accelerator:
    next(accelerator.stream([samples[::-1]]))  # Abandoned, which the next stream must not see.
    for block in samples / 3, samples.real, samples * 99:
        try:
            list(accelerator.stream([block]))
        except TritflowError as error:
            results["errors"].append(str(error))
    results["stream"] = [
        [row.label, row.active, row.logits.tolist(), row.start, row.end, results["consumed"][-1]]
        for row in accelerator.stream(generate_blocks())
    ]
    [prediction] = accelerator.predict_file(directory / "scene.wav")
    results["file"] = [prediction.labels.tolist(), prediction.logits.tolist()]
(directory / "results.json").write_text(json.dumps(results))
