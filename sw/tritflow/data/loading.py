"""Loads a file or a directory as a data set."""

import os
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tritflow.data.duplicates import log_duplicates
from tritflow.data.groups import (
    assign_default_groups,
    assign_frame_groups,
    match_groups,
    normalize_groups,
)
from tritflow.data.intervals import find_file_timeline
from tritflow.data.labeling import LabeledFile, label_file, label_files
from tritflow.data.windows import LabeledFrames, cut_windows, limit_background
from tritflow.runtime.dataset import Dataset, are_numerals
from tritflow.runtime.diagnostics import MAX_DATA_BYTES, format_shape
from tritflow.runtime.formats import open_dataset, open_file
from tritflow.runtime.frames import (
    convert_to_frames,
    find_used_options,
    reject_unused_options,
    resolve_model_settings,
)
from tritflow.runtime.layouts import FrameShape, FrameStack
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.recordings import Recording
from tritflow.runtime.sources import Source, check_common_scale, describe_source, record_sources
from tritflow.runtime.spectrogram_axes import fit_spectrogram_axes, measure_noise_floor
from tritflow_common.errors import TritflowError, add_error_context
from tritflow_common.files import PathLike, require_path
from tritflow_common.progress import Progress

_MAX_THREADS = 8
_SMALL_FILE_BYTES = 12_000  # Smaller files spend their time in Python, where threads contend.
LABELING_OPTIONS = frozenset({"class_level", "label_base", "labels"})


@dataclass(frozen=True)
class FileList:
    """The files at or below `root`, with their labels."""

    root: Path
    files: list[LabeledFile]

    @property
    def is_labelled_by_time(self) -> bool:
        return any(file.intervals is not None for file in self.files)


def load_dataset(
    source: PathLike, *, groups: str | None = None, independent_frames: bool = False, **options: Any
) -> Dataset:
    """Read a data set file, or a directory with a subdirectory for each class or a `labels.csv`.

    Recordings may instead be labelled by time, in files beside them or in the file `labels`. Any
    other file or directory gives the one class `UNLABELLED`. `groups` is a regular expression
    that finds the person in a file's name, and `independent_frames` makes each frame its own
    group. The other options are the fields of `Preprocessing`, such as `colormap="jet"`,
    `crop="304:496,0:480"` and `size=(64, 64)`.
    """
    if groups and independent_frames:
        raise TritflowError("expected at most one of --groups and --independent-frames, got both")
    if model_options := options.keys() & {"check_input", "activity_margin"}:
        raise TritflowError(f"{min(model_options)} applies only where a model reads the data")
    dataset = read_dataset(source, Preprocessing().apply_options(**options), groups=groups)
    dataset = assign_frame_groups(dataset) if independent_frames else assign_default_groups(dataset)
    with Progress("Finding duplicate frames"):
        log_duplicates(dataset)
    return dataset


def read_dataset(
    source: PathLike | Dataset | FileList,
    settings: Preprocessing,
    shape: FrameShape | None = None,
    *,
    groups: str | None = None,
    known_classes: Collection[str] = (),
) -> Dataset:
    """Read `source`. `shape` and `known_classes` are those of the model that reads it, if any."""
    settings = replace(settings, model_size=(shape[0], shape[1]) if shape else None)
    if isinstance(source, Dataset):
        with add_error_context(get_dataset_name(source)), Progress("Preparing the frames"):
            return _convert_dataset(source, settings, shape, groups)
    if not isinstance(source, FileList):
        source = list_files(source, settings, known_classes)
    root = source.root
    if not root.is_dir() and not source.is_labelled_by_time:
        with add_error_context(root), Progress("Reading the data set"):
            if dataset := open_dataset(root, settings, shape):
                return _convert_dataset(dataset, settings, shape, groups)
            reject_unused_options(settings.explicit_options & {"class_level"})
    dataset = _build_dataset(source, settings, shape, groups)
    with add_error_context(root):
        return _apply_label_base(dataset, settings.label_base)


def list_files(
    source: PathLike, settings: Preprocessing, known_classes: Collection[str] = ()
) -> FileList:
    root = require_path(source, "source", "a file, a directory or a Dataset")
    if settings.labels and settings.class_level:
        raise TritflowError("expected at most one of --labels and --class-level, got both")
    if root.is_dir():
        with Progress("Listing files"):
            return FileList(root, label_files(root, settings, known_classes))
    return FileList(root, [label_file(root, find_file_timeline(root, settings))])


