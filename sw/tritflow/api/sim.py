"""Checking a build's RTL against the integer model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tritflow import scores
from tritflow.api.arguments import open_build_with_network
from tritflow.api.inputs import (
    TRIAL_FRAMES,
    get_label_indices,
    read_quantised_dataset,
    reject_reader_options,
    select_scored_frames,
)
from tritflow.api.samples import open_sample_recordings, verify_sample_input
from tritflow.data import Dataset
from tritflow.data.loading import get_dataset_name
from tritflow.runtime.confidence import classify_logits
from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike
from tritflow_common.logs import get_logger
from tritflow_hw.build import ACTIVITY, Build
from tritflow_hw.records import SimulationOutcome, SimulationRecord
from tritflow_ir.network import Network
from tritflow_sim.activity import write_activity
from tritflow_sim.verification import VerificationResult, verify_build

logger = get_logger(__name__)

_WAVEFORM_FILE = "mismatch.vcd"
_MAX_SEED = 2**31 - 2


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """The RTL's accuracy. `scope` says which frames were scored."""

    percent: float
    frames: int
    scope: str
    simulated: bool


@dataclass(frozen=True, kw_only=True)
class Simulation(VerificationResult):
    """The checks that passed. `accuracy` is None unless the frames have the model's labels."""

    source: str
    accuracy: Accuracy | None
    sample_windows: int = 0  # Windows that were compared from samples on.


def simulate(
    build: Build | PathLike,
    data: Dataset | PathLike | None = None,
    *,
    seed: int = 0,
    saif: bool = False,
    **options: Any,
) -> Simulation:
    """Check that a build's RTL equals its integer model, and that the manifest's timing is exact.

    Without `data` the frames are seeded random and extreme ones; `options` are those of
    `load_dataset`. The outcome is written to `sim.json` in the build. A fault raises
    `SimulationError`, a `TritflowError` that names the first wrong value and its waveform file.
    With `saif`, the switching activity on frames of `data` is then written to `activity.saif`.
    """
    if seed not in range(_MAX_SEED + 1):
        raise TritflowError(f"seed: expected an integer from 0 to {_MAX_SEED}, got {seed!r}")
    if saif and data is None:
        raise TritflowError(
            "data: expected a data set with saif, as activity depends on the frames"
        )
    build, network = open_build_with_network(build)
    if saif and build.typed_manifest.front_end:
        raise TritflowError("saif: expected a build that takes frames, got one that takes samples")
    dataset, quantised, source = None, None, TRIAL_FRAMES
    if data is None:
        reject_reader_options(options)
    else:
        source = get_dataset_name(data)
        dataset, quantised = read_quantised_dataset(network, data, **options)
    recordings = [] if data is None else open_sample_recordings(build, network, data, options)

    try:
        waveform = build.folder / _WAVEFORM_FILE
        verification, logits = verify_build(
            build.classifier, network, quantised, waveform=waveform, seed=seed
        )
        window_count = verify_sample_input(build, network, recordings, seed)
    except TritflowError as error:  # The record of an earlier pass is replaced.
        build.write_record(
            SimulationOutcome(fingerprint=build.fingerprint, passed=False, failure=str(error))
        )
        raise
    accuracy = None if dataset is None else _measure_accuracy(network, dataset, logits)
    simulation = Simulation(
        **vars(verification), source=source, accuracy=accuracy, sample_windows=window_count
    )
    build.write_record(
        SimulationRecord.from_result(
            simulation, fingerprint=build.fingerprint, passed=True, failure=None
        )
    )
    if saif and quantised is not None:
        frame_count = write_activity(build, quantised)
        logger.info(f"Wrote the switching activity of {frame_count} frames to {ACTIVITY}")
    return simulation


def _measure_accuracy(network: Network, dataset: Dataset, logits: np.ndarray) -> Accuracy | None:
    try:
        true_labels = get_label_indices(dataset, network)
    except TritflowError:  # Frames with no labels, or another model's, still test the RTL.
        return None
    is_scored, scope = select_scored_frames(network, dataset)
    predicted_labels, _ = classify_logits(network.real_logits(logits), network.metadata)
    return Accuracy(
        percent=round(
            scores.compute_accuracy(true_labels[is_scored], predicted_labels[is_scored]), 2
        ),
        frames=int(is_scored.sum()),
        scope=scope,
        simulated=dataset.simulated,
    )
