"""Groups: frames that are too correlated to be on both sides of a split."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tritflow.data.duplicates import find_first_occurrences
from tritflow.data.segments import assign_segment_groups
from tritflow.runtime.dataset import Dataset, normalize_name
from tritflow.runtime.label_tables import PERSON_WORDS
from tritflow_common.errors import TritflowError

_PERSON_IN_FILE_NAME = rf"(?<![A-Za-z])(?:(?i:{PERSON_WORDS})[ _-]?(\d+)|P(\d\d+))"


def match_groups(pattern: str, names: Sequence[str]) -> np.ndarray:
    """Return what `pattern` captures in each file name, or in each path if it has a slash."""
    try:
        expression = re.compile(normalize_name(pattern))
    except re.error as error:
        raise TritflowError(
            f"--groups: expected a regular expression, got '{pattern}' ({error})"
        ) from error
    groups = []
    for name in names:
        match = expression.search(name if "/" in pattern else name.rpartition("/")[2])
        if not match:
            raise TritflowError(f"--groups '{pattern}' does not match {name}")
        groups.append("-".join([part for part in match.groups() if part] or [match[0]]))
    return normalize_groups(groups)


def normalize_groups(names: Sequence[str]) -> np.ndarray:
    """Drop leading zeros, as P1 and P01 are one person, and convert numerals to integers."""
    groups = [re.sub(r"(?<!\d)0+(?=\d)", "", name) for name in names]
    if all(group.isdecimal() and len(group) < 19 for group in groups):
        return np.array(groups).astype(np.int64)
    return np.array(groups)


def assign_default_groups(dataset: Dataset) -> Dataset:
    """Group a `dataset` without groups by person, else by source file, else by equal frames."""
    if dataset.groups is not None and not _has_only_duplicate_groups(dataset):
        return dataset
    if dataset.source is not None:
        files, file_indices = np.unique(dataset.source, return_inverse=True)
        # Fixed folds are kept as given, even if they divide a person's files.
        people = _find_people(files, file_indices, dataset.y) if dataset.fold is None else None
        if people is not None:
            return replace(dataset, groups=people)
        if dataset.window_start is not None and dataset.fold is None:
            file_counts = Counter(
                label for label, _ in set(zip(dataset.y, file_indices, strict=True))
            )
            if min(file_counts.values()) == 1:  # No fold of whole files could test that class.
                return assign_segment_groups(dataset)
        # Unless it is a recording's, a single name describes the whole data set.
        if 1 < len(files) < len(dataset) or dataset.preprocessing.iq is not None:
            return replace(dataset, groups=dataset.source)
    if dataset.fold is None:
        first_indices = find_first_occurrences(dataset)
        if (first_indices != np.arange(len(dataset))).any():
            return replace(dataset, groups=first_indices)
    return dataset


def assign_frame_groups(dataset: Dataset) -> Dataset:
    """Make each frame its own group, or each segment if frames overlap. This overrides others."""
    if dataset.window_start is not None and dataset.source is not None:
        return assign_segment_groups(dataset)
    return replace(dataset, groups=np.array([f"frame {index}" for index in range(len(dataset))]))


def _has_only_duplicate_groups(dataset: Dataset) -> bool:
    """Return whether each group is the index of the first of several equal frames."""
    groups = dataset.groups
    if groups is None or dataset.source is None or groups.dtype.kind != "i":
        return False
    indices = np.arange(len(dataset))
    if not ((groups >= 0) & (groups <= indices)).all() or (groups == indices).all():
        return False
    return np.array_equal(groups[groups], groups) and np.array_equal(
        groups, find_first_occurrences(dataset)
    )


def _find_people(files: np.ndarray, file_indices: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """Return each frame's person if all `files` name one and each class has several people."""
    try:
        people = match_groups(_PERSON_IN_FILE_NAME, files.astype(str).tolist())[file_indices]
    except TritflowError:
        return None
    people_per_class = Counter(label for label, _ in set(zip(y, people, strict=True)))
    is_shared = len(np.unique(people)) < len(files)
    return people if is_shared and min(people_per_class.values()) > 1 else None