def get_dataset_name(data: PathLike | Dataset | FileList) -> str:
    if isinstance(data, FileList):
        return str(data.root)
    return "the data set" if isinstance(data, Dataset) else str(data)


def _convert_dataset(
    dataset: Dataset, settings: Preprocessing, shape: FrameShape | None, pattern: str | None
) -> Dataset:
    applied = dataset.preprocessing
    reject_unused_options(settings.explicit_options - find_used_options(dataset, settings))
    dataset = _apply_label_base(dataset, settings.label_base)
    if pattern:
        if dataset.source is None:
            raise TritflowError("--groups needs file names, but the data set has no source array")
        dataset = replace(
            dataset, groups=match_groups(pattern, dataset.source.astype(str).tolist())
        )
    steps = {name: step for name in ("crop", "size") if (step := getattr(settings, name))}
    if shape is None and replace(applied, **steps) == applied:
        return dataset
    if shape is None and (
        applied.size or (applied.crop and settings.crop not in (None, applied.crop))
    ):
        raise TritflowError(
            "the frames are already cropped or resized; make a new data set from the source files"
        )
    x = convert_to_frames(dataset, settings, shape)
    if not (applied.source_rows or applied.crop or applied.size):
        applied = record_sources(applied, [describe_source(FrameStack(dataset.x))])
    return replace(dataset, x=x, preprocessing=replace(applied, **steps))


def _apply_label_base(dataset: Dataset, label_base: int | None) -> Dataset:
    if label_base is None or dataset.label_bases == (label_base,):
        return dataset
    if not are_numerals(dataset.classes):
        raise TritflowError("--label-base does not apply to labels that are names")
    return replace(dataset, label_bases=(label_base,))


def _build_dataset(
    source: FileList, settings: Preprocessing, shape: FrameShape | None, pattern: str | None
) -> Dataset:
    files = source.files
    paths, names = [file.path for file in files], [file.name for file in files]
    groups = _collect_column(files, "group")
    if pattern:
        groups = match_groups(pattern, names)
    elif groups is not None:
        groups = normalize_groups(groups.tolist())
    stacks, settings = _read_files(source, settings, shape)
    _require_frames_of_each_class(files, stacks)
    if source.is_labelled_by_time:
        stacks = limit_background(stacks, is_for_training=shape is None)
    _check_shapes(paths, [stack.frames for stack in stacks])
    classes, labels = np.unique(np.concatenate([s.labels for s in stacks]), return_inverse=True)
    if not len(labels):
        raise TritflowError(f"{source.root}: expected a window with a labelled activity, got none")
    frame_counts = [len(stack.frames) for stack in stacks]
    starts = [stack.starts for stack in stacks if stack.starts is not None]
    columns: dict[str, Any] = {
        "source": names,
        "groups": groups,
        "split": _collect_column(files, "split"),
        "fold": _collect_column(files, "fold"),
    }
    columns = {name: np.repeat(v, frame_counts) for name, v in columns.items() if v is not None}
    return Dataset(
        x=np.concatenate([stack.frames for stack in stacks]),
        y=labels,
        window_start=np.concatenate(starts) if starts else None,
        classes=tuple(classes.tolist()),
        preprocessing=settings.drop_transient_fields(),
        **columns,
    )


def _require_frames_of_each_class(files: list[LabeledFile], stacks: list[LabeledFrames]) -> None:
    """A file that has one class gives no frames only if each of its windows has a gap."""
    found = {file.label for file, stack in zip(files, stacks, strict=True) if len(stack.frames)}
    for file in files:
        if file.intervals is None and file.label not in found:
            raise TritflowError(
                f"{file.path}: expected a window without a dropped frame here or in another "
                "recording of its class, got none; record again, or shorten the windows"
            )


def _collect_column(files: list[LabeledFile], attribute: str) -> np.ndarray | None:
    values = [getattr(file, attribute) for file in files]
    if values.count(None) == len(values):
        return None
    if None in values:
        raise TritflowError(f"{files[values.index(None)].path} has no {attribute}, but others do")
    return np.array(values)


