"""Which frames are learnt from and which are scored. A group is never on both sides."""

import warnings

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from tritflow.data import Dataset
from tritflow_common.errors import TritflowError

DEFAULT_FOLDS = 5
_HOLDOUT_DRAWS = 64
_INDEPENDENT_FRAMES_HINT = " (pass --independent-frames if a group's frames are unrelated)"


def check_learnable(data: Dataset, where: str = "the data set") -> None:
    present = np.unique(data.y)
    if len(present) < 2:
        raise TritflowError(
            f"{where} has only the class '{data.classes[present[0]]}'; training needs two or more"
        )
    if all(np.array_equal(frame, data.x[0]) for frame in data.x):
        raise TritflowError(f"every frame of {where} is the same, so there is nothing to learn")


def create_holdout_mask(data: Dataset, fraction: float) -> np.ndarray:
    """Whole groups that hold about `fraction` of every class, leaving each class to learn from.

    The choice depends on the data alone, so that runs with different seeds can be compared.
    A data set's own split takes precedence: everything outside its training split is held out.
    """
    if not 0 < fraction < 1:
        raise TritflowError(f"holdout must be a fraction between 0 and 1, not {fraction:g}")
    if data.split is not None and len(set(data.split)) > 1:
        return create_split_mask(data)
    groups = _get_group_indices(data)
    counts = np.zeros((groups.max() + 1, len(data.classes)))
    np.add.at(counts, (groups, data.y), 1)
    totals = counts.sum(axis=0)
    if len(counts) < 2:
        raise TritflowError("the data set has one group, so none can be held out" + _get_hint(data))

    rng = np.random.default_rng(0)
    best, least_error = None, np.inf
    for _ in range(_HOLDOUT_DRAWS):
        order = rng.permutation(len(counts))
        # The last group to hold each class always stays.
        last_holders = len(order) - 1 - (counts[order[::-1]] > 0).argmax(axis=0)
        order = np.delete(order, last_holders[totals > 0])
        errors = np.square(counts[order].cumsum(axis=0) - fraction * totals).sum(axis=1)
        if len(order) and errors.min() < least_error:
            best, least_error = order[: errors.argmin() + 1], errors.min()
    if best is None:
        raise TritflowError(
            f"holding out any {_get_unit_name(data)} would leave a class with nothing to learn from"
            + _get_hint(data)
        )
    return np.isin(groups, best)


def create_split_mask(data: Dataset) -> np.ndarray:
    """The frames outside the data set's own training split."""
    assert data.split is not None
    mask = data.split != ("train" if "train" in data.split else "validation")
    _check_groups_intact(data, [mask, ~mask], "split", "both the training and held-out frames")
    _check_classes_remain(data, mask, "outside the training split")
    return mask


def create_fold_masks(data: Dataset, folds: int | None = None) -> list[np.ndarray]:
    """The frames that each fold scores: the data set's own folds, unless `folds` asks otherwise."""
    groups = _get_group_indices(data)
    if data.fold is not None and folds in (None, len(np.unique(data.fold))):
        masks = [data.fold == fold for fold in np.unique(data.fold)]
        if len(masks) < 2:
            raise TritflowError("the data set's fold array names one fold; give --folds")
        source = "fold array" if data.split is None else "split"
        _check_groups_intact(data, masks, source, "several folds")
    else:
        masks = _create_stratified_masks(data, groups, DEFAULT_FOLDS if folds is None else folds)

    for mask in masks:
        _check_classes_remain(data, mask, "in one fold")
    return masks


def list_splits(data: Dataset, mask: np.ndarray) -> list[str]:
    """Return the names of the data set's own splits that `mask` selects exactly, if any."""
    if data.split is None:
        return []
    names = np.unique(data.split[mask])
    return names.tolist() if np.array_equal(np.isin(data.split, names), mask) else []


def _check_groups_intact(data: Dataset, masks: list[np.ndarray], source: str, where: str) -> None:
    groups = _get_group_indices(data)
    mask_counts = np.sum([np.bincount(groups, mask) > 0 for mask in masks], axis=0)
    if data.groups is not None and (is_divided := mask_counts[groups] > 1).any():
        raise TritflowError(
            f"the data set's {source} puts group {data.groups[is_divided][0]} in {where}, which "
            "would inflate the score; pass --independent-frames to score it as given"
        )


def _check_classes_remain(data: Dataset, mask: np.ndarray, where: str) -> None:
    for missing in np.setdiff1d(data.y, data.y[~mask]):
        raise TritflowError(
            f"every frame of the class '{data.classes[missing]}' "
            f"({np.count_nonzero(data.y == missing)} in all) is {where}, which leaves none to "
            f"learn it from; add a {_get_unit_name(data)} that has it, or remove the "
            f"class{_get_hint(data)}"
        )


def _get_hint(data: Dataset) -> str:
    return _INDEPENDENT_FRAMES_HINT if _get_group_indices(data).max() + 1 < len(data) else ""


def _create_stratified_masks(data: Dataset, groups: np.ndarray, folds: int) -> list[np.ndarray]:
    count, unit = groups.max() + 1, _get_unit_name(data)
    if folds < 2:
        raise TritflowError(f"folds must be 2 or more, not {folds}")
    if count < folds:
        advice = f"give --folds {count}" if count > 1 else "it needs two or more"
        raise TritflowError(
            f"{folds} folds need {folds} {unit}s, but the data has {count}; {advice}"
            + _get_hint(data)
        )
    if np.bincount(data.y).max() < folds:
        raise TritflowError(f"no class has a frame for each of {folds} folds; give fewer --folds")
    if data.groups is None:  # Dealing each class out in turn is as even, and far quicker.
        order = np.lexsort((np.random.default_rng(0).random(count), data.y))
        return [np.argsort(order) % folds == fold for fold in range(folds)]
    with warnings.catch_warnings(action="ignore"):  # About rare classes, which the caller checks.
        splits = list(StratifiedGroupKFold(folds).split(groups, data.y, groups))
    if not all(len(scored) for _, scored in splits):
        raise TritflowError(f"the groups cannot fill {folds} folds evenly; give fewer --folds")
    return [np.isin(np.arange(len(data)), scored) for _, scored in splits]


def _get_group_indices(data: Dataset) -> np.ndarray:
    if data.groups is None:
        return np.arange(len(data))
    return np.unique(data.groups, return_inverse=True)[1]


def _get_unit_name(data: Dataset) -> str:
    return "frame" if data.groups is None else "group"
