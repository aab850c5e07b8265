"""Runs on the emulated board: classifies each subdirectory's input file with the shipped driver."""

import importlib.util
import json
import platform
import shutil
import sys
import traceback
from importlib.metadata import version
from pathlib import Path

import numpy as np
import tritflow_driver

cases_directory = Path(sys.argv[1])
driver_directory = Path(tritflow_driver.__file__).parent
results = {}
for path in cases_directory.glob("*/input.*"):
    shutil.copy(path.with_name("preprocessing.json"), driver_directory)
    metadata = json.loads(path.with_name("preprocessing.json").read_text())
    rate = json.loads(metadata["tritflow.preprocessing"]).get("rate")
    try:
        with tritflow_driver.Accelerator() as accelerator:
            predictions = accelerator.predict_file(path, rate=rate)
            logits = [prediction.logits for prediction in predictions]
        results[path.parent.name] = np.concatenate(logits).tolist()
    except Exception:
        results[path.parent.name] = traceback.format_exc()

results["versions"] = [".".join(platform.python_version_tuple()[:2])]
results["versions"] += [version(name) for name in ("numpy", "scipy", "pillow")]
results["host_libraries"] = list(filter(importlib.util.find_spec, sys.argv[2:]))
(cases_directory / "results.json").write_text(json.dumps(results))