def _read_files(
    source: FileList, settings: Preprocessing, shape: FrameShape | None
) -> tuple[list[LabeledFrames], Preprocessing]:
    """Return each file's frames. Recordings are read once all are open, to fit common axes."""
    files = {file.path: file for file in source.files}
    paths, is_overlapping = list(files), bool(settings.step) or source.is_labelled_by_time
    sources: dict[Path, Source] = {}
    applicable_options = set(LABELING_OPTIONS)

    def read_frames_or_recording(path: Path) -> np.ndarray | Recording:
        with add_error_context(path):
            contents = open_file(path, settings, shape)
            applicable_options.update(find_used_options(contents, settings))
            if isinstance(contents, Recording):
                return contents
            if files[path].intervals is not None:
                raise TritflowError("expected a recording, as it is labelled by time, got frames")
            if isinstance(contents, Dataset) and np.ptp(contents.y):
                raise TritflowError(
                    "a data set with several classes cannot take its directory's label; "
                    "pass the file itself, not its directory"
                )
            sources[path] = describe_source(
                FrameStack(contents.x) if isinstance(contents, Dataset) else contents
            )
            return convert_to_frames(contents, settings, shape)

    def read_recording(path: Path) -> LabeledFrames:
        with add_error_context(path):
            return cut_windows(
                recordings[path], files[path], settings, is_overlapping=is_overlapping
            )

    results = _read_concurrently(read_frames_or_recording, paths)
    with add_error_context(source.root):
        reject_unused_options(settings.explicit_options - applicable_options, len(paths))
    recordings = {path: item for path, item in results.items() if isinstance(item, Recording)}
    if not recordings:
        sources = {path: sources[path] for path in paths}  # Threads finish in any order.
        if shape is None:
            check_common_scale(sources, results)
        settings = replace(settings, iq=None)  # A model of recordings may have set it.
        stacks = [LabeledFrames(x, np.full(len(x), files[p].label)) for p, x in results.items()]
        return stacks, record_sources(settings, list(sources.values()))
    first = next(iter(recordings.values()))
    if other := next((path for path in paths if path not in recordings), None):
        raise TritflowError(
            f"{first.path} is a recording but {other} is not; a data set is made from one kind"
        )
    if shape:
        with add_error_context(first.path):
            settings = resolve_model_settings(settings, first, shape)
    with Progress("Fitting the spectrogram's axes"):
        settings = fit_spectrogram_axes(settings, list(recordings.values()))
        if shape is None:
            settings = measure_noise_floor(settings, list(recordings.values()))
    return list(_read_concurrently(read_recording, paths).values()), settings


def _read_concurrently(read: Callable[[Path], Any], paths: list[Path]) -> dict[Path, Any]:
    from threadpoolctl import threadpool_limits

    results, byte_count = {}, 0
    is_large = paths[0].is_file() and paths[0].stat().st_size > _SMALL_FILE_BYTES
    # BLAS's own threads would spin on the cores that the readers need.
    with (
        threadpool_limits(1, "blas"),
        Progress("Reading", len(paths), "files") as progress,
        ExitStack() as cleanup,
    ):
        pool = ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1))
        cleanup.callback(pool.shutdown, cancel_futures=True)
        items = zip(paths, pool.map(read, paths) if is_large else map(read, paths), strict=True)
        for path, item in progress.track(items):
            results[path] = item
            byte_count += getattr(item, "nbytes", 0)
            if byte_count > MAX_DATA_BYTES:
                raise TritflowError(f"the frames exceed {MAX_DATA_BYTES >> 30} GiB; use --size")
    return results


def _check_shapes(paths: list[Path], stacks: list[np.ndarray]) -> None:
    shapes = [stack.shape[1:] for stack in stacks]
    [(common_shape, _)] = Counter(shapes).most_common(1)
    for path, shape in zip(paths, shapes, strict=True):
        if shape != common_shape:
            hint = "; give one size with --crop or --size" if shape[2:] == common_shape[2:] else ""
            raise TritflowError(
                f"{path} is {format_shape(shape)}, but {paths[shapes.index(common_shape)]} "
                f"is {format_shape(common_shape)}{hint}"
            )
