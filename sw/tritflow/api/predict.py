"""Prediction and evaluation, on the integer model or on a build's simulated RTL."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from tritflow import scores
from tritflow.api.arguments import open_build_with_network, resolve_network
from tritflow.api.arrays import ARRAY_NAME, is_array, save_temporarily
from tritflow.api.events import score_recordings
from tritflow.api.inputs import create_value_check, get_label_indices, read_quantised_dataset
from tritflow.api.samples import open_detector, resolve_sample_input
from tritflow.data import Dataset, Preprocessing
from tritflow.data.loading import LABELING_OPTIONS, FileList, get_dataset_name, list_files
from tritflow.events import EventScore
from tritflow.runtime.activity import NO_ACTIVITY, find_active_frames
from tritflow.runtime.confidence import classify_logits, list_class_names
from tritflow.runtime.formats import open_recording
from tritflow.runtime.frames import VALUES_PER_BATCH, Batch, read_frames
from tritflow_common.allocator import retain_freed_memory
from tritflow_common.errors import TritflowError, add_error_context
from tritflow_common.files import PathLike
from tritflow_common.progress import Progress
from tritflow_hw.build import Build
from tritflow_ir.network import Network

Target = PathLike | Network | Build

_MAX_EVALUATED_CLASSES = 2**14


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """One frame's result. `start` and `end` are in seconds, and only a recording has them.

    Unless the frame is `active`, its label is "no activity"; `index` and `confidence` are always
    those of the logits.
    """

    label: str
    index: int
    confidence: float
    logits: list[float]
    file: str
    frame: int
    active: bool = True
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class Activity:
    """An interval of a recording with one label, and the mean confidence of its frames."""

    label: str
    confidence: float
    start: float
    end: float


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """`accuracy` is in per cent. `confusion` has a row for each true class of the model's.

    Recordings that are labelled by time also give `events`, and their length in `seconds`. Their
    `accuracy` is that of the windows with a label, and None if there are none.
    """

    accuracy: float | None
    frames: int
    classes: tuple[str, ...]
    confusion: list[list[int]]
    on_rtl: bool
    simulated_data: bool
    events: list[EventScore] | None = None
    seconds: float | None = None


def predict(
    target: Target,
    inputs: PathLike | Iterable[PathLike] | np.ndarray,
    *,
    step: float | None = None,
    input_type: str | None = None,
    **options: Any,
) -> Iterator[Prediction]:
    """Classify each frame of some files or directories, reading them as the model's data was read.

    An array is read like a `.npy` file: as frames, or with `rate` as a recording.
    A window slides over a recording `step` seconds at a time, in bounded memory. `options` are
    those of `load_dataset`, and replace the ones that the model stores. Input that is unlike the
    training data is rejected, unless `check_input=False`. `input_type` is that of `load_model`.
    """
    if is_array(inputs):
        with save_temporarily(inputs) as path:
            for result in predict(target, path, step=step, input_type=input_type, **options):
                yield replace(result, file=ARRAY_NAME)
        return
    build, network = _open_target(target, input_type)
    settings = Preprocessing.from_metadata(network.metadata).apply_options(**options)
    settings = replace(settings, detector=open_detector(build, network))
    names, value_check = list_class_names(network.class_names), create_value_check(network)
    batches = read_frames(inputs, settings, network.input_shape, step=step)
    retain_freed_memory()
    progress = Progress("Classifying", total=1)
    while True:
        with progress:
            if not (group := _collect_batches(batches)):
                return
            for batch in group if settings.check_input else ():
                with add_error_context(batch.file):
                    value_check.check_frames(batch.frames, is_spectrogram=batch.is_spectrogram)
            logits = _compute_group_logits(network, build, group)
        progress.completed = group[-1].fraction_read
        results = zip(*classify_logits(logits, network.metadata), logits.tolist(), strict=True)
        for batch in group:
            active = batch.active
            if active is None:
                active = find_active_frames(batch.frames, network.metadata)
            for offset, is_active in enumerate(active.tolist()):
                index, confidence, row = next(results)
                start, end = (None, None) if batch.times is None else batch.times[offset].tolist()
                yield Prediction(
                    label=names[index] if is_active else NO_ACTIVITY,
                    active=is_active,
                    index=int(index),
                    confidence=float(confidence),
                    logits=row,
                    file=str(batch.file),
                    frame=batch.first_index + offset,
                    start=start,
                    end=end,
                )


def timeline(predictions: Iterable[Prediction]) -> Iterator[Activity]:
    """Join one recording's adjacent frames that have the same label.

    Where the label changes, the boundary is the middle of the two frames' overlap.
    """
    label, start, end, total, count = "", 0.0, 0.0, 0.0, 0
    for frame in predictions:
        if frame.start is None or frame.end is None:
            raise TritflowError(f"{frame.file} is not a recording, so it has no timeline")
        if not count:
            start = frame.start
        elif frame.label != label:
            boundary = (end + frame.start) / 2
            yield Activity(label, total / count, start, boundary)
            start, total, count = boundary, 0.0, 0
        label, end, total, count = frame.label, frame.end, total + frame.confidence, count + 1
    if count:
        yield Activity(label, total / count, start, end)


def evaluate(
    target: Target,
    data: PathLike | Dataset | np.ndarray,
    labels: ArrayLike | None = None,
    *,
    classes: Sequence[str] | None = None,
    input_type: str | None = None,
    **options: Any,
) -> Evaluation:
    """Score a model or a build on labelled frames or recordings. Classes are matched by name.

    An array of frames needs `labels`: a class name or index for each.
    `classes` names each logit of a model that stores no names, or the negative and the positive
    class of a single logit. `options` are as for `predict`.
    """
    if is_array(data) != (labels is not None):
        expected, actual = ("one for each frame", "none") if labels is None else ("none", "some")
        raise TritflowError(
            f"labels: expected {expected} with a {type(data).__name__}, got {actual}"
        )
    if labels is not None:
        with save_temporarily(data, labels) as path:
            return evaluate(target, path, classes=classes, input_type=input_type, **options)
    build, network = _open_target(target, input_type)
    class_names = list_class_names(network.class_names)
    if len(class_names) > _MAX_EVALUATED_CLASSES:
        raise TritflowError(
            f"outputs: expected at most {_MAX_EVALUATED_CLASSES:,} classes for a confusion matrix, "
            f"got {len(class_names):,}; `predict` returns the logits of a feature map"
        )
    if classes is not None:
        if isinstance(classes, str) or not len(classes) == len(set(classes)) == len(class_names):
            raise TritflowError(
                f"classes: expected {len(class_names)} distinct names, got {classes}"
            )
        class_names = tuple(classes)
    source: Dataset | FileList
    if isinstance(data, Dataset):
        source = data
    else:
        settings = Preprocessing.from_metadata(network.metadata).apply_options(**options)
        source = list_files(
            data, replace(settings, model_size=network.input_shape[:2]), class_names
        )
        if source.is_labelled_by_time:
            return _evaluate_recordings(build, network, source, class_names, options)
    dataset, quantised = read_quantised_dataset(
        network,
        source,
        known_classes=class_names,
        detector=open_detector(build, network),
        **options,
    )
    with add_error_context(get_dataset_name(data)):
        true_labels = get_label_indices(dataset, network, classes)
    predicted, _ = classify_logits(_compute_logits(network, build, quantised), network.metadata)
    return Evaluation(
        accuracy=scores.compute_accuracy(true_labels, predicted),
        frames=len(dataset),
        classes=class_names,
        confusion=scores.compute_confusion_matrix(
            true_labels, predicted, len(class_names)
        ).tolist(),
        on_rtl=build is not None,
        simulated_data=dataset.simulated,
    )


def _evaluate_recordings(
    build: Build | None,
    network: Network,
    source: FileList,
    class_names: tuple[str, ...],
    options: dict[str, Any],
) -> Evaluation:
    options = {name: value for name, value in options.items() if name not in LABELING_OPTIONS}
    options["step"] = options.get("step") or _get_hardware_step(build, network)
    settings = Preprocessing.from_metadata(network.metadata).apply_options(**options)
    predictions = predict(build or network, [file.path for file in source.files], **options)
    true_labels, predicted, events, seconds = score_recordings(
        source.files, predictions, class_names, lambda path: open_recording(path, settings).duration
    )
    confusion = scores.compute_confusion_matrix(true_labels, predicted, len(class_names))
    return Evaluation(
        accuracy=scores.compute_accuracy(true_labels, predicted) if len(predicted) else None,
        frames=len(predicted),
        classes=class_names,
        confusion=confusion.tolist(),
        on_rtl=build is not None,
        simulated_data=False,
        events=events,
        seconds=seconds,
    )


def _get_hardware_step(build: Build | None, network: Network) -> float | None:
    """Return the step of a build that takes samples, or else the one that `compile` would give."""
    if detector := open_detector(build, network):
        return detector.step_columns * detector.front_end.column_period / detector.rate
    with suppress(TritflowError):  # The model cannot take samples.
        return resolve_sample_input(network).step_seconds
    return None


def _open_target(target: Target, input_type: str | None) -> tuple[Build | None, Network]:
    if isinstance(target, Build) or (
        isinstance(target, str | os.PathLike) and Path(target).is_dir()
    ):
        return open_build_with_network(target, input_type)
    return None, resolve_network(target, input_type)


def _collect_batches(batches: Iterator[Batch]) -> list[Batch]:
    """Group small batches, as each run of the RTL must fill and drain its pipeline."""
    group, size = [], 0
    with threadpool_limits(1, "blas"):  # Its threads only spin on one frame's small products.
        while size < VALUES_PER_BATCH // 2 and (batch := next(batches, None)):
            group.append(batch)
            size += batch.frames.size
    return group


def _compute_group_logits(network: Network, build: Build | None, group: list[Batch]) -> np.ndarray:
    """A build that takes samples has already given the logits of a recording's batches."""
    is_pending = np.concatenate([np.full(len(b.frames), b.logits is None) for b in group])
    logits = np.empty((len(is_pending), network.output_count))
    if pending := [network.quantise(batch.frames) for batch in group if batch.logits is None]:
        logits[is_pending] = _compute_logits(network, build, np.concatenate(pending))
    if given := [batch.logits for batch in group if batch.logits is not None]:
        logits[~is_pending] = network.real_logits(np.concatenate(given))
    return logits


def _compute_logits(network: Network, build: Build | None, quantised: np.ndarray) -> np.ndarray:
    if build is None:
        return network.real_logits(network.run(quantised))

    from tritflow_sim.harness import run_frames

    with Progress("Simulating the RTL", len(quantised), "frames") as progress:
        return network.real_logits(
            run_frames(build.classifier, quantised, progress=progress.advance).logits
        )
