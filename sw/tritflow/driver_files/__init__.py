"""Writes the files with which a build runs on a board that has no Tritflow."""

import json
import shutil
import zipfile
from collections.abc import Mapping
from inspect import getfile
from pathlib import Path
from typing import Any

import numpy as np

from tritflow import runtime
from tritflow.runtime.confidence import OUTPUT_FUNCTION_KEY
from tritflow.runtime.preprocessing import INPUT_AXES_KEY, INPUT_DIMS_KEY, METADATA_KEY
from tritflow.runtime.value_check import STATISTICS_KEY
from tritflow_common import errors, files, loader_protocol, staleness
from tritflow_hw.deploy.board_files import (
    DRIVER,
    NOTEBOOK,
    RUNTIME_ARCHIVE,
    RUNTIME_METADATA,
    SELF_TEST_VECTORS,
)
from tritflow_hw.frames import trial_frames
from tritflow_hw.front_end.sample_input import SampleInput
from tritflow_ir import detector_ports, front_end, quantiser
from tritflow_ir.network import Network

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_MIN_SELF_TEST_FRAMES, _MAX_SELF_TEST_FRAMES = 3, 12
_SELF_TEST_BUDGET_VALUES = 2**18  # Inputs and logits. Large frames get fewer vectors.
_METADATA_KEYS = (METADATA_KEY, INPUT_AXES_KEY, INPUT_DIMS_KEY, STATISTICS_KEY, OUTPUT_FUNCTION_KEY)


def write_driver_files(directory: Path, network: Network, self_test: Mapping[str, Any]) -> None:
    """Add the driver, its archive and metadata, the notebook and the self-test to a build."""
    for name in DRIVER, NOTEBOOK:
        shutil.copyfile(_TEMPLATE_DIRECTORY / name, directory / name)
    _write_runtime_archive(directory / RUNTIME_ARCHIVE)
    metadata = {key: network.metadata[key] for key in _METADATA_KEYS if key in network.metadata}
    (directory / RUNTIME_METADATA).write_text(json.dumps(metadata), encoding="utf-8")
    np.savez_compressed(directory / SELF_TEST_VECTORS, **self_test)


def create_self_test(network: Network, samples: SampleInput | None) -> dict[str, np.ndarray]:
    """Return "frames" or "samples", and the "logits" that the integer model gives for them."""
    return _create_trial_samples(network, samples) if samples else _create_trial_frames(network)


def _create_trial_samples(network: Network, samples: SampleInput) -> dict[str, np.ndarray]:
    model = samples.front_end
    signal, *_ = detector_ports.generate_trial_samples(model, model.span * model.samples_per_chirp)
    logits = network.run(model.run(signal, samples.step_columns).frames)
    return {"samples": signal, "logits": logits.astype(np.int32)}


def _create_trial_frames(network: Network) -> dict[str, np.ndarray]:
    frame_count = _SELF_TEST_BUDGET_VALUES // (network.input_shape.size + network.output_count)
    frame_count = min(max(frame_count, _MIN_SELF_TEST_FRAMES), _MAX_SELF_TEST_FRAMES)
    frames = trial_frames(network, frame_count)
    return {"frames": frames, "logits": network.run(frames).astype(np.int32)}


def _write_runtime_archive(path: Path) -> None:
    """Archive `tritflow.runtime` and the Tritflow modules that it imports, unmodified."""
    packages = "tritflow", "tritflow_common", "tritflow_ir"
    sources = {f"{package}/__init__.py": b"" for package in packages}
    for module in errors, files, loader_protocol, staleness, detector_ports, front_end, quantiser:
        sources[f"{module.__name__.replace('.', '/')}.py"] = Path(getfile(module)).read_bytes()
    for file in Path(getfile(runtime)).parent.glob("*.py"):
        sources[f"tritflow/runtime/{file.name}"] = file.read_bytes()
    with zipfile.ZipFile(path, "w") as archive:
        for name, source in sorted(sources.items()):
            # A bare ZipInfo has a fixed date, so the same model gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), source)
