"""Equal frames, which inflate a score when one is trained on and its copy is tested."""

import hashlib
import logging

import numpy as np

from tritflow.runtime.dataset import Dataset

logger = logging.getLogger(__name__)

_MAX_LISTED = 5


def find_first_occurrences(dataset: Dataset) -> np.ndarray:
    """Return, for each frame, the index of the first frame that equals it."""
    first_indices: dict[bytes, int] = {}
    digests = (hashlib.sha256(frame.tobytes()).digest() for frame in dataset.x)
    return np.array([first_indices.setdefault(digest, i) for i, digest in enumerate(digests)])


def drop_leaking_duplicates(dataset: Dataset) -> Dataset:
    """Remove each copy of a frame that is in another group or fold than the first."""
    is_leaking = find_leaking_duplicates(dataset, find_first_occurrences(dataset))
    return dataset.subset(~is_leaking) if is_leaking.any() else dataset


def find_leaking_duplicates(dataset: Dataset, first_indices: np.ndarray) -> np.ndarray:
    """Mask each copy in another group or fold than the first. Constant frames are exempt."""
    is_leaking = np.zeros(len(dataset), bool)
    for partition in dataset.groups, dataset.fold:
        if partition is not None:
            is_leaking |= partition != partition[first_indices]
    for index in np.flatnonzero(is_leaking):
        is_leaking[index] = dataset.x[index].min() < dataset.x[index].max()
    return is_leaking


def log_duplicates(dataset: Dataset) -> None:
    first_indices = find_first_occurrences(dataset)
    for mask, description in (
        (
            find_leaking_duplicates(dataset, first_indices),
            "could leak across folds, so crossval and --holdout exclude them",
        ),
        (dataset.y != dataset.y[first_indices], "have another class than their first copy"),
    ):
        if count := int(mask.sum()):
            pairs = [
                f"\n  {dataset.describe_frame(index)} = "
                f"{dataset.describe_frame(first_indices[index])}"
                for index in np.flatnonzero(mask)[:_MAX_LISTED].tolist()
            ]
            remainder = f"\n  and {count - _MAX_LISTED} more" if count > _MAX_LISTED else ""
            logger.warning(
                "%d duplicate frame(s) %s:%s%s", count, description, "".join(pairs), remainder
            )
