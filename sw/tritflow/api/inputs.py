"""Converts a user's data to a model's quantised input, and its labels to class indices."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tritflow.data import UNLABELLED, Dataset, Preprocessing
from tritflow.data.duplicates import find_first_occurrences, find_leaking_duplicates
from tritflow.data.groups import assign_default_groups
from tritflow.data.loading import FileList, get_dataset_name, read_dataset
from tritflow.runtime.confidence import list_class_names
from tritflow.runtime.dataset import are_numerals, infer_label_base, normalize_name
from tritflow.runtime.frames import VALUES_PER_BATCH, require_frame_shape
from tritflow.runtime.spectrogram import Detector
from tritflow.runtime.value_check import ValueCheck
from tritflow.training.record import read_training_record
from tritflow_common.errors import TritflowError, add_error_context
from tritflow_common.files import PathLike
from tritflow_ir.network import Network

TRIAL_FRAMES = "seeded random and extreme frames"  # What the checks run if they are given no data.


def read_quantised_dataset(
    network: Network,
    data: PathLike | Dataset | FileList,
    *,
    known_classes: Sequence[str] = (),
    detector: Detector | None = None,
    **options: Any,
) -> tuple[Dataset, np.ndarray]:
    """Return `data`, preprocessed like the model's training data, and its quantised frames."""
    settings = Preprocessing.from_metadata(network.metadata).apply_options(**options)
    settings, shape = replace(settings, detector=detector), network.input_shape
    dataset = read_dataset(data, settings, shape, known_classes=known_classes or network.classes)
    with add_error_context(get_dataset_name(data)):
        frames = require_frame_shape(dataset.x, shape)
        if settings.check_input:
            is_spectrogram = dataset.preprocessing.iq is not None
            create_value_check(network).check_frames(frames, is_spectrogram=is_spectrogram)
    step = max(1, VALUES_PER_BATCH // shape.size)
    parts = np.split(frames, range(step, len(frames), step))
    return dataset, np.concatenate([network.quantise(part) for part in parts])


def reject_reader_options(options: Mapping[str, Any]) -> None:
    """Reject `options` in a call with no data, where they have no effect or are misspelt."""
    if options:
        raise TritflowError(f"'{min(options)}' is not an option unless there is data to read")


def create_value_check(network: Network) -> ValueCheck:
    return ValueCheck(network.metadata, network.quantiser, network.input_shape)


def get_label_indices(
    dataset: Dataset, network: Network, classes: Sequence[str] | None = None
) -> np.ndarray:
    """Return each frame's label as an index into the model's classes, or else into `classes`.

    Names are matched by name. Numeric labels that are not the model's own names are indices.
    """
    if dataset.classes == (UNLABELLED,):
        raise TritflowError(
            "expected a data set or a directory for each class, got frames with no labels"
        )
    present, frame_classes = np.unique(dataset.y, return_inverse=True)
    names = [dataset.classes[label] for label in present]
    model_names = list(map(normalize_name, classes or list_class_names(network.class_names)))
    has_index_names = model_names == [str(index) for index in range(len(model_names))]
    if are_numerals(dataset.classes) and (has_index_names or not are_numerals(model_names)):
        labels = [int(name) for name in names]
        bases = dataset.label_bases or _get_default_bases(labels, classes or network.classes)
        return np.array(labels)[frame_classes] - infer_label_base(labels, len(model_names), bases)
    if has_index_names and not set(names) <= set(model_names):
        raise TritflowError(
            f"the model has no class names to match '{names[0]}' with; "
            f"pass --classes with its {len(model_names)} names, in order"
        )
    if unknown := [name for name in names if name not in model_names]:
        raise TritflowError(
            f"the model has no class '{unknown[0]}'; its {len(model_names)} classes are "
            + ", ".join(model_names)
        )
    return np.array([model_names.index(name) for name in names])[frame_classes]


def _get_default_bases(labels: Sequence[int], stored_classes: Sequence[str]) -> tuple[int, ...]:
    """Labels count from 0, but 1, 2, 3 and so on without a 0 may well count from 1."""
    is_trained_on_numerals = bool(stored_classes) and are_numerals(stored_classes)
    starts_at_one = len(labels) > 2 and sorted(labels) == list(range(1, len(labels) + 1))
    return (0, 1) if starts_at_one and not is_trained_on_numerals else (0,)


def select_scored_frames(network: Network, dataset: Dataset) -> tuple[np.ndarray, str]:
    """Return a mask and its description: the held-out frames if `dataset` has them, or all."""
    training = read_training_record(network.metadata)
    if training and (holdout := training.holdout):
        dataset = assign_default_groups(dataset)
        is_held_out, scope = np.zeros(len(dataset), bool), ""
        if holdout.splits and dataset.split is not None:
            is_held_out = np.isin(dataset.split, holdout.splits)
            scope = f"the {' and '.join(holdout.splits)} split held out from training"
        elif holdout.groups and dataset.groups is not None:
            is_held_out = np.isin(dataset.groups.astype(str), list(map(str, holdout.groups)))
            scope = f"the {len(holdout.groups)} groups held out from training"
        if is_held_out.sum() > holdout.frames:
            is_held_out &= ~find_leaking_duplicates(dataset, find_first_occurrences(dataset))
        if is_held_out.sum() == holdout.frames:
            return is_held_out, scope
    return np.ones(len(dataset), bool), "the whole data set, with any frames it was trained on"
