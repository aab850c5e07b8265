"""Runs frames through a model, for the report's layer statistics and misclassified examples."""

from collections import Counter
from typing import Any

import numpy as np

from tritflow.api.inputs import (
    get_label_indices,
    read_quantised_dataset,
    reject_reader_options,
    select_scored_frames,
)
from tritflow.data import Dataset
from tritflow.report.page import Evidence, Misclassification
from tritflow.report.statistics import measure_layers, select_frames
from tritflow.runtime.confidence import classify_logits, list_class_names
from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike
from tritflow_hw.frames import trial_frames
from tritflow_ir.network import Network
from tritflow_ir.types import Integers

_TRIAL_FRAME_COUNT = 8
_MAX_EXAMPLE_COUNT = 12


def collect_evidence(network: Network, data: Dataset | PathLike | None, **options: Any) -> Evidence:
    if data is None:
        reject_reader_options(options)
        frames = select_frames(network, trial_frames(network, _TRIAL_FRAME_COUNT))
        description = f"{len(frames)} random and extreme frames, as the report was given no data"
        return Evidence(description, measure_layers(network, frames))
    dataset, quantised = read_quantised_dataset(network, data, **options)
    frames = select_frames(network, quantised)
    evidence = Evidence(f"{len(frames):,} frames of the data set", measure_layers(network, frames))
    try:
        true_labels = get_label_indices(dataset, network)
    except TritflowError:  # Frames with no labels, or another model's, still give statistics.
        return evidence
    is_scored, scope = select_scored_frames(network, dataset)
    quantised, true_labels = quantised[is_scored], true_labels[is_scored]
    logits = network.real_logits(network.run(quantised))
    labels, confidences = classify_logits(logits, network.metadata)
    return evidence._replace(
        errors=_find_confident_errors(network, quantised, true_labels, labels, confidences),
        error_scope=scope,
        outcomes=Counter(zip(true_labels.tolist(), labels.tolist(), strict=True)),
    )


def _find_confident_errors(
    network: Network,
    quantised: Integers,
    true_labels: Integers,
    labels: Integers,
    confidences: np.ndarray,
) -> list[Misclassification]:
    indices = np.flatnonzero(labels != true_labels)
    indices = indices[np.argsort(-confidences[indices], kind="stable")[:_MAX_EXAMPLE_COUNT]]
    names = list_class_names(network.class_names)
    return [
        Misclassification(quantised[i], names[true_labels[i]], names[labels[i]], confidences[i])
        for i in indices
    ]
